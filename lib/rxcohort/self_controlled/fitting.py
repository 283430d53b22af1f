"""Counts the cases and fits every outcome's model, in a few passes over `observed_users` that all outcomes share."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.timelines import list_offsets, list_values, runs_of
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.cohorts.sampling import is_sampled
from rxcohort.self_controlled.cases import cases_by_outcome, observed_onsets, spans_of
from rxcohort.self_controlled.model import (
    END_OF_OBSERVATION,
    FIRST_DAY,
    PRE_EXPOSURE,
    PRIORS,
    TERMS,
    TREATED,
    WINDOW_TERMS,
    WINDOWS,
    Model,
    cut_cases,
)
from rxcohort.stats.case_series import CaseSeries, Fit, Likelihood, fit, fit_many
from rxcohort.tables.study import ARMS

#: The driver fits this many cases of each outcome. If there are more, that fit is only the start.
SAMPLED_CASES = 4000
#: Observed days that are cut at once: about 250,000 pieces.
DAYS_AT_ONCE = 6_000_000
#: A last step of this size leaves an error that is far below a standard error, and each further step is a Spark job.
#: The term of a first day is slow to settle if it has no events, but it is not reported and then moves no other.
_TOLERANCE = np.where(np.isin(np.arange(TERMS), FIRST_DAY), 1, 0.05)
#: A sample has few events in a short window, and a start that trusted them would cost further passes.
_START_PRIORS = np.where(np.arange(TERMS) < WINDOWS, 0.5, PRIORS)
ARM_COUNTS = ("cases", "observed_days", "treated_days", "treated_events")
_COUNTS = ("users", "with_outcome", "either_cases", "pre_exposure_events", "end_of_observation_events", *ARM_COUNTS)


class Fitted(NamedTuple):
    fit: Fit
    observed: np.ndarray
    expected: np.ndarray
    """The events of each calendar month, as they were and as the model expects them."""


def count_cases(users: Rows, outcomes: int) -> pd.DataFrame:
    """For each `outcome` and `arm`, by their numbers: the `ARM_COUNTS`, and the events of the two probes' windows.

    Both arms share the counts of `users`, of those `with_outcome` on any day, and of `either_cases`: the model's.
    """
    keys = pd.MultiIndex.from_product([range(outcomes), range(len(ARMS))], names=["outcome", "arm"])

    def count(batch: pa.RecordBatch) -> Columns:
        counts = np.zeros((outcomes, len(ARMS), len(_COUNTS)), np.int64)
        counts[..., 0] = len(batch)
        counts[..., 1] = np.bincount(list_values(batch["outcomes"]), minlength=outcomes)[:, None]
        for outcome, cases in _runs_of_cases(batch):
            pieces = cut_cases(cases, np.empty(0, np.int64))
            events = np.bincount(pieces.windows, pieces.events, len(WINDOW_TERMS)).astype(int) @ WINDOW_TERMS
            for arm, term in enumerate(TREATED):
                is_treated = WINDOW_TERMS[pieces.windows, term]
                is_user = np.bincount(pieces.case, is_treated) > 0
                probes = events[[PRE_EXPOSURE[arm], END_OF_OBSERVATION]]
                days = pieces.days @ is_user[pieces.case], pieces.days @ is_treated
                counts[outcome, arm, 2:] += len(cases), *probes, is_user.sum(), *days, events[term]
        return pd.DataFrame(counts.reshape(-1, len(_COUNTS)), keys, _COUNTS).reset_index()

    totals = users.map(count, dict.fromkeys([*keys.names, *_COUNTS], "bigint")).sum_by(*keys.names)
    return totals.set_index(keys.names).reindex(keys, fill_value=0).astype(np.int64).reset_index()


def fit_outcomes(users: Rows, sizes: Mapping[int, int], seed: int) -> dict[int, Fitted]:
    """The models of some outcomes, whose numbers of cases are `sizes`. One that does not converge is left out."""
    shares = {outcome: min(1.0, SAMPLED_CASES / size) for outcome, size in sizes.items()}
    fitted, models, starts = {}, {}, {}
    for outcome, cases in sample_cases(users, shares, seed):
        models[outcome] = Model.of(cases)
        series = models[outcome].series(cases)
        if shares[outcome] < 1:
            start = fit(series, _START_PRIORS)
            starts[outcome] = start.coefficients if start else np.zeros(TERMS)
        elif whole := fit(series, PRIORS):
            _, observed, expected = _by_month(series, whole.coefficients)
            fitted[outcome] = Fitted(whole, observed, expected)

    latest: dict[int, dict[str, np.ndarray]] = {}

    def likelihoods(trials: dict[int, np.ndarray]) -> dict[int, Likelihood]:
        latest.update(_sum_over_cases(users, models, trials))
        sums = {outcome: latest[outcome] for outcome in trials}
        return {
            outcome: Likelihood(each["value"].item(), each["score"], each["information"].reshape(TERMS, TERMS))
            for outcome, each in sums.items()
        }

    for outcome, whole in fit_many(likelihoods, starts, PRIORS, _TOLERANCE).items():
        fitted[outcome] = Fitted(whole, latest[outcome]["observed"], latest[outcome]["expected"])
    return fitted


def sample_cases(users: Rows, shares: Mapping[int, float], seed: int) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each outcome, and a random share of its cases on the driver."""

    def keep(batch: pa.RecordBatch) -> Columns:
        owners, outcomes, _ = observed_onsets(batch)
        wanted = pd.Series(shares).reindex(outcomes, fill_value=0).to_numpy()
        return batch.take(np.unique(owners[is_sampled(batch.select(["person_id"]).take(owners), wanted, seed)]))

    if shares:
        for outcome, cases in cases_by_outcome(users.map(keep, users.schema).collect()):
            if outcome in shares:
                yield outcome, cases.filter(is_sampled(cases, shares[outcome], seed))


