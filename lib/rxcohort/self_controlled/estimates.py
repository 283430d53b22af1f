"""Rate ratios, their diagnostics and their calibration."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from rxcohort.cohorts.outcomes import Outcomes
from rxcohort.cohorts.rows import Rows
from rxcohort.self_controlled.fitting import Fitted, count_cases, fit_outcomes
from rxcohort.self_controlled.model import END_OF_OBSERVATION, PRE_EXPOSURE, PRIORS, TERMS, TREATED
from rxcohort.settings.definitions import form
from rxcohort.stats.calibration import MIN_NEGATIVE_CONTROLS, control_error_factors, fit_null
from rxcohort.stats.case_series import deviation, window_ratio
from rxcohort.tables.self_controlled import SELF_CONTROLLED, SELF_CONTROLLED_CONTRASTS
from rxcohort.tables.study import ARMS, without_study
from rxcohort.tables.table import Table

#: A drug with fewer cases has no estimate.
MIN_CASES = 20
#: With fewer events on the drug, or off it, an estimate cannot pass.
MIN_EVENTS = 5
#: OHDSI's limits. The first two fail if the 95% interval is wholly outside them.
PRE_EXPOSURE_LIMITS, END_OF_OBSERVATION_LIMITS = (0.8, 1.25), (0.5, 2)
MAX_OUTCOME_SHARE, MAX_MONTHLY_DEVIATION = 0.1, 1.1
#: One event on the drug and one off it give 1.41. A larger error comes from the priors, and not from the cases.
_MAX_ERROR = 1.5
_WORST_FIRST = ["fail", "not_evaluated", "pass"]
_TERM = np.eye(TERMS)


class Estimates(NamedTuple):
    by_arm: pd.DataFrame
    """The rows of `self_controlled`."""
    contrasts: pd.DataFrame
    """The rows of `self_controlled_contrasts`."""


def estimate(users: Rows, outcomes: Outcomes, seed: int) -> Estimates:
    """The case series of the named outcomes and negative controls, from the stored rows of `observed_users`."""
    counts = count_cases(users, len(outcomes.finders))
    counts["includes_death"] = np.repeat([*map(_includes_death, outcomes.finders)], len(ARMS)).astype(bool)
    wanted = counts[(counts["cases"] >= MIN_CASES) & ~counts["includes_death"]]
    fitted = fit_outcomes(users, dict(zip(wanted["outcome"], wanted["either_cases"], strict=True)), seed)

    by_arm, contrasts = [], []
    for outcome, rows in counts.groupby("outcome"):
        named = {"outcome": outcomes.names[outcome], "negative_control": outcomes.roles[outcome] == "negative_control"}
        arms = [row | _judge(row, fitted.get(outcome)) for row in rows.to_dict("records")]
        by_arm += [row | named | {"arm": ARMS[row["arm"]]} for row in arms]
        contrasts.append(named | {"verdict": min((row["verdict"] for row in arms), key=_WORST_FIRST.index)})
        if all("rate_ratio" in row for row in arms):
            contrasts[-1] |= _effect(*fitted[outcome].fit.contrast(_TERM[TREATED[1]] - _TERM[TREATED[0]]))
    table = _as_table(by_arm, SELF_CONTROLLED)
    arms = [table[table["arm"] == arm] for arm in ARMS]
    factors = [_error_factors(rows) for rows in arms]
    return Estimates(
        pd.concat(map(_calibrated, arms, factors)).sort_index(),
        _calibrated(_as_table(contrasts, SELF_CONTROLLED_CONTRASTS), np.sqrt(np.prod(factors, axis=0))),
    )


def _includes_death(outcome: form.Finder) -> bool:
    """Whether a death can be an event. It ends observation, which the model takes to be independent of events."""
    return any(
        _includes_death(source.events)
        if isinstance(source, form.Imported)
        else source == form.Death() or (isinstance(source, form.Rows) and source.table == "death")
        for source in form.sources(outcome)
    )


def _judge(counts: dict[str, Any], fitted: Fitted | None) -> dict[str, Any]:
    """The estimate, the diagnostics and the verdict for one row of `count_cases`."""
    if counts["includes_death"]:
        return {"verdict": "not_evaluated", "reason": "includes_death"}
    if counts["cases"] < MIN_CASES:
        return {"verdict": "not_evaluated", "reason": "few_events"}
    if fitted is None:
        return {"verdict": "not_evaluated", "reason": "not_estimable"}

    row: dict[str, Any] = {"outcome_share": counts["with_outcome"] / counts["users"]}
    fails = {}
    for name, term, (lowest, highest) in (
        ("pre_exposure", PRE_EXPOSURE[counts["arm"]], PRE_EXPOSURE_LIMITS),
        ("end_of_observation", END_OF_OBSERVATION, END_OF_OBSERVATION_LIMITS),
    ):
        ratio, low, high = window_ratio(fitted.fit, term, counts[f"{name}_events"], PRIORS[term])
        row |= {f"{name}_ratio": ratio, f"{name}_low": low, f"{name}_high": high}
        fails[name] = high < lowest or low > highest
    fails["rare_outcome"] = row["outcome_share"] > MAX_OUTCOME_SHARE
    row["monthly_deviation"], fails["time_trend"] = deviation(fitted.observed, fitted.expected, MAX_MONTHLY_DEVIATION)

    log_ratio, error = fitted.fit.contrast(_TERM[TREATED[counts["arm"]]])
    if error <= _MAX_ERROR:
        row |= _effect(log_ratio, error)
    if any(fails.values()):
        return row | {"verdict": "fail", "reason": ", ".join(name for name, failed in fails.items() if failed)}
    if min(counts["treated_events"], counts["cases"] - counts["treated_events"]) < MIN_EVENTS:
        return row | {"verdict": "not_evaluated", "reason": "few_events"}
    if error > _MAX_ERROR or np.isnan(row["pre_exposure_ratio"] + row["end_of_observation_ratio"]):
        return row | {"verdict": "not_evaluated", "reason": "not_estimable"}
    return row | {"verdict": "pass"}


def _effect(log_ratio: float, error: float) -> dict[str, float]:
    ratio, low, high = np.exp(log_ratio + ndtri([0.5, 0.025, 0.975]) * error)
    p = 2 * ndtr(-abs(log_ratio) / error)
    return {"rate_ratio": ratio, "ci_low": low, "ci_high": high, "standard_error": error, "p": p}


def _as_table(rows: list[dict[str, Any]], table: Table) -> pd.DataFrame:
    types = {"double": float, "bigint": np.int64, "boolean": bool, "string": object}
    columns = without_study(table).columns
    return pd.DataFrame({c.name: pd.Series([row.get(c.name) for row in rows], dtype=types[c.type]) for c in columns})


def _error_factors(rows: pd.DataFrame) -> np.ndarray:
    treated, every = (
        rows[["treated_events", "treated_days"]].to_numpy(float),
        rows[["cases", "observed_days"]].to_numpy(),
    )
    return control_error_factors(*np.stack([treated, every - treated]).T)


def _calibrated(table: pd.DataFrame, error_factors: np.ndarray) -> pd.DataFrame:
    """Fill the calibrated columns. Negative controls stay without, since they made the null."""
    table, log_ratios, errors = table.copy(), np.log(table["rate_ratio"]), table["standard_error"]
    is_control = table["negative_control"] & (errors * error_factors > 0)
    if is_control.sum() >= MIN_NEGATIVE_CONTROLS:
        null = fit_null(log_ratios[is_control], (errors * error_factors)[is_control])
        wanted = ~table["negative_control"] & log_ratios.notna()
        columns = ["calibrated_rate_ratio", "calibrated_ci_low", "calibrated_ci_high", "calibrated_p"]
        table.loc[wanted, columns] = null.columns(log_ratios[wanted], errors[wanted])
    return table
