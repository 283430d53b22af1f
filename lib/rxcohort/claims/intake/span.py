"""Finds the days on which the source has both its pharmacy and its medical claims. Needs no JVM.

Enrolment often reaches further than the claims. There nobody has a fill, so everybody would look like a new user.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rxcohort.claims.intake.records import DAY, DAY_ZERO
from rxcohort.claims.intake.totals import Claim
from rxcohort.days import date_of, day_number
from rxcohort.errors import UserError
from rxcohort.settings.source import SourceSettings

_CLAIMS = {"pharmacy": [Claim.FILL, Claim.UNMAPPED_FILL], "medical": [Claim.DIAGNOSIS]}
#: Claims are absent below this share of their usual rate, and scarce below the second.
_ABSENT, _SCARCE = 0.02, 0.1
#: The shares of all claims that may be strays before the span and after it. Late ones could be rare outcomes.
_EARLY_STRAYS, _LATE_STRAYS = 0.05, 0.001
#: An absence of claims is believed only with at least this many claims expected, people covered and days.
_LEAST_EXPECTED, _LEAST_PEOPLE, _LEAST_DAYS = 50, 30, 14
#: With fewer claims than this for each person who has any, a source is an extract of chosen events.
_LEAST_A_PERSON = 3
#: A source with fewer claims that begins gradually is an extract round its people's index dates.
_MANY_CLAIMS = 100_000
#: One sort of claim may be this many days slower to arrive than the other.
_RUN_OUT = 90


class Span(NamedTuple):
    """The days to which coverage is cut, both included; None where it is not. `cautions` are sentences."""

    first_day: int | None
    last_day: int | None
    cautions: list[str]


class _Edge(NamedTuple):
    absent_days: int
    is_believed: bool


def find_span(totals: pd.DataFrame, settings: SourceSettings) -> Span:
    covered = (_by_day(totals, "spell", [0]) - np.roll(_by_day(totals, "spell", [1]), 1)).cumsum()
    claims = {name: _by_day(totals, "day", parts) * (covered > 0) for name, parts in _CLAIMS.items()}
    claims = {name: counts for name, counts in claims.items() if counts.any()}
    starts, ends, latest = [], [], 0
    for name, counts in claims.items():
        people = totals.loc[(totals["total"] == "people") & totals["part"].isin(_CLAIMS[name]), "count"].max()
        is_dense = counts.sum() >= _LEAST_A_PERSON * people
        start, end = _edge(counts, covered, _EARLY_STRAYS), _edge(counts[::-1], covered[::-1], _LATE_STRAYS)
        is_sudden = counts.sum() >= _MANY_CLAIMS or _begins_suddenly(counts, covered, start.absent_days)
        starts += [start.absent_days] * bool(is_dense and start.is_believed and is_sudden)
        ends += [len(counts) - 1 - end.absent_days] * bool(is_dense and end.is_believed)
        latest = max(latest, len(counts) - 1 - end.absent_days)
    days = np.flatnonzero(covered)
    first, last = max(starts, default=0), min(ends, default=len(covered))
    last = latest if 0 < latest - last <= _RUN_OUT else last
    first = day_number(settings.first_date) - DAY_ZERO if settings.first_date else first
    last = day_number(settings.last_date) - DAY_ZERO if settings.last_date else last
    if not len(days):
        return Span(None, None, [])
    if not len(inside := days[(days >= first) & (days <= last)]):
        raise UserError(
            "No covered day lies in the span in which the source has both pharmacy and medical claims. "
            "Check that no table is missing, or set source.first_date and source.last_date."
        )
    span = [
        int(day + DAY_ZERO) if is_cut else None for day, is_cut in [(first, first > days[0]), (last, last < days[-1])]
    ]
    cautions = [
        f"Coverage {side} {date_of(day)} is ignored, since the source lacks pharmacy or medical claims then."
        for side, day in zip(("before", "after"), span, strict=True)
        if day is not None
    ]
    cautions += [text for name, counts in claims.items() if (text := _scarcity(name, counts, covered, inside))]
    return Span(span[0], span[1], cautions)


def _by_day(totals: pd.DataFrame, total: str, parts: list) -> np.ndarray:
    rows = totals[(totals["total"] == total) & totals["part"].isin(parts)]
    days = np.minimum(rows["key"].to_numpy(np.int64) - DAY_ZERO, DAY.limit - 2)
    return np.bincount(days, rows["count"], DAY.limit)


def _usual_rate(counts: np.ndarray, covered: np.ndarray) -> float:
    """Claims a covered day, in the period that holds the middle half of them."""
    first, last = np.searchsorted(counts.cumsum(), counts.sum() * np.array([0.25, 0.75]))
    return counts[first : last + 1].sum() / covered[first : last + 1].sum()


def _edge(counts: np.ndarray, covered: np.ndarray, stray_share: float) -> _Edge:
    """The leading days that fall furthest short of `_ABSENT`; or only the empty ones, if too many claims lie there."""
    seen, expected = counts.cumsum(), covered.cumsum() * _usual_rate(counts, covered)
    shortfall = (_ABSENT * expected - seen)[: np.searchsorted(seen, seen[-1] / 2)]
    days = len(shortfall) - int(np.argmax(shortfall[::-1])) if len(shortfall) else 0
    if not days or seen[days - 1] > stray_share * seen[-1]:
        return _Edge(int(np.argmax(counts > 0)), False)
    is_long = np.count_nonzero(covered[:days]) >= _LEAST_DAYS
    is_large = expected[days - 1] >= _LEAST_EXPECTED and covered[:days].max() >= _LEAST_PEOPLE
    return _Edge(days, bool(is_long and is_large))


def _begins_suddenly(counts: np.ndarray, covered: np.ndarray, first: int) -> bool:
    """Whether the first month has half the rate of the first half year."""
    month, half_year = (counts[first : first + n].sum() / max(covered[first : first + n].sum(), 1) for n in (30, 180))
    return bool(month >= half_year / 2)


def _scarcity(name: str, counts: np.ndarray, covered: np.ndarray, days: np.ndarray) -> str:
    """A sentence about the months of `days` that have hardly any claims; empty if there is none."""
    months = pd.DataFrame({"seen": counts[days], "covered": covered[days], "days": 1})
    months = months.groupby((days + DAY_ZERO).astype("datetime64[D]").astype("datetime64[M]").astype(str)).sum()
    expected = months["covered"] * _usual_rate(counts, covered)
    is_judged = (expected >= _LEAST_EXPECTED) & (months["days"] >= _LEAST_DAYS)
    is_judged &= months["covered"] >= _LEAST_PEOPLE * months["days"]
    if (scarce := months.index[is_judged & (months["seen"] < _SCARCE * expected)]).empty:
        return ""
    when = scarce[0] if len(scarce) == 1 else f"{len(scarce)} months from {scarce[0]} to {scarce[-1]}"
    return (
        f"People are covered in {when}, but there are hardly any {name} claims then. If claims are missing, "
        "supply them, or set source.first_date and source.last_date."
    )
