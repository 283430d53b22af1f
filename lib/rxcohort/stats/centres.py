"""k-means, and its city-block form k-medians, on points that each stand for a number of equal rows.

`columns` is [feature, point], so that the inner loops run along the points. `centres` is [cluster, feature].
A distance is squared Euclidean or city-block. It is summed feature by feature, so equal distances stay equal.
"""

from typing import NamedTuple, Self

import numpy as np
from numba import njit

SEED_TRIALS = 4
_MOST_ROUNDS = 300
#: So many points stay in the processor's cache while they are measured against every centre.
_POINTS_AT_ONCE = 256


class Points(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    city_block: bool
    order: np.ndarray
    """[feature, rank]: the points in the order of each feature. Only medians need it."""
    ranks: np.ndarray
    """[point, feature]: the inverse of `order`."""

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray, city_block: bool) -> Self:
        """`weights` are whole numbers."""
        columns = np.ascontiguousarray(rows.T)
        order = np.argsort(columns if city_block else columns[:0], axis=1).astype(np.int32)
        ranks = np.empty(order.shape[::-1], np.int32)
        np.put_along_axis(ranks.T, order, np.arange(len(rows), dtype=np.int32), axis=1)
        return cls(np.ascontiguousarray(rows), columns, weights, city_block, order, ranks)

    def seeds(self, draws: np.ndarray) -> np.ndarray:
        """Greedy k-means++, from uniform `draws` that are [centre, `SEED_TRIALS`]. The first k start k clusters."""
        return _seeds(self, draws)

    def settled(self, start: np.ndarray) -> np.ndarray:
        """Each point's cluster after Lloyd's rounds."""
        return _settled(self, start.copy())

    def centres(self, labels: np.ndarray) -> np.ndarray:
        """The mean, or under city-block the median, of clusters that are numbered from 0 without holes."""
        centres = np.zeros((labels.max() + 1, len(self.columns)))
        _move(self, labels.astype(np.int64), centres, np.arange(len(centres)))
        return centres

    def between(self) -> np.ndarray:
        """[point, point]: city-block distances, or Euclidean ones that are not squared."""
        return _between(self)


