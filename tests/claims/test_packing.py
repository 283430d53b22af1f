from collections import Counter, defaultdict
from datetime import date

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.worlds import sample_from
from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.details import DETAILS
from rxcohort.claims.intake.issues import PersonRecords
from rxcohort.claims.intake.packed_events import Ingredients
from rxcohort.claims.intake.packing import pack
from rxcohort.claims.intake.records import DAY_ZERO, Issue
from rxcohort.claims.intake.totals import Claim, days_of_codes, moved, totals
from rxcohort.days import day_number
from rxcohort.simulator import Scenario, build_world, draw_population

PEOPLE, LAST_DAY = 3, 500
CLAIMS = np.array([Claim.DIAGNOSIS, Claim.UNMAPPED_FILL])
who, day = st.integers(0, PEOPLE - 1), st.integers(-50, 250)
persons = st.lists(
    st.tuples(who, st.sampled_from([0, 1950, 1960]), st.sampled_from("FMU"), st.none() | day), max_size=6
)
periods = st.lists(st.tuples(who, day, st.integers(0, 60)), max_size=10)
events = st.lists(
    st.tuples(
        who,
        st.sampled_from([-10, 0, 90, 91, 200]),
        st.integers(0, 1),
        st.sampled_from([30, -30, 90, -90]),
        st.integers(0, 3),
        st.booleans(),
        st.integers(2, 3),
    ),
    max_size=30,
)


def records(persons, periods, events):
    rows = [
        (person, {bits.ROLE: bits.PERSON, bits.BIRTH_YEAR: born, bits.IS_FEMALE: sex == "F", bits.IS_MALE: sex == "M"}
         | {bits.DAY: 0 if died is None else died - DAY_ZERO})
        for person, born, sex, died in persons
    ]  # fmt: skip
    for person, start, length in periods:
        ends = {bits.DAY: start - DAY_ZERO, bits.END_DAY: start + length - DAY_ZERO}
        rows.append((person, {bits.ROLE: bits.COVERAGE, bits.SOURCE: 1, **ends}))
    for person, day, code, supply, setting, principal, source in events:
        fields = {bits.DAY: day - DAY_ZERO, bits.CODE: code, bits.SUPPLY: abs(supply), bits.REVERSAL: supply < 0}
        rows.append((person, fields | {bits.SETTING: setting, bits.PRINCIPAL: principal, bits.SOURCE: source}))
    packed = [1 + sum(field.write(value) for field, value in fields.items()) for _, fields in rows]
    return PersonRecords(np.array([person for person, _ in rows], np.int64), np.array(packed, np.int64))


def packed(*tables, last_day=LAST_DAY):
    return pack(pa.array(range(PEOPLE)), records(*tables), last_day)


def naive(person, persons, periods, events):
    """One person's timeline and issues, day by day."""
    facts, periods, events = ([row[1:] for row in rows if row[0] == person] for rows in (persons, periods, events))
    births = {born for born, _, _ in facts if born}
    if not births:
        return None, {Issue.NO_BIRTH_YEAR if facts else Issue.UNKNOWN_PERSON: len(facts + periods + events)}
    sexes, deaths = {sex for _, sex, _ in facts} - {"U"}, {died for _, _, died in facts} - {None}
    death = min(deaths, default=10**6)
    spells = []
    for day in sorted({day for start, length in periods for day in range(start, start + length + 1) if day <= death}):
        if spells and day - spells[-1][1] <= 46:
            spells[-1][1] = day
        else:
            spells.append([day, day])
    issues, supplies, fills = Counter(), defaultdict(list), [event[:3] for event in events if event[2] > 0]
    for day, code, supply in sorted(event[:3] for event in events if event[2] < 0):
        if earlier := [fill for fill in fills if fill[1:] == (code, -supply) and 0 <= day - fill[0] <= 90]:
            fills.remove(max(earlier))
            issues.update([Issue.REVERSED, Issue.REVERSAL])
        else:
            issues[Issue.LONE_REVERSAL] += 1
    for day, code, supply in fills:
        supplies[day, code].append(supply)
    distinct = sorted(supplies)
    issues += {
        Issue.DUPLICATE: sum(len(each) - 1 for each in supplies.values()),
        Issue.OUTSIDE_COVERAGE: sum(not any(first <= day <= last for first, last in spells) for day, _ in distinct),
        Issue.AFTER_DEATH: sum(day > death for day, _ in distinct),
        Issue.CUT_AT_DEATH: sum(start + length > death for start, length in periods),
        Issue.NO_COVERAGE: not spells,
        Issue.UNKNOWN_SEX: not sexes,
        Issue.CONFLICTING_SEX: len(sexes) > 1,
        Issue.CONFLICTING_BIRTH_YEAR: len(births) > 1,
        Issue.CONFLICTING_DEATH: len(deaths) > 1,
    }
    timeline = {
        "birth_year": min(births),
        "sex": min(sexes) if len(sexes) == 1 else "U",
        "death_day": min(deaths, default=None),
        "spell_starts": [first for first, _ in spells],
        "spell_ends": [last for _, last in spells],
        "days": [day for day, _ in distinct],
        "codes": [code for _, code in distinct],
        "supplies": [max(supplies[event]) for event in distinct],
    }
    return timeline, issues


