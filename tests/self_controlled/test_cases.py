"""Who is observed and treated when, in tiny hand-written records."""

from datetime import date

import numpy as np
import pytest

from rxcohort.cohorts.design import resolve_design
from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.cohorts.outcomes import resolve_outcomes
from rxcohort.self_controlled.cases import cases_by_outcome, find_cases
from rxcohort.self_controlled.estimates import estimate
from rxcohort.self_controlled.fitting import ARM_COUNTS
from rxcohort.self_controlled.model import WINDOWS, Model
from rxcohort.settings.study import StudySettings
from rxcohort.tables.study import FOLLOW_UP
from tests.study.support import CODES, C, batch, person, study


def observe(*people, period=(0, 5000), **given):
    settings = StudySettings(**{"target": "t", "comparator": "c", "outcomes": {"bleed": "bleed"}} | given)
    outcomes = resolve_outcomes(settings, CODES)
    return find_cases(LocalRows(batch(people)), resolve_design(settings, CODES), outcomes, period), outcomes


def spans(name, somebody, **settings):
    (row,) = observe(somebody, **settings)[0].collect().to_pylist()
    return list(zip(row[f"{name}_starts"], row[f"{name}_ends"], strict=True))


@pytest.mark.parametrize(
    ("record", "settings", "expected"),
    [
        ({}, {}, [(365, 2000)]),
        ({"spells": [(0, 500), (600, 900), (1000, 2000)]}, {}, [(365, 500), (1365, 2000)]),
        ({"dies": 700}, {"washout_days": 0}, [(0, 700)]),
        ({}, {"data_through": date(1972, 1, 1)}, [(365, 730)]),
        ({}, {"period": (500, 600)}, [(500, 600)]),
        ({"born": 1930}, {"min_age": 42, "max_age": 43}, [(730, 1460)]),
    ],
)
def test_observed_time(record, settings, expected):
    assert spans("observed", person((400, "t"), **record), **settings) == expected


def test_an_episode_ends_when_as_treated_follow_up_does():
    somebody = person((400, "t"), (440, "t", 10), (461, "t"))
    assert spans("target", somebody, grace_days=10) == [(400, 460), (461, 501)]
    assert study(somebody, C, grace_days=10).table(FOLLOW_UP)["as_treated_days"][0] == 60


def test_episodes_follow_stockpiling_and_combinations():
    assert spans("target", person((400, "t"), (410, "t")), stockpiling=True, grace_days=0) == [(400, 460)]
    both, somebody = {"all": [{"codes": "t"}, {"codes": "aspirin"}]}, person((400, "t", 90), (420, "aspirin", 10))
    assert spans("target", somebody, target=both, grace_days=0) == [(420, 430)]


def test_everybody_with_a_drug_and_observed_time_is_kept_though_no_new_user():
    prevalent, both = person((10, "t")), person((400, "t"), (400, "c"))
    others = person((400, "bleed")), person((100, "t"), spells=[(0, 300)]), person((900, "t"))
    users, _ = observe(prevalent, both, *others, data_through=date(1972, 1, 1))
    assert users.collect()["person_id"].to_pylist() == [0, 1]


def test_a_case_has_their_very_first_event_in_observed_time():
    spells = [(0, 800), (900, 2000)]
    days = [364, 500], [365, 500], [800], [1000, 1500], [1265], []
    users, _ = observe(*(person((400, "t"), *((day, "bleed") for day in each), spells=spells) for each in days))
    ((_, cases),) = cases_by_outcome(users.collect())
    assert cases.select(["person_id", "onset"]).to_pydict() == {"person_id": [1, 2, 4], "onset": [365, 800, 1265]}


def windows_of(*events):
    """For each window, its days and its events."""
    ((_, cases),) = cases_by_outcome(observe(person(*events))[0].collect())
    series = Model.of(cases).series(cases)
    terms = series.covariates[series.rows, :WINDOWS]
    return (series.pieces.days @ terms).tolist(), np.flatnonzero(series.pieces.events @ terms).tolist()


