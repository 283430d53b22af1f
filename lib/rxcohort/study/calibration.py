"""What the negative controls say of a study's estimates: calibration, and the bias analysis."""

from typing import TypeAlias

import numpy as np
import pandas as pd

from rxcohort.stats.bias import Measured, fit_bias_line
from rxcohort.stats.calibration import Null, fit_null
from rxcohort.study.adjustments import CRUDE

MIN_NEGATIVE_CONTROLS = 10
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
    """Add the bias analysis of the outcomes of interest, from the `confounding` in each one's crude row.

    It is made for the primary analysis, unless that is the paper's match, which does not balance the score.
    """
    columns = ["bias_adjusted_ratio", "bias_adjusted_ci_low", "bias_adjusted_ci_high"]
    found, is_crude = pd.DataFrame(np.nan, table.index, columns), table["method"] == CRUDE
    confounding = table[is_crude].set_index(["follow_up", "outcome"])[["confounding", "confounding_error"]]
    adjusted = table.loc[
        table["is_primary"] & (table["method"] != "embedding"),
        [*NULL_KEY, "outcome", "role", "hazard_ratio", "standard_error"],
    ]
    for _, rows in adjusted.join(confounding, on=["follow_up", "outcome"]).dropna().groupby(NULL_KEY):
        controls, outcomes = rows[rows["role"] == "negative_control"], rows[rows["role"] == "outcome"]
        if len(controls) >= MIN_NEGATIVE_CONTROLS and (line := fit_bias_line(*_both_axes(controls))):
            found.loc[outcomes.index] = np.exp(line.interval(*_both_axes(outcomes))).T
    return table.join(found)


def _log_ratios(rows: pd.DataFrame) -> Measured:
    return Measured(np.log(rows["hazard_ratio"].to_numpy()), rows["standard_error"].to_numpy())


def _both_axes(rows: pd.DataFrame) -> tuple[Measured, Measured]:
    return _log_ratios(rows), Measured(rows["confounding"].to_numpy(), rows["confounding_error"].to_numpy())
