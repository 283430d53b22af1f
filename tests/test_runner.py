"""The runner and the warehouse, on steps that each write one number."""

import shutil
from collections import Counter
from dataclasses import replace
from datetime import date
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from rxcohort import UserError
from rxcohort.stages.fingerprint import Fingerprint
from rxcohort.stages.runner import Run, run_steps
from rxcohort.stages.step import Step
from rxcohort.tables.table import Column, Table
from rxcohort.warehouse import Warehouse
from rxcohort.warehouse.local_folder import LocalFolder
from rxcohort.warehouse.stores import Folder

built = []


def step(name, value, stage=None, needs=(), scope=""):
    table = Table(name, "", ("value",), (Column("value", "bigint", ""),))

    def build(space):
        built.append(scope + name)
        space.write(table, pd.DataFrame({"value": [0 if isinstance(value, Exception) else value]}))
        if isinstance(value, Exception):
            raise value

    return Step(name, stage or name, build, needs, settings=repr(value), scope=scope)


def run(warehouse, *steps, stages=None):
    built.clear()
    run_steps(warehouse, steps, stages or {step.stage for step in steps})
    return list(built)


def published(warehouse):
    return {entry.scope + entry.table: warehouse.read(entry.generation).first().value for entry in warehouse.entries()}


@pytest.fixture
def warehouse(spark, tmp_path):
    return Warehouse(spark, str(tmp_path / "a ware'house {1}* %20 é"))


def test_only_what_is_wanted_and_out_of_date_is_built_and_old_tables_go_a_run_later(warehouse):
    def steps(a, b):
        return step("a", a), step("b", b, needs=("a",)), step("c", 0)

    assert run(warehouse, *steps(1, 1), stages=["b"]) == ["a", "b"]
    assert run(warehouse, *steps(1, 2), stages=["b"]) == ["b"]
    assert len(list(Path(warehouse.location).glob("b__*"))) == 2
    assert run(warehouse, *steps(1, 2), stages=["b"]) == []
    assert len(list(Path(warehouse.location).glob("b__*"))) == 1
    assert run(warehouse, *steps(2, 2), stages=["a"]) == ["a"]
    assert run(warehouse, *steps(2, 2)) == ["b", "c"]


def test_a_failed_stage_publishes_nothing_and_stops_only_what_needs_it(warehouse):
    def studies(first, second):
        return [
            step("a", first, "study", scope="x."),
            step("b", second, "study", ("a",), "x."),
            step("c", first, needs=("a",), scope="x."),
            step("a", first, "study", scope="y."),
        ]

    run(warehouse, *studies(1, 1))
    with pytest.raises(UserError, match=r"^study x\.: a mistake$"):
        run(warehouse, *studies(2, UserError("a mistake")))
    assert published(warehouse) == {"x.a": 1, "x.b": 1, "x.c": 1, "y.a": 2}
    *_, failed, skipped, other = sorted(warehouse.runs().collect(), key=lambda row: (row.run, row.scope, row.status))
    assert (failed.scope, failed.status, failed.error, failed.rows) == ("x.", "failed", "a mistake", "{}")
    assert (skipped.stage, skipped.status) == ("c", "skipped")
    assert (other.status, other.settings, other.rows) == ("published", '{"a":"2"}', '{"a": 1}')


def test_steps_share_what_they_make_only_within_a_scope_and_from_the_same_tables(warehouse):
    source, made = Table("a", "", ("value",), (Column("value", "bigint", ""),)), []

    def user(name, scope):
        return Step(name, "study", lambda space: space.reuse(lambda: made.append(scope + name), source), scope=scope)

    rewriter = replace(step("a", 2, "study", scope="y."), name="rewrite")
    run(warehouse, step("a", 1), user("b", "x."), user("c", "x."), user("b", "y."), rewriter, user("c", "y."))
    assert made == ["x.b", "y.b", "y.c"]


