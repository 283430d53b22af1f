"""Adds type 2 diabetes to a world: its drugs, complications and outcomes, under real ICD codes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numba import njit
from numpy.random import exponential, random

from rxcohort.simulator import kernel
from rxcohort.simulator.catalogue import Risk
from rxcohort.simulator.diabetes_catalogue import (
    COMPARATORS,
    NULLS,
    OUTCOMES,
    RENAMED,
    STATES,
    TARGET_ODDS,
    TARGETS,
    TYPE_2,
    Outcome,
)
from rxcohort.simulator.kernel import CODE_SHIFT, DAY_SHIFT, PERSON_SHIFT, SETTING_SHIFT, claim, covered, fill, pick

FIRST_YEAR = 2012  # Its seven years have as many days as the kernel's, and span the change to ICD-10.
ICD10_BEGINS = np.datetime64("2015-10-01")
FIRST_START = 456  # 1 April 2013, when the first target came to the market
MENU_SLOTS = 12
#: A person's features are these three and then the states. A risk is the coefficients of its logarithm.
CONSTANT, DECADES, FEMALE, FIRST_STATE = range(4)
OUTCOME = np.dtype([("code", "i8"), ("setting", "i8"), ("ratio", "f8"), ("only_in", "i8")])


class Rules(NamedTuple):
    share: float
    type_2: int
    state_menus: np.ndarray  # state x slot
    state_odds: np.ndarray  # state x feature
    drug_menus: np.ndarray  # (target, comparator) x slot
    target_odds: np.ndarray  # feature
    outcomes: np.ndarray  # OUTCOME records, the nulls last
    outcome_rates: np.ndarray  # outcome x feature, of a yearly rate
    in_icd10: np.ndarray  # for each code, the one that replaces it; all the other rules hold ICD-9 codes


def build(codes: pd.DataFrame, share: float, rng: np.random.Generator) -> tuple[pd.DataFrame, Rules]:
    """A world's `codes` with the codes of diabetes appended, and the rules by which a `share` of people have it."""
    outcomes = [*OUTCOMES.values(), *(Outcome(code, kernel.OUTPATIENT, _null_risk(rng)) for code in NULLS.split())]
    own = [TARGETS, COMPARATORS, *(shown for shown, _ in STATES.values()), *(outcome.code for outcome in outcomes)]
    kinds = dict(zip(codes["code"].replace(RENAMED), codes["kind"], strict=True))
    kinds |= {c: "diagnosis" if "/" in c else "procedure" if c.isdigit() else "drug" for c in " ".join(own).split()}
    index = {code: position for position, code in enumerate(kinds)}
    # Every diagnosis has a code in each revision. One that has only a made-up name has that name in both.
    diagnoses = [code for code, kind in kinds.items() if kind == "diagnosis"]
    in_icd10 = np.arange(len(kinds))
    in_icd10[[index[code] for code in diagnoses]] = len(kinds) + np.arange(len(diagnoses))
    systems = {"drug": "local", "diagnosis": "icd9", "procedure": "hcpcs"}
    rows = [(kind, systems[kind], code.split("/")[0]) for code, kind in kinds.items()]
    rows += [("diagnosis", "icd10", code.split("/")[-1]) for code in diagnoses]

    def menus(lists: Iterable[str]) -> np.ndarray:
        return np.array([np.resize([index[code] for code in each.split()], MENU_SLOTS) for each in lists])

    features: dict[str | None, int] = {None: CONSTANT} | {name: FIRST_STATE + at for at, name in enumerate(STATES)}
    rules = Rules(
        share=float(share),
        type_2=index[TYPE_2],
        state_menus=menus(shown for shown, _ in STATES.values()),
        state_odds=np.array([_coefficients(risk) for _, risk in STATES.values()]),
        drug_menus=menus([TARGETS, COMPARATORS]),
        target_odds=_coefficients(TARGET_ODDS),
        outcomes=np.array([(index[o.code], o.setting, o.ratio, features[o.only_in]) for o in outcomes], OUTCOME),
        outcome_rates=np.array([_coefficients(outcome.risk) for outcome in outcomes]),
        in_icd10=in_icd10,
    )
    return pd.DataFrame(rows, columns=["kind", "system", "code"]), rules


def add_events(rules: Rules, seeds: np.ndarray, persons: np.ndarray, packed: np.ndarray) -> np.ndarray:
    """Adds the events of diabetes to the kernel's, and puts each diagnosis in the ICD revision of its day."""
    packed = np.concatenate([packed, _live_all(rules, seeds, persons)])
    day, code = packed % (1 << PERSON_SHIFT) >> DAY_SHIFT, packed % (1 << DAY_SHIFT) >> CODE_SHIFT
    is_late = day >= (ICD10_BEGINS - np.datetime64(f"{FIRST_YEAR}-01-01")).astype(int)
    return packed + (is_late * (rules.in_icd10[code] - code) << CODE_SHIFT)


