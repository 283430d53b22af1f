"""Estimates of every kind, and their diagnostics."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from rxcohort.report.shown import EVENTS, PEOPLE, SHOWN_ARMS
from rxcohort.report.small_counts import SmallCounts, limits_to_unit, nearest, share_to_unit, to_unit
from rxcohort.self_controlled.agreement import Estimate, agreement
from rxcohort.study.adjustments import CRUDE, METHODS

KEY = ["outcome", "method", "follow_up"]
LIMITS = ["ci_low", "ci_high", "calibrated_ci_low", "calibrated_ci_high"]
#: What stands in the column `arm` of the case series for the target's ratio over the comparator's.
CONTRAST = "contrast"
_TELLING_FEW = ["e_value", "e_value_ci", "bias_adjusted_ratio", "bias_adjusted_ci_low", "bias_adjusted_ci_high"]
_DAYS_A_YEAR = 365.25


class Rules(NamedTuple):
    """What decides how much of a study's estimates is shown, besides their own rows."""

    small: SmallCounts
    unblind: bool
    failed: Collection[str] = ()
    """The outcomes whose primary estimate fails. Any other estimate of one of them would give that estimate away."""

    @property
    def digits(self) -> int:
        """The significant digits of a difference between the arms' rates or risks."""
        return 3 if self.small.is_exact else 2

    def withholds(self, rows: pd.DataFrame) -> pd.Series:
        return ((rows["verdict"] == "fail") | rows["outcome"].isin([*self.failed])) & (not self.unblind)

    def has_few(self, counts: pd.DataFrame) -> pd.Series:
        """Whether any count of each row is small."""
        return pd.Series(self.small.is_small(counts).any(axis=1), counts.index)


def ratios(rows: pd.DataFrame, rules: Rules) -> pd.DataFrame:
    """The hazard ratios of rows like those of `estimates`, with each arm's people and events."""
    table = rows[KEY].join(_ratio(rows, "hazard_ratio", rules.withholds(rows), rules.has_few(rows[PEOPLE + EVENTS])))
    # With the ratio, one arm's events would tell the other's few.
    events = rules.small.counts(rows[EVENTS]).mask(table["withheld"] | table["few"], axis=0)
    return table.join(rules.small.counts(rows[PEOPLE])).join(events)


def _ratio(rows: pd.DataFrame, name: str, withheld: pd.Series, few: pd.Series) -> pd.DataFrame:
    """The verdict, and the column `name` with its limits, as it is and calibrated.

    An interval's width tells how few events there are, and so do a ratio's digits: 2.33 is 7 events against 3. So an
    estimate with `few` keeps one digit of its ratio, and of its interval only the `side` of 1 on which that lies.
    """
    table, both = rows[["verdict"]].assign(withheld=withheld, few=few & ~withheld), [name, f"calibrated_{name}"]
    table[both] = _two_decimals(rows[both]).mask(few, significant(rows[both], 1), axis=0).mask(withheld, axis=0)
    table[LIMITS] = _two_decimals(rows[LIMITS]).mask(withheld | few, axis=0)
    for prefix in "", "calibrated_":
        low, high = (rows[prefix + limit].astype(float) for limit in LIMITS[:2])
        cases = [withheld | low.isna(), low > 1, high < 1]
        table[f"{prefix}side"] = np.select(cases, ["", "above 1", "below 1"], "includes 1")
    return table


def estimates(rows: pd.DataFrame, rules: Rules) -> pd.DataFrame:
    """One outcome's rows of `estimates`, those of the primary follow-up first. Only the primary one has rates."""
    rows = rows.assign(
        follow_up_rank=rows["follow_up"] != rows["follow_up"][rows["is_primary"]].iloc[0],
        method_rank=rows["method"].map([*METHODS].index),
    ).sort_values(["follow_up_rank", "method_rank"], ignore_index=True)
    table = ratios(rows, rules).assign(is_primary=rows["is_primary"])
    # Weights keep everybody, so their events are those of the crude estimate.
    is_crude_withheld = rows["follow_up"].isin(rows["follow_up"][(rows["method"] == CRUDE) & table["withheld"]])
    is_matched = rows["method"].map(lambda method: METHODS[method].is_matching)
    table["events_withheld"] = table["withheld"] | (is_crude_withheld & ~is_matched & ~rows["is_primary"])
    table[EVENTS] = table[EVENTS].mask(table["events_withheld"], axis=0)

    has_limits = ~table["withheld"] & ~table["few"]
    rates = []
    for side in SHOWN_ARMS:
        years = rows[f"{side}_days"] / _DAYS_A_YEAR
        rates.append(rules.small.counts(years.to_frame(f"{side}_years")).astype(float))
        rates.append(_with_limits(rows, f"{side}_rate", 1000 * rules.small.unit(years)))
    rates.append(significant(rows[["rate_difference", "rate_difference_low", "rate_difference_high"]], rules.digits))
    table = table.join(pd.concat(rates, axis=1).where(has_limits & rows["is_primary"], axis=0))
    table[_TELLING_FEW] = _two_decimals(rows[_TELLING_FEW]).where(has_limits, axis=0)
    return table.assign(proportionality_p=significant(rows["proportionality_p"], 2).where(has_limits))


