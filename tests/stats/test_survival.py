import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from lifelines import CoxPHFitter, KaplanMeierFitter
from scipy.optimize import brentq
from scipy.stats import chi2
from statsmodels.duration.hazard_regression import PHReg

from rxcohort.stats.survival import Exit, RiskTable, fit_cox, kaplan_meier, total_by_day


def risk_table(days, event, arm, weight=None):
    ones = np.ones(len(days))
    whole = (np.asarray(column, np.int32) for column in (days, event, arm))
    return RiskTable.of(*total_by_day(*whole, ones if weight is None else np.asarray(weight, float), ones))


def draw_people(seed, count, last_day):
    random = np.random.default_rng(seed)
    arm = random.integers(2, size=count)
    days = (last_day * random.random(count) ** (1 + arm / 2)).astype(int)
    return days, random.random(count) < 0.6, arm, random.uniform(0.1, 2, count)


def naive_log_likelihood(log_ratio, days, event, arm, weight):
    """Efron's, person by person, with tied events sharing their mean weight."""
    risks, total = weight * np.exp(log_ratio * arm), 0
    for day in set(days[event]):
        tied = event & (days == day)
        sums = risks[days >= day].sum() - np.arange(tied.sum()) / tied.sum() * risks[tied].sum()
        total += log_ratio * (weight * arm)[tied].sum() - weight[tied].mean() * np.log(sums).sum()
    return total


def naive_score(log_ratio, *people):
    return naive_log_likelihood(log_ratio + 1e-20j, *people).imag / 1e-20


def clustered_variance(estimate, days, event, arm, weight, clusters):
    return estimate.influence.variance(*(np.asarray(each, np.int32) for each in (days, event, arm)), weight, clusters)


@given(st.integers(0, 2**32), st.integers(4, 40), st.integers(1, 12))
def test_weighted_fit_with_ties_maximises_the_naive_likelihood(seed, count, last_day):
    people = draw_people(seed, count, last_day)
    fit = fit_cox(risk_table(*people))
    assert (fit is not None) == (naive_score(-25, *people) > 1e-6 and naive_score(25, *people) < -1e-6)
    assume(fit)
    log_ratio = fit.log_ratio.value
    assert log_ratio == pytest.approx(brentq(naive_score, -25, 25, args=people), abs=1e-9)
    slope = (naive_score(log_ratio + 1e-5, *people) - naive_score(log_ratio - 1e-5, *people)) / 2e-5
    assert fit.information == pytest.approx(-slope, rel=1e-6)
    assert clustered_variance(fit.log_ratio, *people, np.zeros(count, int)) == pytest.approx(0, abs=1e-15)


def test_ratio_and_plain_variance_agree_with_statsmodels_under_heavy_ties():
    days, event, arm, _ = draw_people(0, 500, 10)
    fit, expected = fit_cox(risk_table(days, event, arm)), PHReg(days, arm, event, ties="efron").fit()
    assert (fit.log_ratio.value, fit.information**-0.5) == pytest.approx((expected.params[0], expected.bse[0]))


def test_weighted_clustered_variance_agrees_with_lifelines():
    _, event, arm, weight = draw_people(1, 200, 10)
    # No ties, because lifelines' residuals leave Efron's correction out.
    days, pair = np.random.default_rng(0).permutation(200) + 1, np.arange(200) // 2
    frame = pd.DataFrame({"days": days, "event": event, "arm": arm, "weight": weight, "pair": pair})
    expected = CoxPHFitter().fit(frame, "days", "event", weights_col="weight", cluster_col="pair", robust=True)
    fit = fit_cox(risk_table(days, event, arm, weight))
    error = clustered_variance(fit.log_ratio, days, event, arm, weight, pair) ** 0.5
    assert (fit.log_ratio.value, error) == pytest.approx(
        (expected.params_.arm, expected.standard_errors_.arm), abs=1e-5
    )