def test_the_driver_holds_a_bounded_number_of_bytes(warehouse, monkeypatch):
    table, rows = Table("a", "", (), (Column("value", "bigint", ""),)), pa.table({"value": range(1000)})
    monkeypatch.setattr("rxcohort.warehouse._HELD_BYTES", 20_000)
    first, second, third = (warehouse.write(table, rows) for _ in range(3))
    shutil.rmtree(warehouse.location)
    assert warehouse.load(second) == warehouse.load(third) == rows
    with pytest.raises(UserError, match="missing or damaged"):
        warehouse.load(first)


def test_a_bug_is_not_passed_off_as_a_users_mistake(warehouse):
    with pytest.raises(ZeroDivisionError):
        run(warehouse, step("a", ZeroDivisionError()))


def test_a_second_writer_is_refused(warehouse):
    with warehouse.writing(), pytest.raises(UserError, match="Another run"):
        run(warehouse, step("a", 1))


def test_a_later_format_is_refused(warehouse, monkeypatch):
    run(warehouse, step("a", 1))
    monkeypatch.setattr("rxcohort.warehouse.FORMAT_VERSION", 0)
    with pytest.raises(UserError, match="has format 3"):
        warehouse.entries()


def test_a_catalog_schema_is_a_warehouse(spark, tmp_path):
    warehouse = Warehouse(spark, "spark_catalog.rx")
    with pytest.raises(UserError, match=r"no schema.*\./spark_catalog\.rx"):
        run(warehouse, step("a", 1))
    spark.sql(f"create schema rx location '{tmp_path}'")
    run(warehouse, step("a", 1))
    run(warehouse, step("a", 2))
    assert published(warehouse) == {"a": 2}
    with warehouse.writing() as (entry,):
        pass
    assert {table.name for table in spark.catalog.listTables("rx")} == {"manifest", "runs", entry.generation}


def test_a_write_must_match_its_declaration(spark, warehouse):
    with pytest.raises(TypeError, match=r"value \(missing\), id \(bigint\)"):
        warehouse.write(Table("a", "", (), (Column("value", "bigint", ""),)), spark.range(1))


def test_spark_and_delta_rs_read_and_extend_each_others_tables(spark, tmp_path):
    columns = Column("day", "date", ""), Column("x", "double", ""), Column("ids", "array<smallint>", "")
    table = Table("t", "", ("day",), columns)
    rows = pd.DataFrame({"day": [date(2020, 2, 29), None], "x": [float("nan"), 1], "ids": [[1, 2], []]})
    stores = Folder(lambda: spark, str(tmp_path)), LocalFolder(lambda: spark, str(tmp_path))
    for name, (first, second) in {"a": stores, "b": stores[::-1]}.items():
        first.put(name, rows, table)
        second.put(name, rows, table, "append")
        first.write(f"{name}_copy", second.read(name))
        assert Counter((row.day, row.x, *row.ids) for row in second.read(f"{name}_copy").collect()) == {
            (date(2020, 2, 29), None, 1, 2): 2,
            (None, 1): 2,
        }
        assert first.collect(name).dtypes.equals(second.collect(name).dtypes)


def test_what_a_refresh_carried_stands_until_a_full_run_and_is_never_built_in_part(warehouse):
    def steps(second):
        return [step("a", 1, "study"), step("b", second, "study", ("a",))]

    def carry():
        run_ = Run(warehouse, steps(1), warehouse.entries(), "refresh")
        first = run_.wanted(steps(1)[0], []).carried_from(Fingerprint())
        stamps = {"a": first, "b": run_.wanted(steps(1)[1], [first]).carried_from(Fingerprint())}
        warehouse.publish([entry._replace(fingerprint=str(stamps[entry.step])) for entry in run_.published])

    run(warehouse, *steps(1))
    carry()
    assert run(warehouse, *steps(1)) == []
    assert run(warehouse, *steps(2)) == ["a", "b"]
    carry()
    built.clear()
    run_steps(warehouse, steps(1), ["study"], rebuild=True)
    assert built == ["a", "b"]
