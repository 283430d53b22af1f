from datetime import datetime
from pathlib import Path

import pytest
from pyarrow import fs

import rxcohort
from rxcohort.catalog_names import is_catalog_schema, name_parts, quoted
from rxcohort.claims.intake.files.listing import TableFinder
from rxcohort.errors import UserError
from rxcohort.locations import file_system, read_bytes, resolve, spark_path
from rxcohort.report.folder import Folder
from rxcohort.settings import load_settings, parse_settings


def put(location, content):
    store, path = file_system(location)
    with store.open_output_stream(path, compression=None) as file:
        file.write(content)


@pytest.mark.parametrize(
    "location, path",
    [
        ("/a/b c", "/a/b c"),
        ("dbfs:/a", "/dbfs/a"),
        ("dbfs:/Volumes/a", "/Volumes/a"),
    ],
)
def test_mounted_locations(location, path):
    assert file_system(location) == (fs.LocalFileSystem(), path)


@pytest.mark.parametrize(
    "location, folder, resolved",
    [
        ("out/x", "s3://bucket/a", "s3://bucket/a/out/x"),
        ("../x", "s3://bucket/a/b", "s3://bucket/a/x"),
        (".", "s3a://bucket/a", "s3a://bucket/a"),
        ("x", "s3://bucket", "s3://bucket/x"),
        ("/x", "s3://bucket/a", "/x"),
        ("gs://other/x", "s3://bucket/a", "gs://other/x"),
        ("../x", Path("/a/b"), "/a/x"),
        ("x", "dbfs:/", "dbfs:/x"),
        ("x", "hdfs:///", "hdfs:///x"),
        ("S3://bucket/a//b/../c%20d/", "/", "s3://bucket/a/c%20d"),
        ("dbfs:///Volumes/../a", "/", "dbfs:/a"),
        ("file:/a/b%2520c", "/", "/a/b%20c"),
        ("file://localhost/a/", "/", "/a"),
        ("b%20c", "/a", "/a/b%20c"),
    ],
)
def test_a_relative_location_starts_from_its_folder(location, folder, resolved):
    assert resolve(location, folder) == resolved == resolve(resolved, "/elsewhere")


@pytest.mark.parametrize(
    "location, message",
    [
        ("s3:/bucket/a", "Write s3://bucket/a"),
        ("s3:bucket/a", "lacks the slashes"),
        ("file://data/claims", "write file:/data/claims"),
        ("dbfs://mnt/claims", "write dbfs:/mnt/claims"),
    ],
)
def test_a_mistyped_uri_does_not_become_another_place(location, message):
    with pytest.raises(UserError, match=message):
        resolve(location, "/")


def both(location, folder):
    """What a location means as the warehouse, and as the source."""
    settings = parse_settings({"warehouse": location, "source": {"path": location}}, folder)
    assert settings.warehouse == settings.source.path
    return settings.warehouse


@pytest.mark.parametrize(
    "location, in_sql",
    [
        ("rwe-prod.rxcohort", "`rwe-prod`.`rxcohort`"),
        ("`rwe-prod`.rxcohort", "`rwe-prod`.`rxcohort`"),
        ("`a.b`.`c``; drop`", "`a.b`.`c``; drop`"),
        ("my.warehouse", "`my`.`warehouse`"),
        ("données.2024", "`données`.`2024`"),
    ],
)
def test_two_names_are_a_schema(tmp_path, location, in_sql):
    assert is_catalog_schema(schema := both(location, tmp_path))
    assert quoted(*name_parts(schema)) == in_sql


@pytest.mark.parametrize("name", ["data.v2", "claims.parquet", "rwe-prod.rxcohort"])
def test_a_schema_with_the_name_of_a_folder_is_refused_until_it_is_spelt_as_one_or_the_other(tmp_path, name):
    (tmp_path / name).mkdir()
    with pytest.raises(UserError, match=rf"(?s)warehouse: {name} may be a schema.*source.path: .* or \./{name} "):
        both(name, tmp_path)
    assert {both(each, tmp_path) for each in (f"./{name}", f"{name}/", Path(name))} == {str(tmp_path / name)}
    assert is_catalog_schema(both(quoted(*name.split(".")), tmp_path))


@pytest.mark.parametrize("name", ["omop_v5.4", "mimic-iv-2.2", "cdm.5.3.1", "a.b.c", "my data.v2", ".claims"])
def test_a_folder_that_cannot_be_a_schema_is_a_folder(tmp_path, name):
    (tmp_path / name).mkdir()
    assert both(name, tmp_path) == str(tmp_path / name)


