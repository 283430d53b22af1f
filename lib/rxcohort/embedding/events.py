"""The events that are learned from, and where the history of each start of a drug lies among them."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numba import njit

from rxcohort.claims.starts import WASHOUT_DAYS, find_starts
from rxcohort.claims.timelines import Timelines, runs_of

#: Each start repeats its history, so a person's work grows with the square of their events.
HISTORY_AT_ONCE = 2_000_000


class Starts(NamedTuple):
    """Start `i` has its history within events `firsts[i]:stops[i]`, which end with those of its own day."""

    firsts: np.ndarray
    stops: np.ndarray
    days: np.ndarray
    drugs: np.ndarray
    signs: np.ndarray
    """-1 for a start that a refresh takes away, and otherwise 1."""
    keys: np.ndarray
    """The person's row in the batch. A `ContextFinder` replaces it with a hash or a stratum."""


class Events(NamedTuple):
    """Events, sorted by person, day and code, and the starts among them."""

    days: np.ndarray
    codes: np.ndarray
    starts: Starts

    @classmethod
    def from_arrow(cls, batch: pa.RecordBatch, kinds: np.ndarray, wanted: np.ndarray, days: range) -> Self:
        """The events on `days` whose code is `wanted`. What is a start is judged on the whole record."""
        timelines = Timelines.from_arrow(batch)
        is_start = find_starts(timelines, kinds, WASHOUT_DAYS)
        kept_days, codes, spans = _kept(timelines, is_start, wanted, days.start, days.stop)
        people, firsts, places, stops = spans.T.copy()
        signs = batch["sign"].to_numpy() if "sign" in batch.schema.names else np.ones(batch.num_rows)
        starts = Starts(firsts, stops, kept_days[places], codes[places], signs[people].astype(np.int8), people)
        return cls(kept_days, codes, starts)

    @classmethod
    def joined(cls, batches: list[Self]) -> Self:
        """The events of several batches together. It empties `batches`, to free their memory as it goes."""
        size = sum(len(batch.days) for batch in batches)
        days, codes, starts = np.empty(size, np.int32), np.empty(size, np.int32), []
        while batches:
            last = batches.pop()
            stop, size = size, size - len(last.days)
            days[size:stop], codes[size:stop] = last.days, last.codes
            starts.append(last.starts._replace(firsts=last.starts.firsts + size, stops=last.starts.stops + size))
        return cls(days, codes, Starts(*map(np.concatenate, zip(*starts, strict=True))))

    @property
    def bytes(self) -> int:
        return sum(array.nbytes for array in (self.days, self.codes, *self.starts))

    def with_starts(self, **fields: np.ndarray) -> Self:
        return self._replace(starts=self.starts._replace(**fields))

    def since(self, days_back: int) -> Self:
        """The same events, with each history cut to `days_back` days before its start."""
        return self.with_starts(firsts=_firsts_since(self.days, self.starts, days_back))

    def in_order_of(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Self]]:
        """The starts sorted by their `rows`, in runs whose histories hold about `HISTORY_AT_ONCE` events."""
        # NumPy sorts 16-bit numbers by radix.
        order = np.argsort(rows.astype(np.min_scalar_type(rows.max(initial=0))), kind="stable")
        for run in runs_of(np.append(0, (self.starts.stops - self.starts.firsts)[order].cumsum()), HISTORY_AT_ONCE):
            chosen = order[run]
            yield rows[chosen], self._replace(starts=Starts(*(array[chosen] for array in self.starts)))


@njit(cache=True)
def _kept(
    timelines: Timelines, is_start: np.ndarray, wanted: np.ndarray, first_day: int, stop_day: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The kept days and codes. For each kept start: its person, their first event, itself, and the end of its day."""
    days, codes = np.empty_like(timelines.days), np.empty_like(timelines.codes)
    spans = np.empty((is_start.sum(), 4), np.int32)
    size = starts = 0
    for person in range(len(timelines.offsets) - 1):
        first, first_start = size, starts
        for event in range(timelines.offsets[person], timelines.offsets[person + 1]):
            day, code = timelines.days[event], timelines.codes[event]
            days[size], codes[size] = day, code
            is_kept = wanted[code] & (day >= first_day) & (day < stop_day)
            if is_start[event] and is_kept:
                spans[starts, 0], spans[starts, 1], spans[starts, 2] = person, first, size
                starts += 1
            size += is_kept
        stop = first
        for start in range(first_start, starts):
            stop = max(stop, spans[start, 2])
            while stop < size and days[stop] == days[spans[start, 2]]:
                stop += 1
            spans[start, 3] = stop
    return days[:size].copy(), codes[:size].copy(), spans[:starts]


@njit(cache=True)
def _firsts_since(days: np.ndarray, starts: Starts, days_back: int) -> np.ndarray:
    firsts = starts.firsts.copy()
    for start in range(len(firsts)):
        firsts[start] += np.searchsorted(days[firsts[start] : starts.stops[start]], starts.days[start] - days_back)
    return firsts
