"""Counts the starts of each drug that have each code in their history, and what would be expected by chance.

A start's stratum is counted as one more code in its history and one more drug, which gives every margin.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit
from pyspark.sql import DataFrame

from rxcohort.claims.blobs import collect_lists
from rxcohort.claims.starts import in_history
from rxcohort.claims.timelines import EMBEDDED_KINDS, TIMELINE_COLUMNS, code_kinds
from rxcohort.days import year_of
from rxcohort.embedding.events import Events, Starts
from rxcohort.embedding.pair_counts import Contexts, count_rows

HISTORY_COLUMNS = (*TIMELINE_COLUMNS, "birth_year", "sex")
EVER, RECENT = range(2)
RECENT_DAYS = 30
_FIRST_YEAR, _SEXES = 1900, ("F", "M", "U")
_LEVELS = {"age": 10, "sex": len(_SEXES), "year": 400}
STRATA = int(np.prod([*_LEVELS.values()]))
_CELLS_AT_ONCE = 1_000_000


def history_ids(codes: pd.DataFrame) -> range:
    return range(-STRATA, len(codes))


class Histories:
    """Finds the contexts in a batch of timelines: each start, with the distinct codes of its history."""

    parts = 2

    def __init__(self, codes: pd.DataFrame, days: range, strata: Collection[str]) -> None:
        self.ids, self.kinds, self.days, self.strata = history_ids(codes), code_kinds(codes), days, strata

    def events(self, batch: pa.RecordBatch) -> Events:
        """The events of a batch, with the stratum as each start's key."""
        events = Events.from_arrow(batch, self.kinds, self.kinds < len(EMBEDDED_KINDS), self.days)
        return events.with_starts(keys=self._strata(batch, events.starts).astype(np.int32))

    def contexts(self, events: Events) -> Iterator[Contexts]:
        for part, within in (EVER, events), (RECENT, events.since(RECENT_DAYS)):
            for labels in events.starts.keys, events.starts.drugs + STRATA:
                for positions, some in within.in_order_of(labels):
                    offsets, columns = _distinct_codes(some, self.kinds)
                    rows = positions.astype(np.int64) + part * len(self.ids)
                    yield Contexts(rows, some.starts.signs, offsets, columns, np.ones(len(columns), np.int32))

    def _strata(self, batch: pa.RecordBatch, starts: Starts) -> np.ndarray:
        people, years = starts.keys, year_of(starts.days)
        levels = {
            "age": (years - batch["birth_year"].to_numpy()[people]) // 10,
            "sex": pc.index_in(batch["sex"], pa.array(_SEXES)).to_numpy()[people],
            "year": years - _FIRST_YEAR,
        }
        used = [levels[name] * (name in self.strata) for name in _LEVELS]
        return np.ravel_multi_index(used, [*_LEVELS.values()], mode="clip")


class Cells(NamedTuple):
    """Starts with a code in their history, as codes x drugs."""

    codes: np.ndarray
    drugs: np.ndarray
    observed: np.ndarray
    expected: np.ndarray


class Margins(NamedTuple):
    """`shares` is strata x drugs: each drug's share of the stratum's starts. `strata` are columns among `ids`."""

    ids: range
    strata: np.ndarray
    drugs: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, rows: pa.RecordBatch, codes: pd.DataFrame) -> Self:
        """Read the margins from the rows of `history_counts` that have a negative `code_id`."""
        rows = rows.filter((rows["code_id"].to_numpy() < 0) & (rows["part"].to_numpy() == EVER)).sort_by("code_id")
        ids = history_ids(codes)
        starts = count_rows(rows, ids)[:, STRATA:]
        drugs = np.unique(starts.indices)
        counts = starts[:, drugs].toarray()
        return cls(ids, rows["code_id"].to_numpy() + STRATA, drugs, counts / counts.sum(axis=1, keepdims=True))

    def cells(self, batches: Iterable[pa.RecordBatch], part: int, drugs: np.ndarray | None = None) -> Iterator[Cells]:
        """The rows of `history_counts` that are of one part, a few codes at a time.

        The columns are the `drugs` that have starts. By default they are the drugs that these few codes precede.
        """
        at_once = _CELLS_AT_ONCE // (len(self.drugs if drugs is None else drugs) + 1) + 1
        for batch in batches:
            rows = batch.filter((batch["part"].to_numpy() == part) & (batch["code_id"].to_numpy() >= 0))
            for first in range(0, rows.num_rows, at_once):
                some = rows.slice(first, at_once)
                counts = count_rows(some, self.ids)
                is_used = np.isin(self.drugs, counts.indices - STRATA if drugs is None else drugs, kind="table")
                used, expected = self.drugs[is_used], counts[:, self.strata] @ self.shares[:, is_used]
                yield Cells(some["code_id"].to_numpy(), used, counts[:, used + STRATA].toarray(), expected)


def margins_of(history_counts: DataFrame, codes: pd.DataFrame) -> Margins:
    return Margins.of(collect_lists(history_counts.where(f"code_id < 0 AND part = {EVER}")), codes)


@njit(cache=True)
def _distinct_codes(events: Events, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each start's stratum and the distinct codes of its history: offsets, and their positions among `history_ids`."""
    starts = events.starts
    offsets = np.zeros(len(starts.days) + 1, np.int64)
    columns = np.empty((starts.stops - starts.firsts + 1).sum(), np.uint32)
    listed_for = np.full(len(kinds), -1, np.int32)
    # Unsigned indices spare Numba a test for negative ones.
    size = np.uint64(0)
    for start, day in enumerate(starts.days):
        columns[size] = starts.keys[start]
        size += np.uint64(1)
        for event in range(np.uint64(starts.firsts[start]), np.uint64(starts.stops[start])):
            code = np.uint32(events.codes[event])
            if in_history(events.days[event], kinds[code], day):
                columns[size] = code + STRATA
                size += np.uint64(listed_for[code] != start)
                listed_for[code] = start
        offsets[start + 1] = size
    return offsets, columns[:size]
