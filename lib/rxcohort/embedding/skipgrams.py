"""Counts what the model learns from: codes before new drugs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from numba import njit
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse, special

from rxcohort.claims.starts import in_history
from rxcohort.claims.timelines import TIMELINE_COLUMNS, code_kinds, person_hash
from rxcohort.embedding.events import Events
from rxcohort.embedding.pair_counts import Contexts, count_pairs, one_hot
from rxcohort.settings.embedding import EmbeddingSettings
from rxcohort.stats.hashing import mix, uniform

#: The count of one whole pair. A person adds less than 2^12 pairs to a cell, so 2^35 people fit in 64 bits.
ONE = 2**16


def stored_folds(settings: EmbeddingSettings) -> int:
    """Without a search only fold 0 is ever held out, so the others are counted as one."""
    return settings.folds if settings.searches else 2


class Skipgrams:
    """Finds the contexts in a batch of timelines with a column `hash`. A part is a fold."""

    def __init__(self, codes: pd.DataFrame, vocabulary: pd.DataFrame, settings: EmbeddingSettings) -> None:
        self.settings = settings
        self.ids = range(len(codes))
        self.kinds = code_kinds(codes)
        self.weights = np.zeros(len(self.ids))
        self.weights[vocabulary["code_id"]] = vocabulary["people"].to_numpy(float) ** -settings.downsampling
        # The chance that the window reaches each day back, for whole periods, until it rounds to no count at all.
        scale = 7 * settings.window_weeks * np.sqrt(2)
        periods = int(scale * special.erfcinv(0.5 / ONE)) // settings.period_days + 1
        self.reach = special.erfc(np.arange(periods * settings.period_days) / scale)

    def __call__(self, batch: pa.RecordBatch) -> Iterator[Contexts]:
        events = Events.from_arrow(batch, self.kinds, self.weights > 0, self.settings.days)
        hashes = batch["hash"].to_numpy()
        folds = np.minimum(hashes % self.settings.folds, stored_folds(self.settings) - 1)
        for some in events.in_runs(len(self.reach) - 1):
            people, codes, labels = self._starts(some, hashes)
            for fold in np.unique(folds[people]).tolist():
                rows = folds[people] == fold
                yield Contexts(fold, codes[rows], labels[rows])

    def _starts(self, events: Events, hashes: np.ndarray) -> tuple[np.ndarray, sparse.csr_matrix, sparse.csr_matrix]:
        people, drugs = events.people[events.starts], events.codes[events.starts]
        period_days = self.settings.period_days
        firsts, stops = events.spans(len(self.reach) - 1)
        offsets, codes, gaps, shares = _period_shares(events, firsts, stops, self.kinds, self.weights, period_days)
        if self.settings.skipgrams == "expected":
            counts = np.rint(ONE * shares * self.reach[gaps])
        else:
            keys = mix(hashes[people], drugs).repeat(np.diff(offsets))
            counts = ONE * (_drawn(keys, gaps // period_days, shares) & (uniform(keys, 0) < self.reach[gaps]))
        history = sparse.csr_matrix((counts.astype(np.int64), codes, offsets), (len(drugs), len(self.ids)))
        return people, history, one_hot(drugs, len(self.ids))


def count_skipgrams(
    timelines: DataFrame, skipgrams: Skipgrams, seed: int, earlier: DataFrame | None = None
) -> DataFrame:
    """The rows of the `skipgrams` table. For `earlier`, see `count_pairs`."""
    if earlier is not None:
        earlier = earlier.withColumnRenamed("fold", "part").drop("task")
    columns = *TIMELINE_COLUMNS, person_hash(seed, "skipgrams").alias("hash")
    counts = count_pairs(timelines, columns, skipgrams, earlier)
    return counts.select(F.lit(0).alias("task"), F.col("part").alias("fold"), "code_id", "labels", "counts")


@njit(cache=True)
def _period_shares(
    events: Events, firsts: np.ndarray, stops: np.ndarray, kinds: np.ndarray, weights: np.ndarray, period_days: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each start's history: offsets into its codes, their days back, and their chances of standing for their period."""
    most = 0
    for start in range(len(firsts)):
        most += stops[start] - firsts[start]
    offsets = np.zeros(len(firsts) + 1, np.int64)
    codes, gaps, shares = np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most, np.float64)
    size = 0
    for start in range(len(firsts)):
        day, event = events.days[events.starts[start]], firsts[start]
        while event < stops[start]:
            last_day = day - (day - events.days[event]) // period_days * period_days
            opened, total = size, 0.0
            while event < stops[start] and events.days[event] <= last_day:
                code = events.codes[event]
                if in_history(events.days[event], kinds[code], day):
                    codes[size], gaps[size], shares[size] = code, day - events.days[event], weights[code]
                    total += weights[code]
                    size += 1
                event += 1
            for entry in range(opened, size):
                shares[entry] /= total
        offsets[start + 1] = size
    return offsets, codes[:size], gaps[:size], shares[:size]


def _drawn(keys: np.ndarray, periods: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Pick one entry from each run of equal keys and periods, in proportion to its share, by an exponential race."""
    period_keys = mix(keys, periods + 1)
    firsts = np.flatnonzero(np.diff(period_keys, prepend=~period_keys[:1]))
    sizes = np.diff(firsts, append=len(keys))
    times = -np.log1p(-uniform(period_keys, np.arange(len(keys)) - firsts.repeat(sizes))) / shares
    return times == np.minimum.reduceat(times, firsts).repeat(sizes)
