"""Turns the records of events into the events of timelines: reversed, merged and rolled up. Needs no JVM."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.details import details_by_person
from rxcohort.claims.intake.issues import IssueLog, PersonRecords
from rxcohort.claims.intake.records import DAY_ZERO, Issue
from rxcohort.claims.timelines import PRINCIPAL_SHIFT, USUAL_SUPPLY, Care, owners_of

#: The `care` of a record, by its bits of `SETTING` and `PRINCIPAL`.
_CARE = np.outer([1, 1 + (1 << PRINCIPAL_SHIFT)], [Care.UNKNOWN, *range(1, bits.SETTING.limit)]).ravel().astype("int16")


class Ingredients(NamedTuple):
    """The ingredients of code `i` are `ids[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray
    ids: np.ndarray


class Events(NamedTuple):
    rows: PersonRecords
    supplies: np.ndarray
    care: np.ndarray


def distinct_events(rows: PersonRecords, issues: IssueLog) -> Events:
    """Distinct events in order, with the longest supply and all the settings of their duplicates."""
    rows = rows.at(np.argsort(_event_keys(rows), kind="stable"))
    firsts = np.flatnonzero(np.diff(_event_keys(rows), prepend=-1))
    low_bits = rows.records.astype(np.int32)
    supplies = bits.SUPPLY.read(low_bits).astype(np.int16)
    care = _CARE[low_bits >> bits.SETTING.shift & len(_CARE) - 1]
    if len(firsts) == len(low_bits):
        return Events(rows, supplies, care)
    # A merged event belongs to the first of its sources, whatever the order of the rows.
    source = np.minimum.reduceat(rows.records & bits.SOURCE.mask, firsts)
    merged = PersonRecords(rows.people[firsts], rows.records[firsts] & ~bits.SOURCE.mask | source)
    sizes = np.diff(firsts, append=len(low_bits))
    copies, originals = rows.at(np.repeat(sizes > 1, sizes)), merged.at(sizes > 1)
    weights = np.repeat([1, -1], [len(copies.people), len(originals.people)])
    issues.count(Issue.DUPLICATE, PersonRecords(*map(np.concatenate, zip(copies, originals, strict=True))), weights)
    return Events(merged, np.maximum.reduceat(supplies, firsts), np.bitwise_or.reduceat(care, firsts))


def with_ingredients(events: Events, ingredients: Ingredients) -> Events:
    """Adds an event of each ingredient of each product. The products of one day share their ingredients' events."""
    codes = bits.CODE.read(events.rows.records)
    edges = np.append(0, np.diff(ingredients.offsets)[codes].cumsum())
    products = owners_of(edges)
    ids = ingredients.ids[ingredients.offsets[codes[products]] + np.arange(len(products)) - edges[products]]
    people, records = events.rows.at(products)
    added = people, records & ~bits.CODE.mask | bits.CODE.write(ids.astype(np.int64))
    rows = PersonRecords(*map(np.concatenate, zip(events.rows, added, strict=True)))
    supplies = np.append(events.supplies, np.where(events.supplies[products], events.supplies[products], USUAL_SUPPLY))
    keys = _event_keys(rows)
    order = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    care = np.bitwise_or.reduceat(np.append(events.care, events.care[products])[order], firsts)
    return Events(rows.at(order[firsts]), np.maximum.reduceat(supplies[order], firsts).astype(np.int16), care)


def event_details(
    rows: PersonRecords, is_event: np.ndarray, details: pa.Table | None, events: Events, offsets: np.ndarray
) -> pa.ListArray:
    if details is None:
        return details_by_person(None, np.empty(0, np.int64), offsets)
    given = {name: details[name].is_valid().to_numpy() for name in details.column_names}
    # Most fills end when their supply does, which needs no saying.
    supplies, days = bits.SUPPLY.read(rows.records), bits.DAY.read(rows.records) + DAY_ZERO
    given["end_day"] = given["end_day"] & ((supplies == 0) | (details["end_day"].to_numpy() != days + supplies - 1))
    chosen = np.flatnonzero(is_event & np.any([*given.values()], axis=0))
    positions = np.searchsorted(_event_keys(events.rows), _event_keys(rows.at(chosen)))
    return details_by_person(details.take(chosen), positions, offsets)


def _event_keys(rows: PersonRecords) -> np.ndarray:
    return rows.people << bits.DAY.width + bits.CODE.width | rows.records >> bits.CODE.shift


def find_reversals(
    rows: PersonRecords,
    is_event: np.ndarray,
    is_reversal: np.ndarray,
    details: pa.Table | None,
    without_route: np.ndarray | None,
    issues: IssueLog,
) -> np.ndarray:
    """The positions of the reversals among `rows`, and of the fills that they cancel."""
    from rxcohort.claims.intake.reversals import pair_reversals  # Numba takes a second to load.

    codes, days = bits.CODE.read(rows.records), bits.DAY.read(rows.records)
    spellings = codes if without_route is None else without_route.take(codes, mode="clip")
    drugs = rows.people << bits.CODE.width | spellings
    reversed_drugs = np.unique(drugs[is_reversal])
    is_near = reversed_drugs.take(np.searchsorted(reversed_drugs, drugs), mode="clip") == drugs
    near = np.flatnonzero(is_event & is_near)
    quantities = np.full(len(near), np.nan) if details is None else np.abs(details["quantity"].to_numpy()[near])
    order = np.lexsort([quantities, rows.records[near], is_reversal[near], days[near], drugs[near]])
    near, undoes = near[order], is_reversal[near[order]]
    routes = np.where(codes == spellings, -1, codes)[near]
    fills = drugs[near], routes, days[near], bits.SUPPLY.read(rows.records[near]), quantities[order]
    paired = pair_reversals(*fills, undoes, bits.LATEST_REVERSAL)
    issues.reject(Issue.REVERSED, rows.at(near[paired & ~undoes]))
    issues.reject(Issue.REVERSAL, rows.at(near[paired & undoes]))
    issues.reject(Issue.LONE_REVERSAL, rows.at(near[~paired & undoes]))
    return near[paired | undoes]
