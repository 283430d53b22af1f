"""The model of one outcome: both drugs, the probes of its assumptions, and age, calendar time and season."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.timelines import list_offsets
from rxcohort.cohorts.batches import values
from rxcohort.self_controlled.cases import spans_of
from rxcohort.stats.case_series import CaseSeries, Pieces, Spans, cut
from rxcohort.stats.splines import quantile_knots, spline_basis
from rxcohort.tables.study import ARMS

#: The first coefficients, and the bits of a piece's `windows`. A pair has one for each of `ARMS`.
TREATED, FIRST_DAY, PRE_EXPOSURE, END_OF_OBSERVATION = (0, 1), (2, 3), (4, 5), 6
WINDOWS = 7
PROBE_DAYS = 30
_KNOTS = 5
#: Beside the windows: a linear trend, two splines, and two waves of the season.
TERMS = WINDOWS + 1 + 2 * (_KNOTS + 2) + 4
#: The SD of each term's prior. The drugs' own effects are as good as free. For the others, a weak prior keeps a term
#: finite that has no events, and parts age from calendar time, which advance together.
PRIORS = np.where(np.isin(np.arange(TERMS), TREATED), 100.0, 2.0)
#: Months from January of the birth year to the middle of that year, which stands for the birthday.
_TO_BIRTH = 6


class Model(NamedTuple):
    """The knots of the splines, in months of age and in months from January 1970."""

    age_knots: np.ndarray
    calendar_knots: np.ndarray

    @classmethod
    def of(cls, cases: pa.RecordBatch) -> Self:
        """Inner knots at the quartiles of the events, and outer ones at the limits of observed time."""
        observed, births = spans_of(cases, "observed"), _birth_months(cases)
        onsets, limits = month_of(values(cases, "onset")), month_of(np.array([observed.first, observed.last]))

        def knots(events: np.ndarray, limits: np.ndarray) -> np.ndarray:
            return np.unique([limits.min(), *quantile_knots(events, _KNOTS)[1:-1], limits.max()])

        return cls(knots(onsets - births, limits - births[observed.case]), knots(onsets, limits))

    def series(self, cases: pa.RecordBatch) -> CaseSeries:
        """The cases' observed time, cut at each calendar month. A piece's period is its month from January 1970."""
        observed, births = spans_of(cases, "observed"), _birth_months(cases)
        first, last = month_of(np.array([observed.first.min(), observed.last.max()]))
        months = np.arange(first, last + 1)
        pieces = cut_cases(cases, months[1:].astype("datetime64[M]").astype("datetime64[D]").astype(np.int64))
        age_at_first_month, youngest = months[0] - births, months[0] - births.max()
        ages = np.arange(youngest, months[-1] - births.min() + 1)

        shape = len(ages), len(months), 2**WINDOWS
        age_of_piece = (age_at_first_month - youngest)[pieces.case] + pieces.period
        rows, distinct = pd.factorize((age_of_piece * shape[1] + pieces.period) * shape[2] + pieces.windows)
        age, month, windows = np.unravel_index(distinct, shape)
        angles = np.outer(months, [1, 2]) * 2 * np.pi / 12
        years = (months - self.calendar_knots.mean()) / 12
        by_month = np.column_stack([years, _spline(months, self.calendar_knots), np.sin(angles), np.cos(angles)])
        covariates = np.hstack([WINDOW_TERMS[windows], by_month[month], _spline(ages, self.age_knots)[age]])
        return CaseSeries(pieces._replace(period=pieces.period + months[0]), covariates, rows)


def cut_cases(cases: pa.RecordBatch, edges: np.ndarray) -> Pieces:
    """The cases' observed time, cut at `edges` and at the `WINDOWS`.

    An episode's first day is apart from the treated days, since the claims do not say what came first on it.
    """
    observed, episodes = spans_of(cases, "observed"), [spans_of(cases, arm) for arm in ARMS]
    everybody, last_days = np.arange(len(cases)), observed.last[list_offsets(cases["observed_ends"])[1:] - 1]
    windows = [
        *(Spans(case, first + 1, last) for case, first, last in episodes),
        *(Spans(case, first, first) for case, first, _ in episodes),
        *(Spans(case, first - PROBE_DAYS, first - 1) for case, first, _ in episodes),
        Spans(everybody, last_days - PROBE_DAYS + 1, last_days),
    ]
    return cut(observed, windows, (everybody, values(cases, "onset")), edges)


def month_of(days: np.ndarray) -> np.ndarray:
    return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def _birth_months(cases: pa.RecordBatch) -> np.ndarray:
    return (values(cases, "birth_year").astype(np.int64) - 1970) * 12 + _TO_BIRTH


def _spline(months: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Columns of zeros stand in for tied knots, so that every model has the same terms."""
    return np.pad(spline_basis(months, knots), ((0, 0), (0, _KNOTS - len(knots))))


def _window_terms() -> np.ndarray:
    """A row for each set of windows. A day of one episode is not also a day before the next."""
    terms = np.arange(2**WINDOWS)[:, None] >> np.arange(WINDOWS) & 1
    terms[:, PRE_EXPOSURE] *= 1 - (terms[:, TREATED] | terms[:, FIRST_DAY])
    return terms.astype(np.int8)


WINDOW_TERMS = _window_terms()
