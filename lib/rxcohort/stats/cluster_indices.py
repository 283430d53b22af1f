"""How well points fall into clusters. A point of weight w counts as w equal rows."""

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.spatial import KDTree

from rxcohort.stats.centres import Points


class Indices(NamedTuple):
    """One entry a partition."""

    silhouette: np.ndarray
    calinski_harabasz: np.ndarray
    dispersion: np.ndarray
    """The gap statistic's W: over clusters, the sum of the distances within, both ways, over twice the size."""


def cluster_indices(points: Points, distances: np.ndarray, partitions: np.ndarray) -> Indices:
    """`distances` are those `between` the points, and `partitions` is [partition, point].

    Silhouettes are Euclidean and dispersion squared, or both are city-block.
    """
    weights = points.weights
    centred = points.rows - np.average(points.rows, axis=0, weights=weights)
    silhouette, dispersion, within, clusters = _summarise(
        distances.astype(np.float32), centred, weights, partitions.astype(np.int64)
    )
    between = weights @ np.square(centred).sum(axis=1) - within
    with np.errstate(divide="ignore", invalid="ignore"):
        calinski_harabasz = between / within * (weights.sum() - clusters) / (clusters - 1)
    return Indices(silhouette, calinski_harabasz, dispersion if points.city_block else within)


def hopkins(points: np.ndarray, random: np.random.Generator) -> float:
    """Near 0.5 for points spread evenly over their bounding box, and nearer to 1 the more they clump."""
    tree, probes = KDTree(points), max(1, len(points) // 10)
    from_anywhere = tree.query(random.uniform(points.min(axis=0), points.max(axis=0), (probes, points.shape[1])))[0]
    from_points = tree.query(random.choice(points, probes, replace=False), k=[2])[0]
    return from_anywhere.sum() / (from_anywhere.sum() + from_points.sum())


@njit(cache=True, nogil=True)
def _summarise(distances: np.ndarray, points: np.ndarray, weights: np.ndarray, partitions: np.ndarray) -> np.ndarray:
    """[4, partition]: the mean silhouette, the dispersion of `distances`, the squares within, and the clusters."""
    found = np.zeros((4, len(partitions)))
    for number, labels in enumerate(partitions):
        count = labels.max() + 1
        sizes, centres = np.zeros(count), np.zeros((count, points.shape[1]))
        sums = np.zeros((count, len(points)), np.float32)
        for point, cluster in enumerate(labels):
            sizes[cluster] += weights[point]
            total, row, weight = sums[cluster], distances[point], np.float32(weights[point])
            for other in range(len(row)):
                total[other] += weight * row[other]
            centre, own, times = centres[cluster], points[point], weights[point]
            for feature in range(len(own)):
                centre[feature] += times * own[feature]
        centres /= np.maximum(sizes, 1).reshape(-1, 1)
        for point, cluster in enumerate(labels):
            outside = np.inf
            for other in range(count):
                if other != cluster and sizes[other]:
                    outside = min(outside, sums[other, point] / sizes[other])
            if sizes[cluster] > 1:
                inside = sums[cluster, point] / (sizes[cluster] - 1)
                found[0, number] += weights[point] * (outside - inside) / max(outside, inside, 1e-30)
            found[1, number] += weights[point] * sums[cluster, point] / (2 * sizes[cluster])
            found[2, number] += weights[point] * _squared_distance(points[point], centres[cluster])
        found[0, number] /= weights.sum()
        found[3, number] = np.sum(sizes > 0)
    return found


@njit(cache=True, fastmath=True)
def _squared_distance(one: np.ndarray, other: np.ndarray) -> float:
    total = 0.0
    for feature in range(len(one)):
        total += (one[feature] - other[feature]) ** 2
    return total
