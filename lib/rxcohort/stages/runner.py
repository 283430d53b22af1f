"""Runs the steps that are out of date, and publishes each stage whole or not at all."""

import json
import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from importlib import metadata

import pandas as pd
from pydantic_core import to_json
from pyspark.sql import DataFrame

from rxcohort.errors import SparkUnavailable, TooFewPeople, UserError
from rxcohort.session import raise_if_interrupted
from rxcohort.stages.fingerprint import Fingerprint, digest, needed_keys, with_needs
from rxcohort.stages.guards import has_looks, refuse_shrinkage
from rxcohort.stages.progress import progress
from rxcohort.stages.step import Key, Memo, Step, Workspace
from rxcohort.tables.table import Table
from rxcohort.warehouse import Entry, Warehouse, as_void

log = logging.getLogger(__name__)

_UNFINISHED = ", unfinished"


def run_steps(warehouse: Warehouse, plan: Sequence[Step], stages: Collection[str], rebuild: bool = False) -> None:
    """Bring `stages` and all that they need up to date. To `rebuild` is to redo what a refresh carried forward."""
    with warehouse.writing() as published:
        Run(warehouse, plan, published, "run").build(stages, rebuild)


@dataclass
class Draft:
    """What one stage of one scope has done so far."""

    steps: list[Step]
    entries: list[Entry] = field(default_factory=list)
    seconds: float = 0
    error: Exception | None = None
    is_kept: bool = False
    """Whether `entries` are the published tables of a registered study, under new fingerprints."""

    @contextmanager
    def attempt(self) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        except SparkUnavailable:
            raise
        except Exception as error:
            raise_if_interrupted(error)
            self.error = error
        self.seconds += time.perf_counter() - began