@given(persons, periods, events)
def test_packing_agrees_with_a_naive_reading(persons, periods, events):
    for person, row in enumerate(packed(persons, periods, events).to_pylist()):
        timeline, issues = naive(person, persons, periods, events)
        found = Counter()
        for issue in row["remarks"]:
            found[issue["remark"]] += issue["rows"]
        assert found == Counter(issues)
        timeline = timeline or {"birth_year": None, "days": [], "spell_starts": []}
        assert {name: row[name] for name in timeline} == timeline


@given(persons, periods, events, st.randoms())
def test_the_order_of_rows_changes_nothing(persons, periods, events, random):
    rows = records(persons, periods, events)
    shuffled = rows.at(np.array(random.sample(range(len(rows.people)), len(rows.people)), int))
    assert pack(pa.array(range(PEOPLE)), shuffled, LAST_DAY).equals(packed(persons, periods, events))


@given(events)
def test_no_later_event_but_a_reversal_changes_earlier_ones(events):
    events = [event for event in events if event[1] < 100 or event[3] > 0]

    def before_day_100(events):
        row = packed([(0, 1950, "F", None)], [], events).to_pylist()[0]
        columns = (row[name] for name in ("days", "codes", "supplies", "care"))
        return [event for event in zip(*columns, strict=True) if event[0] < 100]

    assert before_day_100(events) == before_day_100([event for event in events if event[1] < 100])


@given(persons, events)
def test_totals_count_people_and_dates(persons, events):
    timelines = packed(persons, [], events)
    seen = defaultdict(list)
    for row in timelines.to_pylist():
        for day, code in zip(row["days"], row["codes"], strict=True):
            seen[code].append((row["person_id"], day))
    counted = totals([timelines.slice(0, 1), timelines.slice(1)], CLAIMS)
    for _, code, _, people, first, last in counted[counted["total"] == "code"].itertuples(index=False):
        ids, days = zip(*seen[code], strict=True)
        assert (people, first, last) == (len(set(ids)), min(days), max(days))
    assert set(counted.loc[counted["total"] == "code", "key"]) == set(seen)
    fills = counted[counted["part"] == Claim.UNMAPPED_FILL].set_index(["total", "key"])["count"].to_dict()
    days = Counter(("day", day) for _, day in seen[1])
    assert {key: count for key, count in fills.items() if key[0] == "day"} == days
    assert fills.get(("people", 0), 0) == len({person for person, _ in seen[1]})


#: Code 0 is a product of the drugs 2 and 3, and code 1 a product of drug 2.
MADE_OF = {0: [2, 3], 1: [2]}


