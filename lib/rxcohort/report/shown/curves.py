"""Curves, histograms and maps of people."""

import math

import numpy as np
import pandas as pd

from rxcohort.report.shown import SHOWN_ARMS
from rxcohort.report.small_counts import SmallCounts
from rxcohort.tables.report import PREFERENCE_BINS

_ROUND_DAYS = (1, 2, 5, 10, 30, 60, 90, 180, 365, 730, 1825, 3650, 18250)
_MOST_POINTS, _MOST_TICKS = 60, 6
_LEAST_AT_RISK = 0.05
_VALUES = ["incidence", "ci_low", "ci_high"]


def incidence(steps: pd.DataFrame, small: SmallCounts) -> pd.DataFrame:
    """Points on each arm's cumulative incidence, from one analysis's rows of `survival`.

    Each point is where the curve stands after a number of events that is one of the `breakpoints`. If that event
    shares its day with later ones, the point is part of the way up that day's step.
    """
    curves = []
    for side in SHOWN_ARMS:
        own = steps[(steps["arm"] == side) & (steps["events"] > 0) & (steps["at_risk"] >= small.threshold)]
        own = own.sort_values("day")
        events = np.r_[0, own["events"].cumsum()]
        allowed = small.breakpoints(events[-1])
        stride = max(math.ceil(len(allowed) / _MOST_POINTS), 1)
        breakpoints = events[1:] if small.is_exact else allowed[::-stride][::-1]
        free = np.vstack([np.ones(3), own[["survival", "ci_high", "ci_low"]].astype(float)])
        curve = pd.DataFrame({name: np.interp(breakpoints, events, 1 - free[:, n]) for n, name in enumerate(_VALUES)})
        curve.insert(0, "day", own["day"].to_numpy(int)[np.searchsorted(events, breakpoints) - 1])
        if not small.is_exact and len(curve):
            # The last few people would make one wide box, and squeeze the rest of the curve.
            last_day = own["day"][own["at_risk"] >= _LEAST_AT_RISK * own["at_risk"].max()].max()
            curve = curve[curve["day"] <= max(last_day, curve["day"].min())]
        curves.append(curve.drop_duplicates("day", keep="last").round(6).assign(arm=side))
    return pd.concat(curves, ignore_index=True)[["arm", "day", *_VALUES]]


def at_risk(exits: pd.DataFrame, last_day: int, small: SmallCounts) -> pd.DataFrame:
    """Each arm's people at risk on a few round days."""
    days = range(0, last_day + 1, next(step for step in _ROUND_DAYS if last_day < step * _MOST_TICKS))
    arms = {side: exits[exits["arm"] == side] for side in SHOWN_ARMS}
    rows = [(side, day, left["people"][left["x"] >= day].sum()) for side, left in arms.items() for day in days]
    table = pd.DataFrame(rows, columns=["arm", "day", "people"])
    return table[["arm", "day"]].join(small.counts(table[["people"]]))


def quartiles(exits: pd.DataFrame, small: SmallCounts) -> np.ndarray:
    """The quartiles of the last day at risk, from one arm's `exits`; NaN if the people are few."""
    exits = exits.sort_values("x")
    if (people := exits["people"].sum()) < small.threshold:
        return np.full(3, np.nan)
    return exits["x"].to_numpy(float)[np.searchsorted(exits["people"].cumsum(), people * np.array([0.25, 0.5, 0.75]))]


def preference(tallies: pd.DataFrame, small: SmallCounts) -> pd.DataFrame:
    """Each arm's `people` and `density` of preference scores from `low` to `high`, in fewer bars the fewer they are."""
    sizes = tallies.groupby("arm")["people"].sum()
    least = sizes.min()
    bars = 50 if least >= 10_000 else 20 if least >= 1_000 else 10 if least >= 200 else 5
    cells = pd.MultiIndex.from_product([SHOWN_ARMS, range(bars)], names=["arm", "bar"])
    counts = tallies.groupby(["arm", tallies["x"] * bars // PREFERENCE_BINS])["people"].sum().reindex(cells).fillna(0)
    table = counts.reset_index()
    density = bars * small.rounded(table["people"]) / small.rounded(table["arm"].map(sizes))
    bounds = table[["arm"]].assign(low=table["bar"] / bars, high=(table["bar"] + 1) / bars)
    return bounds.join(small.counts(table[["people"]])).assign(density=density.round(4))


def area_under_curve(tallies: pd.DataFrame) -> float:
    """The chance that a target's preference score is above a comparator's."""
    bars = tallies.pivot(index="x", columns="arm", values="people").fillna(0).sort_index()
    target, comparator = (bars[side] / bars[side].sum() for side in SHOWN_ARMS)
    return round(float(target @ (comparator.cumsum() - comparator / 2)), 2)


def patient_map(tallies: pd.DataFrame, small: SmallCounts) -> pd.DataFrame:
    """The `share` of each arm's sample in each cell whose count is not small, and the cell's `label`."""
    shares = small.rounded(tallies["people"]) / small.rounded(tallies.groupby("arm")["people"].transform("sum"))
    cells = tallies[["arm", "x", "y", "label"]].assign(share=shares.round(4)).dropna(subset="share")
    return cells.sort_values(["arm", "x", "y"], ignore_index=True)