class Run:
    """One turn as the warehouse's only writer."""

    def __init__(self, warehouse: Warehouse, plan: Sequence[Step], published: list[Entry], command: str) -> None:
        self.warehouse, self.plan, self.published = warehouse, plan, published
        self._id, self._command = datetime.now(UTC).isoformat(timespec="milliseconds"), command
        self.refuses_shrinkage = has_looks(published)
        self._outside: dict[Key, object] = {}
        self._ready: dict[Key, Fingerprint] = {}
        #: The steps that the data are too few for, with the fingerprints that they would have had.
        self._impossible: dict[Key, Fingerprint] = {}
        self._drafts: dict[Key, Draft] = {}
        self._has_worked = False
        self._memo = Memo()

    def steps_for(self, stages: Collection[str]) -> list[Step]:
        return with_needs(self.plan, {step.unit for step in self.plan if step.stage in stages})

    def build(self, stages: Collection[str], rebuild: bool = False) -> None:
        """A failure stops only the stages that need the failed one."""
        steps = self.steps_for(stages)
        self._drafts = drafts = {
            step.unit: Draft([other for other in steps if other.unit == step.unit]) for step in steps
        }
        for step in steps:
            draft, is_last = drafts[step.unit], step is drafts[step.unit].steps[-1]
            if draft.error:
                continue
            needs = needed_keys(step, self.plan)
            if missing := {key for key in needs if key not in self._ready} - self._waived(step):
                if step.is_dispensable and missing <= self._impossible.keys():
                    self._impossible[step.key] = self._wanted_now(step)
                if is_last:
                    self.record(draft, "skipped")
                continue
            with draft.attempt():
                self._bring_up_to_date(step, draft, rebuild)
                if is_last and draft.entries:
                    self.publish(draft.entries)
            if isinstance(draft.error, TooFewPeople):
                self._impossible[step.key] = self._wanted_now(step)
            if draft.error:
                for unpublished in draft.steps:
                    self._ready.pop(unpublished.key, None)
                self.record(draft, "failed")
                self._withdraw_superseded(draft.steps[: draft.steps.index(step) + 1])
            elif is_last and draft.entries:
                self.record(draft, "kept" if draft.is_kept else "published")
        if not self._has_worked:
            log.info("Everything is up to date")
        self._excuse_impossible(steps)
        raise_failures(drafts.values())

    def _waived(self, step: Step) -> set[Key]:
        """The impossible steps that `step` does without."""
        return {key for key in self._impossible if key[0] in step.can_do_without}

    def _excuse_impossible(self, steps: Sequence[Step]) -> None:
        """Too few data are only a warning if they have stopped nothing but dispensable steps, and others went on."""
        asked_for = [step for step in steps if not step.is_dispensable]
        unmet = [(self._impossible.keys() & needed_keys(step, self.plan)) - self._waived(step) for step in asked_for]
        if any(map(self._waived, asked_for)) and not any(unmet):
            for draft in self._drafts.values():
                if isinstance(draft.error, TooFewPeople):
                    log.warning("Warning: the methods that need embeddings were left out. %s", draft.error)
                    draft.error = None

    def _withdraw_superseded(self, tried: Sequence[Step]) -> None:
        """Mark the result of a failed study or analysis as outdated, if a table of the user's has changed under it.

        Readers compare settings and code with the manifest, but do not look at files.
        """
        changed = {
            step.key
            for step in tried
            if step.scope and step.outside and not step.is_registered
            if self.found(step.key).outside != digest(self._outside.get(step.key))
        }
        if withdrawn := [as_void(entry) for entry in self.published if entry.key in changed]:
            with suppress(Exception):  # The first error is the one to show.
                self.publish(withdrawn)

    def _inputs(self, step: Step) -> list[Fingerprint]:
        """The fingerprints that the steps before `step` have in this run."""
        known = self._impossible | self._ready
        return [known[key] for key in needed_keys(step, self.plan)]

    def _wanted_now(self, step: Step) -> Fingerprint:
        return self.wanted(step, self._inputs(step))

    def _bring_up_to_date(self, step: Step, draft: Draft, rebuild: bool) -> None:
        found = self.found(step.key)
        registered = [each for each in draft.steps if each.is_registered and self.found(each.key) != Fingerprint()]
        if registered and all(self.found(each.key).settings == digest(each.settings) for each in registered):
            self._preserve(step, found, draft)
        elif found.matches(self._wanted_now(step)) and not (rebuild and found.carried):
            self._ready[step.key] = found
        else:
            if registered and not draft.entries:
                log.warning(
                    "Warning: the settings of the registered study %s have changed, so it is redone.", step.scope
                )
            self._redo(step, draft)

    def _preserve(self, step: Step, found: Fingerprint, draft: Draft) -> None:
        """Keep a step of a registered study, or make its damaged tables again if they would be the same."""
        # A stage is published whole, so a step that is missing beside others has lost all its tables.
        if found != Fingerprint() and not found.void:
            self._keep(step, found, draft)
        elif found._replace(void="") == self._wanted_now(step):
            self._redo(step, draft)
        else:
            raise UserError(
                "A table of this registered study is damaged, and cannot be made again as it was. "
                "`looks` has its estimates. To run it on the present data, give it another name."
            )

    def _redo(self, step: Step, draft: Draft) -> None:
        # What a refresh kept was made from older data and codes, and must not be mixed with the present ones.
        earlier = draft.steps[: draft.steps.index(step)]
        for each in [*earlier, step] if any(self._ready[other.key].carried for other in earlier) else [step]:
            self._ready[each.key] = self._wanted_now(each)
            self.work(each, self._task(each), self._ready[each.key], draft, draft.entries)

    def _task(self, step: Step) -> Callable[[Workspace], None]:
        """The step's `build`, or its `copy` from any scope that has done the step under the same fingerprint."""
        same_work = step.name, str(self._ready[step.key])
        for entries in self.published, *(draft.entries for draft in self._drafts.values()):
            done = [e for e in entries if (e.step, e.fingerprint) == same_work and e.scope != step.scope]
            if step.copy and done:
                return partial(step.copy, Workspace(self.warehouse, done, done[0].scope))
        return step.build

    def _keep(self, step: Step, found: Fingerprint, draft: Draft) -> None:
        """Leave a step of a registered study as published, under a fingerprint that is current."""
        wanted = Fingerprint.of(step, self._inputs(step), found.outside)
        self._ready[step.key] = kept = found if found.matches(wanted) else wanted.carried_from(found)
        if kept == found:
            return
        if not draft.is_kept:
            log.warning("%s stays as published, since it has data_through. Rename it to run it afresh.", step.scope)
        draft.is_kept = True
        draft.entries += [e._replace(fingerprint=str(kept)) for e in self.published if e.key == step.key]

    def found(self, key: Key) -> Fingerprint:
        """The fingerprint that a step is published with."""
        return Fingerprint.parse(next((e.fingerprint for e in self.published if e.key == key), ""))

    def wanted(self, step: Step, inputs: Sequence[Fingerprint]) -> Fingerprint:
        # Asked once a run: a source that changes meanwhile is the next run's business.
        if step.key not in self._outside:
            self._outside[step.key] = step.outside(self.warehouse.session) if step.outside else None
        return Fingerprint.of(step, inputs, digest(self._outside[step.key]))

    def workspace(self, drafted: Sequence[Entry], scope: str = "") -> Workspace:
        # What an impossible step published earlier was made from other data or settings.
        entries = [entry for entry in _replace(self.published, drafted) if entry.key not in self._impossible]
        return Workspace(self.warehouse, entries, scope, self._memo)

    def work(
        self, step: Step, task: Callable[[Workspace], None], result: Fingerprint, draft: Draft, drafted: Sequence[Entry]
    ) -> None:
        """Add what `task` writes to `draft`. It sees what is published, and what is `drafted`."""
        space = self.workspace(drafted, step.scope)
        space.checkpoint = partial(self._checkpoint, step, result)
        if step.needs_spark:
            self.warehouse.session()
        with progress(f"{step.scope}: {step.name}" if step.scope else step.name):
            task(space)
        written = [Entry(table, step.scope, name, step.name, str(result)) for table, name in space.written.items()]
        earlier = self.workspace([], step.scope)
        if (counts := step.rows_read) and self.refuses_shrinkage and earlier.has(counts):
            has_same_tables = self.found(step.key)[:2] == result[:2] and not step.scope
            refuse_shrinkage(earlier.collect(counts), space.collect(counts), has_same_tables)
        draft.entries = _replace(draft.entries, written)

    def _checkpoint(
        self, step: Step, result: Fingerprint, table: Table, number: int, make: Callable[[], DataFrame]
    ) -> DataFrame:
        """The manifest names a part, under a step that no plan has, until the whole step is published."""
        key = step.name + _UNFINISHED, f"part {number}"
        if self.found(key) != result:
            self.publish([Entry(table.name, key[1], self.warehouse.write(table, make()), key[0], str(result))])
        return self.warehouse.read(next(entry.generation for entry in self.published if entry.key == key))

    def publish(self, entries: Sequence[Entry]) -> None:
        finished = {entry.step + _UNFINISHED for entry in entries}
        updated = [entry for entry in _replace(self.published, entries) if entry.step not in finished]
        self.warehouse.publish(updated)
        self.published, self._has_worked = updated, True

    def record(self, draft: Draft, status: str) -> None:
        """Add a row to `runs`."""
        self._has_worked, steps, error = True, draft.steps, draft.error
        needs = {key for step in steps for key in needed_keys(step, self.plan)} - {step.key for step in steps}
        files = [self._outside[step.key] for step in steps if self._outside.get(step.key)]
        written = draft.entries if status == "published" else []
        # A store that has failed the stage may fail this too, and the first error is the one to show.
        with suppress(Exception) if error else nullcontext():
            row = {
                "run": self._id,
                "stage": steps[0].stage,
                "scope": steps[0].scope,
                "status": status,
                "seconds": draft.seconds,
                "command": self._command,
                "version": metadata.version("rxcohort"),
                "settings": to_json({step.name: step.settings for step in steps}).decode(),
                "inputs": to_json({**{key[0]: str(self.found(key)) for key in sorted(needs)}, "files": files}).decode(),
                "rows": json.dumps({entry.table: self.warehouse.count(entry.generation) for entry in written}),
                # Spark's own messages can quote rows.
                "error": error and (str(error) if isinstance(error, UserError) else type(error).__name__),
            }
            self.warehouse.record_runs(pd.DataFrame([row]))


def raise_failures(drafts: Collection[Draft]) -> None:
    errors = {" ".join(draft.steps[0].unit).strip(): draft.error for draft in drafts if draft.error}
    for error in errors.values():
        if not isinstance(error, UserError):
            raise error
    if errors:
        raise UserError("\n".join(f"{name}: {error}" for name, error in errors.items()))


def _replace(entries: Sequence[Entry], new: Sequence[Entry]) -> list[Entry]:
    """`entries` with `new` added. An entry is dropped if `new` has the same step, or the same table and scope."""
    steps, tables = {e.key for e in new}, {(e.table, e.scope) for e in new}
    return [*(e for e in entries if e.key not in steps and (e.table, e.scope) not in tables), *new]
