"""What needs no Spark on a local warehouse. Each command is a new process that has no Java to start."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import rxcohort
from rxcohort.claims.views import cut_coverage, cut_coverage_in_memory
from rxcohort.export import export_tables
from rxcohort.session import LazySession
from rxcohort.warehouse.local_folder import LocalFolder
from rxcohort.warehouse.stores import Folder

SLOW_IMPORTS = {"sklearn", "tensorflow", "matplotlib", "scipy.stats", "scipy.optimize", "scipy.interpolate"}


def without_java(*arguments):
    clusterless = {name: value for name, value in os.environ.items() if not name.startswith(("SPARK_", "PYSPARK_"))}
    environment = clusterless | {"JAVA_HOME": "/no/such/folder"}
    return subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)


def test_planning_imports_no_slow_library():
    done = without_java("-c", "import sys, rxcohort.api.workflow, rxcohort.cli.summary; print(*sys.modules)")
    assert "rxcohort.stages.plan" in done.stdout and SLOW_IMPORTS.isdisjoint(done.stdout.split())


def test_the_version_of_an_omop_source_needs_no_spark(tmp_path):
    for name in "person", "observation_period", "drug_exposure", "concept", "concept_ancestor":
        (tmp_path / f"{name}.csv").write_text("person_id\n1\n")
    (tmp_path / "condition_occurrence.csv").write_text("person_id,VISIT_OCCURRENCE_ID\n1,1\n")
    pq.write_table(pa.table({"person_id": [1], "Visit_Start_Date": ["2020"]}), tmp_path / "visit_occurrence.parquet")
    script = f"""
