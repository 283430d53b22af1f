"""Who is in a study, and how alike its arms are."""

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure as Canvas
from scipy.ndimage import gaussian_filter, zoom

from rxcohort.report import words
from rxcohort.report.charts.figure import BAND, COLOURS, FAINT, HALF, INK, MUTED, Figure, legend, name_rows
from rxcohort.report.shown import SHOWN_ARMS
from rxcohort.report.shown.study import Study
from rxcohort.report.words import METHODS, shorten, wrapped
from rxcohort.stats.balance import TOLERATED_SMD

_MAP_LABELS = 6
_PLAQUE = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1.5}


def arm_names(study: Study) -> dict[str, str]:
    return {side: wrapped(study.drugs[side], 22) for side in SHOWN_ARMS}


def attrition(study: Study) -> Figure:
    steps, text = study.cohort.attrition, study.small.text
    outcomes = steps["outcome"].dropna().unique()
    rows = steps[steps["outcome"].isna() | steps["outcome"].isin(outcomes[:1])]

    def draw(canvas: Canvas) -> None:
        canvas.set_layout_engine("none")
        axes = canvas.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(len(rows) - 0.55, -1))
        axes.set_axis_off()
        for y, reason in enumerate(rows["reason"]):
            axes.text(0.005, y, wrapped(reason, 31, 3), va="center", linespacing=1.05)
        axes.hlines(np.arange(1, len(rows)) - 0.5, 0, 0.5, color=FAINT, linewidth=0.6)
        for x, side in zip((0.61, 0.86), SHOWN_ARMS, strict=True):
            colour = COLOURS[side]
            axes.text(x, -0.62, wrapped(study.drugs[side], 13), ha="center", va="center", weight="bold", color=colour)
            for y, (left, lost) in enumerate(zip(rows[f"{side}_people"], rows[f"{side}_dropped"], strict=True)):
                is_last = y == len(rows) - 1
                axes.bar(x, 0.46, 0.21, y - 0.23, facecolor=colour if is_last else "white", edgecolor=colour)
                about = "≈" * bool(pd.notna(left) and not study.small.is_exact)
                axes.text(x, y, about + text(left), ha="center", va="center", color="white" if is_last else INK)
                if y:
                    axes.plot([x - 0.09] * 2, [y - 0.77, y - 0.3], "-v", c=MUTED, lw=0.8, markevery=[1], ms=4)
                    axes.text(x - 0.07, y - 0.5, f"{text(lost)} out", va="center", color=MUTED, size=8.5)

    caption = "The people left after each rule. Above each box are those who fail its rule."
    if len(outcomes):
        caption += f" The last two rules are those of the outcome {outcomes[0]}."
    return Figure("Attrition", f"{caption} {study.small.note}", steps, draw, (HALF, 0.3 + 0.55 * len(rows)))


def propensity_overlap(study: Study) -> Figure:
    bars = study.cohort.preference

    def draw(canvas: Canvas) -> None:
        axes, handles = canvas.subplots(), []
        axes.axvspan(0.3, 0.7, color=BAND, linewidth=0)
        for side in SHOWN_ARMS:
            own = bars[bars["arm"] == side]
            heights, edges = own["density"].fillna(0), [*own["low"], 1]
            handles.append(axes.stairs(heights, edges, fill=True, color=COLOURS[side], alpha=0.35))
            axes.stairs(own["density"], edges, baseline=None, color=COLOURS[side], linewidth=1.2)
        axes.set(xlim=(0, 1), xlabel="Preference score", ylabel="Density")
        legend(canvas, dict(zip(arm_names(study).values(), handles, strict=True)))

    caption = (
        "The propensity score before adjustment, rescaled as if the arms were of equal size. People in the grey band "
        "could have been given either drug."
        + f" The score's AUC is {study.cohort.propensity_auc:.2f}." * bool(pd.notna(study.cohort.propensity_auc))
        + f" A bar of under {study.small.threshold} people is left out." * (not study.small.is_exact)
    )
    return Figure("Propensity overlap", caption, bars, draw, (HALF, 2.8))


def balance(study: Study) -> Figure:
    worst = study.cohort.balance.query("is_among_largest").sort_values("before_smd", key=abs, ascending=False)
    if worst.empty:
        return Figure("Balance", "The cohort is too small to show its balance without revealing small counts.", worst)

    def draw(canvas: Canvas) -> None:
        axes, y, handles = canvas.subplots(), np.arange(len(worst)), {}
        axes.axvspan(-TOLERATED_SMD, TOLERATED_SMD, color=BAND, linewidth=0)
        axes.axvline(0, color=MUTED, linewidth=0.8)
        for time, label, face in ("before", "Before", "white"), ("after", _after(study), INK):
            smd, unit = worst[f"{time}_smd"], worst[f"{time}_smd_unit"]
            axes.hlines(y, smd - unit / 2, smd + unit / 2, color=MUTED, linewidth=1)
            (handles[label],) = axes.plot(smd, y, "o", color=INK, markerfacecolor=face, markersize=5)
        is_whole = np.isinf(worst["before_smd"])
        names = (words.covariate(row) + " (∞)" * whole for row, whole in zip(worst.itertuples(), is_whole, strict=True))
        name_rows(axes, [wrapped(name, 31) for name in names])
        axes.set_xlabel("Standardised difference")
        axes.grid(axis="y", linewidth=0.5)
        legend(canvas, handles)

    outcome = study.cohort.described_outcome
    among = f" among {study.cohort.whom_balance_describes(outcome)}" if outcome else ""
    caption = (
        f"The covariates that differ most, before adjustment and after it. Differences are target less comparator"
        f"{among}, in SDs of the whole cohort; the grey band is the usual limit of {TOLERATED_SMD:g}."
        + " A bar spans a difference that is rounded because an arm has few such people."
        * bool((worst[["before_smd_unit", "after_smd_unit"]] > 0.01).any(axis=None))
        + " * Excluded from the scores by the settings, and not judged." * bool(worst["excluded"].any())
    )
    return Figure("Balance", caption, worst, draw, (HALF, 0.9 + 0.3 * len(worst)))


