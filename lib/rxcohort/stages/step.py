"""A step of a stage, and the view of the warehouse that it works in."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from rxcohort.session import LazySession
from rxcohort.tables.table import Table
from rxcohort.warehouse import Entry, Warehouse
from rxcohort.warehouse.stores import Condition

#: A name and a scope.
Key = tuple[str, str]
#: The last thing that a step of a run has made through `Workspace.reuse`, under what it was made from.
Memo = dict[tuple, Any]
_Made = TypeVar("_Made")


class Workspace:
    """Reads what is published or drafted so far; what it writes is published when the whole stage has succeeded."""

    def __init__(
        self, warehouse: Warehouse, entries: Sequence[Entry], scope: str = "", memo: Memo | None = None
    ) -> None:
        self.location = warehouse.location
        self.written: dict[str, str] = {}
        self._warehouse, self._scope, self._memo = warehouse, scope, Memo() if memo is None else memo
        self._every_entry = entries
        #: Gives a part of a long step's work. It is made only if no earlier try at the very same work has made it.
        self.checkpoint: Callable[[Table, int, Callable[[], DataFrame]], DataFrame]
        self._entries = {entry.table: entry for entry in entries if entry.scope in ("", scope)}

    @property
    def spark(self) -> SparkSession:
        return self._warehouse.spark

    @property
    def is_local(self) -> bool:
        return self._warehouse.is_local

    def of_scope(self, scope: str) -> "Workspace":
        """The tables of another study or analysis, to read."""
        return Workspace(self._warehouse, self._every_entry, scope)

    @contextmanager
    def scratch(self) -> Iterator["Workspace"]:
        """A workspace with the same tables. What is written to it is gone afterwards."""
        own = [Entry(table, self._scope, name, "", "") for table, name in self.written.items()]
        other = Workspace(self._warehouse, [*self._every_entry, *own], self._scope)
        try:
            yield other
        finally:
            for generation in other.written.values():
                self._warehouse.discard(generation)

    def has(self, table: Table) -> bool:
        return table.name in self._entries or table.name in self.written

    def fingerprint(self, table: Table) -> str:
        """The fingerprint of the step that wrote `table`."""
        return self._entries[table.name].fingerprint

    def count(self, table: Table) -> int:
        return self._warehouse.count(self._generation(table))

    def bytes(self, table: Table) -> int:
        """About how much memory a table would take."""
        return self._warehouse.bytes(self._generation(table))

    def load(self, table: Table) -> pa.Table:
        """A table of people, as it is stored, on the driver. The caller bounds its size."""
        return self._warehouse.load(self._generation(table))

    def read(self, table: Table) -> DataFrame:
        return self._warehouse.read(self._generation(table), table)

    def collect(self, table: Table) -> pd.DataFrame:
        """A table that does not grow with the population, on the driver, in the order of its key."""
        return self._warehouse.collect(table, self._generation(table))

    def select(self, table: Table, **values: object) -> pd.DataFrame:
        """The rows that have these values, on the driver, in no order. The caller bounds their number."""
        return self._warehouse.select(self._generation(table), values)

    def count_by(self, table: Table, *keys: str, **conditions: Condition) -> pd.DataFrame:
        """For each value of `keys`, the number of rows that meet each condition, in no order."""
        return self._warehouse.count_by(self._generation(table), keys, conditions)

    def reuse(self, make: Callable[[], _Made], *tables: Table) -> _Made:
        """What `make` builds from `tables`. Steps of one scope that follow each other in a run build it once."""
        key = self._scope, *(self._generation(table) for table in tables if self.has(table))
        if key not in self._memo:
            self._memo.clear()
            self._memo[key] = make()
        return self._memo[key]

    def write(self, table: Table, rows: DataFrame | pd.DataFrame | pa.Table) -> None:
        """Write a table. Rows with person ids come from Spark or Arrow."""
        generation = self._warehouse.write(table, rows)
        self.discard(table)
        self.written[table.name] = generation

    def amend(self, table: Table, removed: DataFrame, added: DataFrame, people: int) -> None:
        """Exchange the rows of at most so many `people` in a published table that has one row a person."""
        published = self._entries[table.name].generation
        self.written[table.name] = self._warehouse.amend(table, published, removed, added, people)

    def keep(self, *tables: Table) -> None:
        """Leave tables of this step as they were published."""
        self.written |= {table.name: self._entries[table.name].generation for table in tables}

    def share(self, table: Table, other: "Workspace") -> None:
        """Publish the generation that another scope has of a table under this scope too."""
        self.written[table.name] = other._generation(table)

    def discard(self, table: Table) -> None:
        """Forget a table that this step wrote only to work from."""
        generation, kept = self.written.pop(table.name, None), self._entries.get(table.name)
        if generation and not (kept and kept.generation == generation):
            self._warehouse.discard(generation)

    def _generation(self, table: Table) -> str:
        return self.written.get(table.name) or self._entries[table.name].generation


@dataclass(frozen=True)
class Step:
    """The unit of work that is never done twice. Steps of the same stage and scope are published together."""

    name: str
    stage: str
    build: Callable[[Workspace], None]
    needs: tuple[str | Key, ...] = ()
    """The earlier steps whose tables it reads. A name alone is of its own scope or the common one."""
    settings: object = None
    """The settings that its result depends on, as anything that pydantic can turn into JSON."""
    outside: Callable[[LazySession], object] | None = None
    """Describes the present state of what it reads outside the warehouse, such as sizes and times of files."""
    scope: str = ""
    """The study or analysis that it belongs to."""
    by_default: bool = True
    """Whether `run` includes it when no other step needs it."""
    update: Callable[[bool, Workspace], None] | None = None
    """How `refresh` moves its tables on, in place of `build`. It is told whether the present code wrote them."""
    also_reads: tuple = ()
    """Further settings that it depends on, which are among the `settings` of another step of its stage."""
    rows_read: Table | None = None
    """The table, shaped like `quality`, that counts the rows it read. A delivery with smaller counts is refused."""
    is_registered: bool = False
    """Whether it stays as published through new data and new code, until the settings of its stage change."""
    copy: Callable[[Workspace, Workspace], None] | None = None
    """In place of `build`, takes its tables from the first workspace, whose scope has done the very same work."""
    can_do_without: tuple[str, ...] = ()
    """The steps among `needs` that this step runs without if the data are too few for them."""
    is_dispensable: bool = False
    """Whether a run succeeds without it, if the data are too few for it and a step that needs it did without."""
    needs_spark: bool = True
    """Whether Spark is started for it. If not, Spark starts only if the step reads a table through it."""

    @property
    def key(self) -> Key:
        return self.name, self.scope

    @property
    def unit(self) -> Key:
        """What is published together."""
        return self.stage, self.scope
