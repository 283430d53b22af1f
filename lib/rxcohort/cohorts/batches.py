"""The thin layer between Spark and the functions that work on one batch of people."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.blobs import collect_lists, map_lists
from rxcohort.claims.timelines import list_array, list_offsets, person_hash

#: Spark bounds a batch by its people, however long their histories. A function may need 20 times this.
BATCH_BYTES = 32 * 2**20
LOTS = 2**40


def map_batches(
    rows: DataFrame, function: Callable[[pa.RecordBatch], pa.RecordBatch], schema: str, drugs: np.ndarray | None = None
) -> DataFrame:
    """With `drugs`, the function is given only the people who have one of those code ids."""

    def apply(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return map(function, bounded(batches if drugs is None else (users_of(batch, drugs) for batch in batches)))

    return map_lists(rows, apply, schema)


def users_of(timelines: pa.RecordBatch, drugs: np.ndarray) -> pa.RecordBatch:
    is_drug = np.bincount(drugs, minlength=drugs.max(initial=0) + 2) > 0  # Its last stands for all higher ids.
    fills = np.flatnonzero(is_drug.take(timelines["codes"].flatten().to_numpy(), mode="clip"))
    return timelines.take(np.unique(np.searchsorted(list_offsets(timelines["codes"]), fills, "right") - 1))


def bounded(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows, in few batches of at most `BATCH_BYTES` or one row. None is empty."""
    waiting, size = list[pa.RecordBatch](), 0
    for batch in (half for whole in batches if len(whole) for half in _halved(whole)):
        if waiting and size + batch.nbytes > BATCH_BYTES:
            yield _joined(waiting)
            waiting, size = [], 0
        waiting.append(batch)
        size += batch.nbytes
    if waiting:
        yield _joined(waiting)


def _halved(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    half = len(batch) // 2
    return [*_halved(batch[:half]), *_halved(batch[half:])] if half and batch.nbytes > BATCH_BYTES else [batch]


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.Table.from_batches(batches).combine_chunks().to_batches()[0]


def sum_by(rows: DataFrame, *keys: str) -> pd.DataFrame:
    """The totals of all other columns, on the driver, in the order of `keys`, which must be few."""
    totals = rows.groupBy(*keys).agg(*(F.sum(name).alias(name) for name in rows.columns if name not in keys))
    return totals.toPandas().sort_values(list(keys), ignore_index=True)


def lot(seed: int) -> Column:
    """A person's random number below `LOTS`. A `draw` takes the lowest."""
    return F.pmod(person_hash(seed, "sample"), LOTS)


def draw(rows: DataFrame, share: Column, seed: int) -> DataFrame:
    """A random `share` of the people, without their ids, with that share as `sampled` and random bits as `draw`."""
    drawn = rows.where(lot(seed) < share * LOTS)
    return drawn.withColumns({"draw": person_hash(seed, "draw"), "sampled": share}).drop("person_id")


def sample_arms(rows: DataFrame, arm_sizes: Sequence[int], per_arm: int, seed: int) -> pa.RecordBatch:
    """A `draw` of about `per_arm` people of each arm, or all of a smaller one, on the driver and in random order."""
    comparators, targets = (min(1.0, per_arm / size) for size in arm_sizes)
    sample = draw(rows, F.when(F.col("treated"), targets).otherwise(comparators), seed)
    return collect_lists(sample).sort_by("draw")


def values(batch: pa.RecordBatch, name: str) -> np.ndarray:
    return batch[name].to_numpy(zero_copy_only=False, writable=True)


def matrix(rows: pd.DataFrame, column: str = "vector") -> np.ndarray:
    """A column of vectors as rows x size."""
    return np.array(rows[column].tolist(), np.float32)


def as_lists(rows: np.ndarray) -> pa.ListArray:
    """A matrix as a column of vectors."""
    return list_array(np.arange(len(rows) + 1) * rows.shape[1], rows.ravel())
