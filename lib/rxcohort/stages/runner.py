"""Runs the steps that are out of date, and publishes each stage whole or not at all."""

import json
import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata

import pandas as pd
from pydantic_core import to_json

from rxcohort.errors import UserError
from rxcohort.stages.fingerprint import Fingerprint, digest, is_current, needed_keys, with_needs
from rxcohort.stages.progress import progress
from rxcohort.stages.step import Key, Step, Workspace
from rxcohort.warehouse import Entry, Warehouse

log = logging.getLogger(__name__)


def run_steps(warehouse: Warehouse, plan: Sequence[Step], stages: Collection[str], rebuild: bool = False) -> None:
    """Bring `stages` and all that they need up to date. To `rebuild` is to redo what a refresh carried forward."""
    with warehouse.writing() as published:
        Run(warehouse, plan, published, "run").build(stages, rebuild)


@dataclass
class Draft:
    """What one stage of one scope has done so far."""

    unit: Key
    worked: list[Step] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    seconds: float = 0
    error: Exception | None = None

    @contextmanager
    def attempt(self) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        except Exception as error:
            self.error = error
        self.seconds += time.perf_counter() - began


class Run:
    """One turn as the warehouse's only writer."""

    def __init__(self, warehouse: Warehouse, plan: Sequence[Step], published: list[Entry], command: str) -> None:
        self.warehouse, self.plan, self.published = warehouse, plan, published
        self._id, self._command = datetime.now(UTC).isoformat(timespec="milliseconds"), command
        self._outside: dict[Key, object] = {}
        self._has_worked = False

    def steps_for(self, stages: Collection[str]) -> list[Step]:
        return with_needs(self.plan, {step.unit for step in self.plan if step.stage in stages})

    def build(self, stages: Collection[str], rebuild: bool = False) -> None:
        """A failure stops only the stages that need the failed one."""
        steps = self.steps_for(stages)
        drafts, last = {step.unit: Draft(step.unit) for step in steps}, {step.unit: step for step in steps}
        ready: dict[Key, Fingerprint] = {}
        for step in steps:
            draft, needs = drafts[step.unit], needed_keys(step, self.plan)
            if draft.error:
                continue
            if not all(key in ready for key in needs):
                if step is last[step.unit]:
                    self.record(draft, "skipped")
                continue
            with draft.attempt():
                found, wanted = self.found(step.key), self.wanted(step, [ready[key] for key in needs])
                if (rebuild and found.carried) or not is_current(found, wanted, step, self.plan):
                    self.work(step, step.build, wanted, draft, draft.entries)
                ready[step.key] = wanted if step in draft.worked else found
                if step is last[step.unit] and draft.worked:
                    self.publish(draft.entries)
            if draft.error:
                ready = {
                    other.key: ready[other.key] for other in steps if other.key in ready and other.unit != step.unit
                }
                self.record(draft, "failed")
            elif step is last[step.unit] and draft.worked:
                self.record(draft, "published")
        if not self._has_worked:
            log.info("Everything is up to date")
        raise_failures(drafts.values())

    def found(self, key: Key) -> Fingerprint:
        """The fingerprint that a step is published with."""
        return Fingerprint.parse(next((e.fingerprint for e in self.published if (e.step, e.scope) == key), ""))

    def wanted(self, step: Step, inputs: Sequence[Fingerprint]) -> Fingerprint:
        # Asked once a run: a source that changes meanwhile is the next run's business.
        if step.key not in self._outside:
            self._outside[step.key] = step.outside(self.warehouse.spark) if step.outside else None
        return Fingerprint.of(step, inputs, digest(self._outside[step.key]))

    def workspace(self, drafted: Sequence[Entry], scope: str = "") -> Workspace:
        return Workspace(self.warehouse, _replace(self.published, drafted), scope)

    def work(
        self, step: Step, task: Callable[[Workspace], None], result: Fingerprint, draft: Draft, drafted: Sequence[Entry]
    ) -> None:
        """Add what `task` writes to `draft`. It sees what is published, and what is `drafted`."""
        draft.worked.append(step)
        space = self.workspace(drafted, step.scope)
        with progress(self.warehouse.spark, f"{step.scope}: {step.name}" if step.scope else step.name):
            task(space)
        draft.entries += [
            Entry(table, step.scope, name, step.name, str(result)) for table, name in space.written.items()
        ]

    def publish(self, entries: Sequence[Entry]) -> None:
        updated = _replace(self.published, entries)
        self.warehouse.publish(updated)
        self.published, self._has_worked = updated, True

    def record(self, draft: Draft, status: str) -> None:
        """Add a row to `runs`."""
        self._has_worked, error = True, draft.error
        steps = [step for step in self.plan if step.unit == draft.unit]
        needs = {key[0]: str(self.found(key)) for step in steps for key in needed_keys(step, self.plan)}
        inputs = {name: version for name, version in needs.items() if name not in {step.name for step in steps}}
        inputs |= {"files": self._outside[step.key] for step in steps if self._outside.get(step.key)}
        # A store that has failed the stage may fail this too, and the first error is the one to show.
        with suppress(Exception) if error else suppress():
            written = draft.entries if status == "published" else []
            row = {
                "run": self._id,
                "stage": draft.unit[0],
                "scope": draft.unit[1],
                "status": status,
                "seconds": draft.seconds,
                "command": self._command,
                "version": metadata.version("rxcohort"),
                "settings": to_json({step.name: step.settings for step in steps}).decode(),
                "inputs": to_json(inputs).decode(),
                "rows": json.dumps({entry.table: self.warehouse.count(entry.generation) for entry in written}),
                # Spark's own messages can quote rows.
                "error": error and (str(error) if isinstance(error, UserError) else type(error).__name__),
            }
            self.warehouse.record_runs(pd.DataFrame([row]))


def raise_failures(drafts: Collection[Draft]) -> None:
    errors = {" ".join(draft.unit).strip(): draft.error for draft in drafts if draft.error}
    for error in errors.values():
        if not isinstance(error, UserError):
            raise error
    if errors:
        raise UserError("\n".join(f"{name}: {error}" for name, error in errors.items()))


def _replace(entries: Sequence[Entry], new: Sequence[Entry]) -> list[Entry]:
    """`entries`, with `new` in the place of everything that the same steps, or others, wrote under those names."""
    steps, tables = {(e.step, e.scope) for e in new}, {(e.table, e.scope) for e in new}
    return [*(e for e in entries if (e.step, e.scope) not in steps and (e.table, e.scope) not in tables), *new]
