"""What one rank takes and gives: its rows of the count matrices, and what it has learned."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.timelines import list_offsets
from rxcohort.embedding.skipgrams import ONE, stored_folds
from rxcohort.errors import UserError
from rxcohort.settings.embedding import EmbeddingSettings

#: About 12 GB. The paper's vocabulary has a fifth of it.
MOST_CELLS_A_WORKER = 500_000_000
_TENSORFLOW_BYTES = 900_000_000


class Trained(NamedTuple):
    """Rows of the tables `embeddings`, `training` and `weights`."""

    vectors: pd.DataFrame
    fits: pd.DataFrame
    weights: pd.DataFrame


class Layout(NamedTuple):
    """The shape of the count matrices: their number of folds, and the code ids of their rows and columns."""

    folds: int
    codes: np.ndarray
    labels: np.ndarray
    people: np.ndarray
    """How common each row's code is."""

    @classmethod
    def of(cls, vocabulary: pd.DataFrame, settings: EmbeddingSettings) -> Self:
        codes = vocabulary["code_id"].to_numpy()
        labels = codes[vocabulary["kind"] == "drug"]
        if len(codes) * len(labels) > MOST_CELLS_A_WORKER * settings.workers:
            raise UserError(
                f"{len(codes):,} codes x {len(labels):,} drugs is over the limit of {MOST_CELLS_A_WORKER:,} cells a "
                "worker. Raise embedding.min_people or embedding.workers, or roll drugs up to ingredients."
            )
        return cls(stored_folds(settings), codes, labels, vocabulary["people"].to_numpy())

    @property
    def cells(self) -> int:
        """The number of counts in one fold."""
        return len(self.codes) * len(self.labels)

    def bytes_needed(self, workers: int) -> float:
        """The peak memory of one of `workers`, as measured."""
        return _TENSORFLOW_BYTES + (17 + 4 * self.folds) * self.cells / workers


class Shard(NamedTuple):
    """One rank's counts: for each of its `rows`, which are positions in the vocabulary, folds x drugs."""

    layout: Layout
    rows: np.ndarray
    counts: list[np.ndarray]

    @classmethod
    def load(cls, batches: Iterable[pa.RecordBatch], layout: Layout) -> Self:
        """Gather rows of the `skipgrams` table, which may come in any order."""
        columns = np.zeros(layout.codes[-1] + 1, np.intp)
        columns[layout.labels] = np.arange(len(layout.labels))
        by_code: dict[int, np.ndarray] = defaultdict(lambda: np.zeros((layout.folds, len(layout.labels)), np.float32))
        for batch in batches:
            offsets = list_offsets(batch["labels"])
            labels, counts = (batch[name].flatten().to_numpy() for name in ("labels", "counts"))
            keys = (batch[name].to_pylist() for name in ("fold", "code_id"))
            for fold, code, first, stop in zip(*keys, offsets[:-1], offsets[1:], strict=True):
                by_code[code][fold, columns[labels[first:stop]]] = counts[first:stop] / ONE
        codes = sorted(by_code)
        return cls(layout, np.searchsorted(layout.codes, codes), [by_code[code] for code in codes])
