"""The time windows of a study's design."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Canvas
from matplotlib.markers import CARETLEFTBASE, CARETRIGHTBASE

from rxcohort.cohorts.covariates import WINDOWS
from rxcohort.cohorts.outcomes import first_day_at_risk
from rxcohort.report.charts.figure import COLOURS, HALF, INK, MUTED, Figure
from rxcohort.report.shown.study import Study
from rxcohort.report.words import number, wrapped
from rxcohort.settings.definitions.language import Definition

_COLOURS = {"rule": MUTED, "covariate": COLOURS["comparator"], "follow_up": COLOURS["target"]}
_MOST_ROWS = 30
#: A name, a role, and the first and the last day, counted from the index date. An open end is infinite.
Window = tuple[str, str, float, float]


def design(study: Study) -> Figure:
    windows = pd.DataFrame(_windows(study), columns=["window", "role", "first_day", "last_day"])
    rows = pd.concat([windows[:-1].head(_MOST_ROWS - 1), windows[-1:]])
    # The days keep their order, and not their distances: a window of 30 days must be seen beside one of years.
    days = np.unique([-np.inf, 0, np.inf, *rows["first_day"], *rows["last_day"]])

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        for y, row in enumerate(rows.itertuples()):
            first, last = np.searchsorted(days, [row.first_day, row.last_day])
            colour = _COLOURS[row.role]
            axes.plot(
                [first, last],
                [y + 0.2] * 2,
                color=colour,
                linewidth=5,
                solid_capstyle="butt",
                marker="|",
                markersize=5,
                markeredgewidth=2,
            )
            for end, day, marker in (first, row.first_day, CARETLEFTBASE), (last, row.last_day, CARETRIGHTBASE):
                axes.plot(
                    [end] * bool(np.isinf(day)), [y + 0.2] * bool(np.isinf(day)), marker=marker, c=colour, ms=11, mew=0
                )
            axes.text(
                -0.15,
                y - 0.2,
                wrapped(row.window, 62, 1),
                va="center",
                size=8.5,
                bbox={"fc": "white", "lw": 0, "pad": 0.5},
            )
        axes.axvline(int(np.searchsorted(days, 0)), color=INK, linewidth=0.8, zorder=1)
        labels = ["first\nrecord", *map(number, days[1:-1]), "last\nrecord"]
        axes.set_xticks(range(len(days)), labels, size=8.5, rotation=90 * (len(days) > 9))
        axes.set(xlim=(-0.3, len(days) - 0.7), ylim=(len(rows) - 0.4, -0.6), yticks=[])
        axes.set_xlabel("Days from the index date (not to scale)")
        axes.grid(axis="x", linewidth=0.5)
        axes.spines["left"].set_visible(False)

    caption = "Day 0 is the index date, and each window includes both its ends. The methods say what ends follow-up."
    caption += " Further criteria are only in the methods." * (len(windows) > len(rows))
    return Figure("Time windows", caption, windows, draw, (HALF, 0.8 + 0.36 * len(rows)))


def _windows(study: Study) -> Iterator[Window]:
    settings = study.settings
    yield "Covered", "rule", -settings.washout_days, 0
    yield "No use of either drug", "rule", -(settings.drug_free_days or np.inf), -1
    if settings.later_use_of_other_drug == "exclude":
        yield "No fill of the other drug", "rule", 0, np.inf
    for label, criteria in ("Required", settings.require), ("Excluded", settings.exclude):
        yield from (_of_criterion(f"{label}: {name}", "rule", each) for name, each in criteria.items())
    first = first_day_at_risk(settings)
    if settings.outcomes.keys() - settings.recurrent.keys():
        back = np.inf if settings.earlier_outcome_days is None else settings.earlier_outcome_days
        yield "No earlier outcome", "rule", -max(back, 1 - first), first - 1
    for name in "ever", "last year", "last month":
        yield f"Covariates: {name}", "covariate", -np.inf if name == "ever" else -WINDOWS[name], 0
    for label, criteria in ("Matched exactly", settings.exact), ("Covariate", settings.covariates):
        yield from (_of_criterion(f"{label}: {name}", "covariate", each) for name, each in criteria.items())
    if settings.outcomes:
        name = f"At risk, {settings.follow_up.replace('_', ' ')}"
        yield name, "follow_up", first + settings.lag_days, settings.risk_window_days or np.inf


def _of_criterion(name: str, role: str, criterion: Definition) -> Window:
    if criterion.window:
        return name, role, *criterion.window
    if criterion.within_days is not None:
        return name, role, -criterion.within_days, 0
    if inner := criterion.not_ or criterion.definition:
        return _of_criterion(name, role, inner)
    if criterion.any or criterion.all:
        parts = [_of_criterion(name, role, part) for part in criterion.any or criterion.all or ()]
        return f"{name} (its parts together)", role, min(part[2] for part in parts), max(part[3] for part in parts)
    has_events = criterion.codes or criterion.atlas or criterion.table or criterion.death
    return name, role, -np.inf if has_events else 0, 0
