"""All that may be shown of one search for subgroups."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rxcohort.report.results import Results
from rxcohort.report.shown.estimates import significant
from rxcohort.report.small_counts import limits_to_unit, share_to_unit, to_unit
from rxcohort.settings.subgroups import SubgroupSettings
from rxcohort.tables import subgroups as tables

_SUMMARY = ["finding", "hopkins", "shuffled_hopkins", "clustered_on", "algorithm", "distance", "k", "stability"]
_FEATURES = ["feature", "importance", "shuffled_importance", "largest_weight", "selected", "expected"]


@dataclass
class Subgroups:
    name: str
    settings: SubgroupSettings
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
        rows = self._results.read(tables.SUBGROUPS, self.name).sort_values("cluster", ignore_index=True)
        people = self._results.small_counts.counts(rows[["people"]])["people"]
        label = rows["label"].mask(people.isna(), "too small to describe")
        return rows[["cluster"]].assign(label=label, people=people, stability=rows["stability"].round(2))

    @cached_property
    def composition(self) -> pd.DataFrame:
        """Each feature's mean in each cluster, for k from 2 to 5 and the final k. A `mean` under one `unit` is null."""
        rows = self._results.read(tables.CLUSTER_COMPOSITION, self.name)
        features = self._results.read(tables.FEATURES, self.name)
        rows = rows[rows["k"].between(2, 5) | (rows["k"] == max(self.summary["k"], 2))]
        unit = self._results.small_counts.unit(rows["people"])
        is_share = rows["feature"].isin(features["feature"][features["binary"]])
        mean = pd.Series(np.where(is_share, share_to_unit(rows["mean"], unit), to_unit(rows["mean"], unit)), rows.index)
        table = rows[["k", "cluster", "feature"]].assign(is_share=is_share, mean=significant(mean, 3), unit=unit)
        return table[unit < 0.5]

    @cached_property
    def checks(self) -> pd.DataFrame:
        """Rates and means that the clustering did not see. An `estimate` under one `unit` is null, without limits."""
        small, rows = self._results.small_counts, self._results.read(tables.CLUSTER_CHECKS, self.name)
        rows = rows[(rows["people"] >= small.threshold) & rows["estimate"].notna()]
        is_rate, value = rows["kind"] == "rate", rows["estimate"].astype(float)
        unit = np.where(is_rate, 1000 * small.unit(rows["years"]), small.unit(rows["people"]))
        estimate = np.where(~is_rate & value.between(0, 1), share_to_unit(value, unit), to_unit(value, unit))
        low, high = limits_to_unit(rows["ci_low"], rows["ci_high"], unit)
        values = pd.DataFrame({"estimate": estimate, "ci_low": low, "ci_high": high}, rows.index)
        values = significant(values, 4).where(values["estimate"].notna(), axis=0)
        return rows[["check", "cluster", "kind"]].join(values).assign(unit=unit)
