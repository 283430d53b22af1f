"""Puts yes-or-no and continuous features on one scale, and makes the data without subgroups that they are judged by."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

_OUTLIER_SHARE = 0.01


@dataclass(frozen=True)
class Scale:
    """One entry a feature. Yes and no lie 1 apart, as do continuous values that differ by two standard deviations."""

    binary: np.ndarray
    """Whether it has two values at most."""
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    unit: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """The scale of `values`, which are [person, feature] with NaN for what is missing."""
        values = np.where(np.isnan(values).all(axis=0), 0, values)
        least, low, high, most = np.nanquantile(values, [0, _OUTLIER_SHARE, 1 - _OUTLIER_SHARE, 1], axis=0)
        binary = ~((values > least) & (values < most)).any(axis=0)
        low, high = np.where(binary | (low == high), (least, most), (low, high))
        tamed = values.clip(low, high)
        unit = np.where(binary, high - low, 2 * np.nanstd(tamed, axis=0))
        return cls(binary, low, high, np.nanmean(tamed, axis=0).clip(low, high), np.where(unit > 0, unit, 1))

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Centred and scaled. Outliers are pulled in, and what is missing counts as the mean."""
        return np.nan_to_num((values.clip(self.low, self.high) - self.mean) / self.unit)


def is_yes_or_no(values: np.ndarray) -> np.ndarray:
    """For each column, whether it holds only 1, 0 and NaN."""
    return (np.isin(values, (0, 1)) | np.isnan(values)).all(axis=0)


def shuffled(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each column in an order of its own."""
    return random.permuted(points, axis=0)


def without_subgroups(points: np.ndarray, binary: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Shuffled columns, of which the continuous ones keep their rank correlations.

    Height and weight go together in one smooth cloud, and that cloud would pass for clusters beside a plain shuffle.
    """
    reference = shuffled(points, random)
    if np.count_nonzero(~binary) > 1:
        scores = ndtri(rankdata(points[:, ~binary], axis=0) / (len(points) + 1))
        spreads, axes = np.linalg.eigh(np.cov(scores.T))
        draws = random.normal(size=scores.shape) @ (axes * np.sqrt(spreads.clip(0))).T
        ranks = draws.argsort(axis=0).argsort(axis=0)
        reference[:, ~binary] = np.take_along_axis(np.sort(points[:, ~binary], axis=0), ranks, axis=0)
    return reference
