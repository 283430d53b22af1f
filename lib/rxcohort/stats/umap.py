"""UMAP (McInnes, Healy and Melville, 2018) in two dimensions, with its usual settings and exact neighbours.

umap-learn takes about a minute to import and compile in every new process.
"""

import numba
import numpy as np
from scipy import sparse

from rxcohort.stats.neighbours import nearest_rows

NEIGHBOURS = 15
# Points at distance d attract as 1 / (1 + a d^2b). These fit a minimum distance of 0.1.
_A, _B = 1.577, 0.895
_REPULSIONS = 5
_LONGEST_MOVE = 4.0
_START_WIDTH = 10
_BISECTIONS = 25
#: Forces are looked up by the bits of a squared distance, without these last ones. That keeps 7 bits of precision.
_DROPPED_BITS = 16
_LARGEST_BITS = int(np.finfo(np.float32).max.view(np.uint32))


def umap(vectors: np.ndarray, seed: int) -> np.ndarray:
    """[row, 2], each from 0 to 1: a place for each row, near those of the rows with a high cosine."""
    if len(vectors) < 3:
        return np.eye(len(vectors), 2)
    points = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    graph = neighbour_graph(points).tocoo()
    centred = points - points.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, [-1, 0 if points.shape[1] == 1 else -2]]
    jitter = np.random.default_rng(seed).normal(0, 1e-4, (len(points), 2))
    places = _START_WIDTH * _unit_square(centred @ axes + jitter)
    epochs = 300 if len(points) <= 10_000 else 200
    _lay_out(places, graph.row.astype(np.int64), graph.col.astype(np.int64), graph.data, *_forces(), epochs, seed)
    return _unit_square(places)


def neighbour_graph(points: np.ndarray) -> sparse.csr_array:
    """[row, row]: the probability that either of two unit vectors is a neighbour of the other."""
    count = min(NEIGHBOURS, len(points))  # A point counts as its own first neighbour.
    neighbours, cosines = nearest_rows(points, count - 1)
    distances = 1 - cosines.astype(np.float64)
    beyond_nearest = distances - distances[:, :1]
    # Each row's scale makes its weights add up to log2(count).
    low, high = np.full((len(points), 1), -20.0), np.full((len(points), 1), 5.0)
    for _ in range(_BISECTIONS):
        log_scale = (low + high) / 2
        weights = np.exp(-beyond_nearest / np.exp(log_scale))
        is_wide = weights.sum(axis=1, keepdims=True) > np.log2(count)
        low, high = np.where(is_wide, low, log_scale), np.where(is_wide, log_scale, high)
    rows = np.repeat(np.arange(len(points)), count - 1)
    directed = sparse.csr_array((weights.ravel(), (rows, neighbours.ravel())), (len(points), len(points)))
    return directed + directed.T - directed.multiply(directed.T)


def _unit_square(places: np.ndarray) -> np.ndarray:
    return (places - places.min(axis=0)) / np.ptp(places, axis=0)


def _forces() -> tuple[np.ndarray, np.ndarray]:
    """The pull and the push between two points, as multiples of their offset, by the leading bits of its square."""
    steps = np.arange(1 << 32 - _DROPPED_BITS, dtype=np.uint32).clip(max=_LARGEST_BITS >> _DROPPED_BITS)
    squared = (steps << _DROPPED_BITS | 1 << _DROPPED_BITS - 1).view(np.float32).astype(np.float64)
    power = _A * squared**_B
    return -2 * _B / (1 + power) * power / squared, 2 * _B / (1 + power) / (0.001 + squared)


@numba.njit(cache=True, fastmath=True, nogil=True, inline="always")
def _move(dx: float, dy: float, forces: np.ndarray) -> tuple[float, float]:
    force = forces[np.float32(dx * dx + dy * dy).view(np.uint32) >> _DROPPED_BITS]
    return min(max(force * dx, -_LONGEST_MOVE), _LONGEST_MOVE), min(max(force * dy, -_LONGEST_MOVE), _LONGEST_MOVE)


@numba.njit(cache=True, fastmath=True, nogil=True)
def _lay_out(
    places: np.ndarray,
    heads: np.ndarray,
    tails: np.ndarray,
    weights: np.ndarray,
    pulls: np.ndarray,
    pushes: np.ndarray,
    epochs: int,
    seed: int,
) -> None:
    """Moves `places`. An edge pulls in a share of the epochs equal to its weight, and random points push at once."""
    state = np.uint64(seed)
    for epoch in range(epochs):
        rate = 1 - epoch / epochs
        for edge in range(len(heads)):
            if int((epoch + 1) * weights[edge]) == int(epoch * weights[edge]):
                continue
            head, tail = heads[edge], tails[edge]
            x, y = places[head, 0], places[head, 1]
            dx, dy = _move(x - places[tail, 0], y - places[tail, 1], pulls)
            places[tail, 0] -= rate * dx
            places[tail, 1] -= rate * dy
            for _ in range(_REPULSIONS):
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                other = (state >> np.uint64(32)) * np.uint64(len(places)) >> np.uint64(32)
                push_x, push_y = _move(x - places[other, 0], y - places[other, 1], pushes)
                dx, dy = dx + push_x, dy + push_y
            places[head, 0], places[head, 1] = x + rate * dx, y + rate * dy
