"""Puts every user in a cluster, in Spark, and describes the clusters from sums over all their people."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from scipy import sparse
from scipy.special import ndtri, stdtrit

from rxcohort.cohorts.batches import map_batches, sum_by
from rxcohort.stats.rates import rate_interval
from rxcohort.subgroups.clustering import Clusters
from rxcohort.subgroups.scaling import Scale
from rxcohort.subgroups.users import People, Variables

_PER_YEARS = 1_000
_UPPER_TAIL = 0.975
_SUMS = ("members", "people", "yes_or_no", "total", "squares")


class Space(NamedTuple):
    """Where people are clustered: among the `used` features, or without any, among the vectors."""

    scale: Scale
    used: np.ndarray

    def place(self, people: People) -> np.ndarray:
        if not self.used.any():
            return people.vectors
        return self.scale.apply(people.values[:, : len(self.used)])[:, self.used]


class Model(NamedTuple):
    space: Space
    clusters: Clusters

    def assign(self, people: People) -> np.ndarray:
        """Clusters from 0."""
        return self.clusters.assign(self.space.place(people))


def assign_users(rows: DataFrame, model: Model) -> DataFrame:
    """`person_id` and `cluster`, from 1."""

    def assign(batch: pa.RecordBatch) -> pa.RecordBatch:
        clusters = pa.array(model.assign(People.from_arrow(batch)) + 1, pa.int32())
        return pa.record_batch([batch["person_id"], clusters], ["person_id", "cluster"])

    return map_batches(rows.drop("draw"), assign, f"person_id {dict(rows.dtypes)['person_id']}, cluster int")


def sum_users(rows: DataFrame, model: Model) -> pd.DataFrame:
    """The `sum_people` of everybody."""

    def add_up(batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.RecordBatch.from_pandas(sum_people(People.from_arrow(batch), model), preserve_index=False)

    schema = "cluster bigint, variable bigint, " + ", ".join(f"{name} double" for name in _SUMS)
    return sum_by(map_batches(rows.select("values", "vector"), add_up, schema), "cluster", "variable")


def sum_people(people: People, model: Model) -> pd.DataFrame:
    """For each cluster and variable: its members, those with a value, those with 1 or 0, and the values' sums."""
    values, count = people.values, len(model.clusters.centres)
    belongs = sparse.csr_array((np.ones(len(values)), (model.assign(people), range(len(values)))), (count, len(values)))
    filled = np.nan_to_num(values)
    terms = np.ones_like(values), ~np.isnan(values), (values == 0) | (values == 1), filled, filled**2
    cells = pd.MultiIndex.from_product([range(1, count + 1), range(values.shape[1])], names=["cluster", "variable"])
    sums = {name: (belongs @ term).ravel() for name, term in zip(_SUMS, terms, strict=True)}
    return pd.DataFrame(sums, cells).reset_index()


def profiles(sums: pd.DataFrame, variables: Variables) -> pd.DataFrame:
    """Rows of `cluster_profiles`."""
    return _moments(_named(sums, variables.features, 0)).rename(columns={"name": "feature"})


def prevalence(sums: pd.DataFrame, variables: Variables) -> pd.DataFrame:
    """One row for each feature, over all the clusters."""
    totals = _moments(_named(sums, variables.features, 0).groupby("name", as_index=False)[list(_SUMS)].sum())
    return totals.assign(binary=totals["yes_or_no"] == totals["people"]).rename(columns={"name": "feature"})


def checks(sums: pd.DataFrame, variables: Variables) -> pd.DataFrame:
    """Rows of `cluster_checks`."""
    first_outcome = len(variables.features) + len(variables.measurements)
    means = _means(_moments(_named(sums, variables.measurements, len(variables.features))))
    rates = _moments(_named(sums, variables.outcomes, first_outcome))
    events, years = rates["total"], _named(sums, variables.outcomes, first_outcome + len(variables.outcomes))["total"]
    time = years.where(years > 0) / _PER_YEARS
    low, high = rate_interval(events, time)
    rates = rates.assign(kind="rate", events=events, years=years, estimate=events / time, ci_low=low, ci_high=high)
    return pd.concat([means, rates], ignore_index=True).rename(columns={"name": "check", "missing": "left_out"})


def _named(sums: pd.DataFrame, names: list[str], first: int) -> pd.DataFrame:
    return sums.merge(pd.DataFrame({"variable": first + np.arange(len(names)), "name": pd.Series(names, dtype=object)}))


def _moments(sums: pd.DataFrame) -> pd.DataFrame:
    people = sums["people"]
    mean = sums["total"] / people
    variance = (sums["squares"] - sums["total"] * mean).clip(0) / (people - 1).where(people > 1)
    counts = {"people": people.astype("int64"), "missing": (sums["members"] - people).astype("int64")}
    return sums.assign(**counts, mean=mean, sd=np.sqrt(variance))


def _means(moments: pd.DataFrame) -> pd.DataFrame:
    """Student's interval; or Wilson's for a share, which has a width even if nobody or everybody has the trait."""
    people, mean, z = moments["people"].astype(float), moments["mean"], ndtri(_UPPER_TAIL)
    is_share = (moments["yes_or_no"] == people).groupby(moments["name"]).transform("all")
    by_wilson = z * np.sqrt((people * mean * (1 - mean)).clip(0) + z**2 / 4) / (people + z**2)
    middle = mean.mask(is_share, (people * mean + z**2 / 2) / (people + z**2))
    reach = (stdtrit(people - 1, _UPPER_TAIL) * moments["sd"] / np.sqrt(people)).mask(is_share, by_wilson)
    return moments.assign(
        kind="mean", events=np.nan, years=np.nan, estimate=mean, ci_low=middle - reach, ci_high=middle + reach
    )
