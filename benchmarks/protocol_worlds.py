"""For each setting that protocols add, how often its 95% interval holds the truth in a world that needs it.

python -m benchmarks.protocol_worlds [--cohorts 40] [--outcomes 10] [world ...]
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.optimize import brentq
from scipy.special import expit, logit

from benchmarks.worlds import timelines_of
from rxcohort.settings.study import StudySettings
from rxcohort.study.in_memory import InMemoryStudy
from rxcohort.tables.effects import ESTIMATES, PERIOD_ESTIMATES, RISKS, STRATUM_ESTIMATES, SURVIVAL
from rxcohort.tables.table import Table

PEOPLE, INDEX_DAY, INDEX_YEAR, LAST_DAY, COVERED_DAYS = 2000, 15_000, 2011, 360, 500
DAYS = np.arange(LAST_DAY + 1)
#: The comparators' hazard on each day from the index date.
USUAL = 0.15 / LAST_DAY * (DAYS > 0)
PLAIN = {"target": "t*", "comparator": "c", "method": "overlap", "risk_window_days": LAST_DAY}


class Starters:
    """New users, half of whom are ill. The ill are likelier to take the target, and have their outcomes sooner.

    The hazards that a world sets hold for the ill and the well together, which is whom overlap weights describe.
    """

    def __init__(self, random: np.random.Generator, outcomes: int) -> None:
        self.random, self.draws = random, outcomes
        self.claims, self.outcomes, self.deaths = [], [], np.full(PEOPLE, COVERED_DAYS)
        self.is_ill, self.is_female = self.some(0.5), self.some(0.5)
        self.chances, self.illness_codes = np.where(self.is_ill, 0.7, 0.3), np.where(self.is_ill, "ill", "well")
        self.treated, self.ages = self.some(self.chances), np.full(PEOPLE, 60)
        self.refill_days, self.supply = 90, 90

    def some(self, chance: float | np.ndarray) -> np.ndarray:
        return self.random.random(PEOPLE) < chance

    def claim(self, code: str | np.ndarray, days: int | np.ndarray, who: np.ndarray, supply: int = 0) -> None:
        columns = np.broadcast_arrays(np.arange(PEOPLE), INDEX_DAY + days, code, supply)
        self.claims.append([column[who] for column in columns])

    def by_arm(self, ratio: float | np.ndarray) -> np.ndarray:
        """The hazards [person, day] under a ratio, which may vary by day or by [person, day]."""
        return USUAL * np.where(self.treated[:, None], ratio, 1)

    def new_outcomes(self, name: str = "harm") -> list[str]:
        self.outcomes += (codes := [f"{name}{number}" for number in range(self.draws)])
        return codes

    def harm(self, hazards: np.ndarray, name: str = "harm") -> None:
        risks = -np.expm1(-hazards.cumsum(axis=1))
        for code in self.new_outcomes(name):
            # Ranks are uniform over everybody, but most of the ill draw the lower of two, and the well the higher.
            pair = self.random.random((2, PEOPLE))
            ranks = np.where(self.some(0.6), np.where(self.is_ill, pair.min(axis=0), pair.max(axis=0)), pair[0])
            onsets = (risks < ranks[:, None]).sum(axis=1)
            self.claim(code, onsets, onsets <= np.minimum(self.deaths, LAST_DAY))

    def timelines(self) -> tuple[pa.RecordBatch, pd.DataFrame]:
        self.claim(self.illness_codes, -100, self.some(1))
        for day in self.refill_days * np.arange(5):
            self.claim(np.where(self.treated, "t1", "c"), day, day <= self.deaths, self.supply)
        columns = map(np.concatenate, zip(*self.claims, strict=True))
        events = pd.DataFrame(dict(zip(["person", "day", "code", "days_supply"], columns, strict=True)))
        events["kind"] = np.where(events["days_supply"], "drug", "diagnosis")
        persons = pd.DataFrame({"birth_year": INDEX_YEAR - self.ages, "sex": np.where(self.is_female, "F", "M")})
        ends = (INDEX_DAY + self.deaths).astype(np.int32)
        timelines, codes = timelines_of(persons, pd.DataFrame({"start": INDEX_DAY - 1000, "end": ends}), events)
        deaths = pa.array(ends, mask=self.deaths == COVERED_DAYS)
        return pa.record_batch(
            {name: timelines[name] for name in timelines.schema.names} | {"death_day": deaths}
        ), codes


#: Gives, for each outcome, an estimate and its limits.
Reader = Callable[[InMemoryStudy], np.ndarray]


def reader(table: Table, where: str, *columns: str, name: str = "harm") -> Reader:
    def read(study: InMemoryStudy) -> np.ndarray:
        rows = study.table(table).query(where)
        rows = rows[rows["outcome"].str.startswith(name)].drop_duplicates("outcome", keep="last")
        return rows[[*(columns or ("hazard_ratio", "ci_low", "ci_high"))]].to_numpy(float)

    return read


def unrejected(table: Table, where: str, column: str) -> Reader:
    """A p-value of the `steady` outcomes as an interval, which holds 0.05 just when the test does not reject."""
    return lambda study: reader(table, where, column, name="steady")(study) * [1, 0, 1]


def one_less_survival(study: InMemoryStudy) -> np.ndarray:
    curves = "method == 'overlap' and follow_up == 'as_treated' and arm == 'target'"
    return 1 - reader(SURVIVAL, curves, "survival", "ci_high", "ci_low")(study)


RATIO, DIFFERENCE = reader(ESTIMATES, "is_primary"), reader(RISKS, "days > 0", "difference", "ci_low", "ci_high")


class Check(NamedTuple):
    name: str
    truth: float
    setting: dict | None = None
    """What the addition changes, unless the plain study has it in another table."""
    read: Reader = RATIO
    read_plain: Reader | None = RATIO


#: The settings that a world adds to the plain ones, and its checks.
Analyses = tuple[dict, list[Check]]


def cox_limit(shares: np.ndarray | list[float], comparator: np.ndarray, target: np.ndarray) -> float:
    """The ratio that a Cox model finds in an endless 1:1 trial of groups with these hazards [group, day]."""
    hazards = np.array(np.broadcast_arrays(comparator, np.atleast_2d(target)))
    surviving = np.exp(hazards / 2 - hazards.cumsum(axis=-1))
    at_risk, events = shares @ surviving, shares @ (surviving * hazards)
    return brentq(lambda r: events[1].sum() - events.sum(axis=0) @ (r * at_risk[1] / ([1, r] @ at_risk)), 0.01, 100)


def washout(people: Starters) -> Analyses:
    has_used = people.some(0.4)
    people.claim(np.where(people.some(0.5), "t1", "c"), -800, has_used, 30)
    people.harm(people.by_arm(np.where(has_used, 3, 1)[:, None]))
    return {}, [Check("drug_free_days", cox_limit([0.6, 0.4], USUAL, np.outer([1, 3], USUAL)), {"drug_free_days": 365})]


def monotherapy(people: Starters) -> Analyses:
    takes_two = people.treated & people.some(0.3)
    people.claim("t2", 0, takes_two, 90)
    people.harm(people.by_arm(np.where(takes_two, 4.5, 1.5)[:, None]))
    return {}, [Check("monotherapy", 1.5, {"monotherapy": True})]


def earlier(people: Starters) -> Analyses:
    is_old_case, is_under_care = people.some(0.4), people.some(0.2)
    people.harm(people.by_arm(np.where(is_old_case, 3, 1)[:, None]))
    for code in people.outcomes:
        for day, who in (-800, is_old_case), (-20, is_under_care), (20, is_under_care):
            people.claim(code, day, who)
    truth = cox_limit([0.6, 0.4], USUAL, np.outer([1, 3], USUAL))
    return {}, [Check("earlier_outcome_days", truth, {"earlier_outcome_days": 365})]


def lag(people: Starters) -> Analyses:
    people.harm(people.by_arm(1.5))
    for code in people.outcomes:
        people.claim(code, people.random.integers(1, 61, PEOPLE), people.treated & people.some(0.08))
    return {}, [Check("lag_days", 1.5, {"lag_days": 60})]


def index_day(people: Starters) -> Analyses:
    people.harm(people.by_arm(1) + 0.05 * np.outer(people.treated, DAYS == 0))
    truth, setting = np.exp(-USUAL[:31].sum()) * -np.expm1(-0.05), {"index_day_at_risk": True}
    # Without this the plain analysis would adjust for the index day's outcomes of the other draws.
    shared = {"risk_at_days": 30, "exclude_covariates": ["harm*", "diagnoses"]}
    return shared, [Check("index_day_at_risk", truth, setting, DIFFERENCE, DIFFERENCE)]


def _late_harm(people: Starters, setting: dict) -> Analyses:
    people.harm(people.by_arm(ratios := np.where(DAYS > 180, 3, 1)))
    return {}, [Check(*setting, cox_limit([1], USUAL, ratios * USUAL), setting)]


def stockpiling(people: Starters) -> Analyses:
    people.refill_days = 15
    return _late_harm(people, {"stockpiling": True})


def gap(people: Starters) -> Analyses:
    people.supply = 45
    return _late_harm(people, {"gap_days": 60})


def censor(people: Starters) -> Analyses:
    days, adds = people.random.integers(1, 200, PEOPLE), people.some(np.where(people.treated, 0.4, 0.1))
    people.claim("other", days, adds, 90)
    people.harm(people.by_arm(1.5) * np.where(adds[:, None] & (days[:, None] < DAYS), 4, 1))
    return {}, [Check("censor", 1.5, {"censor": {"other": "other"}})]


def covariates(people: Starters) -> Analyses:
    people.illness_codes = np.char.add(people.illness_codes, people.random.integers(500, size=PEOPLE).astype(str))
    people.harm(people.by_arm(1.5))
    return {}, [Check("covariates", 1.5, {"covariates": {"ill": "ill*"}})]


def weights(people: Starters) -> Analyses:
    ages, own = np.arange(30, 91), people.random.integers(61, size=PEOPLE)
    chances, factors, ratios = expit((ages - 60) / 12), np.exp((ages - 60) / 40), np.where(ages > 78, 6, 1)
    people.ages, people.treated = ages[own], people.some(chances[own])
    people.harm(people.by_arm(ratios[own, None]) * factors[own, None])
    shares = {"att": chances, "ate": np.ones(len(ages)), "stratified": np.ones(len(ages))}
    hazards = np.outer(factors, USUAL), np.outer(factors * ratios, USUAL)
    return {}, [Check(method, cox_limit(share, *hazards), {"method": method}) for method, share in shares.items()]


def trim(people: Starters) -> Analyses:
    leanings = people.random.choice([-1, 0, 0, 1], PEOPLE)
    people.claim(np.array(["unsuited", "either", "suited"])[leanings + 1], -50, people.some(1))
    people.treated = people.some(expit(logit(people.chances) + 3 * leanings))
    people.harm(people.by_arm(np.where(leanings < 0, 15, 1.5)[:, None]))
    return {}, [Check("trim", 1.5, {"trim": 0.2})]


def risks(people: Starters) -> Analyses:
    people.deaths = people.random.geometric(np.where(people.treated, 0.003, 0.001)).clip(max=COVERED_DAYS)
    people.harm(people.by_arm(2))
    target, comparator = (  # An outcome on the day of death counts.
        -np.diff(np.exp(-ratio * USUAL.cumsum())) @ (1 - dying) ** DAYS[:-1]
        for ratio, dying in ((2, 0.003), (1, 0.001))
    )
    target_risk = reader(RISKS, "days > 0", "target_risk", "target_risk_low", "target_risk_high")
    return {"risk_at_days": LAST_DAY}, [
        Check("targets' risk", target, None, target_risk, one_less_survival),
        Check("risk difference", target - comparator, None, DIFFERENCE, None),
    ]


def periods(people: Starters) -> Analyses:
    people.harm(people.by_arm(np.where(DAYS <= 90, 3, 1)))
    people.harm(people.by_arm(2), "steady")
    return {"split_at_days": 90}, [
        Check("first period", 3, None, reader(PERIOD_ESTIMATES, "first_day == 1")),
        Check("second period", 1, None, reader(PERIOD_ESTIMATES, "first_day == 91")),
        Check("proportionality", 0.05, None, unrejected(ESTIMATES, "is_primary", "proportionality_p"), None),
    ]


def recurrent(people: Starters) -> Analyses:
    def chance(proneness: np.ndarray, treated: np.ndarray | int) -> np.ndarray:
        return 0.003 * proneness * (1 + treated)

    for code in people.new_outcomes():
        proneness = np.where(people.some(0.25), 3.4, 0.2) * np.where(people.is_ill, 1.5, 0.5)
        days, who = np.nonzero(people.random.random((LAST_DAY, PEOPLE)) < chance(proneness, people.treated))
        has_second = people.random.random(len(who)) < 0.5
        for lag, some in (1, slice(None)), (3, has_second):
            people.claims.append(np.broadcast_arrays(who[some], INDEX_DAY + days[some] + lag, code, 0))
    # The truth is the ratio among those with no claim in the last five days.
    daily = chance(np.outer([3.4, 0.2], [1.5, 0.5]).ravel(), np.array([[0], [1]]))
    free = np.repeat([0.25, 0.75], 2) * (1 - daily) ** 5 * (1 - daily / 2) ** 2
    comparator, target = (free * daily).sum(axis=1) / free.sum(axis=1)
    return {}, [Check("recurrent", round(target / comparator, 3), {"recurrent": dict.fromkeys(people.outcomes, 5)})]


def earlier_events(people: Starters) -> Analyses:
    """Nearly everybody has had the outcome, and those who have had it often are given the target, which is harmless."""
    proneness, days = people.random.gamma(2, 0.5, PEOPLE), np.arange(-350, LAST_DAY, 10)
    has = people.random.random((len(days), PEOPLE)) < 0.12 * proneness
    people.treated = people.some(expit((has[days < 0].sum(axis=0) - 4) / 3))
    otherwise, people.outcomes = people.random.random(PEOPLE), ["harm"]
    for day, who in zip(days, has, strict=True):
        people.claim("harm", day + 1, who)
        people.claim("other", day, people.some(otherwise))
    return {"recurrent": {"harm": 5}}, [Check("earlier events", 1, None, read_plain=None)]


def strata(people: Starters) -> Analyses:
    people.harm(people.by_arm(np.where(people.is_female, 2.5, 1)[:, None]))
    people.harm(people.by_arm(2), "steady")
    return {"effects_by": "sex"}, [
        Check("women", 2.5, None, reader(STRATUM_ESTIMATES, "stratum == 'F'")),
        Check("men", 1, None, reader(STRATUM_ESTIMATES, "stratum == 'M'")),
        Check("interaction", 0.05, None, unrejected(STRATUM_ESTIMATES, "by == 'sex'", "interaction_p"), None),
    ]


_ENTRY, _TIME = (washout, monotherapy, earlier), (lag, index_day, stockpiling, gap, censor)
_EFFECTS = risks, periods, recurrent, earlier_events, strata
WORLDS = {each.__name__: each for each in (*_ENTRY, *_TIME, covariates, weights, trim, *_EFFECTS)}


def analyse_cohort(world: str, seed: int, outcomes: int) -> pd.DataFrame:
    """One row for each check of a world, outcome and `analysis`, which is `plain` or `added`."""
    people = Starters(np.random.default_rng([seed, *world.encode()]), outcomes)
    shared, checks = WORLDS[world](people)
    settings = PLAIN | shared | {"outcomes": {code: code for code in people.outcomes}}
    plain, parts = InMemoryStudy(*people.timelines(), StudySettings(**settings)), []
    for check in checks:
        found = {"plain": check.read_plain(plain)} if check.read_plain else {}
        found["added"] = check.read(
            plain.variant(StudySettings(**settings | check.setting)) if check.setting else plain
        )
        for analysis, values in found.items():
            rows = pd.DataFrame(values, columns=["estimate", "low", "high"])
            parts.append(rows.assign(check=check.name, truth=check.truth, analysis=analysis, cohort=seed))
    return pd.concat(parts).eval("covered = low <= truth <= high")


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """The `error` of the coverage is worked out between cohorts, since the outcomes of one share its people."""
    keys = ["check", "truth", "analysis"]
    table = rows.groupby(keys, sort=False).agg(median=("estimate", "median"), coverage=("covered", "mean"))
    return table.assign(error=rows.groupby([*keys, "cohort"])["covered"].mean().groupby(keys).sem()).reset_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=[*WORLDS])
    parser.add_argument("--cohorts", type=int, default=40)
    parser.add_argument("--outcomes", type=int, default=10, help="independent draws of the outcome in each cohort")
    given = parser.parse_args()
    for world in given.worlds:
        rows = pd.concat(analyse_cohort(world, seed, given.outcomes) for seed in range(given.cohorts))
        print(summary(rows).to_string(index=False, float_format="{:.4f}".format), flush=True)


if __name__ == "__main__":
    main()
