"""All that may be shown of one search for subgroups."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from rxcohort.report.results import Results
from rxcohort.report.shareable import clusters
from rxcohort.settings.subgroups import SubgroupSettings
from rxcohort.tables import subgroups as tables

_SUMMARY = ["finding", "hopkins", "shuffled_hopkins", "clustered_on", "algorithm", "distance", "k", "stability"]
_FEATURES = ["feature", "importance", "shuffled_importance", "largest_weight", "selected", "expected"]


@dataclass
class Subgroups:
    name: str
    settings: SubgroupSettings
    people: int | None
    """Null if hidden."""
    _results: Results

    @cached_property
    def summary(self) -> pd.Series:
        return self._results.read(tables.SUBGROUP_SUMMARY, self.name).loc[0, _SUMMARY]

    @cached_property
    def features(self) -> pd.DataFrame:
        rows = self._results.read(tables.FEATURES, self.name)
        return rows[_FEATURES].sort_values("importance", ascending=False, ignore_index=True).round(6)

    @cached_property
    def criteria(self) -> pd.DataFrame:
        return self._results.read(tables.CLUSTER_CRITERIA, self.name).drop(columns="analysis").round(3)

    @cached_property
    def clusters(self) -> pd.DataFrame:
        return clusters.sizes(self._results.read(tables.SUBGROUPS, self.name), self.people is not None)

    @cached_property
    def composition(self) -> pd.DataFrame:
        """For k from 2 to 5, and the final k."""
        rows = self._results.read(tables.CLUSTER_COMPOSITION, self.name)
        features = self._results.read(tables.FEATURES, self.name)
        rows = rows[rows["k"].between(2, 5) | (rows["k"] == max(self.summary["k"], 2))]
        return clusters.composition(rows, set(features["feature"][features["binary"]]))

    @cached_property
    def checks(self) -> pd.DataFrame:
        described = set(self.clusters["cluster"][~self.clusters["is_joined"]])
        return clusters.checks(self._results.read(tables.CLUSTER_CHECKS, self.name), described)
