import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.weightstats import DescrStatsW

from rxcohort.stats.balance import (
    Moments,
    arm_correlation,
    balance_verdict,
    balancing_weights,
    preference_score,
    standardised_differences,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def moments(values, arm, weight=1.0):
    weights = np.array([arm == 0, arm == 1]) * weight
    return Moments(weights.sum(axis=1), (weights**2).sum(axis=1), weights @ values, weights @ values**2)


def verdict(values, arm):
    return balance_verdict(*standardised_differences(moments(values, arm), moments(values, arm)))


@given(st.integers(0, 2**32))
def test_differences_and_correlations_agree_with_those_from_rows(seed):
    random = np.random.default_rng(seed)
    arm, weight = (np.arange(60) < 20).astype(int), random.random(60)
    values = random.normal(2000, 1 + arm[:, None], (60, 3))
    smd, _ = standardised_differences(moments(values, arm, weight), moments(values, arm))
    means = [DescrStatsW(values[arm == which], weight[arm == which]).mean for which in (0, 1)]
    pooled = np.sqrt((values[arm == 0].var(axis=0) + values[arm == 1].var(axis=0)) / 2)
    assert smd == pytest.approx((means[1] - means[0]) / pooled)
    assert arm_correlation(moments(values, arm)) == pytest.approx(np.corrcoef(arm, values.T)[0, 1:])


def test_the_error_is_the_spread_of_weighted_differences():
    random = np.random.default_rng(0)
    arm, values = np.arange(1000) < 300, random.normal(size=(1000, 2000))
    smd, error = standardised_differences(moments(values, arm, random.exponential(size=1000)), moments(values, arm))
    assert error.mean() == pytest.approx(smd.std(), rel=0.06)


def test_a_constant_is_balanced_and_a_separator_fails():
    arm = np.array([1, 1, 1, 0, 0])
    values = np.c_[np.zeros(5), np.full(5, 0.1), arm, 1 - arm]
    smd, error = standardised_differences(moments(values, arm, np.linspace(0.1, 0.7, 5)), moments(values, arm))
    assert list(smd) == [0, 0, np.inf, -np.inf]
    assert balance_verdict(smd, error) == "fail"
    assert list(arm_correlation(moments(values, arm))) == [0, 0, 1, -1]


def test_two_pairs_that_are_alike_by_chance_still_have_an_error():
    arm, values = np.arange(8) % 2, np.array([[0, 1, 0, 1, 1, 0, 1, 0]]).T
    after = moments(values, arm, 1.0 * (np.arange(8) < 4))
    assert np.ravel(standardised_differences(after, moments(values, arm))) == pytest.approx([2, 1])


def test_no_pairs_or_no_covariates_are_not_evaluated():
    arm, values = np.arange(4) % 2, np.eye(4)
    assert (
        balance_verdict(*standardised_differences(moments(values, arm, 0.0), moments(values, arm))) == "not_evaluated"
    )
    assert verdict(values[:, :0], arm) == "not_evaluated"


@pytest.mark.parametrize(
    ("people", "shift", "expected"),
    [(200, 0, "not_evaluated"), (200, 1.5, "fail"), (8000, 0, "pass"), (8000, 0.1, "pass"), (8000, -0.3, "fail")],
)
def test_the_verdict_tells_imbalance_from_chance(people, shift, expected):
    arm, values = np.arange(people) % 2, np.random.default_rng(0).normal(size=(people, 300))
    values[:, 0] += shift * arm
    assert verdict(values, arm) == expected


def test_an_imbalance_among_many_covariates_needs_more_evidence():
    verdicts = [balance_verdict(np.r_[0.3, np.zeros(count - 1)], np.full(count, 0.09)) for count in (1, 10_000)]
    assert verdicts[0] == "fail" != verdicts[1]


def tilted_people(seed, count):
    random = np.random.default_rng(seed)
    columns = np.column_stack([random.normal(50, 10, count), random.random(count) < 0.3, np.full(count, 0.1)])
    treated = random.random(count) < 0.3 + 0.2 * columns[:, 1] + (columns[:, 0] - 50) / 200
    return random.uniform(0.5, 1.5, count) * (random.random(count) < 0.9), treated, columns


def test_balancing_weights_are_the_nearest_that_make_the_arms_equal():
    weights, treated, columns = tilted_people(0, 50_000)
    found = balancing_weights(weights, treated, columns)
    # The shortest solution of the constraints, in units of the root of each weight.
    constraints = (np.column_stack([np.ones(len(weights)), columns[:, :2]]) * np.where(treated, 1, -1)[:, None]).T
    steps = np.linalg.lstsq(constraints * np.sqrt(weights), -constraints @ weights, rcond=None)[0]
    np.testing.assert_allclose(found, weights + steps * np.sqrt(weights), atol=0.01)
    assert found[treated].sum() == pytest.approx(found[~treated].sum())


@given(st.integers(0, 2**32), st.integers(1, 60))
def test_balancing_keeps_the_same_people_whatever_the_units(seed, count):
    weights, treated, columns = tilted_people(seed, count)
    found = balancing_weights(weights, treated, columns)
    assert np.array_equal(np.sign(found), np.sign(weights))
    assert balancing_weights(3 * weights, ~treated, 7 * columns - 2) == pytest.approx(3 * found)


def test_preference_takes_out_the_size_of_the_arms():
    assert preference_score(np.array([0, 0.2, 0.5, 1]), 0.2) == pytest.approx([0, 0.5, 0.8, 1])
