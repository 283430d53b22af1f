"""Worlds in which an earlier design gave a wrong ratio, or passed one. Embeddings come from each study's own claims."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import hard_worlds as hard
from benchmarks.kernel_embedding import embed_for_studies
from benchmarks.simulation_study import study_of
from benchmarks.study_worlds import WORLDS
from benchmarks.worlds import Sample, timelines_of
from rxcohort.claims import icd
from rxcohort.claims.code_lists import CodeList
from rxcohort.errors import UserError
from rxcohort.settings.study import StudySettings
from rxcohort.stats.balance import balance_verdict
from rxcohort.stats.calibration import fit_null
from rxcohort.study.calibration import fit_controls
from rxcohort.study.diagnostics import MAX_SYSTEMATIC_ERROR
from rxcohort.study.in_memory import InMemoryStudy
from rxcohort.tables.effects import DIAGNOSTICS, ESTIMATES, SCAN
from rxcohort.tables.study import ATTRITION, BALANCE, BALANCE_CHECKS, CONTROL_CANDIDATES, ENROLMENT, MEMBERS, TABLE_ONE
from tests.study import support
from tests.study.support import C, T, person

HARM = {"target": "t", "comparator": "c", "outcomes": {"harm": "harm"}}


def run(sample, seed=0, **settings):
    return study_of(sample, StudySettings(**HARM | settings), seed)


def harm(study, method="embedding_caliper"):
    return study.table(ESTIMATES).query("outcome == 'harm' and follow_up == 'as_treated' and method == @method").iloc[0]


def assert_finds(study, truth, method="embedding_caliper"):
    """The crude interval must miss the truth, or the world would test nothing."""
    found, crude = harm(study, method), harm(study, "crude")
    assert (
        abs(np.log(found["hazard_ratio"] / truth))
        < 2.5 * found["standard_error"]
        < np.log(crude["hazard_ratio"] / truth)
    )


def test_a_drug_started_on_the_index_day_is_adjusted_for_and_can_be_excluded():
    sample = hard.same_day_drug(1, 6000)
    assert_finds(study := run(sample), 1)
    shown = study.table(TABLE_ONE).query("method == 'crude' and covariate.str.contains('partner')")
    assert shown["target_mean"].item() == pytest.approx(0.4, abs=0.04)
    steps = run(sample, exclude={"partner": "partner"}).table(ENROLMENT).query("reason == 'No history of partner'")
    takers = sample.codes.set_index("code")["people"]["partner"]
    assert steps.set_index("arm")["dropped"].to_dict() == {"target": takers, "comparator": 0}


def test_the_partner_in_a_combination_is_seen_on_the_index_day_and_the_studys_own_drug_is_not():
    names = ["t", "c", "metformin", "t tablet", "t/metformin", "metformin tablet"]
    parts = [[], [], [], [0], [0, 2], [2]]
    codes = pd.DataFrame({"kind": ["drug"] * 3 + ["product"] * 3, "code": names, "name": names, "ingredients": parts})
    codes = codes.assign(system="local", code_id=range(6), people=1, first_day=0, last_day=5000)
    fills = [[0, 3], [0, 2, 4], [1]]
    people = [
        T | {"days": [400] * len(ids), "codes": ids, "supplies": [30] * len(ids), "care": [8] * len(ids)}
        for ids in fills
    ]

    def members(**settings):
        settings = StudySettings(target="t", comparator="c", common_period=False, **settings)
        return InMemoryStudy(support.batch(people), codes, settings).table(MEMBERS)

    assert members()["indicators"].map(list).tolist() == [[], [8, 9, 10, 11], []]
    assert members(exclude={"metformin": "metformin"})["person_id"].tolist() == [0, 2]
    assert members(exclude={"earlier": "t"})["person_id"].tolist() == [0, 1, 2]


def test_a_disease_spread_over_300_codes_is_pooled_by_what_is_learned():
    sample = hard.spread_disease(1, 8000)
    assert_finds(run(sample), 1)
    blind = harm(InMemoryStudy(sample.timelines, sample.codes, StudySettings(**HARM, method="overlap")), "overlap")
    assert blind["ci_low"] > 1, "the learned groups were not needed"


@pytest.mark.parametrize("has_hierarchy", [True, False])
def test_a_disease_with_one_of_300_codes_a_person_is_pooled_by_its_ancestor_or_its_rarity(has_hierarchy):
    clinic = hard.Clinic(2, 12_000)
    ill = clinic.share(np.where(clinic.treat(), 0.12, 0.04))
    clinic.emit(np.flatnonzero(ill), clinic.index[ill] - 50, "diagnosis", "spread", 300, skew=0)
    clinic.risk[ill, 0] += np.log(8)
    sample = clinic.finish(1)
    if not has_hierarchy:  # Rarity can tell only where few other codes are as rare.
        clinic.events = clinic.events[~clinic.events["code"].str.match(r"stray|k\d\d|k[4-9]")]
        sample = clinic.sample(1)
    spread = sample.codes[sample.codes["code"].str.startswith("spread")]
    hierarchy = spread[["code_id"]].assign(level="block", ancestor="S", name="Spread") if has_hierarchy else None
    settings = StudySettings(**HARM, method="propensity")
    assert_finds(InMemoryStudy(sample.timelines, sample.codes, settings, hierarchy=hierarchy), 1, "propensity")


def test_starting_a_drug_on_the_index_day_is_told_from_refilling_it():
    clinic = hard.Clinic(1, 6000)
    treated, takes = clinic.treat(), clinic.share(0.4)
    for lag, who in (0, takes), (30, takes & ~treated), (200, takes & ~treated):
        clinic.emit(np.flatnonzero(who), clinic.index[who] - lag, "drug", "partner")
    clinic.risk[takes & treated, 0] += np.log(4)
    assert_finds(run(clinic.finish(1)), 1)


def test_a_drug_that_gains_ground_within_a_year_is_compared_with_starts_of_the_same_season():
    clinic = hard.Clinic(1, 6000)
    clinic.index = 16_436 + clinic.rng.integers(0, 365, 6000)
    clinic.end, season = np.maximum(clinic.end, clinic.index + 30), (clinic.index - 16_436) / 365
    clinic.choice += 3 * season - 1.5
    clinic.risk[:, 0] += 2 * season
    assert_finds(run(clinic.finish(1)), 1)


def test_sparse_controls_in_unequal_arms_do_not_pull_the_null_from_zero():
    random = np.random.default_rng(0)
    targets, comparators = random.poisson([[3.5], [35]], (2, 20_000))
    with np.errstate(divide="ignore"):
        ratios, errors = (
            np.where(targets > 0, 10 * targets / comparators, np.nan),
            np.sqrt(1 / targets + 1 / comparators),
        )
    counts = {"target_events": targets, "comparator_events": comparators, "target_days": 1, "comparator_days": 10}
    controls = pd.DataFrame({"hazard_ratio": ratios, "standard_error": errors, **counts})
    naive = np.average(np.log(ratios[targets > 0]), weights=errors[targets > 0] ** -2)
    assert abs(fit_controls(controls[:5000]).mean) < 0.07 < naive


def test_symptoms_that_come_together_are_pooled():
    assert_finds(run(hard.early_symptoms(1, 6000)), 1)


def test_earlier_cases_in_the_other_revision_refuse_a_list_and_count_in_the_scan():
    day, ids = hard.ICD10_DAY, np.arange(40)
    events = [(id_, day + 20, "drug", "tc"[id_ % 2]) for id_ in ids]
    events += [(id_, day - 99, "diagnosis", "4280") for id_ in ids[:6]] + [
        (i, day + 30, "diagnosis", "I509") for i in ids
    ]
    events = pd.DataFrame(events, columns=["person", "day", "kind", "code"]).assign(days_supply=30)
    persons = pd.DataFrame({"birth_year": [1950] * 40, "sex": "F"})
    timelines, codes = timelines_of(persons, pd.DataFrame({"start": [day - 500] * 40, "end": day + 500}), events)
    codes["system"] = codes["code"].map({"4280": "icd9", "I509": "icd10"}).fillna("local")
    for row in codes.query("kind == 'diagnosis'").itertuples():
        categories = [each.code for each in icd.ancestors(row.system, row.code) if each.level == "category"]
        codes.loc[row.Index, "group"] = categories[-1]

    def study(outcome):
        return InMemoryStudy(
            timelines, codes, StudySettings(**HARM | {"outcomes": {"harm": outcome}}, method="overlap", scan=True)
        )

    with pytest.raises(UserError, match="no icd9 code"):
        study("I50*").table(ESTIMATES)
    both = study(["I50*", "428*"])
    assert both.table(SCAN)[["target_people", "target_events"]].to_numpy().tolist() == [[17, 17]]
    assert harm(both, "overlap")["target_people"] == 17
    mixed = {"any": [{"codes": "I50*", "within_days": 5}, {"codes": "I509"}]}
    with pytest.raises(UserError, match="no icd9 code"):
        both.variant(StudySettings(**HARM | {"outcomes": {}}, method="overlap", covariates={"failure": mixed})).table(
            ESTIMATES
        )


@pytest.fixture(scope="module")
def earlier_outcome():
    return hard.earlier_outcome(1, 15_000)


def test_the_scan_ranks_a_harm_first_though_it_is_also_a_reason_for_the_target(earlier_outcome):
    scanned = run(earlier_outcome, scan=True, negative_controls={n: n for n in hard.CONTROLS}).table(SCAN)
    assert scanned.query("signal")[["outcome", "rank", "likely_reason"]].to_numpy().tolist() == [["harm", 1, True]]


@pytest.mark.slow
def test_more_comparators_never_lose_targets_and_the_tables_describe_those_analysed(earlier_outcome):
    study, kept = run(earlier_outcome), []
    for ratio in 1, 4, 10:
        study = study.variant(StudySettings(**HARM, ratio=ratio)) if kept else run(earlier_outcome, ratio=ratio)
        kept.append([harm(study, method)["target_people"] for method in ("embedding_caliper", "propensity")])
    assert (np.diff(kept, axis=0) >= 0).all()
    last = study.table(ATTRITION).query("outcome == 'harm' and arm == 'target'").sort_values("step")["people"]
    assert last.tolist() == [harm(study, "crude")["target_people"], kept[-1][0]]
    earlier = study.table(BALANCE).query("covariate == 'diagnosis local harm, ever'")
    assert len(earlier) == 5 and not earlier[["target_mean", "comparator_mean"]].any(axis=None)


def test_the_seed_moves_the_ratio_by_a_small_part_of_its_standard_error():
    sample = hard.instruments(1, 4000)
    found = pd.DataFrame(harm(run(sample, seed)) for seed in range(3))
    assert np.ptp(np.log(found["hazard_ratio"])) < 0.4 * found["standard_error"].min()


def test_twelve_controls_of_ten_events_cannot_clear_a_study():
    random, error = np.random.default_rng(0), np.full(12, np.sqrt(4 / 10))
    limits = np.array([fit_null(random.normal(0.32, error), error).error_limits for _ in range(200)])
    assert (limits[:, 1] < MAX_SYSTEMATIC_ERROR).mean() == 0
    assert (limits[:, 0] < MAX_SYSTEMATIC_ERROR).mean() > 0.85


def test_a_large_difference_fails_however_few_the_pairs_and_six_events_are_not_judged():
    smd, error = np.random.default_rng(0).normal(0, 0.1, 5000), np.full(5000, np.sqrt(2 / 200))
    assert balance_verdict(smd, error) == "not_evaluated"
    assert balance_verdict(np.append(smd[1:], 0.52), error) == "fail"
    cases = [person((400, drug), (410, "bleed")) for drug in "tc"] * 3
    checks = support.study(*cases, *[T, C] * 200).table(DIAGNOSTICS)
    assert set(checks.query("diagnostic == 'minimum_detectable_ratio'")["verdict"]) == {"not_evaluated"}


def test_a_study_without_controls_is_offered_some_that_are_neither_its_outcome_nor_tied_to_the_start():
    clinic = hard.Clinic(1, 6000)
    for name, first, last in ("steady", -400, 400), ("reason", -20, 1), ("side_effect", 1, 60):
        who = np.flatnonzero(clinic.share(0.1))
        clinic.emit(who, clinic.index[who] + clinic.rng.integers(first, last, len(who)), "diagnosis", name)
    sample = clinic.finish(1)
    offered = run(sample).table(CONTROL_CANDIDATES).set_index("name")
    assert "steady" in offered.index and not offered.index.isin(["harm", "reason", "side_effect"]).any()
    assert all(len(CodeList("", [entry]).ids(sample.codes)) == 1 for entry in offered["entry"])


@pytest.mark.slow
def test_on_a_world_written_elsewhere_the_nulls_are_as_near_to_1_as_by_propensity_matching(shared_data):
    world = WORLDS["slow_onset"]
    found = study_of(world.make(0, 100_000), world.study()).table(ESTIMATES)
    nulls = found.query("negative_control and follow_up == 'intention_to_treat'")
    bias = np.log(nulls["hazard_ratio"]).groupby(nulls["method"]).mean().abs()
    assert bias["crude"] > 0.1
    assert bias["embedding_caliper"] < bias["propensity"] + 0.015  # Two standard errors of their difference.


def two_arms(seed, treated, risk, histories):
    """Everybody starts on day 500. `histories` are people and a diagnosis of each. Neither drug does anything."""
    random, everybody = np.random.default_rng(seed), np.arange(len(treated))
    cases = np.flatnonzero(random.random(len(treated)) < risk)
    usual = everybody.repeat(6), np.char.add("usual", random.integers(30, size=6 * len(treated)).astype(str))
    parts = [(everybody, 500, "drug", np.where(treated, "t", "c"))]
    parts += [(cases, random.integers(501, 680, len(cases)), "diagnosis", "harm")]
    parts += [(who, random.integers(140, 460, len(who)), "diagnosis", code) for who, code in [usual, *histories]]
    events = pd.concat(pd.DataFrame(dict(zip(["person", "day", "kind", "code"], p, strict=True))) for p in parts)
    persons = pd.DataFrame({"birth_year": random.integers(1900, 1940, len(treated)), "sex": "F"})
    coverage = pd.DataFrame({"start": 0, "end": 700}, index=everybody)
    return Sample(*timelines_of(persons, coverage, events.assign(days_supply=180)), None, None, {})


@pytest.mark.parametrize(("relative_risk", "verdict"), [(8, "fail"), (1, "pass")])
def test_a_disease_of_one_claim_among_other_rare_codes_fails_just_when_it_confounds(relative_risk, verdict):
    random = np.random.default_rng(0)
    treated = random.random(12_000) < 0.5
    is_ill = random.random(12_000) < np.where(treated, 0.12, 0.04)
    ill, stray = np.flatnonzero(is_ill), random.integers(12_000, size=12_000)
    codes = [random.integers(*span, len(who)).astype(str) for span, who in [((0, 300), ill), ((300, 2300), stray)]]
    sample = two_arms(1, treated, 0.03 * np.where(is_ill, relative_risk, 1), zip([ill, stray], codes, strict=True))
    found = run(sample).table(DIAGNOSTICS).query("diagnostic == 'rare_codes' and follow_up == 'as_treated'")
    assert found[["method", "verdict"]].values.tolist() == [["embedding_caliper", verdict]]


def test_a_reason_that_acts_the_other_way_in_earlier_cases_is_balanced_among_the_rest():
    random = np.random.default_rng(0)
    had, has_reason = random.random(16_000) < 0.5, random.random(16_000) < 0.3
    # Other reasons fill the slices of the score, which would otherwise happen to part people by this one.
    others = random.random((8, 16_000)) < 0.5
    chances = 0.5 + np.where(had, -0.1, 0.1) * (has_reason - 0.3) + np.linspace(0.03, 0.1, 8) @ (others - 0.5)
    treated = random.random(16_000) < chances
    histories = [(np.flatnonzero(had), "harm"), (np.flatnonzero(has_reason), "reason")]
    histories += [(np.flatnonzero(has), f"other{number}") for number, has in enumerate(others)]
    timelines, codes, *_ = two_arms(1, treated, 0.05 * np.where(has_reason, 8, 1), histories)
    # Without learned groups, one of which would here happen to hold both codes.
    study = InMemoryStudy(timelines, codes, StudySettings(**HARM), embed_for_studies(timelines, codes)[0])
    assert_finds(study, 1)
    smd = study.table(BALANCE).query("covariate == 'diagnosis local reason, ever'").set_index("method")["smd"]
    assert abs(smd["embedding_caliper"]) < 0.01 and smd["overlap"] > 0.1
    assert "reason" in study.table(BALANCE_CHECKS)["rebalanced_on"].dropna().item()
