"""Cubic B-splines, which let a linear model bend along age, year or a count."""

import numpy as np
import scipy

_DEGREE = 3


def quantile_knots(values: np.ndarray, count: int) -> np.ndarray:
    """Knots at `count` evenly spaced quantiles, the least and the greatest value among them. Tied knots merge."""
    return np.unique(np.quantile(np.asarray(values, dtype=np.float64), np.linspace(0, 1, count), method="nearest"))


def spline_basis(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """A row for each value, of len(knots) + 2 columns that sum to 1 and stay constant beyond the outer knots.

    A single knot, as a constant variable has, puts everybody in the first column.
    """
    knots = np.asarray(knots, dtype=np.float64)
    identity = np.eye(len(knots) + _DEGREE - 1)
    if len(knots) == 1:
        return np.tile(identity[0], (len(values), 1))
    splines = scipy.interpolate.BSpline(np.pad(knots, _DEGREE, mode="edge"), identity, _DEGREE)
    return splines(np.clip(np.asarray(values, dtype=np.float64), knots[0], knots[-1]))
