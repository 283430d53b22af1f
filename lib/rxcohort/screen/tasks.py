"""Sends each drug's new users to the tasks that need them, and runs those tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from rxcohort.claims.timelines import TIMELINE_COLUMNS, UNSCANNED, list_array
from rxcohort.cohorts.design import Design, plain_design
from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.cohorts.outcomes import Outcomes
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.cohorts.sampling import is_sampled
from rxcohort.errors import UserError
from rxcohort.screen import comparison
from rxcohort.screen.outcomes import as_outcomes
from rxcohort.screen.planning import NO_COMPARATOR, Plan, Task
from rxcohort.screen.starts import Fills
from rxcohort.screen.systematic_error import with_bias
from rxcohort.screen.within_person import PRECISE, Cases, adds_companion, self_controlled
from rxcohort.settings.screen import ScreenSettings
from rxcohort.stats.threads import one_blas_thread
from rxcohort.study.calibration import usable
from rxcohort.study.store import MemoryStore, Study
from rxcohort.tables.claims import TIMELINES
from rxcohort.tables.screen import SCREEN_PARTS
from rxcohort.tables.table import Table

NO_OUTCOME = -1
#: Spark runs tasks of about this many events as one, since each of its own must first index the codes.
_EVENTS_A_PART = 5_000_000


@dataclass(frozen=True)
class Screen:
    """All that a task knows besides its people."""

    settings: ScreenSettings
    codes: pd.DataFrame
    known: dict[Table, pd.DataFrame]
    """The embeddings, and any learned groups and hierarchy."""
    groups: pd.DataFrame
    """The rows of `screen_outcomes`."""
    plan: Plan
    seed: int
    shared: dict[tuple, Any] = field(default_factory=dict, kw_only=True)
    """As in a `Study`."""

    @cached_property
    def outcomes(self) -> Outcomes:
        return as_outcomes(self.groups, len(self.codes))

    def run(self, timelines: Rows, tasks: Sequence[Task]) -> Rows:
        """The rows of `screen_parts`, by one scan and one shuffle."""
        cells = [(drug, n) for n, task in enumerate(tasks) for drug in (task.drug, *task.comparators) if drug >= 0]
        needs = sparse.csr_array((np.ones(len(cells)), tuple(np.array(cells).T)), (len(self.plan.drugs), len(tasks)))
        plan, washout_days, seed = self.plan, self.settings.washout_days, self.seed

        def address(batch: pa.RecordBatch) -> Columns:
            people, drugs, _ = sampled_starts(batch, Fills.of(batch, plan.drugs_of_code), plan, washout_days, seed)
            wanted = sparse.csr_array((np.ones(len(people)), (people, drugs)), (len(batch), needs.shape[0])) @ needs
            columns = [*batch.columns, list_array(wanted.indptr, wanted.indices.astype(np.int32))]
            return pa.record_batch(columns, [*batch.schema.names, "task"]).filter(np.diff(wanted.indptr) > 0)

        people = timelines.select(*(name for name in TIMELINES.names if name not in UNSCANNED))
        addressed = people.map(address, people.schema.append(pa.field("task", pa.list_(pa.int32()))))
        parts = int(np.clip(sum(task.events for task in tasks) // _EVENTS_A_PART, 8, 4 * len(tasks)))
        return addressed.map_shared(
            "task", lambda rows: self._work(rows, tasks[rows["task"][0].as_py()]), SCREEN_PARTS, parts
        )

    def _work(self, people: pa.RecordBatch, task: Task) -> pd.DataFrame:
        fills, found = Fills.of(people.select(TIMELINE_COLUMNS), self.plan.drugs_of_code), []
        owners, drugs, days = sampled_starts(people, fills, self.plan, self.settings.washout_days, self.seed)

        def work(other: int) -> pd.DataFrame:
            if other == NO_COMPARATOR:
                starters = people.take(owners[drugs == task.drug])
                columns, names = [*starters.columns, days[drugs == task.drug]], [*starters.schema.names, "index_day"]
                return self._within_people(pa.record_batch(columns, names), task.drug)
            # Only the first of the two drugs may bring somebody in, or switchers would be sampled more often.
            is_first = days <= np.minimum(fills.first(owners, task.drug), fills.first(owners, other))
            users = people.take(np.unique(owners[is_first & np.isin(drugs, [task.drug, other])]))
            return self._compare(users, task.drug, other)

        for other in task.comparators:
            try:
                with one_blas_thread():
                    rows = work(other)
            except Exception as error:  # One failure must not cost the rest. Another error's text could quote rows.
                reason = str(error) if isinstance(error, UserError) else f"It failed with a {type(error).__name__}."
                rows = pd.DataFrame([{"outcome_id": NO_OUTCOME, "reason": reason}])
            found.append(rows.assign(drug_id=task.drug, comparator_id=other))
        return pd.concat(found, ignore_index=True).reindex(columns=SCREEN_PARTS.names).astype({"reason": object})

    def design_of(self, drug: int) -> Design:
        """The new users of one drug, with the screen's washout and grace."""
        design = plain_design(self.codes, self.plan.drugs_of_code[:, [drug]].nonzero()[0])
        shared = self.settings.model_dump(include={"washout_days", "grace_days"})
        return replace(design, settings=design.settings.model_copy(update=shared))

    def _within_people(self, starters: pa.RecordBatch, drug: int) -> pd.DataFrame:
        is_other = (self.codes["kind"] == "drug") & (self.codes["code_id"] != self.plan.drugs["code_id"][drug])
        cases = Cases.of(starters, self.design_of(drug), self.outcomes, self.codes["last_day"].max())
        rows = self_controlled(cases, adds_companion(starters, is_other.to_numpy()))
        return with_bias(rows, rows[self._calibrates(rows) & (rows["standard_error"] < PRECISE)])

    def _compare(self, users: pa.RecordBatch, drug: int, other: int) -> pd.DataFrame:
        store = MemoryStore({TIMELINES: LocalRows(users), **self.known})
        settings = self.settings.study(*self.plan.drugs["entry"][[drug, other]])
        study = Study(settings, self.codes, self.seed, is_variant=True, shared=self.shared)
        verdict = comparison.judge(study, store)
        rows = pd.DataFrame() if verdict["reason"] else comparison.estimate(study, store, self.outcomes)
        rows = with_bias(rows, usable(rows[self._calibrates(rows)])) if len(rows) else rows
        return pd.concat([pd.DataFrame([verdict | {"outcome_id": NO_OUTCOME}]), rows], ignore_index=True)

    def _calibrates(self, rows: pd.DataFrame) -> np.ndarray:
        return self.groups["calibrates"].to_numpy()[rows["outcome_id"]]


def sampled_starts(
    people: pa.RecordBatch, fills: Fills, plan: Plan, washout_days: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    owners, drugs, days = fills.starts(people, washout_days)
    # Another seed than the study's, whose own samples would otherwise keep all of these or the same few.
    is_kept = is_sampled(people.select(["person_id"]).take(owners), plan.drugs["sampled"].to_numpy()[drugs], seed + 1)
    return owners[is_kept], drugs[is_kept], days[is_kept]
