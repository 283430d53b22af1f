"""The two searches behind greedy matching. Each returns `chosen[round, target]`: a control's row, or UNMATCHED."""

from typing import NamedTuple

import numba
import numpy as np

UNMATCHED = -1

# A wave is the run of consecutive targets whose distance bounds are held at once; a block is one product within it.
_WAVE_BYTES = 128 * 2**20
_WAVE_TARGETS = 512
_BLOCK_TARGETS = 64
# Once one coordinate's variance is this many times the median's, single precision blurs the others.
_SINGLE_PRECISION_RANGE = 1e4


def match_on_line(targets: np.ndarray, controls: np.ndarray, width: float, ratio: int, replace: bool) -> np.ndarray:
    """Match numbers no further apart than `width`, by walking up and down the sorted controls from each target."""
    # Two stable sorts, so that either walk meets the earliest of equal controls first.
    walks = np.stack([np.argsort(controls, kind="stable"), np.argsort(-controls, kind="stable")])
    below = np.searchsorted(controls[walks[0]], targets)
    cursors = np.stack([below, len(controls) - below])
    skips = np.tile(np.arange(len(controls) + 1), (2, 1))
    places = np.argsort(walks, axis=1)
    chosen = np.full((ratio, len(targets)), UNMATCHED)
    _walk(targets, controls, width, replace, _Walks(walks, places, skips, cursors), chosen)
    return chosen


class _Walks(NamedTuple):
    """Axis 0 is the direction: upwards, then downwards."""

    rows: np.ndarray  # the control at each place
    places: np.ndarray  # the place of each control
    skips: np.ndarray  # a free place points at itself, a taken one further on
    cursors: np.ndarray  # where each target's walk goes on


@numba.njit(cache=True, nogil=True)
def _walk(
    targets: np.ndarray, controls: np.ndarray, width: float, replace: bool, walks: _Walks, chosen: np.ndarray
) -> None:
    rows, places, skips, cursors = walks
    for turn in range(len(chosen)):
        for target in range(len(targets)):
            best, best_gap, best_way = len(controls), width, 0
            for way in range(2):
                place = cursors[way, target]
                while skips[way, place] != place:
                    skips[way, place] = skips[way, skips[way, place]]
                    place = skips[way, place]
                if place < len(controls):
                    row = rows[way, place]
                    gap = abs(controls[row] - targets[target])
                    if gap < best_gap or (gap == best_gap and row < best):
                        best, best_gap, best_way = row, gap, way
            if best < len(controls):
                chosen[turn, target] = best
                cursors[best_way, target] = places[best_way, best] + 1
                if not replace:
                    for way in range(2):
                        skips[way, places[way, best]] += 1


class _Pool(NamedTuple):
    """The controls still searched, sorted by score so that a caliper is a slice."""

    rows: np.ndarray
    free: np.ndarray
    scores: np.ndarray
    factors: np.ndarray


class _Points(NamedTuple):
    """The controls' exact coordinates. Equal rows share a point, whose distance is worked out once a target."""

    of_row: np.ndarray
    coordinates: np.ndarray


