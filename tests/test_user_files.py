"""rxcohort changes only what it wrote, and writes nowhere that it reads. None of this needs a JVM."""

from datetime import datetime
from types import SimpleNamespace

import pytest

import rxcohort
from rxcohort.api.destinations import check_export, check_report
from rxcohort.errors import UserError
from rxcohort.locations import names_below
from rxcohort.outputs import PRIVATE, OutputFolder
from rxcohort.report.folder import Folder
from rxcohort.session import LazySession
from rxcohort.settings import parse_settings

NOW = datetime(2026, 3, 14)
SCAN = "report_scan.csv"
LAPTOP = LazySession(SimpleNamespace(conf={"spark.master": "local"}))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def write(folder, name, text):
    with OutputFolder(str(folder)).writing(name, PRIVATE) as draft:
        draft.write_text(text)


@pytest.fixture
def settings(tmp_path):
    """Makes settings for a source in `data`, whose events are a folder and whose coverage is a link to one."""
    for name in "data/persons.csv", "data/events/2015.csv", "linked/2015.csv", "other/names/a.csv", "ready/a.csv":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("person_id\n1\n")
    (tmp_path / "data/coverage").symlink_to(tmp_path / "linked")
    (tmp_path / "shortcut").symlink_to(tmp_path / "data")
    source = {"path": "data", "names": {"table": [str(tmp_path / "other/names"), "drugs*"]}}
    values = {"warehouse": "warehouse", "source": source, "subgroups": {"ready": {"table": "ready"}}}
    return lambda **more: parse_settings(values | more, tmp_path)


IN_A_TABLE = ["data/events", "data/events/new", "shortcut/events", "linked", "other/names", "data/Drugs2", "ready/out"]


@pytest.mark.parametrize("to", ["data", "shortcut/", "other/../data", "warehouse/runs", *IN_A_TABLE])
def test_an_export_is_refused_where_the_project_reads(settings, tmp_path, to):
    before = contents(tmp_path)
    for location in f"{tmp_path}/{to}", f"file://{tmp_path}/{to}":
        with pytest.raises(UserError, match="Export to another folder"):
            rxcohort.Project(settings(), SimpleNamespace()).export("persons", "events", to=location)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("to", [".", "data/results", "data2", "warehouse/out", "other"])
def test_an_export_may_be_beside_what_the_project_reads(settings, tmp_path, to):
    check_export(settings(), LAPTOP, f"{tmp_path}/{to}", ["events.csv"])
    check_export(settings(), LAPTOP, f"{tmp_path}/data", ["estimates.csv"])


@pytest.mark.parametrize("report", IN_A_TABLE)
def test_a_report_in_a_table_is_refused_before_the_run(settings, tmp_path, report):
    before, spark = contents(tmp_path), SimpleNamespace(conf=SimpleNamespace(get={}.get, set=max, unset=len))
    with pytest.raises(UserError, match=r"report: .* is a folder that the source reads"):
        rxcohort.Project(settings(report=report), spark).run()
    assert contents(tmp_path) == before


def test_a_report_may_be_beside_the_tables_unless_a_pattern_takes_it_in(settings):
    check_report(settings(report="data"), LAPTOP)
    check_report(settings(report="data", source={"path": "gone"}), LAPTOP)
    with pytest.raises(UserError, match="source reads"):
        check_report(settings(report="data", source={"path": "data", "events": {"table": "*.csv"}}), LAPTOP)


def test_a_store_has_one_meaning_under_each_scheme():
    assert names_below("s3a://bucket/a/", "s3://bucket/x/../a//b") == ("b",)
    assert names_below("s3://bucket", "S3://bucket/") == ()
    assert names_below("s3://bucket/a", "s3://bucket/ab") is names_below("s3://bucket/a", "gs://bucket/a") is None


def test_a_file_is_replaced_until_the_user_edits_it_even_if_its_folder_moves(tmp_path):
    write(tmp_path / "first", "a.csv", "one")
    folder = (tmp_path / "first").rename(tmp_path / "second")
    write(folder, "a.csv", "two")
    (folder / "a.csv").write_text("own")
    before = contents(folder)
    with pytest.raises(UserError, match=r"has a\.csv, which rxcohort did not write or which changed"):
        write(folder, "a.csv", "three")
    assert contents(folder) == before


def test_a_file_that_appears_during_a_write_is_kept(tmp_path):
    with pytest.raises(UserError, match="did not write"), OutputFolder(str(tmp_path)).writing("a.csv", PRIVATE):
        (tmp_path / "a.csv").write_text("mine")
    assert contents(tmp_path) == {tmp_path / "a.csv": b"mine"}


def test_a_write_that_is_interrupted_leaves_the_earlier_file(tmp_path):
    write(tmp_path, "a.csv", "one")
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt), OutputFolder(str(tmp_path)).writing("a.csv", PRIVATE) as draft:
        assert draft.stat().st_mode & 0o077 == 0
        raise KeyboardInterrupt
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", [SCAN, "report.html"])
def test_a_report_never_replaces_the_users_file(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=name):
        Folder(str(tmp_path)).write("page", {"report_quality.csv": b"rows", SCAN: b"rows"}, NOW)
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_a_report_deletes_its_own_earlier_table_and_not_the_users(tmp_path):
    (tmp_path / SCAN).write_text("mine")
    Folder(str(tmp_path)).write("first", {"report_quality.csv": b"rows", SCAN: None}, NOW)
    Folder(str(tmp_path)).write("second", {"report_quality.csv": None, SCAN: None}, NOW)
    assert {path.name: path.read_text() for path in tmp_path.glob("report*")} == {SCAN: "mine", "report.html": "second"}


def test_a_report_without_receipts_is_known_by_its_dated_copy(tmp_path):
    for folder in tmp_path, tmp_path / "2025-01-02T030405Z":
        folder.mkdir(exist_ok=True)
        for name in "report.html", SCAN, "report_looks.csv":
            (folder / name).write_text("old")
    (tmp_path / "report_looks.csv").write_text("own")
    Folder(str(tmp_path)).write("new", {SCAN: None, "report_looks.csv": None}, NOW)
    left = {path.name: path.read_text() for path in tmp_path.glob("report*")}
    assert left == {"report.html": "new", "report_looks.csv": "own"}
