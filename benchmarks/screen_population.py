"""Draws the people of a world for screens, with their claims. Days count from the first day of the data."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.screen_catalogue import ROUTINE_PROCEDURES, TRAITS, Catalogue, Disease, DrugClass

DAYS = 7 * 365
_NEVER = 30_000
_DECLINE = 2.5


class Effect(NamedTuple):
    """A drug multiplies the rate of episodes of some leaves, from the day after a start until the supply runs out."""

    drug: int
    disease: Disease
    leaves: np.ndarray
    ratio: float
    stops: float
    """The chance that an episode, whatever its cause, ends the refills."""


class Courses(NamedTuple):
    """Runs of fills, of which one falls due every `interval` days."""

    who: np.ndarray
    start: np.ndarray
    fills: np.ndarray
    supply: np.ndarray
    interval: np.ndarray

    @property
    def end(self) -> np.ndarray:
        return self.start + (self.fills - 1) * self.interval + self.supply - 1

    def where(self, chosen: np.ndarray) -> "Courses":
        return Courses(*(column[chosen] for column in self))

    def covering(self, who: np.ndarray, days: np.ndarray) -> np.ndarray:
        """For each day of a person, the position of a course that began before it and still runs, or -1."""
        if not len(self.who):
            return np.full(len(who), -1)
        order = np.argsort(self.who * _NEVER + self.start)
        starts, ends = ((self.who * _NEVER + day)[order] for day in (self.start, self.end.clip(None, DAYS)))
        reach, keys = np.maximum.accumulate(ends), who * _NEVER + days
        longest = np.maximum.accumulate(np.where(ends == reach, np.arange(len(ends)), 0))
        last = np.searchsorted(starts, keys) - 1
        return np.where((last >= 0) & (keys <= reach[last]), order[longest[last]], -1)


class Population:
    """Causes are drawn before what they cause: conditions and their drugs, then illnesses and theirs, then outcomes.

    Nobody's frailty, traits or last months of decline are recorded, though all of them raise the rates of diagnoses.
    """

    def __init__(self, catalogue: Catalogue, effects: Sequence[Effect], rng: np.random.Generator, people: int) -> None:
        self.catalogue, self.shape, self.rng, self.people = catalogue, catalogue.shape, rng, people
        self._effects, self._claims, self._courses = effects, [], defaultdict(list)
        self._draw_people()
        self.onsets = [self._onsets(condition) for condition in catalogue.conditions]
        for at, condition in enumerate(catalogue.conditions):
            self._live_with(condition, at)
        for early in catalogue.early_symptoms:
            who, days = self._some(early.share, *self._episodes(early.outcome))
            days = days - 7 - rng.gamma(2, 18, len(who)).astype(int)
            self._prescribe(early.mistaken_for.treatments[0], who, days, early.favoured)
            self._diagnose(early.mistaken_for, *self._some(0.6 * self.shape.coded, who, days))
            self._claim(*self._some(0.6 * self.shape.coded, who, days), early.symptom)
        for illness in catalogue.illnesses:
            who, days = self._episodes(illness, self.shape.coded)
            for drugs, share in zip(illness.treatments, (0.7, 0.15), strict=False):
                who, days = self._some(share, who, days)
                self._prescribe(drugs, who, days + (rng.random(len(who)) < 0.2))
                days = days + rng.integers(4, 21, len(who))
        for outcome in catalogue.outcomes:
            if not any(outcome is early.outcome for early in catalogue.early_symptoms):
                self._episodes(outcome)
        self._routine_care()
        for drug in range(catalogue.drugs):
            self._fill(drug)

    def events(self) -> pd.DataFrame:
        columns = map(np.concatenate, zip(*self._claims, strict=True))
        return pd.DataFrame(dict(zip(("person", "day", "code", "days_supply"), columns, strict=True)))

    def courses(self, drug: int) -> Courses:
        parts = self._courses[drug] or [Courses(*[np.zeros(0, int)] * 5)]
        if len(parts) != 1:
            parts[:] = [Courses(*map(np.concatenate, zip(*parts, strict=True)))]
        return parts[0]

    def _draw_people(self) -> None:
        rng, people, shape = self.rng, self.people, self.shape
        self.age = rng.normal(shape.age, 15, people).clip(18, 90).astype(int)
        self.is_female = rng.random(people) < 0.54
        self.frailty = rng.normal(size=people)
        log_care = shape.care_spread * (0.3 * self.frailty + 0.95 * rng.normal(size=people))
        self.care = np.exp(log_care) / np.exp(log_care).mean()
        others = [(self.age - shape.age) / 15, self.frailty, 2.0 * self.is_female - 1, log_care]
        self._traits = np.vstack([rng.normal(size=(TRAITS, people)), *others]).astype(np.float32)
        self.enter = np.where(rng.random(people) < 0.45, 0, rng.integers(0, DAYS - 500, people))
        self.leave = np.minimum(self.enter + 90 + rng.gamma(2, shape.years * 365 / 1.8, people), DAYS).astype(int)
        declines = rng.random(people) < 0.03 * np.exp(0.6 * (self.frailty + (self.age - 55) / 15))
        self._decline = np.where(declines, self.leave - rng.integers(60, 500, people), _NEVER)
        self._years = ((self.leave - self.enter + 1) / 365).astype(np.float32)

    def _proneness(self, slopes: np.ndarray) -> np.ndarray:
        relative = np.exp(slopes.astype(np.float32) @ self._traits)
        return relative / relative.mean()

    def _onsets(self, condition: Disease) -> np.ndarray:
        slopes = condition.slopes * np.append(np.ones(TRAITS + 3), 0.4)
        has = self.rng.random(self.people) < -np.expm1(-condition.frequency * self._proneness(slopes))
        earliest = -3000 if not condition.treatments else -900
        days = self.enter + self.rng.integers(earliest, DAYS, self.people)
        return np.where(has & (days <= self.leave), days, _NEVER).astype(np.int16)

    def _live_with(self, condition: Disease, at: int) -> None:
        """The visits, tests and drugs of one chronic condition."""
        rng, shape = self.rng, self.shape
        who = np.flatnonzero(self.onsets[at] < _NEVER)
        seen = self.onsets[at][who] + rng.exponential(30 / self.care[who]).astype(int)
        start = seen + np.where(rng.random(len(who)) < 0.5, 0, rng.exponential(120, len(who))).astype(int)
        is_late = rng.random(len(who)) > shape.coded
        coded = np.where(is_late, start + 1 + rng.exponential(90, len(who)).astype(int), seen)
        is_recorded = rng.random(self.people) < condition.recorded
        visits = [(who, coded), self._some(0.7 * ~is_late, who, start)]
        visits.append(self._visits(who, coded, shape.visit_rate * self.care[who]))
        self._work_up(who, seen)
        who, start = self._some(0.8, who, start)
        for drugs in condition.treatments:
            courses = self._prescribe(drugs, who, start)
            # The next course may be a switch, or a return to the same drug.
            again, days = self._some(0.4, who, courses.end)
            self._prescribe(drugs, again, days + rng.exponential(100, len(again)).astype(int))
            worsens = 0.3 * np.exp(0.4 * self.frailty[who])
            who, start = self._some(worsens, who, start + 30 + rng.exponential(350, len(who)).astype(int))
            visits.append(self._some(shape.coded, who, start))
            self._work_up(who, start)
        who, days = map(np.concatenate, zip(*visits, strict=True))
        self._diagnose(condition, who[is_recorded[who]], days[is_recorded[who]])
        if condition.treatments:
            test = len(self.catalogue.leaves) + self.catalogue.drugs + ROUTINE_PROCEDURES + at
            self._claim(*self._some(0.25, who, days), test)

    def _work_up(self, who: np.ndarray, days: np.ndarray) -> None:
        """Being looked at closely brings unrelated diagnoses to light, before treatment and after."""
        rng, outcomes = self.rng, self.catalogue.outcomes
        at = np.repeat(np.arange(len(who)), rng.poisson(0.3 * self.shape.coded * self.care[who]))
        leaves = np.concatenate([outcome.leaves for outcome in outcomes])
        rates = np.concatenate([outcome.frequency * outcome.shares for outcome in outcomes])
        delays = rng.laplace(0, 15, len(at)).astype(int) * (rng.random(len(at)) < 0.6)
        self._claim(who[at], days[at] + delays, rng.choice(leaves, len(at), p=rates / rates.sum()))

    def _prescribe(self, drugs: DrugClass, who: np.ndarray, days: np.ndarray, favoured: int | None = None) -> Courses:
        rng, count = self.rng, len(who)
        traits = np.vstack([self._traits[: TRAITS + 2, who], (days - DAYS / 2) / (DAYS / 2)])
        odds = drugs.popularity + traits.T @ drugs.slopes
        if drugs.channel:
            factor, position, strength = drugs.channel
            odds[:, position] += strength * (self.onsets[factor][who] <= days)
        if favoured is not None:
            odds[:, favoured] += 1.5
        chosen = (odds + rng.gumbel(size=odds.shape)).argmax(axis=1)
        if drugs.supply:
            supply = np.full(count, drugs.supply)
            fills = rng.geometric(0.85, count)
        else:
            supply = np.where(rng.random(count) < self.shape.long_supply, 90, 30)
            length = drugs.persistence[chosen] * rng.lognormal(-0.15 * self.frailty[who], 1.2)
            gives_up = (rng.random(count) < 0.5) & (self._decline[who] > days)
            length = np.where(gives_up, np.minimum(length, self._decline[who] + 30 - days), length)
            fills = np.where(rng.random(count) < 0.15, 1, np.ceil(length.clip(1, 2 * DAYS) / supply)).astype(int)
        courses = Courses(who, days, fills, supply, (supply * rng.uniform(1, 1.25, count)).astype(int))
        for position, drug in enumerate(drugs.drugs):
            self._courses[drug].append(courses.where(chosen == position))
        if drugs.companion:
            companion, partners = drugs.companion
            added = courses.where(rng.random(count) < np.where(np.isin(drugs.drugs[chosen], partners), 0.55, 0.03))
            delays = rng.integers(1, 2 * added.supply) * (rng.random(len(added.who)) < 0.3)
            fills = np.ceil(added.fills * rng.uniform(0.3, 1.2, len(delays))).astype(int)
            self._courses[companion].append(added._replace(start=added.start + delays, fills=fills))
        return courses

    def _episodes(self, disease: Disease, coded: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Draws and codes the episodes of a disease, under the effects of drugs. Returns their people and days."""
        rng = self.rng
        # One in twenty is lastingly prone to the disease, so it recurs.
        peak = self._proneness(disease.slopes) * (1 + np.float32(7) * (rng.random(self.people, np.float32) < 0.05))
        steps = [(self.onsets[cause], factor) for cause, factor in disease.causes.items()]
        steps.append((self._decline, _DECLINE))
        for onsets, factor in steps:
            peak *= 1 + np.float32(factor - 1) * (onsets < _NEVER)
        expected = peak * self._years * np.float32(disease.frequency / peak.mean())
        ageing = max(disease.slopes[TRAITS], 0) / 15 + 0.02

        def draw(people: np.ndarray, times: float) -> np.ndarray:
            """Rows of person, day and leaf: a Poisson process at each person's highest rate, thinned to the day's."""
            total = np.cumsum(expected[people], dtype=float)
            mass = total[-1] if len(people) else 0
            who = people[np.searchsorted(total, np.sort(rng.uniform(0, mass, rng.poisson(1.3 * times * mass))))]
            days = rng.integers(self.enter[who], self.leave[who] + 1)
            chance = np.exp(ageing * (days - self.enter[who] - DAYS) / 365)
            for onsets, factor in steps:
                chance /= np.where((days < onsets[who]) & (onsets[who] < _NEVER), factor, 1)
            rows = np.column_stack([who, days, rng.choice(disease.leaves, len(who), p=disease.shares)])
            return rows[rng.random(len(who)) < chance]

        rows = draw(np.arange(self.people), 1)
        for effect in (effect for effect in self._effects if effect.disease is disease):
            users = np.unique(self.courses(effect.drug).who)
            rows = self._under(effect, rows, draw(users, max(effect.ratio - 1, 0)))
        shown = rows[rng.random(len(rows)) < coded]
        later = np.repeat(shown, rng.poisson(0.7 * self.shape.coded * np.sqrt(self.care[shown[:, 0]])), axis=0)
        later[:, 1] += 1 + rng.exponential(20, len(later)).astype(int)
        self._claim(*np.vstack([shown, later]).T)
        return rows[:, 0], rows[:, 1]

    def _under(self, effect: Effect, episodes: np.ndarray, excess: np.ndarray) -> np.ndarray:
        """The episodes that happen, given those without the drug and those that it would add if always taken."""
        rows, courses = np.vstack([episodes, excess]), self.courses(effect.drug)
        who, days, leaves = rows.T
        is_affected, course = np.isin(leaves, effect.leaves), courses.covering(who, days)
        stops = is_affected & (course >= 0) & (self.rng.random(len(rows)) < effect.stops)
        at = course[stops]
        np.minimum.at(courses.fills, at, (days[stops] - courses.start[at]) // courses.interval[at] + 1)
        is_affected &= courses.covering(who, days) >= 0
        is_prevented = is_affected & (self.rng.random(len(rows)) > effect.ratio)
        return rows[np.where(np.arange(len(rows)) < len(episodes), ~is_prevented, is_affected)]

    def _routine_care(self) -> None:
        who, days = self._visits(np.arange(self.people), self.enter, self.shape.procedure_rate * self.care)
        shares = 1 / np.arange(2, ROUTINE_PROCEDURES + 2)
        codes = self.rng.choice(ROUTINE_PROCEDURES, len(who), p=shares / shares.sum())
        self._claim(who, days, len(self.catalogue.leaves) + self.catalogue.drugs + codes)

    def _fill(self, drug: int) -> None:
        courses = self.courses(drug)
        fills = np.minimum(courses.fills, (self.leave[courses.who] - courses.start) // courses.interval + 2).clip(0)
        each = courses.where(np.repeat(np.arange(len(fills)), fills))
        number = np.arange(len(each.who)) - np.repeat(np.cumsum(fills) - fills, fills)
        early = self.rng.integers(0, 3, len(number)) * (number > 0)
        days = each.start + number * each.interval - early
        self._claim(each.who, days, len(self.catalogue.leaves) + drug, each.supply)

    def _visits(self, who: np.ndarray, since: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        since = np.maximum(since, self.enter[who])
        at = np.repeat(np.arange(len(who)), self.rng.poisson(rates * (self.leave[who] - since).clip(0) / 365))
        return who[at], self.rng.integers(since[at], self.leave[who[at]] + 1)

    def _some(self, share: float | np.ndarray, who: np.ndarray, days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chosen = self.rng.random(len(who)) < share
        return who[chosen], days[chosen]

    def _diagnose(self, disease: Disease, who: np.ndarray, days: np.ndarray) -> None:
        """A person's condition mostly keeps one of its codes."""
        usual = self.rng.random(self.people)[who]
        lots = np.where(self.rng.random(len(who)) < 0.7, usual, self.rng.random(len(who)))
        self._claim(who, days, disease.leaves[np.searchsorted(np.cumsum(disease.shares)[:-1], lots)])

    def _claim(self, who: np.ndarray, days: np.ndarray, codes: np.ndarray | int, supply: np.ndarray | int = 0) -> None:
        is_covered = (days >= self.enter[who]) & (days <= self.leave[who])
        columns = zip(np.broadcast_arrays(who, days, codes, supply), (np.int32, *[np.int16] * 3), strict=True)
        self._claims.append([column[is_covered].astype(type_) for column, type_ in columns])
