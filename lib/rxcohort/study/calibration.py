"""What the negative controls say of a study's estimates: calibration, and the bias analysis."""

from typing import TypeAlias

import numpy as np
import pandas as pd

from rxcohort.stats.bias import Measured, fit_bias_line
from rxcohort.stats.calibration import MIN_NEGATIVE_CONTROLS, Null, control_error_factors, fit_null
from rxcohort.study.adjustments import CRUDE
from rxcohort.tables.study import ARMS

#: Estimates that agree on these columns are calibrated by the same null distribution.
NULL_KEY = ["method", "follow_up"]
Nulls: TypeAlias = dict[tuple[str, str], Null]


def usable(controls: pd.DataFrame) -> pd.DataFrame:
    """The estimates that can measure systematic error, with the `standard_error` that they are to weigh by."""
    counts = (controls[[f"{arm}_{name}" for arm in ARMS]].to_numpy(float) for name in ("events", "days"))
    errors = controls["standard_error"] * control_error_factors(*counts)
    return controls.assign(standard_error=errors)[(errors > 0) & controls["hazard_ratio"].notna()]


def fit_controls(controls: pd.DataFrame) -> Null | None:
    """The systematic error that some estimates of true nulls show, if enough of them are `usable`."""
    return fit_null(*_log_ratios(rows)) if len(rows := usable(controls)) >= MIN_NEGATIVE_CONTROLS else None


def fit_nulls(table: pd.DataFrame) -> Nulls:
    """The systematic error of each method and follow-up that has enough negative controls."""
    controls = table[table["role"] == "negative_control"].groupby(NULL_KEY)
    return {key: null for key, rows in controls if (null := fit_controls(rows))}


def calibrate(table: pd.DataFrame, nulls: Nulls) -> pd.DataFrame:
    """Add the calibrated columns. Negative controls stay without, since they made the null."""
    columns = ["calibrated_hazard_ratio", "calibrated_ci_low", "calibrated_ci_high", "calibrated_p"]
    found = np.full((len(table), len(columns)), np.nan)
    is_wanted = (table["role"] != "negative_control") & table["hazard_ratio"].notna()
    for (method, follow_up), null in nulls.items():
        rows = is_wanted & (table["method"] == method) & (table["follow_up"] == follow_up)
        found[rows] = null.columns(*_log_ratios(table[rows]))
    return table.assign(**dict(zip(columns, found.T, strict=True)))


def adjust_for_bias(table: pd.DataFrame) -> pd.DataFrame:
    """Add the bias analysis to the primary estimates of the outcomes of interest. It needs their crude ones too."""
    columns = ["bias_adjusted_ratio", "bias_adjusted_ci_low", "bias_adjusted_ci_high"]
    found, known = pd.DataFrame(np.nan, table.index, columns), table[table["hazard_ratio"].notna()]
    crude = known[known["method"] == CRUDE].set_index(["follow_up", "outcome"])[["hazard_ratio", "standard_error"]]
    rows = known[known["is_primary"]].join(crude, on=["follow_up", "outcome"], how="inner", rsuffix="_crude")
    controls, outcomes = usable(rows[rows["role"] == "negative_control"]), rows[rows["role"] == "outcome"]
    if len(controls) >= MIN_NEGATIVE_CONTROLS and (line := fit_bias_line(_log_ratios(controls), _removed(controls))):
        found.loc[outcomes.index] = np.exp(line.interval(_log_ratios(outcomes), _removed(outcomes))).T
    return table.join(found)


def _log_ratios(rows: pd.DataFrame) -> Measured:
    return Measured(np.log(rows["hazard_ratio"].to_numpy()), rows["standard_error"].to_numpy())


def _removed(rows: pd.DataFrame) -> Measured:
    """The crude log ratio less the adjusted one. The crude is the more precise, so their variances subtract."""
    variances = (rows["standard_error"] ** 2 - rows["standard_error_crude"] ** 2).clip(0)
    return Measured(np.log(rows["hazard_ratio_crude"] / rows["hazard_ratio"]).to_numpy(), np.sqrt(variances.to_numpy()))
