"""The driver's peak memory in the whole subgroups stage, for 100,000 users and for 10 million.

    python -m benchmarks.subgroups_memory

Each size runs in a new process. Spark is local, so its one JVM is the driver and the executors: it gets the same
1 GB heap both times. The larger table holds the smaller one's people 100 times over, under new ids.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import rxcohort
from benchmarks.planted_groups import planted_groups

BLOCK = 100_000


def write_table(folder: Path, people: int) -> None:
    folder.mkdir()
    features = planted_groups(0, BLOCK).features.astype("int8")
    for first in range(0, people, BLOCK):
        features.assign(person_id=first + np.arange(BLOCK)).to_parquet(folder / f"{first}.parquet", index=False)


def run_stage(folder: Path) -> None:
    conf = {
        "warehouse": folder / "warehouse",
        "source": {"path": folder},
        "spark": {"spark.driver.memory": "1g"},
        "subgroups": {"planted": {"table": folder / "users"}},
    }
    start = time.perf_counter()
    project = rxcohort.open(conf).run("subgroups")
    seconds, peak_kb = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assigned, k = project.table("clusters").count(), project.table("subgroups").count()
    print(f"{assigned:>12,}{k:>4}{peak_kb / 1024:>12,.0f}{seconds:>9.0f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("people", type=int, nargs="*", default=[BLOCK, 100 * BLOCK])
    print(f"{'assigned':>12}{'k':>4}{'Python MB':>12}{'seconds':>9}", flush=True)
    for people in parser.parse_args().people:
        with tempfile.TemporaryDirectory() as folder:
            write_table(Path(folder, "users"), people)
            process = multiprocessing.get_context("spawn").Process(target=run_stage, args=[Path(folder)])
            process.start()
            process.join()
