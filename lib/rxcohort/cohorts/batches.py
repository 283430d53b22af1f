"""The thin layer between Spark and the functions that work on one batch of people."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from numba import njit
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.blobs import map_lists
from rxcohort.claims.timelines import list_array, list_offsets, list_values

#: Spark bounds a batch by its people, however long their histories. A function may need 20 times this.
BATCH_BYTES = 32 * 2**20


def map_batches(
    rows: DataFrame, function: Callable[[pa.RecordBatch], pa.RecordBatch], schema: str, drugs: np.ndarray | None = None
) -> DataFrame:
    """With `drugs`, the function is given only the people who have one of those code ids."""

    def apply(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return map(function, bounded(batches if drugs is None else (users_of(batch, drugs) for batch in batches)))

    return map_lists(rows, apply, schema)


def users_of(timelines: pa.RecordBatch, drugs: np.ndarray) -> pa.RecordBatch:
    """The people who have any of these code ids."""
    is_drug = np.bincount(drugs, minlength=drugs.max(initial=0) + 2) > 0  # Its last stands for all higher ids.
    has = _has_any(list_offsets(timelines["codes"]), timelines["codes"].flatten().to_numpy(), is_drug)
    return timelines if has.all() else timelines.filter(pa.array(has))


@njit(cache=True, nogil=True)
def _has_any(offsets: np.ndarray, codes: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    has = np.zeros(len(offsets) - 1, np.bool_)
    for person in range(len(has)):
        for code in codes[offsets[person] : offsets[person + 1]]:
            if is_wanted[min(code, len(is_wanted) - 1)]:
                has[person] = True
                break
    return has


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
    return one_batch(pa.Table.from_batches(batches))


def one_batch(table: pa.Table) -> pa.RecordBatch:
    return table.combine_chunks().to_batches()[0] if len(table) else empty_batch(table.schema)


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist([], schema)


def sum_by(rows: DataFrame, *keys: str, limit: int | None = None) -> pd.DataFrame:
    """The totals of all other columns, on the driver, in the order of `keys`. Without a `limit`, keys must be few."""
    totals = rows.groupBy(*keys).agg(*(F.sum(name).alias(name) for name in rows.columns if name not in keys))
    return (totals.limit(limit) if limit else totals).toPandas().sort_values(list(keys), ignore_index=True)


def values(batch: pa.RecordBatch, name: str) -> np.ndarray:
    return batch[name].to_numpy(zero_copy_only=False, writable=True)


def list_matrix(lists: pa.ListArray) -> np.ndarray:
    """Lists of one length as the rows of a matrix. There must be at least one."""
    return list_values(lists).reshape(len(lists), -1)


def as_lists(rows: np.ndarray) -> pa.ListArray:
    """A matrix as a column of vectors."""
    return list_array(np.arange(len(rows) + 1) * rows.shape[1], rows.ravel())
