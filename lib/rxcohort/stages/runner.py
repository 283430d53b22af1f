"""Runs the steps that are out of date, and publishes each stage whole or not at all."""

import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pandas as pd

from rxcohort.errors import UserError
from rxcohort.stages.fingerprint import fingerprint, inputs_of
from rxcohort.stages.progress import progress
from rxcohort.stages.step import Step, Workspace
from rxcohort.tables.warehouse import RUNS
from rxcohort.warehouse import Entry, Warehouse

log = logging.getLogger(__name__)


@dataclass
class _Draft:
    """What one stage of one scope has built so far."""

    steps: list[Step] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    seconds: float = 0
    error: Exception | None = None


def run_steps(warehouse: Warehouse, plan: Sequence[Step], stages: Collection[str]) -> None:
    """Bring `stages` and all that they need up to date. A failure stops only the stages that need the failed one."""
    run = datetime.now(UTC).isoformat(timespec="milliseconds")
    steps = _needed_steps(plan, stages)
    drafts: dict[tuple[str, str], _Draft] = {}
    for step in steps:
        drafts.setdefault((step.stage, step.scope), _Draft()).steps.append(step)

    with warehouse.writing() as published:
        fingerprints: dict[tuple[str, str], str] = {}
        outcomes = []
        for step in steps:
            draft = drafts[step.stage, step.scope]
            inputs = inputs_of(step, fingerprints)
            if draft.error or not all(inputs):
                continue
            began, status = time.perf_counter(), None
            try:
                digest = fingerprint(warehouse.spark, step, inputs)
                draft.entries += _build(warehouse, step, digest, _replace(published, draft.entries))
                if step is draft.steps[-1] and draft.entries:
                    updated = _replace(published, draft.entries)
                    warehouse.publish(updated)
                    published, status = updated, "published"
                fingerprints[step.name, step.scope] = digest
            except Exception as error:
                draft.error, status = error, "failed"
                for unpublished in draft.steps:
                    fingerprints.pop((unpublished.name, unpublished.scope), None)
            draft.seconds += time.perf_counter() - began
            if status:
                outcomes.append((run, step.stage, step.scope, status, draft.seconds))
        if outcomes:
            warehouse.record_runs(pd.DataFrame(outcomes, columns=RUNS.names))
        else:
            log.info("Everything is up to date")
    _raise_failures(drafts)


def _needed_steps(plan: Sequence[Step], stages: Collection[str]) -> list[Step]:
    wanted = {(step.stage, step.scope) for step in plan if step.stage in stages}
    for step in reversed(plan):
        if (step.stage, step.scope) in wanted:
            wanted |= {(s.stage, s.scope) for s in plan if s.name in step.needs and s.scope in ("", step.scope)}
    return [step for step in plan if (step.stage, step.scope) in wanted]


def _build(warehouse: Warehouse, step: Step, digest: str, entries: Sequence[Entry]) -> list[Entry]:
    """The step's new entries: none if it is up to date."""
    if any((entry.step, entry.scope, entry.fingerprint) == (step.name, step.scope, digest) for entry in entries):
        return []
    workspace = Workspace(warehouse, entries, step.scope)
    with progress(warehouse.spark, f"{step.scope}: {step.name}" if step.scope else step.name):
        step.build(workspace)
    return [Entry(table, step.scope, generation, step.name, digest) for table, generation in workspace.written.items()]


def _replace(entries: Sequence[Entry], new: Sequence[Entry]) -> list[Entry]:
    """`entries`, with `new` in the place of everything that the same steps, or others, wrote under those names."""
    steps, tables = {(e.step, e.scope) for e in new}, {(e.table, e.scope) for e in new}
    return [*(e for e in entries if (e.step, e.scope) not in steps and (e.table, e.scope) not in tables), *new]


def _raise_failures(drafts: dict[tuple[str, str], _Draft]) -> None:
    errors = {" ".join(name).strip(): draft.error for name, draft in drafts.items() if draft.error}
    for error in errors.values():
        if not isinstance(error, UserError):
            raise error
    if errors:
        raise UserError("\n".join(f"{name}: {error}" for name, error in errors.items()))