@pytest.mark.parametrize(
    ("day", "windows"),
    [(469, []), (470, [5]), (499, [5]), (500, [3]), (501, [1]), (560, [1]), (561, []), (1970, []), (1971, [6])],
)
def test_the_window_of_each_day(day, windows):
    assert windows_of((500, "t"), (day, "bleed")) == ([0, 60, 0, 1, 0, 30, 30], windows)


def test_a_treated_day_is_not_before_the_next_episode_but_may_be_before_the_other_drug():
    assert windows_of((500, "t"), (571, "t"), (560, "c"), (550, "bleed")) == ([60, 120, 1, 2, 30, 40, 30], [1, 4])


def test_few_cases_are_counted_and_not_judged():
    people = person((400, "t"), (410, "bleed")), person((400, "t"), (900, "c"), (1500, "bleed")), person((400, "c"))
    by_arm, contrasts = estimate(*observe(*people), 0)
    assert by_arm[["arm", *ARM_COUNTS]].to_numpy().tolist() == [
        ["comparator", 1, 1636, 60, 0],
        ["target", 2, 3272, 120, 1],
    ]
    assert by_arm[["verdict", "reason"]].to_numpy().tolist() == [["not_evaluated", "few_events"]] * 2
    assert by_arm["rate_ratio"].isna().all() and contrasts["verdict"].tolist() == ["not_evaluated"]


@pytest.mark.parametrize(("outcomes", "rows"), [({}, 0), ({"bleed": "bleed"}, 2)])
@pytest.mark.parametrize("somebody", [person((400, "t")), person((400, "cough"))])
def test_no_outcomes_no_cases_or_no_users(somebody, outcomes, rows):
    assert estimate(*observe(somebody, outcomes=outcomes), 0).by_arm["cases"].tolist() == [0] * rows


def test_an_outcome_that_includes_death_has_no_estimate():
    people = [person((400 + 20 * n, "t"), (400 + 20 * n + 7 * (n % 20), "bleed")) for n in range(60)]
    outcomes = {"bleed": "bleed", "either": {"any": [{"codes": "bleed"}, {"death": True}]}}
    target = estimate(*observe(*people, outcomes=outcomes), 0).by_arm.query("arm == 'target'").set_index("outcome")
    assert target["rate_ratio"].notna().to_dict() == {"bleed": True, "either": False}
    assert target.loc["either", ["cases", "verdict", "reason"]].tolist() == [60, "not_evaluated", "includes_death"]


@pytest.mark.parametrize(("on_the_drug", "has_estimate"), [(0, False), (4, True), (30, False)])
def test_few_events_on_or_off_the_drug_never_pass(on_the_drug, has_estimate):
    starts = 400 + 40 * np.arange(30)
    days = np.where(np.arange(30) < on_the_drug, starts + 9, 400 + (starts + 300) % 1500)
    people = [person((start, "t"), (day, "bleed")) for start, day in zip(starts, days, strict=True)]
    target = estimate(*observe(*people, *[C] * 300), 0).by_arm.iloc[1]
    assert (target["verdict"], target["reason"]) == ("not_evaluated", "few_events")
    assert np.isfinite(target["rate_ratio"]) == has_estimate


def test_an_estimate_does_not_pass_if_no_day_before_treatment_is_observed():
    starts = 30 * np.arange(40)
    people = [
        person((at + 300, "t", 365), (at + 400 + (at * 7) % 700, "bleed"), spells=[(at, at + 1100)]) for at in starts
    ]
    target = estimate(*observe(*people, *[C] * 400), 0).by_arm.iloc[1]
    assert (target["verdict"], target["reason"]) == ("not_evaluated", "not_estimable")
    assert np.isnan(target["pre_exposure_ratio"]) and np.isfinite(target["rate_ratio"])
