"""Exact greedy nearest-neighbour matching, and the whitening that makes it a Mahalanobis match."""

from typing import NamedTuple

import numpy as np

from rxcohort.stats.nearest import UNMATCHED, match_in_space, match_on_line

# Relative sizes below which a column's variance, or an eigenvalue of the correlations, is only rounding.
_NO_VARIANCE = 1e-14
_NO_EIGENVALUE = 1e-10


class Caliper(NamedTuple):
    """A control is eligible for a target when their scores differ by `width` or less."""

    target_scores: np.ndarray
    control_scores: np.ndarray
    width: float


def whitener(covariance: np.ndarray) -> np.ndarray:
    """The [d, rank] matrix that turns Mahalanobis distance into Euclidean; directions without variance are dropped."""
    variances = np.diag(covariance)
    varies = variances > _NO_VARIANCE * variances.max(initial=0)
    # Rank is judged on correlations, so that it does not depend on the columns' units.
    scales = np.sqrt(variances[varies])
    values, directions = np.linalg.eigh(covariance[np.ix_(varies, varies)] / np.outer(scales, scales))
    kept = values > _NO_EIGENVALUE * values.max(initial=0)
    result = np.zeros((len(variances), kept.sum()))
    result[varies] = directions[:, kept] / np.sqrt(values[kept]) / scales[:, None]
    return result


def whiten(vectors: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """`vectors @ whitening`, but equal rows stay exactly equal: BLAS rounds a row by where it stands."""
    return np.einsum("nd,dr->nr", np.ascontiguousarray(vectors, dtype=np.float64), whitening)


def greedy_match(
    targets: np.ndarray,
    controls: np.ndarray,
    *,
    caliper: Caliper | None = None,
    ratio: int = 1,
    replace: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Give each of `targets[n, d]`, in the order given, its nearest eligible row of `controls[m, d]`.

    Distance is Euclidean, and ties go to the earliest control. There are `ratio` rounds, so everybody has a first
    control before anybody has a second. With `replace` a control may serve many targets, each of them once.
    Returns the target rows and the control rows of the pairs, in the order they were made.

    One coordinate, which is also the caliper's score if there is one, takes O((n + m) log m) time.
    Anything else takes O(n m d), less what the caliper rules out.
    """
    targets, controls = _finite(targets), _finite(controls)
    if targets.shape[1] != controls.shape[1]:
        raise ValueError("targets and controls must have the same columns")
    if targets.shape[1] == 0:
        targets, controls = np.zeros((len(targets), 1)), np.zeros((len(controls), 1))
    if caliper is None:
        caliper = Caliper(targets[:, 0], controls[:, 0], np.inf)
    target_scores, control_scores = _finite(caliper.target_scores), _finite(caliper.control_scores)
    if target_scores.shape != (len(targets),) or control_scores.shape != (len(controls),) or not caliper.width >= 0:
        raise ValueError("a caliper needs one score a row and a width of zero or more")
    width = float(caliper.width)

    if len(targets) == 0 or len(controls) == 0:
        chosen = np.full((ratio, len(targets)), UNMATCHED)
    elif np.array_equal(targets, target_scores[:, None]) and np.array_equal(controls, control_scores[:, None]):
        chosen = match_on_line(target_scores, control_scores, width, ratio, replace)
    else:
        chosen = match_in_space(targets, controls, (target_scores, control_scores, width), ratio, replace)
    rounds, target_rows = np.nonzero(chosen != UNMATCHED)
    return target_rows, chosen[rounds, target_rows]


def _finite(values: np.ndarray) -> np.ndarray:
    values = np.ascontiguousarray(values, dtype=np.float64)
    if not np.isfinite(values).all():
        raise ValueError("cannot match on missing or infinite values")
    return values
