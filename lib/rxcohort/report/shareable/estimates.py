"""Estimates and their diagnostics: blinded, and without a count that would give a small one away."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from rxcohort.report.privacy import is_small
from rxcohort.report.shareable import SHOWN_ARMS
from rxcohort.report.shareable.counts import EVENTS, PEOPLE, Elsewhere, choose_counts
from rxcohort.report.shareable.covariates import round_smd
from rxcohort.study.adjustments import METHODS

KEY = ["outcome", "method", "follow_up"]
LIMITS = ["ci_low", "ci_high", "calibrated_ci_low", "calibrated_ci_high"]
RATES = [
    f"{name}{end}" for name in ("target_rate", "comparator_rate", "rate_difference") for end in ("", "_low", "_high")
]
_BIAS_ANALYSIS = ["bias_adjusted_ratio", "bias_adjusted_ci_low", "bias_adjusted_ci_high"]
_DAYS_A_YEAR = 365.25


class Rules(NamedTuple):
    """What decides how much of a study's estimates is shown, besides their own rows."""

    unblind: bool
    failed: Collection[str] = ()
    """The outcomes whose primary estimate fails. Any other estimate of one of them would give that estimate away."""
    recurrent: Collection[str] = ()

    def withholds(self, rows: pd.DataFrame) -> pd.Series:
        return ((rows["verdict"] == "fail") | rows["outcome"].isin([*self.failed])) & (not self.unblind)

    def has_few(self, rows: pd.DataFrame) -> pd.Series:
        """Whether 1 to 10 of an arm are analysed, have the outcome or lack it. Recurrent events are not people."""
        people, events = rows[PEOPLE].to_numpy(float), rows[EVENTS].to_numpy(float)
        without = (people - events) * ~rows[["outcome"]].isin([*self.recurrent]).to_numpy()
        return pd.Series(is_small(np.hstack([people, events, without])).any(axis=1), rows.index)


def ratios(rows: pd.DataFrame, rules: Rules) -> pd.DataFrame:
    """The hazard ratios of rows like those of `estimates`, with no counts."""
    return rows[KEY].join(protected(rows, "hazard_ratio", rules.withholds(rows), rules.has_few(rows)))


def protected(rows: pd.DataFrame, ratio: str, withheld: pd.Series, few: pd.Series) -> pd.DataFrame:
    """The verdict, and the column `ratio` with its limits, as it is and calibrated.

    An interval's width tells how few events there are. So an estimate with `few` keeps its ratio, and of its interval
    only the `side` of 1 on which that lies.
    """
    table, both = rows[["verdict"]].assign(withheld=withheld, few=few & ~withheld), [ratio, f"calibrated_{ratio}"]
    table[both] = _rounded(rows[both].mask(withheld, axis=0))
    table[LIMITS] = _rounded(rows[LIMITS].mask(withheld | few, axis=0))
    for prefix in "", "calibrated_":
        low, high = (rows[f"{prefix}ci_{end}"].astype(float).mask(withheld) for end in ("low", "high"))
        table[f"{prefix}side"] = np.select([low > 1, high < 1, low.notna()], ["above 1", "below 1", "includes 1"], "")
    return table


def estimates(rows: pd.DataFrame, rules: Rules, elsewhere: Elsewhere) -> pd.DataFrame:
    """One outcome's rows of `estimates`, the primary one first."""
    rows = rows.assign(
        follow_up_rank=rows["follow_up"] != rows["follow_up"][rows["is_primary"]].iloc[0],
        method_rank=rows["method"].map([*METHODS].index),
    ).sort_values(["follow_up_rank", "method_rank"], ignore_index=True)
    table = ratios(rows, rules).assign(is_primary=rows["is_primary"])
    shown = choose_counts(rows.assign(withheld=table["withheld"], few=rules.has_few(rows)), elsewhere)
    has_people = pd.Series([(method, "people") in shown for method in rows["method"]])
    # After a lag the other follow-up has other people, often by a few.
    has_people &= (rows[PEOPLE] == rows.groupby("method")[PEOPLE].transform("first")).all(axis=1)
    has_events = pd.Series([way in shown for way in zip(rows["method"], rows["follow_up"], strict=True)])
    table[PEOPLE] = rows[PEOPLE].astype("Int64").where(has_people, axis=0)
    table[EVENTS] = rows[EVENTS].astype("Int64").where(has_events, axis=0)
    for side in SHOWN_ARMS:
        table[f"{side}_years"] = (rows[f"{side}_days"] / _DAYS_A_YEAR).round(1).where(has_events)
    rates = rows[RATES].astype(float).apply(lambda column: column.map(_rounded_rate))
    table[RATES] = rates.where(has_events, axis=0)
    # All of these but the first are functions of the interval's width.
    has_limits = ~table["withheld"] & ~table["few"]
    table["e_value"] = rows["e_value"].astype(float).round(2).mask(table["withheld"])
    table[["e_value_ci", *_BIAS_ANALYSIS]] = _rounded(rows[["e_value_ci", *_BIAS_ANALYSIS]].where(has_limits, axis=0))
    table["proportionality_p"] = two_digits(rows["proportionality_p"]).where(has_limits)
    return table


def diagnostics(
    rows: pd.DataFrame, exact: pd.DataFrame, shareable: pd.DataFrame, cohort: int, covariates: pd.DataFrame
) -> pd.DataFrame:
    """The rows of `diagnostics` of the `shareable` estimates, whose `exact` rows are given too.

    `covariates` has the `label` of each covariate that may be named, and whether it `is_thin`.
    """
    known = shareable[KEY].assign(has_events=shareable["target_events"].notna())
    rows = known.merge(exact[KEY].assign(people=exact[PEOPLE].min(axis=1))).merge(rows)
    value, name, worst = rows["value"].astype(float), rows["diagnostic"], covariates.reindex(rows["detail"])
    # The detectable ratio is a function of the number of events, and equipoise is a share of the cohort.
    tells = (name == "minimum_detectable_ratio") & ~rows["has_events"]
    tells |= (name == "equipoise") & (is_small(value * cohort) | is_small((1 - value) * cohort))
    # The name and the SMD of a thin covariate would together tell its counts. A failure needs the name more.
    is_thin, fails = worst["is_thin"].eq(True).to_numpy(), rows["verdict"] == "fail"
    tells, detail = tells | (is_thin & fails), np.where(is_thin & ~fails, "", worst["label"].fillna(""))
    value = value.round(2).mask(name == "systematic_error", value.round(3)).mask(tells)
    value = value.mask(name == "balance", round_smd(value, 0.5 * rows["people"]))
    return rows[[*KEY, "diagnostic"]].assign(value=value, verdict=rows["verdict"], detail=detail)


def two_digits(values: pd.Series) -> pd.Series:
    return values.astype(float).map(lambda value: float(f"{value:.2g}")).astype(float)


def _rounded_rate(rate: float) -> float:
    """To one decimal, or two digits for the rate of a rare outcome."""
    return round(rate, 1) if abs(rate) >= 1 else float(f"{rate:.2g}")


def _rounded(values: pd.DataFrame) -> pd.DataFrame:
    """To two decimals, or four for a ratio that would round to nearly nothing."""
    values = values.astype(float)
    return values.round(2).where(values >= 0.005, values.round(4))