@given(events, st.data())
def test_products_bring_their_ingredients_and_details_stay_with_their_events(events, data):
    events = [event for event in events if event[3] > 0]
    people = [(person, 1950, "F", None) for person in range(PEOPLE)]
    amounts = data.draw(st.lists(st.sampled_from([None, 1.0, 2.0]), min_size=len(events), max_size=len(events)))
    details = pa.Table.from_pylist([{"quantity": amount} for amount in [None] * PEOPLE + amounts], DETAILS)
    ingredients = Ingredients(np.array([0, 2, 3, 3, 3]), np.array([2, 3, 2]))
    for row in pack(pa.array(range(PEOPLE)), records(people, [], events), LAST_DAY, ingredients, details).to_pylist():
        own = [
            (event[1:4], amount) for event, amount in zip(events, amounts, strict=True) if event[0] == row["person_id"]
        ]
        supplies = defaultdict(int)
        for (day, code, supply), _ in own:
            for each in code, *MADE_OF[code]:
                supplies[day, each] = max(supplies[day, each], supply)
        found = list(zip(row["days"], row["codes"], strict=True))
        assert list(zip(found, row["supplies"], strict=True)) == sorted(supplies.items())
        quantities = [(found[detail["event"]], detail["quantity"]) for detail in row["details"]]
        assert quantities == sorted({(event[:2], amount) for event, amount in own if amount})


@given(st.data())
def test_totals_moved_by_a_change_are_those_counted_again(data):
    def timelines(events):
        return [packed([(person, 1950, "F", None) for person in range(3)], [], events)]

    def counted(events):
        return totals(timelines(events), CLAIMS)

    def find_ends(codes):
        assert not set(old) <= set(new), "nothing was lost, so nobody else need be read"
        return pa.Table.from_batches(days_of_codes(timelines(others + new), codes)).to_pandas().set_index("code_id")

    def events(people):
        event = st.tuples(st.sampled_from(people), st.integers(0, 4), st.integers(0, 1))
        return [(*each, 30, 0, False, 2) for each in data.draw(st.lists(event, min_size=1, max_size=6))]

    others, old, new = events([0, 1]), events([2]), events([2])
    found = moved(counted(others + old), counted(old), counted(new), find_ends)
    assert sorted(found.to_numpy().tolist()) == sorted(counted(others + new).to_numpy().tolist())


def test_care_keeps_the_principal_position_of_each_setting():
    inpatient_secondary, emergency_principal = (0, 5, 0, 30, 1, False, 2), (0, 5, 0, 30, 4, True, 3)
    timelines = packed([(0, 1950, "F", None)], [], [inpatient_secondary, emergency_principal])
    assert timelines["care"][0].as_py() == [1 | 4 | 4 << 4]


def test_a_gap_of_45_days_is_bridged_and_an_open_end_stops_with_the_data():
    timelines = packed([(0, 1950, "F", None)], [(0, 0, 10), (0, 56, 4), (0, 107, bits.NO_END - 107)], [])
    assert (timelines["spell_starts"][0].as_py(), timelines["spell_ends"][0].as_py()) == ([0, 107], [60, LAST_DAY])


def test_a_death_before_birth_is_a_placeholder():
    row = packed([(0, 1950, "F", day_number(date(1900, 1, 1)))], [(0, 0, 10)], []).to_pylist()[0]
    assert (row["death_day"], row["spell_ends"]) == (None, [10])
    assert [issue["remark"] for issue in row["remarks"]] == [Issue.DEATH_BEFORE_BIRTH]


def test_derived_coverage_runs_from_the_first_event_to_the_last_or_death():
    fills = [(person, day, 0, 30, 0, False, 2) for person in (0, 1) for day in (10, 400)]
    timelines = packed([(0, 1950, "F", None), (1, 1950, "F", 300), (2, 1950, "F", None)], [], fills, last_day=None)
    assert timelines["spell_starts"].to_pylist() == [[10], [10], []]
    assert timelines["spell_ends"].to_pylist() == [[400], [300], []]


def test_a_sampled_world_has_the_simulated_events():
    world = build_world(Scenario(), 0)
    sample, events = sample_from(world, 1, 50), draw_population(world, 1, 50).events
    names = sample.codes["code"].to_numpy()
    found = {
        (row["person_id"], day, names[code])
        for row in sample.timelines.to_pylist()
        for day, code in zip(row["days"], row["codes"], strict=True)
    }
    assert found == set(zip(events["person_id"], events["day"], world.codes["code"][events["code"]], strict=True))
