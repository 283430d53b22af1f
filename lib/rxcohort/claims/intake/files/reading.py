"""Opens tables of any format as sheets: rows that share their columns."""

import math
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from rxcohort.claims.intake.files.listing import File, Part
from rxcohort.claims.intake.files.sas import SasPiece, sas_pieces
from rxcohort.claims.intake.files.text import TextPiece, text_pieces
from rxcohort.errors import UserError
from rxcohort.locations import without_wildcards

#: The column that is true for a row with the wrong number of fields.
BROKEN = "rxcohort_broken"
_TASK_BYTES = 16 << 20


@dataclass
class Sheet:
    """Spark reads `frame`; Python reads `pieces`, on the workers."""

    location: str
    format: str
    types: dict[str, str]
    frame: DataFrame | None = None
    pieces: list[TextPiece | SasPiece] = field(default_factory=list)

    def read(self, spark: SparkSession, columns: dict[str, str]) -> DataFrame:
        """The columns, given as source name to new name, and `BROKEN`."""
        if self.frame is not None:
            return self.frame.select(
                *(_named(old).alias(new) for old, new in columns.items()), F.lit(False).alias(BROKEN)
            )
        pieces, names = self.pieces, [*columns.values(), BROKEN]

        def read_pieces(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for piece in (pieces[number] for batch in batches for number in batch["id"].to_pylist()):
                for arrays in piece.read(list(columns)):
                    yield pa.RecordBatch.from_arrays(arrays, names)

        schema = "".join(f"{new} {self.types[old]}, " for old, new in columns.items()) + f"{BROKEN} boolean"
        tasks = min(len(pieces), math.ceil(sum(piece.size + 1 for piece in pieces) / _TASK_BYTES))
        return spark.range(len(pieces), numPartitions=tasks).mapInArrow(read_pieces, schema)

    def collect(self, columns: Sequence[str]) -> pd.DataFrame:
        """Columns of a reference table, on the driver."""
        if self.frame is not None:
            return self.frame.select(*map(_named, columns)).toPandas()
        batches = [pa.table(arrays, [*columns, BROKEN]) for piece in self.pieces for arrays in piece.read(columns)]
        rows = pa.concat_tables(batches).to_pandas() if batches else pd.DataFrame(columns=[*columns, BROKEN])
        if (broken := rows[BROKEN].sum()) > 1:  # One may be a footnote.
            raise UserError(f"{self.location} has {broken:,} rows with the wrong number of fields.")
        return rows.loc[~rows[BROKEN].astype(bool), list(columns)]


def open_sheets(spark: SparkSession, parts: Sequence[Part], expected: Collection[str]) -> list[Sheet]:
    """One sheet for all files with the same columns. `expected` columns tell a CSV header from a title."""
    sheets: dict[object, Sheet] = {}
    parquet_files: dict[tuple[pa.Schema, str], list[Part]] = {}
    for part in parts:
        if part.format in ("csv", "sas"):
            for file in part.files:
                types, pieces = _in_pieces(file, part.format, expected)
                sheet = sheets.setdefault((part.format, *types.items()), Sheet(file.location, part.format, types))
                sheet.pieces += pieces
        elif part.format == "parquet":
            apart = part.location if part.is_partitioned else ""
            parquet_files.setdefault((_parquet_schema(part.files[0]), apart), []).append(part)
        elif part.format in ("delta", "catalog"):
            is_path = part.format == "delta"
            frame = spark.read.format("delta").load(part.location) if is_path else spark.table(part.location)
            sheets[part] = Sheet(part.location, part.format, dict(frame.dtypes), frame)
        else:
            raise UserError(f"{part.location} holds {part.format} files, not Parquet, CSV or sas7bdat.")
    return [*sheets.values(), *(_parquet_sheet(spark, key[0], alike) for key, alike in parquet_files.items())]


@contextmanager
def explained_failures() -> Iterator[None]:
    """Bring a worker's complaint about a file back from the depths of Spark's exception."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "toPandas attempted Arrow")  # It repeats the exception, at length.
            yield
    except UserError:
        raise
    except Exception as error:
        if ours := re.search(r"rxcohort\.errors\.UserError: (.*)", str(error)):
            raise UserError(ours[1]) from None
        file = re.search(r"(?:FAILED_READ_FILE|CANNOT_READ_FILE_FOOTER|Could not read footer).*?(\w+:/\S+)", str(error))
        if file:
            raise UserError(
                f"{unquote(file[1]).rstrip('.;')} is cut short, damaged or gone, or differs in its types from the "
                "files beside it."
            ) from None
        if "CANNOT_MERGE_SCHEMAS" in str(error):
            raise UserError("The Parquet files in one folder of the source differ in a column's type.") from None
        raise


def _in_pieces(file: File, format: str, expected: Collection[str]) -> tuple[dict[str, str], list]:
    if format == "sas":
        ranges = sas_pieces(file)
        return ranges[0].types, ranges
    pieces = text_pieces(file, expected)
    names = pieces[0].header.names
    # A name that stands twice is ambiguous, but only if it is used.
    return {name: "string" if names.count(name) == 1 else "twice" for name in names}, pieces


def _parquet_schema(file: File) -> pa.Schema:
    try:
        with file.open() as opened:
            return pq.ParquetFile(opened).schema_arrow.remove_metadata()
    except (pa.ArrowInvalid, OSError):
        raise UserError(f"{file.location} is cut short, or is not Parquet.") from None


def _parquet_sheet(spark: SparkSession, schema: pa.Schema, parts: Sequence[Part]) -> Sheet:
    first = parts[0]
    has_folders = any(len(part.files) > 1 for part in parts)
    reader = spark.read.options(mergeSchema=has_folders, recursiveFileLookup=not first.is_partitioned)
    if first.is_partitioned and not first.whole:
        reader = reader.option("basePath", first.location)
    paths = [each.location for part in parts for each in ([part] if part.whole else part.files)]
    frame = reader.parquet(*map(without_wildcards, paths))
    # Spark reads nanoseconds only as numbers, under a property that `run_properties` sets.
    for name in (column.name for column in schema if getattr(column.type, "unit", "") == "ns"):
        if dict(frame.dtypes)[name] == "bigint":
            frame = frame.withColumn(name, F.timestamp_seconds(F.floor(_named(name).cast("decimal(20)") / 10**9)))
    return Sheet(first.location, "parquet", dict(frame.dtypes), frame)


def _named(column: str) -> Column:
    return F.col("`" + column.replace("`", "``") + "`")
