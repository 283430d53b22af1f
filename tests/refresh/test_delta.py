"""What is read of a Delta table's log or change feed, against the table's own rows before and after."""

import shutil
from collections import Counter

import pytest

from rxcohort.claims.intake.files.delta import row_changes
from rxcohort.claims.intake.files.listing import TableFinder

pytestmark = pytest.mark.slow

APPEND = "INSERT INTO {} VALUES (100, 'new', 'x y')"
DELETE, UPDATE = "DELETE FROM {} WHERE id = 3", "UPDATE {} SET code = 'other' WHERE id = 4"
FEED, VECTORS = "delta.enableChangeDataFeed = true", "delta.enableDeletionVectors = true"
MAPPING = "delta.columnMapping.mode = 'name'"


class Table:
    """50 rows in five partitions."""

    def __init__(self, spark, folder, properties, in_catalog=False):
        self.spark, self.path, self.in_catalog = spark, folder / "the events", in_catalog
        self.name = "default.changing" if in_catalog else f"delta.`{self.path}`"
        self.properties = ", ".join(["a = 'b'", *properties])
        self.create()

    def create(self):
        rows = "SELECT /*+ COALESCE(1) */ id, 'c' AS code, concat('p:', id % 5) AS part FROM range(50)"
        place = f"LOCATION '{self.path}'" if self.in_catalog else ""
        self.run(
            f"CREATE TABLE {{}} USING delta PARTITIONED BY (part) {place} TBLPROPERTIES ({self.properties}) AS {rows}"
        )

    def run(self, *statements):
        for statement in statements:
            statement() if callable(statement) else self.spark.sql(statement.format(self.name))

    def drop(self):
        if self.in_catalog:
            self.run("DROP TABLE IF EXISTS {}")
        shutil.rmtree(self.path)

    def changes_by(self, *statements):
        """The numbers of rows added and removed, which are checked; None if they are not told."""
        then, before = self._part().present_version(self.spark), self._rows(self._part().read(self.spark))
        self.run(*statements)
        part = self._part()
        if (found := row_changes(self.spark, part, then, part.present_version(self.spark))) is None:
            return None
        added, removed = map(self._rows, found)
        assert before + added == self._rows(part.read(self.spark)) + removed
        return added.total(), removed.total()

    def _part(self):
        finder = (
            TableFinder("spark_catalog.default", self.spark) if self.in_catalog else TableFinder(str(self.path.parent))
        )
        return finder.find(["changing" if self.in_catalog else self.path.name])[0]

    def _rows(self, frame):
        return Counter() if frame is None else Counter(map(tuple, frame.collect()))


def test_the_log_of_a_folder_tells_of_plain_files(spark, tmp_path):
    table = Table(spark, tmp_path, [])
    assert table.changes_by(APPEND, APPEND, "OPTIMIZE {}") == (2, 0)
    assert table.changes_by(DELETE) == (9, 10)
    assert table.changes_by("UPDATE {} SET code = 'all'") is None
    assert table.changes_by("ALTER TABLE {} ADD COLUMNS (route string)") is None


def test_a_file_that_was_vacuumed_tells_nothing(spark, tmp_path):
    table = Table(spark, tmp_path, ["delta.deletedFileRetentionDuration = 'interval 0 hours'"])
    assert table.changes_by(DELETE, "VACUUM {}") is None


@pytest.mark.parametrize("feature", [VECTORS, MAPPING])
def test_files_that_need_the_log_are_not_read_without_it(spark, tmp_path, feature):
    assert Table(spark, tmp_path, [feature]).changes_by(DELETE) is None


def test_the_feed_of_a_folder_tells_of_single_rows(spark, tmp_path):
    assert Table(spark, tmp_path, [FEED, VECTORS]).changes_by(DELETE, UPDATE, APPEND) == (2, 2)


@pytest.mark.parametrize("in_catalog", [False, True])
def test_a_table_that_is_made_again_is_another(spark, tmp_path, in_catalog):
    table = Table(spark, tmp_path, [FEED], in_catalog)
    try:
        assert table.changes_by(APPEND) == (1, 0)
        assert table.changes_by(table.drop, table.create, DELETE, APPEND) is None
    finally:
        table.drop()


def test_a_catalog_table_tells_only_through_its_feed_and_while_its_columns_stay(spark, tmp_path):
    table = Table(spark, tmp_path, [], in_catalog=True)
    wider = spark.sql("SELECT 7L AS id, 'c' AS code, 'p' AS part, 'oral' AS route").write.option("mergeSchema", True)
    try:
        assert table.changes_by(APPEND) is None
        table.run(f"ALTER TABLE {{}} SET TBLPROPERTIES ({FEED})")
        assert table.changes_by(UPDATE) == (1, 1)
        assert table.changes_by(lambda: wider.saveAsTable(table.name, "delta", "append")) is None
    finally:
        table.drop()
