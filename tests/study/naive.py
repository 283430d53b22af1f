"""Estimates worked out person by person and day by day, and the same people as a `Cohort`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.optimize import brentq

from rxcohort.cohorts.censoring_weights import INTERVAL
from rxcohort.cohorts.follow_up import END_REASONS
from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.study.chunks import Cohort

METHODS = ["crude", "embedding_caliper"]
_NUDGE = 1e-30


def as_cohort(people, first_day=1):
    """`people` has `treated`, `days` and a list of `onsets` of outcome 0. It may have the other columns used here."""
    ids = np.arange(len(people))
    usual = {"set": ids, "weight": 1.0, "dies": False, "chunk": 0, "propensity": 0.5}
    people = people.assign(**{name: value for name, value in usual.items() if name not in people})
    columns = {name: people[name] for name in ("treated", "chunk", "propensity")} | {
        "person_id": ids,
        "sets": list(np.column_stack([ids, people["set"]])),
        "weights": list(np.column_stack([np.ones(len(ids)), people["weight"]])),
        "as_treated_days": people["days"].astype(np.int32),
        "as_treated_end": np.where(people["dies"], *map(END_REASONS.index, ("death", "stopped"))).astype(np.int8),
        "outcomes": pa.array([[0] * len(each) for each in people["onsets"]], pa.list_(pa.int32())),
        "onsets": pa.array(people["onsets"], pa.list_(pa.int32())),
    }
    pauses = [[day for pause in each for day in (0, *pause)] for each in people.get("pauses", [[]] * len(ids))]
    columns["pauses"] = pa.array(pauses, pa.list_(pa.int32()))
    columns |= {name: list(people[name]) for name in ("staying", "strata") if name in people}
    return Cohort(LocalRows(pa.table(columns)), METHODS, first_day)


class Days(NamedTuple):
    """Arrays [person, day]. The weight is 0 on a day that is not at risk."""

    weight: np.ndarray
    event: np.ndarray
    death: np.ndarray
    treated: np.ndarray
    sets: np.ndarray

    @classmethod
    def of(cls, people, analysis):
        (first, last), shape = analysis.period, (len(people), people["days"].max() + 1)
        weight, event, death = np.zeros(shape), np.zeros(shape, bool), np.zeros(shape, bool)
        for row, person in enumerate(people.itertuples()):
            end = min(person.days, last, *([] if analysis.is_recurrent else person.onsets))
            staying = getattr(person, "staying", [1])
            paused = {day for onset, until in getattr(person, "pauses", []) for day in range(onset + 1, until + 1)}
            for day in sorted({*range(first, end + 1)} - paused):
                weight[row, day] = person.weight * staying[min(max(day - 1, 0) // INTERVAL, len(staying) - 1)]
                event[row, day] = day in person.onsets
                death[row, day] = person.dies and day == person.days and not event[row, day]
        return cls(weight, event, death, people["treated"].to_numpy(), people["set"].to_numpy())

    def scores(self, log_ratio):
        """Each event day's term of Efron's score, in which tied events share their mean weight."""
        terms = []
        for weight, event in zip(*(each[:, self.event.any(axis=0)].T for each in self[:2]), strict=True):
            risks = weight * np.exp(log_ratio * self.treated)
            left = risks * (1 - np.outer(np.arange(event.sum()) / event.sum(), event))
            terms.append(
                weight[event] @ self.treated[event] - weight[event].sum() * np.mean(left @ self.treated / left.sum(1))
            )
        return np.array(terms)

    def informations(self, log_ratio):
        return -self.scores(log_ratio + _NUDGE * 1j).imag / _NUDGE

    def log_ratio(self):
        """The estimate and its variance; None if the likelihood has no maximum."""
        if not self.scores(-25).sum() > 1e-6 or not self.scores(25).sum() < -1e-6:
            return None
        found = brentq(lambda each: self.scores(each).sum(), -25, 25)
        return found, self.variance(lambda days: days.scores(found).sum()) / self.informations(found).sum() ** 2

    def risk(self, treated, last_day):
        risk, survival = 0, 1
        for weight, event, death in zip(
            *(each[self.treated == treated].T[: last_day + 1] for each in self[:3]), strict=True
        ):
            if event.any() or death.any():
                risk += survival * (weight @ event) / weight.sum()
                survival *= 1 - weight @ (event | death) / weight.sum()
        return risk

    def variance(self, statistic):
        """The infinitesimal jackknife over sets. An imaginary nudge of a set's weights gives an exact derivative."""
        nudges = 1 + _NUDGE * 1j * (np.unique(self.sets)[:, None] == self.sets)
        return sum((np.imag(statistic(self._replace(weight=self.weight * n[:, None]))) / _NUDGE) ** 2 for n in nudges)
