"""The worlds of the validity suite, each with its study. They were fixed before the methods were tuned."""

import os
import runpy
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import hard_worlds as hard
from benchmarks.worlds import Sample, sample_from, timelines_of
from rxcohort.settings.study import StudySettings
from rxcohort.simulator import COMPARATOR, HARM, NULLS, TARGET, Scenario, build_world

#: Seeds below this one were free for tuning. The published figures use those from it on.
FIRST_SEED = 10_000


class World(NamedTuple):
    make: Callable[[int, int], Sample]
    """From a seed and a number of people."""
    people: int
    settings: dict
    confounders: list[str]
    """Columns of the sample's `hidden`."""
    is_recorded: bool = True
    """Whether the claims hold all that confounds, so that a sound study is possible."""

    def study(self, **changes: object) -> StudySettings:
        return StudySettings(**self.settings | changes)


def _settings(target: str, comparator: str, harm: str, controls: list[str], **others: object) -> dict:
    named = {"outcomes": {harm: harm}, "negative_controls": {name: name for name in controls}}
    return {"target": target, "comparator": comparator, **named, **others}


def _hard(make: Callable[[int, int], Sample], is_recorded: bool = True, **settings: object) -> World:
    return World(make, 6_000, _settings("t", "c", "harm", hard.CONTROLS, **settings), hard.CONFOUNDERS, is_recorded)


def _simulated(scenario: Scenario, is_recorded: bool) -> World:
    """Five worlds of the product's simulator take turns."""
    worlds = cache(partial(build_world, scenario))

    def make(seed: int, people: int) -> Sample:
        return sample_from(worlds(5000 + seed % 5 + 5 * (seed < FIRST_SEED)), seed, people)

    traits = ["smoker", "heavy_drinker", "obese", "inattentive"]
    return World(make, 30_000, _settings(TARGET, COMPARATOR, HARM, NULLS), traits, is_recorded)


def slow_onset(seed: int, people: int) -> Sample:
    """A world that was written apart from this project. It lies beside the folder `RXCOHORT_DATA`."""
    script = runpy.run_path(str(Path(os.environ["RXCOHORT_DATA"]).parent / "worlds" / "slow_onset.py"))
    persons, coverage, events, truth = script["make"](people, seed)
    epoch = int(script["EPOCH"].astype(int))
    timelines, codes = timelines_of(
        persons, coverage[["start", "end"]] + epoch, events.assign(day=events["day"] + epoch)
    )
    hidden = pd.DataFrame(truth["has"][:, 1:7]).add_prefix("condition")
    hazards = 1e-4 * np.exp(hidden @ [0.9, 0.6, 0.5, 0.4, 0.3, -0.3] + 0.01 * (1960 - persons["birth_year"]))
    hidden = hidden.assign(person_id=hidden.index, harm_hazard=hazards.astype(float))
    return Sample(timelines, codes, hidden, truth["indications"], {"harm": script["TRUE_HR"]})


WORLDS = {
    "same_day_drug": _hard(hard.same_day_drug),
    "spread_disease": _hard(hard.spread_disease),
    "earlier_outcome": _hard(hard.earlier_outcome),
    "icd_revision": _hard(hard.icd_revision),
    "instruments": _hard(hard.instruments),
    "early_symptoms": _hard(hard.early_symptoms),
    "stopping_for_a_reason": _hard(hard.stopping_for_a_reason, False),
    "stopping_weighted": _hard(hard.stopping_for_a_reason, censoring_weights=True),
    "frailty": _hard(hard.frailty, False),
    "late_reason": _hard(hard.late_reason, False),
    "poorly_coded": _hard(hard.poorly_coded, False),
    "controls_coded_worse": _hard(hard.controls_coded_worse, False),
    "slow_onset": World(
        slow_onset,
        20_000,
        _settings("drug_t", "drug_c", "harm", hard.CONTROLS, follow_up="intention_to_treat"),
        [f"condition{number}" for number in range(6)],
    ),
    "simulator_recorded": _simulated(Scenario(well_recorded=True), True),
    "simulator_poorly_coded": _simulated(Scenario(), False),
}
