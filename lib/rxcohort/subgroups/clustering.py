"""k-means and hierarchical clustering, for every k at once. Equal people are one weighted pattern."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, Self, TypeVar

import numpy as np
from numba import config, njit
from scipy.cluster.hierarchy import leaves_list, linkage

from rxcohort.stats.centres import SEED_TRIALS, Points, nearest_centres

ALGORITHMS = ("kmeans", "hierarchical")
DISTANCES = ("squared_euclidean", "city_block")
#: A tree needs the distances between all its people.
TREE_PEOPLE = 4_000
#: The final k-means keeps the best of this many starts, tried on `TREE_PEOPLE`.
_STARTS = 20
#: SciPy's trees hold Python's lock, so more threads would gain little.
_THREADS = min(config.NUMBA_NUM_THREADS, 4)  # type: ignore[attr-defined]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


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

    def under(self, city_block: bool) -> Points:
        return Points.of(self.points, self.weights, city_block)


class Clusters(NamedTuple):
    """A person belongs to the nearest centre."""

    centres: np.ndarray
    city_block: bool

    def assign(self, points: np.ndarray) -> np.ndarray:
        return nearest_centres(np.ascontiguousarray(points.T), self.centres, self.city_block)[0]


def in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """`map` on several threads. Unlike an executor's, it takes only a few items ahead."""
    with ThreadPoolExecutor(_THREADS) as threads:
        waiting = deque[Future[_Result]]()
        for item in items:
            waiting.append(threads.submit(function, item))
            if len(waiting) > _THREADS:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def seed_draws(ks: Sequence[int], random: np.random.Generator) -> np.ndarray:
    """The random numbers of one start of k-means."""
    return random.random((max(ks, default=0), SEED_TRIALS))


def kmeans_partitions(points: Points, ks: Sequence[int], draws: np.ndarray) -> np.ndarray:
    """[k, pattern]: clusters from 0. No k may exceed the number of patterns."""
    seeds = points.seeds(draws)
    return np.array([points.settled(seeds[:k]) for k in ks])


def tree_partitions(patterns: Patterns, distances: np.ndarray, ks: Sequence[int], city_block: bool) -> np.ndarray:
    """[k, pattern]: the cuts of one tree, by Ward's linkage or, under city-block, by average linkage."""
    rows = patterns.of_row
    merges = linkage(_condensed(distances, rows), "average" if city_block else "ward")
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
    patterns = Patterns.of(points[:TREE_PEOPLE])
    some, everyone = patterns.under(city_block), Patterns.of(points).under(city_block)
    ks = [k for k in ks if k <= len(some.rows)]

    def through(among: Points, labels: np.ndarray) -> Clusters:
        return Clusters(among.centres(np.unique(labels, return_inverse=True)[1]), city_block)

    def cost(clusters: Clusters) -> float:
        return some.weights @ nearest_centres(some.columns, *clusters)[1]

    def from_best(partitions: np.ndarray) -> Clusters:
        start = min((through(some, labels) for labels in partitions), key=cost)
        return through(everyone, everyone.settled(start.centres))

    if algorithm == "hierarchical":
        found = [through(some, labels) for labels in tree_partitions(patterns, some.between(), ks, city_block)]
    else:
        tries = in_threads(partial(kmeans_partitions, some, ks), (seed_draws(ks, random) for _ in range(_STARTS)))
        found = list(in_threads(from_best, np.stack(list(tries), axis=1)))
    return {k: _largest_first(clusters, everyone) for k, clusters in zip(ks, found, strict=True)}


def _largest_first(clusters: Clusters, points: Points) -> Clusters:
    sizes = np.bincount(nearest_centres(points.columns, *clusters)[0], points.weights)
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    return clusters._replace(centres=clusters.centres[order])


@njit(cache=True, nogil=True)
def _condensed(distances: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The upper triangle of `distances[rows][:, rows]`, as SciPy's `pdist` lays it out."""
    found, size = np.empty(len(rows) * (len(rows) - 1) // 2), 0
    for place, row in enumerate(rows):
        for other in rows[place + 1 :]:
            found[size] = distances[row, other]
            size += 1
    return found
