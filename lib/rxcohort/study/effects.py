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
from rxcohort.study.analyses import TOTALS, Result
from rxcohort.study.strata import Stratum
from rxcohort.tables.effects import CENSORING, RISKS, SURVIVAL
from rxcohort.tables.study import ARMS

_FEW_EVENTS = 10
_Z = ndtri(0.975)


def effects(results: Sequence[Result], outcomes: Outcomes, strata: Mapping[Stratum, tuple[str, str]]) -> pd.DataFrame:
    """One row a result: its `role`, stratum, period, counts, rates and uncalibrated hazard ratio."""
    analyses = [result.analysis for result in results]
    names = [(a.method, a.follow_up, outcomes.names[a.outcome], outcomes.roles[a.outcome]) for a in analyses]
    within = [(*(strata[each.stratum] if each.stratum else (None, None)), *each.period) for each in analyses]
    labels = ["method", "follow_up", "outcome", "role", "by", "stratum", "first_day", "last_day"]
    totals = {name: np.array([r.totals[name] for r in results]).T for name in (*TOTALS, "squared_event_weight")}
    counts = {
        f"{name}_{what}": totals[what][arm].astype(np.int64)
        for arm, name in enumerate(ARMS)
        for what in ("people", "events", "days")
    }

    log_ratio, error = _log_ratios_and_errors(results, totals)
    ratios = np.exp([log_ratio, log_ratio - _Z * error, log_ratio + _Z * error])
    trend, variance = np.array([result.estimates.get("trend", (np.nan, np.nan)) for result in results]).T
    share = totals["events"].sum(axis=0) / totals["people"].sum(axis=0).clip(1)
    share[[each.is_recurrent for each in analyses]] = 0  # A ratio of counts needs no conversion, however common.
    e_value, e_value_ci = e_values(ratios[0], ratios[1], ratios[2], share)
    figures = dict(
        **counts,
        **dict(zip(["hazard_ratio", "ci_low", "ci_high"], ratios, strict=True)),
        standard_error=error,
        p=2 * ndtr(-np.abs(log_ratio) / error),
        proportionality_p=chdtrc(1, trend**2 / np.where(variance > 1e-12, variance, np.nan)),
        e_value=e_value,
        e_value_ci=e_value_ci,
        **_rates(totals),
    )
    return pd.DataFrame(map(tuple.__add__, names, within), columns=labels).join(pd.DataFrame(figures))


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
    return result.totals["squared_event_weight"][arm] / (result.totals["event_weight"][arm] or 1)


def _log_ratios_and_errors(results: Sequence[Result], totals: dict[str, np.ndarray]) -> np.ndarray:
    log_ratio, variance = np.array([r.estimates.get("log_ratio", (np.nan, np.nan)) for r in results]).T
    information = np.array([r.fit.information if r.fit else np.nan for r in results])
    with np.errstate(invalid="ignore"):
        model_variance = totals["squared_event_weight"].sum(axis=0) / totals["event_weight"].sum(axis=0) / information
    # The influence of a few events can cancel within their sets, which would pass for certainty.
    variance = np.where(totals["events"].min(axis=0) < _FEW_EVENTS, np.maximum(variance, model_variance), variance)
    variance = np.where([*map(_is_plain_cox, results)], model_variance, variance)
    return np.where(variance > 1e-9 * model_variance, [log_ratio, np.sqrt(variance)], np.nan)


def _is_plain_cox(result: Result) -> bool:
    """Whether everybody weighs 1 and has at most one event, so that the model's own variance holds."""
    analysis, table = result.analysis, result.table
    return analysis.method == CRUDE and not analysis.is_recurrent and (table.exits == table.exit_weight).all()


def _rates(totals: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Weighted rates. Intervals are exact without weights, and else those of a Poisson count of equal precision.

    That `count` and its `time` are given too, for each arm.
    """
    events, days = totals["event_weight"], totals["weighted_days"]
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = np.where(events > 0, totals["squared_event_weight"] / events, totals["weight"] / totals["everybody"])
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
