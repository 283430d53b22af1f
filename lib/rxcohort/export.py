"""Writes a table as one file, holding only two partitions of it on the driver at a time."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema

from rxcohort.claims.frames import stream_batches
from rxcohort.embedding.word2vec import write_word2vec
from rxcohort.errors import UserError
from rxcohort.locations import expand_home, is_uri, resolve_output
from rxcohort.outputs import PRIVATE, OutputFolder
from rxcohort.session import run_properties

#: Each format's file suffix.
FORMATS = {"parquet": "parquet", "csv": "csv", "word2vec": "txt"}

# Timelines unpack to about ten times their size, and the driver must hold what a partition becomes.
_SMALL_PARTITIONS = {"spark.sql.files.maxPartitionBytes": "16m"}
_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[+\-]\d+(\.\d+)?$"


def export_tables(
    names: Sequence[str],
    read: Callable[[str], DataFrame | pa.Table],
    to: str,
    format: str,
    check: Callable[[str, list[str]], None],
) -> list[Path] | list[str]:
    """Write one file for each table that `read` gives, and return them: as text if `to` is a URI.

    `check` is given the folder and the files' names first, and may refuse them.
    """
    if format not in FORMATS or (format == "word2vec" and set(names) != {"embeddings"}):
        raise UserError("Tables are exported as parquet or csv, and embeddings alone also as word2vec.")
    folder = OutputFolder(resolve_output(to, Path()))
    files = {f"{name}.{FORMATS[format]}": name for name in names}
    check(folder.location, [*files])
    folder.require_own(files)
    for file, rows in {file: read(name) for file, name in files.items()}.items():
        with folder.writing(file, PRIVATE) as path:
            if format == "word2vec":
                write_word2vec(rows.to_pandas() if isinstance(rows, pa.Table) else rows.toPandas(), path)
            elif isinstance(rows, pa.Table):
                _write_from_driver(rows, path, is_csv=format == "csv")
            else:
                _write_from_spark(rows, path, is_csv=format == "csv")
    return [f"{folder.location}/{file}" for file in files] if is_uri(to) else [expand_home(to) / file for file in files]


def defuse_formulas(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would run."""

    def defuse(text: pa.ChunkedArray) -> pa.ChunkedArray:
        runs = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
        return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)

    return pa.table([defuse(c) if pa.types.is_string(c.type) else c for c in table.columns], schema=table.schema)


def has_plain_columns(schema: pa.Schema) -> bool:
    """Whether no column is a blob or has nested fields, but for lists of numbers or text. Only Spark unpacks others."""
    items = (kind.value_type if pa.types.is_list(kind) else kind for kind in schema.types)
    return not any(pa.types.is_nested(kind) or pa.types.is_binary(kind) for kind in items)


def _write_from_spark(rows: DataFrame, path: Path, is_csv: bool) -> None:
    if is_csv and (arrays := {name: F.to_json(name) for name, kind in rows.dtypes if kind.startswith("array")}):
        rows = rows.withColumns(arrays)
    with run_properties(rows.sparkSession, _SMALL_PARTITIONS):
        _write_batches(stream_batches(rows), to_arrow_schema(rows.schema), path, is_csv)


def _write_from_driver(rows: pa.Table, path: Path, is_csv: bool) -> None:
    if is_csv:
        rows = pa.table([_as_json(c) if pa.types.is_list(c.type) else c for c in rows.columns], rows.column_names)
    kinds = [pa.list_(pa.field("element", k.value_type)) if pa.types.is_list(k) else k for k in rows.schema.types]
    _write_batches(rows.to_batches(), pa.schema(zip(rows.column_names, kinds, strict=True)), path, is_csv)


def _write_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: Path, is_csv: bool) -> None:
    schema = pa.schema([field.with_nullable(True) for field in schema])
    with (pyarrow.csv.CSVWriter if is_csv else pyarrow.parquet.ParquetWriter)(path, schema) as file:
        for batch in batches:
            table = pa.Table.from_batches([batch]).cast(schema)
            file.write_table(defuse_formulas(table) if is_csv else table)


def _as_json(lists: pa.ChunkedArray) -> pa.Array:
    """Lists of numbers or text, as Spark's `to_json` writes them."""
    whole = lists.combine_chunks()
    items = whole.values
    if pa.types.is_floating(items.type):
        texts = _as_java_numbers(items)
    elif pa.types.is_string(items.type):
        texts = pa.array([json.dumps(item, ensure_ascii=False) for item in items.to_pylist()], pa.string())
    else:
        texts = items.cast(pa.string())
    joined = pc.binary_join(pa.ListArray.from_arrays(whole.offsets, texts.fill_null("null")), ",")
    return pc.if_else(whole.is_valid(), pc.binary_join_element_wise("[", joined, "]", ""), None)


def _as_java_numbers(numbers: pa.Array) -> pa.Array:
    """Java writes 1.0 for 1, and 1.0E-4 for a number that is below 0.001 or from 10 million up."""
    values = numbers.to_numpy(zero_copy_only=False)
    is_unusual = ~((abs(values) >= 1e-3) & (abs(values) < 1e7)) & (values != 0) & np.asarray(numbers.is_valid())
    unusual = [
        np.format_float_scientific(value, trim="0", exp_digits=1).upper().replace("+", "")
        if np.isfinite(value)
        else f'"{json.dumps(float(value))}"'
        for value in values[is_unusual]
    ]
    texts = pc.replace_substring_regex(numbers.cast(pa.string()), r"^(-?\d+)$", r"\1.0")
    return pc.replace_with_mask(texts, is_unusual, pa.array(unusual, pa.string()))
