"""Reads and compares what local warehouses have published, without a JVM and without rxcohort's own reader."""

import importlib
import pkgutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable

import rxcohort.tables
from rxcohort.tables.table import Table

KEYS = {
    table.name: table.key
    for module in pkgutil.iter_modules(rxcohort.tables.__path__)
    for table in vars(importlib.import_module(f"rxcohort.tables.{module.name}")).values()
    if isinstance(table, Table)
}
#: Columns that say which files a run read.
PROVENANCE = {"source_path", "warehouse", "source_version", "files"}


def read(folder):
    table = DeltaTable(folder)
    schema = pa.schema(table.schema().to_arrow())
    return pa.concat_tables([schema.empty_table(), *(pq.read_table(file, schema=schema) for file in table.file_uris())])


def manifest(warehouse):
    return read(warehouse / "manifest").to_pandas().set_index(["table", "scope"]).sort_index()


def published(warehouse):
    """Every table by (name, scope), in the order of its key."""
    tables = {}
    for (name, scope), generation in manifest(warehouse)["generation"].items():
        rows, *amendment = (read(warehouse / part) for part in generation.split(","))
        if amendment:
            hidden, added = amendment
            rows = pa.concat_tables([rows.filter(~pc.field("person_id").isin(hidden["person_id"])), added])
        if name == "census":
            rows = _over_all_buckets(rows)
        plain = [field.name for field in rows.schema if not pa.types.is_nested(field.type)]
        rows = rows.sort_by([(column, "ascending") for column in KEYS[name] or plain if column != "bucket"])
        tables[name, scope] = rows.drop_columns(list(PROVENANCE & set(rows.column_names)))
    return tables


def _over_all_buckets(census):
    """Which rows share a bucket depends on the files."""
    counts = {"rows": "sum", "records": "sum", "text_ids": "sum", "first_day": "min", "last_day": "max"}
    keys = [name for name in census.column_names if name not in (*counts, "bucket")]
    return census.group_by(keys).aggregate([*counts.items()])


def differences(found, expected):
    """The tables and columns that differ: floats by more than 1e-9, and anything else at all."""
    return sorted(found.keys() ^ expected.keys()) + [
        (*name, column)
        for name in sorted(found.keys() & expected.keys())
        for column in expected[name].column_names
        if not _agree(found[name][column], expected[name][column])
    ]


def _agree(found, expected):
    if found.equals(expected):
        return True
    if found.type != expected.type or not found.is_null().equals(expected.is_null()):
        return False
    if pa.types.is_list(found.type):
        return all(_agree(part(found), part(expected)) for part in (pc.list_value_length, pc.list_flatten))
    return pa.types.is_floating(found.type) and np.allclose(found, expected, rtol=1e-9, atol=1e-9, equal_nan=True)
