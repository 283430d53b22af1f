"""One person's life at a time. Days count from the first day of the data, and rates are per day."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import exponential, random, standard_normal

FIRST_YEAR, DAYS = 2008, 2557  # to the end of 2014
NEVER = 1_000_000
YOUNGEST, OLDEST = 18, 84
BODY_SYSTEMS = 12  # system 0 holds the traits
GRACE_DAYS = 30
DIAGNOSES, PROCEDURES, DRUGS = range(3)
NO_SETTING, OUTPATIENT, EMERGENCY, INPATIENT = range(4)
TARGET_CODE, COMPARATOR_CODE, HARM_CODE = range(3)  # the nulls follow the harm in the code table

# An event is one integer, so that a plain sort orders events by person, day and code.
SETTING_SHIFT, SUPPLY_SHIFT, CODE_SHIFT, DAY_SHIFT, PERSON_SHIFT = 1, 3, 10, 27, 39

CONDITION = np.dtype(
    [("code", "i8"), ("system", "i8"), ("chronic", "?"), ("treated", "f8"), ("coded", "f8")], align=True
)
PERSON = np.dtype(
    [(name, "i8") for name in ("age", "female", "traits", "enters", "leaves", "gap_start", "gap_end", "dies")]
    + [("study_day", "i8"), ("study_drug", "i8"), ("study_reason", "i8"), ("sickness", "f8"), ("harm_hazard", "f8")]
)


class Rules(NamedTuple):
    """A world as arrays. A menu lists codes as often as they are likely, or -1 for none: one draw picks from it."""

    conditions: np.ndarray  # CONDITION records, the traits first
    menus: np.ndarray  # condition x (DIAGNOSES, PROCEDURES, DRUGS) x slot
    by_demography: np.ndarray  # age x female x (conditions, then outcomes): odds of a condition, rate of an outcome
    by_traits: np.ndarray  # set of traits as bits x (conditions, then outcomes): multiplies by_demography
    target_share: np.ndarray  # set of traits as bits: the chance that a depressed user gets the target
    side_effects: np.ndarray  # code x slot
    background: np.ndarray  # the menu of care that no condition explains
    trait_count: int
    depression: int
    well_recorded: bool
    hazard_ratio: float
    harm_causes_switch: bool


@njit(cache=True)
def pick(menu: np.ndarray) -> int:
    return menu[int(random() * len(menu))]


@njit(cache=True)
def fill(day: int, drug: int, supply: int) -> int:
    return (day << DAY_SHIFT) | (drug << CODE_SHIFT) | (supply << SUPPLY_SHIFT)


@njit(cache=True)
def claim(day: int, code: int, acute_share: float) -> int:
    """A diagnosis or procedure, made in hospital or in an emergency room with chance `acute_share`."""
    draw = random()
    setting = INPATIENT if draw < acute_share / 3 else EMERGENCY if draw < acute_share else OUTPATIENT
    return (day << DAY_SHIFT) | (code << CODE_SHIFT) | (setting << SETTING_SHIFT) | (random() < 0.7)


@njit(cache=True)
def covered(person: np.void, day: int) -> bool:
    enrolled = person["enters"] <= day <= min(person["leaves"], person["dies"])
    return enrolled and not person["gap_start"] <= day <= person["gap_end"]


@njit(cache=True)
def _enrol(person: np.void) -> None:
    person["age"] = YOUNGEST + int((OLDEST + 1 - YOUNGEST) * random() ** 1.3)
    person["female"] = random() < 0.54
    person["sickness"] = np.exp(0.5 * standard_normal()) * (25.0 if random() < 0.002 else 1.0)
    person["enters"] = 0 if random() < 0.55 else int(random() * 1400)
    person["leaves"] = min(DAYS - 1, person["enters"] + 200 + int(exponential(4500.0)))
    death_rate = 0.003 / 365 * np.exp(0.08 * (person["age"] - 50)) * np.sqrt(person["sickness"])
    person["dies"] = person["enters"] + int(min(exponential(1 / death_rate), NEVER))
    person["gap_start"] = person["gap_end"] = person["study_day"] = NEVER
    person["study_reason"] = -1
    if random() < 0.25:
        person["gap_start"] = person["enters"] + 1 + int(random() * (person["leaves"] - person["enters"]))
        person["gap_end"] = person["gap_start"] + int(random() * 45 if random() < 0.6 else 45 + random() * 400)


@njit(cache=True)
def _episode(rules: Rules, person: np.void, index: int, events: list[int]) -> None:
    """The visits and prescriptions of one episode of a condition. A study drug is only noted, for `_study_course`."""
    condition, menus = rules.conditions[index], rules.menus[index]
    chronic, coded = condition["chronic"], condition["coded"]
    earliest = person["enters"] - (365 if chronic else 0)
    onset = earliest + int(random() * (person["leaves"] - earliest))
    ends = person["leaves"] if chronic else onset + 21

    day = onset
    while day <= ends:
        if random() < coded:
            events.append(claim(day, pick(menus[DIAGNOSES]), 0.08))
            events.append(claim(day, pick(menus[PROCEDURES]), 0.08))
        day += 1 + int(exponential((420.0 if chronic else 40.0) / np.sqrt(person["sickness"])))

    day = onset + (int(exponential(120.0)) if chronic and random() < 0.5 else 0)
    treated = random() < condition["treated"] and menus[DRUGS, 0] >= 0
    while treated and day <= ends:
        drug = pick(menus[DRUGS])
        if day > onset and random() < 0.7 * coded:
            events.append(claim(day, pick(menus[DIAGNOSES]), 0.02))
        if drug > COMPARATOR_CODE:
            events.append(claim(day + 3 + int(random() * 60), pick(rules.side_effects[drug]), 0.1))
            supply = 10 if not chronic else 30 if random() < 0.75 else 90
            fill_day = day
            while fill_day <= ends:
                events.append(fill(fill_day, drug, supply))
                fill_day += supply + int(exponential(5.0)) if chronic and random() < 0.8 else NEVER
        elif day < person["study_day"] and covered(person, day):
            person["study_day"], person["study_drug"], person["study_reason"] = day, drug, index
        treated = random() < (0.4 if chronic else 0.15)
        day += 1 + int(exponential(250.0 if chronic else 7.0))


@njit(cache=True)
def _study_course(rules: Rules, person: np.void, events: list[int]) -> None:
    """Fills of the study drugs, and the harm. Short of the harm, stopping and switching are alike for everyone."""
    next_fill = np.full(2, NEVER)
    next_fill[person["study_drug"]] = person["study_day"]
    supply = 30 if random() < 0.75 else 90
    exposed_until = -1
    # Thinning: candidate harms come at the highest rate, and each is kept in proportion to the true rate.
    ceiling = max(rules.hazard_ratio, 1.0)
    mean_wait = 1 / (ceiling * person["harm_hazard"])
    harm_time = person["enters"] + exponential(mean_wait)
    while True:
        drug = TARGET_CODE if next_fill[TARGET_CODE] <= next_fill[COMPARATOR_CODE] else COMPARATOR_CODE
        day = min(next_fill[drug], int(harm_time))
        if day > person["leaves"]:
            return
        if day == int(harm_time):  # before that day's fill, which acts from the next day
            exposed = day <= exposed_until
            if random() * ceiling < (rules.hazard_ratio if exposed else 1.0):
                events.append(claim(day, HARM_CODE, 0.75))
                if exposed and rules.harm_causes_switch and random() < 0.7:
                    next_fill[TARGET_CODE], next_fill[COMPARATOR_CODE] = NEVER, day + 1 + int(random() * 28)
            harm_time += exponential(mean_wait)
            continue
        if covered(person, day):
            events.append(fill(day, drug, supply))
            if drug == TARGET_CODE:
                exposed_until = day + supply + GRACE_DAYS
        next_fill[drug] = day + supply + int(exponential(5.0)) if random() < 0.9 else NEVER
        if next_fill[1 - drug] == NEVER and random() < 0.015:
            next_fill[1 - drug] = day + 1 + int(random() * supply)
            if random() < 0.7:  # a switch; the rest add the other drug
                next_fill[drug] = NEVER


@njit(cache=True)
def _live(rules: Rules, person: np.void, events: list[int], whole_life: bool) -> None:
    """Fill in `person` and append their events, covered or not. The record is complete before `whole_life` matters."""
    _enrol(person)
    risks = rules.by_demography[person["age"], person["female"]]
    sickness, frailty = person["sickness"], person["sickness"] ** 0.25
    for trait in range(rules.trait_count):
        odds = risks[trait] * rules.by_traits[person["traits"], trait] * frailty
        if random() * (1 + odds) < odds:
            person["traits"] |= 1 << trait
            _episode(rules, person, trait, events)
    if person["study_reason"] == rules.depression:
        person["study_drug"] = TARGET_CODE if random() < rules.target_share[person["traits"]] else COMPARATOR_CODE
    multipliers = rules.by_traits[person["traits"]]
    harm = len(rules.conditions)
    person["harm_hazard"] = risks[harm] * multipliers[harm] * frailty
    if not whole_life:
        return

    liability = np.empty(BODY_SYSTEMS)
    for system in range(BODY_SYSTEMS):
        liability[system] = sickness * np.exp(0.7 * standard_normal() - 0.35)
    for index in range(rules.trait_count, harm):
        odds = risks[index] * multipliers[index] * liability[rules.conditions[index]["system"]]
        present = random() * (1 + odds) < odds
        while present:
            _episode(rules, person, index, events)
            present = not rules.conditions[index]["chronic"] and random() < 0.45

    time = person["enters"] + exponential(68 / sickness)
    while time < person["leaves"] + 1:
        events.append(claim(int(time), pick(rules.background), 0.04))
        time += exponential(68 / sickness)

    for null in range(1, len(risks) - harm):
        mean_wait = 1 / (risks[harm + null] * multipliers[harm + null] * frailty)
        time = person["enters"] + exponential(mean_wait)
        while time < person["leaves"] + 1:
            events.append(claim(int(time), HARM_CODE + null, 0.2))
            time += exponential(mean_wait)

    start = person["study_day"]
    if start != NEVER:
        events.append(claim(start + 3 + int(random() * 60), pick(rules.side_effects[person["study_drug"]]), 0.1))
        for trait in range(rules.trait_count):
            if rules.well_recorded and person["traits"] >> trait & 1:
                events.append(claim(start, rules.conditions[trait]["code"], 0.0))
    _study_course(rules, person, events)


@njit(cache=True)
def live_all(rules: Rules, seeds: np.ndarray, persons: np.ndarray, whole_life: bool) -> np.ndarray:
    """Fill in the zeroed PERSON records, one for each seed, and return their packed, covered events, unsorted."""
    recorded = [0][:0]
    events = [0][:0]
    for row in range(len(seeds)):
        np.random.seed(seeds[row])
        events.clear()
        _live(rules, persons[row], events, whole_life)
        for event in events:
            # A pick of "none" from a menu has set every high bit, which is a day that nobody is covered on.
            if whole_life and covered(persons[row], event >> DAY_SHIFT):
                recorded.append(row << PERSON_SHIFT | event)
    packed = np.empty(len(recorded), np.int64)
    for position, event in enumerate(recorded):
        packed[position] = event
    return packed
