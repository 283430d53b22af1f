"""Opens the tables that imported definitions read: those of an OMOP source, and the user's own."""

from collections.abc import Callable, Collection

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from rxcohort.claims.frames import stack
from rxcohort.claims.intake.columns import Columns
from rxcohort.claims.intake.files.listing import Part, TableFinder
from rxcohort.claims.intake.files.reading import open_sheets
from rxcohort.platforms import require_shared
from rxcohort.session import LazySession
from rxcohort.settings.source import SourceSettings


class SourceTables:
    def __init__(self, spark: SparkSession | LazySession, settings: SourceSettings) -> None:
        self._session, self.settings = LazySession.of(spark), settings
        self._finder = TableFinder(settings.path, spark, settings.encoding)
        #: Sentences about the tables and columns that were needed and are missing.
        self.cautions: list[str] = []
        #: The number of rows of each of the user's tables.
        self.rows_read: dict[str, int] = {}
        self._opened: dict[str, DataFrame] = {}

    @property
    def spark(self) -> SparkSession:
        return self._session()

    def parts(self, table: str) -> list[Part]:
        """The files of a table of the source, which may be none, or of one at a location."""
        if not table.isidentifier():
            return TableFinder("/").find([table])
        return self._finder.find([table]) if self._finder.has(table) else []

    def read(
        self, table: str, expected: Collection[str], select: Callable[[Columns], list[Column]]
    ) -> DataFrame | None:
        """Chosen columns of a table, or None if the source lacks it."""
        frames, parts = [], self.parts(table)
        require_shared(self.spark, [part.location for part in parts])
        for columns in map(Columns, open_sheets(self.spark, parts, expected)):
            selected = select(columns)
            frames.append(columns.read(self.spark).select(selected))
        if not frames:
            self.cautions.append(
                f"The source has no table {table}, so what an ATLAS cohort seeks there is never found."
            )
            return None
        self._opened[table] = stack(frames)
        return self._opened[table]

    def count(self, tables: Collection[str]) -> dict[str, int]:
        """The number of rows of some tables that have been read. One that the source lacks has none."""
        counts = stack(
            rows.agg(F.lit(name), F.count("*")).toDF("name", "rows")
            for name, rows in self._opened.items()
            if name in tables
        )
        return dict.fromkeys(tables, 0) | dict(counts.collect())
