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
from rxcohort.cohorts.treatment import first_after, on_days, stop_days
from rxcohort.definitions.events import last_end
from rxcohort.stats.shares import share_ratios

#: The days up to the start that are its run-up, the days after it that are early, and those after the stop that wane.
RUN_UP_DAYS, EARLY_DAYS, WANING_DAYS = 60, 60, 30
BEFORE, RUN_UP, EARLY, LATE, WANING, AFTER = range(6)
_OFF = [BEFORE, AFTER]


def self_controlled(starters: pa.RecordBatch, design: Design, outcomes: Outcomes, least_cases: int) -> pd.DataFrame:
    """One row an outcome that has enough cases, for timelines with the `index_day` of the design's target."""
    edges, events = _window_edges(starters, design), outcome_events(starters, design, outcomes)
    windows = sum(events.days >= edge[events.owners] for edge in edges) - 1
    is_case = (windows >= BEFORE) & (windows <= AFTER)
    is_tested = np.bincount(events.outcomes[is_case], minlength=len(outcomes.names)) >= least_cases
    is_case &= is_tested[events.outcomes]
    owners, windows, days = events.owners[is_case], windows[is_case], np.diff(edges, axis=0)
    numbers = (is_tested.cumsum() - 1)[events.outcomes[is_case]]

    def ratios(risk: list[int], baseline: list[int]) -> tuple[np.ndarray, np.ndarray]:
        at_risk, other = (days[each].sum(axis=0) for each in (risk, baseline))
        cases = np.isin(windows, [*risk, *baseline]) & (at_risk * other > 0)[owners]
        odds = (at_risk / other.clip(1))[owners[cases]]
        return share_ratios(numbers[cases], np.isin(windows[cases], risk), odds, is_tested.sum())

    log_ratio, error = ratios([EARLY, LATE], _OFF)
    contrasts = {"before_z": ([RUN_UP], _OFF), "early_z": ([EARLY], [LATE]), "late_z": ([LATE], _OFF)}
    scores = {name: np.divide(*ratios(*each)) for name, each in contrasts.items()}
    return pd.DataFrame(
        {"outcome_id": np.flatnonzero(is_tested), "log_ratio": log_ratio, "standard_error": error, **scores}
    )


def _window_edges(starters: pa.RecordBatch, design: Design) -> np.ndarray:
    """[window, person]: each window's first day, and then the day after the last. A window may be empty.

    They lie in the spell of the start, after its washout, and end before the run-up to any return to the drug.
    """
    people, starts, drug = design.people(starters), values(starters, "index_day"), design.arms[1]
    spells, stops = people.spells, stop_days(drug, people, starts, design.settings)
    first = last_end(on_days(starts), spells._replace(end=spells.start)) + design.settings.washout_days
    last, returns = last_end(on_days(starts), spells), first_after(people.find(drug), stops) - RUN_UP_DAYS
    early, waned = np.minimum(starts + EARLY_DAYS, stops), stops + WANING_DAYS
    ends = [first - 1, starts - RUN_UP_DAYS - 1, starts, early, stops, waned, np.maximum(waned, returns)]
    return np.clip(ends, first - 1, last) + 1
