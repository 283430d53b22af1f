"""The self-controlled estimates of one drug: its new users' first diagnoses on it, against their own time off it.

It is a case series with one term and no splines, so that thousands of outcomes can be fitted at once. What time and
being under care do to all outcomes alike is left to calibration.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.cohorts.batches import values
from rxcohort.cohorts.design import Design
from rxcohort.cohorts.outcomes import Outcomes, outcome_events
from rxcohort.cohorts.treatment import episodes, on_days
from rxcohort.definitions.events import Events, last_end
from rxcohort.stats.shares import share_ratios

#: The days up to a course that are its run-up, the days after it that are early, and those after the stop that wane.
RUN_UP_DAYS, EARLY_DAYS, WANING_DAYS = 60, 60, 30
BEFORE, RUN_UP, EARLY, LATE, WANING, AFTER = range(6)
_OFF = [BEFORE, AFTER]


def self_controlled(starters: pa.RecordBatch, design: Design, outcomes: Outcomes, least_cases: int) -> pd.DataFrame:
    """One row an outcome that has enough cases, for timelines with the `index_day` of the design's target."""
    (courses, edges), events = _window_edges(starters, design), outcome_events(starters, design, outcomes)
    begun = Events.of(courses, edges[0], np.arange(len(courses)))
    course = last_end(Events.of(events.owners, events.days, events.days), begun)
    windows = np.where(course < 0, -1, sum(events.days >= edge[course.clip(0)] for edge in edges) - 1)
    is_case = (windows >= BEFORE) & (windows <= AFTER)
    is_tested = np.bincount(events.outcomes[is_case], minlength=len(outcomes.names)) >= least_cases
    is_case &= is_tested[events.outcomes]
    owners, windows = events.owners[is_case], windows[is_case]
    days = np.array([np.bincount(courses, each, len(starters)) for each in np.diff(edges, axis=0)])
    numbers = (is_tested.cumsum() - 1)[events.outcomes[is_case]]

    def ratios(risk: list[int], baseline: list[int]) -> tuple[np.ndarray, np.ndarray]:
        at_risk, other = (days[each].sum(axis=0) for each in (risk, baseline))
        cases = np.isin(windows, [*risk, *baseline]) & (at_risk * other > 0)[owners]
        odds = (at_risk / other.clip(1))[owners[cases]]
        return share_ratios(numbers[cases], np.isin(windows[cases], risk), odds, is_tested.sum())

    log_ratio, error = ratios([EARLY, LATE], _OFF)
    contrasts = {
        "before_z": ([RUN_UP], _OFF),
        "early_z": ([EARLY], [LATE]),
        "late_z": ([LATE], _OFF),
        "after_z": ([WANING], _OFF),
    }
    scores = {name: np.divide(*ratios(*each)) for name, each in contrasts.items()}
    return pd.DataFrame(
        {"outcome_id": np.flatnonzero(is_tested), "log_ratio": log_ratio, "standard_error": error, **scores}
    )


def _window_edges(starters: pa.RecordBatch, design: Design) -> tuple[np.ndarray, np.ndarray]:
    """The person of each course of the drug; and [window, course], each window's first day and the day after the last.

    The windows of a person's courses, some of them empty, fill the spell of their start from the end of its washout.
    """
    people, settings = design.people(starters), design.settings
    spells, starts = people.spells, on_days(values(starters, "index_day"))
    first, last = last_end(starts, spells._replace(end=spells.start)) + settings.washout_days, last_end(starts, spells)
    courses = episodes(design.arms[1], people, settings)
    courses = courses.at(courses.start <= last[courses.person])
    who, start, stop = courses.person, courses.start, courses.end
    is_first, is_last = np.diff(who, prepend=-1) > 0, np.diff(who, append=len(starters)) > 0
    final = np.where(is_last, last[who], np.minimum(stop + WANING_DAYS, np.roll(start, -1) - 1))
    before = np.where(is_first, first[who] - 1, np.roll(final, 1))
    ends = [
        before,
        start - RUN_UP_DAYS - 1,
        start,
        np.minimum(start + EARLY_DAYS, stop),
        stop,
        stop + WANING_DAYS,
        final,
    ]
    return who, np.clip(ends, before, final) + 1
