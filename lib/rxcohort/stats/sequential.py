"""The binomial MaxSPRT with exact alpha spending, where each event has its own chance of being a target's.

Given those chances, the log-likelihood ratio rises with the number of events among targets. So a look signals at a
critical count, and the chance of a false signal follows from carrying the distribution of the count from look to look.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import expit, logit

#: A count lies within so many standard deviations of its mean, and so many events more, but for a chance under 1e-15.
_DEVIATIONS, _MARGIN = 10, 20
#: Over that range, the characteristic function of a count vanishes beyond this many frequencies.
_FREQUENCIES = 64
_NEGLIGIBLE, _ROUNDING = 1e-15, 1e-12


class Events(NamedTuple):
    """Events, grouped by their chance of being a target's if the drugs do not differ. No chance is 0 or 1."""

    chances: np.ndarray
    counts: np.ndarray

    @classmethod
    def of_all(cls, parts: Sequence["Events"]) -> "Events":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    @property
    def expected(self) -> float:
        """The mean number among targets."""
        return float(self.chances @ self.counts)

    @property
    def variance(self) -> float:
        return float((self.chances * (1 - self.chances)) @ self.counts)

    @property
    def effective(self) -> int:
        """The number of events with even chances that would tell as much."""
        return round(4 * self.variance)

    def under(self, log_ratio: float) -> "Events":
        """The same events, with the chances that they have under a hazard ratio."""
        return self._replace(chances=expit(logit(self.chances) + log_ratio)) if log_ratio else self

    def log_ratio(self, targets: int) -> float:
        """The likeliest log hazard ratio if so many events are among targets; NaN if none or all are."""
        if not 0 < targets < self.total:
            return np.nan
        return scipy.optimize.brentq(lambda log_ratio: self.under(log_ratio).expected - targets, -50, 50)

    def llr(self, targets: int) -> float:
        """The log-likelihood ratio of the likeliest hazard ratio of 1 or more, against 1."""
        if targets <= self.expected + _ROUNDING:
            return 0.0
        if targets == self.total:
            return float(-np.log(self.chances) @ self.counts)
        log_ratio = self.log_ratio(targets)
        return float(targets * log_ratio - np.log1p(self.chances * np.expm1(log_ratio)) @ self.counts)


class Counts(NamedTuple):
    """The chance of each number of events among targets, from `least` on. Series that have signalled are left out."""

    least: int
    chances: np.ndarray

    @classmethod
    def of(cls, events: Events) -> "Counts":
        """The Poisson binomial distribution, by inverting its characteristic function."""
        reach = int(_DEVIATIONS * np.sqrt(events.variance)) + _MARGIN
        least, most = max(int(events.expected) - reach, 0), min(int(events.expected) + reach, events.total)
        size = most - least + 1
        turns = np.expm1(-2j * np.pi * np.arange(min(size // 2 + 1, _FREQUENCIES)) / size)
        function = ((1 + np.outer(turns, events.chances)) ** events.counts).prod(axis=1)
        return cls(least, np.roll(np.fft.irfft(function, size), -least).clip(0))

    def plus(self, events: Events) -> "Counts":
        more = Counts.of(events)
        chances = np.convolve(self.chances, more.chances)
        kept = np.flatnonzero(chances >= min(_NEGLIGIBLE, chances.max()))
        return Counts(self.least + more.least + int(kept[0]), chances[kept[0] : kept[-1] + 1])

    def below(self, count: int) -> "Counts":
        kept = self.chances[: max(count - self.least, 0)]
        return Counts(self.least, kept if len(kept) else np.zeros(1))

    def reaching(self, count: int) -> float:
        return float(self.chances[max(count - self.least, 0) :].sum())


class Series:
    """The count of a series that has not signalled, where the log hazard ratio is one of several, by their `shares`.

    With no effect that ratio is the systematic error, which stays the same from look to look.
    """

    def __init__(self, log_ratios: Iterable[float] = (0,), shares: Iterable[float] = (1,)) -> None:
        self._log_ratios = [*log_ratios]
        self._counts = [Counts(0, np.array([share], float)) for share in shares]
        self._total, self._expected = 0, 0.0

    def add(self, events: Events) -> None:
        """Go on to the next look, which has these further events."""
        self._counts = [each.plus(events.under(at)) for each, at in zip(self._counts, self._log_ratios, strict=True)]
        self._total, self._expected = self._total + events.total, self._expected + events.expected

    def critical_count(self, alpha: float) -> int | None:
        """The least count above the expected one that is reached with a chance of at most `alpha`, if there is one."""
        low, high = int(self._expected + _ROUNDING) + 1, self._total + 1
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if self._reaching(middle) <= alpha + _ROUNDING else (middle + 1, high)
        return low if low <= self._total else None

    def stop_at(self, count: int | None) -> float:
        """Signal at this count or more, and return the chance that this look is the first to signal."""
        if count is None:
            return 0.0
        chance, self._counts = self._reaching(count), [each.below(count) for each in self._counts]
        return chance

    def _reaching(self, count: int) -> float:
        return sum(each.reaching(count) for each in self._counts)


class Spending(NamedTuple):
    """How much of its alpha a test may have spent, by the number of effective events."""

    planned_events: int
    alpha: float
    power: float

    def allowed(self, events: int) -> float:
        return self.alpha * min(events / self.planned_events, 1) ** self.power
