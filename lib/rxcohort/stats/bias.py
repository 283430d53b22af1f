"""Bias analyses of a ratio: how much confounding could be left in it, and how much would explain it away."""

from typing import NamedTuple

import numpy as np
from scipy.stats import t as student

from rxcohort.stats.calibration import fit_null

_ROUNDS = 20
#: An outcome that more than this share of people have is too common for its hazard ratio to pass for a risk ratio.
_RARE = 0.15


class Measured(NamedTuple):
    values: np.ndarray
    errors: np.ndarray


class BiasLine(NamedTuple):
    """The bias that is left in an outcome's log ratio, as a multiple of how strongly recorded history confounds it."""

    slope: float
    slope_variance: float
    scatter: float
    """The variance of the biases about the line."""
    controls: int

    def interval(self, log_ratios: Measured, confounding: Measured) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The corrected estimates and their 95% limits, all as logs."""
        corrected = log_ratios.values - self.slope * confounding.values
        variance = log_ratios.errors**2 + self.scatter + (self.slope * confounding.errors) ** 2
        variance = variance + self.slope_variance * confounding.values**2
        margin = student.ppf(0.975, self.controls - 1) * np.sqrt(variance)
        return corrected, corrected - margin, corrected + margin


def fit_bias_line(log_ratios: Measured, confounding: Measured) -> BiasLine | None:
    """The line through the origin and the negative controls, allowing for the errors on both axes.

    None unless it predicts each control from the others better than their mean does, as standard calibration would.
    """
    (y, y_errors), (x, x_errors) = log_ratios, confounding
    slope = scatter = 0.0
    for _ in range(_ROUNDS):
        variances = y_errors**2 + (slope * x_errors) ** 2
        weights = 1 / (variances + scatter)
        products, squares = weights * x * y, weights * (x**2 - x_errors**2)
        if squares.sum() <= squares.max().clip(0):  # The controls are not confounded enough to give a slope.
            return None
        slope = products.sum() / squares.sum()
        excess = (y - slope * x) ** 2 * len(y) / (len(y) - 1) - variances
        scatter = max(np.average(excess, weights=weights**2), 0)
    shares = 1 / (y_errors**2 + fit_null(y, y_errors).sd ** 2)
    by_line = x * (products.sum() - products) / (squares.sum() - squares)
    by_mean = (shares @ y - shares * y) / (shares.sum() - shares)
    if shares @ (y - by_line) ** 2 >= shares @ (y - by_mean) ** 2:
        return None
    return BiasLine(slope, (weights @ x**2) / squares.sum() ** 2, scatter, len(y))


def e_values(ratio: np.ndarray, low: np.ndarray, high: np.ndarray, share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The E-values (VanderWeele and Ding, 2017) of hazard ratios, and of their limits nearer to 1.

    `share` is that of the people who had the outcome.
    """

    def e_value(hazard_ratio: np.ndarray) -> np.ndarray:
        root = np.sqrt(np.maximum(hazard_ratio, 1 / hazard_ratio))
        risk_ratio = np.where(share > _RARE, (1 - 0.5**root) / (1 - 0.5 ** (1 / root)), root**2)
        return risk_ratio + np.sqrt(risk_ratio * np.maximum(risk_ratio - 1, 0))

    return e_value(ratio), e_value(np.clip(1, low, high))