def balance_of_all(study: Study) -> Figure:
    title, rows = "Balance of all covariates", study.cohort.balance
    sizes = rows[["before_smd", "after_smd"]].abs()
    is_fine = (rows[["before_smd_unit", "after_smd_unit"]] <= 0.01).all(axis=1)
    points = sizes[is_fine & np.isfinite(sizes).all(axis=1) & ~rows["excluded"]]
    if points.empty:
        return Figure(title, "Not drawn: every covariate has a small count in an arm.", points)

    def draw(canvas: Canvas) -> None:
        axes, limit = canvas.subplots(), 1.05 * max(0.2, points.to_numpy().max())
        axes.plot([0, limit], [0, limit], color=FAINT, linewidth=0.8)
        axes.axhline(TOLERATED_SMD, color=MUTED, linewidth=0.8, linestyle="--")
        axes.plot(*points.drop_duplicates().to_numpy().T, "o", color=INK, alpha=0.45, markersize=3, markeredgewidth=0)
        axes.set(xlabel="Absolute difference before", ylabel=_after(study))

    caption = f"Each dot is one or more of {len(points):,} covariates." + (
        " The diagnostic also judges those that have a small count in an arm, which are not drawn."
    ) * (not study.small.is_exact)
    return Figure(title, caption, points, draw, (HALF, 2.8))


def _after(study: Study) -> str:
    return "After matching" if study.is_matched else "After weighting"


def patient_map(study: Study) -> Figure:
    cells, title = study.cohort.patient_map, "Map of patients"
    if cells["arm"].nunique() < len(SHOWN_ARMS):
        return Figure(title, "A map needs embeddings, and enough people to fill its cells.", cells)
    width = cells[["x", "y"]].to_numpy().max() + 1

    def draw(canvas: Canvas) -> None:
        for axes, (side, name) in zip(canvas.subplots(2), arm_names(study).items(), strict=True):
            own, grid = cells[cells["arm"] == side], np.zeros((width + 4, width + 4))
            grid[own["y"] + 2, own["x"] + 2] = own["share"]
            smooth = zoom(gaussian_filter(grid, 0.6), 4, order=2)
            places = np.linspace(-2, width + 1, len(smooth))
            shades = LinearSegmentedColormap.from_list(side, ["white", COLOURS[side]])
            levels = np.linspace(0.04, 0.7, 7) * cells["share"].max()
            axes.contourf(places, places, smooth, levels, cmap=shades, vmin=-levels[1], extend="max")
            for cell in _landmarks(cells, width).itertuples():
                along = "left" if cell.x < width / 5 else "right" if cell.x > 0.7 * width else "center"
                axes.text(cell.x, cell.y, shorten(cell.label, 24), ha=along, va="center", size=8.5, bbox=_PLAQUE)
            axes.set(title=name, xticks=[], yticks=[])
            axes.spines[:].set_visible(True)
            axes.spines[:].set_color(FAINT)

    caption = (
        "UMAP of the health summary vectors of a sample of each arm, before adjustment, as a density. Each name is the "
        "diagnosis nearest to the people around it. Where only one arm is dark, the other has few people to match."
        + f" Cells of under {study.small.threshold} people are left out."
        * (not study.small.is_exact)
    )
    return Figure(title, caption, cells, draw, (HALF, 5))


def _landmarks(cells: pd.DataFrame, width: int) -> pd.DataFrame:
    """The fullest cell of each label. Labels on which the arms differ most come first, and none overlap."""
    labelled = cells[cells["label"] != ""]
    lead = labelled["share"].where(labelled["arm"] == "target", -labelled["share"])
    ranked = labelled.assign(interest=lead.groupby(labelled["label"]).transform("sum").abs())
    fullest = ranked.sort_values(["interest", "share"], ascending=False).drop_duplicates("label")
    kept = fullest[:0]
    for index, cell in fullest.iterrows():
        if not (((kept["x"] - cell["x"]).abs() < width / 2) & ((kept["y"] - cell["y"]).abs() < width / 10)).any():
            kept = fullest.loc[[*kept.index, index]]
    return kept.head(_MAP_LABELS)


def match_check(study: Study) -> Figure:
    table = study.cohort.match_check.pivot(index="condition", columns="method", values="correlation")
    looks = {"propensity": ("o", MUTED), "embedding": ("s", COLOURS["comparator"]), "embedding_caliper": ("D", INK)}
    looks = {method: look for method, look in looks.items() if method in table}

    def draw(canvas: Canvas) -> None:
        axes, handles = canvas.subplots(), {}
        for shift, (method, (marker, colour)) in enumerate(looks.items(), -1):
            rows = np.arange(len(table)) + 0.2 * shift
            (handles[METHODS[method]],) = axes.plot(table[method], rows, marker, color=colour)
        name_rows(axes, [wrapped(name, 18) for name in table.index])
        axes.set(xlim=(min(0, table.fillna(0).to_numpy().min() - 0.05), 1), xlabel="Spearman correlation within pairs")
        axes.grid(axis="x")
        legend(canvas, handles)

    caption = (
        "Each condition is predicted from the history without its own codes. The higher the correlation of that "
        "prediction within pairs, the better a method pairs people who are alike in what the claims record poorly."
    )
    return Figure("Likeness within pairs", caption, study.cohort.match_check, draw, (HALF, 1.3 + 0.45 * len(table)))
