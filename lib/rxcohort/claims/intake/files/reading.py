"""Opens tables of any format as sheets: rows that share their columns."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from rxcohort.claims.intake.files.listing import BUCKETS, THREADS, File, Part
from rxcohort.claims.intake.files.parquet import named, parquet_columns, parquet_frames
from rxcohort.claims.intake.files.sas import SasPiece, sas_pieces
from rxcohort.claims.intake.files.text import TextPiece, text_pieces
from rxcohort.claims.intake.files.workbook import WorkbookPiece, workbook_piece
from rxcohort.errors import UserError
from rxcohort.session import LazySession, user_errors_from_workers
from rxcohort.settings.headers import plain_name

#: The column that is true for a row with the wrong number of fields.
BROKEN = "rxcohort_broken"
#: The column with the bucket of the row's file or table.
BUCKET = "rxcohort_bucket"
_TASK_BYTES = 16 << 20

Piece = TextPiece | SasPiece | WorkbookPiece
_Partitions = dict[File, dict[str, str | None]]


@dataclass
class Sheet:
    """Spark reads `frame`; Python reads `pieces`, on the workers."""

    location: str
    format: str
    types: dict[str, str]
    frame: DataFrame | None = None
    pieces: list[Piece] = field(default_factory=list)
    partitions: _Partitions = field(default_factory=dict)
    """The columns that the folders of each file of `pieces` stand for, such as `year=2015`."""
    bucket: int | None = None
    """The bucket of a table. Files each have their own."""

    def read(self, spark: SparkSession, columns: dict[str, str]) -> DataFrame:
        """The columns, given as source name to new name, `BROKEN` and `BUCKET`."""
        if self.frame is not None:
            bucket = _bucket_of_file(self.types) if self.bucket is None else F.lit(self.bucket)
            return self.frame.select(
                *(named(old).alias(new) for old, new in columns.items()),
                F.lit(False).alias(BROKEN),
                bucket.alias(BUCKET),
            )
        pieces, partitions, names = self.pieces, self.partitions, [*columns.values(), BROKEN, BUCKET]

        def read_pieces(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for piece in (pieces[number] for batch in batches for number in batch["id"].to_pylist()):
                for arrays in _batches(piece, partitions, list(columns)):
                    buckets = pa.repeat(pa.scalar(piece.file.bucket, pa.int32()), len(arrays[-1]))
                    yield pa.RecordBatch.from_arrays([*arrays, buckets], names)

        schema = (
            "".join(f"{new} {self.types[old]}, " for old, new in columns.items()) + f"{BROKEN} boolean, {BUCKET} int"
        )
        tasks = min(len(pieces), math.ceil(sum(piece.size + 1 for piece in pieces) / _TASK_BYTES))
        return spark.range(len(pieces), numPartitions=tasks).mapInArrow(read_pieces, schema)

    def collect(self, columns: Sequence[str], keep_broken: bool = False) -> pd.DataFrame:
        """Columns of a reference table, on the driver."""
        if self.frame is not None:
            return self.frame.select(*map(named, columns)).toPandas()
        batches = [
            pa.table(arrays, [*columns, BROKEN])
            for piece in self.pieces
            for arrays in _batches(piece, self.partitions, columns)
        ]
        rows = pa.concat_tables(batches).to_pandas() if batches else pd.DataFrame(columns=[*columns, BROKEN])
        if (broken := rows[BROKEN].sum()) > 1:  # One may be a footnote.
            raise UserError(f"{self.location} has {broken:,} rows with the wrong number of fields.")
        sound = rows.loc[~rows[BROKEN].astype(bool), list(columns)]
        return sound.reindex(rows.index) if keep_broken else sound


def open_sheets(spark: SparkSession, parts: Sequence[Part], expected: Collection[str]) -> list[Sheet]:
    """One sheet for all files with the same columns. `expected` columns tell a CSV header from a title."""
    sheets: dict[object, Sheet] = {}
    files = [
        (part, file) for part in parts if part.format not in ("parquet", "delta", "catalog") for file in part.files
    ]
    with ThreadPoolExecutor(THREADS) as pool:
        opened = list(pool.map(lambda each: _in_pieces(each[0], each[1], expected), files))
    for (part, file), (types, pieces) in zip(files, opened, strict=True):
        own = set(map(plain_name, types))
        partition = {name: value for name, value in part.partition(file).items() if plain_name(name) not in own}
        types = types | dict.fromkeys(partition, "string")
        sheet = sheets.setdefault((part.format, *types.items()), Sheet(file.location, part.format, types))
        sheet.pieces += pieces
        sheet.partitions[file] = partition
    for part in parts:
        if part.is_table:
            frame = part.read(spark) if part.rows is None else part.rows
            sheets[part] = Sheet(part.location, part.format, dict(frame.dtypes), frame, bucket=part.bucket)
    frames = parquet_frames(spark, [part for part in parts if part.format == "parquet"])
    return [*sheets.values(), *(Sheet(location, "parquet", dict(frame.dtypes), frame) for location, frame in frames)]


def column_names(spark: LazySession, parts: Sequence[Part], expected: Collection[str]) -> set[str]:
    """The plain names of the columns of some tables. Only a Delta or catalog table needs Spark."""
    names = {name for part in parts for file in part.files for name in part.partition(file)}
    for part in parts:
        if part.is_table:
            names.update(part.read(spark()).columns)
        elif part.format == "parquet":
            names |= parquet_columns(part.files)
        else:
            names.update(name for file in part.files for name in _in_pieces(part, file, expected)[0])
    return set(map(plain_name, names))


@contextmanager
def explained_file_errors() -> Iterator[None]:
    """Turn Spark's failure to read a file into a UserError that names the file or the fault."""
    try:
        with user_errors_from_workers():
            yield
    except UserError:
        raise
    except Exception as error:
        file = re.search(r"(?:FAILED_READ_FILE|CANNOT_READ_FILE_FOOTER|Could not read footer).*?(\w+:/\S+)", str(error))
        if file:
            raise UserError(f"{unquote(file[1]).rstrip('.;')} is cut short, damaged or gone.") from None
        if "CANNOT_MERGE_SCHEMAS" in str(error):  # Spark's own description of a file can differ from Parquet's.
            raise UserError("The Parquet files in one folder of the source differ in a column's type.") from None
        raise


