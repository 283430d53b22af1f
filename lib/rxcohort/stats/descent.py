"""Penalised logistic regression at one penalty: Newton steps, each solved by coordinate descent.

This is the method of Friedman, Hastie and Tibshirani (2010). Columns are centred implicitly, so they stay sparse.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numba
import numpy as np
from scipy import sparse

# A coefficient's gain is what moving it takes off the mean deviance. Sweeps end when no gain reaches the tolerance,
# or, since a Newton step far from the optimum is not worth solving exactly, this share of the first sweep's.
_TOLERANCE = 1e-7
_INEXACTNESS = 0.01
# A move that gains under this share of the tolerance is not worth a pass over its column.
_NEGLIGIBLE = 0.01
# While no logit changes by more than this the quadratic holds well, and the step needs no check.
_TRUSTED_CHANGE = 1.0
_LEAST_WEIGHT = 1e-6
_MOST_STEPS = 100
_MOST_SWEEPS = 200
_MOST_HALVINGS = 30


class Columns(NamedTuple):
    """A matrix in compressed columns. Indices are unsigned, which spares the kernels a test for negative ones."""

    starts: np.ndarray
    rows: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, features: sparse.sparray) -> "Columns":
        """Shares the memory of a canonical CSC matrix of float32 with 32-bit indices; converts anything else."""
        matrix = sparse.csc_array(features, dtype=np.float32)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        if not np.isfinite(matrix.data).all():
            raise ValueError("cannot fit on missing or infinite values")
        rows = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
        return cls(matrix.indptr.astype(np.uint64), rows, matrix.data)


class Penalty(NamedTuple):
    """What each coefficient b adds to a person's mean loss: lasso |b| + ridge b^2 / 2."""

    lasso: np.ndarray
    ridge: np.ndarray


class Fit(NamedTuple):
    """`logits` are for every row, whether it was trained on or not."""

    intercept: float
    coefficients: np.ndarray
    logits: np.ndarray
    slopes: np.ndarray
    """How steeply the loss lately fell along each column without a coefficient. It only hints at which may move."""

    def towards(self, other: "Fit", share: float) -> "Fit":
        pairs: Iterable[tuple[Any, Any]] = zip(self, other, strict=True)
        return Fit(*(ours + share * (theirs - ours) for ours, theirs in pairs))


