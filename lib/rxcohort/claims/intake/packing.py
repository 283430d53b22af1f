"""Turns the records of some people, in any order, into their timelines. Needs no JVM."""

import numpy as np
import pyarrow as pa

from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.issues import IssueLog, PersonRecords, offsets_of
from rxcohort.claims.intake.packed_events import (
    Events,
    Ingredients,
    distinct_events,
    event_details,
    find_reversals,
    with_ingredients,
)
from rxcohort.claims.intake.records import DAY_ZERO, Issue
from rxcohort.claims.timelines import list_array
from rxcohort.days import year_of

_NONE = bits.END_DAY.limit - 1  # Later than any day or year.
_DAY_WIDTH = bits.END_DAY.width


def pack(
    ids: pa.Array,
    rows: PersonRecords,
    last_day: int | None,
    ingredients: Ingredients | None = None,
    details: pa.Table | None = None,
    without_route: np.ndarray | None = None,
) -> pa.RecordBatch:
    """A row of `timelines` for each of `ids`. An id that is no usable person has only `remarks`, and no birth year.

    Open-ended coverage ends on `last_day`. If that is None, coverage is derived from each person's events.
    `details` has the `DETAILS` columns of each of `rows`. `without_route` is that column of `Vocabulary.codes`.
    """
    issues, people = IssueLog(), len(ids)
    roles = bits.ROLE.read(rows.records)
    facts, birth_years, sexes, deaths = _persons(rows.at(roles == bits.PERSON), people, issues)
    usable = birth_years != _NONE
    if not usable.all():
        listed, kept = (facts.records != _NO_RECORD)[rows.people], usable[rows.people]
        issues.reject(Issue.UNKNOWN_PERSON, rows.at(~listed))
        issues.reject(Issue.NO_BIRTH_YEAR, rows.at(listed & ~kept))
        roles[~kept] = -1

    is_event = roles == bits.EVENT
    if (is_reversal := is_event & (rows.records & bits.REVERSAL.mask != 0)).any():
        is_event[find_reversals(rows, is_event, is_reversal, details, without_route, issues)] = False
    given = distinct_events(rows.at(is_event), issues)
    events = given.rows
    offsets, days = offsets_of(events.people, people), bits.DAY.read(events.records)
    if last_day is None:
        owners = np.flatnonzero(np.diff(offsets))
        periods = owners, days[offsets[owners]], days[offsets[owners + 1] - 1]
    else:
        periods = _periods(rows.at(roles == bits.COVERAGE), last_day - DAY_ZERO, deaths, issues)
    owners, starts, ends = _spells(*periods, deaths)
    spell_offsets = offsets_of(owners, people)

    keys = events.people << _DAY_WIDTH | days
    spell_ends = np.append(-1, owners << _DAY_WIDTH | ends)
    outside = events.at(keys > spell_ends[np.searchsorted(owners << _DAY_WIDTH | starts, keys, "right")])
    issues.count(Issue.OUTSIDE_COVERAGE, outside)
    issues.count(Issue.AFTER_DEATH, outside.at(bits.DAY.read(outside.records) > deaths[outside.people]))
    issues.count(Issue.NO_COVERAGE, facts.at(usable & (np.diff(spell_offsets) == 0)))

    events, supplies, care = with_ingredients(given, ingredients) if ingredients else given
    offsets, days = offsets_of(events.people, people), bits.DAY.read(events.records)
    columns = {
        "person_id": ids,
        "birth_year": pa.array(birth_years.astype(np.int32), mask=~usable),
        "sex": pa.array(["U", "F", "M", "U"]).take(sexes),
        "death_day": pa.array(_since_1970(deaths), mask=deaths == _NONE),
        "spell_starts": list_array(spell_offsets, _since_1970(starts)),
        "spell_ends": list_array(spell_offsets, _since_1970(ends)),
        "days": list_array(offsets, _since_1970(days)),
        "codes": list_array(offsets, bits.CODE.read(events.records).astype(np.int32)),
        "supplies": list_array(offsets, supplies),
        "care": list_array(offsets, care),
        "details": event_details(rows, is_event, details, Events(events, supplies, care), offsets),
        "remarks": issues.by_person(people),
    }
    return pa.RecordBatch.from_pydict(columns)


_NO_RECORD = np.iinfo(np.int64).max


def _persons(
    rows: PersonRecords, people: int, issues: IssueLog
) -> tuple[PersonRecords, np.ndarray, np.ndarray, np.ndarray]:
    """For each person: a record of their first source, birth year, sex (bits for F and M) and day of death."""

    def fold(function: np.ufunc, values: np.ndarray, initial: int) -> np.ndarray:
        result = np.full(people, initial)
        function.at(result, rows.people, values)
        return result

    def earliest(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        least = fold(np.minimum, np.where(values > 0, values, _NONE), _NONE)
        return least, fold(np.maximum, values, 0) > least

    facts = PersonRecords(np.arange(people), fold(np.minimum, rows.records & bits.SOURCE.mask, _NO_RECORD))
    birth_years, several_births = earliest(bits.BIRTH_YEAR.read(rows.records))
    died, born = bits.DAY.read(rows.records), birth_years[rows.people]
    year = year_of(died + DAY_ZERO)
    is_placeholder = (died > 0) & (year < born) & (born != _NONE)  # such as 1900-01-01 for the living
    issues.count(Issue.DEATH_BEFORE_BIRTH, rows.at(is_placeholder))
    deaths, several_deaths = earliest(np.where(is_placeholder, 0, died))
    female, male = (fold(np.maximum, field.read(rows.records), 0) for field in (bits.IS_FEMALE, bits.IS_MALE))
    for issue, found in {
        Issue.UNKNOWN_SEX: female + male == 0,
        Issue.CONFLICTING_SEX: female + male == 2,
        Issue.CONFLICTING_BIRTH_YEAR: several_births,
        Issue.CONFLICTING_DEATH: several_deaths,
    }.items():
        issues.count(issue, facts.at(found & (birth_years != _NONE)))
    return facts, birth_years, female + 2 * male, deaths


def _periods(
    rows: PersonRecords, last_day: int, deaths: np.ndarray, issues: IssueLog
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts, ends = bits.DAY.read(rows.records), bits.END_DAY.read(rows.records)
    is_open = (ends >= bits.FAR_FUTURE - DAY_ZERO) & (ends > last_day)
    issues.count(Issue.OPEN_ENDED, rows.at(is_open))
    issues.count(Issue.CUT_AT_DEATH, rows.at(ends > deaths[rows.people]))
    return rows.people, starts, np.where(is_open, np.maximum(starts, last_day), ends)


def _spells(
    people: np.ndarray, starts: np.ndarray, ends: np.ndarray, deaths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Periods, cut at death and joined across short gaps."""
    ends = np.minimum(ends, deaths[people])
    # With the person in the high bits, one running maximum serves everyone.
    starts, ends = ((people << _DAY_WIDTH | days)[starts <= ends] for days in (starts, ends))
    order = np.argsort(starts)
    starts, reach = starts[order], np.maximum.accumulate(ends[order])
    begins = starts - np.append(-_NONE, reach[:-1]) - 1 > bits.LONGEST_BRIDGED_GAP
    return starts[begins] >> _DAY_WIDTH, starts[begins] & _NONE, reach[np.roll(begins, -1)] & _NONE


def _since_1970(days: np.ndarray) -> np.ndarray:
    return (days + DAY_ZERO).astype(np.int32)
