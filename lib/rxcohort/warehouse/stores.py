"""The places where Delta tables are kept: a catalog schema, or a folder."""

import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import pandas as pd
import pyarrow as pa
from pyarrow import fs
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from rxcohort.catalog_names import name_parts, quoted
from rxcohort.locations import file_system, spark_path
from rxcohort.tables.table import Table

_BYTES_AN_ITEM = 32

Mode = Literal["error", "overwrite", "append"]
#: Makes a condition on rows from a function that names columns, with only the operators that Spark and Arrow share.
Condition = Callable[[Callable[[str], Any]], Any]

_NO_SUCH_TABLE = re.compile(r"\[(PATH_NOT_FOUND|TABLE_OR_VIEW_NOT_FOUND|DELTA_(PATH_DOES_NOT_EXIST|TABLE_NOT_FOUND))\]")


class Store(ABC):
    """Tables by name. A marker is a name that holds nothing."""

    #: Whether the driver reads a table without Spark.
    is_local = False

    def __init__(self, session: Callable[[], SparkSession], location: str) -> None:
        self._session, self.location = session, location

    @property
    def spark(self) -> SparkSession:
        return self._session()

    @abstractmethod
    def read(self, name: str) -> DataFrame: ...

    @abstractmethod
    def write(self, name: str, rows: DataFrame, mode: Mode = "error") -> None: ...

    @abstractmethod
    def drop(self, name: str) -> None: ...

    @abstractmethod
    def names(self) -> list[str]:
        """The names of the tables and markers."""

    @abstractmethod
    def add_marker(self, name: str) -> None: ...

    @abstractmethod
    def remove_marker(self, name: str) -> None: ...

    def has(self, name: str) -> bool:
        try:
            _ = self.read(name).schema  # Spark Connect looks for the table only now.
        except AnalysisException as error:
            if _NO_SUCH_TABLE.search(str(error)):
                return False
            raise
        return True

    def damaged(self, names: Collection[str]) -> set[str]:
        """The tables among `names` that a quick check finds missing or unreadable."""
        return {name for name in set(names) - set(self.names()) if not self.has(name)}

    def columns(self, name: str) -> list[str]:
        return self.read(name).columns

    def count(self, name: str) -> int:
        return int(self.read(name).count())  # Spark Connect 3.5 gives a NumPy integer.

    def collect(self, name: str) -> pd.DataFrame:
        rows = self.read(name).toPandas()
        rows.attrs.clear()  # Spark Connect leaves its metrics there, and PyArrow warns that it cannot keep them.
        return rows

    def select(self, name: str, values: Mapping[str, object]) -> pd.DataFrame:
        rows = self.read(name)
        for column, value in values.items():
            rows = rows.where(rows[column] == F.lit(value))
        return rows.toPandas()

    def count_by(self, name: str, keys: Sequence[str], conditions: Mapping[str, Condition]) -> pd.DataFrame:
        counts = (F.count_if(condition(F.col)).alias(label) for label, condition in conditions.items())
        return self.read(name).groupBy(*keys).agg(*counts).toPandas()

    def bytes(self, name: str) -> int:
        """About how much memory the blobs and arrays of a table would take."""
        rows = self.read(name)
        sizes = [F.length(column) for column, kind in rows.dtypes if kind == "binary"]
        sizes += [_BYTES_AN_ITEM * F.size(column) for column, kind in rows.dtypes if kind.startswith("array")]
        return int(sum(total or 0 for total in rows.agg(*map(F.sum, sizes)).collect()[0]))

    def load(self, name: str) -> pa.Table:
        return pa.Table.from_pandas(self.collect(name), to_arrow_schema(self.read(name).schema), preserve_index=False)

    def save(self, name: str, rows: pa.Table) -> None:
        """Write a new table, a batch at a time, since Spark limits what one task may be sent."""
        for batch in rows.to_batches() or [rows]:
            part = self.spark.createDataFrame(batch.to_pandas(), from_arrow_schema(rows.schema))
            self.write(name, part.coalesce(1), "append")

    def put(self, name: str, rows: pd.DataFrame, table: Table, mode: Mode = "error") -> None:
        self.write(name, self.spark.createDataFrame(rows[table.names], table.schema()).coalesce(1), mode)


class Schema(Store):
    def read(self, name: str) -> DataFrame:
        return self.spark.table(self._quoted(name))

    def write(self, name: str, rows: DataFrame, mode: Mode = "error") -> None:
        table = self._quoted(name)
        if mode != "overwrite":
            rows.write.saveAsTable(table, "delta", mode, mergeSchema="true")
        elif self.has(name):  # Delta 3.3.2 cannot replace a table on Spark 3.5.6 and later.
            rows.write.insertInto(table, overwrite=True)
        else:
            rows.write.saveAsTable(table, "delta")

    def drop(self, name: str) -> None:
        self.spark.sql(f"DROP TABLE IF EXISTS {self._quoted(name)}")

    def names(self) -> list[str]:
        return [row.tableName for row in self.spark.sql(f"SHOW TABLES IN {self._quoted()}").collect()]

    def add_marker(self, name: str) -> None:
        self.spark.sql(f"CREATE VIEW {self._quoted(name)} AS SELECT 1 AS one")

    def remove_marker(self, name: str) -> None:
        self.spark.sql(f"DROP VIEW IF EXISTS {self._quoted(name)}")

    def exists(self) -> bool:
        try:
            return self.spark.catalog.databaseExists(self._quoted())
        except AnalysisException:  # Spark's answer where there is no such catalog.
            return False

    def _quoted(self, *table: str) -> str:
        return quoted(*name_parts(self.location), *table)


class Folder(Store):
    def read(self, name: str) -> DataFrame:
        return self.spark.read.load(spark_path(self._path(name)), "delta")

    def write(self, name: str, rows: DataFrame, mode: Mode = "error") -> None:
        rows.write.save(spark_path(self._path(name)), "delta", mode, mergeSchema="true")

    def drop(self, name: str) -> None:
        system, path = file_system(self._path(name))
        with suppress(FileNotFoundError):
            system.delete_dir(path)

    def names(self) -> list[str]:
        system, path = file_system(self.location)
        return [found.base_name for found in system.get_file_info(fs.FileSelector(path, allow_not_found=True))]

    def add_marker(self, name: str) -> None:
        system, path = file_system(self._path(name))
        if isinstance(system, fs.LocalFileSystem):  # A mounted store has folders, and a bucket has none.
            system.create_dir(posixpath.dirname(path))
        system.open_output_stream(path).close()

    def remove_marker(self, name: str) -> None:
        system, path = file_system(self._path(name))
        with suppress(FileNotFoundError):
            system.delete_file(path)

    def _path(self, name: str) -> str:
        return f"{self.location}/{name}"
