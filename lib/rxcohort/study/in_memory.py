"""A study of timelines that are in memory, with no Spark and no warehouse."""

from copy import copy
from dataclasses import replace
from datetime import date

import pandas as pd
import pyarrow as pa

from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.cohorts.rows import Rows
from rxcohort.errors import UserError
from rxcohort.settings.study import StudySettings
from rxcohort.study.pipeline import STEPS, changed_steps
from rxcohort.study.store import MemoryStore, Study
from rxcohort.study.surveillance.look import STATE, take_look
from rxcohort.tables.claims import HIERARCHY, TIMELINES
from rxcohort.tables.embedding import CODE_GROUPS, EMBEDDINGS
from rxcohort.tables.surveillance import SURVEILLANCE
from rxcohort.tables.table import Table

_STEPS = {step.name: step for step in STEPS}
_WRITERS = {table.name: step.name for step in STEPS for table in step.writes}


class InMemoryStudy:
    """The tables of a study, as a warehouse would hold them but for the column `study`. Each is made when first read.

    Its inputs are the tables of the same names. Coverage is taken as it is given.
    """

    def __init__(
        self,
        timelines: pa.Table | pa.RecordBatch,
        codes: pd.DataFrame,
        settings: StudySettings,
        embeddings: pd.DataFrame | None = None,
        seed: int = 0,
        code_groups: pd.DataFrame | None = None,
        hierarchy: pd.DataFrame | None = None,
    ) -> None:
        _refuse_claims_lag(settings)
        known = {EMBEDDINGS: embeddings, CODE_GROUPS: code_groups, HIERARCHY: hierarchy}
        self.study, self._done = Study(settings, codes, seed), set[str]()
        self._store = MemoryStore({TIMELINES: LocalRows(timelines), **known})

    def table(self, table: Table) -> pd.DataFrame:
        """A table, in the order of its key. Those of surveillance are made by `look`."""
        if table not in STATE:
            self._run(_WRITERS[table.name])
        return self._store.collect(table)

    def rows(self, table: Table) -> Rows:
        """A table that has a row for each member or pair, to compute on."""
        self._run(_WRITERS[table.name])
        return self._store.rows(table)

    def variant(self, settings: StudySettings) -> "InMemoryStudy":
        """A study of the same data under other settings. It shares the tables made so far that those do not change."""
        _refuse_claims_lag(settings)
        other, changed = copy(self), changed_steps(self.study.settings, settings)
        other.study, other._done = replace(self.study, settings=settings), self._done - changed
        other._store = MemoryStore()
        other._store.tables = {
            name: rows for name, rows in self._store.tables.items() if _WRITERS.get(name) not in changed
        }
        return other

    def look(self, data_through: date, earlier: "InMemoryStudy | None" = None, version: str = "") -> pd.DataFrame:
        """The table `surveillance` after a look at these data, going on from the study of an `earlier` delivery."""
        self._run(STEPS[-1].name)
        if earlier:
            self._store.tables |= {table.name: earlier._store.tables[table.name] for table in STATE}
        take_look(self.study, self._store, version, data_through)
        return self._store.collect(SURVEILLANCE)

    def _run(self, name: str) -> None:
        if name not in self._done:
            for need in _STEPS[name].needs:
                self._run(need)
            _STEPS[name].run(self.study, self._store)
            self._done.add(name)


def _refuse_claims_lag(settings: StudySettings) -> None:
    if settings.claims_lag_days:
        raise UserError("claims_lag_days needs a warehouse, which knows the last claim. Set data_through.")
