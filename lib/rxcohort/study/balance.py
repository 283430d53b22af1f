"""Balance on every covariate under every method, from weighted sums that are made in Spark."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from scipy import sparse

from rxcohort.cohorts.batches import map_batches, sum_by, values
from rxcohort.cohorts.covariates import (
    COVARIATE_COLUMNS,
    EVER,
    TRAIT_NAMES,
    WINDOWS,
    covariate_matrix,
    covariate_names,
    in_name_order,
    is_excluded,
)
from rxcohort.cohorts.design import Design
from rxcohort.stats.balance import Moments, standardised_differences
from rxcohort.tables.study import ARMS, MATCHING_METHODS, METHODS

_TABLE_ONE_CODES = 25
_WEIGHTS = [f"{method}_weight" for method in METHODS[1:]]
#: The `covariate` of the rows that sum w and w^2.
_WEIGHT = -1


def sum_covariates(people: pa.RecordBatch, code_count: int) -> pa.RecordBatch:
    """The sums of w x and w x^2 that are not zero, for each `group` (2 x method + arm) and `covariate`."""
    treated = values(people, "treated")
    by_method = np.array([np.ones(len(people)), *(values(people, name) for name in _WEIGHTS)])
    weights = (by_method[:, None] * np.array([~treated, treated])).reshape(-1, len(people))
    matrix = covariate_matrix(people, code_count).astype(np.float64)
    totals = np.column_stack([weights.sum(axis=1), weights @ matrix])
    squares = np.column_stack([(weights**2).sum(axis=1), weights @ matrix.power(2)])
    cells = np.nonzero(squares)
    columns = {"group": cells[0], "covariate": cells[1] + _WEIGHT, "total": totals[cells], "squares": squares[cells]}
    return pa.RecordBatch.from_pydict(columns)


def covariate_sums(members: DataFrame, scores: DataFrame, code_count: int) -> pd.DataFrame:
    people = members.select("person_id", *COVARIATE_COLUMNS).join(
        scores.select("person_id", "treated", *_WEIGHTS), "person_id", "inner"
    )
    schema = "group bigint, covariate bigint, total double, squares double"
    sums = map_batches(people.drop("person_id"), lambda batch: sum_covariates(batch, code_count), schema)
    return sum_by(sums, "group", "covariate")


def balance_table(sums: pd.DataFrame, design: Design, codes: pd.DataFrame) -> pd.DataFrame:
    """The rows of `balance`, with the `position` of those that belong in Table 1."""
    present, columns = np.unique(sums["covariate"], return_inverse=True)
    totals, squares = (
        sparse.coo_array((sums[name], (sums["group"], columns)), (len(METHODS) * len(ARMS), len(present)))
        .toarray()
        .reshape(len(METHODS), len(ARMS), -1)
        for name in ("total", "squares")
    )
    moments = {
        m: Moments(t[:, 0], s[:, 0], t[:, 1:], s[:, 1:]) for m, t, s in zip(METHODS, totals, squares, strict=True)
    }
    before, present = moments["crude"], present[1:]
    is_trait, names = present < len(TRAIT_NAMES), covariate_names(codes, present)

    ever = np.flatnonzero(~is_trait & ((present - len(TRAIT_NAMES)) % len(WINDOWS) == EVER))
    ever = ever[in_name_order(codes, present[ever] - len(TRAIT_NAMES))]
    commonest = ever[np.argsort(-before.total.sum(axis=0)[ever], kind="stable")][:_TABLE_ONE_CODES]
    shown = np.concatenate([np.flatnonzero(is_trait), commonest])
    position = pd.Series(range(len(shown)), shown)

    parts = []
    for method, after in moments.items():
        smd, error = standardised_differences(after, before)
        unmatched = before.weight[1] - after.weight[1] if method in MATCHING_METHODS else 0
        part = {
            "method": method,
            "covariate": names,
            "excluded": is_excluded(design)[present],
            "target_mean": _mean(after.total[1], after.weight[1]),
            "comparator_mean": _mean(after.total[0], after.weight[0]),
            "unmatched_target_mean": _mean(before.total[1] - after.total[1], unmatched),
            "smd": smd,
            "smd_error": error,
        }
        parts.append(pd.DataFrame(part).assign(position=position))
    return pd.concat(parts, ignore_index=True)


def _mean(totals: np.ndarray, weight: float) -> np.ndarray:
    return totals / (weight or np.nan)
