"""The two passes over a cohort that every estimate is made from.

The first totals people by the day on which they leave, which is all that a Cox model of two arms needs. The second
needs those fits, and totals each matched set's influence on them. Both take one chunk at a time, and their results add.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.timelines import list_array, list_offsets, list_values
from rxcohort.cohorts.follow_up import END_REASONS
from rxcohort.cohorts.rows import Columns
from rxcohort.stats.survival import (
    CoxFit,
    Estimate,
    Exit,
    RiskTable,
    fit_cox,
    risk_by,
    squared_event_weights,
    total_by_day,
)
from rxcohort.study.chunks import Analysis, Chunk, Cohort, Observed
from rxcohort.tables.study import ARMS

_ANALYSES_AT_ONCE = 400
_BY_DAY = {"analysis": "int", "days": "array<int>", "sums": "array<double>"}
_A_DAY = len(RiskTable._fields) - 1, len(ARMS)
_BY_ARM = ("squared_event_weight", *END_REASONS)


class Result(NamedTuple):
    analysis: Analysis
    table: RiskTable
    fit: CoxFit | None
    estimates: dict[object, tuple[float, float]]
    """Each value with its variance, clustered on matched sets: `log_ratio`, `trend`, and (day, 0 to 2) of `risk_by`."""
    totals: dict[str, np.ndarray]
    """For each arm, the `squared_event_weight`, and the people whose follow-up ended for each of `END_REASONS`."""

    @property
    def people(self) -> np.ndarray:
        """The people of each arm; after a lag or in a later period, those who reach it."""
        return self.table.exits @ self.analysis.reaches(self.table.days)

    @property
    def days_at_risk(self) -> np.ndarray:
        """For each day of the table, the time that those who left on it had spent at risk."""
        return self.analysis.days_at_risk(self.table.days)


def analyse(cohort: Cohort, analyses: Sequence[Analysis], in_depth: range = range(0)) -> Iterator[list[Result]]:
    """The results in batches, since a task and the driver hold a total for each analysis and day of a batch.

    The outcomes `in_depth` also get their `trend`, and the reasons why follow-up ended.
    """
    cohort = cohort.held()
    for first in range(0, len(analyses), _ANALYSES_AT_ONCE):
        yield _analyse_together(cohort, analyses[first : first + _ANALYSES_AT_ONCE], in_depth)


def risk_tables(cohort: Cohort, analyses: Sequence[Analysis]) -> list[RiskTable]:
    """The first pass: the totals by day of each analysis."""
    if len(cohort.chunks) == 1:  # Nothing needs adding up.
        return [RiskTable.of(*total_by_day(*cohort.chunks[0].observe(each)[:5])) for each in analyses]
    of_chunks = cohort.map(lambda chunk: _tally_days(chunk, analyses), _BY_DAY)
    rows = of_chunks.map_groups(["analysis"], _add_days, _BY_DAY).collect().sort_by("analysis")
    edges = list_offsets(rows["days"])[1:-1]
    days, sums = list_values(rows["days"]), list_values(rows["sums"]).reshape(-1, *_A_DAY)
    return list(map(RiskTable.of, np.split(days, edges), np.split(sums, edges)))


def _analyse_together(cohort: Cohort, analyses: Sequence[Analysis], in_depth: range) -> list[Result]:
    tables = risk_tables(cohort, analyses)
    fits = [fit_cox(table) for table in tables]
    wanted = [_estimates(*each, in_depth) for each in zip(analyses, tables, fits, strict=True)]

    def tally(chunk: Chunk) -> Columns:
        totals = np.concatenate([_tally_sets(chunk, *each, in_depth) for each in zip(analyses, wanted, strict=True)])
        return {"position": np.arange(len(totals)), "total": totals}

    totals = cohort.total(tally, ["position"], ["total"])["total"].to_numpy()
    parts = np.split(totals, np.cumsum([len(each) + len(ARMS) * len(_BY_ARM) for each in wanted])[:-1])
    return [
        Result(
            analysis,
            table,
            fit,
            {name: (each.value, variance) for (name, each), variance in zip(estimates.items(), part, strict=False)},
            dict(zip(_BY_ARM, part[len(estimates) :].reshape(-1, len(ARMS)), strict=True)),
        )
        for analysis, table, fit, estimates, part in zip(analyses, tables, fits, wanted, parts, strict=True)
    ]


def _estimates(analysis: Analysis, table: RiskTable, fit: CoxFit | None, in_depth: range) -> dict[object, Estimate]:
    found: dict[object, Estimate] = {"log_ratio": fit.log_ratio} if fit else {}
    if fit and analysis.outcome in in_depth:
        found["trend"] = fit.trend
    return found | {(day, n): each for day in analysis.risk_days for n, each in enumerate(risk_by(table, day))}


def _tally_days(chunk: Chunk, analyses: Sequence[Analysis]) -> Columns:
    return _as_rows(np.arange(len(analyses)), [total_by_day(*chunk.observe(each)[:5]) for each in analyses])


def _add_days(rows: pa.RecordBatch) -> Columns:
    """Adds up one analysis's rows, of which there is one for each chunk."""
    if len(rows) == 1:
        return rows
    sums = pd.DataFrame(list_values(rows["sums"]).reshape(-1, np.prod(_A_DAY)))
    totals = sums.groupby(list_values(rows["days"])).sum()
    return _as_rows(rows["analysis"].to_numpy()[:1], [(totals.index.to_numpy(), totals.to_numpy())])


def _as_rows(numbers: np.ndarray, tables: Sequence[tuple[np.ndarray, np.ndarray]]) -> dict[str, object]:
    days, sums = map(np.concatenate, zip(*tables, strict=True))
    edges = np.cumsum([0, *(len(each) for each, _ in tables)])
    lists = {
        "days": list_array(edges, days.astype(np.int32)),
        "sums": list_array(edges * np.prod(_A_DAY), sums.ravel()),
    }
    return {"analysis": numbers, **lists}


def _tally_sets(chunk: Chunk, analysis: Analysis, estimates: dict[object, Estimate], in_depth: range) -> np.ndarray:
    """The chunk's part of the variance of each estimate, and then of `Result.totals`."""
    rows, totals = chunk.observe(analysis), np.zeros((len(_BY_ARM), len(ARMS)))
    sets = chunk.sets(analysis.method)
    sets = sets[rows.owners] if len(rows.owners) > len(sets) else sets
    variances = [each.influence.variance(*rows[:4], sets) for each in estimates.values()]
    totals[0] = squared_event_weights(*rows[1:4], rows.owners, len(chunk.treated))
    if analysis.outcome in in_depth:
        totals[1:] = _count_ends(chunk, analysis, rows.at(slice(len(chunk.treated))))
    return np.concatenate([variances, totals.ravel()])


def _count_ends(chunk: Chunk, analysis: Analysis, people: Observed) -> np.ndarray:
    """The people analysed, by [the reason why their follow-up ended, arm]."""
    reasons = np.where(people.exits == Exit.EVENT, END_REASONS.index("outcome"), chunk.reasons(analysis.follow_up))
    is_analysed = (people.weight > 0) & analysis.reaches(people.days)
    return np.bincount(len(ARMS) * reasons + people.arm, is_analysed, len(ARMS) * len(END_REASONS)).reshape(
        -1, len(ARMS)
    )
