"""Estimates and their diagnostics: blinded, and without a count that would give a small one away."""

from collections.abc import Callable
from itertools import combinations, permutations

import numpy as np
import pandas as pd

from rxcohort.report.privacy import is_small
from rxcohort.report.shareable import SIDES
from rxcohort.report.shareable.covariates import round_smd
from rxcohort.tables.study import FOLLOW_UPS, METHODS

#: Whether counts [arm] of a method clash with what is shown elsewhere on the page.
Clash = Callable[[str, np.ndarray], bool]
#: The counts [arm] shown of each method: its `people`, and its events under each follow-up.
_Shown = dict[tuple[str, str], np.ndarray]

KEY = ["outcome", "method", "follow_up"]
RATIOS = ["hazard_ratio", "calibrated_hazard_ratio"]
LIMITS = ["ci_low", "ci_high", "calibrated_ci_low", "calibrated_ci_high"]
RATES = [
    f"{name}{end}" for name in ("target_rate", "comparator_rate", "rate_difference") for end in ("", "_low", "_high")
]
PEOPLE, EVENTS = ([f"{side}_{name}" for side in SIDES] for name in ("people", "events"))
_DAYS_A_YEAR = 365.25


def ratios(rows: pd.DataFrame, unblind: bool) -> pd.DataFrame:
    """The hazard ratios of rows like those of `estimates`, with no counts.

    An interval's width tells how few events there are. So an estimate with `few` keeps its ratio, and of its interval
    only the `side` of 1 on which that lies.
    """
    people, events = rows[PEOPLE].to_numpy(), rows[EVENTS].to_numpy()
    withheld = (rows["verdict"] == "fail") & (not unblind)
    few = pd.Series(is_small(np.hstack([people, events, people - events])).any(axis=1), rows.index)
    table = rows[[*KEY, "verdict"]].assign(withheld=withheld, few=few & ~withheld)
    table[RATIOS] = _rounded(rows[RATIOS].mask(withheld, axis=0))
    table[LIMITS] = _rounded(rows[LIMITS].mask(withheld | few, axis=0))
    for prefix in "", "calibrated_":
        low, high = (rows[f"{prefix}ci_{end}"].astype(float).mask(withheld) for end in ("low", "high"))
        table[f"{prefix}side"] = np.select([low > 1, high < 1, low.notna()], ["above 1", "below 1", "includes 1"], "")
    return table


def estimates(rows: pd.DataFrame, unblind: bool, clashes: Clash) -> pd.DataFrame:
    """One outcome's rows of `estimates`, the primary one first."""
    rows = rows.assign(
        follow_up_rank=rows["follow_up"] != rows["follow_up"][rows["is_primary"]].iloc[0],
        method_rank=rows["method"].map(METHODS.index),
    ).sort_values(["follow_up_rank", "method_rank"], ignore_index=True)
    table = ratios(rows, unblind).assign(is_primary=rows["is_primary"])
    shown = _choose_counts(rows.assign(withheld=table["withheld"], few=ratios(rows, True)["few"]), clashes)
    has_people = pd.Series([(method, "people") in shown for method in rows["method"]])
    has_events = pd.Series([way in shown for way in zip(rows["method"], rows["follow_up"], strict=True)])
    table[PEOPLE] = rows[PEOPLE].astype("Int64").where(has_people, axis=0)
    table[EVENTS] = rows[EVENTS].astype("Int64").where(has_events, axis=0)
    for side in SIDES:
        table[f"{side}_years"] = (rows[f"{side}_days"] / _DAYS_A_YEAR).round(1).where(has_events)
    # Weighted rates are not the crude ones, so they need not wait for those to be unblinded.
    is_weighted = table["is_primary"] & (table["method"] == "overlap") & ~table["withheld"] & ~table["few"]
    table[RATES] = rows[RATES].astype(float).round(1).where(has_events | is_weighted, axis=0)
    return table


