"""Attacks on what the report shows of made-up people, whose true counts the tests know."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter

from rxcohort.report import words
from rxcohort.report.privacy import blur
from rxcohort.report.shareable import SHOWN_ARMS, clusters, covariates, curves, further, sizes
from rxcohort.report.shareable.counts import EVENTS, PEOPLE
from rxcohort.report.shareable.estimates import Rules
from rxcohort.report.shareable.findings import Findings
from rxcohort.tables.effects import ESTIMATES, PERIOD_ESTIMATES, RISKS, STRATUM_ESTIMATES, VARIANT_ESTIMATES
from rxcohort.tables.self_controlled import SELF_CONTROLLED
from tests.report.attacker import derivable_small_counts
from tests.report.support import made_up

COUNTS = st.one_of(st.just(0), st.integers(0, 14), st.integers(11, 60), st.integers(60, 400))
FURTHER = STRATUM_ESTIMATES, PERIOD_ESTIMATES, VARIANT_ESTIMATES, SELF_CONTROLLED
PRIMARY, OTHER = "embedding_caliper", "propensity"
#: Every kind of person: the rules that they pass, whether each method matches them, and when they have the outcome.
KINDS = pd.DataFrame(
    [(rules, False, False, "never") for rules in range(3)]
    + [(3, primary, False, "before") for primary in (False, True)]
    + [*product([3], [False, True], [False, True], ["never", "late", "early"])],
    columns=["rules", "primary", "other", "onset"],
)
AT_RISK = (KINDS["rules"] == 3) & (KINDS["onset"] != "before")
ANALYSED = {"crude": AT_RISK, "overlap": AT_RISK, PRIMARY: KINDS["primary"] & AT_RISK, OTHER: KINDS["other"]}
HAS_EVENT = {"as_treated": KINDS["onset"] == "early", "intention_to_treat": KINDS["onset"].isin(["early", "late"])}
STEPS = [*(KINDS["rules"] >= rules for rules in range(4)), AT_RISK, ANALYSED[PRIMARY]]
#: Those analysed for an outcome that nobody has had before.
WHOLE = {"crude": STEPS[3], "overlap": STEPS[3], PRIMARY: KINDS["primary"], OTHER: KINDS["other"]}


def study_tables(people, name="study", failing=(), follow_up="as_treated", outcomes=("bleed",)):
    """From `people`, which is [arm, kind]. The outcome `death` has no earlier cases, and no events."""
    steps = [
        {"outcome": outcome, "step": step, "reason": f"rule {step}", "arm": side, "people": arm @ STEPS[step]}
        for step in range(len(STEPS))
        for outcome in (outcomes if step > 3 else [None])
        for side, arm in zip(SHOWN_ARMS, people, strict=True)
    ]
    estimates = [
        dict.fromkeys(ESTIMATES.names, 1.5)
        | {"outcome": outcome, "method": method, "follow_up": way, "negative_control": False}
        | {"is_primary": (method, way) == (PRIMARY, follow_up), "verdict": "fail" if method in failing else "pass"}
        | dict(zip(PEOPLE, people @ analysed(outcome, method), strict=True))
        | dict(zip(EVENTS, people @ cases(outcome, method, way), strict=True))
        for outcome, method, way in product(outcomes, ANALYSED, HAS_EVENT)
    ]
    matches = [
        {"list": f"outcomes.{each}", "entry": each, "kind": "diagnosis", "system": "icd9", "code": each}
        for each in outcomes
    ]
    tables = {"attrition": steps, "estimates": estimates, "code_matches": matches, "member_weights": []}
    return {(table, name): pd.DataFrame(rows) for table, rows in tables.items()}


def analysed(outcome, method):
    return (WHOLE if outcome == "death" else ANALYSED)[method]


def cases(outcome, method, follow_up):
    return ANALYSED[method] & HAS_EVENT[follow_up] & (outcome != "death")


def design(follow_up="as_treated"):
    return {"target": "a", "comparator": "b", "outcomes": {"bleed": "578"}, "follow_up": follow_up}


def shown_of(people, failing=()):
    return Findings(made_up(study_tables(people, failing=failing), studies={"study": design()})).study("study")


def published_sets(study, side):
    """Each set of people whose size the page shows, with that size."""
    for _, row in study.attrition.iterrows():
        is_whole = row["outcome"] == "death" and row["step"] > 3
        yield WHOLE[["crude", PRIMARY][row["step"] - 4]] if is_whole else STEPS[row["step"]], row[f"{side}_people"]
    for _, row in study.estimates.iterrows():
        yield analysed(row["outcome"], row["method"]), row[f"{side}_people"]
        yield cases(row["outcome"], row["method"], row["follow_up"]), row[f"{side}_events"]


def nameable_sets():
    """Those whom one rule or method keeps and another leaves out, by when they have the outcome."""
    onsets = [KINDS["onset"].isin(some) for n in (1, 2, 3, 4) for some in combinations(KINDS["onset"].unique(), n)]
    groups = [*STEPS, *ANALYSED.values(), KINDS["primary"]]
    groups += [one & ~other for one, other in product(groups, groups)]
    return np.unique([group & onset for group in groups for onset in onsets], axis=0)


ASKED = nameable_sets()
# Most kinds are empty in some cohorts, so that methods coincide and counts lie close.
POPULATIONS = st.tuples(
    st.lists(COUNTS, min_size=2 * len(KINDS), max_size=2 * len(KINDS)),
    st.integers(0, 2**32),
    st.sampled_from([0.3, 0.6, 1]),
).map(lambda drawn: (drawn[0] * (np.random.default_rng(drawn[1]).random(len(drawn[0])) < drawn[2])).reshape(2, -1))


def assert_nothing_follows(people, studies):
    for side, arm in zip(SHOWN_ARMS, people, strict=True):
        shown = [(mask, size) for study in studies for mask, size in published_sets(study, side) if pd.notna(size)]
        assert all(arm @ mask == size for mask, size in shown)
        leaks = derivable_small_counts(arm, [mask for mask, _ in shown], ASKED)
        assert not leaks, KINDS.assign(people=arm)[leaks[0]]


def test_the_attacker_finds_a_count_from_a_total_and_from_a_square_of_four():
    assert derivable_small_counts(np.array([97, 3]), [[1, 1], [1, 0]], [np.array([0, 1])])
    assert not derivable_small_counts(np.array([97, 3]), [[1, 1]], [np.array([0, 1])])
    square = [[1, 1, 1, 1], [1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 0]]
    assert derivable_small_counts(np.array([50, 50, 50, 2]), square, [np.array([0, 0, 0, 1])])
    assert not derivable_small_counts(np.array([50, 50, 50, 2]), square[:3], [np.array([0, 0, 0, 1])])


@given(POPULATIONS, st.sets(st.sampled_from([*ANALYSED])))
def test_no_small_count_follows_from_the_attrition_and_the_estimates(people, failing):
    assert_nothing_follows(people, [shown_of(people, failing)])


@settings(max_examples=25)
@given(POPULATIONS)
def test_nor_from_two_studies_of_the_same_people(people):
    tables = study_tables(people, "one") | study_tables(people, "two", follow_up="intention_to_treat")
    findings = Findings(made_up(tables, studies={"one": design(), "two": design("intention_to_treat")}))
    assert_nothing_follows(people, findings.studies.values())


@pytest.mark.slow
@given(POPULATIONS, st.permutations(["bleed", "death"]))
def test_nor_from_an_outcome_that_leaves_nobody_out(people, outcomes):
    settings = design() | {"outcomes": {each: each for each in outcomes}}
    findings = Findings(made_up(study_tables(people, outcomes=outcomes), studies={"study": settings}))
    assert_nothing_follows(people, findings.studies.values())


def test_nor_from_the_few_unmatched_who_had_an_outcome_before():
    people, outcomes = np.array([np.arange(1, len(KINDS) + 1) * 37] * 2), ["death", "bleed"]
    people[0, 3] = 2
    settings = design() | {"outcomes": {each: each for each in outcomes}}
    findings = Findings(made_up(study_tables(people, outcomes=outcomes), studies={"study": settings}))
    assert_nothing_follows(people, findings.studies.values())


def test_nor_from_the_people_of_two_follow_ups_after_a_lag():
    tables = study_tables(np.array([np.arange(1, len(KINDS) + 1) * 37] * 2))
    rows = tables["estimates", "study"]
    rows["target_people"] += 3 * (rows["follow_up"] == "intention_to_treat")
    shown = Findings(made_up(tables, studies={"study": design()})).study("study").estimates
    assert shown["target_people"].notna().tolist() == (shown["follow_up"] == "as_treated").tolist()


@pytest.mark.parametrize(
    "people",
    [
        {7: 183, 8: 45, 9: 8, 11: 86, 13: 246},  # A method without events shares nobody with the crude events.
        {4: 1, 10: 134, 7: 229, 13: 12, 11: 165},  # The cohort's size stands in for the people at risk.
        {5: 100, 6: 3, 7: 80, 11: 200, 12: 40, 13: 60},  # Four counts of events give the late ones of the unmatched.
        {4: 30, 5: 2, 7: 1, 11: 200, 12: 40, 13: 60, 14: 90, 16: 25},  # A full match keeps all but three.
    ],
)
def test_nor_from_counts_that_are_only_implied(people):
    people = np.array([np.bincount([*people], [*people.values()], len(KINDS)).astype(int)] * 2)
    assert_nothing_follows(people, [shown_of(people)])


def test_counts_stay_exact_where_that_is_safe():
    people = np.random.default_rng(0).permutation(np.arange(1, 2 * len(KINDS) + 1)).reshape(2, -1) * 37
    study = shown_of(people)
    assert all(pd.notna(size) for side in SHOWN_ARMS for _, size in published_sets(study, side))

    people[0, 1] = 3
    attrition = shown_of(people).attrition
    assert attrition["reason"].tolist() == ["rule 0", "rule 1", "rule 2\nrule 3", "rule 4", "rule 5"]
    assert attrition["target_dropped"][2] == 3 + people[0, 2]


def test_the_share_of_targets_does_not_tell_how_few_are_unmatched():
    def share(unmatched):
        people = np.zeros((2, len(KINDS)), int)
        people[:, 11], people[:, 13], people[:, 5] = 60, 20, unmatched
        return shown_of(people).share_of_targets("bleed")

    assert {*map(share, range(11))} == {1} and share(20) == 0.8


def test_a_withheld_estimate_leaves_no_events_by_arm_even_under_weights_that_keep_the_same_people():
    people = np.arange(1, 2 * len(KINDS) + 1).reshape(2, -1) * 37
    rows = shown_of(people, failing={"crude"}).estimates.set_index("method")
    assert rows.filter(regex="events|years|_rate|^rate").loc[["crude", "overlap"]].isna().all(axis=None)
    assert rows.filter(regex="ratio|ci_").loc["crude"].isna().all(axis=None)
    assert rows.filter(regex="ratio|ci_").loc["overlap"].notna().all(axis=None)
    assert rows.loc[PRIMARY, "target_events"].notna().all()


def test_few_events_hide_the_interval_the_rates_and_the_other_arm_but_not_the_ratio():
    people = np.full((2, len(KINDS)), 97)
    people[0, ANALYSED[PRIMARY] & HAS_EVENT["as_treated"]] = [3, 0]
    primary = shown_of(people).primary
    assert primary.filter(regex="events|years|rate_|_rate|ci_|_ci|_p$").isna().all(axis=None)
    assert primary[["hazard_ratio", "side"]].to_numpy().tolist() == [[1.5, "above 1"]]


def test_the_events_of_a_recurrent_outcome_are_not_taken_from_its_people():
    tables = study_tables(np.full((2, len(KINDS)), 97))
    tables["estimates", "study"]["target_events"] = tables["estimates", "study"]["target_people"] - 3
    for recurrent, is_few in ({}, True), ({"bleed": 30}, False):
        study = Findings(made_up(tables, studies={"study": design() | {"recurrent": recurrent}})).study("study")
        assert study.primary["few"].item() == is_few


def test_the_rate_of_a_rare_outcome_does_not_round_to_zero():
    tables = study_tables(np.full((2, len(KINDS)), 97), "one")
    tables["estimates", "one"]["target_rate"], tables["estimates", "one"]["comparator_rate"] = 0.02049, 12.345
    primary = Findings(made_up(tables, studies={"one": design()})).studies["one"].primary.iloc[0]
    assert [words.rate(primary[f"{side}_rate"]) for side in ("target", "comparator")] == ["0.02", "12.3"]


def covariate_rows(having, people, names):
    """Rows of `table_one`, from [covariate, before or after, arm] and [before or after, arm]."""
    shares = having / np.maximum(people, 1)
    spread = np.sqrt((shares[:, 0] * (1 - shares[:, 0])).mean(axis=1))
    with np.errstate(invalid="ignore", divide="ignore"):
        left = (having[:, 0, 0] - having[:, 1, 0]) / (people[0, 0] - people[1, 0])
        return pd.concat(
            pd.DataFrame(
                {"target_mean": own[:, 0], "comparator_mean": own[:, 1], "smd": (own[:, 0] - own[:, 1]) / spread}
            ).assign(
                method=method, covariate=names, excluded=False, position=range(len(names)), unmatched_target_mean=left
            )
            for method, own in zip(["crude", PRIMARY], shares.transpose(1, 0, 2), strict=True)
        )


@given(st.lists(COUNTS, min_size=16, max_size=16), st.booleans())
def test_no_small_count_follows_from_the_age_bands_of_table_one(counts, is_paired):
    people = np.reshape(counts, (2, 2, 4))  # [arm, unmatched or matched, band]
    people[..., 2] += 11
    having = np.stack([people.sum(axis=1), people[:, 1]]).transpose(2, 0, 1)
    starts, names = np.array([0, 6, 11, 16]), ["age: 0-5", "age: 6-10", "age: 11-15", "age: 16+"]
    arms = covariates.Arms(having.sum(axis=0), np.array([True, True]), PRIMARY, is_paired)
    table = covariates.table_one(covariate_rows(having, arms.people, names), arms, [], [])
    times = {"before": [True, True], "after": [False, True]}
    asked = [np.outer(rows, bands).ravel() for rows in ([1, 1], [0, 1], [1, 0]) for bands in product([0, 1], repeat=4)]
    for arm, side in enumerate(SHOWN_ARMS):
        published = [np.outer(rows, [True] * 4).ravel() for rows in times.values()]
        for (at, (time, rows)), (_, row) in product(enumerate(times.items()), table.iterrows()):
            low, _, high = row["covariate"].removeprefix("Aged ").rstrip("+").partition("-")
            if pd.notna(share := row[f"{time}_{side}"]):
                published.append(np.outer(rows, (starts >= int(low)) & (starts <= int(high or 99))).ravel())
                assert share == pytest.approx(people[arm].ravel() @ published[-1] / arms.people[at, arm], abs=6e-4)
        assert not derivable_small_counts(people[arm].ravel(), published, asked)


def test_weighted_shares_hide_no_count_but_the_unmatched_stay_hidden():
    people = np.array([[900, 900], [850, 850]])
    rows = covariate_rows(np.array([[[100, 100], [96.6, 96.6]]]), people, ["sex: female"])
    rows["unmatched_target_mean"] = 3 / 50
    row = covariates.table_one(rows, covariates.Arms(people, np.array([True, True]), PRIMARY, False), [], []).iloc[0]
    assert row[["before_target", "after_target", "unmatched_target"]].isna().tolist() == [False, False, True]


def test_one_studys_table_one_does_not_show_what_anothers_hides():
    people = np.array([np.arange(1, len(KINDS) + 1) * 37] * 2)
    sizes = np.array([people @ STEPS[4], people @ STEPS[5]])
    tables = study_tables(people, "one") | study_tables(people, "two")
    for name, matched_women in ("one", 500), ("two", 997):
        having = np.array([[[1000, 1000], [matched_women, 500]], [[2000, 2000], [900, 900]]])
        tables["table_one", name] = covariate_rows(having, sizes, ["sex: female", "drug local x, ever"])
    for study in Findings(made_up(tables, studies={"one": design(), "two": design()})).studies.values():
        assert study.table_one["before_target"].isna().tolist() == [True, False]
        assert study.table_one["after_target"].notna().all()


def test_a_condition_keeps_apart_from_a_named_covariate_of_the_same_codes():
    people = np.array([np.arange(1, len(KINDS) + 1) * 37] * 2)
    tables, sizes = study_tables(people), np.array([people @ STEPS[4], people @ STEPS[5]])
    tables["code_matches", "study"].loc[1] = ["covariates.failure", "428.0", "diagnosis", "icd9", "4280"]
    names = ["covariate named failure, ever", "group condition Heart failure, ever", "group condition Diabetes, ever"]
    having = np.array([[[count, 300], [100, 100]] for count in (300, 303, 304)])
    tables["table_one", "study"] = covariate_rows(having, sizes, names)
    study = Findings(made_up(tables, studies={"study": design() | {"covariates": {"failure": "428.0"}}})).study("study")
    assert study.table_one["before_target"].isna().tolist() == [False, True, False]


def test_fully_matched_arms_of_two_studies_do_not_differ_by_a_few():
    def two_studies(fewer_targets):
        tables = {}
        for name, fewer, fewer_women in ("one", 0, 0), ("two", fewer_targets, 1):
            people = np.zeros((2, len(KINDS)), int)
            people[:, 14], people[1, 5] = 500 - fewer, 300
            sizes, having = np.array([people @ STEPS[4], people @ STEPS[5]]), np.array([[[60 - fewer_women, 90]] * 2])
            tables |= study_tables(people, name) | {("table_one", name): covariate_rows(having, sizes, ["sex: female"])}
        return Findings(made_up(tables, studies={"one": design(), "two": design()})).study("two")

    assert two_studies(3).attrition["target_people"].isna().all()
    assert two_studies(50).attrition["target_people"].notna().all()
    assert two_studies(50).table_one["after_target"].isna().all()


@pytest.mark.parametrize(("more", "is_shown"), [(4, False), (20, True)])
def test_the_users_of_either_drug_keep_apart_from_the_sum_of_the_arms(more, is_shown):
    people = np.array([np.arange(1, len(KINDS) + 1) * 37] * 2)
    summary = pd.DataFrame({"people": [(people @ STEPS[3]).sum() + more]})
    tables = study_tables(people) | {("subgroup_summary", "users"): summary}
    findings = Findings(made_up(tables, studies={"study": design()}, subgroups={"users": {"drugs": ["B", "a"]}}))
    assert (findings.analysis("users").people is not None) == is_shown


@given(st.integers(11, 900), st.integers(11, 900), st.integers(1, 10), st.floats(0, 1))
def test_an_smd_does_not_single_out_a_small_count(targets, comparators, count, share):
    sizes = np.array([[targets, comparators]] * 2)
    having = np.array([[[count, round(share * comparators)]] * 2])
    arms = covariates.Arms(sizes, np.array([True, True]), PRIMARY, True)
    row = covariates.table_one(covariate_rows(having, sizes, ["sex: female"]), arms, [], []).iloc[0]
    assert row.filter(regex="_target|_comparator").isna().all()
    if pd.notna(smd := row["before_smd"]):
        one, other = np.arange(1, targets)[:, None] / targets, np.arange(comparators + 1) / comparators
        every = (one - other) / np.sqrt((one * (1 - one) + other * (1 - other)) / 2)
        agrees = np.abs(every - smd) <= (0.05 if smd == round(smd, 1) else 0.005) + 1e-9
        assert agrees[count - 1, having[0, 0, 1]] and agrees.any(axis=1).sum() > 1


@given(st.lists(COUNTS, min_size=4, max_size=4))
def test_rejected_rows_do_not_follow_from_those_read_and_kept(counts):
    kinds = np.array(counts)
    sets = {
        "read": [1, 1, 1, 1],
        "kept": [1, 1, 0, 0],
        "odd": [1, 0, 0, 0],
        "rejected: a": [0, 0, 1, 0],
        "rejected: b": [0, 0, 0, 1],
    }
    rows = pd.DataFrame({"source": "persons", "check": [*sets], "rows": np.array([*sets.values()]) @ kinds})
    shown = sizes.quality(rows, []).dropna(subset="rows")
    assert not derivable_small_counts(
        kinds, [sets[check] for check in shown["check"]], np.array([*product([0, 1], repeat=4)])
    )


@settings(max_examples=30)
@given(st.integers(11, 600), st.floats(0.02, 0.9), st.booleans(), st.integers(0, 1000))
def test_a_curve_is_kaplan_meiers_and_its_steps_hold_no_small_count(people, risk, is_censored, seed):
    random = np.random.default_rng(seed)
    event = random.random(people) < risk
    days = np.where(event | is_censored, random.integers(1, 400, people), 400)
    oracle = KaplanMeierFitter().fit(days, event)
    steps = pd.Series(days[event]).value_counts().rename_axis("day").rename("events").reset_index()
    steps = steps.assign(survival=oracle.survival_function_at_times(steps["day"]).to_numpy(), ci_low=0, ci_high=1)
    exits = pd.DataFrame({"x": days, "people": 1})
    steps, exits = (pd.concat(rows.assign(arm=side) for side in SHOWN_ARMS) for rows in (steps, exits))

    points = curves.incidence(steps, exits, True).query("arm == 'target'")
    np.testing.assert_allclose(points["incidence"], 1 - oracle.survival_function_at_times(points["day"]), atol=1e-5)
    between = np.diff([*((days[event] <= day).sum() for day in points["day"]), event.sum()])
    assert not ((between > 0) & (between < 11)).any() or event.sum() < 11
    assert (
        len(points) > 1
        or event.sum() < 22
        or (days[event] > np.sort(days)[-max(11, people // 10 + 1)] - 10).sum() > event.sum() - 11
    )
    for row in curves.at_risk(exits, 400).dropna().itertuples():
        assert row.about % 20 == 0 and abs(row.about - (days >= row.day).sum()) <= 10


@given(st.lists(COUNTS, min_size=6, max_size=6), st.sets(st.sampled_from([30, 60, 90, 120, 150]), min_size=1))
def test_no_small_count_follows_from_the_risks_and_the_curve_together(counts, days):
    """Nobody is censored or weighted, so each risk and each point is a count of events."""
    events, ends, people = (
        np.array(counts) + np.array([0, 0, 0, 0, 0, 11]) * (0 < sum(counts) < 11),
        np.arange(30, 181, 30),
        5000,
    )
    steps = pd.DataFrame(
        {"day": ends, "events": events, "survival": 1 - events.cumsum() / people, "ci_low": 0, "ci_high": 1}
    )
    steps = pd.concat(steps.assign(arm=side) for side in SHOWN_ARMS)
    rows = pd.DataFrame(
        [dict.fromkeys(RISKS.names, events[ends <= day].sum() / people) | {"days": day} for day in days]
    )
    primary = pd.Series({"withheld": False, "target_events": events.sum(), "target_people": people})
    risks = further.risks(rows, primary, np.array([people] * 2), steps).dropna(subset="target_risk")
    exits = pd.DataFrame({"arm": SHOWN_ARMS, "x": 180, "people": people})
    points = curves.incidence(steps, exits, True, risks["days"][risks["counts"]])
    published = [ends <= day for day in (*risks["days"], *points["day"], 180)]
    assert not derivable_small_counts(events, published, np.array([*product([0, 1], repeat=6)]))
    assert min(counts) < 11 or len(risks) == len(days)


@settings(max_examples=20)
@given(COUNTS, COUNTS)
def test_a_stratum_period_variant_or_case_series_with_few_events_has_no_width(events, others):
    rows = pd.DataFrame([dict.fromkeys({name for table in FURTHER for name in table.names}, 2.0)] * 2).assign(
        outcome="bleed",
        verdict="pass",
        negative_control=False,
        reason=None,
        arm=SHOWN_ARMS,
        by="sex",
        stratum=["F", "M"],
    )
    rows[[*PEOPLE, *EVENTS, "cases", "treated_events"]] = 500, 500, 50, 50, 500, 50
    rows.loc[0, ["target_people", "cases", "target_events", "treated_events"]] = [events + others] * 2 + [events] * 2
    is_few, rules = any(0 < count < 11 for count in (events, others)), Rules(unblind=False)
    tables = [make(rows, rules) for make in (further.strata, further.periods, further.variants)]
    tables.append(further.case_series(rows, rows[:1], rules))
    for table in tables:
        assert not table.filter(regex="people|events|cases|_days|error|^p$|calibrated_p").columns.size
        assert table.filter(regex="ci_").isna().all(axis=1).tolist() == [is_few, False, is_few][: len(table)]
    assert tables[0]["interaction_p"].isna().all() == is_few


def test_the_worst_covariate_is_named_only_if_that_tells_no_small_count():
    people, names = np.full((2, len(KINDS)), 97), [f"drug local {name}, ever" for name in ("rare", "thin", "common")]
    tables, sizes = study_tables(people), np.array([people @ STEPS[4], people @ STEPS[5]])
    tables["balance", "study"] = covariate_rows(
        np.array([[[n, 3 + 50 * (n > 90)]] * 2 for n in (4, 60, 99)]), sizes, names
    )
    shown = []
    for name, verdict in product(names, ["pass", "fail"]):
        check = {"diagnostic": "balance", "value": 0.42, "verdict": verdict, "detail": name}
        tables["diagnostics", "study"] = tables["estimates", "study"][["outcome", "method", "follow_up"]].assign(
            **check
        )
        row = Findings(made_up(tables, studies={"study": design()})).study("study").diagnostics.iloc[0]
        shown.append((row["detail"].removesuffix(", ever"), pd.notna(row["value"])))
    assert shown == [("", True), ("", True), ("", True), ("thin", False), ("common", True), ("common", True)]


def test_a_curve_does_not_tell_a_hidden_number_of_people():
    def last_point(people):
        steps = pd.DataFrame(
            {"arm": SHOWN_ARMS, "day": 5, "events": 60, "survival": 1 - 60 / people, "ci_low": 0, "ci_high": 1}
        )
        return curves.incidence(steps, pd.DataFrame({"arm": SHOWN_ARMS, "x": 9, "people": people}), False)[
            "incidence"
        ].iloc[-1]

    assert pd.Series(map(last_point, range(200, 260))).value_counts().iloc[1:-1].min() >= 3


@given(st.lists(COUNTS, min_size=10, max_size=10), st.integers(0, 9), st.integers(0, 10))
def test_histograms_and_maps_are_the_same_whatever_a_small_bin_holds(counts, place, small):
    def drawn(held):
        people = [5_000, *counts[:place], held, *counts[place + 1 :]]
        bins = pd.DataFrame({"x": [99, *range(0, 90, 9)], "y": 0, "label": "gout", "people": people})
        bins = pd.concat((bins.assign(arm=side) for side in SHOWN_ARMS), ignore_index=True)
        return curves.preference(bins), curves.patient_map(bins)

    for one, other in zip(drawn(small), drawn(0), strict=True):
        pd.testing.assert_frame_equal(one, other)


@given(st.integers(0, 10**9))
def test_a_blurred_count_stands_for_ten_or_more(count):
    assert (blur(np.arange(max(count - 20, 0), count + 21)) == blur(count)).sum() >= 10
    assert abs(blur(count) - count) <= (5 if count > 10 else 10)


@given(st.lists(COUNTS.filter(bool), min_size=1, max_size=6))
def test_no_small_cluster_follows_from_the_others_and_their_total(counts):
    people, numbers = np.array(counts), np.arange(1, len(counts) + 1)
    table = clusters.sizes(pd.DataFrame({"cluster": numbers, "label": "x", "people": people, "stability": 1.0}), True)
    published = [
        np.isin(numbers, [*map(int, names.split(" + "))]) for names in table.dropna(subset="people")["cluster"]
    ]
    total = [people > 0] if people.sum() > 10 else []
    assert not derivable_small_counts(people, published + total, np.array([*product([0, 1], repeat=len(people))]))
    assert people.min() < 11 or sorted(table["people"]) == sorted(counts)


def test_a_clusters_shares_and_rates_tell_no_small_count():
    def share(count):
        rows = pd.DataFrame([{"k": 2, "cluster": 1, "feature": "gout", "people": 100, "mean": count / 100}])
        return clusters.composition(rows, {"gout"})["mean"].item()

    assert {*map(share, range(11))} == {0} and {*map(share, range(90, 101))} == {1}
    assert share(30) == pytest.approx(0.3, abs=0.06)
    rows = pd.DataFrame(
        {"kind": ["rate", "rate", "mean", "mean"], "events": [3, 30, None, None], "estimate": [9, 90, 0.97, 0.5]}
    )
    rows = rows.assign(check="fall", cluster=1, people=100, left_out=0, ci_low=0.1, ci_high=99)
    assert clusters.checks(rows, {"1"})["ci_low"].isna().tolist() == [True, False, True, False]