def test_weights_ties_and_clusters_together_agree_with_r():
    """survival 3.8 on the same people: coxph(Surv(days, event) ~ arm, weights = weight, cluster = i %/% 3)."""
    i = np.arange(60)
    people = (i * i % 7 + 1 + i % 2, i % 5 < 3, i % 2, (1 + i % 4 + i % 3) / 4)
    fit = fit_cox(risk_table(*people))
    found = fit.log_ratio.value, 1 / fit.information, clustered_variance(fit.log_ratio, *people, i // 3)
    assert found == pytest.approx((-0.5899193655, 0.1480402463, 0.102222502), rel=1e-8)


def proportionality_p(random, count, late_ratio):
    """Of weighted pairs who are alike in their censoring, when a ratio of 2 becomes `late_ratio` after day 100."""
    arm, waits, pairs = np.arange(count) % 2, random.exponential(300, count), np.arange(count) // 2
    onsets = np.where(arm, np.where(waits < 200, waits / 2, 100 + (waits - 200) / late_ratio), waits).astype(int)
    ends = random.integers(400, size=count)[pairs]
    people = np.minimum(onsets, ends), onsets <= ends, arm, random.uniform(0.2, 2, count)
    trend = fit_cox(risk_table(*people)).trend
    return chi2.sf(trend.value**2 / clustered_variance(trend, *people, pairs), 1)


@pytest.mark.parametrize("count", [80, 600])
def test_the_test_of_proportionality_holds_its_level(count):
    random = np.random.default_rng(0)
    assert 0.03 < np.mean([proportionality_p(random, count, 2) < 0.05 for _ in range(1000)]) < 0.07


def test_the_test_of_proportionality_finds_a_ratio_that_fades():
    random = np.random.default_rng(0)
    assert np.mean([proportionality_p(random, 1500, 1) < 0.05 for _ in range(50)]) > 0.8


@pytest.mark.parametrize(
    ("days", "event", "arm"),
    [
        pytest.param([5, 5, 5, 5, 5, 5], [1, 1, 1, 0, 0, 0], [1, 1, 1, 0, 0, 0], id="3 events against 0"),
        pytest.param([1, 2, 3, 4], [1, 1, 1, 1], [1, 1, 0, 0], id="one arm is gone before the other's events"),
        pytest.param([1, 2], [1, 1], [1, 1], id="one arm"),
        pytest.param([1, 2], [0, 0], [0, 1], id="no events"),
        pytest.param([], [], [], id="nobody"),
    ],
)
def test_a_likelihood_without_a_maximum_is_not_estimable(days, event, arm):
    assert fit_cox(risk_table(days, event, arm)) is None


def test_a_fit_does_not_grow_with_the_people():
    assert len(pickle.dumps(fit_cox(risk_table(*draw_people(0, 200_000, 100))))) < 20_000


@given(st.lists(st.tuples(st.integers(0, 6), st.sampled_from(Exit), st.integers(0, 1), st.integers(1, 4)), min_size=1))
def test_risk_table_totals_people_by_arm_and_exit_day(people):
    table = risk_table(*map(np.array, zip(*people, strict=True)))
    assert list(table.days) == sorted({person[0] for person in people})
    for arm, place in np.ndindex(table.exits.shape):
        leaving = [(e, w) for day, e, a, w in people if (day, a) == (table.days[place], arm)]
        expected = [
            len(leaving),
            sum(e == Exit.EVENT for e, _ in leaving),
            sum(w for _, w in leaving),
            *(sum(w for e, w in leaving if e == way) for way in (Exit.EVENT, Exit.DEATH)),
        ]
        assert [column[arm, place] for column in table[1:]] == expected


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("which", [0, 1])
def test_kaplan_meier_agrees_with_lifelines(which, weighted):
    days, event, arm, weight = draw_people(2, 400, 30)
    weight = np.ceil(3 * weight)  # lifelines' limits round the weight at risk down to a whole number
    curve = kaplan_meier(risk_table(days, event, arm, weight if weighted else None), which)
    days, event, weight = (column[arm == which] for column in (days, event, weight))
    expected = KaplanMeierFitter().fit(days, event, weights=weight if weighted else None)
    assert list(curve.days) == sorted(set(days[event]))
    assert list(curve.at_risk) == [(days >= day).sum() for day in curve.days]
    assert list(curve.events) == [(days[event] == day).sum() for day in curve.days]
    assert curve.survival == pytest.approx(expected.predict(curve.days).to_numpy())
    assert np.c_[curve.low, curve.high] == pytest.approx(expected.confidence_interval_.loc[curve.days].to_numpy())


def test_a_curve_at_zero_has_no_limits_and_an_arm_without_events_no_points():
    table = risk_table([1, 2, 3], [1, 1, 0], [1, 1, 0])
    curve = kaplan_meier(table, 1)
    assert list(curve.survival) == [0.5, 0]
    assert np.isnan([curve.low[1], curve.high[1]]).all()
    assert len(kaplan_meier(table, 0).days) == 0
