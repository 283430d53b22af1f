"""Turns the results of analyses into rows: hazard ratios, rates, risks and curves."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr, ndtri

from rxcohort.cohorts.follow_up import END_REASONS
from rxcohort.cohorts.outcome_months import THOUSAND_YEARS
from rxcohort.cohorts.outcomes import Outcomes
from rxcohort.stats.bias import e_values
from rxcohort.stats.rates import rate_difference_interval, rate_interval, rate_ratio_interval
from rxcohort.stats.survival import kaplan_meier
from rxcohort.study.adjustments import CRUDE
from rxcohort.study.analyses import Result
from rxcohort.study.strata import Stratum
from rxcohort.tables.effects import CENSORING, RISKS, SURVIVAL
from rxcohort.tables.study import ARMS

_FEW_EVENTS = 10
_Z = ndtri(0.975)


def effects(results: Sequence[Result], outcomes: Outcomes, strata: Mapping[Stratum, tuple[str, str]]) -> pd.DataFrame:
    """One row a result: its `role`, stratum, period, counts, rates and uncalibrated hazard ratio."""
    analyses = [result.analysis for result in results]
    table = pd.DataFrame([_name(result, outcomes) for result in results])
    table["role"] = outcomes.roles[[each.outcome for each in analyses]]
    table[["by", "stratum"]] = [strata[each.stratum] if each.stratum else (None, None) for each in analyses]
    table[["first_day", "last_day"]] = [each.period for each in analyses]
    counts = np.array([[r.people, r.table.events.sum(axis=1), r.table.exits @ r.days_at_risk] for r in results])
    for arm, name in enumerate(ARMS):
        table[[f"{name}_people", f"{name}_events", f"{name}_days"]] = counts[..., arm].astype(np.int64)

    log_ratio, error = np.array([_log_ratio_and_error(result) for result in results]).T
    ratios = np.exp([log_ratio, log_ratio - _Z * error, log_ratio + _Z * error])
    trend, variance = np.array([result.estimates.get("trend", (np.nan, np.nan)) for result in results]).T
    share = counts[:, 1].sum(axis=1) / counts[:, 0].sum(axis=1).clip(1)
    share[[each.is_recurrent for each in analyses]] = 0  # A ratio of counts needs no conversion, however common.
    e_value, e_value_ci = e_values(ratios[0], ratios[1], ratios[2], share)
    return table.assign(
        **dict(zip(["hazard_ratio", "ci_low", "ci_high"], ratios, strict=True)),
        standard_error=error,
        p=2 * ndtr(-np.abs(log_ratio) / error),
        proportionality_p=chdtrc(1, trend**2 / np.where(variance > 1e-12, variance, np.nan)),
        e_value=e_value,
        e_value_ci=e_value_ci,
        **_rates(results),
    )


def with_interaction(strata: pd.DataFrame) -> pd.DataFrame:
    """Adds `interaction_p`: Cochran's test that an outcome's ratio is the same in the estimable strata of one `by`."""
    precision, keys = 1 / strata["standard_error"] ** 2, [strata["outcome"], strata["by"]]

    def total(column: pd.Series) -> pd.Series:
        return column.groupby(keys).transform("sum")

    log_ratio, freedom = np.log(strata["hazard_ratio"]), total(precision.notna()) - 1
    spread = total(precision * (log_ratio - total(precision * log_ratio) / total(precision)) ** 2)
    return strata.assign(interaction_p=chdtrc(freedom.where(freedom > 0), spread))


def risks(results: Sequence[Result], outcomes: Outcomes) -> pd.DataFrame:
    """The rows of `risks`, but for their verdict."""
    rows = []
    for result in results:
        for day in result.analysis.risk_days:
            values, variances = np.array([result.estimates[day, number] for number in range(3)]).T
            # No events in an arm leave its risk without a variance, which is no certainty.
            errors = np.where(np.append(values[:2] > 0, (values[:2] > 0).all()), np.sqrt(variances), np.nan)
            row = {**_name(result, outcomes), "days": day, "difference": values[2]}
            row |= {"ci_low": values[2] - _Z * errors[2], "ci_high": values[2] + _Z * errors[2]}
            with np.errstate(divide="ignore", invalid="ignore"):
                row["number_needed_to_harm"] = 1 / values[2] if values[2] else np.nan
                for arm, risk, error in zip(ARMS, values, errors, strict=False):
                    spread = np.exp(_Z * error / (1 - risk) / -np.log1p(-risk))
                    limits = -np.expm1(np.log1p(-risk) * np.array([1 / spread, spread]))
                    row |= {f"{arm}_risk": risk, f"{arm}_risk_low": limits[0], f"{arm}_risk_high": limits[1]}
            rows.append(row)
    return pd.DataFrame(rows, columns=[name for name in RISKS.names if name != "verdict"])


def survival_curves(results: Sequence[Result], outcomes: Outcomes) -> pd.DataFrame:
    """The rows of `survival`."""
    first_events = [(result, arm) for result in results if not result.analysis.is_recurrent for arm in range(len(ARMS))]
    if not (curves := [kaplan_meier(result.table, arm, _event_size(result, arm)) for result, arm in first_events]):
        return pd.DataFrame(columns=SURVIVAL.names)
    names = pd.DataFrame([_name(result, outcomes) | {"arm": ARMS[arm]} for result, arm in first_events])
    columns = ["day", "at_risk", "events", "survival", "ci_low", "ci_high"]
    steps = dict(zip(columns, map(np.concatenate, zip(*curves, strict=True)), strict=True))
    return names.loc[names.index.repeat([len(curve.days) for curve in curves])].reset_index(drop=True).assign(**steps)


def censoring(results: Sequence[Result], outcomes: Outcomes) -> pd.DataFrame:
    """The rows of `censoring`."""
    rows = [
        {**_name(result, outcomes), "arm": ARMS[arm], "reason": reason, "people": int(people)}
        for result in results
        for reason in END_REASONS
        for arm, people in enumerate(result.totals[reason])
        if people
    ]
    return pd.DataFrame(rows, columns=CENSORING.names)


def outcome_attrition(enrolment: pd.DataFrame, steps: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The rows of `attrition`. Each of `steps` follows `enrolment`, and has an estimate and a `reason` an outcome."""
    parts = [enrolment]
    for last in enrolment[enrolment["step"] == enrolment["step"].max()].itertuples():
        before = last.people
        for step, estimates in enumerate(steps, last.step + 1):
            left = estimates[f"{last.arm}_people"].to_numpy()
            counts = {"arm": last.arm, "step": step, "people": left, "dropped": before - left}
            parts.append(estimates[["outcome", "reason"]].assign(**counts))
            before = left
    return pd.concat(parts, ignore_index=True)