from rxcohort.claims.intake.source import Source
from rxcohort.session import LazySession
from rxcohort.settings.source import SourceSettings
source = Source(LazySession(), SourceSettings(layout="omop", path={str(tmp_path)!r}))
assert source.version()
print(*(table.label for table in source.layout.tables if table.mapping.join), source.labels[-1])
"""
    assert without_java("-c", script).stdout.split() == ["condition_occurrence", "visit_occurrence"]


@pytest.mark.parametrize(
    ("properties", "variable", "is_deferred"),
    [
        ({}, "HOST", True),
        ({"spark.master": "local[2]"}, "HOST", True),
        ({"spark.master": "yarn"}, "HOST", False),
        ({"spark.remote": "sc://localhost"}, "HOST", False),
        ({}, "PYSPARK_GATEWAY_PORT", False),
        ({}, "SPARK_CONF_DIR", False),
    ],
)
def test_only_a_local_session_is_deferred(monkeypatch, properties, variable, is_deferred):
    monkeypatch.setattr("rxcohort.session.running_session", lambda: None)
    monkeypatch.setattr(os, "environ", {variable: "1"})
    assert LazySession(properties=properties).is_deferred == is_deferred


def test_a_check_of_a_deferred_session_is_made_before_each_use_until_it_passes(monkeypatch):
    monkeypatch.setattr("rxcohort.session.running_session", lambda: None)
    monkeypatch.setattr("rxcohort.session.start_session", lambda _: "session")
    monkeypatch.setattr(os, "environ", {})
    spark, seen = LazySession(), []

    def check(session):
        seen.append(session)
        if len(seen) == 1:
            raise rxcohort.UserError("refused")

    with spark.before_use(seen.append):
        pass
    with spark.before_use(check):
        assert not seen
        with pytest.raises(rxcohort.UserError, match="refused"):
            spark()
        assert spark() == spark() == "session"
    assert seen == ["session"] * 2


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_the_driver_exports_the_file_that_spark_does(spark, tmp_path, format):
    numbers = [0.0, -0.0, 1.0, -0.25, 0.1, 0.001, 1.5e-4, 9999999.0, 1e7, -1.25e7, np.nan, np.inf, -np.inf, None]
    rows = pa.table(
        {
            "text": ["=1+1", None, 'a,"b"'],
            "day": pa.array([0, None, 20_000], pa.date32()),
            "ratio": [np.nan, None, 1e-9],
            "floats": pa.array([numbers, None, []], pa.list_(pa.float32())),
            "doubles": [[], numbers, None],
            "ids": [[1, None], [], [2**60]],
            "names": [None, ['é "a"\\\n', None], [""]],
        }
    )
    pq.write_table(rows, stored := tmp_path / "stored.parquet")
    files = [
        export_tables(["rows"], lambda _, each=each: each, str(tmp_path / name), format, lambda *_: None)[0]
        for name, each in [("driver", rows), ("spark", spark.read.parquet(str(stored)))]
    ]
    assert files[0].read_bytes() == files[1].read_bytes()


def test_the_driver_counts_as_spark_does(spark, tmp_path):
    rows = pa.table({"key": ["a", "a", None, "b"], "label": ["x", None, "y", None], "size": [2.0, 3.0, None, 0.0]})
    conditions = {"large": lambda column: column("size") > 1, "labelled": lambda column: column("label") != ""}
    local, by_spark = LocalFolder(lambda: spark, str(tmp_path)), Folder(lambda: spark, str(tmp_path))
    by_spark.read = local.read
    local.save("rows", rows)
    local.save("none", rows[:0])
    for store in local, by_spark:
        counts = store.count_by("rows", ["key"], conditions).fillna({"key": ""})
        assert sorted(counts.to_numpy().tolist()) == [["", 0, 1], ["a", 2, 1], ["b", 0, 0]]
    assert local.count_by("none", ["key"], conditions).empty


@pytest.mark.parametrize("span", [(None, None), (30, None), (None, 70), (30, 70), (50, 50), (200, 300)])
def test_the_driver_cuts_coverage_as_spark_does(spark, span):
    random = np.random.default_rng(0)
    edges = [np.sort(random.integers(0, 100, 2 * random.integers(4))).tolist() for _ in range(200)]
    spells = {"spell_starts": [each[::2] for each in edges], "spell_ends": [each[1::2] for each in edges]}
    rows = pa.record_batch({name: pa.array(lists, pa.list_(pa.int32())) for name, lists in spells.items()})[3:]
    frame = spark.createDataFrame(rows.to_pylist(), "spell_starts array<int>, spell_ends array<int>")
    cut = cut_coverage_in_memory(rows, *span)
    assert cut.to_pylist() == [row.asDict() for row in cut_coverage(frame, *span).collect()]
    assert cut.schema == rows.schema


@pytest.mark.slow
class TestOnAWarehouseThatIsUpToDate:
    def test_commands_start_no_jvm(self, simulated, tmp_path):
        conf = simulated / "conf.yaml"
        done = without_java("-m", "rxcohort", "run", conf)
        assert done.returncode == 0 and "Everything is up to date" in done.stderr and "hazard" in done.stdout
        assert "escitalopram" in without_java("-m", "rxcohort", "comparators", conf, "bupropion").stdout
        without_java("-m", "rxcohort", "export", conf, "codes", "estimates", "runs", "--to", tmp_path, "--format=csv")
        assert len(pd.read_csv(tmp_path / "estimates.csv")) and len(pd.read_csv(tmp_path / "codes.csv"))
        assert without_java("-c", f"import rxcohort; rxcohort.open({str(conf)!r}).run().codes('bup')").returncode == 0

    def test_a_further_study_starts_no_jvm(self, simulated, tmp_path):
        settings = yaml.safe_load((simulated / "conf.yaml").read_text())
        shutil.copytree(simulated / "warehouse", tmp_path / "warehouse")
        settings["source"]["path"] = str(simulated)
        settings["evaluation"]["indications"] = str(simulated / "indications.csv")
        settings["studies"]["further"] = settings["studies"]["bupropion"] | {"target": "sertraline"}
        (tmp_path / "conf.yaml").write_text(yaml.safe_dump(settings))
        done = without_java("-m", "rxcohort", "run", tmp_path / "conf.yaml")
        assert done.returncode == 0 and "further: seizure" in done.stdout

    @pytest.mark.parametrize("change", ["file", "setting", "damage"])
    def test_a_change_calls_for_spark(self, simulated, tmp_path, change):
        settings = yaml.safe_load((simulated / "conf.yaml").read_text())
        shutil.copytree(simulated / "warehouse", tmp_path / "warehouse")
        settings["source"]["path"] = str(simulated)
        settings["evaluation"]["indications"] = str(simulated / "indications.csv")
        if change == "file":
            settings["evaluation"]["indications"] = str(shutil.copy(simulated / "indications.csv", tmp_path))
        elif change == "setting":
            settings["seed"] += 1
        else:
            next((tmp_path / "warehouse").glob("skipgrams__*/*.parquet")).write_bytes(b"PAR")
        (tmp_path / "conf.yaml").write_text(yaml.safe_dump(settings))
        done = without_java("-m", "rxcohort", "run", tmp_path / "conf.yaml")
        assert done.returncode == 1 and done.stderr.splitlines()[-1].startswith("Error: Java was not found")
