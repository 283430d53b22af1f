"""The operations that a study is written in. `SparkRows` runs them on Spark, and `LocalRows` in this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import pandas as pd
import pyarrow as pa

from rxcohort.tables.arrow import arrow_type
from rxcohort.tables.table import Table, with_id_type

#: Columns by name. Those that the result is not declared with are ignored.
Columns: TypeAlias = pa.RecordBatch | pd.DataFrame | Mapping[str, Any]
#: Gives the result's rows for some rows. It is never given an empty batch.
BatchFunction = Callable[[pa.RecordBatch], Columns]
#: A result's columns: a table's, a schema, or each name with its type as Spark spells it.
Declared: TypeAlias = Table | pa.Schema | Mapping[str, str]


class Rows(ABC):
    """Rows in no order, of which there may be too many for one machine."""

    @property
    @abstractmethod
    def schema(self) -> pa.Schema:
        """The columns as a `BatchFunction` sees them."""

    @abstractmethod
    def select(self, *names: str) -> Self:
        """The same rows with fewer columns."""

    @abstractmethod
    def assign(self, name: str, text: str) -> Self:
        """The same rows with a column that is `text` in all of them, in the place of any column of that name."""

    @abstractmethod
    def join(self, other: Self) -> Self:
        """The columns of both, side by side. Both must have one row for each `person_id` of the same people."""

    @abstractmethod
    def left_join(self, other: Self) -> Self:
        """The same rows with the further columns of `other`, which are null for the people whom it lacks."""

    @abstractmethod
    def union(self, other: Self) -> Self:
        """The rows of both, which must have the same columns."""

    @abstractmethod
    def look_up(self, other: "Rows", column: str, name: str) -> Self:
        """The same rows with each person's `column` of `other` as `name`; null for those whom it lacks."""

    @abstractmethod
    def map(self, function: BatchFunction, into: Declared) -> Self:
        """The results of `function` for batches of bounded size."""

    @abstractmethod
    def map_groups(self, keys: Sequence[str], function: BatchFunction, into: Declared) -> Self:
        """The results of `function` for each group of rows that agree on `keys`. The caller bounds the groups."""

    @abstractmethod
    def map_shared(self, key: str, function: BatchFunction, into: Declared, parts: int) -> Self:
        """As `map_groups`, but a row is in each group that its list `key` holds. The groups run in so many `parts`."""

    @abstractmethod
    def sum_by(self, *keys: str, limit: int | None = None) -> pd.DataFrame:
        """The totals of all other columns, on the driver, in the order of `keys`; at most `limit` rows of them."""

    @abstractmethod
    def collect(self) -> pa.RecordBatch:
        """All the rows, on the driver. The caller bounds their number."""

    def _schema_of(self, result: Declared) -> pa.Schema:
        if isinstance(result, pa.Schema):
            return result
        types = {c.name: c.type for c in result.columns} if isinstance(result, Table) else result
        has_integer_ids = "person_id" in self.schema.names and pa.types.is_integer(self.schema.field("person_id").type)
        id_type = "bigint" if has_integer_ids else "string"
        return pa.schema({name: arrow_type(with_id_type(kind, id_type)) for name, kind in types.items()})


def as_batch(columns: Columns, schema: pa.Schema) -> pa.RecordBatch:
    """The columns that `schema` names, in its order and of its types."""
    arrays = [
        column.cast(field.type) if isinstance(column := columns[field.name], pa.Array) else pa.array(column, field.type)
        for field in schema
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
