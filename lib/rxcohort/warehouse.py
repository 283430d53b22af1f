"""The only reader and writer of the warehouse's Delta tables.

Delta commits one table at a time. So each table is written as a new, immutable generation, and one commit to the
manifest publishes a stage's generations together.
"""

import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlparse

import pandas as pd
from filelock import FileLock, Timeout
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from rxcohort.errors import UserError
from rxcohort.settings.root import is_catalog_schema
from rxcohort.settings.section import is_uri
from rxcohort.tables.table import Table
from rxcohort.tables.warehouse import MANIFEST, RUNS

FORMAT_VERSION = 1

_GENERATION = re.compile(r"[a-z_]+__[0-9a-f]{32}")
_NO_SUCH_TABLE = re.compile(r"\[(PATH_NOT_FOUND|TABLE_OR_VIEW_NOT_FOUND|DELTA_(PATH_DOES_NOT_EXIST|TABLE_NOT_FOUND))\]")


class Entry(NamedTuple):
    """A row of the manifest."""

    table: str
    scope: str
    generation: str
    step: str
    fingerprint: str


class Warehouse:
    def __init__(self, spark: SparkSession, location: str) -> None:
        self.spark = spark
        self.location = unquote(urlparse(location).path) if location.startswith("file:") else location
        self._in_catalog = is_catalog_schema(self.location)
        self._folder = None if self._in_catalog or is_uri(self.location) else Path(self.location)
        self._collected: dict[str, pd.DataFrame] = {}

    def entries(self) -> list[Entry]:
        """What is published now."""
        manifest = self.read_if_present(MANIFEST.name)
        if manifest is None:
            return []
        if "format_version" not in manifest.columns:
            raise UserError(f"{self.location} has a table named {MANIFEST.name} that rxcohort did not write.")
        rows = manifest.collect()
        if (version := max((row.format_version for row in rows), default=0)) > FORMAT_VERSION:
            raise UserError(
                f"The warehouse {self.location} has format {version}; this rxcohort reads up to {FORMAT_VERSION}. "
                "Upgrade rxcohort."
            )
        return [Entry(*(row[name] for name in Entry._fields)) for row in rows]

    def read(self, name: str) -> DataFrame:
        if self._in_catalog:
            return self.spark.table(f"{self.location}.{name}")
        return self.spark.read.format("delta").load(f"{self.location}/{name}")

    def collect(self, table: Table, generation: str) -> pd.DataFrame:
        """A small table in the order of its key. Generations never change, so each is fetched once."""
        if generation not in self._collected:
            rows = self.read(generation).toPandas()
            self._collected[generation] = rows.sort_values(list(table.key), ignore_index=True)
        return self._collected[generation].copy()

    def read_if_present(self, name: str) -> DataFrame | None:
        try:
            rows = self.read(name)
            _ = rows.schema  # Spark Connect looks for the table only now.
        except AnalysisException as error:
            if _NO_SUCH_TABLE.search(str(error)):
                return None
            raise
        return rows

    def write(self, table: Table, rows: DataFrame | pd.DataFrame) -> str:
        """Write a generation that no reader sees yet, and return its name."""
        generation = f"{table.name}__{uuid.uuid4().hex}"
        self._save(table, rows, generation, "errorifexists")
        return generation

    def discard(self, generation: str) -> None:
        """Free the space of a generation that was never published."""
        if self._folder:
            shutil.rmtree(self._folder / generation)

    def publish(self, entries: Iterable[Entry]) -> None:
        """Make `entries` the whole of what is published, in one commit."""
        rows = pd.DataFrame(entries, columns=Entry._fields).assign(format_version=FORMAT_VERSION)
        self._save(MANIFEST, rows, MANIFEST.name, "overwrite")

    def record_runs(self, rows: pd.DataFrame) -> None:
        self._save(RUNS, rows, RUNS.name, "append")

    @contextmanager
    def writing(self) -> Iterator[list[Entry]]:
        """Be the only writer of a local warehouse, and yield what is published."""
        if self._in_catalog and not self.spark.catalog.databaseExists(self.location):
            raise UserError(f"There is no schema {self.location}. Create it, or write ./{self.location} for a folder.")
        if self._folder is None:
            yield self.entries()
            return
        lock = FileLock(self._folder / ".lock", timeout=0)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UserError(f"Another run is writing to the warehouse {self.location}.") from None
        except OSError as error:
            raise UserError(f"Cannot write to the warehouse {self.location}: {error.strerror}.") from None
        try:
            entries = self.entries()
            self._sweep(self._folder, {entry.generation for entry in entries})
            yield entries
        finally:
            lock.release()

    @staticmethod
    def _sweep(folder: Path, published: set[str]) -> None:
        # Done before a run, not after it, so that readers of what a run replaces have until the next one.
        # With nothing published the manifest may have been lost, and the generations are all that is left.
        for path in folder.iterdir() if published else ():
            if _GENERATION.fullmatch(path.name) and path.name not in published:
                shutil.rmtree(path)

    def _save(self, table: Table, rows: DataFrame | pd.DataFrame, name: str, mode: str) -> None:
        if isinstance(rows, pd.DataFrame):
            rows = self.spark.createDataFrame(rows[table.names], table.schema()).coalesce(1)
        table.check(dict(rows.dtypes))
        writer = rows.select(table.names).write.format("delta").mode(mode)
        if self._in_catalog:
            writer.saveAsTable(f"{self.location}.{name}")
        else:
            writer.save(f"{self.location}/{name}")
