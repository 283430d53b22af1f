"""The one rule for small counts: nothing that is shown is finer than a threshold of people.

A count under the threshold is a gap, which stands for 0 too. Every other count is rounded to a multiple of one step,
which is above the threshold. Sums and differences of shown counts are therefore multiples of that step, and none is
small. No count depends on what else is shown, so the rule holds across tables, studies and reports.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_UNITS = np.outer(10.0 ** np.arange(-12, 7), [1, 2, 3, 5]).ravel()
#: A count that is a share times a total carries a rounding error.
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class SmallCounts:
    threshold: int
    """The least count that may be shown: the setting `min_cell_count`. At 1, nothing is hidden or rounded."""

    @property
    def is_exact(self) -> bool:
        return self.threshold == 1

    @property
    def step(self) -> int:
        """A multiple of 5, a third or more above the threshold. With less, the sum of two gaps could tell both."""
        return 1 if self.is_exact else 5 * math.ceil(4 * self.threshold / 15)

    def is_small(self, counts: ArrayLike) -> np.ndarray:
        """Whether each count is above 0 and under the threshold."""
        sizes = _floats(counts)
        return (sizes > _TOLERANCE) & (sizes < self.threshold - _TOLERANCE) & (not self.is_exact)

    def rounded(self, counts: ArrayLike) -> np.ndarray:
        """Each count at the nearest multiple of `step`, or NaN if it is under the threshold."""
        sizes = _floats(counts)
        is_shown = (sizes >= self.threshold - _TOLERANCE) | self.is_exact
        return np.where(is_shown, np.floor(sizes / self.step + 0.5) * self.step, np.nan)

    def counts(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table of counts, `rounded`, as integers with nulls."""
        return pd.DataFrame(self.rounded(table), table.index, table.columns).astype("Int64")

    def unit(self, denominators: ArrayLike) -> np.ndarray:
        """What to round a count over each denominator to: the least of 1, 2, 3, 5, 10 and so on worth `threshold`.

        It is 0 if nothing is rounded, and NaN if the denominator is itself under the threshold.
        """
        fewest = np.maximum(self.rounded(denominators) - self.step // 2, self.threshold)
        worth = self.threshold / fewest
        units = _UNITS[np.searchsorted(_UNITS, np.nan_to_num(worth) * (1 - _TOLERANCE))]
        return np.where(np.isnan(worth), np.nan, units * (not self.is_exact))

    def breakpoints(self, total: int) -> np.ndarray:
        """The counts up to `total` at which a running count may be read off: those at which `rounded` steps up."""
        breakpoints = np.r_[self.threshold, np.arange(math.ceil(1.5 * self.step), total + 1, self.step)]
        return breakpoints[breakpoints <= total]

    def text(self, shown: float | None) -> str:
        """A `rounded` count as it is written."""
        return f"<{self.threshold}" if pd.isna(shown) else f"{shown:,.0f}"

    @property
    def note(self) -> str:
        """The rule, for the reader of a page."""
        gaps = f"<{self.threshold} stands for 0 to {self.threshold - 1}"
        return "Counts are exact." if self.is_exact else f"Counts are rounded to the nearest {self.step}; {gaps}."


EXACT = SmallCounts(1)


def nearest(values: ArrayLike, units: ArrayLike) -> np.ndarray:
    """Each value at the nearest multiple of its unit. A unit of 0 leaves it as it is."""
    return _multiples(_floats(values), _floats(units), np.rint)


def to_unit(values: ArrayLike, units: ArrayLike) -> np.ndarray:
    """Shares, means, rates or risks at the nearest multiple of their `SmallCounts.unit`, or NaN if under one unit."""
    values, units = _floats(values), _floats(units)
    return np.where(np.abs(values) >= units * (1 - _TOLERANCE), nearest(values, units), np.nan)


def share_to_unit(shares: ArrayLike, units: ArrayLike) -> np.ndarray:
    """As `to_unit`, but 1 for a share that lacks under one unit, since those without a trait are a count too."""
    shares, units = _floats(shares), _floats(units)
    return np.where((1 - shares < units * (1 - _TOLERANCE)) & (units < 1), 1, to_unit(shares, units))


def limits_to_unit(low: ArrayLike, high: ArrayLike, units: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """An interval widened to multiples of its unit, so that it holds the exact one."""
    return _multiples(_floats(low), _floats(units), np.floor), _multiples(_floats(high), _floats(units), np.ceil)


def _multiples(values: np.ndarray, units: np.ndarray, whole: np.ufunc) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(units == 0, values, whole(values / units) * units).round(12) + 0.0


def _floats(values: ArrayLike) -> np.ndarray:
    if isinstance(values, pd.Series | pd.DataFrame):
        return values.astype(float).to_numpy()
    return np.asarray(values, np.float64)
