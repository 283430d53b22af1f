"""Finds the rows that a Delta table has gained and lost since an earlier commit, from its log or its change feed."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from rxcohort.catalog_names import quoted
from rxcohort.claims.intake.files.listing import File, Part, Version, file_at
from rxcohort.claims.intake.files.parquet import named
from rxcohort.locations import spark_path, without_wildcards

#: These operations only add and remove rows. After any other, earlier rows may read differently.
_ROW_OPERATIONS = {
    *("WRITE", "STREAMING UPDATE", "COPY INTO", "MERGE", "UPDATE", "DELETE"),
    *("OPTIMIZE", "VACUUM START", "VACUUM END"),
}
#: If a larger share of a table was removed or rewritten, reading all of it is as quick.
_MOST_REMOVED = 0.25


class RowChanges(NamedTuple):
    """A row that was rewritten, or came and went, is in both. `removed` is None if no row was."""

    added: DataFrame
    removed: DataFrame | None


def row_changes(spark: SparkSession, table: Part, then: Version, now: Version) -> RowChanges | None:
    """The rows gained and lost from `then` to `now`. None if the history does not say, or the table was replaced."""
    if then.commit is None or now.commit is None or now.commit <= then.commit:
        return None
    find = _in_folder if table.format == "delta" else _in_catalog
    with suppress(PySparkException):  # The feed is off, or its history is gone or forbidden.
        found = find(spark, table, then, range(then.commit + 1, now.commit + 1))
        if found is None or found.removed is None:
            return found
        if not (removed := found.removed.count()):
            return found._replace(removed=None)
        if removed <= _MOST_REMOVED * table.read(spark).count():
            return found
    return None


def _in_catalog(spark: SparkSession, table: Part, then: Version, commits: range) -> RowChanges | None:
    history = spark.sql(f"DESCRIBE HISTORY {table.location} LIMIT {len(commits) + 1}")
    *later, earlier = history.select("version", "timestamp", "operation").collect()
    if table.version_at([earlier[:2]]) != then or any(row.operation not in _ROW_OPERATIONS for row in later):
        return None
    if table.read(spark, versionAsOf=commits.start - 1).schema != table.read(spark).schema:
        return None
    return _from_feed(spark, table, commits)


def _in_folder(spark: SparkSession, table: Part, then: Version, commits: range) -> RowChanges | None:
    earlier, *later = (file_at(f"{table.location}/_delta_log/{n:020}.json") for n in (commits.start - 1, *commits))
    if earlier is None or table.version_at((earlier,)) != then:
        return None
    actions: dict[str, list[dict]] = {"add": [], "remove": [], "cdc": []}
    for file in later:
        commit = _actions(file) if file else {}
        if "metaData" in commit or commit.get("commitInfo", [{}])[0].get("operation") not in _ROW_OPERATIONS:
            return None
        for kind, found in actions.items():
            found += [action for action in commit.get(kind, ()) if action.get("dataChange", True) or kind == "cdc"]
    if not actions["cdc"] and not _maps_columns(spark, table):
        added, removed = (_plain_files(table, actions[kind]) for kind in ("add", "remove"))
        if added is not None and removed is not None:
            return RowChanges(_read(spark, table, added), _read(spark, table, removed) if removed else None)
    return _from_feed(spark, table, commits)


def _from_feed(spark: SparkSession, table: Part, commits: range) -> RowChanges:
    feed = table.read(spark, readChangeFeed=True, startingVersion=commits[0], endingVersion=commits[-1])
    is_added = F.col("_change_type").isin("insert", "update_postimage")
    columns = [named(name) for name in table.read(spark).columns]
    return RowChanges(feed.where(is_added).select(columns), feed.where(~is_added).select(columns))


def _actions(commit: File) -> dict[str, list[dict]]:
    """The actions of one file of the log, by kind."""
    actions: dict[str, list[dict]] = {}
    with commit.open() as opened:
        for line in opened.read().splitlines():
            for kind, action in json.loads(line.strip() or "{}").items():
                actions.setdefault(kind, []).append(action)
    return actions


def _maps_columns(spark: SparkSession, table: Part) -> bool:
    """Whether its files may know a column by another name than the table does."""
    properties = spark.sql(f"SHOW TBLPROPERTIES {quoted('delta', spark_path(table.location))}").collect()
    return any(key.lower() == "delta.columnmapping.mode" and value.lower() != "none" for key, value in properties)


def _plain_files(table: Part, actions: Sequence[dict]) -> list[File] | None:
    """The files that `actions` name, if all are still there and are read right without the log."""
    files = []
    for action in actions:
        file = file_at(f"{table.location}/{unquote(action['path'])}")
        if file is None or action.get("deletionVector") or table.partition(file) != action.get("partitionValues"):
            return None
        files.append(file)
    return files if len(set(files)) == len(files) else None


def _read(spark: SparkSession, table: Part, files: Sequence[File]) -> DataFrame:
    whole = table.read(spark)
    if not files:
        return whole.limit(0)
    reader = spark.read.schema(whole.schema).option("basePath", spark_path(table.location))
    return reader.parquet(*(without_wildcards(spark_path(file.location)) for file in files))