def _with_limits(rows: pd.DataFrame, name: str, unit: np.ndarray) -> pd.DataFrame:
    """A rate or a risk with its limits, and the unit that they are rounded to."""
    value, low, high = (rows[name + end].astype(float) for end in ("", "_low", "_high"))
    low, high = limits_to_unit(low, high, unit)
    columns = {name: to_unit(value, unit), f"{name}_low": low, f"{name}_high": high, f"{name}_unit": unit}
    return pd.DataFrame(columns, rows.index).where(value.notna(), axis=0)


def risks(rows: pd.DataFrame, exact: pd.Series, steps: pd.DataFrame, rules: Rules) -> pd.DataFrame:
    """One outcome's `risks`, given its `exact` primary estimate and that estimate's rows of `survival`."""
    rows = rows.sort_values("days", ignore_index=True)
    arms = [steps[steps["arm"] == side] for side in SHOWN_ARMS]
    events = pd.DataFrame([[arm["events"][arm["day"] <= day].sum() for arm in arms] for day in rows["days"]])
    withheld = rules.withholds(rows)
    few = (rules.has_few(events) | rules.small.is_small(exact[PEOPLE + EVENTS]).any()) & ~withheld
    units = rules.small.unit(exact[PEOPLE])
    parts = [_with_limits(rows, f"{side}_risk", np.full(len(rows), units[n])) for n, side in enumerate(SHOWN_ARMS)]
    parts.append(significant(rows[["difference", "ci_low", "ci_high"]], rules.digits))
    # Where the interval holds 0, the number needed could as well be to treat as to harm.
    parts.append(significant(rows["number_needed_to_harm"], 2).where(rows["ci_low"] * rows["ci_high"] > 0))
    values = pd.concat(parts, axis=1).mask(withheld | few, axis=0)
    return rows[["outcome", "days"]].assign(withheld=withheld, few=few).join(values)


def strata(rows: pd.DataFrame, rules: Rules) -> pd.DataFrame:
    """The rows of `stratum_estimates`."""
    table = ratios(rows, rules)
    # With the other strata, the test would tell a withheld ratio, or the width of a hidden interval.
    tells = (table["withheld"] | table["few"]).groupby([rows["outcome"], rows["by"]]).transform("any")
    # A cluster's label describes its people.
    is_tiny = rows[PEOPLE].sum(axis=1) < rules.small.threshold
    names = rows["stratum"].mask(is_tiny, rows["stratum"].str.replace(r"(?s):.*", "", regex=True))
    table = rows[["outcome", "by"]].assign(stratum=names).join(table.drop(columns="outcome"))
    return table.assign(interaction_p=significant(rows["interaction_p"], 2).mask(tells))


def periods(rows: pd.DataFrame, rules: Rules) -> pd.DataFrame:
    """The rows of `period_estimates`."""
    days = rows[["outcome", "first_day", "last_day"]].astype({"last_day": "Int64"})
    table = days.join(ratios(rows, rules).drop(columns="outcome"))
    # Those who come through a period would tell how many had the outcome in it.
    return table.assign(**table[PEOPLE].mask(table["withheld"], axis=0))


def scan(rows: pd.DataFrame, rules: Rules) -> pd.DataFrame:
    """The tested groups of `scan` that are not withheld, by rank. A failed outcome withholds all: one may be it."""
    rows = rows.dropna(subset="rank").sort_values("rank")
    table = ratios(rows, rules._replace(failed=set(rows["outcome"]) if rules.failed else ()))
    table.insert(0, "rank", rows["rank"].astype(int))
    table = table.assign(signal=rows["signal"].astype(bool), likely_reason=rows["likely_reason"].astype("boolean"))
    table["q"] = significant(rows["q"], 2).mask(table["few"])
    return table[~table["withheld"]].drop(columns=["method", "follow_up", *PEOPLE])


