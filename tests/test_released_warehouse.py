"""A warehouse that the released code writes, taken from this repository's history, under the present code."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from deltalake import DeltaTable, write_deltalake

import rxcohort
from benchmarks.released import released_environment
from rxcohort.errors import UserError
from tests.refresh.claims import Claims

pytestmark = pytest.mark.slow

STUDY = {"target": "c0", "comparator": "c1", "washout_days": 100, "outcomes": {"c9": "c9"}}
SETTINGS = {
    "warehouse": "warehouse",
    "source": {"path": "data"},
    "embedding": {"min_people": 5, "size": [4], "max_epochs": 3},
    "studies": {"open": STUDY, "registered": STUDY | {"data_through": "2014-12-31"}},
}
WRITE = """
import pyarrow.parquet as pq
import rxcohort
from rxcohort.session import SHORT_JOB, spark_session

assert "release" in rxcohort.__file__
with spark_session(SHORT_JOB) as spark:
    project = rxcohort.open("conf.yaml", spark).run()
    for name in project.tables():
        pq.write_table(project.table(name).toArrow(), f"then/{name}.parquet")
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format2")
    if not (Path(__file__).parents[1] / ".git").exists():
        pytest.skip("needs the repository's history")
    environment = released_environment(folder)
    Claims(folder / "data", 0, people=400)
    (folder / "conf.yaml").write_text(yaml.safe_dump(SETTINGS))
    (folder / "then").mkdir()
    job = subprocess.run([sys.executable, "-c", WRITE], cwd=folder, env=environment, capture_output=True, text=True)
    assert job.returncode == 0, job.stderr[-3000:]
    return folder


def as_text(rows, columns):
    return sorted(rows[columns].to_csv(header=False, index=False, float_format="%.9g").splitlines())


def formats(folder):
    return set(pd.read_parquet(DeltaTable(folder / "warehouse/manifest").file_uris())["format_version"])


@pytest.mark.parametrize("command", ["run", "refresh"])
def test_it_opens_whole_and_its_settings_still_run(spark, released, command, tmp_path):
    released = shutil.copytree(released, tmp_path / "copy", ignore=shutil.ignore_patterns("release*"))
    project = rxcohort.open(released / "conf.yaml", spark)
    then = {file.stem: pd.read_parquet(file) for file in (released / "then").iterdir()}
    assert formats(released) == {2} and len(then) > 30

    def is_unchanged(name, study=None):
        both = project.table(name).toArrow().to_pandas(), then[name]
        now, earlier = (as_text(rows[rows["study"] == study] if study else rows, then[name].columns) for rows in both)
        return now == earlier

    assert [name for name in then if not is_unchanged(name)] == []
    assert project.table("records").count() == len(then["events"])
    assert project.codes("c0")["listed"].sum() == len(project.similar("c0", 1)) == 1

    getattr(project, command)()
    assert formats(released) == {3}
    assert list(project.table("runs").where("status = 'kept'").toPandas()["scope"]) == ["registered"]
    assert all(map(is_unchanged, ["events", "coverage", "cohort"])) and is_unchanged("looks", "registered")
    assert "This registered study stands as it was" in (released / "warehouse/report/report.html").read_text()
    assert is_unchanged("estimates", "registered")
    looks = project.table("looks").where("look = 1").toArrow().to_pandas()
    assert as_text(looks, then["looks"].columns) == as_text(then["looks"], then["looks"].columns)


def test_format_1_is_refused(tmp_path):
    write_deltalake(tmp_path / "manifest", pd.DataFrame({"format_version": [1]}))
    with pytest.raises(UserError, match="format 1, which no release wrote"):
        rxcohort.open({"warehouse": tmp_path, "source": {"path": tmp_path}}).tables()
