"""The exact test, against published values and against the enumeration of every series."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.stats import binom, norm

import rxcohort
from rxcohort.cli import main
from rxcohort.stats.sequential import Counts, Events, Series, Spending
from rxcohort.study.surveillance import decision


def alike(chance, count):
    return Events(np.array([chance]), np.array([count]))


def singly(chances):
    return Events(np.array(chances, float), np.ones(len(chances), int))


def signals_at_flat_boundary(sizes, chance, boundary, ratio=1):
    """The critical count of each look, and the chance of a first signal at it."""
    series, found = Series([np.log(ratio)]), []
    for size, total in zip(sizes, np.cumsum(sizes), strict=True):
        series.add(alike(chance, size))
        count = next((c for c in range(total + 1) if alike(chance, total).llr(c) >= boundary), None)
        found.append((count, series.stop_at(count)))
    return zip(*found, strict=True)


def test_five_looks_of_five_events_have_the_region_and_alpha_of_r_sequential():
    chance = 1 / 4.5
    attainable = {round(alike(chance, n).llr(c), 6) for n in range(5, 26, 5) for c in range(n + 1)}
    assert sorted(value for value in attainable if 1.985 < value < 2.176) == [1.985199, 2.175208]
    counts, spent = signals_at_flat_boundary([5] * 5, chance, 2.175)
    assert sum(spent) == pytest.approx(0.04775995, abs=1e-8)
    assert sum([*signals_at_flat_boundary([5] * 5, chance, 1.985)][1]) > 0.05
    series = Series()
    for count, alpha in zip(counts, spent, strict=True):
        series.add(alike(chance, 5))
        assert series.critical_count(alpha) == count
        series.stop_at(count)


def test_thirty_single_events_have_the_power_of_r_sequential():
    assert sum([*signals_at_flat_boundary([1] * 30, 0.5, 2, ratio=2)][1]) == pytest.approx(0.658732, abs=1e-6)


@pytest.mark.parametrize("count, chance", [(0, 0.5), (1, 0.5), (130, 0.5), (3000, 0.001), (10**6, 0.3)])
def test_equal_chances_give_the_binomial_at_any_size(count, chance):
    found = Counts.of(alike(chance, count))
    expected = binom.pmf(found.least + np.arange(len(found.chances)), count, chance)
    assert expected.sum() == pytest.approx(1, abs=1e-12)
    assert np.abs(found.chances - expected).sum() < 1e-9


CHANCES = st.floats(0.02, 0.98)


@given(st.lists(CHANCES, min_size=1, max_size=12), st.data())
def test_the_statistic_is_the_highest_likelihood_ratio(chances, data):
    targets, p = data.draw(st.integers(0, len(chances))), np.array(chances)
    best = minimize_scalar(lambda b: np.log(1 - p + p * np.exp(b)).sum() - targets * b, bounds=(0, 40))
    assert singly(chances).llr(targets) == pytest.approx(max(-best.fun, 0), abs=1e-4)


def decisions(looks, targets, spending, held=(), error=None):
    """The rows of a series with these cumulative events among targets, up to its signal."""
    rows = []
    for number, count in enumerate(targets):
        earlier = decision.Tested([row["critical_events"] for row in rows], rows[-1]["alpha_spent"] if rows else 0)
        rows.append(decision.decide(looks[: number + 1], count, earlier, spending, error, number not in held))
        if rows[-1]["signal"]:
            break
    return rows


@given(
    st.lists(st.lists(CHANCES, max_size=4), min_size=1, max_size=3),
    st.builds(Spending, st.integers(1, 12), st.floats(0.01, 0.2), st.floats(0.3, 3)),
    st.sets(st.integers(0, 2), max_size=1),
)
def test_each_look_spends_what_it_says_and_could_not_spend_more(chances, spending, held):
    rows = decisions([*map(singly, chances)], [0] * len(chances), spending, held)
    p, ends = np.concatenate(chances), np.cumsum([*map(len, chances)])
    arms = np.array([*product((0, 1), repeat=len(p))])
    likelihoods, has_signalled = np.where(arms, p, 1 - p).prod(axis=1), np.zeros(len(arms), bool)
    for number, (row, end) in enumerate(zip(rows, ends, strict=True)):
        targets, critical = arms[:, :end].sum(axis=1), row["critical_events"] or end + 1
        allowed = (
            spending.alpha * min(round(4 * p[:end] @ (1 - p[:end])) / spending.planned_events, 1) ** spending.power
        )
        if number in held:
            assert (critical, row["status"]) == (end + 1, "continue")
        elif critical - 1 > p[:end].sum() + 1e-9:
            assert likelihoods[has_signalled | (targets >= critical - 1)].sum() > allowed
        has_signalled |= targets >= critical
        assert row["alpha_spent"] == pytest.approx(likelihoods[has_signalled].sum(), abs=1e-12)
        assert row["alpha_spent"] <= allowed + 1e-11


@pytest.mark.parametrize("targets", range(0, 41, 2))
def test_a_signal_is_a_statistic_above_the_critical_value(targets):
    (row,) = decisions([singly([0.2, 0.5] * 20)], [targets], Spending(33, 0.05, 0.5))
    assert row["signal"] == (row["llr"] > row["critical_value"]) == (targets >= 20)
    assert row["status"] == ("signal" if targets >= 20 else "ended")


def test_systematic_error_raises_the_critical_count_to_that_of_the_mixture():
    events = alike(0.5, 400)
    controls = [(events, count) for count in (200, 205, 210, 215, 220, 225, 230, 235, 240, 250)]
    assert decision.systematic_error(controls[1:]) is None
    error = decision.systematic_error(controls)
    (row,), (plain,) = (decisions([events], [230], Spending(400, 0.05, 1), error=each) for each in (error, None))
    assert (plain["signal"], row["signal"], row["calibrated"]) == (True, False, True)
    rng, (shares, means, variances) = np.random.default_rng(0), error.predictive
    parts = rng.choice(len(shares), 200_000, p=shares / shares.sum())
    drawn = rng.binomial(400, 1 / (1 + np.exp(-rng.normal(means[parts], np.sqrt(variances[parts])))))
    assert (drawn >= row["critical_events"]).mean() == pytest.approx(row["alpha_spent"], abs=0.002)
    assert 0.04 < row["alpha_spent"] <= 0.05


def test_the_error_of_a_new_outcome_is_the_posterior_that_sampling_from_the_prior_gives():
    controls = [(alike(0.5, total), total * 2 // 3) for total in (0, 1, 2, 5, 9, 14, 20, 30, 30, 60)]
    rng = np.random.default_rng(0)
    means, sds = rng.normal(0, decision.PRIOR_ERROR, (2, 200_000))
    weights = np.ones(len(means))
    for events, targets in controls[1:]:
        ratio = (targets - events.expected) / events.variance
        weights *= norm.pdf(ratio, means, np.sqrt(sds**2 + 1 / events.variance))
    levels, errors = np.array([0.05, 0.5, 0.95]), rng.normal(means, np.abs(sds))
    found = [
        np.average(errors < each, weights=weights) for each in decision.systematic_error(controls).quantiles(levels)
    ]
    assert found == pytest.approx(levels, abs=0.01)


def test_controls_with_few_events_neither_let_a_slight_bias_signal_nor_hide_a_strong_harm():
    def signals(targets, controls):
        error = decision.systematic_error(controls)
        return decisions([alike(0.5, 900)], [targets], Spending(900, 0.05, 1), error=error)[0]["signal"]

    assert not signals(500, [(alike(0.5, 0), 0)] * 10)  # A ratio of 1.25.
    assert signals(600, [(alike(0.5, 1), number % 2) for number in range(10)])  # A ratio of 2.


def test_a_rare_target_takes_more_events_to_end_a_plan_and_has_its_power():
    rows = decisions([alike(1 / 21, 100), alike(1 / 21, 451)], [0, 0], Spending(100, 0.05, 0.5))
    assert [(row["effective_events"], row["status"]) for row in rows] == [(18, "continue"), (100, "ended")]
    even, rare = (rxcohort.power(400, 1.3, **ratio)["power"].item() for ratio in ({}, {"ratio": 20}))
    assert even < rare < even + 0.07


def test_a_plans_power_and_time_are_those_of_its_enumerated_series():
    plan, chance = Spending(11, 0.1, 0.5), 3 / 5
    signals = np.zeros(3)
    for new in product(range(5), repeat=3):
        rows = decisions([alike(1 / 3, 4)] * 3, np.cumsum(new), plan)
        signals[len(rows) - 1] += rows[-1]["signal"] * binom.pmf(new, 4, chance).prod()
    (found,) = rxcohort.power(11, 3, looks=3, ratio=2, alpha=0.2, outcomes=2, events_per_year=6).itertuples()
    assert found.power == pytest.approx(signals.sum())
    assert found.years_to_signal == pytest.approx(np.average([4, 8, 12], weights=signals) / 6)
    assert found.events_to_end == pytest.approx(signals @ [4, 8, 12] + 12 * (1 - signals.sum()))


def test_systematic_error_costs_a_plan_power_but_no_alpha():
    plain, biased = (rxcohort.power(400, [1, 1.4], looks=3, ratio=1, systematic_error=sd)["power"] for sd in (0, 0.2))
    assert 0.04 < biased[0] <= 0.05
    assert biased[1] < 0.5 < 0.9 < plain[1]


def test_the_command_prints_the_power_and_names_what_is_wrong(capsys):
    main(["power", "30", "2", "--looks", "1", "--ratio", "1"])
    assert f"{binom.sf(19, 30, 2 / 3):.1%}" in capsys.readouterr().out
    with pytest.raises(rxcohort.UserError, match=r"events: .*; looks: "):
        rxcohort.power(0, looks=0)
