"""Writes a table as one file, holding only one partition of it on the driver at a time."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema

from rxcohort.session import run_properties

# Timelines unpack to about ten times their size, and the driver must hold what a partition becomes.
_SMALL_PARTITIONS = {"spark.sql.files.maxPartitionBytes": "16m"}
_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[+\-]\d+(\.\d+)?$"


def export_table(rows: DataFrame, path: Path) -> None:
    """Write Parquet or CSV, by the suffix. `path` is replaced only by a complete file."""
    is_csv = path.suffix == ".csv"
    if is_csv:
        rows = rows.withColumns({name: F.to_json(name) for name, kind in rows.dtypes if kind.startswith("array")})
    schema = pa.schema([field.with_nullable(True) for field in to_arrow_schema(rows.schema)])
    partial = path.with_name(f".{path.name}.partial")
    writer = pyarrow.csv.CSVWriter if is_csv else pyarrow.parquet.ParquetWriter
    try:
        with writer(partial, schema) as file, run_properties(rows.sparkSession, _SMALL_PARTITIONS):
            for row in rows.mapInArrow(_as_bytes, "batch binary").toLocalIterator():
                batch = pa.ipc.open_stream(row.batch).read_all().cast(schema)
                file.write_table(defuse_formulas(batch) if is_csv else batch)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def defuse_formulas(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would run."""

    def defuse(text: pa.ChunkedArray) -> pa.ChunkedArray:
        runs = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
        return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)

    return pa.table([defuse(c) if pa.types.is_string(c.type) else c for c in table.columns], schema=table.schema)


def _as_bytes(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Spark can stream only rows to the driver, so each row is made a whole batch."""
    for batch in batches:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as stream:
            stream.write_batch(batch)
        yield pa.RecordBatch.from_pydict({"batch": [sink.getvalue().to_pybytes()]})
