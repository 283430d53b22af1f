"""Sorts Parquet files into groups that Spark can read as one table, and reads each group."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from rxcohort.catalog_names import quoted
from rxcohort.claims.intake.files.listing import THREADS, File, Part
from rxcohort.errors import UserError
from rxcohort.locations import spark_path, without_wildcards

#: The name of each column, in lower case, and how it is stored.
_Schema = tuple[tuple[str, str], ...]
# Some writers spell out what a plain integer means anyway.
_IMPLIED = "Int(bitWidth=32, isSigned=true)", "Int(bitWidth=64, isSigned=true)"


@dataclass
class _Group:
    """Files in which no column has two types. Some files may lack some columns."""

    schemas: set[_Schema] = field(default_factory=set)
    parts: list[Part] = field(default_factory=list)

    @property
    def types(self) -> dict[str, str]:
        return dict(column for schema in self.schemas for column in schema)

    def admits(self, schema: _Schema) -> bool:
        types = self.types
        return all(types.get(name, type) == type for name, type in schema)


def parquet_frames(spark: SparkSession, parts: Sequence[Part]) -> Iterator[tuple[str, DataFrame]]:
    """The location and the rows of each group of like files."""
    groups: dict[object, _Group] = {}
    with ThreadPoolExecutor(THREADS) as pool:
        schemas = pool.map(_schema, (file for part in parts for file in part.files))
        for part in parts:
            for found in _split(part, schemas):
                key = frozenset(found.types.items()), part.is_partitioned and part.location
                group = groups.setdefault(key, _Group())
                group.schemas |= found.schemas
                group.parts += found.parts
    for group in groups.values():
        first = group.parts[0]
        yield first.location if first.whole else first.files[0].location, _read(spark, group)


def parquet_columns(files: Sequence[File]) -> set[str]:
    """The names, in lower case, of the columns that any of the files has."""
    with ThreadPoolExecutor(THREADS) as pool:
        return {name for schema in pool.map(_schema, files) for name, _ in schema}


def named(column: str) -> Column:
    """The column of exactly this name, even if it has dots."""
    return F.col(quoted(column))


def _split(part: Part, schemas: Iterator[_Schema]) -> list[_Group]:
    """Takes one of `schemas` for each file of `part`."""
    files: dict[_Schema, list[File]] = {}
    for file in part.files:
        files.setdefault(next(schemas), []).append(file)
    groups: list[_Group] = []
    for schema in files:
        if group := next((group for group in groups if group.admits(schema)), None):
            group.schemas.add(schema)
        else:
            groups.append(_Group({schema}))
    for group in groups:
        alike = sorted(file for schema in group.schemas for file in files[schema])
        group.parts.append(replace(part, files=tuple(alike), whole=part.whole and len(groups) == 1))
    return groups


def _schema(file: File) -> _Schema:
    try:
        with file.open() as opened:
            columns = list(pq.ParquetFile(opened).schema)
    except (pa.ArrowInvalid, OSError):
        raise UserError(f"{file.location} is cut short, or is not Parquet.") from None
    meanings = ("None" if (meaning := str(each.logical_type)) in _IMPLIED else meaning for each in columns)
    return tuple(
        (column.path.lower(), f"{column.physical_type} {meaning}")
        for column, meaning in zip(columns, meanings, strict=True)
    )


def _read(spark: SparkSession, group: _Group) -> DataFrame:
    first, stored = group.parts[0], group.types
    reader = spark.read.options(mergeSchema=len(group.schemas) > 1, recursiveFileLookup=not first.is_partitioned)
    if first.is_partitioned and not first.whole:
        reader = reader.option("basePath", spark_path(first.location))
    paths = [each.location for part in group.parts for each in ([part] if part.whole else part.files)]
    frame = reader.parquet(*(without_wildcards(spark_path(path)) for path in paths))
    for name, type in frame.dtypes:
        # Spark reads nanoseconds only as numbers, under a property that `run_properties` sets.
        if type == "bigint" and stored.get(name.lower(), "").startswith("INT64 Timestamp"):
            frame = frame.withColumn(name, F.timestamp_seconds(F.floor(named(name).cast("decimal(20)") / 10**9)))
        # A column without any value has no type, and would pass for codes that are stored as numbers.
        elif stored.get(name.lower(), "").endswith(" Null"):
            frame = frame.withColumn(name, F.lit(None).cast("string"))
    return frame
