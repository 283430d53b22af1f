"""What a hurried person, or a failing disk, does to a warehouse."""

import shutil
import stat
from contextlib import nullcontext
from dataclasses import replace
from datetime import date
from pathlib import Path

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

import rxcohort
from rxcohort import UserError
from rxcohort.settings.source import SourceSettings
from rxcohort.stages.fingerprint import outdated_steps
from rxcohort.stages.guards import refuse_another_source, refuse_shrinkage
from rxcohort.stages.refresh import refresh
from rxcohort.stages.runner import run_steps
from rxcohort.stages.step import Step
from rxcohort.study.looks import last_at_each_delivery, with_look
from rxcohort.tables.effects import ESTIMATES, LOOKS
from rxcohort.tables.refresh import INTAKE
from rxcohort.warehouse import Warehouse
from tests.refresh.claims import Claims
from tests.test_runner import built, published, run, step


@pytest.fixture
def folder(spark, tmp_path):
    run(Warehouse(spark, str(tmp_path / "warehouse")), *STEPS)
    return tmp_path / "warehouse"


STEPS = step("a", 1), step("b", 2, needs=("a",)), step("looks", 3)


def cut_a_file(table):
    file = next(table.glob("*.parquet"))
    file.write_bytes(file.read_bytes()[:20])


DAMAGE = [
    shutil.rmtree,
    cut_a_file,
    lambda table: shutil.rmtree(table / "_delta_log"),
    lambda table: max(table.glob("_delta_log/*.json")).write_text("{ not a log"),
    lambda table: [file.unlink() for file in table.glob("*.parquet")],
]


def test_a_new_warehouse_is_private(folder):
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_table_is_explained_and_then_rebuilt(spark, folder, damage):
    damage(next(folder.glob("a__*")))
    warehouse = Warehouse(spark, str(folder))
    with pytest.raises(UserError, match=r"a__\w+ .* is missing or damaged. Run again"):
        published(warehouse)
    assert run(warehouse, *STEPS) == ["a"]
    assert published(warehouse) == {"a": 1, "b": 2, "looks": 3}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["manifest", "looks__*"])
def test_what_cannot_be_rebuilt_is_refused_and_nothing_else_is_lost(spark, folder, damage, name):
    table = next(folder.glob(name))
    if damage is cut_a_file:
        Path(DeltaTable(table).file_uris()[0]).write_bytes(b"PAR1")
    else:
        damage(table)
    before = sorted(folder.glob("*__*"))
    for _ in range(2):
        with pytest.raises(UserError, match="Restore it from a backup"):
            run(Warehouse(spark, str(folder)), *STEPS)
    assert sorted(folder.glob("*__*")) == before


def test_the_users_own_table_is_not_changed(spark, tmp_path):
    write_deltalake(tmp_path / "runs", pd.DataFrame({"runner": ["x"]}))
    with pytest.raises(UserError, match="runs that rxcohort did not write"):
        run(Warehouse(spark, str(tmp_path)), *STEPS)
    assert DeltaTable(tmp_path / "runs").version() == 0


def test_a_warehouse_with_studies_belongs_to_its_source(spark, tmp_path):
    def ingest(space):
        state = {"source_path": str(tmp_path / "one/data"), "warehouse": space.location}
        space.write(INTAKE, pd.DataFrame([state], columns=INTAKE.names))

    def check(warehouse, path, **more):
        source = SourceSettings(path=tmp_path / path, **more)
        refuse_another_source(Warehouse(spark, str(tmp_path / warehouse)), source)

    run_steps(Warehouse(spark, str(tmp_path / "one/wh")), [Step("ingest", "ingest", ingest)], ["ingest"])
    check("one/wh", "other")
    run(Warehouse(spark, str(tmp_path / "one/wh")), step("looks", 1))
    with pytest.raises(UserError, match=r"holds studies of .*one/data.* set source.moved_from"):
        check("one/wh", "other")
    check("one/wh", "other", moved_from=tmp_path / "one/data")
    (tmp_path / "one").rename(tmp_path / "two")
    check("two/wh", "two/data")
    shutil.rmtree(next(tmp_path.glob("two/wh/intake__*")))
    with pytest.raises(UserError, match="lost the table that names its source"):
        check("two/wh", "other")


