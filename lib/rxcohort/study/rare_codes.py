"""Finds confounding by rare codes, none of which enough people have for a score or an SMD to show it.

Each member's rare codes predict their outcome from the other members who have those codes. If the weighted arms differ
in that prediction, the difference estimates the bias in the log ratio. It is a second-order influence function, as in
Liu, Mukherjee and Robins (2020). Outcomes are taken relative to their own arm's, so it does not reveal the effect.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.cohorts.batches import as_lists, list_matrix
from rxcohort.cohorts.covariates import indicators
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.study.chunks import Analysis, Chunk, Cohort
from rxcohort.tables.table import PERSON_ID

_SUMS = ("people", "pull", "excess", "own", "targets")


def rare_code_bias(
    members: Rows, cohort: Cohort, analyses: Sequence[Analysis], columns: np.ndarray, code_count: int
) -> pd.DataFrame:
    """For each analysis, the `rare_code_bias` and its `rare_code_error`. `columns` are the rare codes' indicators."""

    def describe(chunk: Chunk) -> Columns:
        sums = np.hstack([_person_terms(chunk, each) for each in analyses])
        return {"person_id": chunk.members["person_id"], "sums": as_lists(sums)}

    names = [f"{name}{number}" for number in range(len(analyses)) for name in _SUMS]

    def tally(people: pa.RecordBatch) -> Columns:
        has, terms = indicators(people, code_count)[:, columns], list_matrix(people["sums"])
        # A person's codes are averaged. Several often stand for one disease, which a sum would count as many times.
        is_averaged = np.tile(np.isin(_SUMS, ["pull", "own"]), len(analyses))
        averaged = np.where(is_averaged, terms / np.diff(has.indptr).clip(1)[:, None], terms)
        present = np.flatnonzero(np.bincount(has.indices))
        sums = np.vstack([terms.sum(axis=0), (has.T @ averaged)[present]])
        return dict(zip(names, sums.T, strict=True), code=np.append(-1, present))

    terms = cohort.map(describe, {"person_id": PERSON_ID, "sums": "array<double>"})
    people = members.select("person_id", "indicators").join(terms)
    totals = people.map(tally, {"code": "int"} | dict.fromkeys(names, "double")).sum_by("code")[names].to_numpy()
    count, pull, excess, own, _ = totals[1:].reshape(-1, len(analyses), len(_SUMS)).transpose(2, 0, 1)
    # What all rare codes have in common is adjusted for already.
    usual = excess.sum(axis=0) / count.sum(axis=0).clip(1)
    parts = np.where(count > 1, (pull * excess - own) / (count - 1).clip(1) - pull * usual, 0)
    parts /= totals[0, _SUMS.index("targets") :: len(_SUMS)].clip(1e-9)
    return pd.DataFrame({"rare_code_bias": parts.sum(axis=0), "rare_code_error": np.sqrt((parts**2).sum(axis=0))})


def _person_terms(chunk: Chunk, analysis: Analysis) -> np.ndarray:
    """[person, `_SUMS`]. `pull` is a weight, negative for comparators; `excess` is relative to the arm's risk."""
    weights, arm = chunk.weights(analysis), chunk.treated.astype(int)
    is_analysed, is_case = weights > 0, np.zeros(len(weights))
    is_case[chunk.cases(analysis)[0]] = 1
    totals, people, cases = (np.bincount(arm, each, 2) for each in (weights, is_analysed, is_case * is_analysed))
    pull = weights * np.array([-totals[1] / (totals[0] or 1), 1])[arm]
    excess = (is_analysed & (cases[arm] > 0)) * (is_case * (people / cases.clip(1))[arm] - 1)
    return np.column_stack([is_analysed, pull, excess, pull * excess, weights * arm])
