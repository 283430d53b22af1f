"""Counts what the model learns from: codes before new drugs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from numba import njit
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import special

from rxcohort.claims.starts import in_history
from rxcohort.claims.timelines import TIMELINE_COLUMNS, code_kinds, owners_of, person_hash
from rxcohort.embedding.events import Events
from rxcohort.embedding.pair_counts import Contexts, count_pairs
from rxcohort.settings.embedding import EmbeddingSettings
from rxcohort.stats.hashing import mix, uniform

#: The count of one whole pair. A person adds less than 2^12 pairs to a cell, so 2^35 people fit in 64 bits.
ONE = 2**16


def stored_folds(settings: EmbeddingSettings) -> int:
    """How many folds are counted apart. Without a search only fold 0 is held out, so the others count as one."""
    return settings.folds if settings.searches else 2


class Skipgrams:
    """Finds the contexts in a batch of timelines with a column `hash`. A part is a fold."""

    def __init__(self, codes: pd.DataFrame, vocabulary: pd.DataFrame, settings: EmbeddingSettings) -> None:
        self.settings = settings
        self.ids, self.parts = range(len(codes)), stored_folds(settings)
        self.kinds = code_kinds(codes)
        self.weights = np.zeros(len(self.ids))
        self.weights[vocabulary["code_id"]] = vocabulary["people"].to_numpy(float) ** -settings.downsampling
        # The chance that the window reaches each day back, for whole periods, until it rounds to no count at all.
        scale = 7 * settings.window_weeks * np.sqrt(2)
        periods = int(scale * special.erfcinv(0.5 / ONE)) // settings.period_days + 1
        self.reach = special.erfc(np.arange(periods * settings.period_days) / scale)

    def events(self, batch: pa.RecordBatch) -> Events:
        """The events of a batch, with the person's hash as each start's key."""
        events = Events.from_arrow(batch, self.kinds, self.weights > 0, self.settings.days).since(len(self.reach) - 1)
        return events.with_starts(keys=batch["hash"].to_numpy()[events.starts.keys])

    def contexts(self, events: Events) -> Iterator[Contexts]:
        folds = np.minimum(events.starts.keys % self.settings.folds, self.parts - 1)
        periods = np.arange(len(self.reach), dtype=np.uint32) // self.settings.period_days
        for rows, some in events.in_order_of(folds * len(self.ids) + events.starts.drugs):
            offsets, codes, gaps, shares = _period_shares(some, self.kinds, self.weights, periods)
            if self.settings.skipgrams == "expected":
                counts = _expected(shares, gaps, self.reach)
            else:
                keys = mix(some.starts.keys, some.starts.drugs).repeat(np.diff(offsets))
                is_drawn = _drawn(keys, offsets, periods[gaps], shares) & (uniform(keys, 0) < self.reach[gaps])
                counts = ONE * is_drawn.astype(np.int32)
            yield Contexts(rows, some.starts.signs, offsets, codes, counts)


def count_skipgrams(
    timelines: DataFrame, skipgrams: Skipgrams, seed: int, earlier: DataFrame | None = None
) -> DataFrame:
    """The rows of the `skipgrams` table. For `earlier`, see `count_pairs`."""
    if earlier is not None:
        earlier = earlier.withColumnRenamed("fold", "part").drop("task")
    columns = *TIMELINE_COLUMNS, person_hash(seed, "skipgrams").alias("hash")
    counts = count_pairs(timelines, columns, skipgrams, earlier)
    return counts.select(F.lit(0).alias("task"), F.col("part").alias("fold"), "code_id", "labels", "counts")


@njit(cache=True, error_model="numpy")
def _period_shares(
    events: Events, kinds: np.ndarray, weights: np.ndarray, periods: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each start's history: offsets into its codes, their days back, and their chances of standing for their period.

    `periods` has the period of each number of days back.
    """
    starts = events.starts
    most = (starts.stops - starts.firsts).sum()
    offsets, totals = np.zeros(len(starts.days) + 1, np.int64), np.zeros(len(periods))
    codes, gaps, shares = np.empty(most, np.uint32), np.empty(most, np.uint32), np.empty(most, np.float64)
    # Unsigned indices spare Numba a test for negative ones.
    size = np.uint64(0)
    for start, day in enumerate(starts.days):
        first = size
        for event in range(np.uint64(starts.firsts[start]), np.uint64(starts.stops[start])):
            code, gap = np.uint32(events.codes[event]), np.uint32(day - events.days[event])
            if in_history(events.days[event], kinds[code], day):
                codes[size], gaps[size], shares[size] = code, gap, weights[code]
                totals[periods[gap]] += weights[code]
                size += np.uint64(1)
        for entry in range(first, size):
            shares[entry] /= totals[periods[gaps[entry]]]
        if size > first:
            totals[: periods[gaps[first]] + 1] = 0
        offsets[start + 1] = size
    return offsets, codes[:size], gaps[:size], shares[:size]


@njit(cache=True)
def _expected(shares: np.ndarray, gaps: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Each entry's chance of being drawn, in units of 1 / `ONE`."""
    counts = np.empty(len(shares), np.int32)
    for entry in range(len(shares)):
        counts[entry] = np.rint(ONE * shares[entry] * reach[gaps[entry]])
    return counts


def _drawn(keys: np.ndarray, offsets: np.ndarray, periods: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Pick one entry from each period of each start, in proportion to its share, by an exponential race."""
    period_keys = mix(keys, periods + 1)
    firsts = np.flatnonzero(np.diff(owners_of(offsets) << 32 | periods, prepend=-1))
    sizes = np.diff(firsts, append=len(keys))
    times = -np.log1p(-uniform(period_keys, np.arange(len(keys)) - firsts.repeat(sizes))) / shares
    return times == np.minimum.reduceat(times, firsts).repeat(sizes)
