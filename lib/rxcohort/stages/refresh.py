"""Takes in what has changed at the source, at the cost of the change.

What can be updated or kept is published in one commit, since counts that are moved by a difference are right only
beside the timelines that the difference leads to. The rest is then built as in any run.
"""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from rxcohort.cohorts.batches import map_batches
from rxcohort.cohorts.design import resolve_design
from rxcohort.errors import UserError
from rxcohort.settings import Settings
from rxcohort.stages.fingerprint import Fingerprint, needed_keys, with_needs
from rxcohort.stages.imports import has_imports
from rxcohort.stages.ingest import changed_timelines, span_of
from rxcohort.stages.plan import plan, usual_stages
from rxcohort.stages.runner import Draft, Run, raise_failures
from rxcohort.stages.step import Key, Step, Workspace
from rxcohort.tables.claims import CODES
from rxcohort.tables.refresh import CHANGES, DRIFT, INTAKE
from rxcohort.warehouse import Entry, Warehouse

log = logging.getLogger(__name__)

_INGEST = "ingest", ""
_DESCRIPTION = ["code", "name", "group", "classes", "translations", "ingredients", "route"]


def refresh(
    warehouse: Warehouse, settings: Settings, stages: Collection[str] = (), accept_shrinkage: bool = False
) -> None:
    """Refresh `stages` and all that they need; by default, all that the settings call for."""
    steps = plan(settings)
    stages = stages or usual_stages(steps)
    with warehouse.writing() as published:
        run = Run(warehouse, steps, published, "refresh")
        run.refuses_shrinkage = not accept_shrinkage
        _Refresh(run, settings).update_or_keep(run.steps_for(stages))
        _say_if_run_is_due(run.workspace([]))
        run.build(stages)


class _Refresh:
    """Decides for each step whether it is current, is kept, is updated, or is left to be built."""

    def __init__(self, run: Run, settings: Settings) -> None:
        self._run, self._settings = run, settings
        self._entries: list[Entry] = []
        self._drafts: list[Draft] = []
        #: The fingerprint that each step will have at the end.
        self._final: dict[Key, Fingerprint] = {}
        self._unchanged: set[Key] = set()
        self._updated: set[Key] = set()
        self._staying: dict[str, bool] = {}

    def update_or_keep(self, steps: list[Step]) -> None:
        for step in steps:
            if all(key in self._final for key in needed_keys(step, self._run.plan)):
                with suppress(UserError):  # The step will meet it again when it is built.
                    self._decide(step)
            if failed := [draft for draft in self._drafts if draft.error]:
                for draft in self._drafts:
                    self._run.record(draft, "failed" if draft.error else "skipped")
                raise_failures(failed)
        if self._entries:
            self._run.publish(self._entries)
        for draft in self._drafts:
            self._run.record(draft, "published")

    def _decide(self, step: Step) -> None:
        run, needs = self._run, needed_keys(step, self._run.plan)
        found, wanted = run.found(step.key), run.wanted(step, [self._final[key] for key in needs])
        self._final[step.key] = wanted.carried_from(found)
        if found.matches(wanted):
            self._final[step.key] = found
            self._unchanged.add(step.key)
        elif self._study_stays(step) if step.stage == "study" else self._has_same_inputs(step):
            stamp = str(self._final[step.key])
            self._entries += [e._replace(fingerprint=stamp) for e in run.published if e.key == step.key]
            self._unchanged.add(step.key)
        elif step.update and self._can_update(step):
            self._update(step, partial(step.update, self._is_intact(step)))
        else:
            self._final[step.key] = wanted

    def _update(self, step: Step, task: Callable[[Workspace], None]) -> None:
        self._drafts.append(draft := Draft([step]))
        with draft.attempt():
            self._run.work(step, task, self._final[step.key], draft, self._entries)
            self._entries += draft.entries
            is_same = step.key == _INGEST and self._nobody_changed()
            (self._unchanged if is_same else self._updated).add(step.key)

    def _as_published(self, step: Step) -> Fingerprint:
        """The fingerprint that the step would have if it were built from what is published now."""
        run = self._run
        return run.wanted(step, [run.found(key) for key in needed_keys(step, run.plan)])

    def _is_intact(self, step: Step) -> bool:
        """Whether only the claims have changed under it."""
        found, wanted = self._run.found(step.key), self._as_published(step)
        return found.matches_within(wanted) if step.key == _INGEST else found.matches(wanted)

    def _has_same_inputs(self, step: Step) -> bool:
        needs = set(needed_keys(step, self._run.plan))
        return bool(needs) and needs <= self._unchanged and self._is_intact(step)

    def _can_update(self, step: Step) -> bool:
        found, wanted = self._run.found(step.key), self._as_published(step)
        if found.void or step.key == _INGEST:
            return not found.void and found != Fingerprint()
        is_on_published = (found.settings, found.inputs) == (wanted.settings, wanted.inputs)
        return is_on_published and set(needed_keys(step, self._run.plan)) <= self._unchanged | self._updated

    def _study_stays(self, step: Step) -> bool:
        """A study stays whole or not at all."""
        if step.is_registered:
            return False  # Building keeps it.
        if (name := step.scope) not in self._staying:
            upstream = with_needs(self._run.plan, {step.unit})
            self._staying[name] = all(map(self._is_intact, upstream)) and not self._touches(name)
            if self._staying[name]:
                log.info("%s: stays as published, since no change touches its drugs' users", name)
        return self._staying[name]

    def _touches(self, name: str) -> bool:
        study, old, new = self._settings.studies[name], self._run.workspace([]), self._run.workspace(self._entries)
        if (changes := changed_timelines(new)) is None or not self._has_same_codes():
            return True
        if span_of(old) != span_of(new):
            return True
        ends = {space.collect(INTAKE)["last_claim_day"].item() for space in (old, new)}
        if study.claims_lag_days and len(ends) > 1:
            return True
        if has_imports(study.every_form()):
            return True
        try:
            drugs = resolve_design(study, new.collect(CODES)).drugs
        except UserError:
            return True
        return not map_batches(changes.select("codes"), lambda users: users[:1], "codes binary", drugs).isEmpty()

    def _nobody_changed(self) -> bool:
        new = self._run.workspace(self._entries)
        return new.has(CHANGES) and new.count(CHANGES) == 0 and self._has_same_codes()

    def _has_same_codes(self) -> bool:
        """Whether the codes known before are still named and grouped as they were."""
        old, new = (self._run.workspace(drafted).collect(CODES)[_DESCRIPTION] for drafted in ([], self._entries))
        return old.to_json() == new.head(len(old)).to_json()


def _say_if_run_is_due(space: Workspace) -> None:
    if space.has(DRIFT) and (drift := space.collect(DRIFT).iloc[0])["run_is_due"]:
        log.warning(
            "Warning: a full run is due. Since the vocabulary was chosen, the use of codes has shifted by %.0f%%, "
            "the data have become %.1f times as large, and %d codes (%d drugs) have become common enough to embed.",
            100 * drift["shift"],
            *drift[["growth", "new_codes", "new_drugs"]],
        )
