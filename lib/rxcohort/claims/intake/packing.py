"""Turns the records of some people, in any order, into their timelines. Needs no JVM."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.records import DAY_ZERO, Remark
from rxcohort.claims.timelines import PRINCIPAL_SHIFT, list_array
from rxcohort.days import year_of

_NONE = bits.END_DAY.limit - 1  # Later than any day or year.
_DAY_WIDTH = bits.END_DAY.width


class Rows(NamedTuple):
    """Records, each with the position of its person."""

    people: np.ndarray
    records: np.ndarray

    def at(self, which: np.ndarray) -> "Rows":
        return Rows(self.people[which], self.records[which])


class _Remarks:
    def __init__(self) -> None:
        self._parts: list[np.ndarray] = []

    def reject(self, remark: Remark, rows: Rows) -> None:
        people, records = rows.at(bits.LEADS_ROW.read(rows.records) == 1)
        self._add(people, bits.SOURCE.read(records), remark, 1, records)

    def count(self, remark: Remark, rows: Rows, weights: np.ndarray | None = None) -> None:
        keys, groups = np.unique(rows.people * bits.SOURCE.limit + bits.SOURCE.read(rows.records), return_inverse=True)
        counts = np.bincount(groups, weights).astype(np.int64)
        people, sources = np.divmod(keys[counts > 0], bits.SOURCE.limit)
        self._add(people, sources, remark, counts[counts > 0], 0)

    def by_person(self, people: int) -> pa.ListArray:
        table = np.concatenate(self._parts, axis=1)
        owners, *small, records = table[:, np.lexsort(table[::-1])]
        fields = [*(field.astype(np.int32) for field in small), records]
        return list_array(_offsets(owners, people), pa.StructArray.from_arrays(fields, _REMARK_FIELDS))

    def _add(self, *fields: np.ndarray | int) -> None:
        self._parts.append(np.array(np.broadcast_arrays(*fields), np.int64))


_REMARK_FIELDS = ["source", "remark", "rows", "record"]


def pack(ids: pa.Array, rows: Rows, last_day: int | None) -> pa.RecordBatch:
    """A row of `timelines` for each of `ids`. One that is no usable person has remarks alone, and no birth year.

    Open-ended coverage ends on `last_day`. If that is None, coverage is derived from each person's events.
    """
    remarks, people = _Remarks(), len(ids)
    roles = bits.ROLE.read(rows.records)
    facts, birth_years, sexes, deaths = _persons(rows.at(roles == bits.PERSON), people, remarks)
    usable = birth_years != _NONE
    if not usable.all():
        listed, kept = (facts.records != _NO_RECORD)[rows.people], usable[rows.people]
        remarks.reject(Remark.UNKNOWN_PERSON, rows.at(~listed))
        remarks.reject(Remark.NO_BIRTH_YEAR, rows.at(listed & ~kept))
        rows, roles = rows.at(kept), roles[kept]

    events, supplies, care = _events(rows.at(roles == bits.EVENT), remarks)
    offsets, days = _offsets(events.people, people), bits.DAY.read(events.records)
    if last_day is None:
        owners = np.flatnonzero(np.diff(offsets))
        periods = owners, days[offsets[owners]], days[offsets[owners + 1] - 1]
    else:
        periods = _periods(rows.at(roles == bits.COVERAGE), last_day - DAY_ZERO, deaths, remarks)
    owners, starts, ends = _spells(*periods, deaths)
    spell_offsets = _offsets(owners, people)

    keys = events.people << _DAY_WIDTH | days
    spell_ends = np.append(-1, owners << _DAY_WIDTH | ends)
    outside = events.at(keys > spell_ends[np.searchsorted(owners << _DAY_WIDTH | starts, keys, "right")])
    remarks.count(Remark.OUTSIDE_COVERAGE, outside)
    remarks.count(Remark.AFTER_DEATH, outside.at(bits.DAY.read(outside.records) > deaths[outside.people]))
    remarks.count(Remark.NO_COVERAGE, facts.at(usable & (np.diff(spell_offsets) == 0)))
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
        "remarks": remarks.by_person(people),
    }
    return pa.RecordBatch.from_pydict(columns)


_NO_RECORD = np.iinfo(np.int64).max


def _persons(rows: Rows, people: int, remarks: _Remarks) -> tuple[Rows, np.ndarray, np.ndarray, np.ndarray]:
    """For each person: a record of their first source, birth year, sex (bits for F and M) and day of death."""

    def fold(function: np.ufunc, values: np.ndarray, initial: int) -> np.ndarray:
        result = np.full(people, initial)
        function.at(result, rows.people, values)
        return result

    def earliest(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        least = fold(np.minimum, np.where(values > 0, values, _NONE), _NONE)
        return least, fold(np.maximum, values, 0) > least

    facts = Rows(np.arange(people), fold(np.minimum, rows.records & bits.SOURCE.mask, _NO_RECORD))
    birth_years, several_births = earliest(bits.BIRTH_YEAR.read(rows.records))
    died, born = bits.DAY.read(rows.records), birth_years[rows.people]
    year = year_of(died + DAY_ZERO)
    is_placeholder = (died > 0) & (year < born) & (born != _NONE)  # such as 1900-01-01 for the living
    remarks.count(Remark.DEATH_BEFORE_BIRTH, rows.at(is_placeholder))
    deaths, several_deaths = earliest(np.where(is_placeholder, 0, died))
    female, male = (fold(np.maximum, field.read(rows.records), 0) for field in (bits.IS_FEMALE, bits.IS_MALE))
    for remark, found in {
        Remark.UNKNOWN_SEX: female + male == 0,
        Remark.CONFLICTING_SEX: female + male == 2,
        Remark.CONFLICTING_BIRTH_YEAR: several_births,
        Remark.CONFLICTING_DEATH: several_deaths,
    }.items():
        remarks.count(remark, facts.at(found & (birth_years != _NONE)))
    return facts, birth_years, female + 2 * male, deaths


def _events(rows: Rows, remarks: _Remarks) -> tuple[Rows, np.ndarray, np.ndarray]:
    """Distinct events in order, with the longest supply and all the settings of their duplicates."""
    rows = rows.at(np.argsort(_event_keys(rows), kind="stable"))
    if bits.REVERSAL.read(rows.records).any():
        rows = _without_reversals(rows, remarks)
    firsts = np.flatnonzero(np.diff(_event_keys(rows), prepend=-1))
    low_bits = rows.records.astype(np.int32)
    supplies = bits.SUPPLY.read(low_bits).astype(np.int16)
    care = ((1 + (bits.PRINCIPAL.read(low_bits) << PRINCIPAL_SHIFT)) << bits.SETTING.read(low_bits)).astype(np.int16)
    if len(firsts) == len(low_bits):
        return rows, supplies, care
    # A merged event belongs to the first of its sources, whatever the order of the rows.
    source = np.minimum.reduceat(rows.records & bits.SOURCE.mask, firsts)
    merged = Rows(rows.people[firsts], rows.records[firsts] & ~bits.SOURCE.mask | source)
    sizes = np.diff(firsts, append=len(low_bits))
    copies, originals = rows.at(np.repeat(sizes > 1, sizes)), merged.at(sizes > 1)
    weights = np.repeat([1, -1], [len(copies.people), len(originals.people)])
    remarks.count(Remark.DUPLICATE, Rows(*map(np.concatenate, zip(copies, originals, strict=True))), weights)
    return merged, np.maximum.reduceat(supplies, firsts), np.bitwise_or.reduceat(care, firsts)


def _event_keys(rows: Rows) -> np.ndarray:
    return rows.people << bits.DAY.width + bits.CODE.width | rows.records >> bits.CODE.shift


def _without_reversals(rows: Rows, remarks: _Remarks) -> Rows:
    """A reversal cancels one fill of the same drug, day and supply. A later one would rewrite an earlier history."""
    keys, is_reversal = _event_keys(rows), bits.REVERSAL.read(rows.records) == 1
    reversed_keys = keys[is_reversal]
    near = np.flatnonzero(reversed_keys.take(np.searchsorted(reversed_keys, keys), mode="clip") == keys)
    near = near[np.argsort(rows.records[near], kind="stable")]
    fills = pd.DataFrame({"key": keys[near], "supply": bits.SUPPLY.read(rows.records[near]), "undo": is_reversal[near]})
    alike = fills.groupby(["key", "supply"])["undo"]
    pairs = np.minimum(alike.transform("sum"), alike.transform("size") - alike.transform("sum"))
    paired, undo = (fills.groupby(["key", "supply", "undo"]).cumcount() < pairs).to_numpy(), is_reversal[near]
    remarks.reject(Remark.REVERSED, rows.at(near[paired & ~undo]))
    remarks.reject(Remark.REVERSAL, rows.at(near[paired & undo]))
    remarks.reject(Remark.LONE_REVERSAL, rows.at(near[~paired & undo]))
    return rows.at(np.delete(np.arange(len(keys)), near[paired | undo]))


def _periods(
    rows: Rows, last_day: int, deaths: np.ndarray, remarks: _Remarks
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts, ends = bits.DAY.read(rows.records), bits.END_DAY.read(rows.records)
    is_open = (ends >= bits.FAR_FUTURE - DAY_ZERO) & (ends > last_day)
    remarks.count(Remark.OPEN_ENDED, rows.at(is_open))
    remarks.count(Remark.CUT_AT_DEATH, rows.at(ends > deaths[rows.people]))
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


def _offsets(owners: np.ndarray, people: int) -> np.ndarray:
    return np.searchsorted(owners, np.arange(people + 1))


def _since_1970(days: np.ndarray) -> np.ndarray:
    return (days + DAY_ZERO).astype(np.int32)
