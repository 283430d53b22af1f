"""Empirical calibration (Schuemie and others, 2014): negative controls show how far a study errs systematically."""

from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy.special import chdtri, erf, ndtr, ndtri, softmax

#: The fewest estimates that a null is fitted to.
MIN_NEGATIVE_CONTROLS = 10
_LEAST_EXPECTED_EVENTS = 3
_TAIL = 0.025
_GRID_POINTS = 400
_BISECTIONS = 45


class Mixture(NamedTuple):
    """Normal components, with shares that sum to 1."""

    shares: np.ndarray
    means: np.ndarray
    variances: np.ndarray


class Null(NamedTuple):
    """The normal distribution of the systematic error in a log ratio.

    A few dozen controls leave `mean` and `sd` uncertain, and taking them as known makes small p-values far too
    small. `predictive`, the systematic error of a new outcome with that uncertainty in it, is used when present.
    """

    mean: float
    sd: float
    predictive: Mixture | None = None
    error_limits: tuple[float, float] = (0, np.inf)
    """The 90% likelihood interval of `expected_absolute_error`."""

    @property
    def expected_absolute_error(self) -> float:
        return float(_expected_absolute(self.mean, self.sd))

    def p_value(self, log_ratio: ArrayLike, error: ArrayLike) -> np.ndarray:
        """The two-sided p-value of no effect, for estimates with these standard errors."""
        shares, means, spreads = self._total_error(error)
        z = (np.asarray(log_ratio, dtype=np.float64)[..., None] - means) / spreads
        return np.minimum(2 * np.minimum((shares * ndtr(z)).sum(axis=-1), (shares * ndtr(-z)).sum(axis=-1)), 1)

    def interval(self, log_ratio: ArrayLike, error: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The calibrated estimate and its 95% limits, all as logs. They exclude 0 just when p is under 0.05."""
        log_ratio = np.asarray(log_ratio, dtype=np.float64)
        low, high = (log_ratio - self._quantile(level, error) for level in (1 - _TAIL, _TAIL))
        return log_ratio - self.mean, low, high

    def columns(self, log_ratio: ArrayLike, error: ArrayLike) -> np.ndarray:
        """[estimate, 4]: the calibrated ratio, its limits and its p-value."""
        return np.column_stack([*np.exp(self.interval(log_ratio, error)), self.p_value(log_ratio, error)])

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """The systematic errors that a new outcome's lies below with these chances."""
        return self._quantile(levels, np.zeros(len(levels)))

    def _total_error(self, error: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        shares, means, variances = self.predictive or (np.ones(1), np.array([self.mean]), np.array([self.sd**2]))
        return shares, means, np.sqrt(variances + np.asarray(error, dtype=np.float64)[..., None] ** 2)

    def _quantile(self, level: float | np.ndarray, error: ArrayLike) -> np.ndarray:
        shares, means, spreads = self._total_error(error)
        of_components = means + ndtri(level)[..., None] * spreads
        low, high = of_components.min(axis=-1), of_components.max(axis=-1)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            below = (shares * ndtr((middle[..., None] - means) / spreads)).sum(axis=-1) < level
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return (low + high) / 2


def control_error_factors(events: np.ndarray, days: np.ndarray) -> np.ndarray:
    """What to multiply each control's standard error by, from its [control, side] counts; NaN if it is of no use.

    With few events on a side, a ratio that is high by chance also looks more precise, and one of zero is lost. So each
    side must expect a few events, and the error is moved halfway to what the expected counts would give.
    """
    expected = events.sum(axis=1, keepdims=True) * days / days.sum(axis=1, keepdims=True).clip(1)
    return (events / np.where(expected >= _LEAST_EXPECTED_EVENTS, expected, np.nan)).prod(axis=1) ** 0.25


def fit_null(log_ratios: ArrayLike, errors: ArrayLike) -> Null:
    """Fit the null to the negative controls' estimates and standard errors, by maximum likelihood.

    Its `predictive` comes from flat priors on the mean and the SD, integrated exactly and on a grid respectively.
    """
    estimates, variances = np.asarray(log_ratios, dtype=np.float64), np.asarray(errors, dtype=np.float64) ** 2
    if not (len(estimates) and np.isfinite(estimates + variances).all() and (variances > 0).all()):
        raise ValueError("a null needs finite estimates with positive standard errors")

    def profile(sd: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At each SD: the best mean, its variance, and minus the log-likelihood."""
        precisions = 1 / (variances + np.asarray(sd)[..., None] ** 2)
        mean = (precisions * estimates).sum(axis=-1) / precisions.sum(axis=-1)
        loss = (precisions * (estimates - mean[..., None]) ** 2 - np.log(precisions)).sum(axis=-1) / 2
        return mean, 1 / precisions.sum(axis=-1), loss

    def slope(sd: float) -> float:
        precisions = 1 / (variances + sd**2)
        return (precisions - (precisions * (estimates - profile(sd)[0])) ** 2).sum()

    smallest = np.sqrt(variances.min()) / 1000
    grid = np.geomspace(smallest, 10 * (np.ptp(estimates) + np.sqrt(np.median(variances))), _GRID_POINTS)
    means, mean_variances, losses = profile(grid)
    # The grid finds the highest peak, since unequal errors can give the likelihood several.
    peak = int(losses.argmin())
    sd = 0.0
    if peak > 0:
        # A search on the loss itself finds only half the digits, and the rest would vary with the order of sums.
        low, high = grid[peak - 1], grid[peak + 1]
        sd = float(scipy.optimize.brentq(slope, low, high, xtol=1e-15) if slope(low) < 0 < slope(high) else grid[peak])
    shares = softmax(np.log(grid) + np.log(mean_variances) / 2 - losses)
    kept = shares > 1e-16
    predictive = Mixture(shares[kept], means[kept], (grid**2 + mean_variances)[kept])
    slack = chdtri(1, 0.1) - 2 * (losses - losses.min())
    sizes, reach = np.abs(means[slack >= 0]), np.sqrt((slack * mean_variances)[slack >= 0])
    low, high = (_expected_absolute(np.maximum(sizes + side * reach, 0), grid[slack >= 0]) for side in (-1, 1))
    return Null(float(profile(sd)[0]), sd, predictive, (low.min(), high.max()))


def _expected_absolute(mean: ArrayLike, sd: ArrayLike) -> np.ndarray:
    mean, sd = np.asarray(mean), np.maximum(sd, 1e-100)
    z = mean / sd / np.sqrt(2)
    return sd * np.sqrt(2 / np.pi) * np.exp(-z * z) + mean * erf(z)
