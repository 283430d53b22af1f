"""A screen that has been run, as a result to look at and to make studies from."""

import os
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rxcohort.api.analyses import parse_beside
from rxcohort.errors import UserError, did_you_mean
from rxcohort.locations import resolve
from rxcohort.settings.load import copy_values

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import DataFrame

    from rxcohort.api.workflow import Workflow
    from rxcohort.report.screen.summary import Summary

MOST_LISTED = 100_000
NO_SCREEN = "The settings have no `screen`. For all drugs and outcomes, add the line `screen: {}`."


class Screen:
    """A screen that has been run. It displays its leading signals, under the report's rule for small counts."""

    def __init__(self, workflow: "Workflow", name: str = "") -> None:
        """The settings' own screen has no `name`."""
        if workflow.settings.screen is None:
            raise UserError(NO_SCREEN)
        self._workflow, self.name, self.settings = workflow, name, workflow.settings.screen

    @classmethod
    def run(cls, project: "Workflow", name: str, options: Mapping[str, Any]) -> "Screen":
        """Run the settings' screen, or one with `options`, which is kept under its `name` beside that."""
        if bool(name := name.strip()) != bool(options):
            raise UserError(
                "Give a screen both a name and its settings, as in screen('statins', drugs='*statin'); or neither, "
                "for that of the project's settings."
            )
        workflow = project
        if name:
            workflow = project.with_screen(
                name, parse_beside(project.settings, Path.cwd(), screen=copy_values(options)).screen
            )
        screen = cls(workflow, name)
        project.forget_lookup()
        workflow.run_screen()
        if not name:
            screen.page(project.settings.report)
        return screen

    def __repr__(self) -> str:
        from rxcohort.report.screen.summary import as_text

        return as_text(self._summary())

    def _repr_html_(self) -> str:
        headline, signals, caption, unscreened = self._summary()
        parts = [f"<p>{escape(headline)}</p>"]
        parts += [signals.to_html(index=False, border=0), f"<p>{escape(caption)}</p>"] * bool(len(signals))
        return "".join(
            parts + ["<p>Not screened:</p>", unscreened.to_html(index=False, border=0)] * (not unscreened.empty)
        )

    def pairs(self, drug: str | None = None, outcome: str | None = None, count: int = 20) -> "pd.DataFrame":
        """The leading pairs of the whole screen, or of one drug or outcome, with no small count."""
        from rxcohort.report.screen.summary import pair_table
        from rxcohort.report.small_counts import SmallCounts
        from rxcohort.screen.naming import find_drug, find_outcome
        from rxcohort.stages.published_screen import leading_pairs
        from rxcohort.tables.claims import CODES
        from rxcohort.tables.screen import SCREEN_DRUGS, SCREEN_OUTCOMES

        if not 1 <= count <= MOST_LISTED:
            raise UserError(f"count must be from 1 to {MOST_LISTED:,}, not {count}.")
        space, wanted = self._workflow.screen_workspace(), {}
        if drug is not None:
            wanted["drug"] = find_drug(drug, space.collect(SCREEN_DRUGS), space.collect(CODES))["drug"]
        if outcome is not None:
            wanted["outcome"] = find_outcome(outcome, space.collect(SCREEN_OUTCOMES), space.collect(CODES))["outcome"]
        return pair_table(leading_pairs(space, count, **wanted), SmallCounts(self._workflow.settings.min_cell_count))

    def write_study(
        self,
        drug: str | None = None,
        outcome: str | None = None,
        *,
        rank: int | None = None,
        comparator: str | None = None,
        to: str | os.PathLike[str] | None = None,
    ) -> str:
        """Write the settings file of a study of one pair, and return its location. No file is ever replaced."""
        from rxcohort.outputs import write_new_file
        from rxcohort.screen.study_file import study_file

        name, text = study_file(
            self._workflow.screen_workspace(), self._workflow.settings, drug, outcome, rank, comparator
        )
        write_new_file(location := resolve(f"{name}.yaml" if to is None else os.fspath(to), Path()), text)
        return location

    def page(self, to: str | os.PathLike[str]) -> str:
        """Write `screen.html` into a folder, and return its location."""
        self._workflow.screen_workspace()
        folder = parse_beside(self._workflow.settings, Path(), report=os.fspath(to)).report
        if self.name and folder == self._workflow.settings.report:
            raise UserError(f"{to} holds the report of the project's settings. Give another folder.")
        return self._workflow.screen_page(folder)

    def tables(self) -> list[str]:
        """The names of the tables that this screen wrote."""
        return sorted(entry.table for entry in self._workflow.screen_entries())

    def table(self, name: str) -> "DataFrame":
        """One of this screen's tables, with nothing rounded or hidden."""
        self._workflow.screen_workspace()
        entries = {entry.table: entry for entry in self._workflow.screen_entries()}
        if name not in entries:
            raise UserError(f"A screen has no table {name!r}.{did_you_mean(name, entries)}")
        return self._workflow.read(entries[name])

    def _summary(self) -> "Summary":
        from rxcohort.report.small_counts import SmallCounts
        from rxcohort.stages.published_screen import summary

        return summary(self._workflow.screen_workspace(), SmallCounts(self._workflow.settings.min_cell_count))
