"""Compares a further study, and a variant of its follow-up, with the last release's, and their hazard ratios.

python -m benchmarks.study_against_release [--people 200000] [--rounds 1] [--keep FOLDER]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.released import released_environment
from rxcohort.session import spark_session
from rxcohort.simulator import simulate

SEED = 9300
#: Brings a warehouse as far as the embeddings.
PREPARE = """
import sys, yaml, rxcohort
conf = yaml.safe_load(open("conf.yaml"))
del conf["about"]  # The release has no such setting.
rxcohort.open(conf | {"warehouse": sys.argv[1]}).run("train")
"""
#: In one new JVM and a copy of that warehouse, adds one study after another, and prints what each run took.
MEASURE = """
import json, shutil, sys, tempfile, time, yaml, rxcohort
from rxcohort.session import spark_session

conf, studies = yaml.safe_load(open("conf.yaml")), {}
del conf["about"]
(usual,) = conf["studies"].values()
with spark_session({}) as spark, tempfile.TemporaryDirectory() as scratch:
    warehouse = shutil.copytree(sys.argv[1], f"{scratch}/warehouse")

    def run(case, name, **changes):
        studies[name] = usual | changes
        spark.sparkContext.setJobGroup(group := f"{case} {name}", "")
        began = time.perf_counter()
        project = rxcohort.open(conf | {"warehouse": warehouse, "studies": studies}, spark).run("study")
        seconds, jobs = time.perf_counter() - began, spark.sparkContext.statusTracker().getJobIdsForGroup(group)
        print(json.dumps([case, seconds, len(jobs)]))
        return project

    run("first study in a new JVM", "first")
    for drug in "sertraline", "fluoxetine":
        run("further study", drug, target=drug)
        run("variant beside it", f"{drug}_variant", target=drug, grace_days=90)
        project = run("its follow-up edited", drug, target=drug, grace_days=60)
    project.table("estimates").toPandas().to_parquet(f"{sys.argv[1]}_estimates.parquet")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder in which claims and warehouses are kept for the next time")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch, str(options.people)).resolve()
        if not folder.exists():
            with spark_session({}) as spark:
                simulate(spark, options.people, SEED, folder)
        environments = {"release": released_environment(folder), "present": dict(os.environ)}

        def output(program: str, code: str) -> list[str]:
            command = [sys.executable, "-c", program, f"{code}_warehouse"]
            return subprocess.check_output(command, env=environments[code], cwd=folder, text=True).splitlines()

        for code in environments:
            output(PREPARE, code)
        for code in [*environments] * options.rounds:
            rows += [(code, *json.loads(line)) for line in output(MEASURE, code)]
        key = ["study", "method", "follow_up", "outcome"]
        then, now = (pd.read_parquet(folder / f"{c}_warehouse_estimates.parquet").set_index(key) for c in environments)
    table = pd.DataFrame(rows, columns=["code", "case", "seconds", "Spark jobs"])
    table = table.pivot_table(index="case", columns="code", sort=False)
    table["times as fast"] = table["seconds", "release"] / table["seconds", "present"]
    print(table.round(2))
    difference = (now["hazard_ratio"] / then["hazard_ratio"] - 1).abs().groupby("method").max()
    print(f"\nThe largest relative difference among {len(now):,} hazard ratios:\n{difference.to_string()}")


if __name__ == "__main__":
    main()
