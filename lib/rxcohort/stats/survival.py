"""Cox regression and Kaplan-Meier curves for two arms (0 comparator, 1 target), from totals by day.

A person is at risk up to and including the day of exit. Everything is linear in the rows, so a person whose weight
changes, or who has several events, is several rows, some of them with negative weights.
"""

from enum import IntEnum
from typing import NamedTuple

import numba
import numpy as np
from scipy.special import ndtri

_MOST_STEPS, _LAST_STEP = 200, 1e-12


class Exit(IntEnum):
    """How follow-up ends."""

    CENSORED = 0
    EVENT = 1
    DEATH = 2


_EXITS = len(Exit)


class RiskTable(NamedTuple):
    """Totals `[arm, day]` over the people whose follow-up ends on each of `days`. Tables add up by day."""

    days: np.ndarray
    exits: np.ndarray
    events: np.ndarray
    exit_weight: np.ndarray
    event_weight: np.ndarray
    death_weight: np.ndarray

    @classmethod
    def of(cls, days: np.ndarray, sums: np.ndarray) -> "RiskTable":
        """From `sums[total, arm, day]`."""
        sums = np.ascontiguousarray(sums)
        return cls(days.astype(np.int64, copy=False), *sums[:2].astype(np.int64), *sums[2:])

    @property
    def at_risk(self) -> np.ndarray:
        """The weight that is at risk, [arm, day]."""
        return np.where(_still_at_risk(self.exits) > 0, _still_at_risk(self.exit_weight), 0)  # Rounding leaves traces.


class Influence(NamedTuple):
    """How far each unit of a person's weight moves an estimate. Robust variances are made of its sums by cluster."""

    steps: np.ndarray
    residuals: np.ndarray
    """[arm, `Exit`, how many of `steps` the person's follow-up reaches]"""

    def variance(
        self, days: np.ndarray, exits: np.ndarray, arm: np.ndarray, weight: np.ndarray, clusters: np.ndarray
    ) -> float:
        """The part of the variance that whole `clusters`, numbered from 0, bring."""
        return _clustered_squares(self.residuals, self.steps, days, exits, arm, weight, clusters)


class Estimate(NamedTuple):
    value: float
    influence: Influence


class CoxFit(NamedTuple):
    """A log hazard ratio, target over comparator, whose model-based variance is 1 / `information`."""

    log_ratio: Estimate
    information: float
    trend: Estimate
    """The score for a log ratio that moves with the share of all events so far. It is 0 if hazards are proportional."""


class Curve(NamedTuple):
    """One entry an event day. `at_risk` and `events` count people, whatever their weights."""

    days: np.ndarray
    at_risk: np.ndarray
    events: np.ndarray
    survival: np.ndarray
    low: np.ndarray
    high: np.ndarray


