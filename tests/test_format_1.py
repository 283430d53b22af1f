"""A warehouse as version 0.1.0 wrote it: one digest a step, five columns in `runs`, and every commit made by Spark."""

import pandas as pd

import rxcohort
from rxcohort.stages.runner import run_steps
from rxcohort.stages.step import Step
from rxcohort.tables.claims import QUALITY
from rxcohort.warehouse import Warehouse

OLD = "quality__" + "0" * 32
TABLES = {
    "manifest": (
        "format_version int, table string, scope string, generation string, step string, fingerprint string",
        (1, "quality", "", OLD, "ingest", "f" * 64),
    ),
    "runs": (
        "run string, stage string, scope string, status string, seconds double",
        ("0", "ingest", "", "published", 1.0),
    ),
    OLD: ("source string, check string, rows bigint", ("events", "read", 7)),
}


def test_it_opens_and_takes_new_runs(spark, tmp_path):
    for name, (schema, row) in TABLES.items():
        spark.createDataFrame([row], schema).write.save(str(tmp_path / name), "delta")
    project = rxcohort.open({"warehouse": tmp_path, "source": {"path": tmp_path / "gone"}}, spark)
    assert project.table("quality").collect() == [("events", "read", 7)]
    assert project.table("runs").select("stage", "command").collect() == [("ingest", None)]

    rows = pd.DataFrame({"source": ["events"], "check": "read", "rows": 8})
    ingest = Step("ingest", "ingest", lambda space: space.write(QUALITY, rows))
    run_steps(Warehouse(spark, str(tmp_path)), [ingest], ["ingest"])
    assert project.table("quality").collect() == [("events", "read", 8)]
    runs = spark.read.load(str(tmp_path / "runs"), "delta").orderBy("run")
    assert runs.select("status", "command").collect() == [("published", None), ("published", "run")]
