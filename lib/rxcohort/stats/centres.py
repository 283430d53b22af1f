"""k-means, and its city-block form k-medians, on weighted points.

`columns` is [feature, point], so that the inner loops run along the points. `centres` is [cluster, feature].
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import config, njit

_MOST_ROUNDS = 300
_SEED_TRIALS = 4


def seed_centres(
    columns: np.ndarray, weights: np.ndarray, count: int, city_block: bool, random: np.random.Generator
) -> np.ndarray:
    """Greedy k-means++, among at least `count` distinct points. The first k found are a start for k clusters."""
    return _seed(columns, weights, random.random((count, _SEED_TRIALS)), city_block)


def settle_centres(
    columns: np.ndarray, weights: np.ndarray, starts: list[np.ndarray], city_block: bool
) -> list[np.ndarray]:
    """Each point's cluster after Lloyd's rounds, from each of several starts."""
    order = np.argsort(columns, axis=1) if city_block else np.empty((0, 0), np.int64)
    with ThreadPoolExecutor(config.NUMBA_NUM_THREADS) as threads:  # type: ignore[attr-defined]
        return list(threads.map(lambda start: _settle(columns, weights, start.copy(), order, city_block), starts))


def centres_of(columns: np.ndarray, weights: np.ndarray, labels: np.ndarray, city_block: bool) -> np.ndarray:
    """The mean, or under city-block the median, of clusters that are numbered from 0 without holes."""
    centres = np.zeros((labels.max() + 1, len(columns)))
    _move(columns, weights, labels.astype(np.int64), centres, np.argsort(columns, axis=1), city_block)
    return centres


@njit(cache=True)
def nearest_centres(columns: np.ndarray, centres: np.ndarray, city_block: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest centre, the first of equals, and its squared Euclidean or city-block distance."""
    points = columns.shape[1]
    labels, least, distances = np.zeros(points, np.int64), np.full(points, np.inf), np.empty(points)
    for cluster in range(len(centres)):
        _measure(columns, centres[cluster], city_block, distances)
        for point in range(points):
            labels[point] = cluster if distances[point] < least[point] else labels[point]
            least[point] = min(least[point], distances[point])
    return labels, least


@njit(cache=True)
def _measure(columns: np.ndarray, centre: np.ndarray, city_block: bool, distances: np.ndarray) -> None:
    distances[:] = 0
    for feature in range(len(columns)):
        column, middle = columns[feature], centre[feature]
        for point in range(len(column)):
            gap = column[point] - middle
            distances[point] += abs(gap) if city_block else gap * gap


@njit(cache=True)
def _seed(columns: np.ndarray, weights: np.ndarray, draws: np.ndarray, city_block: bool) -> np.ndarray:
    points = columns.shape[1]
    centres, least, distances = np.empty((len(draws), len(columns))), np.full(points, np.inf), np.empty(points)
    for cluster in range(len(draws)):
        chances, trials = np.cumsum(weights), draws[cluster, :1]
        if cluster:
            chances, trials = np.cumsum(weights * least), draws[cluster]
        best_cost, best = np.inf, least
        for draw in trials:
            centre = columns[:, np.sum(chances[:-1] <= draw * chances[-1])].copy()
            _measure(columns, centre, city_block, distances)
            nearer = np.minimum(least, distances)
            cost = np.sum(weights * nearer)
            if cost < best_cost:
                best_cost, best = cost, nearer
                for feature in range(len(centre)):
                    centres[cluster, feature] = centre[feature]
        least = best
    return centres


@njit(cache=True, nogil=True)
def _settle(
    columns: np.ndarray, weights: np.ndarray, centres: np.ndarray, order: np.ndarray, city_block: bool
) -> np.ndarray:
    labels = nearest_centres(columns, centres, city_block)[0]
    for _ in range(_MOST_ROUNDS):
        _move(columns, weights, labels, centres, order, city_block)
        before, labels = labels, nearest_centres(columns, centres, city_block)[0]
        if np.all(before == labels):
            break
    return labels


@njit(cache=True)
def _move(
    columns: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    centres: np.ndarray,
    order: np.ndarray,
    city_block: bool,
) -> None:
    """Put each of `centres` in the middle of its points. One without points stays where it is."""
    sizes, sums = np.zeros(len(centres)), np.empty(len(centres))
    for point in range(len(labels)):
        sizes[labels[point]] += weights[point]
    for feature in range(len(columns)):
        column = columns[feature]
        sums[:] = 0
        if city_block:
            for point in order[feature]:
                if 2 * sums[labels[point]] < sizes[labels[point]]:
                    centres[labels[point], feature] = column[point]
                    sums[labels[point]] += weights[point]
        else:
            for point in range(len(labels)):
                sums[labels[point]] += weights[point] * column[point]
            for cluster in range(len(centres)):
                if sizes[cluster]:
                    centres[cluster, feature] = sums[cluster] / sizes[cluster]
