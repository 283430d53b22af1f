"""k-means and hierarchical clustering, for every k at once. Equal people are one weighted pattern."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage

from rxcohort.stats.centres import centres_of, nearest_centres, seed_centres, settle_centres

ALGORITHMS = ("kmeans", "hierarchical")
DISTANCES = ("squared_euclidean", "city_block")
#: A tree needs the distances between all its people.
TREE_PEOPLE = 4_000
#: The final k-means keeps the best of this many starts, tried on `TREE_PEOPLE`.
_STARTS = 20


class Patterns(NamedTuple):
    points: np.ndarray
    """[pattern, feature]"""
    weights: np.ndarray
    first_row: np.ndarray
    """For each pattern, a row that has it."""
    of_row: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        rows = np.ascontiguousarray(rows + 0.0)  # Adding turns -0.0 into 0.0, so that equal rows have equal bytes.
        keys = rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel()
        _, first, of_row, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        return cls(rows[first], counts.astype(float), first, of_row)

    @property
    def columns(self) -> np.ndarray:
        return np.ascontiguousarray(self.points.T)


class Clusters(NamedTuple):
    """A person belongs to the nearest centre."""

    centres: np.ndarray
    city_block: bool

    def assign(self, points: np.ndarray) -> np.ndarray:
        return nearest_centres(np.ascontiguousarray(points.T), self.centres, self.city_block)[0]


def kmeans_partitions(
    patterns: Patterns, ks: Sequence[int], city_block: bool, random: np.random.Generator
) -> np.ndarray:
    """[k, pattern]: clusters from 0. No k may exceed the number of patterns."""
    columns = patterns.columns
    seeds = seed_centres(columns, patterns.weights, max(ks), city_block, random)
    return np.array(settle_centres(columns, patterns.weights, [seeds[:k] for k in ks], city_block))


def tree_partitions(patterns: Patterns, ks: Sequence[int], city_block: bool) -> np.ndarray:
    """[k, pattern]: the cuts of one tree, by Ward's linkage or, under city-block, by average linkage."""
    rows = patterns.points[patterns.of_row]
    merges = linkage(rows, "average", "cityblock") if city_block else linkage(rows, "ward")
    # SciPy's own cuts are slow, or give too few clusters when heights tie. In leaf order each node is a run of rows.
    leaves, sizes = leaves_list(merges), np.concatenate([np.ones(len(rows)), merges[:, 3]]).astype(int)
    starts, cuts = {len(sizes) - 1: 0}, np.zeros((max(ks), len(rows)), np.int64)
    for cluster in range(1, max(ks)):
        left, right = merges[-cluster, :2].astype(int)
        starts[left] = starts[len(sizes) - cluster]
        starts[right] = starts[left] + sizes[left]
        cuts[cluster:, leaves[starts[right] : starts[right] + sizes[right]]] = cluster
    return cuts[np.array(ks) - 1][:, patterns.first_row]


def fit_clusters(
    points: np.ndarray, ks: Sequence[int], algorithm: str, city_block: bool, random: np.random.Generator
) -> dict[int, Clusters]:
    """For each k that `points`, which are in random order, allow: the final clusters, largest first."""
    some, everyone = Patterns.of(points[:TREE_PEOPLE]), Patterns.of(points)
    ks = [k for k in ks if k <= len(some.points)]

    def through(patterns: Patterns, labels: np.ndarray) -> Clusters:
        labels = np.unique(labels, return_inverse=True)[1]
        return Clusters(centres_of(patterns.columns, patterns.weights, labels, city_block), city_block)

    def cost(clusters: Clusters) -> float:
        return some.weights @ nearest_centres(some.columns, *clusters)[1]

    if algorithm == "hierarchical":
        found = [through(some, labels) for labels in tree_partitions(some, ks, city_block)]
    else:
        tries = np.stack([kmeans_partitions(some, ks, city_block, random) for _ in range(_STARTS)], axis=1)
        starts = [min((through(some, labels) for labels in partitions), key=cost).centres for partitions in tries]
        settled = settle_centres(everyone.columns, everyone.weights, starts, city_block)
        found = [through(everyone, labels) for labels in settled]
    return {k: _largest_first(clusters, everyone) for k, clusters in zip(ks, found, strict=True)}


def _largest_first(clusters: Clusters, patterns: Patterns) -> Clusters:
    sizes = np.bincount(clusters.assign(patterns.points), patterns.weights)
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    return clusters._replace(centres=clusters.centres[order])
