"""The two passes over a cohort, against a naive computation, R's survival, and lifelines."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import CoxTimeVaryingFitter
from scipy import stats

from rxcohort.cohorts.follow_up import END_REASONS
from rxcohort.cohorts.outcomes import Outcomes
from rxcohort.definitions.events import NEVER
from rxcohort.study import effects
from rxcohort.study.analyses import analyse
from rxcohort.study.chunks import Analysis
from rxcohort.study.strata import Stratum
from tests.study.naive import Days, as_cohort

MATCHED, ONE_OUTCOME = Analysis("embedding_caliper", "as_treated", 0), Outcomes(["bleed"], np.array(["outcome"]))
PERIODS = st.sampled_from([(1, NEVER), (0, NEVER), (16, NEVER), (0, 30), (31, 60)])
SEEDS = st.integers(0, 2**32)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def draw(seed, count, analysis, has_staying=False):
    """People whose days tie, and lie on and beside the edges of periods and of the intervals of `staying`."""
    random, days = np.random.default_rng(seed), np.array([0, 1, 15, 16, 29, 30, 31, 60, 61, 95])
    onsets, most = days[days >= min(analysis.period[0], 1)], 4 if analysis.is_recurrent else 1
    people = pd.DataFrame(
        {
            "treated": np.arange(count) % 2 == 0,
            "days": random.choice(np.append(days, [95] * 4), count),
            "dies": random.random(count) < 0.3,
            "weight": random.uniform(0.2, 2, count),
            "set": random.integers(count // 2, size=count),
            "onsets": [sorted(random.choice(onsets, n, False)) for n in random.integers(most + 1, size=count)],
        }
    )
    if analysis.is_recurrent:
        edges = ([-5, *each, 200] for each in people["onsets"])
        people["pauses"] = [[(a, random.integers(max(a, 0), b)) for a, b in pairwise(each) if b] for each in edges]
    if has_staying:
        people["staying"] = [random.uniform(0.5, 3, n) for n in random.integers(1, 5, count)]
    return people.assign(chunk=people["set"] % 3)


def result_of(people, analysis):
    return next(analyse(as_cohort(people, min(analysis.period[0], 1)), [analysis], range(1)))[0]


@pytest.mark.slow
@given(SEEDS, st.integers(4, 30), PERIODS, st.booleans(), st.booleans())
def test_counts_ratio_and_trend_are_those_of_a_daily_record(seed, count, period, is_recurrent, has_staying):
    analysis = MATCHED._replace(period=period, is_recurrent=is_recurrent)
    people = draw(seed, count, analysis, has_staying)
    result, days = result_of(people, analysis), Days.of(people, analysis)
    row = effects.effects([result], ONE_OUTCOME, {}).iloc[0]
    for number, (name, arm) in enumerate({"comparator": ~days.treated, "target": days.treated}.items()):
        weight, event = days.weight[arm], days.event[arm]
        reach = weight.any(axis=1).sum() if period[0] > 1 else arm.sum()
        reach = (people["days"][arm] >= period[0]).sum() if is_recurrent and period[0] > 1 else reach
        counts = [row[f"{name}_{each}"] for each in ("people", "events", "days")]
        assert counts == [reach, event.sum(), np.count_nonzero(weight)]
        assert sum(result.totals[reason][number] for reason in END_REASONS) == reach
        if weight.any():
            assert row[f"{name}_rate"] == pytest.approx(365_250 * weight[event].sum() / weight.sum())
    expected = days.log_ratio()
    assert result.estimates.get("log_ratio") == (expected and pytest.approx(expected, abs=1e-8))
    if expected:
        events = (days.weight * days.event).sum(axis=0)[days.event.any(axis=0)]
        progress = (events.cumsum() - events / 2) / events.sum()
        progress -= np.average(progress, weights=days.informations(expected[0]))
        trend = progress @ days.scores(expected[0]), days.variance(lambda each: progress @ each.scores(expected[0]))
        assert result.estimates["trend"] == pytest.approx(trend, abs=1e-8)


@settings(max_examples=40)
@given(SEEDS, st.integers(4, 30), st.sampled_from([0, 1, 16]), st.sampled_from([16, 30, 45, 95, 96]), st.booleans())
def test_risks_and_their_variances_are_those_of_a_daily_record(seed, count, first_day, day, has_staying):
    analysis = MATCHED._replace(period=(first_day, NEVER), risk_days=(day,))
    people = draw(seed, count, analysis, has_staying)
    found, days = result_of(people, analysis).estimates, Days.of(people, analysis)
    statistics = [lambda d: d.risk(0, day), lambda d: d.risk(1, day), lambda d: d.risk(1, day) - d.risk(0, day)]
    is_known = []
    for arm in 0, 1:
        all_causes = days._replace(event=days.event | days.death).risk(arm, day)
        is_known.append(days.weight[days.treated == arm, day:].any() or all_causes > 1 - 1e-9)
    for number, (statistic, known) in enumerate(zip(statistics, [*is_known, all(is_known)], strict=True)):
        if known:
            assert found[day, number] == pytest.approx((statistic(days), days.variance(statistic)), abs=1e-9)
        else:
            assert np.isnan(found[day, number][0])


def arithmetic_people(most_events):
    """People whom another program can make without sharing a generator of random numbers."""
    i = np.arange(120)
    onsets = [(1 + k * 11 % 13 * (4 - k % 2) + np.array([0, 20, 45]))[: (k % 7 < 5) * (1 + k % 3)] for k in i]
    people = {"treated": i % 2 == 1, "weight": (1 + i % 4 + i % 3) / 4, "set": i // 3, "dies": i % 5 == 0}
    people |= {"days": 5 + i * i * 7 % 23 * 5, "staying": list(1 + np.outer(i + 1, range(4)) % 4 / 4)}
    return pd.DataFrame(people | {"onsets": [each[:most_events].tolist() for each in onsets]})


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"is_recurrent": True}, (0.068103638331, 0.151849614744)),
        ({}, (0.18298301253, 0.17963026742)),
        ({"period": (11, 40)}, (0.52068522097, 0.24621803536)),
    ],
)
def test_changing_weights_ties_and_clusters_agree_with_r(change, expected):
    """survival 3.5, on a row for each day at risk: coxph(Surv(day - 1, day, event) ~ arm, weights, cluster = set)."""
    analysis = MATCHED._replace(**change)
    row = effects.effects([result_of(arithmetic_people(3 if analysis.is_recurrent else 1), analysis)], ONE_OUTCOME, {})
    assert (np.log(row["hazard_ratio"][0]), row["standard_error"][0]) == pytest.approx(expected, abs=1e-8)


def test_weighted_risks_agree_with_r():
    """survival 3.5: survfit(Surv(days, state) ~ arm, weights, robust = TRUE)."""
    people = arithmetic_people(1).drop(columns=["staying", "set"])
    found = result_of(people, MATCHED._replace(risk_days=(40,))).estimates
    assert found[40, 0] == pytest.approx((0.531872590789, 0.072662927195**2))
    assert found[40, 1] == pytest.approx((0.699734344243, 0.063951284196**2))


def test_recurrent_events_with_changing_weights_agree_with_lifelines():
    people, analysis = arithmetic_people(3), MATCHED._replace(is_recurrent=True)
    days = Days.of(people, analysis)
    ids, stop = np.nonzero(days.weight)
    rows = pd.DataFrame({"start": stop - 1, "stop": stop, "event": days.event[ids, stop], "arm": days.treated[ids]})
    oracle = CoxTimeVaryingFitter().fit(rows.assign(weight=days.weight[ids, stop]), "event", weights_col="weight")
    assert result_of(people, analysis).estimates["log_ratio"][0] == pytest.approx(oracle.params_["arm"], abs=1e-5)


def test_the_risks_of_progression_in_mgus2(shared_data):
    """The standard errors are those of R's survfit."""
    rows = pd.read_csv(shared_data / "designs/mgus2.csv")
    people = pd.DataFrame({"treated": rows["sex"] == "M", "days": rows["futime"], "dies": rows["death"] == 1})
    people["onsets"] = [[month] * progressed for month, progressed in zip(rows["ptime"], rows["pstat"], strict=True)]
    risks = effects.risks([result_of(people, MATCHED._replace(risk_days=(120, 240)))], ONE_OUTCOME)
    women, men = np.array([[0.073886, 0.104941], [0.055310, 0.095651]])
    women_errors, men_errors = np.array([[0.0107697974, 0.0142629574], [0.0086443166, 0.0135258309]])
    np.testing.assert_allclose(risks[["comparator_risk", "target_risk"]].T, [women, men], atol=1e-6)
    limits = stats.norm.interval(0.95, men - women, np.hypot(women_errors, men_errors))
    np.testing.assert_allclose(risks[["ci_low", "ci_high"]].T, limits, atol=2e-6)
    np.testing.assert_allclose(risks["number_needed_to_harm"], 1 / (men - women), rtol=2e-4)
    limits = stats.norm.interval(0.95, np.log(-np.log1p(-men)), men_errors / (1 - men) / -np.log1p(-men))
    np.testing.assert_allclose(risks[["target_risk_low", "target_risk_high"]].T, -np.expm1(-np.exp(limits)), atol=2e-6)


