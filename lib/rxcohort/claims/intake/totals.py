"""Counts over packed timelines: people and dates for each code, claims and spells by day, and issues. Needs no JVM."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.code_counts import people_by_code
from rxcohort.claims.intake.records import DAY, DAY_ZERO, FAR_FUTURE
from rxcohort.claims.timelines import list_offsets, list_values, owners_of, sliced
from rxcohort.tables.refresh import TOTALS

COLUMNS = ("days", "codes", "spell_starts", "spell_ends", "remarks")
ENDS = ["code_id", "first_day", "last_day"]
#: Up to this share of the events may have a mistyped date that is later than the data.
_STRAY_SHARE = 1e-4


class Claim(IntEnum):
    """The sort of claim that a code comes from. A product's ingredient is `OTHER`, so that a fill counts once."""

    OTHER = 0
    DIAGNOSIS = 1
    FILL = 2
    UNMAPPED_FILL = 3
    PROCEDURE = 4


def totals(batches: Iterable[pa.RecordBatch], claims: np.ndarray) -> pd.DataFrame:
    """The `totals` table, which has five sorts of row. `claims` has the `Claim` of each code id.

    total   key      part                count
    code    code id  0                   people
    people  0        claim               people
    day     day      claim               events
    spell   day      0 first, 1 last     spells
    remark  source   issue               rows
    """
    codes = len(claims)
    people, issue_counts = np.zeros(codes, np.int64), Counter[tuple]()
    first, last = np.full(codes, np.iinfo(np.int32).max, np.int32), np.full(codes, np.iinfo(np.int32).min, np.int32)
    claimants, events = np.zeros(len(Claim), np.int64), np.zeros(len(Claim) * DAY.limit, np.int64)
    spells = np.zeros((2, DAY.limit), np.int64)
    for batch in sliced(batches):
        days, ids, owners = *map(list_values, (batch["days"], batch["codes"])), owners_of(list_offsets(batch["codes"]))
        people += people_by_code(owners, ids, codes)
        sorts, has_sort = claims.astype(np.int32)[ids], np.zeros((len(batch), len(Claim)), bool)
        has_sort[owners, sorts] = True
        claimants += has_sort.sum(axis=0)
        events += np.bincount(sorts * DAY.limit + (days - DAY_ZERO), minlength=len(events))
        for part, name in enumerate(("spell_starts", "spell_ends")):
            spells[part] += np.bincount((list_values(batch[name]) - DAY_ZERO).clip(0, DAY.limit - 1), None, DAY.limit)
        np.minimum.at(first, ids, days)
        np.maximum.at(last, ids, days)
        issues = pd.DataFrame(
            {name: batch["remarks"].flatten().field(name).to_numpy() for name in ("source", "remark", "rows")}
        )
        issue_counts.update(issues.groupby(["source", "remark"])["rows"].sum().to_dict())
    rows: list[tuple] = [("code", code, 0, people[code], first[code], last[code]) for code in np.flatnonzero(people)]
    rows += [("people", 0, claim, claimants[claim], 0, 0) for claim in np.flatnonzero(claimants)]
    for total, counts in {"day": events.reshape(len(Claim), -1), "spell": spells}.items():
        rows += [(total, day + DAY_ZERO, part, counts[part, day], 0, 0) for part, day in np.argwhere(counts)]
    rows += [("remark", *key, count, 0, 0) for key, count in issue_counts.items()]
    frame = pd.DataFrame(rows, columns=TOTALS.names)
    return frame.astype(dict.fromkeys(["key", "part", "first_day", "last_day"], np.int32) | {"count": np.int64})


def moved(
    earlier: pd.DataFrame, removed: pd.DataFrame, added: pd.DataFrame, find_ends: Callable[[np.ndarray], pd.DataFrame]
) -> pd.DataFrame:
    """The totals once some timelines are exchanged.

    `find_ends` gives `first_day` and `last_day` by code id, for the codes that may have lost one of them.
    """
    parts = [counted.set_index(list(TOTALS.key)) for counted in (earlier, removed, added)]
    keys = parts[0].index.union(parts[2].index)
    old, out, new = (part.reindex(keys) for part in parts)
    counts = (old["count"].fillna(0) - out["count"].fillna(0) + new["count"].fillna(0)).astype(np.int64)
    ends = {
        name: extreme(old[name], new[name]) for name, extreme in {"first_day": np.fmin, "last_day": np.fmax}.items()
    }
    first_is_lost, last_is_lost = ((out[name] == day) & (new[name] != day) for name, day in ends.items())
    found = pd.DataFrame({"count": counts, **ends, "is_lost": first_is_lost | last_is_lost})[counts > 0].reset_index()
    if (is_lost := found.pop("is_lost") & (found["total"] == "code")).any():
        codes = found.loc[is_lost, "key"].to_numpy()
        found.loc[is_lost, [*ends]] = find_ends(codes).loc[codes, [*ends]].to_numpy()
    return found.astype(dict.fromkeys(["count", *ends], np.int64))


def days_of_codes(batches: Iterable[pa.RecordBatch], codes: np.ndarray) -> Iterator[pa.RecordBatch]:
    """For each batch of timelines, the `first_day` and `last_day` of each `code_id` among `codes` that it has."""
    for batch in sliced(batches):
        days, ids = map(list_values, (batch["days"], batch["codes"]))
        is_wanted = np.isin(ids, codes, kind="table")
        events = pa.table({"code_id": ids[is_wanted], "day": days[is_wanted]})
        ends = events.group_by("code_id", use_threads=False).aggregate([("day", "min"), ("day", "max")])
        yield from pa.table([ends[name] for name in ("code_id", "day_min", "day_max")], ENDS).to_batches()


def last_claim_day(counted: pd.DataFrame) -> int:
    events = counted[counted["total"] == "day"].groupby("key")["count"].sum().sort_index(ascending=False)
    if 2 * (near := events[events.index < FAR_FUTURE]).sum() > events.sum():  # The others are placeholders.
        events = near
    return int((events.cumsum() > _STRAY_SHARE * events.sum()).idxmax())


def with_counts(codes: pd.DataFrame, counted: pd.DataFrame) -> pd.DataFrame:
    """`codes`, in id order, with their `people`, `first_day` and `last_day`."""
    by_code = counted[counted["total"] == "code"].set_index("key").reindex(codes["code_id"]).set_index(codes.index)
    days = {name: by_code[name].astype("Int32") for name in ("first_day", "last_day")}
    return codes.assign(people=by_code["count"].fillna(0).astype(np.int64), **days)
