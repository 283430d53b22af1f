"""The chance that an event is a target's, given who could have had it in the case's place."""

from typing import NamedTuple

import numpy as np


class AtRisk(NamedTuple):
    """One entry a person. Days count from the index day, and follow-up includes its first and its last."""

    pools: np.ndarray
    """People are compared only within their pool, which is a number from 0."""
    treated: np.ndarray
    index_days: np.ndarray
    first_days: np.ndarray
    last_days: np.ndarray

    def at(self, people: np.ndarray) -> "AtRisk":
        return AtRisk(*(column[people] for column in self))


def target_chances(people: AtRisk, cases: np.ndarray, period_ends: np.ndarray) -> np.ndarray:
    """The share of targets in the risk set of each of the `cases`, who have their event on their last day.

    The risk set is those of the case's pool who are at risk as many days after their own index day, and for whom that
    day is in the same calendar period. `period_ends` are the last days of the periods, in order.
    """
    chances, edges = np.empty(len(cases)), np.concatenate([[-(2**31)], period_ends, [2**31]])
    periods = np.searchsorted(period_ends, people.index_days[cases] + people.last_days[cases])
    for period in np.unique(periods):
        within = people._replace(
            first_days=np.maximum(people.first_days, edges[period] + 1 - people.index_days),
            last_days=np.minimum(people.last_days, edges[period + 1] - people.index_days),
        )
        is_at_risk, own = within.first_days <= within.last_days, people.at(cases[periods == period])
        comparators, targets = (
            _count(within.at(np.flatnonzero(is_at_risk & (people.treated == arm))), own) for arm in (False, True)
        )
        chances[periods == period] = targets / (targets + comparators)
    return chances


def _count(people: AtRisk, cases: AtRisk) -> np.ndarray:
    """How many of `people` are in each case's pool and at risk on the case's last day."""

    def keys(pools: np.ndarray, days: np.ndarray) -> np.ndarray:
        return (pools.astype(np.int64) << 32) + days

    events = keys(cases.pools, cases.last_days)
    entries, exits = (np.sort(keys(people.pools, days)) for days in (people.first_days, people.last_days))
    return np.searchsorted(entries, events, "right") - np.searchsorted(exits, events, "left")
