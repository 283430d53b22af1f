"""The strata that `effects_by` names, and which of them each member is in."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.cohorts.batches import as_lists, values
from rxcohort.cohorts.covariates import indicators, named_columns
from rxcohort.cohorts.design import Design
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.settings.conflicts import OLDER_FROM
from rxcohort.tables.table import PERSON_ID

_LEVELS = {"sex": ("F", "M"), "age": (f"under {OLDER_FROM}", f"{OLDER_FROM} and over")}


class Stratum(NamedTuple):
    by: int
    """A position in `effects_by`."""
    level: int


class Clusters(NamedTuple):
    """The result of a search for subgroups."""

    members: Rows
    """`person_id` and `cluster`, for any people."""
    labels: pd.Series
    """By cluster."""


def stratum_names(design: Design, clusters: Mapping[str, Clusters]) -> dict[Stratum, tuple[str, str]]:
    """For each stratum, its entry of `effects_by` and its own name."""
    names: dict[Stratum, tuple[str, str]] = {}
    for position, by in enumerate(design.settings.effects_by):
        if by in clusters:
            levels = {level: f"{level}: {label}" for level, label in clusters[by].labels.items()}
        else:
            levels = dict(enumerate(("without", "with") if by in design.settings.covariates else _LEVELS[by]))
        names |= {Stratum(position, level): (by, name) for level, name in levels.items()}
    return names


def member_strata(members: Rows, design: Design, clusters: Mapping[str, Clusters]) -> Rows:
    """`person_id` and `strata`, which has a level for each of `effects_by`, or -1 for a member who is in none."""
    settings, people = design.settings, members.select("person_id", "sex", "age", "indicators")
    searches = [*clusters]
    for number, name in enumerate(searches):
        people = people.look_up(clusters[name].members, "cluster", f"cluster{number}")

    def levels(batch: pa.RecordBatch) -> Columns:
        sex, has = values(batch, "sex"), indicators(batch, len(design.kinds))[:, named_columns(design)].toarray()
        known = {"sex": np.select([sex == "F", sex == "M"], [0, 1], -1), "age": values(batch, "age") >= OLDER_FROM}
        known |= dict(zip(design.criteria["covariates"], has.T, strict=True))
        known |= {name: batch[f"cluster{number}"].fill_null(-1).to_numpy() for number, name in enumerate(searches)}
        strata = np.column_stack([known[by] for by in settings.effects_by]).astype(np.int32)
        return {"person_id": batch["person_id"], "strata": as_lists(strata)}

    return people.map(levels, {"person_id": PERSON_ID, "strata": "array<int>"})
