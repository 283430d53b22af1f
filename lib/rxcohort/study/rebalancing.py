"""Balances the arms again among those who have not had an outcome, where the whole cohort's weights leave them unlike.

A reason for the choice of drug can act differently in people who have had the outcome, and those are not analysed.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from scipy.special import logit

from rxcohort.cohorts.batches import as_lists, list_matrix
from rxcohort.cohorts.covariates import COVARIATE_COLUMNS, Covariates
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.stats.balance import balancing_weights
from rxcohort.study.chunks import Analysis, Chunk, Cohort
from rxcohort.tables.study import OUTCOME_WEIGHTS
from rxcohort.tables.table import PERSON_ID

#: Fewer earlier cases than this share of the members cannot be why the others are unlike.
_EARLIER_SHARE = 0.02


def often_had_before(cohort: Cohort) -> set[int]:
    """The outcomes that enough members had before the index date for their removal to upset the balance."""
    first_day = cohort.first_day

    def tally(chunk: Chunk) -> Columns:
        counts = np.bincount(chunk.outcomes[chunk.onsets < first_day])
        return {"outcome": np.arange(-1, len(counts)), "people": np.append(len(chunk.treated), counts) * 1.0}

    people = cohort.total(tally, ["outcome"], ["people"])["people"].to_numpy()
    return set(np.flatnonzero(people[1:] >= _EARLIER_SHARE * people[0]).tolist())


def weigh_again(members: Rows, cohort: Cohort, unequal: Mapping[Analysis, np.ndarray], covariates: Covariates) -> Rows:
    """The rows of `outcome_weights`. Each analysis is balanced on its columns of `Covariates.matrix`, and the logit."""
    columns = np.unique(np.concatenate([*unequal.values()]))

    def terms_of(people: pa.RecordBatch) -> Columns:
        matrix = covariates.matrix(people, covariates.indicators(people))
        return {"person_id": people["person_id"], "leading": as_lists(matrix[:, columns].toarray())}

    def weigh(chunk: Chunk) -> Columns:
        terms, logits = list_matrix(chunk.members["leading"]), logit(chunk.propensity.clip(1e-9, 1 - 1e-9))
        weights = [
            balancing_weights(chunk.weights(each), chunk.treated, np.c_[logits, terms[:, np.isin(columns, own)]])
            for each, own in unequal.items()
        ]
        return {
            "person_id": chunk.members["person_id"],
            "rebalanced": as_lists(np.tile([each.outcome for each in unequal], (len(logits), 1))),
            "own_weights": as_lists(np.column_stack(weights)),
        }

    declared = {"person_id": PERSON_ID, "leading": "array<float>"}
    terms = members.select("person_id", *COVARIATE_COLUMNS).map(terms_of, declared)
    return cohort.joined(terms).map(weigh, OUTCOME_WEIGHTS)
