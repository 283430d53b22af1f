"""Counts over packed timelines: people and dates for each code, and remarks for each source. Needs no JVM."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.code_counts import people_by_code
from rxcohort.claims.intake.records import DAY, DAY_ZERO, FAR_FUTURE
from rxcohort.claims.timelines import list_offsets, list_values, owners_of
from rxcohort.days import year_of
from rxcohort.tables.refresh import TOTALS

COLUMNS = ("days", "codes", "remarks")
#: So small a share of the events may have a mistyped date that is later than the data.
_STRAY_SHARE = 1e-4


def totals(batches: Iterable[pa.RecordBatch], unmapped: np.ndarray) -> pd.DataFrame:
    """Rows of four sorts. `unmapped` says for each code id whether it is a drug without a generic name.

    total     key      part    count
    code      code id  0       people
    day       day      0       events
    unmapped  year     0       fills
    remark    source   remark  rows
    """
    codes = len(unmapped)
    people, others = np.zeros(codes, np.int64), Counter[tuple]()
    first, last = np.full(codes, np.iinfo(np.int32).max, np.int32), np.full(codes, np.iinfo(np.int32).min, np.int32)
    by_day = np.zeros(DAY.limit, np.int64)
    for batch in batches:
        days, ids = list_values(batch["days"]), list_values(batch["codes"])
        people += people_by_code(owners_of(list_offsets(batch["codes"])), ids, codes)
        by_day += np.bincount(days - DAY_ZERO, minlength=len(by_day))
        np.minimum.at(first, ids, days)
        np.maximum.at(last, ids, days)
        years = year_of(days[unmapped[ids]])
        others.update({("unmapped", year, 0): fills for year, fills in pd.Series(years).value_counts().items()})
        remarks = pd.DataFrame(
            {name: batch["remarks"].flatten().field(name).to_numpy() for name in ("source", "remark", "rows")}
        )
        others.update({("remark", *key): n for key, n in remarks.groupby(["source", "remark"])["rows"].sum().items()})
    rows: list[tuple] = [("code", code, 0, people[code], first[code], last[code]) for code in np.flatnonzero(people)]
    rows += [("day", day + DAY_ZERO, 0, by_day[day], 0, 0) for day in np.flatnonzero(by_day)]
    rows += [(*key, count, 0, 0) for key, count in others.items()]
    frame = pd.DataFrame(rows, columns=TOTALS.names)
    return frame.astype(dict.fromkeys(["key", "part", "first_day", "last_day"], np.int32) | {"count": np.int64})


def moved(earlier: pd.DataFrame, removed: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame | None:
    """The totals once some timelines are exchanged; None if a code may have lost its first or last day."""
    parts = [counted.set_index(list(TOTALS.key)) for counted in (earlier, removed, added)]
    keys = parts[0].index.union(parts[2].index)
    old, out, new = (part.reindex(keys) for part in parts)
    counts = (old["count"].fillna(0) - out["count"].fillna(0) + new["count"].fillna(0)).astype(np.int64)
    ends = {}
    for name, extreme in {"first_day": np.fmin, "last_day": np.fmax}.items():
        ends[name] = extreme(old[name], new[name])
        is_lost = (out[name] == ends[name]) & (new[name] != ends[name]) & (counts > 0)
        if is_lost["code"].any():
            return None
    return pd.DataFrame({"count": counts, **ends})[counts > 0].astype(np.int64).reset_index()


def last_claim_day(counted: pd.DataFrame) -> int:
    events = counted[counted["total"] == "day"].set_index("key")["count"].sort_index(ascending=False)
    if 2 * (near := events[events.index < FAR_FUTURE]).sum() > events.sum():  # The others are placeholders.
        events = near
    return int((events.cumsum() > _STRAY_SHARE * events.sum()).idxmax())


def with_counts(codes: pd.DataFrame, counted: pd.DataFrame) -> pd.DataFrame:
    """`codes`, in id order, with their `people`, `first_day` and `last_day`."""
    by_code = counted[counted["total"] == "code"].set_index("key").reindex(codes["code_id"]).set_index(codes.index)
    days = {name: by_code[name].astype("Int32") for name in ("first_day", "last_day")}
    return codes.assign(people=by_code["count"].fillna(0).astype(np.int64), **days)
