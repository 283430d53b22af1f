import os
import subprocess
import sys

import pyarrow as pa
import pytest

from rxcohort.cli import CommandFailed, main
from rxcohort.export import defuse_formulas

SETTINGS = "warehouse: warehouse\nsource: {layout: tables, path: data}\n"


def rxcohort(*arguments, **environment):
    command = [sys.executable, "-m", "rxcohort", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.fixture
def conf(tmp_path):
    (tmp_path / "conf.yaml").write_text(SETTINGS)
    return tmp_path / "conf.yaml"


def test_check_imports_no_heavy_library(conf):
    done = rxcohort("check", conf, PYTHONPROFILEIMPORTTIME="1")
    assert done.returncode == 0 and "valid" in done.stdout
    assert {line.split("|")[-1].strip() for line in done.stderr.splitlines()}.isdisjoint({"pyspark", "pandas"})


def test_a_misspelt_setting_is_one_message(conf):
    conf.write_text(SETTINGS + "sead: 1")
    done = rxcohort("run", conf)
    assert (done.returncode, done.stderr) == (1, f"Error: {conf}:\n  sead: unknown setting; did you mean seed?\n")


@pytest.mark.parametrize("environment", [{"PATH": "", "JAVA_HOME": ""}, {"JAVA_HOME": "/no/such/folder"}])
def test_a_missing_java_is_one_message(conf, environment):
    done = rxcohort("run", conf, **environment)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Java was not found") and done.stderr.count("\n") == 1
    assert not (conf.parent / "warehouse").exists()


def test_a_wrong_command_keeps_its_status_and_has_no_traceback():
    done = rxcohort("similar")
    assert done.returncode == 2 and "Missing argument" in done.stderr and "Traceback" not in done.stderr


def test_the_entry_point_returns_or_raises_but_never_exits(conf, monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    assert main(["check", str(conf)]) is None and main(["--help"]) is None
    with pytest.raises(CommandFailed, match="Cannot read"):
        main(["check", str(conf.with_name("absent.yaml"))])
    with pytest.raises(CommandFailed, match="status 2"):
        main(["chekc"])
    assert not issubclass(CommandFailed, SystemExit)


def test_text_that_a_spreadsheet_would_run_stays_text():
    table = pa.table({"text": ["=1+1", "@a", "-2+3", "-5", "a=b", None], "number": range(-6, 0)})
    defused = defuse_formulas(table)
    assert defused["text"].to_pylist() == ["'=1+1", "'@a", "'-2+3", "-5", "a=b", None]
    assert defused["number"] == table["number"]
