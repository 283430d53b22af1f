import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter, KaplanMeierFitter
from scipy import stats
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.stats.contingency_tables import Table2x2
from statsmodels.stats.meta_analysis import combine_effects
from statsmodels.stats.multitest import multipletests

from rxcohort.cohorts.outcomes import Outcomes
from rxcohort.stats.calibration import Null
from rxcohort.study import calibration, diagnostics, effects, scan
from rxcohort.study.analyses import analyse
from rxcohort.study.chunks import Analysis
from rxcohort.tables.effects import CENSORING, ESTIMATES, PERIOD_ESTIMATES
from rxcohort.tables.study import ATTRITION
from tests.study.naive import METHODS, as_cohort
from tests.study.support import C, T, person, study

ONE_OUTCOME = Outcomes(["bleed"], np.array(["outcome"]))
CRUDE, MATCHED = (Analysis(method, "as_treated", 0) for method in METHODS)


def results_of(people, *planned):
    return next(analyse(as_cohort(people), planned, range(1)))


@pytest.fixture(scope="module")
def people():
    """Sets of a target and two comparators who share a frailty. No two days are equal, as lifelines needs."""
    random, ids = np.random.default_rng(0), np.arange(1200)
    sets, treated = ids // 3, ids % 3 == 0
    waits = random.exponential(size=len(ids)) / random.gamma(2, size=len(ids))[sets] / (1 + treated)
    onsets, days = stats.rankdata([waits, random.exponential(0.5, len(ids))]).astype(int).reshape(2, -1)
    people = pd.DataFrame({"treated": treated, "set": sets, "chunk": sets % 7, "weight": np.where(treated, 1, 0.5)})
    return people.assign(days=days, onsets=list(onsets[:, None]), time=np.minimum(onsets, days), event=onsets <= days)


@pytest.fixture(scope="module")
def estimates(people):
    return effects.effects(results_of(people, CRUDE, MATCHED), ONE_OUTCOME, {})


def test_the_crude_ratio_and_interval_agree_with_statsmodels(people, estimates):
    oracle = PHReg(people["time"], people[["treated"]].astype(float), people["event"], ties="efron").fit()
    found = estimates.loc[0, ["hazard_ratio", "ci_low", "ci_high", "p"]].astype(float)
    np.testing.assert_allclose(found, [*np.exp([*oracle.params, *oracle.conf_int()[0]]), *oracle.pvalues], rtol=1e-6)


def test_the_matched_ratio_and_error_agree_with_lifelines(people, estimates):
    rows = people[["time", "event", "treated", "weight", "set"]]
    oracle = CoxPHFitter().fit(rows, "time", "event", weights_col="weight", cluster_col="set", robust=True)
    expected = oracle.hazard_ratios_.iloc[0], oracle.standard_errors_.iloc[0]
    np.testing.assert_allclose(estimates.loc[1, ["hazard_ratio", "standard_error"]].astype(float), expected, rtol=1e-4)


def test_rates_have_exact_intervals_and_equal_weights_change_nothing(people, estimates):
    rows = people.query("not treated")
    events, thousand_years = rows["event"].sum(), rows["time"].sum() / 365_250
    expected = np.array([events, *stats.chi2.ppf([0.025, 0.975], [2 * events, 2 * events + 2]) / 2]) / thousand_years
    np.testing.assert_allclose(estimates.filter(like="comparator_rate"), [expected] * 2)


def test_curves_agree_with_lifelines_and_everybody_has_one_reason(people):
    results, rows = results_of(people, CRUDE), people.query("treated")
    curve = effects.survival_curves(results, ONE_OUTCOME).query("arm == 'target'")
    oracle = KaplanMeierFitter().fit(rows["time"], rows["event"])
    np.testing.assert_allclose(curve["survival"], oracle.survival_function_at_times(curve["day"]))
    reasons = effects.censoring(results, ONE_OUTCOME).query("arm == 'target'").set_index("reason")["people"]
    assert reasons.to_dict() == {"outcome": rows["event"].sum(), "stopped": (~rows["event"]).sum()}


def test_person_days_pass_32_bits():
    people = pd.DataFrame({"treated": True, "days": 30_000, "onsets": [[]] * 100_000})
    assert effects.effects(results_of(people, CRUDE), ONE_OUTCOME, {})["target_days"][0] == 3_000_000_000


def test_a_common_outcome_s_ratio_is_converted_for_its_e_value_unless_it_is_one_of_counts(people):
    first, counts = effects.effects(results_of(people, CRUDE, CRUDE._replace(is_recurrent=True)), ONE_OUTCOME, {}).iloc
    root = np.sqrt(first["hazard_ratio"])
    for row, ratio in (first, (1 - 0.5**root) / (1 - 0.5 ** (1 / root))), (counts, counts["hazard_ratio"]):
        assert row["e_value"] == pytest.approx(ratio + np.sqrt(ratio * (ratio - 1)))


