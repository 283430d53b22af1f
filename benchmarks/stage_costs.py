"""The stored measurements of `scale` by stage, and what they imply for a larger population."""

from typing import NamedTuple

import pandas as pd

from benchmarks.metered import PEAKS, SUMS, WHOLE
from benchmarks.scale import FIRST_RUN, FLOOR, OTHERS, STUDIES

#: The line of costs is fitted up to one size, checked at a larger one, and extended to the largest.
FITTED_PEOPLE, CHECKED_PEOPLE, PROJECTED_PEOPLE = 2_000_000, 10_000_000, 150_000_000
TO_ESTIMATES = ["ingest", "skipgrams", "train", "study"]
#: These work on codes, or on a bounded sample of people, and the largest size fitted already has every code.
_BY_CODES = ["train", "indications", "evaluate", "code_map"]


class Case(NamedTuple):
    people: int
    shape: str
    through: str
    events: int
    stages: pd.DataFrame
    """The `seconds`, `SUMS` and `PEAKS` of each."""
    commands: pd.DataFrame
    """The same, of each whole command."""


def cases(scale: pd.DataFrame) -> list[Case]:
    how = dict.fromkeys(["seconds", *SUMS], "sum") | dict.fromkeys(PEAKS, "max")
    found = []
    order = [FLOOR, FIRST_RUN, *STUDIES, *OTHERS]
    scale = scale.sort_values("command", key=lambda names: pd.Categorical(names, order).codes, kind="stable")
    for key, steps in scale.groupby(["people", "shape", "through", "events"]):
        names = pd.Series(map(_stage, steps["command"], steps["step"]), steps.index)
        commands = steps[steps["step"] == WHOLE].set_index("command")
        found.append(Case(*key, steps.groupby(names, sort=False).agg(how), commands))
    return sorted(found, key=lambda case: (case.shape != "usual", case.people, case.through))


def predicted(sizes: list[Case], events: float) -> pd.DataFrame:
    """The stages' measures for so many events, by the line through the two largest of some ascending sizes."""
    smaller, largest = sizes[-2:]
    slopes = (largest.stages - smaller.stages).reindex(largest.stages.index) / (largest.events - smaller.events)
    slopes.loc[_BY_CODES] = 0
    # A screen samples each drug's users, so its cost follows no line.
    return (largest.stages + slopes * (events - largest.events)).drop("screen", errors="ignore")


def growth(sizes: list[Case], cores: int) -> pd.DataFrame:
    """For each stage, from sizes that each have ten times the people: its line, and where that leads."""
    fixed = predicted(sizes, 0)["seconds"]
    projected = predicted(sizes, sizes[-1].events * PROJECTED_PEOPLE / sizes[-1].people)
    seconds = pd.concat([case.stages["seconds"] for case in sizes], axis=1, ignore_index=True)
    return pd.DataFrame(
        {
            "worst_step": (seconds / seconds.shift(axis=1)).max(axis=1),
            "fixed": fixed,
            "a_million_events": predicted(sizes, 1e6)["seconds"] - fixed,
            "core_hours": projected["seconds"] * cores / 3600,
            "shuffle_gb": projected["shuffle_mb"] / 1000,
        },
        fixed.index,
    )


def _stage(command: str, step: str) -> str | None:
    scope, _, name = step.rpartition(": ")
    if name == WHOLE or (name == "tallies" and command != FIRST_RUN):
        return None
    if command in STUDIES:
        return f"further study: {command.replace('_', ' ')}"
    is_own_stage = not scope or name == "tallies" or command not in (FIRST_RUN, FLOOR)
    return name if is_own_stage else "study"