def match_in_space(
    targets: np.ndarray, controls: np.ndarray, caliper: tuple[np.ndarray, np.ndarray, float], ratio: int, replace: bool
) -> np.ndarray:
    """Match vectors: matrix products bound every distance from below, and exact distances decide among the few left."""
    target_scores, control_scores, width = caliper
    # Scaling by a power of two is exact, and keeps squares within single precision's range.
    _, exponent = np.frexp(max(np.abs(targets).max(), np.abs(controls).max()))
    targets, controls = np.ldexp(targets, -exponent), np.ldexp(controls, -exponent)
    target_factors, control_factors = _bound_factors(targets, controls)
    _, first, of_row = np.unique(controls.view(f"V{controls[0].nbytes}")[:, 0], return_index=True, return_inverse=True)
    points = _Points(first[of_row], controls)
    order = np.argsort(control_scores)
    pool = _Pool(order, np.ones(len(order), dtype=bool), control_scores[order], control_factors[order])
    places = np.argsort(order)

    wave_size = max(1, min(_WAVE_TARGETS, len(targets), _WAVE_BYTES // pool.factors[:, 0].nbytes))
    bounds = np.empty((wave_size, len(controls)), dtype=pool.factors.dtype)
    chosen = np.full((ratio, len(targets)), UNMATCHED)
    seeking = np.arange(len(targets))
    for turn in range(ratio):
        for start in range(0, len(seeking), wave_size):
            if pool.free.sum() < 0.9 * len(pool.free):
                pool = _Pool(*(column[pool.free] for column in pool))
            wave = seeking[start : start + wave_size]
            # Neighbours in score have nearly the same slice, so a block computes little outside its calipers.
            wave = wave[np.argsort(target_scores[wave])]
            slices = _caliper_slices(target_scores[wave], pool.scores, width)
            for first_slot in range(0, len(wave), _BLOCK_TARGETS):
                block = slice(first_slot, min(first_slot + _BLOCK_TARGETS, len(wave)))
                near = slice(slices[block, 0].min(), slices[block, 1].max())
                np.matmul(target_factors[wave[block]], pool.factors[near].T, out=bounds[block, near])
            if replace:
                bounds[np.arange(len(wave)), places[chosen[:turn, wave]]] = np.inf
            search = _Wave(np.argsort(wave), targets[wave], slices, bounds)
            chosen[turn, wave] = _take_nearest(search, pool.rows, pool.free, points, replace)
        seeking = seeking[chosen[turn, seeking] != UNMATCHED]
    return chosen


def _bound_factors(targets: np.ndarray, controls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows whose dot products, in whatever order they are summed, never exceed the squared distances."""
    sample = controls[:: 1 + len(controls) // 1000]
    centre, variances = np.median(sample, axis=0), sample.var(axis=0)
    precision = np.finfo("f4" if variances.max() <= _SINGLE_PRECISION_RANGE * np.median(variances) else "f8")
    # Rounding moves |t|^2 + |c|^2 - 2 t.c by under (d + 4) eps (|t|^2 + |c|^2); the rest of the margin covers
    # the rounding of the centring and of the exact distance.
    margin = 4 * (targets.shape[1] + 4)

    def columns(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        centred = vectors - centre
        squares = np.einsum("nd,nd->n", centred, centred)
        lowered = squares * (1 - margin * float(precision.eps)) - margin * float(precision.tiny)
        return centred.astype(precision.dtype), lowered.astype(precision.dtype), np.ones(len(vectors), precision.dtype)

    centred, squares, ones = columns(controls)
    return np.column_stack(columns(targets)), np.column_stack([-2 * centred, ones, squares])


@numba.njit(cache=True, nogil=True)
def _caliper_slices(target_scores: np.ndarray, sorted_scores: np.ndarray, width: float) -> np.ndarray:
    """Start and stop of each target's eligible controls. It bisects on the difference, as `score + width` rounds."""
    slices = np.empty((len(target_scores), 2), np.int64)
    for target in range(len(target_scores)):
        for end in range(2):
            low, high = 0, len(sorted_scores)
            while low < high:
                middle = (low + high) // 2
                gap = sorted_scores[middle] - target_scores[target]
                if gap <= width if end else gap < -width:
                    low = middle + 1
                else:
                    high = middle
            slices[target, end] = low
    return slices


class _Wave(NamedTuple):
    """One slot a target, in order of score."""

    turns: np.ndarray  # the slots in the order in which they choose
    vectors: np.ndarray
    slices: np.ndarray
    bounds: np.ndarray  # [slot, place in the pool], filled within the slot's slice


@numba.njit(cache=True, nogil=True)
def _take_nearest(wave: _Wave, rows: np.ndarray, free: np.ndarray, points: _Points, replace: bool) -> np.ndarray:
    """Each slot's nearest free control, which is then marked as taken unless `replace`."""
    chosen = np.empty(len(wave.turns), np.int64)
    distances = np.empty(len(points.of_row))
    measured_for = np.empty(len(points.of_row), np.int64)
    for point in range(len(measured_for)):
        measured_for[point] = -1
    for slot in wave.turns:
        start, stop = wave.slices[slot, 0], wave.slices[slot, 1]
        bounds, is_free, row_at = wave.bounds[slot, start:stop], free[start:stop], rows[start:stop]
        best, lowest, runner_up = -1, np.float64(np.inf), np.float64(np.inf)
        for place in range(len(bounds)):
            if bounds[place] < runner_up and is_free[place]:
                runner_up = max(lowest, bounds[place])
                if bounds[place] < lowest:
                    best, lowest = place, bounds[place]
        if best < 0:
            chosen[slot] = UNMATCHED
            continue
        nearest = _squared_distance(wave.vectors[slot], points.coordinates[row_at[best]])
        if runner_up <= nearest:
            for place in range(len(bounds)):
                if bounds[place] <= nearest and is_free[place]:
                    point = points.of_row[row_at[place]]
                    if measured_for[point] != slot:
                        measured_for[point] = slot
                        distances[point] = _squared_distance(wave.vectors[slot], points.coordinates[point])
                    if distances[point] < nearest or (distances[point] == nearest and row_at[place] < row_at[best]):
                        best, nearest = place, distances[point]
        chosen[slot] = row_at[best]
        is_free[best] = replace
    return chosen


@numba.njit(cache=True, nogil=True)
def _squared_distance(one: np.ndarray, other: np.ndarray) -> float:
    total = 0.0
    for axis in range(len(one)):
        gap = one[axis] - other[axis]
        total += gap * gap
    return total
