"""The two passes over the cohort that every estimate is made from.

The first totals people by the day on which they leave, which is all that a Cox model of two arms needs. The second
needs those fits, and totals each matched set's influence on them. Both take one chunk at a time, and their results add.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

from rxcohort.cohorts.batches import sum_by
from rxcohort.cohorts.design import NEVER
from rxcohort.cohorts.follow_up import END_REASONS
from rxcohort.cohorts.outcomes import Outcomes
from rxcohort.settings.study import StudySettings
from rxcohort.stats.survival import CoxFit, RiskTable, fit_cox, risk_table
from rxcohort.tables.study import ARMS, FOLLOW_UPS, METHODS


class Analysis(NamedTuple):
    outcome: int
    method: str
    follow_up: str


class Observed(NamedTuple):
    """The people of one chunk who are in one analysis."""

    days: np.ndarray
    event: np.ndarray
    arm: np.ndarray
    weight: np.ndarray
    sets: np.ndarray
    reasons: np.ndarray


class Result(NamedTuple):
    analysis: Analysis
    table: RiskTable
    fit: CoxFit | None
    clustered_variance: float
    squared_event_weight: np.ndarray
    """[arm]"""
    ends: np.ndarray
    """[arm, reason]: people."""


#: Applies a function to each chunk, and adds up its other columns, all floats, by the key columns, all integers.
SumOverChunks = Callable[[Callable[[pd.DataFrame], pd.DataFrame], Sequence[str], Sequence[str]], pd.DataFrame]

_ANALYSES_AT_ONCE = 1000
_BY_DAY = [f"{arm}_{name}" for name in RiskTable._fields[1:] for arm in ARMS]
_TOTALS = ["variance", *(f"{arm}_{name}" for arm in ARMS for name in ("squared_event_weight", *END_REASONS))]


def plan_analyses(outcomes: Outcomes, settings: StudySettings) -> list[Analysis]:
    """Every method and follow-up for a named outcome; the primary one alone for a scanned group."""
    every = [(method, follow_up) for method in METHODS for follow_up in FOLLOW_UPS]
    return [
        Analysis(outcome, *way)
        for outcome, role in enumerate(outcomes.roles)
        for way in ([(settings.method, settings.follow_up)] if role == "scan" else every)
    ]


def analyse(sum_over_chunks: SumOverChunks, analyses: Sequence[Analysis]) -> Iterator[list[Result]]:
    """The results in batches, since the driver holds a total for each analysis and day of a batch."""
    for first in range(0, len(analyses), _ANALYSES_AT_ONCE):
        yield _analyse_together(sum_over_chunks, analyses[first : first + _ANALYSES_AT_ONCE])


def _analyse_together(sum_over_chunks: SumOverChunks, analyses: Sequence[Analysis]) -> list[Result]:
    by_day = sum_over_chunks(lambda chunk: _tally_days(chunk, analyses), ["analysis", "day"], _BY_DAY)
    edges = np.searchsorted(by_day["analysis"], np.arange(len(analyses) + 1))
    days, sums = by_day["day"].to_numpy(), by_day[_BY_DAY].to_numpy().T.reshape(-1, len(ARMS), len(by_day))
    tables = [RiskTable(days[low:high], *sums[..., low:high]) for low, high in pairwise(edges)]
    fits = [fit_cox(table) for table in tables]
    by_analysis = sum_over_chunks(lambda chunk: _tally_sets(chunk, analyses, fits), ["analysis"], _TOTALS)
    totals = by_analysis[_TOTALS].to_numpy()
    by_arm = totals[:, 1:].reshape(len(analyses), len(ARMS), -1)
    return list(map(Result, analyses, tables, fits, totals[:, 0], by_arm[..., 0], by_arm[..., 1:]))


def in_spark(follow_up: DataFrame, scores: DataFrame) -> SumOverChunks:
    chunks = follow_up.join(scores.drop("study", "bin", "propensity"), "person_id", "inner").groupBy("chunk")

    def sum_over_chunks(tally: Callable, keys: Sequence[str], sums: Sequence[str]) -> pd.DataFrame:
        schema = ", ".join([*(f"{name} int" for name in keys), *(f"{name} double" for name in sums)])
        return sum_by(chunks.applyInPandas(tally, schema), *keys)

    return sum_over_chunks


def first_outcomes(chunk: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One entry for each person and outcome that they ever have: their row, the outcome, and its onset."""
    owners = np.repeat(np.arange(len(chunk)), chunk["outcomes"].map(len))
    return owners, np.concatenate(chunk["outcomes"].to_numpy()), np.concatenate(chunk["onsets"].to_numpy())


def observe(chunk: pd.DataFrame, analyses: Sequence[Analysis]) -> Iterator[Observed]:
    """From rows of `follow_up` beside `scores`. Who had the outcome by the index date is out, with their whole set."""
    people, arm = len(chunk), chunk["treated"].to_numpy()
    owners, outcomes, onsets = first_outcomes(chunk)
    entries_of = pd.Series(outcomes).groupby(outcomes).indices
    sets = {m: chunk.get(f"{m}_set", chunk["person_id"]).factorize()[0] for m in METHODS}
    weights = {m: np.asarray(chunk.get(f"{m}_weight", np.ones(people))) for m in METHODS}
    followed = {name: (chunk[f"{name}_days"].to_numpy(), chunk[f"{name}_end"].to_numpy()) for name in FOLLOW_UPS}

    for outcome, method, follow_up in analyses:
        entries = entries_of.get(outcome, [])
        onset = np.full(people, NEVER)
        onset[owners[entries]] = onsets[entries]
        has_earlier_outcome = np.zeros(people, bool)
        has_earlier_outcome[sets[method][onset <= 0]] = True
        rows = np.flatnonzero((weights[method] > 0) & ~has_earlier_outcome[sets[method]])
        onset, (days, reasons) = onset[rows], (column[rows] for column in followed[follow_up])
        event = onset <= days
        yield Observed(
            np.minimum(onset, days), event, arm[rows], weights[method][rows], sets[method][rows], reasons * ~event
        )


def _tally_days(chunk: pd.DataFrame, analyses: Sequence[Analysis]) -> pd.DataFrame:
    tables = [risk_table(*observed[:4]) for observed in observe(chunk, analyses)]
    sums = pd.DataFrame(np.concatenate([np.concatenate(table[1:]) for table in tables], axis=1).T, columns=_BY_DAY)
    numbers = np.repeat(np.arange(len(tables)), [len(table.days) for table in tables])
    return sums.assign(analysis=numbers, day=np.concatenate([table.days for table in tables]))


def _tally_sets(chunk: pd.DataFrame, analyses: Sequence[Analysis], fits: Sequence[CoxFit | None]) -> pd.DataFrame:
    rows = []
    for observed, fit in zip(observe(chunk, analyses), fits, strict=True):
        variance = np.square(np.bincount(observed.sets, fit.influence(*observed[:4]))).sum() if fit else 0
        squares = np.bincount(observed.arm[observed.event], observed.weight[observed.event] ** 2, len(ARMS))
        ends = np.bincount(observed.arm * len(END_REASONS) + observed.reasons, minlength=len(ARMS) * len(END_REASONS))
        rows.append([variance, *np.column_stack([squares, ends.reshape(len(ARMS), -1)]).ravel()])
    return pd.DataFrame(rows, columns=_TOTALS, dtype=float).assign(analysis=range(len(rows)))