def log_losses(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Minus the log-likelihood of each label."""
    return np.log1p(np.exp(-np.abs(logits))) + np.maximum(logits, 0) - labels * logits


def solve(columns: Columns, labels: np.ndarray, training: np.ndarray, penalty: Penalty, start: Fit) -> Fit:
    """Minimise the mean loss of the rows marked in `training`, which hold both labels, plus the penalty."""
    shares = training / training.sum()

    def objective(fit: Fit) -> float:
        sizes = np.abs(fit.coefficients)
        loss = (shares * log_losses(fit.logits, labels)).sum()
        return loss + (sizes * (penalty.lasso + penalty.ridge * sizes / 2)).sum()

    fit = start
    for step in range(_MOST_STEPS):
        proposal, gain = _newton_step(columns, labels, shares, penalty, fit, is_hinted=step == 0)
        if np.abs(proposal.logits - fit.logits).max() > _TRUSTED_CHANGE:
            value = objective(fit)
            for _ in range(_MOST_HALVINGS):
                if objective(proposal) <= value:
                    break
                proposal = fit.towards(proposal, 0.5)
        fit = proposal
        if step and _INEXACTNESS * gain < _TOLERANCE:  # so it tried every column, and to the full tolerance
            break
    return fit


def _newton_step(
    columns: Columns, labels: np.ndarray, shares: np.ndarray, penalty: Penalty, fit: Fit, is_hinted: bool
) -> tuple[Fit, float]:
    """The optimum of the loss's quadratic approximation at `fit`, and the largest gain on the way there."""
    chances = 0.5 + 0.5 * np.tanh(fit.logits / 2)
    weights, residuals = shares * np.maximum(chances * (1 - chances), _LEAST_WEIGHT), shares * (labels - chances)
    total_weight = weights.sum()
    shift = residuals.sum() / total_weight
    residuals -= shift * weights
    slopes = fit.slopes if is_hinted else column_products(columns, residuals, fit.coefficients == 0)
    moving = np.flatnonzero((np.abs(slopes) >= penalty.lasso) | (fit.coefficients != 0))
    moments = np.empty((2, len(moving)))
    _fill_moments(columns, moving, weights, moments)
    sums, squares = moments
    means = sums / total_weight
    # The floor keeps a constant column, whose curvature is all rounding, from moving.
    curvatures = np.maximum(squares - sums * means, 1e-9 * squares + 1e-100)
    quadratic = _Quadratic(moving, sums, means, curvatures, penalty.lasso[moving], penalty.ridge[moving])

    moved = fit.coefficients[moving]
    gain = max(_descend(columns, quadratic, weights, residuals, moved, _TOLERANCE), total_weight * shift**2)
    change = moved - fit.coefficients[moving]
    shift -= (means * change).sum()
    coefficients, logits = fit.coefficients.copy(), fit.logits + shift
    coefficients[moving] = moved
    _add_product(columns, moving, change, logits)
    return Fit(fit.intercept + shift, coefficients, logits, slopes), gain


class _Quadratic(NamedTuple):
    """An entry for each column that may move. Sums, means and curvatures are weighted; the last are about the mean."""

    moving: np.ndarray
    sums: np.ndarray
    means: np.ndarray
    curvatures: np.ndarray
    lasso: np.ndarray
    ridge: np.ndarray


_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


@_kernel
def column_products(columns: Columns, vector: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    """The dot products of some columns with `vector`, and 0 for the rest. SciPy would copy the matrix to doubles."""
    starts, rows, values = columns
    products = np.zeros(len(starts) - 1)
    for column in np.flatnonzero(is_wanted):
        product = 0.0
        for entry in range(starts[column], starts[column + 1]):
            product += vector[rows[entry]] * values[entry]
        products[column] = product
    return products


@_kernel
def _fill_moments(columns: Columns, moving: np.ndarray, weights: np.ndarray, moments: np.ndarray) -> None:
    starts, rows, values = columns
    for place, column in enumerate(moving):
        total = squares = 0.0
        for entry in range(starts[column], starts[column + 1]):
            weighted = weights[rows[entry]] * values[entry]
            total += weighted
            squares += weighted * values[entry]
        moments[0, place], moments[1, place] = total, squares


@_kernel
def _add_product(columns: Columns, moving: np.ndarray, changes: np.ndarray, logits: np.ndarray) -> None:
    starts, rows, values = columns
    for place, column in enumerate(moving):
        change = changes[place]
        if change != 0:
            for entry in range(starts[column], starts[column + 1]):
                logits[rows[entry]] += change * values[entry]


@_kernel
def _descend(
    columns: Columns,
    quadratic: _Quadratic,
    weights: np.ndarray,
    residuals: np.ndarray,
    coefficients: np.ndarray,
    tolerance: float,
) -> float:
    """Sweep over the moving columns, updating their `coefficients` and the `residuals`, which start with a sum of 0.

    Returns the largest gain of the first sweep.
    """
    starts, rows, values = columns
    moving, sums, means, curvatures, lasso, ridge = quadratic
    total_residual = first_gain = 0.0
    for sweep in range(_MOST_SWEEPS):
        gain = 0.0
        for place, column in enumerate(moving):
            # A column left at zero sits out; the next Newton step recalls it if need be.
            if sweep > 0 and coefficients[place] == 0:
                continue
            slope = 0.0
            for entry in range(starts[column], starts[column + 1]):
                slope += residuals[rows[entry]] * values[entry]
            pull = slope - means[place] * total_residual + curvatures[place] * coefficients[place]
            stiffness = curvatures[place] + ridge[place]
            best = np.copysign(max(abs(pull) - lasso[place], 0.0), pull) / stiffness
            step = best - coefficients[place]
            gain = max(gain, stiffness * step * step)
            if stiffness * step * step > _NEGLIGIBLE * tolerance or (best == 0 and step != 0):
                coefficients[place] = best
                total_residual -= step * sums[place]
                for entry in range(starts[column], starts[column + 1]):
                    residuals[rows[entry]] -= step * weights[rows[entry]] * values[entry]
        if sweep == 0:
            first_gain = gain
        if gain < max(tolerance, _INEXACTNESS * first_gain):
            break
    return first_gain
