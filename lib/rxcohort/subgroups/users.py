"""The people to cluster, in the one form that both the claims and a ready table are brought to."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.timelines import list_values
from rxcohort.errors import UserError, did_you_mean
from rxcohort.settings.headers import plain_name

SAMPLE_PEOPLE = 50_000
LEAST_PEOPLE = 30


class Variables(NamedTuple):
    """Names the `values` of a person: the features, the measurements, each outcome's events, and its years."""

    features: list[str]
    measurements: list[str]
    outcomes: list[str]

    def positions(self, names: Sequence[str], setting: str) -> np.ndarray:
        """For each feature, whether `names` has it."""
        known = dict.fromkeys(("sex", "gender"), "female") if "female" in self.features else {}
        known |= {plain_name(feature): feature for feature in self.features} | {f: f for f in self.features}
        found = [known.get(name) or known.get(plain_name(name)) for name in names]
        if None in found:
            name = names[found.index(None)]
            raise UserError(f"{setting}: {name!r} is not a feature.{did_you_mean(name, self.features)}")
        return np.array([feature in found for feature in self.features])


class Users(NamedTuple):
    rows: DataFrame
    """Rows of `subgroup_users`."""
    variables: Variables
    attrition: pd.DataFrame
    has_ids: bool = True
    """False if the people are numbered by row."""


class People(NamedTuple):
    """Some rows of `subgroup_users`, as [person, value] and [person, dimension]."""

    values: np.ndarray
    vectors: np.ndarray

    @classmethod
    def from_arrow(cls, batch: pa.RecordBatch) -> Self:
        return cls(*(list_values(batch[name]).reshape(len(batch), -1) for name in ("values", "vector")))


def attrition(everybody: str, people: int, dropped: Mapping[str, int]) -> pd.DataFrame:
    """The people left after each rule, from the number that each drops. Raises if too few are left."""
    steps = pd.DataFrame({"reason": [everybody, *dropped], "dropped": [0, *dropped.values()]}).reset_index(names="step")
    steps["people"] = people - steps["dropped"].cumsum()
    if steps["people"].min() < LEAST_PEOPLE:
        counts = "; ".join(f"{step.reason}: {step.people:,}" for step in steps.itertuples())
        raise UserError(f"A search for subgroups needs {LEAST_PEOPLE} people or more. {counts}.")
    return steps


def refuse_unnamed_ids(sample: People, variables: Variables) -> None:
    """Ids under a name that we do not know would be clustered, and the row numbers mistaken for them."""
    for name, column in zip(variables.features, sample.values.T, strict=False):
        if (column % 1 == 0).all() and len(np.unique(column)) == len(column):
            raise UserError(
                f"The column {name!r} has a different whole number in each row, as ids do. Name it under person_id "
                "or ignore; if it is a feature, give the table a column of ids."
            )


def draw_sample(rows: DataFrame, people: int) -> People:
    """About `SAMPLE_PEOPLE` of the `people` in `rows`, or all of fewer, on the driver and in random order."""
    drawn = rows.where(F.pmod("draw", 2**40) < SAMPLE_PEOPLE / people * 2**40).drop("person_id")
    sample = drawn.toPandas().sort_values("draw")
    return People(*(np.array(sample[name].tolist(), float) for name in ("values", "vector")))