def diagnostics(rows: pd.DataFrame, exact: pd.DataFrame, shareable: pd.DataFrame, cohort: int) -> pd.DataFrame:
    """The rows of `diagnostics` of the `shareable` estimates, whose `exact` rows are given too."""
    known = shareable[KEY].assign(has_events=shareable["target_events"].notna())
    rows = known.merge(exact[KEY].assign(people=exact[PEOPLE].min(axis=1))).merge(rows)
    value, name = rows["value"].astype(float), rows["diagnostic"]
    # The detectable ratio is a function of the number of events, and equipoise is a share of the cohort.
    tells = (name == "minimum_detectable_ratio") & ~rows["has_events"]
    tells |= (name == "equipoise") & (is_small(value * cohort) | is_small((1 - value) * cohort))
    value = value.round(2).mask(name == "systematic_error", value.round(3)).mask(tells)
    value = value.mask(name == "balance", round_smd(value, 0.5 * rows["people"]))
    return rows[[*KEY, "diagnostic"]].assign(value=value, verdict=rows["verdict"])


def _choose_counts(rows: pd.DataFrame, clashes: Clash) -> _Shown:
    """Offers each count in turn, the primary method's first, and keeps it if no small one then follows."""
    everybody = rows.loc[rows["method"] == "crude", PEOPLE].to_numpy()[0]
    is_everybody = {row["method"]: row[PEOPLE].to_numpy() == everybody for _, row in rows.iterrows()}
    primary = rows["method"][rows["is_primary"]].iloc[0]
    # Overlap weighting keeps everybody, so its counts are the crude ones.
    is_crude_withheld = rows["follow_up"].isin(rows["follow_up"][(rows["method"] == "crude") & rows["withheld"]])
    is_blind = rows["withheld"] | ((rows["method"] == "overlap") & is_crude_withheld)
    # Beside an estimate with few events, the counts of other methods would narrow those down.
    is_beside_few = (rows["method"] != primary) & rows["few"].any()
    offered = rows[~is_blind & ~is_beside_few].sort_values("method", key=lambda m: m != primary, kind="stable")

    offers = [((primary, "people"), rows.loc[rows["is_primary"], PEOPLE].to_numpy()[0])]
    for _, row in offered.iterrows():
        offers += [((row["method"], "people"), row[PEOPLE]), ((row["method"], row["follow_up"]), row[EVENTS])]
    has_few = {(row.method, row.follow_up) for row in rows[rows["few"]].itertuples()}
    shown: _Shown = {}
    for key, counts in offers:
        tried = shown | {key: np.asarray(counts, np.int64)}
        if key not in has_few and not clashes(key[0], tried[key]) and not is_small(_cells(tried, is_everybody)).any():
            shown = tried
    return shown


def _cells(shown: _Shown, is_everybody: dict[str, np.ndarray]) -> np.ndarray:
    """The counts of people that follow from `shown`.

    A method's people hold its intention-to-treat events, which hold its as-treated ones. In an arm where a method
    keeps everybody, each of these also holds its like under every other method.
    """
    cells = [*shown.values()]
    for ((method, _), one), ((other, _), another) in combinations(shown.items(), 2):
        cells.append((one - another)[(method == other) | is_everybody[method] | is_everybody[other]])
    for method, other in permutations(is_everybody, 2):
        levels = [level for level in ("people", *FOLLOW_UPS) if (method, level) in shown and (other, level) in shown]
        left_out = [(shown[method, level] - shown[other, level])[is_everybody[method]] for level in levels]
        cells += [one - another for one, another in combinations(left_out, 2)]
    return np.concatenate(cells)


def _rounded(values: pd.DataFrame) -> pd.DataFrame:
    """To two decimals, or four for a ratio that would round to nearly nothing."""
    values = values.astype(float)
    return values.round(2).where(values >= 0.005, values.round(4))