def test_a_half_copied_delivery_is_refused_until_it_is_confirmed(spark, tmp_path):
    Claims(tmp_path / "data", 0)
    settings = rxcohort.open({"warehouse": tmp_path / "wh", "source": {"path": tmp_path / "data"}}).settings
    project = rxcohort.Project(settings, spark).run("ingest")
    file, events = tmp_path / "data/events/000.parquet", project.table("events").count()
    pd.read_parquet(file)[:750].to_parquet(file)
    with pytest.raises(UserError, match="events has 755 rows, and had 1,505"):
        refresh(Warehouse(spark, settings.warehouse), settings, ["ingest"])
    run(Warehouse(spark, settings.warehouse), step("looks", 1))
    moved = {"path": shutil.copytree(tmp_path / "data", tmp_path / "next"), "moved_from": tmp_path / "data"}
    shutil.rmtree(next(tmp_path.glob("wh/hierarchy__*")))
    with pytest.raises(UserError, match="events has 755 rows, and had 1,505"):
        rxcohort.open({"warehouse": tmp_path / "wh", "source": moved}, spark).run("ingest")
    assert project.table("events").count() == events
    refresh(Warehouse(spark, settings.warehouse), settings, ["ingest"], accept_shrinkage=True)
    assert project.table("events").count() < events


@pytest.mark.parametrize(
    ("rows", "same_tables", "is_refused"),
    [
        ({"a": 9_950, "b": 3}, True, False),
        ({"a": 10_000, "b": 0}, True, True),
        ({"a": 10_000}, True, True),
        ({"a": 10_000}, False, False),
    ],
)
def test_an_emptied_table_is_refused_and_a_few_withdrawn_claims_are_not(rows, same_tables, is_refused):
    def quality(rows):
        return pd.DataFrame({"source": rows.keys(), "check": "read", "rows": rows.values()})

    with pytest.raises(UserError, match="b has 0 rows") if is_refused else nullcontext():
        refuse_shrinkage(quality({"a": 10_000, "b": 5}), quality(rows), same_tables)


def test_a_registered_study_stays_until_its_own_settings_change(spark, tmp_path):
    def steps(claims, follow_up):
        cohort, members = (step(name, 1, "study", ("claims",), "s") for name in ("cohort", "members"))
        both = replace(cohort, build=lambda space: [cohort.build(space), members.build(space), built.pop()])
        study = both, step("estimates", follow_up, "study", ("cohort",), "s")
        return step("claims", claims), *(replace(each, is_registered=True) for each in study)

    warehouse = Warehouse(spark, str(tmp_path))
    assert run(warehouse, *steps(1, 1)) == ["claims", "scohort", "sestimates"]
    assert run(warehouse, *steps(1, 2)) == ["sestimates"]
    assert run(warehouse, *steps(2, 2)) == ["claims"]
    assert not outdated_steps(steps(2, 2), entries := warehouse.entries())
    run_steps(warehouse, steps(2, 2), ["study"], rebuild=True)
    assert warehouse.entries() == entries
    assert run(warehouse, *steps(2, 3)) == ["scohort", "sestimates"]

    def lose_cohort():
        shutil.rmtree(tmp_path / next(entry.generation for entry in warehouse.entries() if entry.table == "cohort"))

    lose_cohort()
    assert run(warehouse, *steps(2, 3)) == ["scohort"]
    lose_cohort()
    with pytest.raises(UserError, match="registered study is damaged"):
        run(warehouse, *steps(3, 3))
    for table in tmp_path.glob("members__*"):
        shutil.rmtree(table)
    with pytest.raises(UserError, match="registered study is damaged"):
        run(warehouse, *steps(3, 3))


@pytest.mark.parametrize("table", ["changed", UserError("it is gone")])
def test_a_result_is_outdated_once_its_study_has_failed_on_a_changed_table(spark, tmp_path, table):
    def steps(version):
        def look(spark):
            if isinstance(version, Exception):
                raise version
            return version

        estimates = step("estimates", 1, "study", ("imports",), "s")
        failing = replace(estimates, build=step("estimates", UserError("too few")).build)
        own = replace(step("imports", 1, "study", scope="s"), outside=look)
        return own, estimates if version == "first" else failing

    warehouse = Warehouse(spark, str(tmp_path))
    run(warehouse, *steps("first"))
    for _ in range(2):
        with pytest.raises(UserError):
            run(warehouse, *steps(table))
    assert outdated_steps(steps("first"), warehouse.entries()) == {("imports", "s"), ("estimates", "s")}
    assert published(warehouse) == {"simports": 1, "sestimates": 1}
    assert run(warehouse, *steps("first")) == ["simports"]
    assert not outdated_steps(steps("first"), warehouse.entries())


def test_a_look_is_never_replaced():
    looks = pd.DataFrame(columns=LOOKS.names)
    for ratio, year in [(1.1, 2015), (1.2, 2016), (1.3, 2016), (1.3, 2016)]:
        estimates = pd.DataFrame([dict.fromkeys(ESTIMATES.names, 0) | {"hazard_ratio": ratio}])
        looks = with_look(looks, estimates, date(year, 1, 1), "the same source")
    assert looks[["look", "hazard_ratio"]].to_numpy().tolist() == [[1, 1.1], [2, 1.2], [3, 1.3]]
    assert last_at_each_delivery(looks)["look"].tolist() == [1, 3]
