"""Choice vectors: the part of a history that bears on the choice between the two drugs.

Only such history can confound, and in a health summary vector it is drowned by everything else that a person has.
The embeddings pool the codes that stand for one cause, so two smokers are close even if they share no code.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rxcohort.cohorts.batches import values
from rxcohort.cohorts.covariates import EVER, WINDOWS
from rxcohort.cohorts.propensity import Sample
from rxcohort.cohorts.summary_vectors import CodeVectors
from rxcohort.stats.balance import Moments, arm_correlation

PREDICTIVE_CODES = 60
DIRECTIONS = 10


class ChoiceSpace(NamedTuple):
    columns: np.ndarray
    """The indicators of ever having had the codes and groups that most set the arms apart."""
    loadings: np.ndarray
    """What each of those indicators (row) adds to each direction (column)."""

    def vectors(self, indicators: sparse.csr_array) -> np.ndarray:
        return indicators[:, self.columns] @ self.loadings


def fit_choice_space(sample: Sample, embedded: CodeVectors) -> ChoiceSpace:
    """Finds the codes and groups that most set the arms apart, and the leading directions of their vectors' sum.

    A group's vector is the mean of its codes'.
    """
    codes = np.flatnonzero(embedded.row_of_code >= 0)
    codes = codes[np.argsort(embedded.row_of_code[codes])]
    held = sample.covariates.members[codes].T.tocsr()
    groups = np.flatnonzero(sizes := held.sum(axis=1))
    means = held[groups].multiply(1 / sizes[groups, None])
    averaging = sparse.csr_array(sparse.vstack([sparse.identity(len(codes)), means], format="csr"))
    columns = len(WINDOWS) * np.append(codes, len(embedded.row_of_code) + groups) + EVER

    treated = values(sample.members, "treated")
    arms = np.array([~treated, treated], float)
    people, totals = arms.sum(axis=1), (arms @ sample.indicators)[:, columns]
    strengths = np.abs(arm_correlation(Moments(people, people, totals, totals)))
    chosen = np.argsort(-strengths, kind="stable")[:PREDICTIVE_CODES]

    shares = averaging[chosen]
    used = np.unique(shares.indices)
    vectors = shares[:, used] @ embedded.vectors[embedded.row_of_code[codes[used]]].astype(float) @ embedded.whitening
    has = sample.indicators[:, columns[chosen]].astype(float)
    covariance = (has.T @ has).toarray() - np.outer(*[totals.sum(axis=0)[chosen]] * 2) / len(treated)
    directions = np.linalg.eigh(vectors.T @ covariance @ vectors)[1].T[::-1][:DIRECTIONS]
    loadings = np.zeros((len(chosen), DIRECTIONS), np.float32)
    loadings[:, : len(directions)] = vectors @ directions.T
    return ChoiceSpace(columns[chosen], loadings)
