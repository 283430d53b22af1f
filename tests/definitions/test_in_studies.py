"""Definitions as the arms, criteria, covariates, outcomes and censoring events of a study."""

import numpy as np
import pytest

from rxcohort.claims.timelines import Care
from rxcohort.cohorts.follow_up import END_REASONS
from rxcohort.errors import UserError
from rxcohort.settings.study import StudySettings
from rxcohort.study.in_memory import InMemoryStudy
from rxcohort.tables import study as tables
from tests.definitions.support import CODES, batch, claim, person

T, C = person(claim(400, "t")), person(claim(400, "c"))


def study(*people, **settings):
    usual = {"target": "t", "comparator": "c", "outcomes": {"bleed": "bleed"}, "method": "overlap"}
    return InMemoryStudy(batch(people), CODES, StudySettings(**usual | {"common_period": False} | settings))


def index_days(run):
    return run.table(tables.MEMBERS).set_index("person_id")["index_day"].to_dict()


def followed(run, name="as_treated"):
    row = run.table(tables.FOLLOW_UP).iloc[0]
    return row[f"{name}_days"], END_REASONS[row[f"{name}_end"]], row["onsets"].tolist()


def test_one_inpatient_or_two_outpatient_claims():
    ulcer = {"any": [{"codes": "ulcer", "setting": "inpatient"}, {"codes": "ulcer", "min_count": 2, "days_apart": 30}]}
    histories = [[(300, Care.INPATIENT)], [(300, 2), (330, 2)], [(300, 2), (329, 2)], [(390, 2), (420, 2)], [(9, 1)]]
    people = [person(claim(400, "t"), *(claim(day, "ulcer", care=care) for day, care in own)) for own in histories]
    comparator = person(claim(400, "c"), claim(400, "ulcer", care=Care.INPATIENT))
    assert [*index_days(study(*people, comparator, require={"ulcer": ulcer | {"within_days": 365}}))] == [0, 1, 5]


def test_criteria_see_the_index_day_but_not_its_study_drugs():
    people = T, C, person(claim(400, "t"), claim(400, "t80")), person(claim(400, "t"), claim(401, "t80"))
    assert [*index_days(study(*people, exclude={"any_drug": ["t", "t80", "c"]}))] == [0, 1, 3]


def test_death_is_an_outcome():
    run = study(person(claim(400, "t"), dies=420, spells=[(0, 420)]), C, outcomes={"death": {"death": True}})
    assert followed(run) == (20, "death", [20])
    assert run.table(tables.ATTRITION)["people"].min() == 1


def test_a_case_that_is_confirmed_after_the_index_date_does_not_remove_its_person():
    confirmed = {"bleed": {"codes": "bleed", "with": {"codes": "ulcer", "window": [0, 30]}}}

    def onsets(*days):
        claims = (claim(day, code) for day, code in zip(days, ["bleed", "ulcer"] * 2, strict=False))
        return followed(study(person(claim(400, "t"), *claims), C, outcomes=confirmed))[2]

    assert [onsets(390, 400), onsets(390, 401), onsets(390, 401, 500, 510)] == [[-10], [], [100]]


def test_censoring_ends_both_follow_ups():
    run = study(person(claim(400, "t"), claim(400, "ulcer"), claim(410, "ulcer")), C, censor={"ulcer": "ulcer"})
    assert followed(run) == followed(run, "intention_to_treat") == (10, "censor", [])


def test_arms_by_dose_are_of_new_users_and_a_change_of_dose_is_a_switch():
    def fills(*quantities):
        return person(*(claim(400 + 30 * n, "t", quantity=quantity) for n, quantity in enumerate(quantities)))

    arms = {"target": {"codes": "t", "daily_mg": {"min": 40}}, "comparator": {"codes": "t", "daily_mg": {"max": 20}}}
    run = study(fills(60, 60, 30), fills(30), fills(45, 60), fills(None, 60), **arms)
    assert index_days(run) == {0: 400, 1: 400}
    assert followed(run)[:2] == (60, "switch")
    assert "target needs `daily_mg`, and some of its events have none" in " ".join(
        run.table(tables.CAUTIONS)["caution"]
    )