def case_series(by_arm: pd.DataFrame, contrasts: pd.DataFrame, rules: Rules) -> pd.DataFrame:
    """The outcomes' rows of `self_controlled`, the target's first, each followed by its `CONTRAST`."""
    counts = by_arm[["treated_events"]].assign(untreated_events=by_arm["cases"] - by_arm["treated_events"])
    by_arm = by_arm.assign(few=rules.has_few(counts))
    few = contrasts["outcome"].isin(by_arm["outcome"][by_arm["few"]])
    parts = [*(by_arm[by_arm["arm"] == side] for side in SHOWN_ARMS), contrasts.assign(arm=CONTRAST, few=few)]
    rows = pd.concat(parts).query("not negative_control").sort_values("outcome", kind="stable", ignore_index=True)
    table = _ratio(rows, "rate_ratio", rules.withholds(rows), rows["few"])
    return rows[["outcome", "arm"]].join(table).assign(reason=rows["reason"].fillna(""))


def designs_agree(as_treated: pd.Series, contrast: pd.Series) -> str:
    """The `agreement` of an exact row of `estimates` with one of `self_controlled_contrasts`."""
    is_calibrated = pd.notna([as_treated["calibrated_hazard_ratio"], contrast["calibrated_rate_ratio"]]).all()
    prefix = "calibrated_" if is_calibrated else ""

    def estimate(row: pd.Series, name: str) -> Estimate:
        ratio, low, high = row[[prefix + each for each in (name, "ci_low", "ci_high")]].astype(float)
        return Estimate(ratio, low, high, row["verdict"])

    return agreement(estimate(as_treated, "hazard_ratio"), estimate(contrast, "rate_ratio"))


def surveillance(rows: pd.DataFrame, rules: Rules) -> pd.DataFrame:
    """The rows of `surveillance`. A status is never withheld: a signal was raised by a look that did not fail."""
    rows = rows.sort_values(["outcome", "look"], ignore_index=True)
    by_arm = rows[["target_events"]].assign(comparator_events=rows["events"] - rows["target_events"])
    withheld = rules.withholds(rows)
    few = rules.has_few(by_arm) & ~withheld
    table = rows[["series", "outcome", "look", "data_through", "status", "verdict", "calibrated", "planned_events"]]
    table = table.assign(alpha=significant(rows["alpha"], 3), withheld=withheld, few=few)
    # With the events of both arms, the statistic tells those of each.
    test = rows[["llr", "critical_value"]].astype(float).round(2).mask(withheld | few, axis=0)
    return table.join(rules.small.counts(rows[["events", "effective_events"]])).join(test)


def diagnostics(
    rows: pd.DataFrame, exact: pd.DataFrame, cohort: int, covariates: pd.DataFrame, small: SmallCounts
) -> pd.DataFrame:
    """The `diagnostics` of some `exact` estimates. Only the `covariates` given may be named."""
    rows = exact[KEY].assign(few=small.is_small(exact[EVENTS]).any(axis=1)).merge(rows)
    value, worst = rows["value"].astype(float), covariates.reindex(rows["detail"])
    is_named = worst["label"].notna().to_numpy()
    # The detectable ratio is a function of the number of events.
    detectable = value.round(2 if small.is_exact else 1).mask(rows["few"])
    smd_unit = np.where(is_named, worst["smd_unit"], 0.01)
    values = {
        "balance": nearest(value, smd_unit),
        "equipoise": share_to_unit(value, np.maximum(small.unit(cohort), 0.01)),
        "minimum_detectable_ratio": detectable,
    }
    value = np.select([rows["diagnostic"] == name for name in values], [*values.values()], value.round(3))
    detail = np.where(is_named, worst["label"], "")
    table = rows[[*KEY, "diagnostic"]].assign(value=value, verdict=rows["verdict"], detail=detail)
    return table.assign(smd_unit=np.where(rows["diagnostic"] == "balance", smd_unit, np.nan))


def significant(values: pd.Series | pd.DataFrame, digits: int) -> pd.Series | pd.DataFrame:
    """Rounded to so many significant digits."""
    if isinstance(values, pd.DataFrame):
        return pd.concat([significant(values[name], digits) for name in values], axis=1)
    return values.astype(float).map(lambda value: float(f"{value:.{digits}g}")).astype(float)


def _two_decimals(values: pd.DataFrame) -> pd.DataFrame:
    """To two decimals, or four for a ratio that would round to nearly nothing."""
    values = values.astype(float)
    return values.round(2).where(values >= 0.005, values.round(4))