def test_an_arm_without_events_has_a_risk_of_zero_and_no_certainty():
    people = pd.DataFrame({"treated": [True, True, False], "days": 50, "onsets": [[10], [], []]})
    row = effects.risks([result_of(people, MATCHED._replace(risk_days=(30,)))], ONE_OUTCOME).iloc[0]
    assert row[["target_risk", "comparator_risk", "number_needed_to_harm"]].tolist() == [0.5, 0, 2]
    assert row[["comparator_risk_high", "ci_low", "ci_high"]].isna().all()


@given(SEEDS, st.booleans())
@settings(max_examples=10)
def test_many_chunks_and_batches_give_what_one_does(seed, is_recurrent):
    analysis = MATCHED._replace(is_recurrent=is_recurrent)
    people = draw(seed, 90, analysis, has_staying=True).assign(strata=[[0]] * 90)
    planned = [analysis._replace(period=(first, NEVER), risk_days=(60,)) for first in range(1, 23)]
    planned += [analysis._replace(method="crude"), analysis._replace(stratum=Stratum(0, 1))]

    def tables(chunks):
        results = [
            each for batch in analyse(as_cohort(people.assign(chunk=chunks)), planned, range(1)) for each in batch
        ]
        others = (make(results, ONE_OUTCOME) for make in (effects.risks, effects.censoring))
        return effects.effects(results, ONE_OUTCOME, {Stratum(0, 1): ("sex", "M")}), *others

    together = tables(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rxcohort.study.analyses._ANALYSES_AT_ONCE", 23)  # The last batch then has nobody in it.
        for ours, theirs in zip(tables(people["set"] % 4), together, strict=True):
            pd.testing.assert_frame_equal(ours, theirs, rtol=1e-9)


def weights_left(people, analysis=MATCHED):
    rows = as_cohort(people).map(lambda chunk: {"weight": chunk.weights(analysis)}, {"weight": "double"})
    return rows.collect()["weight"].to_numpy()


def test_an_earlier_case_leaves_alone_and_the_comparators_lose_the_share_that_the_targets_do():
    people = pd.DataFrame({"treated": [True] * 4 + [False] * 4, "weight": [1, 1, 1, 1, 2, 1, 0.5, 0.5], "days": 9})
    people["onsets"] = [[0], [], [], [1], [-5], [], [], []]
    assert weights_left(people).tolist() == [0, 1, 1, 1, 0, 1.5, 0.75, 0.75]
    assert weights_left(people, MATCHED._replace(method="crude")).tolist() == [0, 1, 1, 1, 0, 1, 1, 1]


def test_the_arms_stay_alike_in_the_score_when_they_lose_different_people():
    random, scores = np.random.default_rng(0), np.linspace(0.1, 0.9, 4000)
    treated = np.arange(4000) % 2 == 0
    is_earlier = random.random(4000) < np.where(treated, scores, 1 - scores) * 0.8
    people = pd.DataFrame(
        {"treated": treated, "propensity": scores, "days": 9, "onsets": [[0] * int(n) for n in is_earlier]}
    )
    weights = weights_left(people)
    assert (weights[treated] == ~is_earlier[treated]).all() and not weights[is_earlier].any()
    assert weights[treated].sum() == pytest.approx(weights[~treated].sum())
    assert scores[~treated & ~is_earlier].mean() - scores[treated & ~is_earlier].mean() > 0.1
    assert np.average(scores[~treated], weights=weights[~treated]) == pytest.approx(
        scores[treated & ~is_earlier].mean(), abs=0.005
    )


@pytest.mark.parametrize("treated", [False, True])
def test_those_of_a_chunk_with_one_arm_keep_their_weights_in_a_stratum(treated):
    people = pd.DataFrame({"treated": treated, "weight": 0.5, "days": 9, "onsets": [[]] * 4, "strata": [[0], [1]] * 2})
    assert weights_left(people, MATCHED._replace(stratum=Stratum(0, 1))).tolist() == [0, 0.5, 0, 0.5]
