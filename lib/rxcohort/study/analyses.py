"""The two passes over a cohort that every estimate is made from.

The first totals people by the day on which they leave, which is all that a Cox model of two arms needs. The second
needs those fits, and totals each matched set's influence on them. Both take one chunk at a time, and their results add.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numba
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
#: `people` are those who reach a lag or a later period, and `everybody` is all. `days` are those at risk.
TOTALS = ("people", "events", "days", "everybody", "weight", "event_weight", "weighted_days")
_BY_ARM = ("squared_event_weight", *END_REASONS)


class Result(NamedTuple):
    analysis: Analysis
    table: RiskTable
    fit: CoxFit | None
    estimates: dict[object, tuple[float, float]]
    """Each value with its variance, clustered on matched sets: `log_ratio`, `trend`, and (day, 0 to 2) of `risk_by`."""
    totals: dict[str, np.ndarray]
    """For each arm, the `TOTALS`, the `squared_event_weight`, and the people who left for each of `END_REASONS`."""


def analyse(cohort: Cohort, analyses: Sequence[Analysis], in_depth: range = range(0)) -> Iterator[list[Result]]:
    """The results in batches, since a task and the driver hold a total for each analysis and day of a batch.

    The outcomes `in_depth` also get their `trend`, and the reasons why follow-up ended.
    """
    cohort = cohort.held()
    for first in range(0, len(analyses), _ANALYSES_AT_ONCE):
        batch = analyses[first : first + _ANALYSES_AT_ONCE]
        if len(cohort.chunks) == 1:
            yield [_analyse_whole(cohort.chunks[0], each, in_depth) for each in batch]
        else:
            yield _analyse_together(cohort, batch, in_depth)


def risk_tables(cohort: Cohort, analyses: Sequence[Analysis]) -> list[RiskTable]:
    """The first pass: the totals by day of each analysis."""
    of_chunks = cohort.map(lambda chunk: _tally_days(chunk, analyses), _BY_DAY)
    rows = of_chunks.map_groups(["analysis"], _add_days, _BY_DAY).collect().sort_by("analysis")
    edges = list_offsets(rows["days"])[1:-1]
    days, sums = list_values(rows["days"]), list_values(rows["sums"]).reshape(-1, *_A_DAY).transpose(1, 2, 0)
    return list(map(RiskTable.of, np.split(days, edges), np.split(sums, edges, axis=2)))


def _analyse_whole(chunk: Chunk, analysis: Analysis, in_depth: range) -> Result:
    """Both passes at once, for a cohort of one chunk."""
    rows = chunk.observe(analysis)
    fit = fit_cox(table := RiskTable.of(*total_by_day(*rows[:5])))
    estimates = _estimates(analysis, table, fit, in_depth)
    return _result(analysis, table, fit, estimates, _tally_sets(chunk, rows, analysis, estimates, in_depth))


def _analyse_together(cohort: Cohort, analyses: Sequence[Analysis], in_depth: range) -> list[Result]:
    tables = risk_tables(cohort, analyses)
    fits = [fit_cox(table) for table in tables]
    wanted = [_estimates(*each, in_depth) for each in zip(analyses, tables, fits, strict=True)]

    def tally(chunk: Chunk) -> Columns:
        asked = zip(analyses, wanted, strict=True)
        totals = np.concatenate([_tally_sets(chunk, chunk.observe(each[0]), *each, in_depth) for each in asked])
        return {"position": np.arange(len(totals)), "total": totals}

    totals = cohort.total(tally, ["position"], ["total"])["total"].to_numpy()
    parts = np.split(totals, np.cumsum([len(each) + len(ARMS) * len(_BY_ARM) for each in wanted])[:-1])
    return list(map(_result, analyses, tables, fits, wanted, parts))


def _result(
    analysis: Analysis, table: RiskTable, fit: CoxFit | None, estimates: dict[object, Estimate], tallied: np.ndarray
) -> Result:
    values = {name: (each.value, variance) for (name, each), variance in zip(estimates.items(), tallied, strict=False)}
    summed = _over_days(*table[1:5], analysis.reaches(table.days), analysis.days_at_risk(table.days))
    totals = dict(zip(TOTALS + _BY_ARM, (*summed, *tallied[len(estimates) :].reshape(-1, len(ARMS))), strict=True))
    if analysis.is_recurrent:  # The table leaves out those who are in a pause when the period begins.
        totals["people"] = sum(totals[reason] for reason in END_REASONS)
    return Result(analysis, table, fit, values, totals)


@numba.njit(cache=True, nogil=True, fastmath={"reassoc"})
def _over_days(
    exits: np.ndarray,
    events: np.ndarray,
    exit_weight: np.ndarray,
    event_weight: np.ndarray,
    reaches: np.ndarray,
    days: np.ndarray,
) -> np.ndarray:
    """[`TOTALS`, arm], from a `RiskTable` and the `days` at risk of those who leave on each of its days."""
    totals = np.zeros((len(TOTALS), 2))
    for arm in range(2):
        people = person_days = weighted_days = 0.0
        for day in range(len(days)):
            people += exits[arm, day] * reaches[day]
            person_days += exits[arm, day] * days[day]
            weighted_days += exit_weight[arm, day] * days[day]
        totals[:4, arm] = people, float(events[arm].sum()), person_days, float(exits[arm].sum())
        totals[4:, arm] = exit_weight[arm].sum(), event_weight[arm].sum(), weighted_days
    return totals


def _estimates(analysis: Analysis, table: RiskTable, fit: CoxFit | None, in_depth: range) -> dict[object, Estimate]:
    found: dict[object, Estimate] = {"log_ratio": fit.log_ratio} if fit else {}
    if fit and analysis.outcome in in_depth:
        found["trend"] = fit.trend
    return found | {(day, n): each for day in analysis.risk_days for n, each in enumerate(risk_by(table, day))}


def _tally_days(chunk: Chunk, analyses: Sequence[Analysis]) -> Columns:
    tables = (total_by_day(*chunk.observe(each)[:5]) for each in analyses)
    return _as_rows(np.arange(len(analyses)), [(days, sums.transpose(2, 0, 1)) for days, sums in tables])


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


def _tally_sets(
    chunk: Chunk, rows: Observed, analysis: Analysis, estimates: dict[object, Estimate], in_depth: range
) -> np.ndarray:
    """The chunk's part of the variance of each estimate, and then of the totals that no `RiskTable` holds."""
    sets, totals = chunk.sets(analysis.method), np.zeros((len(_BY_ARM), len(ARMS)))
    sets = sets[rows.owners] if len(rows.owners) > len(sets) else sets
    variances = [each.influence.variance(*rows[:4], sets) for each in estimates.values()]
    totals[0] = squared_event_weights(*rows[1:4], rows.owners, len(chunk.treated))
    if analysis.outcome in in_depth or analysis.is_recurrent:
        totals[1:] = _count_ends(chunk, analysis, rows.at(slice(len(chunk.treated))))
    return np.concatenate([variances, totals.ravel()])


def _count_ends(chunk: Chunk, analysis: Analysis, people: Observed) -> np.ndarray:
    """The people analysed, by [the reason why their follow-up ended, arm]."""
    reasons = np.where(people.exits == Exit.EVENT, END_REASONS.index("outcome"), chunk.reasons(analysis.follow_up))
    is_analysed = (people.weight > 0) & analysis.reaches(people.days)
    return np.bincount(len(ARMS) * reasons + people.arm, is_analysed, len(ARMS) * len(END_REASONS)).reshape(
        -1, len(ARMS)
    )
