"""Asks Spark which tables a schema has, and whether one has changed. Only Spark may have access to their files."""

import uuid
from contextlib import suppress
from urllib.parse import unquote

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import Row, SparkSession

from rxcohort.catalog_names import name_parts, quoted
from rxcohort.errors import UserError
from rxcohort.locations import without_wildcards


def table_names(spark: SparkSession, schema: str) -> list[str]:
    try:
        rows = spark.sql(f"SHOW TABLES IN {quoted(*name_parts(schema))}").collect()
    except AnalysisException:
        raise UserError(f"{schema} is neither a folder nor a schema that can be read.") from None
    return sorted(row.tableName for row in rows if not row.isTemporary)


def table_state(spark: SparkSession, table: str) -> object:
    """A value that changes whenever the quoted `table` does. Where nothing tells, it is new at every call."""
    facts = {row[0]: row[1] for row in spark.sql(f"DESCRIBE EXTENDED {table}").collect()}
    state: list = []
    # A materialized view may be stored as Delta, but has no history to describe.
    if "VIEW" not in facts.get("Type", ""):
        with suppress(PySparkException):  # The right to read a table is not the right to its history or its files.
            is_delta = facts.get("Provider", "").lower() == "delta"
            state = _last_commit(spark, table) if is_delta else _files(spark, table)
    return state or uuid.uuid4()


def _last_commit(spark: SparkSession, table: str) -> list[tuple]:
    history = spark.sql(f"DESCRIBE HISTORY {table} LIMIT 1")
    return [tuple(row) for row in history.select("version", "timestamp").collect()]


def _files(spark: SparkSession, table: str) -> list[Row]:
    """The path, size and time of each file of a table. A foreign table has none, and a shared one none to look at."""
    files = [without_wildcards(unquote(file)) for file in spark.table(table).inputFiles()]
    if not files or files[0].startswith("delta-sharing"):
        return []
    found = spark.read.load(files, "binaryFile")
    return sorted(found.selectExpr("path", "length", "unix_micros(modificationTime) AS modified").collect())
