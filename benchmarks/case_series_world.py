"""Timelines with known effects, drawn day by day, in which each assumption of a case series can be broken.

A lasting trait that no claim records raises every outcome's rate and steers people to the target. Rates also rise
steeply with age and vary with the season, and treatment tends to come late in a person's coverage.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.timelines import Care, list_array
from rxcohort.cohorts.design import resolve_design
from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.cohorts.outcomes import Outcomes, resolve_outcomes
from rxcohort.cohorts.rows import Rows
from rxcohort.self_controlled.cases import find_cases
from rxcohort.settings.study import StudySettings

#: The data run for eight years from 2010.
FIRST_DAY, LAST_DAY = 14_610, 17_531
SUPPLY, GRACE = 30, 30


@dataclass(frozen=True)
class World:
    people: int = 10_000
    target_ratio: float = 2
    comparator_ratio: float = 1.25
    """The effects on `harm`. The drugs have none on the controls."""
    controls: int = 0
    daily_rate: float = 5e-6
    trait_ratio: float = 4
    pre_exposure_ratio: float = 1
    first_day_ratio: float = 1
    """For the 30 days before the target's first fill, and for the day of that fill."""
    recording_ratio: float = 1
    """How much likelier every outcome is to be recorded while on the target."""
    fatality: float = 0
    """The share of cases who die within 20 days."""
    erratic_months: float = 0
    """The SD of the log rate between calendar months."""

    @property
    def outcomes(self) -> list[str]:
        return ["harm", *(f"null{number:02}" for number in range(self.controls))]

    @property
    def codes(self) -> pd.DataFrame:
        names, kinds = ["c", "t", *self.outcomes], ["drug"] * 2 + ["diagnosis"] * len(self.outcomes)
        codes = pd.DataFrame({"kind": kinds, "system": "local", "code": names, "name": names})
        return codes.assign(code_id=codes.index, people=1, first_day=FIRST_DAY, last_day=LAST_DAY)

    @property
    def settings(self) -> StudySettings:
        controls = {name: name for name in self.outcomes[1:]}
        return StudySettings(target="t", comparator="c", outcomes={"harm": "harm"}, negative_controls=controls)

    @property
    def resolved_outcomes(self) -> Outcomes:
        return resolve_outcomes(self.settings, self.codes)

    def observe(self, timelines: Rows | pa.RecordBatch) -> tuple[Rows, Outcomes]:
        """The arguments of `estimate`."""
        timelines = timelines if isinstance(timelines, Rows) else LocalRows(timelines)
        design, outcomes = resolve_design(self.settings, self.codes), self.resolved_outcomes
        return find_cases(timelines, design, outcomes, (FIRST_DAY, LAST_DAY)), outcomes

    def timelines(self, seed: int) -> pa.RecordBatch:
        random, count = np.random.default_rng(seed), self.people
        born, has_trait = random.integers(1946, 1953, count), random.random(count) < 0.4
        start = FIRST_DAY + random.integers(0, 1200, count)
        end = np.minimum(start + random.integers(1100, 2600, count), LAST_DAY)

        # [arm, person]. A fifth of people also take the other drug, at any time.
        arm = random.random(count) < np.where(has_trait, 0.8, 0.3)
        is_own = np.array([~arm, arm])
        share = np.where(is_own, random.beta(6, 1.5, count), random.random(count))
        begins = (start + share * (end - start)).astype(int)
        fills = np.where(is_own | (random.random(count) < 0.2), random.integers(3, 20, (2, count)), 0)
        stops = np.where(fills, begins + fills * SUPPLY + GRACE, begins)
        drug, taker = (np.repeat(each, fills[fills > 0]) for each in np.nonzero(fills))
        nth = np.arange(len(drug)) - np.repeat(fills.cumsum() - fills.ravel(), fills.ravel())
        claims = [np.array([taker, begins[drug, taker] + SUPPLY * nth, drug])]

        months = random.normal(0, self.erratic_months, 100).clip(-2 * self.erratic_months, 2 * self.erratic_months)
        death = np.full(count, LAST_DAY + 1)
        for number in range(len(self.outcomes)):
            effects = (self.comparator_ratio, self.target_ratio) if number == 0 else (1, 1)
            # Thinning: days are proposed at a rate that none exceeds, and kept in proportion to their own rate.
            base = self.daily_rate * np.where(has_trait, self.trait_ratio, 1)
            ratios = [*effects, self.recording_ratio, max(self.pre_exposure_ratio, self.first_day_ratio)]
            most = _aging(end, born) * np.exp(0.3 + months.max()) * np.maximum(ratios, 1).prod()
            who = np.repeat(np.arange(count), random.poisson(base * most * (end - start + 1)))
            day = random.integers(start[who], end[who] + 1)
            on = (day > begins[:, who]) & (day <= stops[:, who])
            to_target = np.where(fills[1, who], begins[1, who] - day, -1)
            month = day.astype("datetime64[D]").astype("datetime64[M]").astype(int) - 480
            rate = _aging(day, born[who]) * np.exp(0.3 * np.cos(day * 2 * np.pi / 365.25) + months[month])
            rate *= effects[0] ** on[0] * (effects[1] * self.recording_ratio) ** on[1]
            rate *= np.select(
                [to_target == 0, np.isin(to_target, range(31))], [self.first_day_ratio, self.pre_exposure_ratio], 1
            )
            who, day = np.array([who, day])[:, random.random(len(who)) < rate / most[who]]
            # A diagnosis is coded again at the visits that follow it.
            claims += [np.array([who, day + later, np.full(len(who), 2 + number)]) for later in (0, 14, 90)]
            is_fatal = random.random(len(who)) < self.fatality
            np.minimum.at(death, who[is_fatal], day[is_fatal] + random.integers(0, 20, is_fatal.sum()))

        end = np.minimum(end, death)
        person, day, code = np.hstack(claims)
        keys = np.unique(((person << 32) + (day << 16) + code)[day <= end[person]])
        offsets, spells = np.searchsorted(keys >> 32, np.arange(count + 1)), np.arange(count + 1)
        day, code = ((keys >> shift & 0xFFFF).astype(np.int32) for shift in (16, 0))
        columns = {
            "person_id": np.arange(count),
            "birth_year": born.astype(np.int32),
            "sex": pa.repeat("U", count),
            "death_day": pa.array(death.astype(np.int32), mask=death > end),
            "spell_starts": list_array(spells, start.astype(np.int32)),
            "spell_ends": list_array(spells, end.astype(np.int32)),
            "days": list_array(offsets, day),
            "codes": list_array(offsets, code),
            "supplies": list_array(offsets, np.where(code < 2, SUPPLY, 0).astype(np.int16)),
            "care": list_array(offsets, np.full(len(code), Care.UNKNOWN, np.int16)),
        }
        return pa.RecordBatch.from_pydict(columns)


def _aging(days: np.ndarray, birth_years: np.ndarray) -> np.ndarray:
    """The rate rises by 35% a year at 65, and faster before that."""
    past = 1970 + days / 365.25 - birth_years - 65.5
    return 1.8 * np.exp(0.3 * past - 0.01 * past**2)
