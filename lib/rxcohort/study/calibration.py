"""What the negative controls say of a study's estimates: calibration, and the bias analysis."""

from typing import TypeAlias

import numpy as np
import pandas as pd

from rxcohort.stats.bias import Measured, fit_bias_line
from rxcohort.stats.calibration import MIN_NEGATIVE_CONTROLS, Null, fit_null
from rxcohort.study.adjustments import CRUDE

#: Estimates that agree on these columns are calibrated by the same null distribution.
NULL_KEY = ["method", "follow_up"]
Nulls: TypeAlias = dict[tuple[str, str], Null]


def fit_nulls(table: pd.DataFrame) -> Nulls:
    """The systematic error of each method and follow-up that has enough estimable negative controls."""
    controls = table[(table["role"] == "negative_control") & table["hazard_ratio"].notna()]
    return {
        key: fit_null(*_log_ratios(rows))
        for key, rows in controls.groupby(NULL_KEY)
        if len(rows) >= MIN_NEGATIVE_CONTROLS
    }


def calibrate(table: pd.DataFrame, nulls: Nulls) -> pd.DataFrame:
    """Add the calibrated columns. Negative controls stay without, since they made the null."""
    columns = ["calibrated_hazard_ratio", "calibrated_ci_low", "calibrated_ci_high", "calibrated_p"]
    found = np.full((len(table), len(columns)), np.nan)
    is_wanted = (table["role"] != "negative_control") & table["hazard_ratio"].notna()
    for (method, follow_up), null in nulls.items():
        rows = is_wanted & (table["method"] == method) & (table["follow_up"] == follow_up)
        estimate = _log_ratios(table[rows])
        found[rows] = np.column_stack([*np.exp(null.interval(*estimate)), null.p_value(*estimate)])
    return table.assign(**dict(zip(columns, found.T, strict=True)))


def adjust_for_bias(table: pd.DataFrame) -> pd.DataFrame:
    """Add the bias analysis to the primary estimates of the outcomes of interest. It needs their crude ones too."""
    columns = ["bias_adjusted_ratio", "bias_adjusted_ci_low", "bias_adjusted_ci_high"]
    found, known = pd.DataFrame(np.nan, table.index, columns), table[table["hazard_ratio"].notna()]
    crude = known[known["method"] == CRUDE].set_index(["follow_up", "outcome"])[["hazard_ratio", "standard_error"]]
    rows = known[known["is_primary"]].join(crude, on=["follow_up", "outcome"], how="inner", rsuffix="_crude")
    controls, outcomes = rows[rows["role"] == "negative_control"], rows[rows["role"] == "outcome"]
    if len(controls) >= MIN_NEGATIVE_CONTROLS and (line := fit_bias_line(_log_ratios(controls), _removed(controls))):
        found.loc[outcomes.index] = np.exp(line.interval(_log_ratios(outcomes), _removed(outcomes))).T
    return table.join(found)


def _log_ratios(rows: pd.DataFrame) -> Measured:
    return Measured(np.log(rows["hazard_ratio"].to_numpy()), rows["standard_error"].to_numpy())


def _removed(rows: pd.DataFrame) -> Measured:
    """The crude log ratio less the adjusted one. The crude is the more precise, so their variances subtract."""
    variances = (rows["standard_error"] ** 2 - rows["standard_error_crude"] ** 2).clip(0)
    return Measured(np.log(rows["hazard_ratio_crude"] / rows["hazard_ratio"]).to_numpy(), np.sqrt(variances.to_numpy()))
