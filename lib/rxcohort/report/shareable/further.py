"""The analyses beside a study's estimates: risks, strata, periods, variants and the case series. None shows a count."""

import numpy as np
import pandas as pd

from rxcohort.report.privacy import LEAST, is_small
from rxcohort.report.shareable import SHOWN_ARMS
from rxcohort.report.shareable.counts import PEOPLE
from rxcohort.report.shareable.curves import events_by, share_unit
from rxcohort.report.shareable.estimates import Rules, protected, ratios, two_digits
from rxcohort.self_controlled.agreement import Estimate, agreement

#: What stands in the column `arm` of the case series for the target's ratio over the comparator's.
CONTRAST = "contrast"
_RISKS = [f"{side}_risk{end}" for side in SHOWN_ARMS for end in ("", "_low", "_high")]
_RISKS += ["difference", "ci_low", "ci_high"]


def risks(rows: pd.DataFrame, primary: pd.Series, people: np.ndarray, steps: pd.DataFrame) -> pd.DataFrame:
    """One outcome's `risks`, given its shareable `primary` estimate, each arm's people, and its rows of `survival`.

    A day is `hidden` if an arm has had 1 to 10 events by then. Unless weights or censoring intervene, a risk also
    `counts` those events, which must then keep apart from all the events, and from those of later days that are shown.
    """
    rows = rows.sort_values("days", ignore_index=True)
    arms = [steps[steps["arm"] == side] for side in SHOWN_ARMS]
    events = np.column_stack([events_by(arm, rows["days"]) for arm in arms])
    counts = np.abs(rows[[f"{side}_risk" for side in SHOWN_ARMS]].to_numpy(float) * people - events) <= 1
    told, is_shown = [np.array([arm["events"].sum() for arm in arms])], np.zeros(len(rows), bool)
    for day in reversed(range(len(rows))):
        counted = np.where(counts[day], events[day], np.nan)
        if pd.notna(primary["target_events"]) and not is_small([events[day], *(counted - told)]).any():
            is_shown[day] = True
            told.append(counted)
    unit = share_unit(people.min(), pd.notna(primary["target_people"]))
    table = rows[["outcome", "days"]].assign(withheld=primary["withheld"], hidden=~is_shown & (not primary["withheld"]))
    table[_RISKS] = ((rows[_RISKS].astype(float) / unit).round() * unit).round(9).where(
        pd.Series(is_shown), axis=0
    ) + 0.0
    # Where the interval holds 0, the number needed could as well be to treat as to harm.
    needed = 1 / table["difference"].where(table["ci_low"] * table["ci_high"] > 0)
    return table.assign(number_needed_to_harm=two_digits(needed), counts=is_shown & counts.any(axis=1))


def strata(rows: pd.DataFrame, rules: Rules) -> pd.DataFrame:
    """The rows of `stratum_estimates`."""
    table = ratios(rows, rules)
    # With the other strata, the test would tell a withheld ratio, or the width of a hidden interval.
    tells = (table["withheld"] | table["few"]).groupby([rows["outcome"], rows["by"]]).transform("any")
    # A cluster's label describes its people.
    names = rows["stratum"].mask(
        rows[PEOPLE].sum(axis=1) < LEAST, rows["stratum"].str.replace(r"(?s):.*", "", regex=True)
    )
    keys = rows[["outcome", "by"]].assign(stratum=names)
    return keys.join(table.drop(columns="outcome")).assign(interaction_p=two_digits(rows["interaction_p"]).mask(tells))


def periods(rows: pd.DataFrame, rules: Rules) -> pd.DataFrame:
    """The rows of `period_estimates`."""
    days = rows[["outcome", "first_day", "last_day"]].astype({"last_day": "Int64"})
    return days.join(ratios(rows, rules).drop(columns="outcome"))


def variants(rows: pd.DataFrame, rules: Rules) -> pd.DataFrame:
    """The rows of `variant_estimates`. A variant may count only the first event of a recurrent outcome."""
    return rows[["variant"]].join(ratios(rows, rules._replace(recurrent=())))


def case_series(by_arm: pd.DataFrame, contrasts: pd.DataFrame, rules: Rules) -> pd.DataFrame:
    """The outcomes' rows of `self_controlled`, the target's first, each followed by its `CONTRAST`."""
    cases, treated = by_arm["cases"], by_arm["treated_events"]
    by_arm = by_arm.assign(few=is_small([cases, treated, cases - treated]).any(axis=0))
    few = contrasts["outcome"].isin(by_arm["outcome"][by_arm["few"]])
    parts = [
        *(by_arm[by_arm["arm"] == side] for side in SHOWN_ARMS),
        contrasts.assign(arm=CONTRAST, few=few, reason=""),
    ]
    rows = pd.concat(parts).query("not negative_control").sort_values("outcome", kind="stable", ignore_index=True)
    table = protected(rows, "rate_ratio", rules.withholds(rows), rows["few"])
    return rows[["outcome", "arm"]].join(table).assign(reason=rows["reason"].fillna(""))


def designs_agree(as_treated: pd.Series, contrast: pd.Series) -> str:
    """The `agreement` of an exact row of `estimates` with one of `self_controlled_contrasts`."""
    is_calibrated = pd.notna([as_treated["calibrated_hazard_ratio"], contrast["calibrated_rate_ratio"]]).all()
    prefix = "calibrated_" if is_calibrated else ""

    def estimate(row: pd.Series, name: str) -> Estimate:
        ratio, low, high = row[[prefix + each for each in (name, "ci_low", "ci_high")]].astype(float)
        return Estimate(ratio, low, high, row["verdict"])

    return agreement(estimate(as_treated, "hazard_ratio"), estimate(contrast, "rate_ratio"))
