"""A set of settings, the warehouse that they name, and a Spark session."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rxcohort.api.analyses import Study, Subgroups
from rxcohort.api.screens import Screen
from rxcohort.errors import UserError
from rxcohort.locations import expand_home, is_uri
from rxcohort.session import LazySession, explained_crashes, running_session
from rxcohort.settings import Settings
from rxcohort.settings.load import OpenSettings

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import DataFrame, SparkSession

    from rxcohort.api.lookup import Lookup
    from rxcohort.api.workflow import Workflow
    from rxcohort.report import Results

Location = str | os.PathLike[str]


class Project:
    """One settings file and its warehouse. Made by `rxcohort.open`."""

    def __init__(self, settings: Settings | OpenSettings, spark: "SparkSession | None" = None) -> None:
        self._opened = settings if isinstance(settings, OpenSettings) else None
        self._settings = settings.current() if isinstance(settings, OpenSettings) else settings
        self._session = LazySession(spark, self._settings.spark)
        self._last_workflow: Workflow | None = None

    def __repr__(self) -> str:
        named = "".join(
            f", {part}={[*names]}" for part in ("studies", "subgroups") if (names := getattr(self._settings, part))
        )
        return f"Project(warehouse={self._settings.warehouse!r}{named})"

    @property
    def settings(self) -> Settings:
        """The settings as they were opened, with what their code-list files hold now."""
        if self._opened:
            self._settings = self._opened.current()
        return self._settings

    @property
    def spark(self) -> "SparkSession":
        """The session given to `open`, else the running one, else a local one, started on first use."""
        return self._session()

    def run(self, *stages: str) -> "Project":
        """Bring the named stages and all that they need up to date; by default all of them, and the report."""
        self._workflow.run(stages)
        return self

    def refresh(self, accept_shrinkage: bool = False) -> "Project":
        """Take in what has changed at the source, at the cost of the change, and write the report.

        A table that has lost over 1% of its rows is refused, unless `accept_shrinkage` confirms the loss.
        """
        self._workflow.refresh(accept_shrinkage)
        return self

    def new_signals(self) -> "pd.DataFrame":
        """The rows of `surveillance` with a signal that no earlier call, or `rxcohort signals`, has given."""
        return self._workflow.new_signals()

    def held_looks(self) -> "pd.DataFrame":
        """The last row of `surveillance` of each outcome that is not being tested, because a diagnostic fails."""
        return self._workflow.held_looks()

    def report(self) -> str:
        """Bring everything up to date, and return the location of `report.html`."""
        return self._workflow.report()

    def exact_report(self, to: Location) -> str:
        """Bring everything up to date, and also write the edition with exact counts, which is not for sharing."""
        return self._workflow.exact_report(os.fspath(to), is_updated_first=True)

    def tables(self) -> list[str]:
        """The names of the published tables."""
        return self._workflow.published().names

    def table(self, name: str) -> "DataFrame":
        """A published table, neither blinded nor suppressed, with the studies and analyses that the settings name."""
        return self._workflow.published().read(name)

    def export(self, *names: str, to: Location, format: str = "parquet") -> list[Path] | list[str]:
        """Write each table as one `parquet` or `csv` file; `embeddings` also as `word2vec` text.

        Returns the files: as paths if `to` is a folder, and as text if it is a URI.
        """
        workflow = self._workflow
        from rxcohort.api.destinations import check_export
        from rxcohort.export import export_tables

        check = partial(check_export, workflow.settings, workflow.spark)
        with explained_crashes():
            return export_tables(
                names, lambda name: workflow.published().for_export(name), os.fspath(to), format, check
            )

    def codes(self, text: str) -> "pd.DataFrame":
        """The codes that `text` would match in a code list (`listed`), then others whose name or code resembles it."""
        return self._lookup.search(text)

    def similar(self, code: str, count: int = 10, kind: str | None = None) -> "pd.DataFrame":
        """The codes that lead to the same drugs as a code or name does; only those of one `kind`, if it is given."""
        return self._lookup.similar(code, count, kind)

    def indications(self, drug: str, count: int = 10) -> "pd.DataFrame":
        """The diagnoses that a drug is most likely given for; 20 at most."""
        return self._lookup.indications(drug, count)

    def comparators(self, drug: str, count: int = 10, check: bool = False) -> "pd.DataFrame":
        """The drugs that are started after the most similar histories.

        `check` also measures, with Spark, how well each would serve in a study.
        """
        if check:
            return self._workflow.check_comparators(drug, count)
        lookup = self._lookup
        return lookup.comparators(lookup.candidates(drug, count))

    def definitions(self) -> "pd.DataFrame":
        """Bring the table `periods` up to date, and return each definition's exact counts by year, age and sex."""
        return self._workflow.definitions()

    def study(self, name: str, /, **settings: Any) -> Study:
        """Run a cohort study with `settings`, as under `studies` in a file; without any, the file's study `name`."""
        return Study(self._workflow, name, settings, lambda: self.settings)

    def subgroups(self, name: str, /, **settings: Any) -> Subgroups:
        """Search for subgroups with `settings`, as under `subgroups` in a file; without any, the file's `name`."""
        return Subgroups(self._workflow, name, settings, lambda: self.settings)

    def screen(self, name: str = "", /, **settings: Any) -> Screen:
        """Run a screen with `settings`, as under `screen` in a file, kept as `name`; with neither, the file's."""
        return Screen.run(self._workflow, name, settings)

    def write_study(
        self,
        drug: str | None = None,
        outcome: str | None = None,
        *,
        rank: int | None = None,
        comparator: str | None = None,
        to: Location | None = None,
    ) -> str:
        """Write the settings file of a study of one pair of the published screen, and return its location."""
        return self._published_screen().write_study(drug, outcome, rank=rank, comparator=comparator, to=to)

    def _published_screen(self) -> Screen:
        return Screen(self._workflow)

    def _results(self) -> "Results":
        return self._workflow.results()

    @property
    def _lookup(self) -> "Lookup":
        return self._workflow.lookup()

    @property
    def _workflow(self) -> "Workflow":
        running_session()  # Says what to install, where the next line would fail to import PySpark.
        from rxcohort.api.workflow import Workflow

        if self._opened:
            self._opened.warn_if_edited()
        settings = self.settings
        if self._last_workflow is None or self._last_workflow.settings != settings:
            self._last_workflow = Workflow(settings, self._session)
        return self._last_workflow


def open(conf: Location | Mapping[str, Any], spark: "SparkSession | None" = None) -> Project:
    """Open a settings file, or the same settings as a dictionary, whose paths start from the working directory."""
    return Project(OpenSettings(conf), spark)


def simulate(
    out: Location,
    people: int = 30_000,
    seed: int = 0,
    *,
    codes: int = 3_000,
    layout: str = "tables",
    demo: bool = False,
    spark: "SparkSession | None" = None,
) -> Project:
    """Write simulated claims, their truth and `conf.yaml` into the folder `out`, and open that file.

    With `demo`, the settings also ask for risks, strata and a screen.
    """
    if is_uri(os.fspath(out)):
        raise UserError(f"{out} must be a local or mounted folder, not a URI.")
    folder = expand_home(out)
    session = LazySession(spark)()
    from rxcohort import simulator
    from rxcohort.api.workflow import show_progress
    from rxcohort.stages.progress import progress

    show_progress()
    with explained_crashes(), progress(f"simulate {people:,} people"):
        conf = simulator.simulate(session, people, seed, folder, simulator.Scenario(codes=codes), layout, demo)
    return open(conf, spark)
