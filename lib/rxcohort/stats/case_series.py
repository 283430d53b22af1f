"""The self-controlled case series (Farrington, 1995): a Poisson model, conditional on each case's number of events.

`cut` divides observed time into pieces of constant rate, a `CaseSeries` gives them covariates, and `fit` estimates the
log rate ratios. A `Likelihood` is a sum over cases, so `fit_many` can work on cases that no one machine holds.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtri, lambertw

_MOST_PASSES = 60
#: From a poor start, Newton's step for a rate is far too long.
_LONGEST_STEP = 3
_DAY_BITS = 32


class Spans(NamedTuple):
    """Runs of days that include both their ends. They may overlap, and be in any order."""

    case: np.ndarray
    first: np.ndarray
    last: np.ndarray


class Pieces(NamedTuple):
    """Runs of observed days that lie in one period and in the same windows, in the order of case and day."""

    case: np.ndarray
    period: np.ndarray
    windows: np.ndarray
    """Bit `i` is set if the piece lies in `windows[i]`."""
    days: np.ndarray
    events: np.ndarray


def cut(observed: Spans, windows: Sequence[Spans], events: tuple[np.ndarray, np.ndarray], edges: np.ndarray) -> Pieces:
    """The pieces of the observed days. `events` are cases and days, and those on other days are ignored.

    The ascending `edges` are the first days of periods 1, 2 and so on. Period 0 is all that comes before.
    """
    bounds = [_bounds(spans) for spans in (observed, *windows)]
    changes = np.sort(np.concatenate([keys for pair in bounds for keys in pair]), kind="stable")
    is_run = _is_inside(changes[:-1], *bounds[0]) & (changes[:-1] < changes[1:])
    starts, stops = changes[:-1][is_run], changes[1:][is_run]
    bits = np.zeros(len(starts), np.int64)
    for bit, window in enumerate(bounds[1:]):
        bits[_is_inside(starts, *window)] += 1 << bit

    cases = (starts + 2 ** (_DAY_BITS - 1)) >> _DAY_BITS
    first_days, stop_days = starts - _key(cases, 0), stops - _key(cases, 0)
    first_periods = np.searchsorted(edges, first_days, "right")
    counts = np.searchsorted(edges, stop_days, "left") - first_periods + 1
    offsets = np.append(0, np.cumsum(counts))
    periods = np.arange(offsets[-1]) + np.repeat(first_periods - offsets[:-1], counts)
    lows, highs = np.append(0, edges)[periods], np.append(edges, 0)[periods]
    lows[offsets[:-1]], highs[offsets[1:] - 1] = first_days, stop_days

    keys = _key(*events)
    is_observed = _is_inside(keys, starts, stops)
    runs = np.searchsorted(starts, keys[is_observed], "right") - 1
    pieces = offsets[runs] + np.searchsorted(edges, events[1][is_observed], "right") - first_periods[runs]
    counted = np.bincount(pieces, minlength=len(periods))
    return Pieces(np.repeat(cases, counts), periods, np.repeat(bits, counts), highs - lows, counted)


def _key(cases: np.ndarray, days: np.ndarray | int) -> np.ndarray:
    return (cases.astype(np.int64) << _DAY_BITS) + days


def _bounds(spans: Spans) -> tuple[np.ndarray, np.ndarray]:
    """The sorted keys of the first days, and of the days after the last, of the spans that have any days."""
    case, first, last = (column[spans.first <= spans.last] for column in spans)
    return np.sort(_key(case, first), kind="stable"), np.sort(_key(case, last) + 1, kind="stable")


def _is_inside(keys: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    return np.searchsorted(starts, keys, "right") > np.searchsorted(stops, keys, "right")


class Likelihood(NamedTuple):
    """A log-likelihood, but for a constant, with its gradient and minus its Hessian."""

    value: float
    score: np.ndarray
    information: np.ndarray


class CaseSeries:
    """Pieces with their covariates: piece `i` has `covariates[rows[i]]`. The fewer the rows, the faster it is."""

    def __init__(self, pieces: Pieces, covariates: np.ndarray, rows: np.ndarray) -> None:
        self.pieces, self.covariates, self.rows = pieces, covariates, rows
        self._offsets = np.flatnonzero(np.diff(pieces.case, prepend=-1, append=-1))
        self._case_events = np.add.reduceat(pieces.events, self._offsets[:-1])
        self._row_events = np.bincount(rows, pieces.events, len(covariates))

    def expected(self, coefficients: np.ndarray) -> np.ndarray:
        """The events that the model expects in each piece, given each case's total."""
        return self._share_out(self.covariates @ coefficients)[0]

    def likelihood(self, coefficients: np.ndarray) -> Likelihood:
        log_rates, covariates = self.covariates @ coefficients, self.covariates
        expected, totals = self._share_out(log_rates)
        by_row = np.bincount(self.rows, expected, len(covariates))
        by_case = sparse.csr_array((expected, self.rows, self._offsets), (len(totals), len(covariates))) @ covariates
        # Each is a product of a matrix with itself, which BLAS does in half the time.
        squares = covariates * np.sqrt(by_row)[:, None]
        means = by_case / np.sqrt(np.maximum(self._case_events, 1))[:, None]
        return Likelihood(
            self._row_events @ log_rates - self._case_events @ np.log(totals),
            (self._row_events - by_row) @ covariates,
            squares.T @ squares - means.T @ means,
        )

    def _share_out(self, log_rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The expected events of each piece, and each case's sum of rate times days."""
        weights = np.exp(log_rates)[self.rows] * self.pieces.days
        totals = np.add.reduceat(weights, self._offsets[:-1])
        return weights * np.repeat(self._case_events / totals, np.diff(self._offsets)), totals


class Fit(NamedTuple):
    coefficients: np.ndarray
    covariance: np.ndarray

    def contrast(self, weights: np.ndarray) -> tuple[float, float]:
        """A weighted sum of the coefficients, and its standard error."""
        return weights @ self.coefficients, np.sqrt(weights @ self.covariance @ weights)


def fit(series: CaseSeries, prior_sds: np.ndarray) -> Fit | None:
    """The model of cases that are all in memory, or None if it does not converge. See `fit_many`."""
    start = np.zeros(len(prior_sds))
    return fit_many(lambda at: {0: series.likelihood(at[0])}, {0: start}, prior_sds, 1e-6).get(0)


def fit_many(
    likelihoods: Callable[[dict[int, np.ndarray]], Mapping[int, Likelihood]],
    starts: Mapping[int, np.ndarray],
    prior_sds: np.ndarray,
    tolerance: float | np.ndarray,
) -> dict[int, Fit]:
    """Fit numbered models by Newton's method, with one call of `likelihoods` a pass for all that are not yet done.

    Each coefficient has a normal prior round 0. Its SD may be infinite if the cases identify that coefficient.
    A model is done after a step that moves no coefficient by more than its `tolerance`, which leaves an error of about
    the square of that. A model that does not converge is left out.
    """
    precisions, trials, fits = prior_sds**-2.0, dict(starts), dict[int, Fit]()
    best: dict[int, tuple[float, np.ndarray]] = {}
    for _ in range(_MOST_PASSES):
        if not trials:
            break
        for model, (value, score, information) in likelihoods(dict(trials)).items():
            at = trials[model]
            value -= precisions @ at**2 / 2
            if model in best and not value >= best[model][0] - 1e-10 * abs(best[model][0]):
                trials[model] = (at + best[model][1]) / 2
                continue
            best[model] = value, at
            covariance = np.linalg.inv(information + np.diag(precisions))
            step = covariance @ (score - precisions * at)
            if (np.abs(step) > tolerance).any():
                trials[model] = at + step * min(1, _LONGEST_STEP / np.abs(step).max())
            else:
                fits[model] = Fit(at + step, covariance)
                del trials[model]
    return fits


def window_ratio(found: Fit, term: int, events: int, prior_sd: float) -> np.ndarray:
    """The rate ratio of a short window that holds `events`, without its prior, and its 95% likelihood limits.

    Wald's limits cannot show that a window with no events has too few. These take the profile likelihood to be that
    of a Poisson count with the fit's information, and so need no further pass. All are NaN if there is none.
    """
    log_ratio, information = found.coefficients[term], 1 / found.covariance[term, term] - prior_sd**-2
    if information < 1e-6:
        return np.full(3, np.nan)
    fitted, drop = events - log_ratio / prior_sd**2, chdtri(1, 0.05) / 2
    count = events * information / fitted
    limits = -count * lambertw(-np.exp(-1 - drop / count), [0, -1]).real if events else [0, drop]
    return np.array([count, *limits]) / information * np.exp(log_ratio)


def deviation(observed: np.ndarray, expected: np.ndarray, allowed: float) -> tuple[float, bool]:
    """The factor by which Poisson counts are typically off what is expected, and whether it exceeds `allowed`.

    Each count is taken to be off by one common factor, upwards or downwards with equal chance. The estimate is by
    maximum likelihood, up to 10, and the test is a one-sided likelihood ratio at 5%.
    """
    factors = np.union1d(np.geomspace(1, 10, 500), [allowed])
    above, below = (np.outer(np.log(each), observed) - np.outer(each, expected) for each in (factors, 1 / factors))
    values = np.logaddexp(above, below).sum(axis=1)
    return factors[values.argmax()], bool(2 * (values.max() - values[factors <= allowed].max()) > chdtri(1, 0.1))
