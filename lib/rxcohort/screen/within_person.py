"""The self-controlled estimates of one drug: its new users' first diagnoses on it, against their own time off it.

It is a case series with one term and a steady trend, so that thousands of outcomes can be fitted at once. What being
under care does to all outcomes alike is left to calibration.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from rxcohort.cohorts.batches import values
from rxcohort.cohorts.design import Design
from rxcohort.cohorts.outcomes import Outcomes, outcome_events
from rxcohort.cohorts.treatment import episodes, on_days
from rxcohort.definitions.events import Events, last_end
from rxcohort.screen.planning import COMPANION_DAYS
from rxcohort.screen.starts import Fills
from rxcohort.stats.calibration import MIN_NEGATIVE_CONTROLS
from rxcohort.stats.shares import share_ratios
from rxcohort.study.scan import MIN_EVENTS

#: The days up to a course that are its run-up, the days after it that are early, and those after the stop that wane.
RUN_UP_DAYS, EARLY_DAYS, WANING_DAYS = 60, 60, 30
#: So many last days of a spell are not observed. A fatal event lies in them, and could never have come before a start.
LAST_DAYS = 60
BEFORE, RUN_UP, EARLY, LATE, WANING, AFTER = range(6)
_ON, _OFF = [EARLY, LATE], [BEFORE, AFTER]
#: A log ratio measures systematic error only if its standard error is under this.
PRECISE = 0.6
#: The SD of the yearly change in the log rates of outcomes, towards whose mean each one's own trend is shrunk.
_TRENDS, _YEAR = 0.1, 365
#: Another drug is a companion if this share of a drug's new users start it soon after.
_ADDING_SHARE = 0.15


class Cases(NamedTuple):
    """The first diagnoses of a drug's new users that fall in observed time, for the outcomes that have enough."""

    tested: np.ndarray
    """The ids of those outcomes."""
    outcomes: np.ndarray
    """For each case, a position in `tested`."""
    owners: np.ndarray
    windows: np.ndarray
    days: np.ndarray
    """[window, person]: the observed days."""
    day_sums: np.ndarray
    """[window, person]: the sum of those days' numbers."""
    trends: np.ndarray
    """For each outcome, the yearly change in its log rate within the windows off the drug."""
    trend_variances: np.ndarray

    @classmethod
    def of(cls, starters: pa.RecordBatch, design: Design, outcomes: Outcomes, last_day: int) -> Self:
        """`starters` are timelines with the `index_day` of the design's target. The claims end on `last_day`."""
        (who, edges), events = _window_edges(starters, design, last_day), outcome_events(starters, design, outcomes)
        begun = Events.of(who, edges[0], np.arange(len(who)))
        courses = last_end(Events.of(events.owners, events.days, events.days), begun).clip(-1)
        edges = np.column_stack([edges, np.full(len(edges), last_day + 1)])  # For the events before any course.
        windows = np.sum([events.days >= edge[courses] for edge in edges], axis=0) - 1
        is_case = (windows >= BEFORE) & (windows <= AFTER)
        is_tested = np.bincount(events.outcomes[is_case], minlength=len(outcomes.names)) >= MIN_EVENTS
        is_case &= is_tested[events.outcomes]
        numbers, windows, courses = (
            (is_tested.cumsum() - 1)[events.outcomes[is_case]],
            windows[is_case],
            courses[is_case],
        )

        lengths, middles = np.diff(edges, axis=0), (edges[1:] + edges[:-1] - 1) / 2
        days, sums = (
            np.array([np.bincount(who, row[:-1], len(starters)) for row in each])
            for each in (lengths, lengths * middles)
        )
        is_off = np.isin(windows, _OFF)
        lateness = np.bincount(numbers, is_off * (events.days[is_case] - middles[windows, courses]) / _YEAR)
        information = np.bincount(numbers, is_off * (lengths[windows, courses] / _YEAR) ** 2 / 12)
        usual, variances = lateness.sum() / (information.sum() + _TRENDS**-2), 1 / (information + _TRENDS**-2)
        trends = usual + (lateness - usual * information) * variances
        return cls(np.flatnonzero(is_tested), numbers, events.owners[is_case], windows, days, sums, trends, variances)

    def log_ratios(self, risk: list[int], among: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
        """For each outcome, the log ratio of some windows to those off the drug, and its standard error."""
        at_risk, other = self.days[risk].sum(axis=0), self.days[_OFF].sum(axis=0)
        is_used = np.isin(self.windows, [*risk, *_OFF]) & (among & (at_risk * other > 0))[self.owners]
        owners, outcomes, count = self.owners[is_used], self.outcomes[is_used], len(self.tested)
        at_risk, other = at_risk.clip(1), other.clip(1)
        years = ((self.day_sums[risk].sum(axis=0) / at_risk - self.day_sums[_OFF].sum(axis=0) / other) / _YEAR)[owners]
        odds = (at_risk / other)[owners] * np.exp(self.trends[outcomes] * years)
        log_ratios, errors = share_ratios(outcomes, np.isin(self.windows[is_used], risk), odds, count)
        weights = odds / (1 + odds) ** 2
        apart = np.bincount(outcomes, weights * years, count) / np.bincount(outcomes, weights, count).clip(1e-9)
        return log_ratios, np.sqrt(errors**2 + apart**2 * self.trend_variances)


def self_controlled(cases: Cases, has_companion: np.ndarray) -> pd.DataFrame:
    """One row an outcome: its `log_ratio` on the drug, and those of the parts of its time and of its users."""
    rows = pd.DataFrame({"outcome_id": cases.tested})
    rows["log_ratio"], rows["standard_error"] = cases.log_ratios(_ON)
    parts: dict[str, tuple] = {"run_up": ([RUN_UP],), "early": ([EARLY],), "late": ([LATE],), "waning": ([WANING],)}
    parts |= {"together": (_ON, has_companion), "alone": (_ON, ~has_companion)} if has_companion.any() else {}
    for name, part in parts.items():
        log_ratios, errors = cases.log_ratios(*part)
        # Around any start, everything is diagnosed more often.
        usual = np.median(log_ratios[errors < PRECISE]) if np.sum(errors < PRECISE) >= MIN_NEGATIVE_CONTROLS else 0
        rows[name], rows[f"{name}_error"] = log_ratios - usual, errors
    return rows


def adds_companion(starters: pa.RecordBatch, is_other_drug: np.ndarray) -> np.ndarray:
    """Who, soon after their `index_day`, starts another drug that many of them start then. The mask is by code id."""
    ids = np.flatnonzero(is_other_drug)
    each_itself = sparse.csr_array((np.ones(len(ids), bool), (ids, ids)), (len(is_other_drug),) * 2)
    people, others, days = Fills.of(starters, each_itself).starts(starters, 0)
    lags = days - values(starters, "index_day")[people]
    is_added = (lags >= 0) & (lags <= COMPANION_DAYS)
    is_companion = np.bincount(others, is_added) >= _ADDING_SHARE * len(starters)
    return np.bincount(people, is_added & is_companion[others], len(starters)) > 0


def _window_edges(starters: pa.RecordBatch, design: Design, last_day: int) -> tuple[np.ndarray, np.ndarray]:
    """The person of each course of the drug; and [window, course], each window's first day and the day after the last.

    The windows of a person's courses, some of them empty, fill the spell of their start from the end of its washout.
    """
    people, settings = design.people(starters), design.settings
    spells, starts = people.spells, on_days(values(starters, "index_day"))
    first, last = last_end(starts, spells._replace(end=spells.start)) + settings.washout_days, last_end(starts, spells)
    last = np.where(last >= last_day, last_day, last - LAST_DAYS)
    courses = episodes(design.arms[1], people, settings)
    courses = courses.at(courses.start <= last[courses.person])
    who, start, stop = courses.person, courses.start, courses.end
    is_first, is_last = np.diff(who, prepend=-1) > 0, np.diff(who, append=len(starters)) > 0
    final = np.where(is_last, last[who], np.minimum(stop + WANING_DAYS, np.roll(start, -1) - 1))
    before, early = np.where(is_first, first[who] - 1, np.roll(final, 1)), np.minimum(start + EARLY_DAYS, stop)
    ends = [before, start - RUN_UP_DAYS - 1, start, early, stop, stop + WANING_DAYS, final]
    return who, np.clip(ends, before, final) + 1