@njit(cache=True, nogil=True)
def nearest_centres(columns: np.ndarray, centres: np.ndarray, city_block: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest centre, the first of equals, and its distance."""
    distances = np.empty((len(centres), columns.shape[1]))
    _measure(columns, centres, np.arange(len(centres)), city_block, distances)
    return _least(distances)


@njit(cache=True)
def _least(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    points = distances.shape[1]
    labels, least = np.zeros(points, np.int64), np.full(points, np.inf)
    for cluster in range(len(distances)):
        for point in range(points):
            labels[point] = cluster if distances[cluster, point] < least[point] else labels[point]
            least[point] = min(least[point], distances[cluster, point])
    return labels, least


@njit(cache=True)
def _measure(
    columns: np.ndarray, centres: np.ndarray, chosen: np.ndarray, city_block: bool, distances: np.ndarray
) -> None:
    """Fill the `chosen` rows of `distances`, which is [cluster, point]."""
    for first in range(0, columns.shape[1], _POINTS_AT_ONCE):
        for cluster in chosen:
            _measure_run(columns, first, centres[cluster], city_block, distances[cluster])


@njit(cache=True)
def _measure_run(columns: np.ndarray, first: int, centre: np.ndarray, city_block: bool, distances: np.ndarray) -> None:
    start, stop = np.uint64(first), np.uint64(min(first + _POINTS_AT_ONCE, len(distances)))
    distances[start:stop] = 0
    # Several features a pass, since loading and storing the sums would cost more than the arithmetic.
    whole = len(centre) - len(centre) % 4
    for feature in range(0, whole, 4):
        a, b, c, d = columns[feature], columns[feature + 1], columns[feature + 2], columns[feature + 3]
        w, x, y, z = centre[feature], centre[feature + 1], centre[feature + 2], centre[feature + 3]
        for point in range(start, stop):
            total = distances[point] + _term(a[point] - w, city_block) + _term(b[point] - x, city_block)
            distances[point] = total + _term(c[point] - y, city_block) + _term(d[point] - z, city_block)
    for feature in range(whole, len(centre)):
        a, w = columns[feature], centre[feature]
        for point in range(start, stop):
            distances[point] += _term(a[point] - w, city_block)


@njit(cache=True)
def _term(gap: float, city_block: bool) -> float:
    return abs(gap) if city_block else gap * gap


@njit(cache=True, nogil=True)
def _between(points: Points) -> np.ndarray:
    count = len(points.rows)
    distances = np.empty((count, count))
    for first in range(0, count, _POINTS_AT_ONCE):
        stop = min(first + _POINTS_AT_ONCE, count)
        for point in range(stop):
            _measure_run(points.columns, first, points.rows[point], points.city_block, distances[point])
        for point in range(first, stop):
            for other in range(first):
                distances[point, other] = distances[other, point]
    return distances if points.city_block else np.sqrt(distances, distances)


@njit(cache=True, nogil=True)
def _seeds(points: Points, draws: np.ndarray) -> np.ndarray:
    weights, least = points.weights, np.full(len(points.rows), np.inf)
    found, distances = np.empty(len(draws), np.int64), np.empty((SEED_TRIALS, len(least)))
    for cluster in range(len(draws)):
        chances, trials = np.cumsum(weights), draws[cluster, :1]
        if cluster:
            chances, trials = np.cumsum(weights * least), draws[cluster]
        tried = np.array([np.sum(chances[:-1] <= draw * chances[-1]) for draw in trials])
        _measure(points.columns, points.rows[tried], np.arange(len(tried)), points.city_block, distances)
        best_cost, best = np.inf, least
        for trial, point in enumerate(tried):
            nearer = np.minimum(least, distances[trial])
            cost = np.sum(weights * nearer)
            if cost < best_cost:
                best_cost, best, found[cluster] = cost, nearer, point
        least = best
    return points.rows[found]


@njit(cache=True, nogil=True)
def _settled(points: Points, centres: np.ndarray) -> np.ndarray:
    """Only a cluster that has gained or lost a point is moved and measured again."""
    distances, changed = np.empty((len(centres), len(points.rows))), np.arange(len(centres))
    _measure(points.columns, centres, changed, points.city_block, distances)
    labels = _least(distances)[0]
    for _ in range(_MOST_ROUNDS):
        _move(points, labels, centres, changed)
        _measure(points.columns, centres, changed, points.city_block, distances)
        before, labels = labels, _least(distances)[0]
        has_changed = np.zeros(len(centres), np.bool_)
        for point, label in enumerate(labels):
            if label != before[point]:
                has_changed[label] = has_changed[before[point]] = True
        changed = np.flatnonzero(has_changed)
        if not len(changed):
            break
    return labels


@njit(cache=True, nogil=True)
def _move(points: Points, labels: np.ndarray, centres: np.ndarray, chosen: np.ndarray) -> None:
    """Put each of the `chosen` centres in the middle of its points. One without points stays where it is."""
    for cluster in chosen:
        members = np.flatnonzero(labels == cluster)
        if len(members):
            middle = _median(points, members) if points.city_block else _mean(points, members)
            for feature, value in enumerate(middle):
                centres[cluster, feature] = value


@njit(cache=True)
def _mean(points: Points, members: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(points.columns))
    for point in members:
        row, weight = points.rows[point], points.weights[point]
        for feature in range(len(sums)):
            sums[feature] += weight * row[feature]
    return sums / points.weights[members].sum()


@njit(cache=True)
def _median(points: Points, members: np.ndarray) -> np.ndarray:
    """The lower median has the highest rank with under half the weight below it. All features bisect for it at once."""
    features, size = len(points.columns), points.weights[members].sum()
    ranks, below = np.zeros(features, np.int32), np.empty(features, np.int32)
    step = 1 << int(np.log2(len(points.rows)))
    while step:
        for feature in range(features):
            ranks[feature], below[feature] = ranks[feature] + step, 0
        for point in members:
            own, weight = points.ranks[point], np.int32(points.weights[point])
            for feature in range(features):
                below[feature] += weight if own[feature] < ranks[feature] else np.int32(0)
        for feature in range(features):
            ranks[feature] -= step * (2 * below[feature] >= size)
        step >>= 1
    return np.array([points.columns[feature, points.order[feature, ranks[feature]]] for feature in range(features)])
