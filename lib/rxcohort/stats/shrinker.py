"""DuMouchel's Gamma-Poisson Shrinker.

An observed count is Poisson with mean ratio x expected, and the ratios of all cells come from a mixture of two gammas.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from scipy import special

_QUANTILE_TOLERANCE = 1e-5
# Most cells have small counts, and their log quantiles are read off a curve for each count, by log expected.
_MOST_ON_A_CURVE = 64
_FIRST_KNOT, _KNOT_STEP, _KNOTS = -9, 2**-8, 14 * 2**8
_CURVE_TOLERANCE = 2e-6


class Prior(NamedTuple):
    """A mixture of two gammas. `weight` is the first one's share."""

    shape_1: float
    rate_1: float
    shape_2: float
    rate_2: float
    weight: float


START = Prior(0.2, 0.1, 2.0, 4.0, 1 / 3)


class Posterior(NamedTuple):
    """What is known of each cell's ratio."""

    prior: Prior
    observed: np.ndarray
    expected: np.ndarray
    mixtures: "_Mixtures"

    def geometric_mean(self) -> np.ndarray:
        """The geometric mean of each cell's ratio: EBGM."""
        digammas = _of_counts(special.digamma, _components(self.prior)[0], self.observed)
        return np.exp((self.mixtures.weights * (digammas - np.log(self.mixtures.rates))).sum(axis=0))

    def quantile(self, level: float) -> np.ndarray:
        """A quantile of each cell's ratio, which depends on no other cell."""
        knots, shares = np.divmod((np.log(self.expected.clip(1e-300)) - _FIRST_KNOT) / _KNOT_STEP, 1)
        has_curve = np.isin(self.observed, np.arange(1, _MOST_ON_A_CURVE + 1)) & (knots >= 0) & (knots < _KNOTS - 1)
        logs = np.full(len(knots), np.nan)
        if has_curve.any():
            counts, knots = self.observed[has_curve].astype(int), knots[has_curve].astype(int)
            curves = np.stack([_curve(self.prior, level, count) for count in range(1, counts.max() + 1)])
            low, high = curves[counts - 1, knots], curves[counts - 1, knots + 1]
            logs[has_curve] = low + shares[has_curve] * (high - low)
        rest = np.isnan(logs)
        logs[rest] = _Mixtures(*(array[:, rest] for array in self.mixtures)).log_quantile(level)
        return np.exp(logs)


class _Mixtures(NamedTuple):
    """Two gammas for each cell. Every array is 2 x cells."""

    weights: np.ndarray
    shapes: np.ndarray
    rates: np.ndarray

    def log_quantile(self, level: float) -> np.ndarray:
        """Each mixture's log quantile, by Newton's method kept inside the bracket found so far."""
        means = special.digamma(self.shapes) - np.log(self.rates)
        centre = (self.weights * means).sum(axis=0)
        variances = 1 / self.shapes + 0.5 / self.shapes**2
        spread = np.sqrt((self.weights * (variances + (means - centre) ** 2)).sum(axis=0))
        logs = centre + special.ndtri(level) * spread
        lows, highs = np.full_like(logs, -np.inf), np.full_like(logs, np.inf)
        log_gammas, open_ = special.gammaln(self.shapes), np.arange(len(logs))
        for _ in range(200):
            weights, shapes, rates = (array[:, open_] for array in self)
            here = logs[open_]
            scaled = rates * np.exp(here)
            excess = (weights * special.gammainc(shapes, scaled)).sum(axis=0) - level
            slope = (weights * np.exp(special.xlogy(shapes, scaled) - scaled - log_gammas[:, open_])).sum(axis=0)
            low = lows[open_] = np.where(excess < 0, here, lows[open_])
            high = highs[open_] = np.where(excess < 0, highs[open_], here)
            there = here - np.clip(excess / (slope + 1e-300), -spread[open_], spread[open_])
            logs[open_] = np.where(np.abs(there - here) <= (high - low) / 2, there, (low + high) / 2)
            open_ = open_[np.abs(logs[open_] - here) > _QUANTILE_TOLERANCE * spread[open_]]
            if not len(open_):
                break
        return logs


def posterior(prior: Prior, observed: np.ndarray, expected: np.ndarray) -> Posterior:
    shapes, rates, log_weights = _components(prior)
    weights = special.softmax(log_weights + _log_chances(shapes, rates, observed, expected), axis=0)
    return Posterior(prior, observed, expected, _Mixtures(weights, shapes + observed, rates + expected))


@lru_cache(maxsize=4 * _MOST_ON_A_CURVE)
def _curve(prior: Prior, level: float, observed: int) -> np.ndarray:
    """The log quantile at each knot; NaN where the curve bends too much for a straight line to the next."""
    expected = np.exp(_FIRST_KNOT + _KNOT_STEP * np.arange(-1, _KNOTS + 1))
    logs = posterior(prior, np.full(len(expected), observed), expected).mixtures.log_quantile(level)
    return np.where(np.abs(np.diff(logs, 2)) / 8 <= _CURVE_TOLERANCE, logs[1:-1], np.nan)


def negative_log_likelihood(
    prior: Prior, observed: np.ndarray, expected: np.ndarray, cells: np.ndarray | int = 1
) -> float:
    """The prior's misfit to counts above zero, each standing for some `cells`. Each gamma is truncated at zero."""
    shapes, rates, log_weights = _components(prior)
    log_above_zero = np.log(-np.expm1(-shapes * np.log1p(expected / rates)))
    logs = log_weights + _log_chances(shapes, rates, observed, expected) - log_above_zero
    return -float(
        (cells * (np.logaddexp(*logs) + special.xlogy(observed, expected) - special.gammaln(observed + 1))).sum()
    )


def fit_prior(observed: np.ndarray, expected: np.ndarray, cells: np.ndarray | int = 1) -> Prior:
    """The prior of maximum likelihood for counts above zero."""

    def prior_at(point: np.ndarray) -> Prior:
        return Prior(*np.exp(point[:4]).tolist(), *special.expit(point[4:]).tolist())

    total = np.broadcast_to(cells, observed.shape).sum()
    if not total:
        return START
    found = scipy.optimize.minimize(
        lambda point: negative_log_likelihood(prior_at(point), observed, expected, cells) / total,
        [*np.log(START[:4]), special.logit(START.weight)],
        method="L-BFGS-B",
        bounds=[(-12, 12)] * 5,
        options={"ftol": 1e-12, "gtol": 1e-7},
    )
    return prior_at(found.x)


def _components(prior: Prior) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Shapes, rates and log weights, each 2 x 1."""
    shapes, rates = np.reshape(prior[:4], (2, 2)).T[:, :, None]
    return shapes, rates, np.log([[prior.weight], [1 - prior.weight]])


def _log_chances(shapes: np.ndarray, rates: np.ndarray, observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The negative binomial's log-probabilities, without the factor E^N / N! that both gammas share."""
    log_ratio = _of_counts(special.gammaln, shapes, observed) - special.gammaln(shapes)
    return log_ratio - (shapes + observed) * np.log1p(expected / rates) - observed * np.log(rates)


def _of_counts(function: np.ufunc, shapes: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """`function(shapes + observed)`, worked out once for each of the few distinct counts."""
    which, counts = pd.factorize(observed)
    return function(shapes + counts).take(which, axis=1)
