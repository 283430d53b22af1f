"""The executor that runs a study on Spark."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from rxcohort.claims.blobs import collect_lists, to_blobs, to_lists
from rxcohort.cohorts.batches import empty_batch, map_batches, sum_by
from rxcohort.cohorts.rows import BatchFunction, Declared, Rows, as_batch


class SparkRows(Rows):
    """The rows of a DataFrame. Nothing runs until they are summed, collected or written."""

    def __init__(self, frame: DataFrame) -> None:
        self.frame = frame

    @cached_property
    def schema(self) -> pa.Schema:
        return to_lists(empty_batch(to_arrow_schema(self.frame.schema))).schema

    def select(self, *names: str) -> Self:
        return type(self)(self.frame.select(*names))

    def assign(self, name: str, text: str) -> Self:
        return type(self)(self.frame.withColumn(name, F.lit(text)))

    def join(self, other: Self) -> Self:
        return type(self)(self.frame.join(other.frame, "person_id", "inner"))

    def left_join(self, other: Self) -> Self:
        return type(self)(self.frame.join(other.frame, "person_id", "left"))

    def union(self, other: Self) -> Self:
        return type(self)(self.frame.unionByName(other.frame))

    def look_up(self, other: Rows, column: str, name: str) -> Self:
        assert isinstance(other, SparkRows)
        theirs = other.frame.select(F.col("person_id").cast("string").alias("id"), F.col(column).alias(name))
        return type(self)(self.frame.join(theirs, F.col("person_id").cast("string") == F.col("id"), "left").drop("id"))

    def map(self, function: BatchFunction, into: Declared) -> Self:
        schema = self._schema_of(into)
        return type(self)(map_batches(self.frame, lambda batch: as_batch(function(batch), schema), _stored(schema)))

    def map_groups(self, keys: Sequence[str], function: BatchFunction, into: Declared) -> Self:
        given, schema = to_arrow_schema(self.frame.schema), self._schema_of(into)

        # Spark 3.5 hands groups to pandas only.
        def apply(group: pd.DataFrame) -> pd.DataFrame:
            return to_blobs(as_batch(function(to_lists(as_batch(group, given))), schema)).to_pandas()

        return type(self)(self.frame.groupBy(*keys).applyInPandas(apply, _stored(schema)))

    def map_shared(self, key: str, function: BatchFunction, into: Declared, parts: int) -> Self:
        copies = self.frame.withColumn(key, F.explode(key)).repartition(parts, key)
        return type(self)(copies).map_groups([key], function, into)

    def sum_by(self, *keys: str, limit: int | None = None) -> pd.DataFrame:
        return sum_by(self.frame, *keys, limit=limit)

    def collect(self) -> pa.RecordBatch:
        return collect_lists(self.frame)


def _stored(schema: pa.Schema) -> str:
    """The columns as Spark holds them, with blobs in the place of long lists, as DDL."""
    fields = from_arrow_schema(to_blobs(empty_batch(schema)).schema)
    return ", ".join(f"`{field.name}` {field.dataType.simpleString()}" for field in fields)