def test_the_test_of_interaction_agrees_with_statsmodels_and_leaves_out_what_is_not_estimable():
    log_ratios, errors = np.array([[0.1, 0.9, 0.4, np.nan, 0.2, np.nan], [0.2, 0.3, 0.1, np.nan, 0.1, np.nan]])
    strata = table_of(log_ratios, "outcome", errors).assign(outcome="bleed", by=["cluster"] * 4 + ["sex"] * 2)
    expected = combine_effects(log_ratios[:3], errors[:3] ** 2).test_homogeneity().pvalue
    np.testing.assert_allclose(effects.with_interaction(strata)["interaction_p"], [expected] * 4 + [np.nan] * 2)


def test_an_arm_without_events_is_not_estimable_but_has_an_exact_rate_ratio_interval():
    crude = study(*[person((400, "t"), (460, "bleed"))] * 3, C, C, C).table(ESTIMATES).iloc[0]
    assert (crude["target_events"], crude["target_days"], crude["comparator_days"]) == (3, 180, 180)
    assert crude[["hazard_ratio", "ci_low", "ci_high", "rate_ratio"]].isna().all()
    assert (round(crude["rate_ratio_low"], 3), crude["rate_ratio_high"]) == (0.413, np.inf)


def test_two_events_in_one_pair_are_no_certainty():
    both = [person((400, drug), (9, "ulcer"), (410 + late, "bleed")) for late, drug in enumerate("tc")]
    estimates = study(*both, *[person((400, drug)) for drug in "tc"] * 50).table(ESTIMATES)
    assert (estimates["ci_low"] < 0.1).all() and (estimates["ci_high"] > 10).all()


def test_the_outcome_on_the_index_date_is_an_earlier_one_and_the_next_day_counts():
    run = study(person((400, "t"), (400, "bleed"), (410, "bleed")), person((400, "t"), (401, "bleed")), C)
    assert run.table(ESTIMATES).loc[0, ["target_people", "target_events", "target_days"]].tolist() == [1, 1, 1]
    assert last_steps(run)[0] == ["No outcome on or before the index date", 1, 1]


def last_steps(run):
    return (
        run.table(ATTRITION)
        .query("arm == 'target' and outcome == 'bleed'")[["reason", "people", "dropped"]]
        .to_numpy()
        .tolist()
    )


def test_with_the_index_day_at_risk_it_is_a_day_and_its_outcome_an_event():
    run = study(*(person((400, "t"), (day, "bleed")) for day in (399, 400, 401)), C, index_day_at_risk=True)
    assert run.table(ESTIMATES).loc[0, ["target_people", "target_events", "target_days"]].tolist() == [2, 2, 3]
    assert last_steps(run)[0] == ["No outcome before the index date", 2, 1]


@pytest.mark.parametrize(("follow_up", "left"), [("as_treated", 2), ("intention_to_treat", 3)])
def test_attrition_and_censoring_count_those_who_outlast_the_lag_in_the_primary_follow_up(follow_up, left):
    cases = (person((400, "t", 200), (day, "bleed")) for day in (490, 491))
    people = *cases, person((400, "t", 200)), T, *[person((400, "c", 200))] * 4
    run = study(*people, lag_days=90, follow_up=follow_up, method="overlap")
    assert [step[1:] for step in last_steps(run)] == [[left, 4 - left], [left, 0]]
    ends = run.table(CENSORING).query("arm == 'target' and method == 'overlap' and follow_up == @follow_up")
    assert ends["people"].sum() == left


def test_a_recurrent_outcome_keeps_earlier_cases_and_attrition_says_so():
    bleeds = [(day, "bleed") for day in (300, 405, 410, 430)]
    run = study(person((400, "t"), *bleeds), person((400, "c"), *bleeds), recurrent={"bleed": 7})
    assert run.table(ESTIMATES).loc[0, ["target_people", "target_events", "target_days"]].tolist() == [1, 2, 41]
    assert last_steps(run)[0] == ["With or without an earlier outcome", 1, 0]


def test_periods_share_out_the_events_and_the_days():
    cases = [person((400, drug), (400 + day, "bleed")) for drug in "tc" for day in (5, 6, 20, 21)]
    periods = study(*cases, T, C, lag_days=5, split_at_days=[40, 20], method="overlap").table(PERIOD_ESTIMATES)
    columns = ["first_day", "last_day", "target_people", "target_events", "target_days"]
    assert periods[columns].fillna(0).to_numpy().tolist() == [[6, 20, 4, 2, 46], [21, 40, 2, 1, 21], [41, 0, 1, 0, 20]]


def table_of(log_ratios, role, error=0.1):
    way = {"method": "crude", "follow_up": "as_treated", "role": role, "standard_error": error}
    counts = {f"{arm}_{name}": 1000 for arm in ("target", "comparator") for name in ("people", "events", "days")}
    return pd.DataFrame({"outcome": range(len(log_ratios)), "hazard_ratio": np.exp(log_ratios), **way, **counts})


