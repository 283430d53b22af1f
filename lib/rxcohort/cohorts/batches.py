"""The thin layer between Spark and the functions that work on one batch of people."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.timelines import list_array, person_hash

#: Spark bounds a batch by its people, however long their histories. A function may need 20 times this.
BATCH_BYTES = 32 * 2**20
LOTS = 2**40


def map_batches(rows: DataFrame, function: Callable[[pa.RecordBatch], pa.RecordBatch], schema: str) -> DataFrame:
    return rows.mapInArrow(lambda batches: map(function, bounded(batches)), schema)


def bounded(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows, with each batch halved until it has at most `BATCH_BYTES` or one row."""
    for batch in batches:
        half = len(batch) // 2
        yield from bounded([batch[:half], batch[half:]]) if half and batch.nbytes > BATCH_BYTES else [batch]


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
    return pa.RecordBatch.from_pandas(sample.toPandas().sort_values("draw"), preserve_index=False)


def values(batch: pa.RecordBatch, name: str) -> np.ndarray:
    return batch[name].to_numpy(zero_copy_only=False, writable=True)


def matrix(rows: pd.DataFrame, column: str = "vector") -> np.ndarray:
    """A column of vectors as rows x size."""
    return np.array(rows[column].tolist(), np.float32)


def as_lists(rows: np.ndarray) -> pa.ListArray:
    """A matrix as a column of vectors."""
    return list_array(np.arange(len(rows) + 1) * rows.shape[1], rows.ravel())


def owners_of(offsets: np.ndarray) -> np.ndarray:
    """For each element of some flattened lists, the position of its list."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
