"""Refuses a location that the executors cannot see, that ends with the cluster, or that escapes Unity Catalog."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

import pyarrow as pa
from pyspark.sql import SparkSession

from rxcohort.errors import UserError
from rxcohort.locations import is_on_disk, on_databricks, spark_path, why_failed
from rxcohort.session import LazySession, is_connect, is_local

#: Spark cannot be asked for a task on each executor, but spreads this many over them.
_LOOKING_TASKS = 32
_SHARED_PLACES = "a catalog.schema, a cloud URI, or a folder that every machine mounts at the same path"


def require_shared(spark: SparkSession, locations: Iterable[str]) -> None:
    """Refuse a file or folder on this machine's disk that the executors do not have at the same path."""
    if unseen := _unseen(spark, [location for location in locations if is_on_disk(location)]):
        raise UserError(f"Spark's executors cannot see {unseen[0]}. Use {_SHARED_PLACES}.")


@contextmanager
def safe_warehouse(spark: LazySession, location: str) -> Iterator[None]:
    """Refuse a warehouse that is not one lasting place to both Python and Spark."""
    require_safe_output(spark, location, has_people=True)
    with spark.before_use(partial(_require_same_folder, location)) if is_on_disk(location) else nullcontext():
        yield


def _require_same_folder(location: str, spark: SparkSession) -> None:
    if not is_local(spark) and not _shares_folder(spark, Path(location)):
        raise UserError(f"The warehouse {location} is on a disk that Spark's executors lack. Use {_SHARED_PLACES}.")
    # Unlike spark.conf, SET also knows Hadoop's own files of properties.
    default = spark.sql("SET fs.defaultFS").collect()[0]["value"]
    if not default.startswith("file:"):
        raise UserError(
            f"The warehouse {location} is on this machine's disk to Python, but Spark takes a path to be on {default}. "
            "Use a catalog.schema or a full URI. On EMR use S3, since HDFS and the disks end with the cluster."
        )


def require_safe_output(spark: LazySession, location: str, has_people: bool) -> None:
    """Refuse a folder that ends with the cluster and, for patient-level rows, one that escapes Unity Catalog."""
    path = spark_path(location)
    if not on_databricks():
        if path.startswith("dbfs:"):
            raise UserError(f"Python can reach {location} only on Databricks itself. Use another location.")
        if is_on_disk(location) and not spark.is_deferred and _driver_is_a_container(spark()):
            raise UserError(f"{location} is on the driver's disk, which ends with this job. Use a cloud URI.")
    elif has_people and path.startswith(("file:", "dbfs:")) and not path.startswith("dbfs:/Volumes/"):
        raise UserError(
            f"{location} is outside Unity Catalog, and would hold patient-level rows. "
            "Use a folder under /Volumes/ or, for a warehouse, a catalog.schema."
        )
    elif is_on_disk(location) and not location.startswith("/Workspace/"):
        raise UserError(
            f"{location} is on the driver's disk, which ends with the cluster. Use a folder under /Volumes/."
        )


def _driver_is_a_container(spark: SparkSession) -> bool:
    if is_connect(spark):
        return False
    master, mode = spark.conf.get("spark.master"), spark.conf.get("spark.submit.deployMode", None)
    return master == "custom:emr-serverless" or (master == "yarn" and mode == "cluster")


def _shares_folder(spark: SparkSession, folder: Path) -> bool:
    """Whether the executors see a new file in `folder`, or in the nearest folder above it that exists."""
    try:
        nearest = next(each for each in (folder, *folder.parents) if each.exists())
        with NamedTemporaryFile(prefix=".rxcohort-", dir=nearest) as file:
            return not _unseen(spark, [file.name])
    except ConnectionError:  # Spark's.
        raise
    except OSError as error:
        raise UserError(f"Cannot write to the warehouse {folder}: {why_failed(error)}. Use {_SHARED_PLACES}.") from None


def _unseen(spark: SparkSession, paths: list[str]) -> list[str]:
    """The `paths` that some executor cannot see."""
    if not paths or is_local(spark):
        return []

    def look(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for _ in batches:  # Spark replaces a Python worker that leaves its input unread, which takes a second.
            missing = [path for path in paths if not os.access(path, os.F_OK)]
            yield pa.record_batch([pa.array(missing, pa.string())], ["path"])

    tasks = spark.range(_LOOKING_TASKS, numPartitions=_LOOKING_TASKS)
    return sorted({row["path"] for row in tasks.mapInArrow(look, "path string").collect()})
