"""Times refreshes of timelines and counts that each touch 2% of the people, against building them whole.

python -m benchmarks.refresh [--people 1000000] [--data FOLDER]
"""

import argparse
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from benchmarks.results import store_times
from rxcohort.claims.code_counts import count_codes
from rxcohort.session import run_properties, spark_session
from rxcohort.settings import load_settings
from rxcohort.simulator import simulate
from rxcohort.stages.plan import plan
from rxcohort.stages.refresh import refresh
from rxcohort.stages.runner import run_steps
from rxcohort.stages.step import Workspace
from rxcohort.tables.claims import CODES, TIMELINES
from rxcohort.tables.refresh import CHANGES
from rxcohort.warehouse import Warehouse

COUNTING = ["skipgrams", "disproportionality"]
ONE_IN = 50


class Events:
    """The events of a simulation, and what may happen to them."""

    def __init__(self, spark: SparkSession, folder: Path, people: int) -> None:
        self._spark, self._folder, self._first = spark, folder, min(folder.glob("part-*"))
        self._table = f"delta.`{folder}`"
        late = spark.read.parquet(str(folder)).where(F.col("person_id") % ONE_IN == 0)
        #: One person in 50 has a quarter of their claims again, a month earlier.
        self._late = late.where(F.pmod(F.xxhash64("date", "code"), 4) == 0).withColumn("date", F.date_sub("date", 30))
        #: The first 2% of the people, who are all in the first file, have their diagnoses withdrawn.
        self._corrected = people // ONE_IN

    def add_file(self) -> None:
        pq.write_table(self._late.toArrow(), self._folder / "late.parquet")

    def replace_added_file(self) -> None:
        self._rewrite(self._folder / "late.parquet", pc.field("kind") != "diagnosis")

    def replace_first_file(self) -> None:
        self._rewrite(self._first, (pc.field("kind") != "diagnosis") | (pc.field("person_id") >= self._corrected))

    def convert(self) -> None:
        self._spark.sql(f"CONVERT TO DELTA parquet.`{self._folder}` NO STATISTICS")
        self._spark.sql(f"ALTER TABLE {self._table} SET TBLPROPERTIES (delta.enableChangeDataFeed = true)")

    def append(self) -> None:
        self._late.coalesce(1).write.save(str(self._folder), "delta", "append")

    def delete(self) -> None:
        self._spark.sql(f"DELETE FROM {self._table} WHERE kind = 'diagnosis' AND person_id < {self._corrected}")

    def _rewrite(self, file: Path, kept: pc.Expression) -> None:
        rows = pq.read_table(file).filter(kept)
        file.unlink()  # It may be a link to the simulation's own.
        file.with_name(f".{file.name}.crc").unlink(missing_ok=True)
        pq.write_table(rows, file, compression="zstd")


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def timings(spark: SparkSession, data: Path, people: int, is_delta: bool) -> Iterator[tuple[str, float, str, float]]:
    """A task and its seconds, then those of what it is compared with. `data` is left as it is."""
    with tempfile.TemporaryDirectory(dir=data.parent) as scratch:
        folder = shutil.copytree(data, Path(scratch, "data"), copy_function=os.link)
        settings, events = load_settings(folder / "conf.yaml"), Events(spark, folder / "events.parquet", people)
        warehouse = Warehouse(spark, settings.warehouse)
        if is_delta:
            events.convert()
            changes = {"an append to a Delta table": events.append, "a delete from a Delta table": events.delete}
        else:
            changes = {
                "a new file": events.add_file,
                "a replaced file": events.replace_added_file,
                "a replaced file of an eighth of the claims": events.replace_first_file,
            }
        whole = timed(partial(run_steps, warehouse, plan(settings), COUNTING))
        shutil.copytree(settings.warehouse, folder / "rebuilt", copy_function=os.link)
        rebuilt = Workspace(Warehouse(spark, str(folder / "rebuilt")), warehouse.entries())
        for name, change in changes.items():
            change()
            took = timed(partial(refresh, warehouse, settings, COUNTING, accept_shrinkage=True))
            refreshed = Workspace(warehouse, warehouse.entries())
            touched = refreshed.read(CHANGES).where("sign = 1").count()
            assert 0.9 <= touched * ONE_IN / people <= 1, touched
            yield f"refresh 2% of {people:,} people from {name}", took, "a rebuild", whole
        if not is_delta:
            scans = [timed(partial(scan, space)) for space in (refreshed, rebuilt) * 2]
            yield (
                f"scan {people:,} timelines after three refreshes",
                min(scans[::2]),
                "after a rebuild",
                min(scans[1::2]),
            )


def scan(space: Workspace) -> None:
    count_codes(space.read(TIMELINES), space.count(CODES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=1_000_000)
    parser.add_argument("--data", type=Path, help="a simulation of so many people with the seed 29, to use again")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, spark_session({}) as spark, run_properties(spark):
        few = simulate(spark, 5_000, 29, Path(scratch, "few")).parent
        for is_delta in True, False:  # Warms the JVM.
            list(timings(spark, few, 5_000, is_delta))
        data = given.data or simulate(spark, given.people, 29, Path(scratch, "data")).parent
        for is_delta in False, True:
            for task, took, peer, theirs in timings(spark, data.resolve(), given.people, is_delta):
                print(f"{task}: {took:.1f} s against {theirs:.1f} s, {theirs / took:.2f}x", flush=True)
                store_times("refresh", task, took, {peer: theirs})


if __name__ == "__main__":
    main()
