"""Reads the exact tables of one study. Nothing here may be shown before it is blinded and rounded."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rxcohort.report.results import Results
from rxcohort.report.shown import PEOPLE, SHOWN_ARMS
from rxcohort.report.shown.estimates import KEY
from rxcohort.settings.definitions.form import entry_lists
from rxcohort.settings.study import StudySettings
from rxcohort.study.adjustments import CRUDE, METHODS
from rxcohort.study.estimation import primary_analysis
from rxcohort.tables import effects
from rxcohort.tables import study as tables
from rxcohort.tables.report import TALLIES
from rxcohort.tables.table import Table


@dataclass
class ExactStudy:
    name: str
    settings: StudySettings
    results: Results

    def has(self, table: Table) -> bool:
        return self.results.has(table, self.name)

    def read(self, table: Table) -> pd.DataFrame:
        return self.results.read(table, self.name)

    @property
    def is_of_format_2(self) -> bool:
        """Whether version 0.3 analysed it. It has stood as it was since, because it is registered."""
        return not self.has(tables.MEMBER_WEIGHTS)

    @property
    def is_matched(self) -> bool:
        return METHODS[self.settings.method].is_matching

    @cached_property
    def estimates(self) -> pd.DataFrame:
        return self.read(effects.ESTIMATES)

    def estimate(self, outcome: str, method: str | None = None, follow_up: str | None = None) -> pd.Series:
        """An outcome's row of `estimates`, by default under the primary method and follow-up."""
        key = outcome, method or self.settings.method, follow_up or self.settings.follow_up
        return self.estimates.set_index(KEY).loc[key]

    @property
    def controls(self) -> pd.DataFrame:
        return self.of_primary(self.estimates).query("negative_control")

    @cached_property
    def survival(self) -> pd.DataFrame:
        return self.of_primary(self.read(effects.SURVIVAL))

    def of_primary(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[(rows["method"] == self.settings.method) & (rows["follow_up"] == self.settings.follow_up)]

    @cached_property
    def enrolled(self) -> np.ndarray:
        """[step, arm]: the people left after each rule that the outcomes share."""
        rows = self.read(tables.ATTRITION)
        return (
            rows[rows["outcome"].isna()]
            .pivot(index="step", columns="arm", values="people")[[*SHOWN_ARMS]]
            .to_numpy(int)
        )

    def analysed(self, outcome: str) -> np.ndarray:
        """[crude or primary, arm]: the people of an outcome's analyses."""
        return np.array([self.estimate(outcome, method)[PEOPLE] for method in (CRUDE, self.settings.method)], int)

    def exits(self, outcome: str) -> pd.DataFrame:
        """The people analysed for an outcome, by their last day at risk. People who left during a lag are not in it."""
        rows = self.tallies("exits")
        return rows[(rows["label"] == outcome) & primary_analysis(self.settings, 0, outcome).reaches(rows["x"])]

    def tallies(self, figure: str) -> pd.DataFrame:
        return self._all_tallies[self._all_tallies["figure"] == figure]

    def arm_matches(self, side: str) -> pd.DataFrame:
        rows, labels = self.read(tables.CODE_MATCHES), [each.label for each in entry_lists(self.settings.arm(side))]
        return rows[rows["list"].isin(labels) & rows["code"].notna() & ~rows["entry"].str.startswith("!")]

    @cached_property
    def _all_tallies(self) -> pd.DataFrame:
        return self.read(TALLIES)