def _sum_over_cases(
    users: Rows, models: Mapping[int, Model], trials: Mapping[int, np.ndarray]
) -> dict[int, dict[str, np.ndarray]]:
    """One pass. For each outcome of `trials`: the flat parts of its `Likelihood`, and its events by month."""
    keys = {"outcome": "int", "part": "string", "position": "int"}

    def parts(batch: pa.RecordBatch) -> Iterable[tuple[int, str, np.ndarray, np.ndarray]]:
        for outcome, cases in _runs_of_cases(batch):
            if outcome in trials:
                series = models[outcome].series(cases)
                for name, part in series.likelihood(trials[outcome])._asdict().items():
                    yield outcome, name, np.arange(np.size(part)), np.ravel(part)
                months, observed, expected = _by_month(series, trials[outcome])
                yield outcome, "observed", months, observed
                yield outcome, "expected", months, expected

    def sums(batch: pa.RecordBatch) -> Columns:
        frames = [pd.DataFrame(dict(zip([*keys, "total"], part, strict=True))) for part in parts(batch)]
        return pd.concat(frames) if frames else dict.fromkeys([*keys, "total"], ())

    totals = users.map(sums, keys | {"total": "double"}).sum_by(*keys)
    return {
        outcome: {name: part.to_numpy() for name, part in rows.groupby("part")["total"]}
        for outcome, rows in totals.groupby("outcome")
    }


def _runs_of_cases(users: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each outcome's cases, in runs of about `DAYS_AT_ONCE` observed days."""
    for outcome, cases in cases_by_outcome(users):
        _, first, last = spans_of(cases, "observed")
        days = np.append(0, np.cumsum(last - first + 1))[list_offsets(cases["observed_starts"])]
        yield from ((outcome, cases[run]) for run in runs_of(days, DAYS_AT_ONCE))


def _by_month(series: CaseSeries, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The months that the cases span, and the observed and the expected events of each."""
    months = series.pieces.period
    first = months.min()
    observed, expected = (np.bincount(months - first, n) for n in (series.pieces.events, series.expected(coefficients)))
    return first + np.arange(len(observed)), observed, expected
