"""Stacks Spark DataFrames, and streams one to the driver."""

from collections.abc import Iterable, Iterator
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame


def stack(frames: Iterable[DataFrame], fill_missing: bool = False) -> DataFrame:
    # Over Spark 3.5's Connect, frames are of another class, so the method cannot be taken from this one.
    return reduce(lambda upper, lower: upper.unionByName(lower, fill_missing), frames)


def stream_batches(rows: DataFrame) -> Iterator[pa.RecordBatch]:
    """The rows on the driver, whose JVM holds only two partitions of them at a time, compressed."""
    for row in rows.mapInArrow(_as_bytes, "batch binary").toLocalIterator(prefetchPartitions=True):
        yield from pa.ipc.open_stream(row.batch)


def _as_bytes(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Spark can stream only rows to the driver, so each row is made a whole batch."""
    for batch in batches:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as stream:
            stream.write_batch(batch)
        yield pa.RecordBatch.from_pydict({"batch": [sink.getvalue().to_pybytes()]})