def _bucket_of_file(columns: Collection[str]) -> Column:
    """`File.bucket`, for a row that Spark reads from Parquet."""
    name = "_metadata"
    while name in map(str.lower, columns):  # Spark's own column gives way to the file's.
        name = f"_{name}"
    return (F.col(f"{name}.file_size") % BUCKETS).cast("int")


def _in_pieces(part: Part, file: File, expected: Collection[str]) -> tuple[dict[str, str], Sequence[Piece]]:
    if part.format == "sas":
        ranges = sas_pieces(file)
        return ranges[0].types, ranges
    if part.format == "workbook":
        piece = workbook_piece(file, expected)
        return _types(piece.names, piece.types), [piece]
    pieces = text_pieces(file, expected, part.encoding)
    names = pieces[0].names
    return _types(names, ["string"] * len(names)), pieces


def _types(names: Sequence[str], types: Sequence[str]) -> dict[str, str]:
    # A name that stands twice is ambiguous, but only if it is used.
    return {name: type if names.count(name) == 1 else "twice" for name, type in zip(names, types, strict=True)}


def _batches(piece: Piece, partitions: _Partitions, columns: Sequence[str]) -> Iterator[list[pa.Array]]:
    """Batches of `columns`, from the file or from the names of its folders, and then `BROKEN`."""
    partition = partitions.get(piece.file, {})
    # The file must be read for some column, to tell how many rows it has.
    own = [name for name in columns if name not in partition] or list(piece.names)
    for *arrays, broken in piece.read(own):
        found = dict(zip(own, arrays, strict=True))
        found |= {name: pa.repeat(pa.scalar(value, pa.string()), len(broken)) for name, value in partition.items()}
        yield [*(found[name] for name in columns), broken]
