"""Applies every method to each bin, which gives each member a matched set and a weight under each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.special import expit, logit

from rxcohort.claims.timelines import list_array
from rxcohort.cohorts.batches import as_lists, list_matrix, values
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.cohorts.sampling import hash_ids
from rxcohort.settings.study import StudySettings
from rxcohort.stats.balance import balancing_weights
from rxcohort.stats.matching import whiten, whitener
from rxcohort.study.adjustments import CRUDE, METHODS, Block
from rxcohort.study.bins import Bins
from rxcohort.tables.study import MEMBER_WEIGHTS

VECTORS = ("vector", "choice_vector")
_LEAST_CALIPER = 1e-9
#: Matching takes time in proportion to these, and the lesser directions of a long vector are mostly noise.
_MOST_DIRECTIONS = 50


@dataclass(frozen=True)
class Metric:
    """What makes two people close, for the whole cohort."""

    whitenings: list[np.ndarray]
    """For each of `VECTORS`, the matrix that makes its coordinates uncorrelated, with a total variance of 1."""
    caliper: float
    ratio: int | None
    target_share: float
    trimmed_to: tuple[float, float]
    """The lowest and the highest logit of those whom the adjusted methods analyse."""
    stratum_edges: np.ndarray
    stratum_shares: np.ndarray
    """The share of targets in each stratum of the logit."""

    def block(self, people: pa.RecordBatch) -> Block:
        logits, vectors = values(people, "logit"), (list_matrix(people[name]) for name in VECTORS)
        summaries, choices = map(whiten, vectors, self.whitenings)
        shares = self.stratum_shares[np.searchsorted(self.stratum_edges, logits)]
        treated = values(people, "treated")
        return Block(treated, logits, summaries, choices, self.caliper, self.ratio, self.target_share, shares)


def fit_metric(sample: pa.RecordBatch, settings: StudySettings) -> Metric:
    """The metric of the cohort that a sample of `profiles` was drawn from."""
    logits, treated, people = values(sample, "logit"), values(sample, "treated"), 1 / values(sample, "sampled")
    caliper = max(settings.caliper * float(np.sqrt(np.cov(logits, aweights=people, ddof=0))), _LEAST_CALIPER)
    whitenings = [_leading_whitener(_pooled_covariance(sample, name)) for name in VECTORS]
    target_share = float(np.average(treated, weights=people))
    low, high = logit(target_share) + logit([settings.trim, 1 - settings.trim])

    order = np.argsort(logits)
    logits, treated, people = logits[order], treated[order], (people * ((low <= logits) & (logits <= high)))[order]
    steps = np.linspace(0, people.sum(), settings.score_strata + 1)[1:-1]
    edges = logits[np.searchsorted(people.cumsum(), steps)]
    targets, both = (
        np.bincount(np.searchsorted(edges, logits), each, len(edges) + 1) for each in (people * treated, people)
    )
    return Metric(whitenings, caliper, settings.ratio, target_share, (low, high), edges, targets / both.clip(1))


def weigh_members(profiles: Rows, bins: Bins, metric: Metric, methods: Sequence[str], seed: int) -> Rows:
    """The rows of `member_weights`."""
    placed = bins.place(profiles, ["person_id", "treated", "logit", "leading", *VECTORS], seed)
    columns = {column.name: column.type for column in MEMBER_WEIGHTS.columns} | {"leading": "array<float>"}
    weighed = placed.map_groups(["bin", "block"], lambda block: _weigh(block, metric, methods, seed), columns)
    return weighed.map_groups(["chunk"], lambda chunk: _balance(chunk, methods), MEMBER_WEIGHTS)


def _weigh(people: pa.RecordBatch, metric: Metric, methods: Sequence[str], seed: int) -> Columns:
    people = people.take(np.argsort(hash_ids(people["person_id"], seed, "match")))
    logits, (low, high) = values(people, "logit"), metric.trimmed_to
    sets, weights = np.tile(np.arange(len(people)), (len(methods), 1)), np.zeros((len(methods), len(people)))
    if len(kept := np.flatnonzero((low <= logits) & (logits <= high))):
        block = metric.block(people.take(kept))
        for row, name in enumerate(methods):
            weighting = METHODS[name].weigh(block)
            sets[row, kept], weights[row, kept] = kept[weighting.sets], weighting.weights
    weights[methods.index(CRUDE)] = 1
    leading = np.column_stack([logits, list_matrix(people["choice_vector"]), list_matrix(people["leading"])])
    return {
        **{name: people[name] for name in ("person_id", "treated", "bin", "chunk")},
        "propensity": expit(logits),
        "sets": list_array(np.arange(len(people) + 1) * len(methods), people["person_id"].take(sets.T.ravel())),
        "weights": as_lists(weights.T),
        "leading": as_lists(leading.astype(np.float32)),
    }


def _balance(chunk: pa.RecordBatch, methods: Sequence[str]) -> Columns:
    chunk = chunk.sort_by("person_id")  # The order of a sum decides its last digits.
    weights, leading = list_matrix(chunk["weights"]), list_matrix(chunk["leading"])
    for column in np.flatnonzero([METHODS[name].is_balanced for name in methods]):
        weights[:, column] = balancing_weights(weights[:, column], values(chunk, "treated"), leading)
    return dict(zip(chunk.schema.names, chunk.columns, strict=True)) | {"weights": as_lists(weights)}


def _leading_whitener(covariance: np.ndarray) -> np.ndarray:
    """Whitens the leading principal directions, to a total variance of 1."""
    directions = (
        np.linalg.eigh(covariance)[1][:, -_MOST_DIRECTIONS:]
        if len(covariance) > _MOST_DIRECTIONS
        else np.eye(len(covariance))
    )
    matrix = directions @ whitener(directions.T @ covariance @ directions)
    return matrix / np.sqrt(matrix.shape[1])


def _pooled_covariance(sample: pa.RecordBatch, column: str) -> np.ndarray:
    """The covariance of a column of vectors within arms, among the people with a usable history."""
    treated, weights = values(sample, "treated"), 1 / values(sample, "sampled")
    vectors = list_matrix(sample[column]).astype(np.float64)
    covariance = np.zeros((vectors.shape[1], vectors.shape[1]))
    for arm in treated, ~treated:
        if (rows := arm & values(sample, "has_vector")).any() and covariance.size:
            # Taking off one of the vectors first leaves exact zeros where everybody is alike.
            covariance += np.cov(vectors[rows] - vectors[rows][0], rowvar=False, ddof=0) * weights[rows].sum()
    return covariance / weights.sum()
