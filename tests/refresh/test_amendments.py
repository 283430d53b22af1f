"""An amended table through the life of a warehouse: runs that die, the deletion of old tables, and damage."""

import shutil

import pytest

from rxcohort.tables.table import PERSON_ID, Column, Table
from rxcohort.warehouse import Entry, Warehouse

pytestmark = pytest.mark.slow

PEOPLE = Table("people", "", ("person_id",), (Column("person_id", PERSON_ID, ""), Column("value", "int", "")))


def test_an_amended_table_outlives_its_drafts_and_is_void_without_a_part(spark, tmp_path):
    warehouse, rows = Warehouse(spark, str(tmp_path)), {str(person): 0 for person in range(100)}

    def frame(values):
        return spark.createDataFrame([*values.items()], PEOPLE.schema()).coalesce(1)

    def amended(removed, added):
        with warehouse.writing() as (entry,):
            return warehouse.amend(PEOPLE, entry.generation, frame(dict.fromkeys(removed, 0)), frame(added), 3)

    def publish(generation):
        warehouse.publish([Entry(PEOPLE.name, "", generation, "step", "print")])

    def assert_published(expected):
        with warehouse.writing() as (entry,):
            assert sorted(warehouse.read(entry.generation).collect()) == sorted(expected.items())
            assert warehouse.count(entry.generation) == len(expected)
            assert {path.name for path in tmp_path.glob("people__*")} == set(entry.generation.split(","))

    publish(warehouse.write(PEOPLE, frame(rows)))
    publish(amended(["1"], {"1": 1, "new": 1}))
    amended(["3"], {"3": 1})  # As by a run that is killed before its commit.
    warehouse.discard(amended(["4"], {"4": 1}))
    assert_published(rows | {"1": 1, "new": 1})

    publish(amended(["1", "2"], {"1": 2, "2": 2}))
    assert_published(rows := rows | {"1": 2, "2": 2, "new": 1})

    publish(without_one := amended(["5"], {}))
    del rows["5"]
    assert_published(rows)
    assert "," not in without_one, "an erased person's row must not stay on disk"

    publish(last := amended(["1"], {"1": 3}))
    assert_published(rows | {"1": 3})

    shutil.rmtree(tmp_path / last.split(",")[1])
    assert warehouse.damaged(warehouse.entries()) == {last}
