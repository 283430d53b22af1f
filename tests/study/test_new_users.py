from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxcohort.cohorts.covariates import NEW, indicator_names, indicators
from rxcohort.errors import UserError
from rxcohort.tables.study import ENROLMENT, MEMBERS
from tests.study.support import CODES, KINDS, C, T, member_ids, members, person, study


def remaining(run, arm):
    return run.table(ENROLMENT).query("arm == @arm")["people"].tolist()


def on(day):
    return date(1970, 1, 1) + timedelta(day)


def test_the_washout_needs_365_days_of_the_same_spell():
    run = study(
        C,
        person((365, "t")),
        person((364, "t")),
        person((700, "t"), spells=[(0, 300), (400, 2000)]),
        person((100, "t"), (900, "t")),
        person((100, "c"), (900, "t")),
        person((2001, "t")),
    )
    assert member_ids(run) == [0, 1]


def test_both_drugs_on_one_day_is_in_neither_arm_and_has_its_own_row():
    run = study(T, C, person((400, "t"), (400, "c")))
    assert member_ids(run) == [0, 1]
    row = run.table(ENROLMENT).query("dropped > 0")
    assert row["reason"].tolist() == ["Did not fill both drugs on the index date"] * 2


def test_a_person_who_fails_two_rules_is_dropped_once():
    run = study(T, T, person((100, "t"), born=1965), C, min_age=18)
    assert remaining(run, "target") == [3, 3, 2, 2]


def test_later_use_of_the_other_drug_excludes_only_under_the_papers_rule():
    people = T, C, person((400, "t"), (900, "c"))
    assert member_ids(study(*people)) == [0, 1, 2]
    assert member_ids(study(*people, later_use_of_other_drug="exclude")) == [0, 1]
    assert member_ids(study(*people, later_use_of_other_drug="exclude", data_through=on(899))) == [0, 1, 2]


def test_the_common_period_is_where_both_arms_have_starts():
    people = [person((day, "t")) for day in (400, 500, 900)] + [person((day, "c")) for day in (10, 500, 900, 901)]
    assert member_ids(study(*people, common_period=True)) == [1, 2, 4, 5]


def test_limits_of_age_and_date_include_their_ends():
    aged = [person((400, "t"), born=1971 - age) for age in (39, 40, 50, 51)]
    assert member_ids(study(C, *aged, min_age=40, max_age=50)) == [0, 2, 3]
    dated = [person((day, "t")) for day in (399, 400, 500, 501)]
    assert member_ids(study(C, *dated, first_index_date=on(400), last_index_date=on(500))) == [0, 2, 3]
    assert member_ids(study(C, *dated, data_through=on(500))) == [0, 1, 2, 3]


def test_criteria_count_distinct_days_within_their_window():
    twice = {"ulcer": {"codes": ["ulcer", "bleed"], "within_days": 100, "min_count": 2}}
    people = [
        person((400, "c"), (300, "ulcer"), (400, "ulcer")),
        person((400, "t"), (300, "ulcer"), (301, "bleed")),
        person((400, "t"), (299, "ulcer"), (301, "bleed")),
        person((400, "t"), (350, "ulcer"), (350, "bleed")),
        person((400, "t"), (350, "ulcer"), (401, "ulcer")),
        C,
    ]
    assert member_ids(study(*people, require=twice)) == [0, 1]
    assert member_ids(study(*people, exclude=twice)) == [2, 3, 4, 5]


def test_an_empty_arm_names_the_sizes_and_the_rule():
    with pytest.raises(UserError, match=r"3 target and 0 comparator.*comparator arm.*365 days"):
        study(T, T, T, person((100, "c"))).table(MEMBERS)


def test_a_drug_in_both_arms_is_refused():
    with pytest.raises(UserError, match="both hold t"):
        study(T, C, comparator=["c", "t"]).table(MEMBERS)


events = st.lists(st.tuples(st.integers(0, 40).map(lambda n: 390 + 5 * n), st.sampled_from(list(KINDS))), max_size=14)
early_events = st.lists(st.tuples(st.sampled_from([0, 34, 35, 36, 369, 370, 371]), st.sampled_from(list(KINDS)[2:])))


@given(st.lists(st.tuples(events, early_events, st.integers(0, 150)), max_size=6))
def test_members_and_covariates_agree_with_a_naive_reading(records):
    people = [({(400, "t")}, 0), ({(400, "c")}, 0), *(({*late, *early}, start) for late, early, start in records)]
    run = study(*(person(*found, spells=[(start, 550)]) for found, start in people))

    expected = {}
    for number, (found, start) in enumerate(people):
        fills = sorted(event for event in found if event[1] in ("t", "c"))
        if not fills or {(fills[0][0], "t"), (fills[0][0], "c")} <= found or not start + 365 <= fills[0][0] <= 550:
            continue
        index, drug = fills[0]
        history = [(index - day, code) for day, code in found if day <= index and code not in ("t", "c")]
        windows = {"last month": 30, "last year": 365, "ever": 9999}
        names = {f"{KINDS[c]} local {c}, {name}" for lag, c in history for name, days in windows.items() if lag <= days}
        names |= {f"{KINDS[c]} local {c}, {NEW}" for _, c in history if max(lag for lag, o in history if o == c) <= 30}
        counts = [sum(KINDS[code] == kind for _, code in history) for kind in ("drug", "diagnosis", "procedure")]
        expected[number] = (drug == "t", index, *counts, len({c for _, c in history if KINDS[c] == "drug"}), names)

    seen = indicators(members(run), len(CODES))
    columns = "treated", "index_day", "fills", "diagnoses", "procedures", "drugs"
    assert expected == {
        row["person_id"]: (*(row[name] for name in columns), set(indicator_names(CODES, seen[[position]].indices)))
        for position, row in enumerate(members(run).to_pylist())
    }
    assert remaining(run, "target")[-1] + remaining(run, "comparator")[-1] == len(expected)
