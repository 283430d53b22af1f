"""Runs the stages that one set of settings calls for, and reads what they have published."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd
from pyspark.sql import DataFrame

from rxcohort.api.destinations import check_exact_report, check_report
from rxcohort.api.lookup import Lookup
from rxcohort.api.published import Published
from rxcohort.api.screens import NO_SCREEN
from rxcohort.embedding.comparators import propose_comparators
from rxcohort.embedding.shortlist import SHORTLIST
from rxcohort.errors import UserError, did_you_mean
from rxcohort.locations import resolve_output
from rxcohort.report import Results
from rxcohort.session import LazySession, explained_crashes, run_properties
from rxcohort.settings import Settings
from rxcohort.settings.screen import ScreenSettings
from rxcohort.stages import surveillance
from rxcohort.stages.fingerprint import Fingerprint
from rxcohort.stages.guards import refuse_another_source
from rxcohort.stages.ingest import covered_timelines
from rxcohort.stages.plan import plan, usual_stages
from rxcohort.stages.published_screen import screen_entries, write_screen_page
from rxcohort.stages.refresh import refresh
from rxcohort.stages.report import current_results, write_exact_report, write_report
from rxcohort.stages.runner import Run, run_steps
from rxcohort.stages.step import Step, Workspace
from rxcohort.tables.definitions import DEFINITION_CAUTIONS, INCIDENCE
from rxcohort.tables.embedding import EMBEDDINGS
from rxcohort.tables.report import CODE_MAP
from rxcohort.tables.table import Table
from rxcohort.warehouse import Entry, Warehouse

log = logging.getLogger(__name__)

REPORT, DEFINITIONS, SCREEN = "report", "definitions", "screen"


class Workflow:
    def __init__(self, settings: Settings, spark: LazySession) -> None:
        self.settings, self.spark = settings, spark
        self._steps = plan(settings)
        self._lookup: Lookup | None = None

    def with_settings(self, **changes: object) -> "Workflow":
        """A workflow whose settings differ by `changes`, which are not validated again."""
        return Workflow(self.settings.model_copy(update=changes), self.spark)

    def with_screen(self, name: str, screen: ScreenSettings | None) -> "Workflow":
        """A workflow whose screen is kept under a name, so that it leaves the settings' own screen alone."""
        other = self.with_settings(screen=screen, studies={}, subgroups={})
        other._steps = [replace(step, scope=name) if step.stage == SCREEN else step for step in other._steps]
        return other

    def run(self, stages: Sequence[str]) -> None:
        planned = list(dict.fromkeys(step.stage for step in self._steps))
        for stage in stages:
            if stage == SCREEN and stage not in planned:
                raise UserError(NO_SCREEN)
            if stage not in planned:
                hint = did_you_mean(stage, planned) or f" They have: {', '.join(planned)}."
                raise UserError(f"The settings do not call for a stage {stage!r}.{hint}")
        if stages and REPORT not in stages:
            stages = [*stages, surveillance.STAGE] if "study" in stages else stages  # No estimate goes untested.
            with self._changing() as warehouse:
                run_steps(warehouse, self._steps, stages)
            if SCREEN in stages:
                self.screen_page(self.settings.report)
        else:
            wanted = {*stages, *usual_stages(self._steps)}
            self._with_report(lambda warehouse: run_steps(warehouse, self._steps, wanted, rebuild=not stages))

    def run_scope(self, scope: str) -> None:
        """Bring one study or analysis up to date, with what its figures need."""
        steps = [step for step in self._steps if step.scope == scope or step.stage != REPORT]
        self._run_on_published_inputs(steps, {step.stage for step in steps if step.scope == scope})

    def run_screen(self) -> None:
        self._run_on_published_inputs(self._steps, {SCREEN})

    def refresh(self, accept_shrinkage: bool) -> None:
        self._with_report(lambda warehouse: refresh(warehouse, self.settings, (), accept_shrinkage))

    def report(self) -> str:
        return self._with_report(lambda warehouse: run_steps(warehouse, self._steps, usual_stages(self._steps)))

    def report_as_published(self) -> str:
        return self._with_report(lambda warehouse: None)

    def exact_report(self, to: str, is_updated_first: bool) -> str:
        check_exact_report(self.settings, self.spark, folder := resolve_output(to, Path()))
        if is_updated_first:
            self.report()
        return write_exact_report(self._warehouse(), self.settings, self._steps, folder)

    def definitions(self) -> pd.DataFrame:
        if not any(step.stage == DEFINITIONS for step in self._steps):
            raise UserError("The settings have no `definitions` that give dates.")
        self._run_on_published_inputs(self._steps, {DEFINITIONS})
        for caution in self.published().collect(DEFINITION_CAUTIONS)["caution"]:
            log.warning("Warning: %s", caution)
        return self.published().collect(INCIDENCE)

    def new_signals(self) -> pd.DataFrame:
        studies = self._under_surveillance()
        with self._changing() as warehouse:
            return surveillance.announce_signals(warehouse, studies)

    def held_looks(self) -> pd.DataFrame:
        studies = self._under_surveillance()
        return surveillance.held_looks(self._warehouse(), studies)

    def _under_surveillance(self) -> list[str]:
        if not (studies := [step.scope for step in self._steps if step.stage == surveillance.STAGE]):
            raise UserError("No study in the settings has `surveillance`.")
        return studies

    def published(self) -> Published:
        return Published(self._warehouse(), self._steps)

    def screen_workspace(self) -> Workspace:
        """The common tables and this workflow's screen. The screen must be current, so that the code ids agree."""
        if not (own := self.screen_entries()):
            raise UserError("The screen has not been run with the present settings, data and code. Run it first.")
        warehouse = self._warehouse()
        return Workspace(warehouse, [*(e for e in warehouse.entries() if e.step != SCREEN), *own], own[0].scope)

    def read(self, entry: Entry) -> DataFrame:
        return self._warehouse().read(entry.generation)

    def screen_entries(self) -> list[Entry]:
        return screen_entries(self._warehouse(), self._steps)

    def screen_page(self, folder: str) -> str:
        """Write the page of a screen that is current."""
        check_report(settings := self.settings.model_copy(update={"report": folder}), self.spark)
        with explained_crashes(), self.spark.run_properties():
            location = write_screen_page(self._warehouse(), settings, self._steps)
        assert location
        return location

    def results(self) -> Results:
        """The current small tables. If no report has built the map of codes, reading the map builds it."""
        results = current_results(self._warehouse(), self.settings, self._steps)
        if not results.has(EMBEDDINGS):
            return results
        return replace(results, readers={(CODE_MAP.name, ""): self._build_code_map, **results.readers})

    def lookup(self) -> Lookup:
        """The look-ups, which keep the tables that they load until the next run."""
        self._lookup = self._lookup or Lookup(self._collect)
        return self._lookup

    def forget_lookup(self) -> None:
        self._lookup = None

    def check_comparators(self, drug: str, count: int) -> pd.DataFrame:
        """Measure a drug's candidate comparators, and leave the published `comparators` table as it is."""
        if ("train", "") in self.published().outdated:  # The vectors' code ids must be those of the timelines.
            self._run_on_published_inputs(self._steps, {"train"})
        lookup, timelines = self.lookup(), covered_timelines(self.published().workspace)
        candidates = lookup.candidates(drug, count)
        with run_properties(timelines.sparkSession):
            checked = propose_comparators(timelines, lookup.codes, candidates, SHORTLIST, self.settings.seed)
        return lookup.comparators(checked)

    def _collect(self, table: Table, stage: str) -> pd.DataFrame:
        """A small table as it is published. `stage` is run only if there is none."""
        published = self.published()
        if table.name not in published.names:
            self._run_on_published_inputs(self._steps, {stage})
            published = self.published()
        return published.collect(table)

    def _build_code_map(self, table: Table) -> pd.DataFrame:
        self._run_on_published_inputs([step for step in self._steps if not step.scope], {REPORT})
        return self.published().collect(table)

    def _run_on_published_inputs(self, steps: Sequence[Step], stages: set[str]) -> None:
        with self._changing() as warehouse, warehouse.writing() as published:
            _RunOnPublishedInputs(warehouse, steps, published, "run").build(stages)

    def _with_report(self, work: Callable[[Warehouse], None]) -> str:
        """Do `work` and write the report; after a failure too, so that no earlier result of a failed study stays."""
        check_report(self.settings, self.spark)
        with self._changing() as warehouse:
            try:
                work(warehouse)
            except Exception:
                try:
                    write_report(warehouse, self.settings, self._steps)
                    write_screen_page(warehouse, self.settings, self._steps)
                except Exception as error:  # The first failure is the one to raise. Spark's messages can quote rows.
                    why = error if isinstance(error, UserError) else type(error).__name__
                    log.warning("Warning: the report was not written, and may show earlier results: %s", why)
                raise
            location = write_report(warehouse, self.settings, self._steps)
            write_screen_page(warehouse, self.settings, self._steps)
        assert location, "work that succeeds leaves something to report"
        return location

    @contextmanager
    def _changing(self) -> Iterator[Warehouse]:
        show_progress()
        self.forget_lookup()
        with explained_crashes(), self.spark.run_properties():
            if not (warehouse := self._warehouse()).entries():
                self.spark()  # A first run needs it, and should leave no warehouse if Spark cannot start.
            refuse_another_source(warehouse, self.settings.source)
            yield warehouse

    def _warehouse(self) -> Warehouse:
        return Warehouse(self.spark, self.settings.warehouse)


class _RunOnPublishedInputs(Run):
    """A run that leaves a changed source for later, since taking it in would outdate every published study."""

    def wanted(self, step: Step, inputs: Sequence[Fingerprint]) -> Fingerprint:
        found, present = self.found(step.key), super().wanted(step, inputs)
        if step.scope or found.matches(present) or not found.matches_within(present):
            return present
        log.warning("Warning: what %s reads has changed. This uses it as published; refresh to take it in.", step.name)
        return present._replace(outside=found.outside)


def show_progress() -> None:
    """Log what is running, unless the program has set up logging itself."""
    ours = logging.getLogger("rxcohort")
    if not ours.hasHandlers():
        ours.addHandler(logging.StreamHandler())
        ours.setLevel(ours.level or logging.INFO)
