"""Covariate balance between two arms (0 comparator, 1 target), from weighted sums."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit, ndtri

TOLERATED_SMD = 0.1
_DETECTABLE_SMD = 0.25
_ALPHA = 0.05
_POWER = 0.8
_RIDGE_PEOPLE, _LEAST_FACTOR = 5, 0.01
# The relative error of a long floating-point sum, below which a variance or a difference is zero.
_ROUNDING = 1e-10


class Moments(NamedTuple):
    """Sums over each arm's people: `[2]` of w and of w^2, and `[2, covariates]` of w x and of w x^2."""

    weight: np.ndarray
    squared_weight: np.ndarray
    total: np.ndarray
    squares: np.ndarray


def standardised_differences(after: Moments, before: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Each covariate's target mean less its comparator mean `after`, in pooled SDs `before`, and its standard error.

    A constant covariate gives 0, and one that is constant within each arm but differs between them gives infinity.
    Only an arm with nobody in it gives NaN, with an infinite error.
    """
    if not (np.all(after.weight) and np.all(before.weight)):
        return np.full(after.total.shape[1], np.nan), np.full(after.total.shape[1], np.inf)
    difference, variances_after = _difference_and_variances(after)
    _, variances = _difference_and_variances(before)
    pooled = variances.mean(axis=0)
    effective_sizes = np.asarray(after.weight, dtype=np.float64) ** 2 / after.squared_weight
    with np.errstate(divide="ignore", invalid="ignore"):
        smd = np.where(difference == 0, 0, difference / np.sqrt(pooled))
        # An arm's people can all be alike by chance, which is no reason to be sure of their mean.
        of_both = np.average(variances, axis=0, weights=before.weight)
        relative_variances = np.where(pooled > 0, np.maximum(variances_after, variances).clip(of_both) / pooled, 1)
    return smd, np.sqrt((relative_variances / effective_sizes[:, None]).sum(axis=0))


def balance_verdict(smd: np.ndarray, error: np.ndarray) -> Literal["pass", "fail", "not_evaluated"]:
    """`fail` if any |SMD| is both significantly above 0.1, and beyond chance over all covariates (Bonferroni).

    Otherwise `not_evaluated` if that test has under 80% power against an SMD of 0.25 in the median covariate.
    """
    if len(smd) == 0:
        return "not_evaluated"

    def limit(errors: np.ndarray) -> np.ndarray:
        return np.maximum(TOLERATED_SMD - ndtri(_ALPHA) * errors, beyond_chance(len(smd)) * errors)

    if (np.abs(smd) > limit(error)).any():
        return "fail"
    usual = np.median(error)
    return "pass" if limit(usual) + ndtri(_POWER) * usual <= _DETECTABLE_SMD else "not_evaluated"


def beyond_chance(tests: int) -> float:
    """The absolute z-score that any of so many tests exceeds by chance at most one time in twenty."""
    return float(-ndtri(_ALPHA / 2 / max(tests, 1)))


def balancing_weights(weights: np.ndarray, treated: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The nearest weights to these under which the arms have the same total, and the same mean of each column.

    Nearest is by chi-square distance, as in linear calibration. A slight ridge leaves alone what few people would
    have to make up for, and nobody's weight falls to zero.
    """
    kept, balanced = weights > 0, weights.copy()
    if not kept.any():
        return balanced
    weights, signs, columns = weights[kept], np.where(treated[kept], 1, -1), columns[kept].astype(np.float64)
    columns -= columns[0]  # A constant column becomes exact zeros.
    columns -= np.average(columns, axis=0, weights=weights)
    spreads = np.sqrt(np.average(columns**2, axis=0, weights=weights))
    terms = np.column_stack([np.ones(len(signs)), columns[:, spreads > 0] / spreads[spreads > 0]])
    ridge = np.diag([0, *[_RIDGE_PEOPLE * weights.mean()] * (terms.shape[1] - 1)])
    tilt = terms @ np.linalg.solve((terms.T * weights) @ terms + ridge, (signs * weights) @ terms)
    balanced[kept] *= np.maximum(1 - signs * tilt, _LEAST_FACTOR)
    return balanced


def arm_correlation(before: Moments) -> np.ndarray:
    """Pearson's correlation of each covariate with being in the target arm; 0 where either is constant."""
    if not np.all(before.weight):
        return np.zeros(before.total.shape[1])
    difference, variances = _difference_and_variances(before)
    shares = np.asarray(before.weight) / np.sum(before.weight)
    between = difference * np.sqrt(shares.prod())
    spread = np.sqrt(between**2 + (shares[:, None] * variances).sum(axis=0))
    return np.divide(between, spread, out=np.zeros_like(spread), where=spread > 0)


def preference_score(propensity: ArrayLike, target_share: float) -> np.ndarray:
    """The propensity score as it would be were the two arms of equal size (Walker and others, 2013)."""
    return expit(logit(propensity) - logit(target_share))


def _difference_and_variances(moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    weight = np.asarray(moments.weight, dtype=np.float64)[:, None]
    means, mean_squares = moments.total / weight, moments.squares / weight
    difference, variances = means[1] - means[0], mean_squares - means**2
    return (
        np.where(np.abs(difference) <= _ROUNDING * np.abs(means).max(axis=0), 0, difference),
        np.where(variances <= _ROUNDING * mean_squares, 0, variances),
    )
