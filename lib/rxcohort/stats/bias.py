"""Bias analyses of a ratio: how much confounding could be left in it, and how much would explain it away."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from rxcohort.stats.calibration import fit_null

_ROUNDS, _LEAST_Z = 10, 2.5
#: An outcome that more than this share of people have is too common for its hazard ratio to pass for a risk ratio.
_RARE = 0.15


class Measured(NamedTuple):
    values: np.ndarray
    errors: np.ndarray


class BiasLine(NamedTuple):
    """The bias that is left in an outcome's log ratio, as a multiple of the bias that adjustment removed from it.

    The removed bias has a random error of its own, which adjustment has put into the log ratio with the other sign.
    """

    slope: float
    slope_variance: float
    scatter: float
    """The variance of the biases about the line."""
    controls: int

    def interval(self, log_ratios: Measured, removed: Measured) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The corrected estimates and their 95% limits, all as logs."""
        corrected = log_ratios.values - self.slope * removed.values
        variance = _variances(self.slope, log_ratios, removed) + self.scatter + self.slope_variance * removed.values**2
        margin = stdtrit(self.controls - 1, 0.975) * np.sqrt(variance)
        return corrected, corrected - margin, corrected + margin


def fit_bias_line(log_ratios: Measured, removed: Measured) -> BiasLine | None:
    """The line through the origin and the negative controls, less the random error that the two axes share.

    None unless it clearly rises, and predicts each control from the others better than their mean does, which is how
    standard calibration predicts.
    """
    (y, y_errors), (x, x_errors) = log_ratios, removed
    slope = scatter = 0.0
    for _ in range(_ROUNDS):
        variances = _variances(slope, log_ratios, removed)
        weights = 1 / (variances + scatter)
        products, squares = weights * (x * y + x_errors**2), weights * x**2
        if np.count_nonzero(squares) < 2:
            return None
        slope = max(products.sum() / squares.sum(), 0)
        excess = (y - slope * x) ** 2 * len(y) / (len(y) - 1) - variances
        scatter = max(np.average(excess, weights=weights**2), 0)
    line = BiasLine(slope, 1 / squares.sum(), scatter, len(y))
    shares = 1 / (y_errors**2 + fit_null(y, y_errors).sd ** 2)
    slopes = (products.sum() - products) / (squares.sum() - squares)
    by_mean = (shares @ y - shares * y) / (shares.sum() - shares)
    # Both are judged on a control's bias, so each is spared the random error that it is known to have.
    line_error = (y - slopes * x) ** 2 - _variances(slopes, log_ratios, removed)
    is_better = shares @ line_error < shares @ ((y - by_mean) ** 2 - y_errors**2)
    return line if is_better and slope > _LEAST_Z * np.sqrt(line.slope_variance) else None


def _variances(slope: float | np.ndarray, log_ratios: Measured, removed: Measured) -> np.ndarray:
    """The sampling variance of each log ratio less `slope` times its removed bias."""
    return log_ratios.errors**2 + slope * (slope + 2) * removed.errors**2


def e_values(ratio: np.ndarray, low: np.ndarray, high: np.ndarray, share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The E-values (VanderWeele and Ding, 2017) of hazard ratios, and of their limits nearer to 1.

    `share` is that of the people who had the outcome.
    """

    def e_value(hazard_ratio: np.ndarray) -> np.ndarray:
        root = np.sqrt(np.maximum(hazard_ratio, 1 / hazard_ratio))
        risk_ratio = np.where(share > _RARE, (1 - 0.5**root) / (1 - 0.5 ** (1 / root)), root**2)
        return risk_ratio + np.sqrt(risk_ratio * np.maximum(risk_ratio - 1, 0))

    return e_value(ratio), e_value(np.clip(1, low, high))
