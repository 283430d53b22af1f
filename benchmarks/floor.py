"""The floor: a bare Spark read, shuffle by person and Delta write of a simulated source.

python -m benchmarks.floor CONF
"""

import logging
import sys
import tempfile
from pathlib import Path

from pyspark.sql import SparkSession

import rxcohort
from rxcohort.session import spark_session
from rxcohort.stages.progress import progress
from rxcohort.warehouse.local_folder import LocalFolder

TABLES = ("persons", "coverage", "events")


def floor(spark: SparkSession, source: Path, out: Path) -> None:
    folder = LocalFolder(lambda: spark, str(out))  # It writes Delta as a local warehouse does.
    for table in TABLES:
        folder.write(table, spark.read.parquet(str(source / f"{table}.parquet")).repartition("person_id"))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    settings = rxcohort.open(sys.argv[1]).settings
    source = Path(settings.source.path)
    with (
        spark_session(settings.spark) as spark,
        tempfile.TemporaryDirectory(dir=source.parent) as out,
        progress("floor"),
    ):
        floor(spark, source, Path(out))
