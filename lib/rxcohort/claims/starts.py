"""The two rules of the labels that embeddings learn from: what a start is, and what its history holds."""

import numpy as np
from numba import njit

from rxcohort.claims.timelines import DIAGNOSIS, DRUG, Timelines

WASHOUT_DAYS = 365


@njit(cache=True)
def in_history(event_day: int, kind: int, day: int) -> bool:
    """The history of a day is every earlier event and that day's diagnoses, which often give the reason for a drug."""
    return event_day < day or (event_day == day and kind == DIAGNOSIS)


@njit(cache=True)
def covering_spell(timelines: Timelines, person: int, day: int) -> int:
    """The position of the person's spell that includes `day`, or -1."""
    for spell in range(timelines.spell_offsets[person], timelines.spell_offsets[person + 1]):
        if timelines.spell_starts[spell] <= day <= timelines.spell_ends[spell]:
            return spell
    return -1


@njit(cache=True)
def is_washed_out(timelines: Timelines, person: int, day: int, washout_days: int) -> bool:
    """Whether `day` is covered, with at least `washout_days` of the same spell before it."""
    spell = covering_spell(timelines, person, day)
    return spell >= 0 and day - timelines.spell_starts[spell] >= washout_days


@njit(cache=True)
def find_starts(timelines: Timelines, kinds: np.ndarray, washout_days: int) -> np.ndarray:
    """For each event, whether it is a start: the person's first fill of that drug on record, after the washout."""
    starts = np.zeros(len(timelines.codes), np.bool_)
    last_user = np.full(len(kinds), -1)
    for person in range(len(timelines.offsets) - 1):
        for event in range(timelines.offsets[person], timelines.offsets[person + 1]):
            code = timelines.codes[event]
            if kinds[code] == DRUG and last_user[code] != person:
                last_user[code] = person
                starts[event] = is_washed_out(timelines, person, timelines.days[event], washout_days)
    return starts