def test_an_arm_of_two_fills_starts_at_the_second_and_needs_its_washout_before_the_first():
    arms = {side: {"codes": code, "min_count": 2} for side, code in {"target": "t", "comparator": "c"}.items()}
    people = [person(claim(first, code), claim(430, code)) for first, code in [(400, "t"), (365, "c"), (364, "c")]]
    assert index_days(study(*people, T, **arms)) == {0: 430, 1: 430}


def test_a_condition_on_starting_an_arm_does_not_end_its_treatment():
    target = {"codes": "t", "first": True, "with": {"codes": "ulcer", "within_days": 7}}
    run = study(person(claim(399, "ulcer"), *(claim(day, "t") for day in (400, 430, 460))), C, T, target=target)
    assert [*index_days(run)] == [0, 1] and followed(run)[:2] == (120, "stopped")


def test_arms_may_share_a_drug_and_differ_in_what_comes_with_it():
    partner = {"codes": ["t80", "ulcer"], "within_days": 30}
    arms = {"target": {"codes": "t", "without": partner}, "comparator": {"codes": "t", "with": partner}}
    adding = person(claim(400, "t"), claim(425, "t80"), claim(430, "t"))
    run = study(adding, person(claim(390, "t80"), claim(400, "t")), **arms)
    assert run.table(tables.MEMBERS)["treated"].tolist() == [True, False] and followed(run)[:2] == (30, "switch")


def test_a_combination_ends_with_either_of_its_drugs():
    both = person(claim(400, "t"), *(claim(day, "t80") for day in range(400, 900, 30)))
    assert followed(study(both, C, target={"all": ["t", "t80"]}))[:2] == (60, "stopped")


def test_a_combination_is_carried_on_by_another_way_of_taking_the_arm():
    who = person(claim(400, "t"), claim(400, "t80"), claim(450, "aspirin"))
    target = {"any": [{"all": ["t", "t80"]}, {"codes": "aspirin"}]}
    assert followed(study(who, C, target=target))[:2] == (110, "stopped")


def test_a_list_under_with_is_one_list_and_a_window_binds_every_part_of_all():
    who = person(claim(5, "t80"), claim(390, "ulcer"), claim(400, "t"), claim(410, "bleed"))
    assert followed(study(who, C, outcomes={"o": {"codes": "bleed", "with": ["ulcer", "c"]}}))[2] == [10]
    assert 0 in index_days(study(who, T, C, exclude={"both": {"all": ["t80", "ulcer"], "within_days": 30}}))


def test_values_in_two_units_need_one_to_be_named():
    people = [
        person(claim(400, drug), claim(300, "lab", values=[v], unit=u))
        for drug, v, u in [("t", 9, "%"), ("c", 8, "%"), ("t", 42, "mmol/mol")]
    ]
    high = {"codes": "measurement:lab", "value": {"min": 8}}
    with pytest.raises(UserError, match=r"require.high: its values are in several units \(%, mmol/mol\)"):
        index_days(study(*people, require={"high": high}))
    assert [*index_days(study(*people, require={"high": high | {"unit": "%"}}))] == [0, 1]


@pytest.mark.parametrize("limits", [{"value": {"min": 1}}, {"setting": "inpatient"}, {"quantity": {"max": 9}}])
def test_what_the_source_never_records_is_refused(limits):
    with pytest.raises(UserError, match=r"exclude\.it needs"):
        index_days(study(person(claim(400, "t"), claim(9, "ulcer")), C, exclude={"it": {"codes": "ulcer", **limits}}))


def test_a_named_covariate_is_balanced_exactly_by_overlap_weights_and_is_in_table_one():
    random = np.random.default_rng(0)
    is_high = random.random(600) < 0.3
    is_target = random.random(600) < np.where(is_high, 0.6, 0.45)
    people = [
        person(claim(400, "t" if target else "c"), claim(300, "lab", values=[9 if high else 6]))
        for high, target in zip(is_high, is_target, strict=True)
    ]
    run = study(*people, covariates={"high": {"codes": "measurement:lab", "value": {"min": 8}}})
    rows = run.table(tables.TABLE_ONE).query("covariate == 'covariate named high, ever'").set_index("method")
    assert rows.loc["crude", "target_mean"] == pytest.approx(is_high[is_target].mean())
    assert rows.loc["crude", "smd"] > 0.1 and abs(rows.loc["overlap", "smd"]) < 1e-3
