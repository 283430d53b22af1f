"""The paper's protocol: cluster many resamples for each k, beside data without subgroups, and choose k."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from rxcohort.stats.cluster_indices import cluster_indices
from rxcohort.stats.threads import one_blas_thread
from rxcohort.subgroups.clustering import (
    ALGORITHMS,
    Patterns,
    in_threads,
    kmeans_partitions,
    seed_draws,
    tree_partitions,
)
from rxcohort.subgroups.scaling import without_subgroups

#: A resample of a small population holds this share of it. Drawing with replacement would plant clumps of twins.
_LARGEST_SHARE = 0.8
#: Clear clusters beat the silhouette without subgroups by this much, and by this many of its standard deviations.
_LEAST_LEAD, _LEAST_DEVIATIONS = 0.02, 2
_NEARLY = 0.9


class Trials(NamedTuple):
    """The resamples under one distance."""

    ks: np.ndarray
    people: np.ndarray
    """[resample, place]: rows of the points."""
    labels: np.ndarray
    """[resample, algorithm, k, place]"""
    real: np.ndarray
    """[resample, algorithm, k, index]: the three `Indices`; NaN where there are fewer patterns than k."""
    reference: np.ndarray
    """The indices of each resample's copy without subgroups."""


class _Resample(NamedTuple):
    patterns: Patterns
    ks: list[int]
    """The ks that do not exceed the number of patterns."""
    draws: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, ks: Sequence[int], random: np.random.Generator) -> Self:
        patterns = Patterns.of(rows)
        possible = [k for k in ks if k <= len(patterns.points)]
        return cls(patterns, possible, seed_draws(possible, random))


def run_trials(
    points: np.ndarray,
    binary: np.ndarray,
    ks: Sequence[int],
    shape: tuple[int, int],
    distances: Sequence[str],
    seed: int,
) -> dict[str, Trials]:
    """The same resamples under each of `distances`. `shape` is the number of resamples and the people in each."""
    random, size = np.random.default_rng(seed), min(shape[1], int(_LARGEST_SHARE * len(points)))
    people = np.array([random.choice(len(points), size, replace=False) for _ in range(shape[0])])

    def resamples() -> Iterator[_Resample]:
        for rows in people:
            yield _Resample.of(points[rows], ks, random)
            yield _Resample.of(without_subgroups(points[rows], binary, random), ks, random)

    with one_blas_thread():
        found = list(in_threads(lambda each: {d: _cluster(each, len(ks), d) for d in distances}, resamples()))
    trials = {}
    for distance in distances:
        labels, indices = map(np.array, zip(*(each[distance] for each in found), strict=True))
        trials[distance] = Trials(np.array(ks), people, labels[::2], indices[::2], indices[1::2])
    return trials


def summarise(trials: Trials) -> pd.DataFrame:
    """One row for each algorithm and k: each criterion's mean and spread, and whether the clusters are clear."""
    real, reference = np.moveaxis(trials.real, -1, 0), np.moveaxis(trials.reference, -1, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        criteria = {
            "silhouette": real[0],
            "shuffled_silhouette": reference[0],
            "calinski_harabasz": real[1],
            "shuffled_calinski_harabasz": reference[1],
            "gap": np.log(reference[2] / real[2]),
        }
        table = pd.MultiIndex.from_product([ALGORITHMS, trials.ks], names=["algorithm", "k"]).to_frame(index=False)
        for name, values in criteria.items():
            table[name], table[f"{name}_sd"] = values.mean(axis=0).ravel(), values.std(axis=0, ddof=1).ravel()
    least_lead = np.maximum(_LEAST_LEAD, _LEAST_DEVIATIONS * table["shuffled_silhouette_sd"])
    table["clear"] = (table["silhouette"] - table["shuffled_silhouette"] > least_lead) & (table["gap"] > 0)
    return table.replace([np.inf, -np.inf], np.nan)


def choose_k(criteria: pd.DataFrame) -> int:
    """The first clear k at which the silhouette's lead over shuffled data peaks near its highest; 1 if none is."""
    clear = criteria[criteria["clear"]].set_index("k")
    lead = clear["silhouette"] - clear["shuffled_silhouette"]
    peaks = lead.index[~(lead.shift(-1) > lead) & (lead >= _NEARLY * lead.max())]
    return int(peaks[0]) if len(peaks) else 1


def stability(trials: Trials, algorithm: str, k: int, final: np.ndarray) -> tuple[float, np.ndarray]:
    """How well the resamples agree with the `final` cluster of each point.

    Gives the mean adjusted Rand index, and each cluster's mean Jaccard index with the one most like it (Hennig).
    """
    partitions = trials.labels[:, ALGORITHMS.index(algorithm), trials.ks.tolist().index(k)]
    rand, jaccard = [], []
    for labels, expected in zip(partitions, final[trials.people], strict=True):
        both = np.zeros((final.max() + 1, labels.max() + 1))
        np.add.at(both, (expected, labels), 1)
        either = both.sum(axis=1, keepdims=True) + both.sum(axis=0) - both
        rand.append(adjusted_rand_score(expected, labels))
        jaccard.append((both / either.clip(1)).max(axis=1))
    return float(np.mean(rand)), np.mean(jaccard, axis=0)


def _cluster(resample: _Resample, count: int, distance: str) -> tuple[np.ndarray, np.ndarray]:
    """[algorithm, k, row] of clusters, and [algorithm, k, index], for `count` ks of which the first are possible."""
    patterns, possible, draws = resample
    labels = np.zeros((len(ALGORITHMS), count, len(patterns.of_row)), np.int8)
    indices = np.full((len(ALGORITHMS), count, 3), np.nan)
    if possible:
        points = patterns.under(distance == "city_block")
        distances = points.between()
        found = [
            kmeans_partitions(points, possible, draws),
            tree_partitions(patterns, distances, possible, points.city_block),
        ]
        measured = cluster_indices(points, distances, np.concatenate(found))
        labels[:, : len(possible)] = np.array(found)[:, :, patterns.of_row]
        indices[:, : len(possible)] = np.transpose(measured).reshape(len(ALGORITHMS), len(possible), -1)
    return labels, indices
