"""Small worlds in each of which one thing makes a cohort study hard. They share no code with the simulator.

Everybody starts the drug `t` or `c`. Forty chronic conditions give claims and drugs, and the first four confound. The
outcome is `harm`, and `null01` to `null20` are negative controls. Codes other than those have meaningless names.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.worlds import Sample, timelines_of
from rxcohort.days import day_number

CONTROLS = [f"null{number:02d}" for number in range(1, 21)]
CONFOUNDERS = [f"condition{number}" for number in range(4)]
_CONDITIONS, _CODES_EACH = 40, 6
_COLUMNS = "person", "day", "kind", "code"
_FIRST_DAY, _DAYS = 16_071, 1_300
ICD10_DAY = day_number(pd.Timestamp("2015-10-01").date())


class Clinic:
    """A population under construction. A world adds to `choice` and `risk`, emits claims, and then calls `finish`."""

    def __init__(self, seed: int, people: int, coded: float = 1.0) -> None:
        """`coded` is the share of those with a confounder whose claims ever show it."""
        self.rng = rng = np.random.default_rng(seed)
        self.people, self.everybody, self._claims = people, np.arange(people), []
        self.age, self.index = rng.integers(30, 85, people), _FIRST_DAY + rng.integers(400, 800, people)
        self.end = np.minimum(self.index + 60 + rng.exponential(700, people).astype(int), _FIRST_DAY + _DAYS)
        prevalence = np.append([0.2, 0.15, 0.25, 0.1], np.geomspace(0.12, 0.02, _CONDITIONS - 4))
        self.has = rng.random((people, _CONDITIONS)) < prevalence * np.exp((self.age[:, None] - 57) / 80)
        confounders = self.has[:, :4]
        self.choice = -1.2 + confounders @ [1.2, 0.9, 0.6, -0.7] - (self.age - 57) / 60
        """The log odds of the target."""
        effects = np.column_stack([[0.9, 0.7, 0.5, -0.3], rng.normal(0.4, 0.35, (4, len(CONTROLS)))])
        self.risk = confounders @ effects + (self.age[:, None] - 57) / 50
        """[person, outcome]: the log hazard, up to a constant."""
        is_shown = self.has & (rng.random(self.has.shape) < np.where(np.arange(_CONDITIONS) < 4, coded, 1))
        for condition, who in enumerate(is_shown.T):
            self.chronic(np.flatnonzero(who), f"k{condition}", _CODES_EACH)
        routine = np.repeat(self.everybody, rng.poisson(8 * rng.gamma(3, 1 / 3, people)))
        self.emit(routine, rng.integers(_FIRST_DAY, self.end[routine]), "procedure", "routine", 150)
        stray = np.repeat(self.everybody, rng.poisson(1, people))
        self.emit(stray, rng.integers(_FIRST_DAY, self.end[stray]), "diagnosis", "stray", 600)

    def share(self, probability: float | np.ndarray) -> np.ndarray:
        return self.rng.random(self.people) < probability

    def emit(self, who: np.ndarray, days: np.ndarray, kind: str, stem: str, codes: int = 1, skew: float = 1) -> None:
        """A claim for each of `who`, under one of so many `codes`, whose frequencies fall off by the power `skew`."""
        shares = np.arange(1, codes + 1) ** -float(skew)
        names = np.array([f"{stem}_{number}" if codes > 1 else stem for number in range(codes)], object)
        chosen = names[self.rng.choice(codes, len(who), p=shares / shares.sum())]
        self._claims.append((who, days, np.full(len(who), kind, object), chosen))

    def chronic(self, who: np.ndarray, stem: str, codes: int, skew: float = 1, visits: float = 2) -> None:
        """A diagnosis before the index date and more at any time; and for some a test, and a drug."""
        rng = self.rng
        first = rng.integers(_FIRST_DAY, self.index[who])
        self.emit(who, first, "diagnosis", stem, codes, skew)
        again = np.repeat(np.arange(len(who)), rng.poisson(visits, len(who)))
        self.emit(who[again], rng.integers(first[again], self.end[who[again]]), "diagnosis", stem, codes, skew)
        for kind in "procedure", "drug":
            some = rng.random(len(who)) < 0.4
            self.emit(who[some], first[some] + rng.exponential(120, some.sum()).astype(int), kind, f"{stem}{kind}", 2)

    def treat(self) -> np.ndarray:
        self.treated = self.share(expit(self.choice))
        return self.treated

    def finish(self, ratio: float, stops: np.ndarray | None = None, change: tuple | None = None) -> Sample:
        """Draws the fills and outcomes. People refill until their day of `stops`.

        `change` is a day for each person, and the log of the factor by which each hazard rises from then on.
        """
        rng, treated = self.rng, self.treated if hasattr(self, "treated") else self.treat()
        stops = self.index + 30 + rng.exponential(600, self.people) if stops is None else stops
        fills = np.ceil((np.minimum(stops, self.end) - self.index) / 30).clip(1).astype(int)
        who = np.repeat(self.everybody, fills)
        days = self.index[who] + 30 * (np.arange(len(who)) - np.repeat(np.cumsum(fills) - fills, fills))
        for drug, is_own in ("t", treated[who]), ("c", ~treated[who]):
            self.emit(who[is_own], days[is_own], "drug", drug)
        hazards = 2e-4 * np.exp(self.risk) / np.exp(self.risk).mean(axis=0)
        untreated = hazards[:, 0].copy()
        hazards[treated, 0] *= ratio
        waits = rng.exponential(1 / hazards)
        if change:
            until = (change[0] - self.index)[:, None]
            waits = np.where(waits > until, until + (waits - until) / np.exp(change[1]), waits)
        for outcome, wait in zip(["harm", *CONTROLS], waits.T, strict=True):
            cases = np.flatnonzero(wait < _DAYS)
            self.emit(cases, self.index[cases] + 1 + wait[cases].astype(int), "diagnosis", outcome)
        events = pd.DataFrame(dict(zip(_COLUMNS, map(np.concatenate, zip(*self._claims, strict=True)), strict=True)))
        self.events = events[(events["day"] >= _FIRST_DAY) & (events["day"] <= self.end[events["person"]])]
        self.hidden = pd.DataFrame(self.has[:, :4], columns=CONFOUNDERS).assign(harm_hazard=untreated)
        return self.sample(ratio)

    def sample(self, ratio: float) -> Sample:
        persons = pd.DataFrame({"birth_year": 2015 - self.age, "sex": np.where(self.share(0.5), "F", "M")})
        coverage = pd.DataFrame({"start": _FIRST_DAY, "end": self.end})
        timelines, codes = timelines_of(persons, coverage, self.events.assign(days_supply=30))
        return Sample(timelines, codes, self.hidden.assign(person_id=self.everybody), pd.DataFrame(), {"harm": ratio})


def same_day_drug(seed: int, people: int) -> Sample:
    """40% of the targets, and no comparator, start a second drug on the index day. It alone quadruples the outcome."""
    clinic = Clinic(seed, people)
    takes = clinic.treat() & clinic.share(0.4)
    clinic.emit(np.flatnonzero(takes), clinic.index[takes], "drug", "partner")
    clinic.risk[takes, 0] += np.log(4)
    return clinic.finish(1)


def spread_disease(seed: int, people: int) -> Sample:
    """A disease of 12% of the targets and 4% of the comparators has a relative risk of 8, and 300 unrelated codes."""
    clinic = Clinic(seed, people)
    ill = clinic.share(np.where(clinic.treat(), 0.12, 0.04))
    clinic.chronic(np.flatnonzero(ill), "spread", 300, skew=0, visits=3)
    clinic.risk[ill, 0] += np.log(8)
    return clinic.finish(1)


def earlier_outcome(seed: int, people: int) -> Sample:
    """15% have had the outcome, which leads to the target and recurs. The target also doubles it."""
    clinic = Clinic(seed, people)
    had = clinic.share(0.15 * np.exp(clinic.risk[:, 0] / 2) / np.exp(clinic.risk[:, 0] / 2).mean())
    clinic.emit(np.flatnonzero(had), clinic.rng.integers(_FIRST_DAY, clinic.index[had]), "diagnosis", "harm")
    clinic.choice += 1.5 * had
    return clinic.finish(2)


def instruments(seed: int, people: int) -> Sample:
    """Ten more conditions steer the choice strongly, and have no bearing on any outcome."""
    clinic = Clinic(seed, people)
    clinic.choice += clinic.has[:, 4:14] @ np.tile([2.0, -2.0], 5)
    return clinic.finish(2)


def stopping_for_a_reason(seed: int, people: int) -> Sample:
    """A recorded turn for the worse triples the outcome and raises the controls. Mostly targets stop on it."""
    clinic = Clinic(seed, people)
    rng, worse = clinic.rng, clinic.index + 1 + clinic.rng.exponential(500, people).astype(int)
    clinic.emit(clinic.everybody, worse, "diagnosis", "worse", 3)
    stops = clinic.index + 30 + rng.exponential(900, people)
    stops = np.where(clinic.share(np.where(clinic.treat(), 0.7, 0.1)), np.minimum(stops, worse), stops)
    return clinic.finish(1, stops, (worse, np.append(np.log(3), rng.normal(0.5, 0.4, len(CONTROLS)))))


def early_symptoms(seed: int, people: int) -> Sample:
    """Symptoms of the coming outcome, under 20 codes in the last month, lead to the target. Older ones mean nothing."""
    clinic = Clinic(seed, people)
    early, idle = clinic.share(0.06), np.flatnonzero(clinic.share(0.2))
    who = np.repeat(np.flatnonzero(early), 1 + clinic.rng.poisson(1, early.sum()))
    clinic.emit(who, clinic.index[who] - clinic.rng.integers(0, 25, len(who)), "diagnosis", "symptom", 20)
    clinic.emit(idle, clinic.rng.integers(_FIRST_DAY, clinic.index[idle] - 40), "diagnosis", "symptom", 20)
    clinic.choice += 1.5 * early
    clinic.risk[early, 0] += np.log(8)
    return clinic.finish(1)


def late_reason(seed: int, people: int) -> Sample:
    """A reason for the target raises every outcome somewhat. It is coded only after the start in half of them."""
    clinic = Clinic(seed, people)
    ill = clinic.share(0.2)
    who = np.flatnonzero(ill)
    clinic.emit(who, clinic.index[who] + clinic.rng.integers(-180, 180, len(who)), "diagnosis", "reason")
    clinic.choice += 1.5 * ill
    clinic.risk += np.outer(ill, clinic.rng.normal(0.5, 0.35, len(CONTROLS) + 1))
    return clinic.finish(1)


def icd_revision(seed: int, people: int) -> Sample:
    """Every diagnosis but the outcomes changes its code in October 2015, while the target is gaining ground."""
    clinic = Clinic(seed, people)
    clinic.choice += (clinic.index - ICD10_DAY) / 200
    clinic.finish(2)
    events = clinic.events
    changes = (events["kind"] == "diagnosis") & (events["day"] >= ICD10_DAY) & events["code"].str.contains("_")
    clinic.events = events.assign(code=events["code"].mask(changes, "new" + events["code"]))
    return clinic.sample(2)


def poorly_coded(seed: int, people: int) -> Sample:
    """The claims show a confounder in only half of those who have it."""
    return Clinic(seed, people, coded=0.5).finish(2)


def controls_coded_worse(seed: int, people: int) -> Sample:
    """Breaks the bias analysis: the outcome's confounders are all recorded, and the controls' mostly are not."""
    clinic = Clinic(seed, people, coded=0.5)
    known = clinic.share(0.25)
    clinic.chronic(np.flatnonzero(known), "known", _CODES_EACH)
    clinic.choice += 1.2 * known
    clinic.risk[:, 0] = 1.2 * known
    return clinic.finish(2)


def frailty(seed: int, people: int) -> Sample:
    """A graded frailty, seen only in how many of 80 codes a person collects, keeps people from the target."""
    clinic = Clinic(seed, people)
    frail = clinic.rng.normal(size=people)
    who = np.repeat(clinic.everybody, clinic.rng.poisson(3 * np.exp(0.9 * frail)))
    clinic.emit(who, clinic.rng.integers(_FIRST_DAY, clinic.index[who]), "diagnosis", "frail", 80, skew=0.5)
    clinic.choice -= 0.6 * frail
    clinic.risk += np.outer(frail, np.append(0.5, clinic.rng.normal(0.3, 0.2, len(CONTROLS))))
    return clinic.finish(1)
