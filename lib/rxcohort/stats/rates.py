"""95% intervals for event rates, in events per unit of the time given. Arguments broadcast; no time gives NaN."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, gammaincinv, ndtri

_TAIL = 0.025
_POWER = 0.8

Interval = tuple[np.ndarray, np.ndarray]


def rate_interval(events: ArrayLike, time: ArrayLike) -> Interval:
    """Garwood's exact Poisson interval."""
    events, time = _count(events), _time(time)
    return np.where(events == 0, 0, gammaincinv(events, _TAIL)) / time, gammaincinv(events + 1, 1 - _TAIL) / time


def rate_ratio_interval(events1: ArrayLike, time1: ArrayLike, events0: ArrayLike, time0: ArrayLike) -> Interval:
    """The exact interval for rate 1 over rate 0, given the total number of events."""
    events1, events0 = _count(events1), _count(events0)
    time_ratio = _time(time0) / _time(time1)
    with np.errstate(divide="ignore"):
        return time_ratio * _lowest_odds(events1, events0), time_ratio / _lowest_odds(events0, events1)


def rate_difference_interval(events1: ArrayLike, time1: ArrayLike, events0: ArrayLike, time0: ArrayLike) -> Interval:
    """Rate 1 less rate 0, from the two exact intervals (Zou and Donner's MOVER), so it holds with few or no events."""
    rate1, rate0 = _count(events1) / _time(time1), _count(events0) / _time(time0)
    (low1, high1), (low0, high0) = rate_interval(events1, time1), rate_interval(events0, time0)
    difference = rate1 - rate0
    return difference - np.hypot(rate1 - low1, high0 - rate0), difference + np.hypot(high1 - rate1, rate0 - low0)


def minimum_detectable_ratio(events: ArrayLike, target_share: ArrayLike) -> np.ndarray:
    """The least hazard ratio above 1 found with 80% power at a two-sided 5% (Schoenfeld); infinite without events."""
    share = np.asarray(target_share, dtype=np.float64)
    with np.errstate(divide="ignore", over="ignore"):
        return np.exp((ndtri(1 - _TAIL) + ndtri(_POWER)) / np.sqrt(_count(events) * share * (1 - share)))


def _lowest_odds(these: np.ndarray, others: np.ndarray) -> np.ndarray:
    share = np.where(these == 0, 0, betaincinv(these, others + 1, _TAIL))
    return share / (1 - share)


def _count(events: ArrayLike) -> np.ndarray:
    return np.asarray(events, dtype=np.float64)


def _time(time: ArrayLike) -> np.ndarray:
    time = np.asarray(time, dtype=np.float64)
    return np.where(time > 0, time, np.nan)
