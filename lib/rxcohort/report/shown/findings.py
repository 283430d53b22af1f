"""All that is shown of a project."""

from functools import cached_property

import numpy as np
import pandas as pd

from rxcohort.claims.intake.quality import REJECTED
from rxcohort.errors import UserError, did_you_mean
from rxcohort.report.results import Missing, Results
from rxcohort.report.shown.codes import Codes
from rxcohort.report.shown.study import Study
from rxcohort.report.shown.subgroups import Subgroups
from rxcohort.tables.claims import QUALITY
from rxcohort.tables.effects import ESTIMATES
from rxcohort.tables.screen import SCREEN
from rxcohort.tables.subgroups import SUBGROUP_SUMMARY


class Findings:
    """All that is shown of a project. `studies` and `subgroups` hold only analyses with a current result."""

    def __init__(self, results: Results) -> None:
        self.settings, self.small, self._results = results.settings, results.small_counts, results
        self.codes = Codes(results)
        studies, searches = self.settings.studies.items(), self.settings.subgroups.items()
        self.studies = {name: Study(name, each, results) for name, each in studies if results.has(ESTIMATES, name)}
        self.subgroups = {
            name: Subgroups(name, each, results) for name, each in searches if results.has(SUBGROUP_SUMMARY, name)
        }

    def study(self, name: str | None) -> Study:
        name = the_one("study", name, [*self.settings.studies])
        if name not in self.studies:
            raise Missing(f"The study {name} has no result that is current against the settings. Run it first.")
        return self.studies[name]

    def analysis(self, name: str | None) -> Subgroups:
        name = the_one("analysis", name, [*self.settings.subgroups])
        if name not in self.subgroups:
            raise Missing(f"The subgroups {name} have no result that is current against the settings. Run them first.")
        return self.subgroups[name]

    @cached_property
    def screen(self) -> dict[str, int]:
        """How many `drugs` the screen has tested, in how many `pairs` with an outcome, and its `signals`."""
        rows = self._results.read(SCREEN)
        return {"drugs": rows["drug"].nunique(), "pairs": len(rows), "signals": int(rows["signal"].sum())}

    @cached_property
    def quality(self) -> pd.DataFrame:
        """For each source table, the rows read, kept and rejected, and then its other checks."""
        rows = self._results.read(QUALITY)
        roles = [rows["check"] == "read", rows["check"] == "kept", rows["check"].str.startswith(REJECTED)]
        rows = rows.assign(role=np.select(roles, [0, 1, 2], 3)).sort_values(["source", "role", "check"])
        return rows[["source", "check"]].join(self.small.counts(rows[["rows"]]))


def the_one(what: str, name: str | None, known: list[str]) -> str:
    """`name` if it is known; or the only one known, if it is None."""
    if name is None and len(known) == 1:
        return known[0]
    if name is not None and name in known:
        return name
    if not known:
        raise Missing(f"The settings have no {what}.")
    if name is None:
        raise UserError(f"Say which {what}: {', '.join(known)}.")
    raise UserError(f"There is no {what} {name!r}.{did_you_mean(name, known)} The settings have: {', '.join(known)}.")
