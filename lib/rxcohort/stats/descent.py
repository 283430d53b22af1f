"""Penalised logistic regression at one penalty: Newton steps, each solved by coordinate descent.

This is the method of Friedman, Hastie and Tibshirani (2010). Columns are centred implicitly, so they stay sparse.
"""

from typing import NamedTuple

import numba
import numpy as np
from scipy import sparse
from scipy.special import expit

# Converged once no single coefficient can lower the deviance by this much a person.
_TOLERANCE = 1e-7
# A Newton step far from the optimum is not worth solving exactly.
_INEXACTNESS = 0.01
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

    def towards(self, other: "Fit", share: float) -> "Fit":
        return Fit(
            self.intercept + share * (other.intercept - self.intercept),
            self.coefficients + share * (other.coefficients - self.coefficients),
            self.logits + share * (other.logits - self.logits),
        )


class _Quadratic(NamedTuple):
    """The loss near a fit. The last four have an entry for each column."""

    weights: np.ndarray
    total_weight: float
    means: np.ndarray
    curvatures: np.ndarray
    lasso: np.ndarray
    ridge: np.ndarray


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

    fit, value = start, objective(start)
    for _ in range(_MOST_STEPS):
        chances = expit(fit.logits)
        weights, residuals = shares * np.maximum(chances * (1 - chances), _LEAST_WEIGHT), shares * (labels - chances)
        total_weight, total_residual = weights.sum(), residuals.sum()
        slopes, sums, squares = column_sums(columns, residuals, weights)
        means = sums / total_weight
        # The floor keeps a constant column, whose curvature is all rounding, from moving.
        curvatures = np.maximum(squares - sums * means, 1e-9 * squares + 1e-100)
        pulls = slopes - means * total_residual + curvatures * fit.coefficients
        alone = np.sign(pulls) * np.maximum(np.abs(pulls) - penalty.lasso, 0) / (curvatures + penalty.ridge)
        gains = (curvatures + penalty.ridge) * (alone - fit.coefficients) ** 2
        gain = gains.max(initial=total_residual**2 / total_weight)
        if gain < _TOLERANCE:
            break

        moving = np.flatnonzero((alone != 0) | (fit.coefficients != 0))
        quadratic = _Quadratic(weights, total_weight, means, curvatures, *penalty)
        coefficients = fit.coefficients.copy()
        _descend(columns, moving, quadratic, residuals, coefficients, max(_TOLERANCE / 2, _INEXACTNESS * gain))
        change = coefficients - fit.coefficients
        shift = total_residual / total_weight - (means * change).sum()
        logits = fit.logits + shift
        _add_product(columns, change, logits)
        proposal = Fit(fit.intercept + shift, coefficients, logits)
        for _ in range(_MOST_HALVINGS):
            if (proposed_value := objective(proposal)) <= value:
                break
            proposal = fit.towards(proposal, 0.5)
        fit, value = proposal, proposed_value
    return fit


def column_sums(columns: Columns, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each column x, the sums of residual x, weight x and weight x^2, as `[3, columns]`."""
    sums = np.empty((3, len(columns.starts) - 1))
    _fill_column_sums(columns, residuals, weights, sums)
    return sums


_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


@_kernel
def _fill_column_sums(columns: Columns, residuals: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    starts, rows, values = columns
    for column in range(len(starts) - 1):
        slope = total = squares = 0.0
        for entry in range(starts[column], starts[column + 1]):
            row, value = rows[entry], values[entry]
            slope += residuals[row] * value
            total += weights[row] * value
            squares += weights[row] * value * value
        sums[0, column], sums[1, column], sums[2, column] = slope, total, squares


@_kernel
def _add_product(columns: Columns, coefficients: np.ndarray, logits: np.ndarray) -> None:
    starts, rows, values = columns
    for column in range(len(coefficients)):
        coefficient = coefficients[column]
        if coefficient != 0:
            for entry in range(starts[column], starts[column + 1]):
                logits[rows[entry]] += coefficient * values[entry]


@_kernel
def _descend(
    columns: Columns,
    moving: np.ndarray,
    quadratic: _Quadratic,
    residuals: np.ndarray,
    coefficients: np.ndarray,
    tolerance: float,
) -> None:
    """Sweep over the `moving` columns, updating `coefficients` and `residuals` in place."""
    starts, rows, values = columns
    weights, total_weight, means, curvatures, lasso, ridge = quadratic
    total_residual = 0.0
    for residual in residuals:
        total_residual += residual
    for sweep in range(_MOST_SWEEPS):
        gain = 0.0
        for column in moving:
            # A column left at zero sits out; the caller's next look at all columns recalls it if need be.
            if sweep > 0 and coefficients[column] == 0:
                continue
            slope = 0.0
            for entry in range(starts[column], starts[column + 1]):
                slope += residuals[rows[entry]] * values[entry]
            pull = slope - means[column] * total_residual + curvatures[column] * coefficients[column]
            stiffness = curvatures[column] + ridge[column]
            best = np.copysign(max(abs(pull) - lasso[column], 0.0), pull) / stiffness
            step = best - coefficients[column]
            if step != 0:
                coefficients[column] = best
                total_residual -= step * means[column] * total_weight
                for entry in range(starts[column], starts[column + 1]):
                    residuals[rows[entry]] -= step * weights[rows[entry]] * values[entry]
                gain = max(gain, stiffness * step * step)
        if gain < tolerance:
            break
