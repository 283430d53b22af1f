"""What a warehouse has published, as one set of settings sees it."""

import logging
from collections.abc import Sequence
from functools import cached_property, reduce

import pandas as pd
from pyspark.sql import DataFrame

from rxcohort.errors import UserError, did_you_mean
from rxcohort.stages.fingerprint import outdated_steps
from rxcohort.stages.ingest import VIEWS
from rxcohort.stages.step import Step, Workspace
from rxcohort.tables.table import Table
from rxcohort.tables.warehouse import RUNS
from rxcohort.warehouse import Entry, Warehouse

log = logging.getLogger(__name__)

_VIEWS = {table.name: view for table, view in VIEWS.items()}


class Published:
    """The common tables, and those of the studies and analyses that `steps` plan."""

    def __init__(self, warehouse: Warehouse, steps: Sequence[Step]) -> None:
        self._warehouse, self._steps = warehouse, steps
        planned = {(step.name, step.scope) for step in self._steps}
        self.entries = [e for e in warehouse.entries() if not e.scope or (e.step, e.scope) in planned]

    @property
    def names(self) -> list[str]:
        stored = {entry.table for entry in self.entries}
        return sorted({*stored, RUNS.name, *(_VIEWS if "timelines" in stored else ())}) if stored else []

    @cached_property
    def outdated(self) -> set[tuple[str, str]]:
        """The (name, scope) of the steps that these settings would run again, the source aside."""
        fingerprints = {(entry.step, entry.scope): entry.fingerprint for entry in self.entries}
        return outdated_steps(self._steps, fingerprints)

    def read(self, name: str) -> DataFrame:
        if name == RUNS.name and (runs := self._warehouse.runs()) is not None:
            return runs
        if name in _VIEWS and name in self.names:
            return _VIEWS[name](Workspace(self._warehouse, self.entries))
        parts = [self._warehouse.read(entry.generation) for entry in self._parts(name)]
        if len({dict(part.dtypes).get("person_id") for part in parts}) > 1:  # analyses of different sources
            parts = [part.withColumn("person_id", part["person_id"].cast("string")) for part in parts]
        return reduce(lambda upper, lower: upper.unionByName(lower, allowMissingColumns=True), parts)

    def collect(self, table: Table) -> pd.DataFrame:
        """A small table, on the driver."""
        parts = [self._warehouse.collect(table, entry.generation) for entry in self._parts(table.name)]
        return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)

    def _parts(self, name: str) -> list[Entry]:
        parts = [entry for entry in self.entries if entry.table == name]
        if not parts:
            hint = did_you_mean(name, self.names) or " Run the stage that writes it first."
            raise UserError(f"The warehouse {self._warehouse.location} has no table {name!r}.{hint}")
        if any((entry.step, entry.scope) in self.outdated for entry in parts):
            log.warning("Warning: %s was published from other settings, data or code. Run again to update it.", name)
        return parts
