"""A study's tables in the warehouse, and the choice of the executor that works on them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pandas as pd
import pyarrow as pa

from rxcohort.claims.blobs import to_blobs, to_lists
from rxcohort.claims.views import cut_coverage_in_memory
from rxcohort.cohorts.batches import bounded, empty_batch
from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.cohorts.rows import Rows
from rxcohort.cohorts.spark_rows import SparkRows
from rxcohort.stages.imports import has_imports, timelines_for, unused_columns
from rxcohort.stages.ingest import span_of
from rxcohort.stages.step import Workspace
from rxcohort.study.strata import Clusters
from rxcohort.tables.claims import TIMELINES
from rxcohort.tables.self_controlled import OBSERVED_USERS
from rxcohort.tables.study import MEMBERS, STUDY, USERS
from rxcohort.tables.subgroups import CLUSTERS, SUBGROUPS
from rxcohort.tables.table import Table

#: The driver itself works on a cohort that is within both. Every other table of people is bounded by these too.
MOST_LOCAL_PEOPLE, MOST_LOCAL_BYTES = 100_000, 128 * 2**20


class StudyStore:
    """The `Store` of the study `name`, within one step of a run."""

    def __init__(self, space: Workspace, name: str, forms: tuple = (), also_joined: Sequence[Table] = ()) -> None:
        """`forms` are the study's definitions, which decide what is read beside the timelines.

        `also_joined` are tables of people that may be larger than the cohort.
        """
        self._space, self._name, self._forms, self._also_joined = space, name, forms, also_joined
        self.has, self.collect, self.discard = space.has, space.collect, space.discard

    def rows(self, table: Table) -> Rows:
        if table is TIMELINES:
            return self._timelines()
        # The members decide for all their tables, since only the rows of one executor can be joined.
        deciding = [table] if table in (USERS, OBSERVED_USERS) else [MEMBERS, *filter(self.has, self._also_joined)]
        return _rows(self._space, table, all(map(self._fits, deciding)))

    def clusters(self, search: str) -> Clusters:
        found = self._space.of_scope(search)
        return Clusters(SparkRows(found.read(CLUSTERS)), found.collect(SUBGROUPS).set_index("cluster")["label"])

    @contextmanager
    def scratch(self) -> Iterator["StudyStore"]:
        with self._space.scratch() as space:
            yield StudyStore(space, self._name, self._forms, self._also_joined)

    def write(self, table: Table, rows: Rows | pd.DataFrame) -> None:
        if STUDY in table.columns:
            rows = rows.assign(study=self._name) if isinstance(rows, pd.DataFrame) else rows.assign("study", self._name)
        if isinstance(rows, LocalRows):
            batches = [*bounded(rows.table.to_batches())] or [empty_batch(rows.schema)]
            self._space.write(table, pa.Table.from_batches(map(to_blobs, batches)))
        else:
            self._space.write(table, rows.frame if isinstance(rows, SparkRows) else rows)

    def copy(self, table: Table, other: Workspace) -> None:
        """Take over a table of another study. One that does not name its study is shared, and not written again."""
        if STUDY not in table.columns:
            self._space.share(table, other)
        else:
            self.write(table, _rows(other, table, self._fits(MEMBERS)))

    def _timelines(self) -> Rows:
        """Small timelines on this machine are scanned in less time than Spark takes to start."""
        space, unused = self._space, unused_columns(self._forms)
        if has_imports(self._forms) or not (space.is_local and self._fits(TIMELINES)):
            return SparkRows(timelines_for(self._forms, space))
        stored, span = space.load(TIMELINES), span_of(space)
        batches = _batches(stored.select([name for name in stored.schema.names if name not in unused]))
        return LocalRows(pa.Table.from_batches(cut_coverage_in_memory(batch, *span) for batch in batches))

    def _fits(self, table: Table) -> bool:
        return self._space.count(table) <= MOST_LOCAL_PEOPLE and self._space.bytes(table) <= MOST_LOCAL_BYTES


class ScreenStore(StudyStore):
    """The `Store` of a screen. Its rows stay on Spark however few they are, since its many tasks need every core."""

    def __init__(self, space: Workspace) -> None:
        super().__init__(space, "")

    def rows(self, table: Table) -> Rows:
        return SparkRows(timelines_for((), self._space) if table is TIMELINES else self._space.read(table))


def _rows(space: Workspace, table: Table, is_local: bool) -> Rows:
    return LocalRows(pa.Table.from_batches(_batches(space.load(table)))) if is_local else SparkRows(space.read(table))


def _batches(stored: pa.Table) -> Iterator[pa.RecordBatch]:
    return map(to_lists, stored.to_batches() or [empty_batch(stored.schema)])
