"""Rate ratios from how events are shared between time at risk and other time, with tests that hold for few events."""

import numpy as np
from scipy.special import expit, xlogy

#: The SD of a normal prior on a log ratio. It keeps one finite whose events are all on one side.
_PRIOR = 3.0
_ROUNDS, _LARGEST_STEP = 12, 1.5


def share_ratios(
    groups: np.ndarray, is_at_risk: np.ndarray, odds: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `count` groups of events, the conditional Poisson log ratio and its standard error.

    An event's `odds` are its person's time at risk over their other time. The error is the one at which a Wald test
    equals the likelihood-ratio test: Wald's own overstates the evidence of a few events in a short window.
    """
    offsets, observed, estimates = np.log(odds), np.bincount(groups, is_at_risk, count), np.zeros(count)
    for _ in range(_ROUNDS):
        shares = expit(offsets + estimates[groups])
        information = np.bincount(groups, shares * (1 - shares), count) + _PRIOR**-2
        steps = (observed - np.bincount(groups, shares, count) - estimates / _PRIOR**2) / information
        estimates += steps.clip(-_LARGEST_STEP, _LARGEST_STEP)
        if np.abs(steps).max(initial=0) < 1e-6:
            break
    gains = observed * estimates - np.bincount(
        groups, np.log1p(odds * np.exp(estimates[groups])) - np.log1p(odds), count
    )
    return estimates, _as_error(estimates, gains - (estimates / _PRIOR) ** 2 / 2, information**-0.5)


def count_errors(log_ratios: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The like error for log rate ratios of two Poisson counts, both above zero."""
    total, null = ours + theirs, np.log(ours / theirs) - log_ratios
    gains = xlogy(ours, ours / total / expit(null)) + xlogy(theirs, theirs / total / expit(-null))
    return _as_error(log_ratios, gains, np.sqrt(1 / ours + 1 / theirs))


def _as_error(estimates: np.ndarray, gains: np.ndarray, wald: np.ndarray) -> np.ndarray:
    return np.where(gains > 1e-8, np.abs(estimates) / np.sqrt(2 * np.maximum(gains, 1e-8)), wald)