def _name(result: Result, outcomes: Outcomes) -> dict[str, str]:
    analysis = result.analysis
    return {"method": analysis.method, "follow_up": analysis.follow_up, "outcome": outcomes.names[analysis.outcome]}


def _event_size(result: Result, arm: int) -> float:
    """The weight that counts for as much as one unweighted event does."""
    return result.totals["squared_event_weight"][arm] / (result.table.event_weight[arm].sum() or 1)


def _log_ratio_and_error(result: Result) -> tuple[float, float]:
    if result.fit is None:
        return np.nan, np.nan
    (log_ratio, variance), table = result.estimates["log_ratio"], result.table
    model_variance = result.totals["squared_event_weight"].sum() / table.event_weight.sum() / result.fit.information
    is_unweighted = result.analysis.method == CRUDE and (table.exits == table.exit_weight).all()
    if is_unweighted and not result.analysis.is_recurrent:
        variance = model_variance
    elif table.events.sum(axis=1).min() < _FEW_EVENTS:
        # The influence of a few events can cancel within their sets, which would pass for certainty.
        variance = max(variance, model_variance)
    return (log_ratio, np.sqrt(variance)) if variance > 1e-9 * model_variance else (np.nan, np.nan)


def _rates(results: Sequence[Result]) -> dict[str, np.ndarray]:
    """Weighted rates. Intervals are exact without weights, and else those of a Poisson count of equal precision.

    That `count` and its `time` are given too, for each arm.
    """

    def sums(result: Result) -> list[np.ndarray]:
        table, squares = result.table, result.totals["squared_event_weight"]
        events, weight, people = (each.sum(axis=1) for each in (table.event_weight, table.exit_weight, table.exits))
        return [events, table.exit_weight @ result.days_at_risk, squares, weight, people]

    events, days, squares, weight, people = np.array([*map(sums, results)]).transpose(1, 2, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = np.where(events > 0, squares / events, weight / people)
        events, time = np.nan_to_num(events / scale), days / scale / THOUSAND_YEARS
        rates = events / time
        both = events[1], time[1], events[0], time[0]
        measures = {
            **{f"{name}_rate": (rates[arm], *rate_interval(events[arm], time[arm])) for arm, name in enumerate(ARMS)},
            "rate_difference": (rates[1] - rates[0], *rate_difference_interval(*both)),
            "rate_ratio": (np.where(events.all(axis=0), rates[1] / rates[0], np.nan), *rate_ratio_interval(*both)),
        }
    precision = {
        f"{name}_{what}": each[arm]
        for what, each in (("count", events), ("time", time))
        for arm, name in enumerate(ARMS)
    }
    return precision | {
        name + suffix: column
        for name, columns in measures.items()
        for suffix, column in zip(("", "_low", "_high"), columns, strict=True)
    }
