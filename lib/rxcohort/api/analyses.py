"""One study, or one search for subgroups, as a result to look at."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from rxcohort.errors import UserError, did_you_mean
from rxcohort.settings import Settings, parse_settings
from rxcohort.settings.conflicts import searches_of
from rxcohort.settings.load import copy_values
from rxcohort.settings.study import StudySettings

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import DataFrame

    from rxcohort.api.published import Published
    from rxcohort.api.workflow import Workflow
    from rxcohort.report import Results
    from rxcohort.report.answers import Answer
    from rxcohort.report.shown.findings import Findings

log = logging.getLogger(__name__)


class _Analysis:
    """Runs when it is made, in the project's warehouse, under settings that name only it and its strata's searches."""

    _section: ClassVar[str]

    def __init__(
        self, project: "Workflow", name: str, options: Mapping[str, Any], current: Callable[[], Settings]
    ) -> None:
        """`current` gives the project's settings, with what their code-list files hold when it is called."""
        options, folder = copy_values(options), Path.cwd()
        ((self.name, self.settings),) = _define(project.settings, self._section, name, options, folder).items()
        self._define_again = lambda: _define(current(), self._section, name, options, folder)[self.name]
        searches = searches_of(self.settings) if isinstance(self.settings, StudySettings) else []
        alone = {"studies": {}, "subgroups": {search: project.settings.subgroups[search] for search in searches}}
        alone[self._section] = {self.name: self.settings}
        self._workflow = project.with_settings(screen=None, **alone)
        project.forget_lookup()
        self._workflow.run_scope(self.name)

    def tables(self) -> list[str]:
        """The names of the tables that this study or search wrote."""
        return sorted(entry.table for entry in self._published().entries if entry.scope == self.name)

    def table(self, name: str) -> "DataFrame":
        """The rows of a table that belong to this study or search, neither blinded nor suppressed."""
        return self._published().read(name)

    def report(self, to: "str | Path") -> str:
        """Write a report of this study or search alone into a folder, and return the location of `report.html`."""
        self._published()
        settings = self._workflow.settings
        folder = parse_beside(settings, Path(), report=to).report
        if folder == settings.report:
            raise UserError(f"{to} holds the report of the project's settings. Give another folder.")
        return self._workflow.with_settings(report=folder).report_as_published()

    def exact_report(self, to: "str | Path") -> str:
        """Write the report's edition with exact counts, which is not for sharing, and return its location."""
        self._published()
        return self._workflow.exact_report(str(to), is_updated_first=False)

    def _results(self) -> "Results":
        self._published()
        return self._workflow.results()

    def _findings(self) -> "Findings":
        from rxcohort.report.shown.findings import Findings

        return Findings(self._results())

    def _published(self) -> "Published":
        published = self._workflow.published()
        if any(entry.scope and entry.key in published.outdated for entry in published.entries):
            raise UserError(
                f"{self.name!r}, or what it rests on, has since been run with other settings or data. Run it again; "
                "to keep two variants, give each its own name."
            )
        with suppress(UserError):  # A result stays readable when its files have gone.
            if self._define_again() != self.settings:
                log.warning("Warning: a code list of %r has changed since it was run. Run it again.", self.name)
        return published


class Study(_Analysis):
    """A cohort study that has been run. It displays its answer, blinded and suppressed as in the report."""

    _section = "studies"

    def __repr__(self) -> str:
        return self._answer().text

    def _repr_html_(self) -> str:
        return self._answer().html

    def _answer(self) -> "Answer":
        from rxcohort.report.answers import answer_of

        return answer_of(self._findings(), self.name)


class Subgroups(_Analysis):
    """A search for subgroups that has been run. It displays its finding and its clusters."""

    _section = "subgroups"

    def __repr__(self) -> str:
        finding, clusters = self._describe()
        return f"{finding}\n{clusters.to_string(index=False)}"

    def _repr_html_(self) -> str:
        finding, clusters = self._describe()
        return f"<p>{escape(finding)}</p>{clusters.to_html(index=False, border=0)}"

    def _describe(self) -> tuple[str, "pd.DataFrame"]:
        findings = self._findings()
        found, small = findings.analysis(self.name), findings.small
        clusters = found.clusters.assign(people=[*map(small.text, found.clusters["people"])])
        return f"{self.name}: {found.summary['finding']} {small.note}", clusters


def _define(settings: Settings, section: str, name: str, options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """`name` with its settings: the validated `options`, or the project's settings for `name` if there are none."""
    defined, name = getattr(settings, section), name.strip()
    if options and name in defined:
        raise UserError(f"The settings already have {name!r} under {section}. Give this one another name.")
    if options:
        # A study's `effects_by` may name the project's searches.
        sections = {"subgroups": settings.subgroups, section: {name: dict(options)}}
        return getattr(parse_beside(settings, folder, **sections), section)
    if name not in defined:
        hint = did_you_mean(name, defined) or " To define it, give its settings as keywords."
        raise UserError(f"The settings have no {name!r} under {section}.{hint}")
    return {name: defined[name]}


def parse_beside(settings: Settings, folder: Path, **values: Any) -> Settings:
    """Validate `values` as further settings of the same warehouse, source and definitions."""
    return parse_settings(
        {"warehouse": settings.warehouse, "source": settings.source, "definitions": settings.definitions, **values},
        folder,
    )
