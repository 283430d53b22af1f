"""Warehouses of format 1, with every commit made by Spark. Version 0.1.0 had one digest a step and a short `runs`."""

from datetime import date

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


def test_its_arrays_and_its_stored_disproportionality_are_read_as_they_are(spark, tmp_path):
    arrays = "days array<int>, codes array<int>, supplies array<smallint>, care array<smallint>"
    tables = {
        "timelines": (f"person_id bigint, {arrays}", (7, [1], [0], [30], [2])),
        "codes": ("code_id int, kind string, code string, system string", (0, "drug", "a", "local")),
        "history_counts": ("part int, code_id int, labels array<int>, counts array<bigint>", (0, 0, [0], [5])),
        "disproportionality": ("drug string, rrr double", ("a", 1.5)),
    }
    for name, (schema, row) in tables.items():
        spark.createDataFrame([row], schema).write.save(str(tmp_path / name), "delta")
    entries = [(1, name, "", name, "ingest", "f") for name in tables]
    spark.createDataFrame(entries, TABLES["manifest"][0]).write.save(str(tmp_path / "manifest"), "delta")
    project = rxcohort.open({"warehouse": tmp_path, "source": {"path": tmp_path / "gone"}}, spark)
    assert {name: project.table(name).head() for name in tables} == {name: row for name, (_, row) in tables.items()}
    assert project.table("events").collect() == [(7, date(1970, 1, 2), "drug", "a", "local", 30, "outpatient", False)]
