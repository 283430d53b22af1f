"""A folder of the one machine that Spark runs on.

It holds the same Delta tables as any other, but delta-rs keeps their logs: a commit takes it 10 ms, and Spark a second.
"""

import json
from collections.abc import Collection, Mapping, Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from deltalake import DeltaTable, convert_to_deltalake, write_deltalake
from deltalake.exceptions import DeltaError
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from rxcohort.locations import spark_path, without_wildcards
from rxcohort.tables.arrow import arrow_type
from rxcohort.tables.table import Table
from rxcohort.warehouse.stores import Condition, Folder, Mode


class LocalFolder(Folder):
    is_local = True

    def read(self, name: str) -> DataFrame:
        table = DeltaTable(self._path(name))
        schema = StructType.fromJson(json.loads(table.schema().to_json()))
        self.count(name)  # A damaged file fails here, and not deep inside a Spark job.
        if files := [without_wildcards(spark_path(file)) for file in sorted(table.file_uris())]:
            return self.spark.read.schema(schema).parquet(*files)
        return self.spark.createDataFrame([], schema)

    def write(self, name: str, rows: DataFrame, mode: Mode = "error") -> None:
        rows.write.parquet(spark_path(self._path(name)), mode)
        convert_to_deltalake(self._path(name), collect_stats=False)

    def has(self, name: str) -> bool:
        return name in self.names() and DeltaTable.is_deltatable(self._path(name))

    def damaged(self, names: Collection[str]) -> set[str]:
        return {name for name in names if not self._is_whole(name)}

    def columns(self, name: str) -> list[str]:
        return [field.name for field in DeltaTable(self._path(name)).schema().fields]

    def count(self, name: str) -> int:
        return sum(pq.read_metadata(file).num_rows for file in DeltaTable(self._path(name)).file_uris())

    def bytes(self, name: str) -> int:
        files = map(pq.read_metadata, DeltaTable(self._path(name)).file_uris())
        return sum(file.row_group(group).total_byte_size for file in files for group in range(file.num_row_groups))

    def collect(self, name: str) -> pd.DataFrame:
        return self.load(name).to_pandas()

    def select(self, name: str, values: Mapping[str, object]) -> pd.DataFrame:
        wanted = pq.filters_to_expression([(column, "=", value) for column, value in values.items()])
        return self._dataset(name).to_table(filter=wanted).to_pandas()

    def count_by(self, name: str, keys: Sequence[str], conditions: Mapping[str, Condition]) -> pd.DataFrame:
        def sums(rows: pd.DataFrame) -> pd.DataFrame:
            return rows.groupby([*keys], dropna=False, as_index=False).sum()

        flags = {label: condition(ds.field).cast(pa.int64()) for label, condition in conditions.items()}
        scan = self._dataset(name).scanner(columns={key: ds.field(key) for key in keys} | flags)
        parts = [sums(batch.to_pandas()) for batch in scan.to_batches()] or [scan.head(0).to_pandas()]
        return sums(pd.concat(parts)).astype(dict.fromkeys(conditions, "int64"))

    def load(self, name: str) -> pa.Table:
        return self._dataset(name).to_table()

    def save(self, name: str, rows: pa.Table) -> None:
        write_deltalake(self._path(name), rows)

    def put(self, name: str, rows: pd.DataFrame, table: Table, mode: Mode = "error") -> None:
        columns = {column.name: _as_arrow(rows[column.name], arrow_type(column.type)) for column in table.columns}
        write_deltalake(
            self._path(name), pa.table(columns), mode=mode, schema_mode=None if mode == "error" else "merge"
        )

    def _dataset(self, name: str) -> ds.Dataset:
        table = DeltaTable(self._path(name))
        return ds.dataset(table.file_uris(), pa.schema(table.schema().to_arrow()))

    def _is_whole(self, name: str) -> bool:
        try:
            self.count(name)
        except (DeltaError, OSError, pa.ArrowInvalid):
            return False
        return True


def _as_arrow(values: pd.Series, type_: pa.DataType) -> pa.Array:
    return pa.nulls(len(values), type_) if values.isna().all() else pa.array(values).cast(type_)