def test_calibration_needs_ten_estimable_controls_and_takes_off_their_error():
    controls = table_of([0.5] * 10, "negative_control")
    assert calibration.fit_nulls(table_of([0.5] * 9 + [np.nan], "negative_control")) == {}
    table = pd.concat([table_of([0.5 + np.log(2)], "outcome"), controls], ignore_index=True)
    calibrated = calibration.calibrate(table, calibration.fit_nulls(table))["calibrated_hazard_ratio"]
    np.testing.assert_allclose(calibrated, [2] + [np.nan] * 10)


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, "pass"),
        ({"null": None}, "not_evaluated"),
        ({"balance": "not_evaluated"}, "not_evaluated"),
        ({"null": None, "balance": "fail"}, "fail"),
        ({"equipoise": 0.01}, "fail"),
        ({"rare": -0.06}, "fail"),
        ({"events": 1}, "not_evaluated"),
        ({"null": Null(0.1, 0, None, (0, 1))}, "not_evaluated"),
        ({"null": Null(1, 0, None, (0.9, 1.1))}, "fail"),
    ],
)
def test_the_verdict_is_the_worst_of_the_diagnostics(change, verdict):
    case = {"balance": "pass", "equipoise": 0.9, "events": 500, "null": Null(0, 0, None, (0, 0.01))} | change
    table = table_of([0.0], "outcome").assign(target_events=case["events"], comparator_events=case["events"])
    table = table.assign(outcome="bleed", by=None, stratum=None)
    balance = table[["method", "outcome", "by", "stratum"]].assign(value=0.1, detail="age", verdict=case["balance"])
    balance = balance.assign(rare_code_bias=case.get("rare", 0.04), rare_code_error=0.01)
    nulls = {("crude", "as_treated"): case["null"]} if case["null"] else {}
    checks = diagnostics.diagnose(table, balance, case["equipoise"], nulls)
    assert diagnostics.worst_verdicts(checks).tolist() == [verdict]


def rank(groups, earlier=0.0, error=0.1):
    imbalance = pd.DataFrame({"log_odds_ratio": earlier, "error": error}, range(len(groups)))
    weighted = {"count": "events", "time": "days"}
    weighted = {
        f"{arm}_{name}": groups[f"{arm}_{like}"] for arm in ("target", "comparator") for name, like in weighted.items()
    }
    return scan.rank_signals(groups.assign(**weighted), imbalance)


def test_the_scan_ranks_harms_first_and_its_q_values_agree_with_statsmodels():
    groups = table_of([0.1, -0.9, 0.6, np.nan, 3, 0.2], "scan")
    groups.loc[3, ["target_events", "comparator_events", "standard_error"]] = 20, 0, np.nan
    groups.loc[4, ["target_events", "comparator_events"]] = 8, 1
    ranked = rank(groups)
    np.testing.assert_array_equal(ranked["rank"], [4, 5, 1, 2, np.nan, 3])
    assert ranked["signal"].tolist() == [False, True, True, True, False, False]
    p_values = 2 * stats.norm.sf(np.abs([0.1, -0.9, 0.6, 0.2]) / 0.1)
    q_values = rank(groups.drop([3, 4]))["q"]
    np.testing.assert_allclose(q_values, multipletests(p_values, method="fdr_bh")[1])


def test_a_group_is_flagged_but_stays_a_signal_if_the_arms_clearly_differed_as_much_before():
    ranked = rank(table_of([1, -1, 1, 1, 2], "scan"), [1, -1, -1, 1, 1], [0.1, 0.1, 0.1, 1.5, 0.1])
    assert ranked["likely_reason"].tolist() == [True, True, False, False, True] and ranked["signal"].all()


def test_the_earlier_imbalance_is_an_odds_ratio_before_matching():
    people = pd.DataFrame({"treated": [True] * 4 + [False] * 5, "days": 9})
    people["onsets"] = [[0], [0], [-9], [1], [0], [-9], [1], [], []]
    oracle, found = Table2x2(np.array([[3, 1], [2, 3]]) + 0.5), scan.earlier_imbalance(as_cohort(people), 1).iloc[0]
    np.testing.assert_allclose(found, [oracle.log_oddsratio, oracle.log_oddsratio_se])


def test_the_negative_controls_give_the_scans_null():
    biased = pd.concat([table_of([0.5] * 10, "negative_control"), table_of([0.5, 0] * 9, "scan")], ignore_index=True)
    assert rank(biased)["signal"].tolist() == [False, True] * 9


def test_without_controls_the_scanned_groups_are_their_own_null():
    biased = table_of(np.append(np.random.default_rng(0).normal(0.5, 0.1, 200), 2), "scan")
    assert rank(biased).query("signal").index.tolist() == [200]
