"""The only reader and writer of the warehouse's Delta tables.

Delta commits one table at a time. So each table is written as a new, immutable generation, and one commit to the
manifest publishes a stage's generations together. A generation may be an earlier one, amended for some people.
"""

import logging
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from rxcohort.catalog_names import is_catalog_schema
from rxcohort.errors import UserError
from rxcohort.locations import is_on_disk
from rxcohort.platforms import safe_warehouse
from rxcohort.session import LazySession
from rxcohort.tables.table import Table
from rxcohort.tables.warehouse import IRREPLACEABLE, MANIFEST, RUNS
from rxcohort.warehouse import amendments, locks
from rxcohort.warehouse.amendments import Amended, stored_tables
from rxcohort.warehouse.stores import Condition, Folder, Schema, Store

log = logging.getLogger(__name__)

OLDEST_FORMAT, FORMAT_VERSION = 2, 3
#: The driver keeps this much of the tables of people that it last wrote or loaded.
_HELD_BYTES = 256 * 2**20

_GENERATION = re.compile(r"[a-z_]+__[0-9a-f]{32}")
_BEYOND_DELTA_RS = re.compile(r"[][|]")  # It panics at these in a path.


def is_table_name(name: str) -> bool:
    """Whether a warehouse may have a table of this name."""
    return name in (MANIFEST.name, RUNS.name) or _GENERATION.fullmatch(name) is not None


def _new_name(table: Table) -> str:
    return f"{table.name}__{uuid.uuid4().hex}"


class Entry(NamedTuple):
    """A row of the manifest."""

    table: str
    scope: str
    generation: str
    step: str
    fingerprint: str

    @property
    def key(self) -> tuple[str, str]:
        """The name and scope of the step that wrote the table."""
        return self.step, self.scope


def as_void(entry: Entry) -> Entry:
    """The entry, under a fingerprint that no step can have. Its step then counts as outdated."""
    return entry._replace(fingerprint=entry.fingerprint.removesuffix(".void") + ".void")


