"""What a warehouse has published, as one set of settings sees it."""

import logging
from collections.abc import Sequence
from functools import cached_property

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from rxcohort.claims.blobs import with_arrays
from rxcohort.claims.frames import stack
from rxcohort.errors import UserError, did_you_mean
from rxcohort.export import has_plain_columns
from rxcohort.stages.fingerprint import outdated_steps, with_needs
from rxcohort.stages.step import Step, Workspace
from rxcohort.stages.views import VIEWS
from rxcohort.tables.table import Table
from rxcohort.tables.warehouse import RUNS
from rxcohort.warehouse import Entry, Warehouse

log = logging.getLogger(__name__)

#: A table of at most this size is exported without Spark.
_SMALL_BYTES = 64 << 20


class Published:
    """The common tables, and the tables of each study or analysis that `steps` plan."""

    def __init__(self, warehouse: Warehouse, steps: Sequence[Step]) -> None:
        self._warehouse, self._steps = warehouse, steps
        planned = {step.key for step in self._steps}
        self.entries = [e for e in warehouse.entries() if not e.scope or e.key in planned]

    @property
    def names(self) -> list[str]:
        return sorted({*self._stored, RUNS.name, *self._views}) if self.entries else []

    @property
    def workspace(self) -> Workspace:
        """The common tables, as they are stored."""
        return Workspace(self._warehouse, self.entries)

    @property
    def _stored(self) -> set[str]:
        return {entry.table for entry in self.entries}

    @property
    def _views(self) -> list[str]:
        return [name for name, view in VIEWS.items() if view.base.name in self._stored]

    @cached_property
    def outdated(self) -> set[tuple[str, str]]:
        """The (name, scope) of the steps that these settings would run again, the source aside."""
        return outdated_steps(self._steps, self.entries)

    def read(self, name: str) -> DataFrame:
        if name == RUNS.name and (runs := self._warehouse.runs()) is not None:
            return runs
        if name in self._views:
            self._warn_if_outdated(name, [entry for entry in self.entries if entry.table == VIEWS[name].base.name])
            return VIEWS[name].read(self.workspace)
        parts = [with_arrays(self._warehouse.read(entry.generation)) for entry in self._parts(name)]
        if len({dict(part.dtypes).get("person_id") for part in parts}) > 1:  # analyses of different sources
            parts = [part.withColumn("person_id", part["person_id"].cast("string")) for part in parts]
        return stack(parts, fill_missing=True)

    def for_export(self, name: str) -> DataFrame | pa.Table:
        """The rows that `read` gives: on the driver if the table is small, local and of plain columns."""
        stored = [entry for entry in self.entries if entry.table == name]
        generations = [RUNS.name] if name == RUNS.name and self.entries else [entry.generation for entry in stored]
        parts = [self._warehouse.load_if_local(each, _SMALL_BYTES // len(generations)) for each in generations]
        plain = [part for part in parts if part is not None and has_plain_columns(part.schema)]
        if len(plain) < len(parts) or len({part.schema for part in plain}) != 1:
            return self.read(name)
        self._warn_if_outdated(name, stored)
        return pa.concat_tables(plain)

    def collect(self, table: Table) -> pd.DataFrame:
        """A small table, on the driver."""
        parts = [self._warehouse.collect(table, entry.generation) for entry in self._parts(table.name)]
        return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)

    def _parts(self, name: str) -> list[Entry]:
        parts = [entry for entry in self.entries if entry.table == name]
        if not parts:
            hint = did_you_mean(name, self.names) or " Run the stage that writes it first."
            raise UserError(f"The warehouse {self._warehouse.location} has no table {name!r}.{hint}")
        self._warn_if_outdated(name, parts)
        return parts

    def _warn_if_outdated(self, name: str, parts: Sequence[Entry]) -> None:
        keys = {entry.key for entry in parts}
        # Digesting the code of every other step would be a quarter of a look-up.
        steps = with_needs(self._steps, {step.unit for step in self._steps if step.key in keys})
        if keys - ({step.key for step in steps} - outdated_steps(steps, self.entries)):
            log.warning("Warning: %s was published from other settings, data or code. Run again to update it.", name)