def _null_risk(rng: np.random.Generator) -> Risk:
    states = {"kidney": rng.uniform(1, 2.5), "heart_failure": rng.uniform(1, 1.6)}
    return Risk(rng.uniform(0.008, 0.02), rng.lognormal(0.03, 0.08), rng.lognormal(0, 0.2), states)


def _coefficients(risk: Risk) -> np.ndarray:
    return np.log([risk.base, risk.per_decade, risk.female, *(risk.traits.get(state, 1.0) for state in STATES)])


@njit(cache=True)
def _risk(coefficients: np.ndarray, features: np.ndarray) -> float:
    logarithm = 0.0
    for feature in range(len(features)):
        logarithm += coefficients[feature] * features[feature]
    return np.exp(logarithm)


@njit(cache=True)
def _visit(rules: Rules, features: np.ndarray, day: int, coded: float, events: list[int]) -> None:
    """A visit for diabetes, at which each of the person's states shows with chance `coded`."""
    events.append(claim(day, rules.type_2, 0.08))
    for state in range(len(rules.state_menus)):
        if features[FIRST_STATE + state] and random() < coded:
            events.append(claim(day, pick(rules.state_menus[state]), 0.0))


@njit(cache=True)
def _courses(rules: Rules, person: np.void, features: np.ndarray, events: list[int]) -> np.ndarray:
    """Append the fills of the study drugs, and return for each day whether a target acts on it."""
    exposed = np.zeros(kernel.DAYS, np.bool_)
    odds = _risk(rules.target_odds, features)
    earliest = max(FIRST_START, person["enters"])
    day = earliest + int(random() * max(person["leaves"] - earliest, 0))
    while day <= person["leaves"]:
        is_target = random() * (1 + odds) < odds
        drug, supply = pick(rules.drug_menus[0 if is_target else 1]), 30 if random() < 0.75 else 90
        _visit(rules, features, day, 1.0, events)
        refills = True
        while refills:
            events.append(fill(day, drug, supply))
            if is_target and covered(person, day):
                exposed[day + 1 : day + supply + kernel.GRACE_DAYS + 1] = True
            day += supply + int(exponential(5.0))
            refills = random() < 0.9 and day <= person["leaves"]
        day += int(exponential(400.0)) if random() < 0.25 else kernel.NEVER
    return exposed


@njit(cache=True)
def _live(rules: Rules, person: np.void, events: list[int]) -> None:
    """Append the events of one person with diabetes, covered or not."""
    features = np.zeros(len(rules.target_odds))
    features[CONSTANT], features[DECADES], features[FEMALE] = 1, (person["age"] - 50) / 10, person["female"]
    for state in range(len(rules.state_odds)):
        odds = _risk(rules.state_odds[state], features)
        features[FIRST_STATE + state] = random() * (1 + odds) < odds

    time = person["enters"] + exponential(150.0)
    while time < person["leaves"] + 1:
        _visit(rules, features, int(time), 0.6, events)
        time += exponential(150.0)

    exposed = _courses(rules, person, features, events)
    for row in range(len(rules.outcomes)):
        outcome = rules.outcomes[row]
        ratio = outcome["ratio"] if features[outcome["only_in"]] else 1.0
        # Thinning: candidates come at the highest rate, and each is kept in proportion to the true rate.
        ceiling = max(ratio, 1.0)
        mean_wait = 365 / (ceiling * _risk(rules.outcome_rates[row], features))
        time = person["enters"] + exponential(mean_wait)
        while time < person["leaves"] + 1:
            if random() * ceiling < (ratio if exposed[int(time)] else 1.0):
                as_principal = outcome["setting"] << SETTING_SHIFT | 1
                events.append(int(time) << DAY_SHIFT | outcome["code"] << CODE_SHIFT | as_principal)
            time += exponential(mean_wait)


@njit(cache=True)
def _live_all(rules: Rules, seeds: np.ndarray, persons: np.ndarray) -> np.ndarray:
    recorded = [0][:0]
    events = [0][:0]
    for row in range(len(seeds)):
        np.random.seed(seeds[row])
        events.clear()
        if random() < rules.share:
            _live(rules, persons[row], events)
        for event in events:
            if covered(persons[row], event >> DAY_SHIFT):
                recorded.append(row << PERSON_SHIFT | event)
    return np.array(recorded, np.int64)