class Warehouse:
    def __init__(self, spark: SparkSession | LazySession, location: str) -> None:
        """`location` is resolved."""
        self.session = LazySession.of(spark)
        self.location = location
        self._collected: dict[str, pd.DataFrame] = {}
        self._held: dict[str, pa.Table] = {}
        self._sizes: dict[str, int] = {}
        self._bytes: dict[str, int] = {}
        self._confirm_lock: locks.Confirm = lambda: None

    @property
    def spark(self) -> SparkSession:
        return self.session()

    @property
    def is_local(self) -> bool:
        """Whether the driver reads its tables without Spark."""
        return self._store.is_local

    def entries(self) -> list[Entry]:
        """What is published now."""
        store = self._nearest_store
        with self._explained(MANIFEST.name):
            if not store.has(MANIFEST.name):
                return []
            manifest = store.collect(MANIFEST.name)
        if "format_version" not in manifest:
            raise UserError(f"{self.location} has a table named {MANIFEST.name} that rxcohort did not write.")
        if (version := max(manifest["format_version"], default=0)) > FORMAT_VERSION:
            raise UserError(
                f"The warehouse {self.location} has format {version}; this rxcohort reads up to {FORMAT_VERSION}. "
                "Upgrade rxcohort."
            )
        if 0 < version < OLDEST_FORMAT:
            raise UserError(
                f"The warehouse {self.location} has format {version}, which no release wrote. Use a new one."
            )
        return [Entry(*row) for row in manifest[list(Entry._fields)].itertuples(index=False)]

    def read(self, generation: str, table: Table | None = None) -> DataFrame:
        """Columns of `table` that an earlier format lacked are null, or empty if they are arrays."""
        if parts := Amended.parse(generation):
            return amendments.exchanged(self.read(parts.base, table), *map(self.read, parts[1:]))
        with self._explained(generation):
            rows = self._store.read(generation)
        present = rows.columns if table else []
        for name, kind, _ in table.columns if table else ():
            if name not in present:
                rows = rows.withColumn(name, (F.array() if kind.startswith("array") else F.lit(None)).cast(kind))
        return rows

    def collect(self, table: Table, generation: str) -> pd.DataFrame:
        """A small table in the order of its key. Generations never change, so each is fetched once."""
        if generation not in self._collected:
            with self._explained(generation):
                rows = self._nearest_store.collect(generation)
            added = [column for column in table.columns if column.name not in rows]  # since an earlier format
            rows = rows.assign(**{c.name: [[] if c.type.startswith("array") else None] * len(rows) for c in added})
            self._collected[generation] = rows.sort_values(list(table.key), ignore_index=True)
        return self._collected[generation].copy()

    def select(self, generation: str, values: Mapping[str, object]) -> pd.DataFrame:
        """The rows of a table of any size that have these values in these columns."""
        with self._explained(generation):
            return self._nearest_store.select(generation, values)

    def count_by(self, generation: str, keys: Sequence[str], conditions: Mapping[str, Condition]) -> pd.DataFrame:
        """For each value of `keys` in a table of any size, the number of rows that meet each condition."""
        with self._explained(generation):
            return self._nearest_store.count_by(generation, keys, conditions)

    def damaged(self, entries: Iterable[Entry]) -> set[str]:
        """The generations of `entries` that are gone or cannot be read."""
        names = {entry.generation: stored_tables(entry.generation) for entry in entries}
        damaged = self._nearest_store.damaged(set(chain(*names.values())))
        return {generation for generation, own in names.items() if damaged.intersection(own)}

    def count(self, generation: str) -> int:
        if parts := Amended.parse(generation):
            return self.count(parts.base) - self.count(parts.hidden) + self.count(parts.added)
        if generation not in self._sizes:
            self._sizes[generation] = self._store.count(generation)
        return self._sizes[generation]

    def bytes(self, generation: str) -> int:
        """About how much memory a generation would take."""
        if generation not in self._bytes:
            parts = Amended.parse(generation)
            self._bytes[generation] = sum(map(self._store.bytes, (parts.base, parts.added) if parts else [generation]))
        return self._bytes[generation]

    def load(self, generation: str) -> pa.Table:
        """A generation as it is stored, on the driver."""
        if parts := Amended.parse(generation):
            return amendments.exchanged_in_memory(*map(self.load, parts))
        if (rows := self._held.pop(generation, None)) is None:
            with self._explained(generation):
                rows = self._store.load(generation)
        self._hold(generation, rows)
        return rows

    def load_if_local(self, generation: str, most_bytes: int) -> pa.Table | None:
        """A generation as it is stored, if it is at most so large and can be read without Spark."""
        with self._explained(generation):
            is_near = self.is_local and self.bytes(generation) <= most_bytes
        return self.load(generation) if is_near else None

    def _hold(self, generation: str, rows: pa.Table) -> None:
        self._held[generation] = rows
        while sum(held.get_total_buffer_size() for held in self._held.values()) > _HELD_BYTES:
            del self._held[next(iter(self._held))]

    def write(self, table: Table, rows: DataFrame | pd.DataFrame | pa.Table) -> str:
        """Write a generation that no reader sees yet, and return its name."""
        generation = _new_name(table)
        if isinstance(rows, pd.DataFrame):
            self._store.put(generation, rows, table)
            self._sizes[generation] = len(rows)
        elif isinstance(rows, pa.Table):
            table.check({field.name: field.dataType.simpleString() for field in from_arrow_schema(rows.schema)})
            self._store.save(generation, stored := rows.select(table.names))
            self._hold(generation, stored)
            self._sizes[generation] = len(rows)
        else:
            table.check(dict(rows.dtypes))
            self._store.write(generation, rows.select(table.names))
        return generation

    def amend(self, table: Table, generation: str, removed: DataFrame, added: DataFrame, people: int) -> str:
        """Write what becomes of a generation when its rows `removed` give way to `added`, and return its name.

        The table has one row a person, and the change concerns at most so many `people`.
        """
        parts = Amended.parse(generation)
        base, amended = (parts.base, max(map(self.count, parts[1:]))) if parts else (generation, 0)
        is_large = amended + people > min(amendments.MOST_PEOPLE, amendments.MOST_SHARE * self.count(base))
        # Somebody whom the source has erased must leave the disk too, and not only be hidden.
        if is_large or not amendments.without(removed.select("person_id"), added).isEmpty():
            return self.write(table, amendments.exchanged(self.read(generation, table), removed, added))
        hidden = removed.select("person_id")
        if parts:
            earlier = self.read(parts.added)
            hidden = self.read(parts.hidden).unionByName(amendments.without(hidden, earlier))
            added = amendments.exchanged(earlier, removed, added)
        self._store.write(name := _new_name(table), hidden.coalesce(1))
        return str(Amended(base, name, self.write(table, added)))

    def discard(self, generation: str) -> None:
        """Delete a generation that is not published. If it amends an earlier generation, the earlier one stays."""
        for name in parts[1:] if (parts := Amended.parse(generation)) else [generation]:
            self._held.pop(name, None)
            try:
                self._store.drop(name)
            except Exception as error:  # Such as no right to delete, which harms no result.
                log.warning("Warning: could not delete the old table %s (%s).", name, type(error).__name__)

    def publish(self, entries: Iterable[Entry]) -> None:
        """Make `entries` the whole of what is published, in one commit."""
        rows = pd.DataFrame(entries, columns=Entry._fields).assign(format_version=FORMAT_VERSION)
        self._confirm_lock()
        self._store.put(MANIFEST.name, rows, MANIFEST, "overwrite")

    def runs(self) -> DataFrame | None:
        return self._store.read(RUNS.name) if self._store.has(RUNS.name) else None

    def record_runs(self, rows: pd.DataFrame) -> None:
        self._confirm_lock()
        self._store.put(RUNS.name, rows, RUNS, "append")

    @contextmanager
    def writing(self) -> Iterator[list[Entry]]:
        """Be the only writer, and yield what is published. A step with a damaged table is marked as void."""
        with safe_warehouse(self.session, self.location), self._lock() as self._confirm_lock:
            entries = self.entries()
            names = self._store.names()
            self._refuse_other_tables(names, bool(entries))
            self._sweep(names, {name for entry in entries for name in stored_tables(entry.generation)})
            yield self._to_repair(entries)

    def _lock(self) -> AbstractContextManager[locks.Confirm]:
        return locks.file_lock(Path(self.location)) if is_on_disk(self.location) else locks.lease(self._store)

    def _refuse_other_tables(self, names: list[str], has_manifest: bool) -> None:
        """Refuse to write over a table that is somebody else's, or over the remains of a warehouse."""
        if RUNS.name in names and self._store.has(RUNS.name):
            with self._explained(RUNS.name):
                if set(self._store.columns(RUNS.name)) != set(RUNS.names):
                    raise UserError(f"{self.location} has a table named {RUNS.name} that rxcohort did not write.")
        if has_manifest or not any(map(_GENERATION.fullmatch, names)):
            return
        # A first run that failed leaves generations too, but none that a manifest has named.
        statuses = self._store.collect(RUNS.name)["status"] if self._store.has(RUNS.name) else ()
        if "published" in set(statuses) or any(name.partition("__")[0] in IRREPLACEABLE for name in names):
            raise self._damage(MANIFEST.name)

    def _to_repair(self, entries: list[Entry]) -> list[Entry]:
        damaged = self.damaged(entries)
        for entry in entries:
            if entry.generation in damaged and entry.table in IRREPLACEABLE:
                raise self._damage(entry.generation)
        steps = {entry.key for entry in entries if entry.generation in damaged}
        for step, scope in sorted(steps):
            log.warning("Warning: a table of %s is damaged.", f"{scope} {step}".strip())
        return [as_void(e) if e.key in steps else e for e in entries if e.generation not in damaged]

    @contextmanager
    def _explained(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, UserError) or not self._nearest_store.damaged([name]):
                raise
            raise self._damage(name) from None

    def _damage(self, name: str) -> UserError:
        advice = {
            MANIFEST.name: "Restore it from a backup, or use a new warehouse. The other tables are untouched: those "
            "named looks__* hold every study's published estimates.",
            **dict.fromkeys(
                IRREPLACEABLE, "It held a study's published results. Restore it from a backup, or use a new warehouse."
            ),
            RUNS.name: "Restore it from a backup, or move it away.",
        }.get(name.partition("__")[0], "Run again to rebuild it.")
        return UserError(f"The table {name} of the warehouse {self.location} is missing or damaged. {advice}")

    def _sweep(self, names: list[str], published: set[str]) -> None:
        # Done before a run, not after it, so that readers of what a run replaces have until the next one.
        self._confirm_lock()
        # With nothing published, they may be all that is left of a warehouse.
        for name in names if published else ():
            if _GENERATION.fullmatch(name) and name not in published:
                self.discard(name)

    @cached_property
    def _store(self) -> Store:
        if not is_catalog_schema(self.location):
            return self._folder(self.session.is_local)
        if not (schema := Schema(self.session, self.location)).exists():
            raise UserError(f"There is no schema {self.location}. Create it, or write ./{self.location} for a folder.")
        return schema

    @property
    def _nearest_store(self) -> Store:
        """The store for reading to the driver. It needs no Spark if the warehouse is on the driver's disk."""
        is_in_sight = is_on_disk(self.location) and "_store" not in vars(self)
        return self._folder(by_delta_rs=True) if is_in_sight else self._store

    def _folder(self, by_delta_rs: bool) -> Store:
        if not by_delta_rs or not is_on_disk(self.location) or _BEYOND_DELTA_RS.search(self.location):
            return Folder(self.session, self.location)
        from rxcohort.warehouse.local_folder import LocalFolder  # Only a warehouse on a disk loads delta-rs.

        return LocalFolder(self.session, self.location)