@numba.njit(cache=True, nogil=True)
def total_by_day(
    days: np.ndarray, exits: np.ndarray, arm: np.ndarray, weight: np.ndarray, people: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The days on which any row with a weight leaves, and the `[total, arm, day]` of a `RiskTable`."""
    is_used = np.zeros(days.max() + 1 if len(days) else 0, np.bool_)
    for row, day in enumerate(days):
        is_used[day] |= weight[row] != 0
    used, places = np.flatnonzero(is_used), is_used.cumsum() - 1
    sums = np.zeros((5, 2, len(used)))
    for row, day in enumerate(days):
        if weight[row] != 0:
            sums[0, arm[row], places[day]] += people[row]
            sums[2, arm[row], places[day]] += weight[row]
            if exits[row] == Exit.EVENT:
                sums[1, arm[row], places[day]] += people[row]
                sums[3, arm[row], places[day]] += weight[row]
            elif exits[row] == Exit.DEATH:
                sums[4, arm[row], places[day]] += weight[row]
    return used, sums


@numba.njit(cache=True, nogil=True)
def squared_event_weights(
    exits: np.ndarray, arm: np.ndarray, weight: np.ndarray, owners: np.ndarray, people: int
) -> np.ndarray:
    """For each arm, the sum over its people of the square of the weight of their events."""
    totals, squares = np.zeros(people), np.zeros(2)
    for row, owner in enumerate(owners):
        if exits[row] == Exit.EVENT:
            squares[arm[row]] += weight[row] * (weight[row] + 2 * totals[owner])
            totals[owner] += weight[row]
    return squares


@numba.njit(cache=True, nogil=True)
def _clustered_squares(
    residuals: np.ndarray,
    steps: np.ndarray,
    days: np.ndarray,
    exits: np.ndarray,
    arm: np.ndarray,
    weight: np.ndarray,
    clusters: np.ndarray,
) -> float:
    sums = np.zeros(clusters.max() + 1 if len(clusters) else 0)
    reached = np.zeros(days.max() + 2 if len(days) else 1, np.int32)
    for step in steps:
        reached[min(step, len(reached) - 1)] += 1
    for day in range(1, len(reached)):
        reached[day] += reached[day - 1]
    for row, day in enumerate(days):
        sums[clusters[row]] += weight[row] * residuals[arm[row], exits[row], reached[day]]
    return np.square(sums).sum()


def fit_cox(table: RiskTable) -> CoxFit | None:
    """Maximise the partial likelihood with Efron's ties, weighted as in R's survival.

    None when it has no maximum: each arm needs an event on a day when the other still has somebody at risk.
    """
    days, at_risk, event_weight, ties, has_maximum = _event_days(*table[1:5])
    if not has_maximum:
        return None
    log_ratio, information, trend, residuals = _solve_cox(at_risk, event_weight, ties)
    steps = table.days[days]
    of_ratio, of_trend = Influence(steps, residuals[0]), Influence(steps, residuals[1])
    return CoxFit(Estimate(log_ratio, of_ratio), information, Estimate(trend, of_trend))


@numba.njit(cache=True, nogil=True)
def _event_days(
    exits: np.ndarray, events: np.ndarray, exit_weight: np.ndarray, event_weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool]:
    """The days with events; the weights at risk and of events on them; their ties; and whether both arms inform."""
    days = np.flatnonzero(event_weight[0] + event_weight[1] > 0)
    at_risk, weights, ties = np.empty((2, len(days))), np.empty((2, len(days))), np.zeros(len(days), np.int64)
    for arm in range(2):
        people, later, counted_from = 0, 0.0, exit_weight.shape[1]
        for place in range(len(days) - 1, -1, -1):
            while counted_from > days[place]:
                counted_from -= 1
                people, later = people + exits[arm, counted_from], later + exit_weight[arm, counted_from]
            at_risk[arm, place], weights[arm, place] = later * (people > 0), event_weight[arm, days[place]]
            ties[place] += events[arm, days[place]]
    has_maximum = ((weights[0] > 0) & (at_risk[1] > 0)).any() and ((weights[1] > 0) & (at_risk[0] > 0)).any()
    return days, at_risk, weights, ties, has_maximum


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _solve_cox(
    at_risk: np.ndarray, event_weight: np.ndarray, ties: np.ndarray
) -> tuple[float, float, float, np.ndarray]:
    """The log ratio, its information, the score of a trend, and the `Influence.residuals` of the first and the last."""
    day_weight, log_ratio, low, high = event_weight[0] + event_weight[1], 0.0, -np.inf, np.inf
    for _ in range(_MOST_STEPS):
        means = _efron_means(at_risk, event_weight, ties, np.exp(log_ratio))
        scores, information = event_weight[1] - day_weight * means[0], day_weight * means[1]
        step = min(max(scores.sum() / information.sum(), -2.0), 2.0)
        if min(abs(step), high - low) < _LAST_STEP:
            break
        # Newton's step, unless it leaves the interval that is known to hold the root.
        low, high = (log_ratio, high) if step > 0 else (low, log_ratio)
        log_ratio = log_ratio + step if low < log_ratio + step < high else (low + high) / 2

    total_information, progress = information.sum(), (day_weight.cumsum() - day_weight / 2) / day_weight.sum()
    progress -= (progress * information).sum() / total_information
    residuals = np.zeros((2, 2, _EXITS, len(ties) + 1))
    for estimate in range(2):
        for arm in range(2):
            so_far = 0.0
            for day in range(len(ties)):
                factor = progress[day] if estimate else 1 / total_information
                survivor_cost, event_cost = day_weight[day] * means[2 + arm, day], day_weight[day] * means[4 + arm, day]
                so_far -= factor * survivor_cost
                residuals[estimate, arm, :, day + 1] = so_far
                residuals[estimate, arm, Exit.EVENT.value, day + 1] += factor * (
                    survivor_cost - event_cost + arm - means[0, day]
                )
    return log_ratio, total_information, (progress * scores).sum(), residuals


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _efron_means(at_risk: np.ndarray, event_weight: np.ndarray, ties: np.ndarray, ratio: float) -> np.ndarray:
    """Six means a day over Efron's steps, in each of which one more share of the day's events has left the risk set.

    They are the target arm's share of the hazard; its variance; and hazard x (arm - share) for a person of each
    arm who outlives the day, then for one who has the event. The loop keeps memory free of the number of events.
    """
    means = np.empty((6, len(ties)))
    for day in range(len(ties)):
        share = variance = survivor0 = survivor1 = event0 = event1 = 0.0
        for step in range(ties[day]):
            gone = step / ties[day]
            comparators = at_risk[0, day] - gone * event_weight[0, day]
            targets = ratio * (at_risk[1, day] - gone * event_weight[1, day])
            hazard = 1 / (comparators + targets)
            cost0, cost1 = -hazard * targets * hazard, ratio * hazard * comparators * hazard
            share += targets * hazard
            variance += targets * hazard * comparators * hazard
            survivor0, survivor1 = survivor0 + cost0, survivor1 + cost1
            event0, event1 = event0 + (1 - gone) * cost0, event1 + (1 - gone) * cost1
        for index, total in enumerate((share, variance, survivor0, survivor1, event0, event1)):
            means[index, day] = total / ties[day]
    return means


def kaplan_meier(table: RiskTable, arm: int, person: float = 1) -> Curve:
    """One arm's weighted survival curve, with pointwise 95% log-log Greenwood limits (NaN once it reaches zero).

    The limits count a weight of `person` as one person.
    """
    has_event = table.event_weight[arm] > 0
    at_risk, events = table.at_risk[arm, has_event], table.event_weight[arm, has_event]
    survivors = np.maximum(at_risk - events, 0)
    survival = np.cumprod(survivors / at_risk)
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = np.exp(ndtri(0.975) * np.sqrt(person * np.cumsum(events / at_risk / survivors)) / -np.log(survival))
    people = _still_at_risk(table.exits[arm])[has_event]
    low, high = survival**spread, survival ** (1 / spread)
    return Curve(table.days[has_event], people, table.events[arm, has_event], survival, low, high)


def risk_by(table: RiskTable, last_day: int) -> tuple[Estimate, Estimate, Estimate]:
    """The comparators' risk by a day with death competing (Aalen-Johansen), the targets', and targets less comparators.

    An arm's risk is NaN if nobody in it is followed until that day, unless all have had an event or died.
    """
    is_step = (table.days <= last_day) & (table.event_weight + table.death_weight > 0).any(axis=0)
    at_risk = np.where(table.at_risk > 0, table.at_risk, np.inf)[:, is_step]
    of_event, of_death = table.event_weight[:, is_step] / at_risk, table.death_weight[:, is_step] / at_risk
    staying = np.maximum(1 - of_event - of_death, 0)
    survival = np.cumprod(np.column_stack([np.ones(2), staying]), axis=1)
    gains = survival[:, :-1] * of_event
    risks = gains.sum(axis=1)
    # Whoever leaves on a day takes away a share of all the risk that comes after it.
    loss = np.divide(risks[:, None] - gains.cumsum(axis=1), staying, out=np.zeros_like(gains), where=staying > 1e-12)
    for_event, for_death = (survival[:, :-1] - loss) / at_risk, -loss / at_risk
    residuals = np.zeros((2, len(Exit), is_step.sum() + 2))
    residuals[:, :, 1:-1] = -np.cumsum(for_event * of_event + for_death * of_death, axis=1)[:, None]
    residuals[:, :, -1] = residuals[:, :, -2]
    residuals[:, Exit.EVENT, 1:-1] += for_event
    residuals[:, Exit.DEATH, 1:-1] += for_death
    risks[(table.exits[:, table.days >= last_day].sum(axis=1) == 0) & (survival[:, -1] > 1e-12)] = np.nan

    def contrast(factors: list[int], value: float) -> Estimate:
        steps = np.append(table.days[is_step], last_day + 1)
        return Estimate(value, Influence(steps, residuals * np.reshape(factors, (2, 1, 1))))

    return contrast([1, 0], risks[0]), contrast([0, 1], risks[1]), contrast([-1, 1], risks[1] - risks[0])


def _still_at_risk(exits: np.ndarray) -> np.ndarray:
    return np.cumsum(exits[..., ::-1], axis=-1)[..., ::-1]
