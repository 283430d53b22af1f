"""Curves, histograms and maps of people, at a resolution that shows no small count."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rxcohort.report.privacy import LEAST, blur, is_small
from rxcohort.report.shareable import SHOWN_ARMS
from rxcohort.tables.report import PREFERENCE_BINS

_ROUND_DAYS = (1, 2, 5, 10, 30, 60, 90, 180, 365, 730, 1825, 3650, 18250)
_MOST_POINTS, _MOST_TICKS = 120, 7
_AT_RISK_STEP = 20
_ROUND_SHARES = np.outer(10.0 ** np.arange(-9, 1), [1, 2, 5]).ravel()
_LEAST_LABELLED = 20


def incidence(
    steps: pd.DataFrame, exits: pd.DataFrame, is_size_shown: bool, risk_days: Sequence[int] = ()
) -> pd.DataFrame:
    """Each arm's cumulative incidence on round days, from one analysis's rows of `survival` and its `exits`.

    Between two points of an arm, before its first and after its last, there are no events or at least 11. The same
    holds between a point and any of the `risk_days`, by which the page gives risks.
    """
    curves = []
    for side in SHOWN_ARMS:
        own, left = steps[steps["arm"] == side].sort_values("day"), exits[exits["arm"] == side]
        days = _round_days(_horizon(left), _MOST_POINTS)[1:]
        passed = np.searchsorted(own["day"], days, "right")
        chosen = _spaced(np.r_[0, own["events"].cumsum()][passed], own["events"].sum(), events_by(own, risk_days))
        free = np.vstack([np.ones(3), own[["survival", "ci_high", "ci_low"]].astype(float)])[np.r_[0, passed[chosen]]]
        unit = share_unit(left["people"].sum(), is_size_shown)
        curve = pd.DataFrame((np.rint((1 - free) / unit) * unit).round(9), columns=["incidence", "ci_low", "ci_high"])
        curves.append(curve.assign(arm=side, day=np.r_[0, days[chosen]]))
    return pd.concat(curves, ignore_index=True)[["arm", "day", "incidence", "ci_low", "ci_high"]]


def events_by(steps: pd.DataFrame, days: Sequence[int]) -> np.ndarray:
    """The events up to each day, from one arm's rows of `survival`."""
    return np.array([steps["events"][steps["day"] <= day].sum() for day in days], np.int64)


def share_unit(people: int, is_size_shown: bool) -> float:
    """What to round a risk to. With nobody censored it is events / people, which must not tell hidden people."""
    return 1e-5 if is_size_shown else _ROUND_SHARES[np.searchsorted(_ROUND_SHARES, 3 / max(people, 3))]


def at_risk(exits: pd.DataFrame, last_day: int) -> pd.DataFrame:
    """Each arm's people at risk on a few round days, to the nearest 20; null for 10 or fewer."""
    arms, days = {side: exits[exits["arm"] == side] for side in SHOWN_ARMS}, _round_days(last_day, _MOST_TICKS)
    rows = [(side, day, left["people"][left["x"] >= day].sum()) for side, left in arms.items() for day in days]
    table = pd.DataFrame(rows, columns=["arm", "day", "about"])
    return table.assign(about=pd.Series(blur(table["about"], _AT_RISK_STEP), dtype="Int64").replace(0, pd.NA))


def preference(tallies: pd.DataFrame) -> pd.DataFrame:
    """Each arm's `density` of preference scores from `low` to `high`, in fewer bars the fewer people there are."""
    least = tallies.groupby("arm")["people"].sum().min()
    bars = 50 if least >= 10_000 else 20 if least >= 1_000 else 10 if least >= 200 else 5
    cells = pd.MultiIndex.from_product([SHOWN_ARMS, range(bars)], names=["arm", "bar"])
    counts = tallies.groupby(["arm", tallies["x"] * bars // PREFERENCE_BINS])["people"].sum().reindex(cells).fillna(0)
    table = counts.reset_index()
    return table[["arm"]].assign(low=table["bar"] / bars, high=(table["bar"] + 1) / bars, density=_shares(table) * bars)


def patient_map(tallies: pd.DataFrame) -> pd.DataFrame:
    """Each arm's `share` in each cell that holds over 10 of its sample, with the `label` of a well-filled cell."""
    cells = tallies[tallies["people"] >= LEAST].sort_values(["arm", "x", "y"], ignore_index=True)
    label = cells["label"].where(cells["people"] > _LEAST_LABELLED, "")
    return cells[["arm", "x", "y"]].assign(share=_shares(cells), label=label)


def _shares(cells: pd.DataFrame) -> pd.Series:
    blurred = pd.Series(blur(cells["people"]), cells.index)
    return (blurred / blurred.groupby(cells["arm"]).transform("sum")).fillna(0).round(4)


def _horizon(exits: pd.DataFrame) -> int:
    """The last day with a tenth of the people at risk, and more than 10. After it a curve is mostly noise."""
    latest_first, least = exits.sort_values("x", ascending=False), max(LEAST, exits["people"].sum() / 10)
    return int(max(latest_first["x"][latest_first["people"].cumsum() >= least], default=0))


def _round_days(horizon: int, most: int) -> np.ndarray:
    return np.arange(0, horizon + 1, next(step for step in _ROUND_DAYS if horizon < step * most))


def _spaced(events: np.ndarray, total: int, taken: np.ndarray) -> np.ndarray:
    """Positions among the cumulative `events`, chosen from the end so that the curve goes as far as it can."""
    chosen: list[int] = []
    later = total
    for position in reversed(range(len(events))):
        count = events[position]
        is_news = 0 < count < later if chosen else count > 0 or total == 0
        if is_news and not is_small([count, later - count, *(taken - count)]).any():
            chosen.append(position)
            later = count
    return np.array(chosen[::-1], int)
