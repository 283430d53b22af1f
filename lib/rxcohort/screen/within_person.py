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
from rxcohort.stats.calibration import MIN_NEGATIVE_CONTROLS
from rxcohort.stats.shares import share_ratios

#: The days up to a course that are its run-up, the days after it that are early, and those after the stop that wane.
RUN_UP_DAYS, EARLY_DAYS, WANING_DAYS = 60, 60, 30
BEFORE, RUN_UP, EARLY, LATE, WANING, AFTER = range(6)
_OFF = [BEFORE, AFTER]
#: The windows whose own log ratios tell what an excess is timed by.
WINDOWS = {"run_up": RUN_UP, "early": EARLY, "late": LATE, "waning": WANING}
#: A log ratio measures systematic error only if its standard error is under this.
PRECISE = 0.6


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

    def ratios(risk: list[int]) -> tuple[np.ndarray, np.ndarray]:
        at_risk, other = days[risk].sum(axis=0), days[_OFF].sum(axis=0)
        cases = np.isin(windows, [*risk, *_OFF]) & (at_risk * other > 0)[owners]
        odds = (at_risk / other.clip(1))[owners[cases]]
        return share_ratios(numbers[cases], np.isin(windows[cases], risk), odds, is_tested.sum())

    rows = pd.DataFrame({"outcome_id": np.flatnonzero(is_tested)})
    rows["log_ratio"], rows["standard_error"] = ratios([EARLY, LATE])
    for name, window in WINDOWS.items():
        log_ratios, errors = ratios([window])
        # Around any start, everything is diagnosed more often.
        usual = np.median(log_ratios[errors < PRECISE]) if np.sum(errors < PRECISE) >= MIN_NEGATIVE_CONTROLS else 0
        rows[name], rows[f"{name}_error"] = log_ratios - usual, errors
    return rows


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
