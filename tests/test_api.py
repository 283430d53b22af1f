"""The Python interface and the look-up commands, on the shared simulated warehouse, which they only read."""

import os
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.fs
import pytest

import rxcohort
from rxcohort.cli import main

SETTINGS = {
    "warehouse": "warehouse",
    "source": {"path": "data"},
    "studies": {"bleed": {"target": "celecoxib", "comparator": "diclofenac"}},
}


@pytest.fixture(scope="module")
def project(simulated):
    return rxcohort.open(simulated / "conf.yaml")


def test_opening_settings_imports_no_heavy_library():
    code = f"import sys, rxcohort; rxcohort.open({SETTINGS}); print({{'pyspark', 'numpy'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda project: project.run("trian"), "Did you mean train"),
        (lambda project: project.study("blead"), "Did you mean bleed"),
        (lambda project: project.study("bleed", target="a", comparator="b"), "Give this one another name"),
        (lambda project: project.study("new", target="a", comparater="b"), "did you mean comparator"),
        (lambda project: project.subgroups("users"), "give its settings as keywords"),
        (lambda project: project.export("estimates", to="out", format="xlsx"), "parquet or csv"),
    ],
)
def test_a_mistake_is_refused_before_any_work(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rxcohort.UserError, match=message):
        call(rxcohort.open(SETTINGS))
    assert not any(tmp_path.iterdir())


def test_a_mistyped_table_is_told_the_right_one(project):
    assert {"estimates", "events", "runs"} <= set(project.tables())
    with pytest.raises(rxcohort.UserError, match="Did you mean estimates"):
        project.table("estimats")


def test_indications_finds_the_planted_reason(project, simulated):
    truth = pd.read_csv(simulated / "indications.csv").query("drug == 'bupropion'")
    assert project.indications("Bupropion")["code"][0] in set(truth["diagnosis"])


def test_checked_comparators_are_those_of_the_stage(project):
    stage = project.table("comparators").orderBy("rank").toPandas()[:2]
    found = project.comparators("bupropion", count=2, check=True)
    assert found["code"].tolist() == stage["comparator"].tolist()
    columns = ["similarity", "new_users", "calendar_overlap", "propensity_auc", "equipoise"]
    pd.testing.assert_frame_equal(found[columns].astype(float), stage[columns].astype(float))


def test_a_look_up_needs_no_java(project, simulated):
    command = [sys.executable, "-m", "rxcohort", "similar", simulated / "conf.yaml", "bupropion", "--count", "1"]
    done = subprocess.run(command, env=os.environ | {"JAVA_HOME": "/no/such/folder"}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert project.similar("bupropion")["name"][0] in done.stdout.splitlines()[-1]


@pytest.mark.parametrize("arguments", [["comparators"], ["comparators", "BUPROPION"], ["codes", "escit"]])
def test_a_command_prints_its_answer(simulated, capsys, arguments):
    main([arguments[0], str(simulated / "conf.yaml"), *arguments[1:]])
    assert "escitalopram" in capsys.readouterr().out


def test_export_gives_paths_for_a_folder_and_text_for_a_store(project, tmp_path, monkeypatch):
    (path,) = project.export("quality", to=tmp_path / "new", format="csv")
    assert path == tmp_path / "new/quality.csv" and [*path.parent.glob("*.csv*")] == [path]

    (tmp_path / "bucket/.rxcohort").mkdir(parents=True)
    store = pa.fs.SubTreeFileSystem(str(tmp_path), pa.fs.LocalFileSystem())
    monkeypatch.setattr("rxcohort.outputs.file_system", lambda uri: (store, uri.removeprefix("s3://")))
    assert project.export("quality", to="s3://bucket/", format="csv") == ["s3://bucket/quality.csv"]
    assert (tmp_path / "bucket/quality.csv").read_bytes() == path.read_bytes()
    with pytest.raises(rxcohort.UserError, match=r"Cannot write s3://absent/quality\.csv"):
        project.export("quality", to="s3://absent", format="csv")


def test_an_export_is_private_and_replaces_only_an_export(project, tmp_path):
    (path,) = project.export("persons", to=tmp_path)
    assert project.export("persons", to=tmp_path) == [path] and path.stat().st_mode & 0o077 == 0
    (tmp_path / "coverage.parquet").write_text("mine")
    with pytest.raises(rxcohort.UserError, match=r"has coverage\.parquet, which rxcohort did not write"):
        project.export("quality", "coverage", to=tmp_path)
    assert (tmp_path / "coverage.parquet").read_text() == "mine" and not (tmp_path / "quality.parquet").exists()


def test_the_report_is_written_after_any_failure(project, monkeypatch):
    written = []
    monkeypatch.setattr("rxcohort.api.workflow.run_steps", lambda *_, **__: 1 / 0)
    monkeypatch.setattr("rxcohort.api.workflow.write_report", lambda *parts: written.append(parts))
    with pytest.raises(ZeroDivisionError):
        project.run()
    assert len(written) == 1