@pytest.mark.parametrize("name", ["main.rx.manifest", "`rwe-prod.rxcohort`", "`rwe-prod.rxcohort"])
def test_a_mistyped_schema_does_not_become_a_folder(tmp_path, name):
    with pytest.raises(UserError, match=r"is not of the form catalog\.schema"):
        both(name, tmp_path)


def test_a_leading_backtick_needs_quotes_in_yaml(tmp_path):
    (tmp_path / "conf.yaml").write_text("warehouse: `rwe-prod`.rxcohort")
    with pytest.raises(UserError, match="starts with a backtick in quotes"):
        load_settings(tmp_path / "conf.yaml")


def test_a_report_or_an_export_to_a_schema_does_not_become_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = {"warehouse": "w", "source": {"path": "data"}}
    with pytest.raises(UserError, match=r"report: rwe-prod\.out looks like a schema"):
        rxcohort.open(values | {"report": "rwe-prod.out"})
    with pytest.raises(UserError, match="looks like a schema"):
        rxcohort.open(values).export("cohort", to="rwe-prod.out")
    assert not [*tmp_path.iterdir()]
    (tmp_path / "rwe-prod.out").mkdir()
    assert rxcohort.open(values | {"report": "rwe-prod.out"}).settings.report == str(tmp_path / "rwe-prod.out")


def test_a_table_may_be_a_file_uri(tmp_path):
    (file := tmp_path / "my events.csv").touch()
    source = {"path": "data", "events": {"table": file.as_uri()}}
    (events,) = parse_settings({"warehouse": "w", "source": source}, "/").source.events
    assert [part.location for part in TableFinder("/data").find(events.table)] == [str(file)]


def test_a_table_at_the_root_is_not_looked_for_under_the_source(tmp_path):
    (tmp_path / "rxcohort_events.csv").touch()
    assert not TableFinder(str(tmp_path)).has("/rxcohort_events")


@pytest.mark.parametrize(
    "location, elsewhere, on_databricks",
    [
        ("/mnt/a", "file:/mnt/a", "file:/mnt/a"),
        ("/Volumes/c/s/v", "file:/Volumes/c/s/v", "dbfs:/Volumes/c/s/v"),
        ("/dbfs/mnt/a", "file:/dbfs/mnt/a", "dbfs:/mnt/a"),
        ("/dbfs2/a", "file:/dbfs2/a", "file:/dbfs2/a"),
        ("/Workspace/a", "file:/Workspace/a", "file:/Workspace/a"),
        ("hdfs://node/a", "hdfs://node/a", "hdfs://node/a"),
    ],
)
def test_spark_is_never_given_a_bare_path(monkeypatch, location, elsewhere, on_databricks):
    assert spark_path(location) == elsewhere
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "17.3")
    assert spark_path(location) == on_databricks


def test_an_unknown_scheme_is_named():
    with pytest.raises(UserError, match="Cannot reach nowhere://a/b"):
        file_system("nowhere://a/b")


def test_names_on_s3_are_plain_text_under_each_scheme(aws):
    put("s3://study/my claims/100%25 sure.csv", b"code\n")
    for scheme in "s3", "s3a", "s3n":
        (part,) = TableFinder(f"{scheme}://study/my claims").find(["100*"])
        assert part.location == f"{scheme}://study/my claims/100%25 sure.csv"
        assert read_bytes(part.location, 5) == b"code\n"
    with pytest.raises(UserError, match="larger than"):
        read_bytes(part.location, 4)


def test_settings_on_s3(aws):
    put("s3://study/a/drugs.csv", b"code\ncelecoxib\n")
    study = b"{s: {target: {file: drugs.csv}, comparator: diclofenac}}"
    put("s3://study/a/conf.yaml", b"{warehouse: out, source: {path: ../claims}, studies: " + study + b"}")
    settings = load_settings("s3://study/a/conf.yaml")
    assert (settings.warehouse, settings.source.path) == ("s3://study/a/out", "s3://study/claims")
    assert settings.studies["s"].target == ["celecoxib"]
    with pytest.raises(UserError, match=r"Cannot read s3://study/b.yaml: No such file"):
        load_settings("s3://study/b.yaml")


def test_a_report_on_s3_replaces_only_its_own_files(aws):
    put("s3://study/r/report_scan.csv", b"mine")
    for page in "first", "second":
        Folder("s3://study/r").write(page, {"report_scan.csv": None}, datetime.now())
    with pytest.raises(UserError, match=r"has report_scan\.csv"):
        Folder("s3://study/r").write("third", {"report_scan.csv": b"rows"}, datetime.now())
    assert [read_bytes(f"s3://study/r/{name}", 9) for name in ("report.html", "report_scan.csv")] == [
        b"second",
        b"mine",
    ]
