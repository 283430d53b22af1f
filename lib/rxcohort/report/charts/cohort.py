"""Who is in a study, and how alike its arms are."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure as Canvas
from scipy.ndimage import gaussian_filter, zoom

from rxcohort.report.charts.figure import COLOURS, FAINT, FULL, INK, MUTED, Figure, legend, name_rows
from rxcohort.report.shareable import SHOWN_ARMS
from rxcohort.report.shareable.study import Study
from rxcohort.report.words import HIDDEN, METHODS, number, shorten
from rxcohort.stats.balance import TOLERATED_SMD

_LOVE_ROWS, _LEFT_ROWS, _MAP_LABELS = 16, 5, 7
_PLAQUE = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1.5}


def arm_names(study: Study) -> dict[str, str]:
    return {side: f"{shorten(study.drugs[side], 30)} ({side})" for side in SHOWN_ARMS}


def attrition(study: Study) -> Figure:
    steps = study.attrition
    outcomes = steps["outcome"].dropna().unique()
    rows = steps[steps["outcome"].isna() | steps["outcome"].isin(outcomes[:1])]
    labels = [
        "\n".join(textwrap.fill(shorten(rule, 170), 62, subsequent_indent="   ") for rule in reason.split("\n"))
        for reason in rows["reason"]
    ]
    heights = np.array([max(1, (label.count("\n") + 2) / 3.3) for label in labels])
    middles = heights.cumsum() - heights / 2

    def draw(canvas: Canvas) -> None:
        canvas.set_layout_engine("none")
        axes = canvas.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(heights.sum() - 0.05, -0.45))
        axes.set_axis_off()
        for y, label in zip(middles, labels, strict=True):
            axes.text(0.005, y, label, va="center")
        axes.hlines(heights.cumsum()[:-1], 0, 0.46, color=FAINT, linewidth=0.6)
        for x, side in zip((0.58, 0.84), SHOWN_ARMS, strict=True):
            name = shorten(study.drugs[side], 28)
            axes.text(x, -0.18, name, ha="center", va="center", weight="bold", color=COLOURS[side])
            _flow(axes, x, middles, rows[f"{side}_people"], rows[f"{side}_dropped"], COLOURS[side])

    caption = "People left after each rule, and those lost to it."
    if len(outcomes):
        caption += f" The last rules are those of the outcome {outcomes[0]}."
        caption += " The other outcomes' are in report_attrition.csv." * (len(outcomes) > 1)
    if rows["reason"].str.contains("\n").any():
        caption += " Rules share a row where the count between them would reveal one of 1 to 10."
    if rows["target_people"].isna().any():
        caption += f" {HIDDEN} marks a count hidden for privacy."
    return Figure("Attrition", caption, steps, draw, (FULL, 0.3 + 0.52 * heights.sum()))


def _flow(axes: Axes, x: float, middles: np.ndarray, people: pd.Series, dropped: pd.Series, colour: str) -> None:
    for row, (y, left, lost) in enumerate(zip(middles, people, dropped, strict=True)):
        is_last = row == len(people) - 1
        axes.bar(x, 0.5, 0.15, y - 0.25, facecolor=colour if is_last else "white", edgecolor=colour, linewidth=0.9)
        axes.text(x, y, number(left), ha="center", va="center", color="white" if is_last else INK)
        if row:
            arrow = [middles[row - 1] + 0.25, y - 0.31]
            axes.plot([x, x], arrow, color=MUTED, linewidth=0.8, marker="v", markevery=[1], markersize=4)
        if pd.notna(lost) and lost:
            axes.text(x + 0.015, y - 0.5, number(-lost), va="center", color=MUTED, size=8)


def propensity_overlap(study: Study) -> Figure:
    bars = study.preference

    def draw(canvas: Canvas) -> None:
        axes, handles = canvas.subplots(), {}
        axes.axvspan(0.3, 0.7, color="#f0f2f5", linewidth=0)
        for side, name in arm_names(study).items():
            own = bars[bars["arm"] == side]
            edges = [*own["low"], 1]
            handles[name] = axes.stairs(own["density"], edges, fill=True, color=COLOURS[side], alpha=0.35)
            axes.stairs(own["density"], edges, color=COLOURS[side], linewidth=1.2)
        axes.set(xlim=(0, 1), xlabel="Preference score", ylabel="Density")
        legend(canvas, handles)

    caption = (
        "The propensity score before adjustment, rescaled as if the arms were of equal size. People in the grey band "
        "could have been given either drug. Counts are blurred, and a bar of 10 or fewer people is left out."
    )
    return Figure("Propensity overlap", caption, bars, draw, (FULL, 2.6))


def balance(study: Study) -> Figure:
    rows = study.balance
    sizes = rows[["before_smd", "after_smd"]].abs()
    points = sizes[rows["is_fine"] & np.isfinite(sizes).all(axis=1)]
    known = rows.assign(size=sizes.max(axis=1), left=sizes["after_smd"]).dropna(subset=["before_smd", "after_smd"])
    # The worst that adjustment leaves comes first. A code comes in three windows; the plot names it once.
    left = known[~known["excluded"].astype(bool)].nlargest(_LEFT_ROWS, "left")
    worst = pd.concat([left, known.sort_values("size", ascending=False, kind="stable")])
    worst = worst.drop_duplicates(["covariate", "kind", "code"]).head(_LOVE_ROWS)
    worst = worst.sort_values("size", ascending=False, kind="stable").drop(columns=["size", "left", "is_fine"])
    if worst.empty:
        return Figure("Balance", "The cohort is too small to show its balance without revealing small counts.", worst)
    after = "After matching" if study.is_matched else "After weighting"

    def draw(canvas: Canvas) -> None:
        love, scatter = canvas.subplots(1, 2, width_ratios=[1, 1.05])
        values, y = worst[["before_smd", "after_smd"]].clip(-3, 3), range(len(worst))
        love.axvspan(-TOLERATED_SMD, TOLERATED_SMD, color="#f0f2f5", linewidth=0)
        love.axvline(0, color=MUTED, linewidth=0.8)
        love.hlines(y, values["before_smd"], values["after_smd"], color=FAINT)
        (before,) = love.plot(values["before_smd"], y, "o", color=MUTED, markerfacecolor="white", markersize=5)
        (adjusted,) = love.plot(values["after_smd"], y, "o", color=INK, markersize=5)
        windows = (", " + worst["window"]).where(worst["window"] != "", "")
        name_rows(
            love,
            worst["covariate"].map(lambda name: shorten(name, 28)) + windows + np.where(worst["excluded"], " *", ""),
        )
        love.set(xlabel="Standardised mean difference", title="The largest, before or after")
        limit = 1.05 * max(0.2, points.to_numpy().max(initial=0))
        scatter.plot([0, limit], [0, limit], color=FAINT, linewidth=0.8)
        scatter.axhline(TOLERATED_SMD, color=MUTED, linewidth=0.8, linestyle="--")
        scatter.plot(*points.drop_duplicates().to_numpy().T, "o", color=INK, alpha=0.4, markersize=3, markeredgewidth=0)
        scatter.set(xlabel="Absolute difference before", ylabel=after, title=f"{len(points):,} covariates")
        legend(canvas, {"Before": before, after: adjusted})

    among = f" among those analysed for {study.described_outcome}" * bool(study.described_outcome)
    caption = (
        f"Differences are target less comparator{among}, in SDs of the whole cohort; {TOLERATED_SMD:g} is the usual "
        f"limit. The diagnostic judges all {(~rows['excluded']).sum():,} covariates, including those too rare to draw. "
        "Where their counts are small, differences are rounded to 0.1."
        + " * Excluded from the scores by the settings, and not judged."
        * bool(worst["excluded"].any())
    )
    return Figure("Balance", caption, worst, draw, (FULL, 3.9))


def patient_map(study: Study) -> Figure:
    cells, title = study.patient_map, "Map of patients"
    if cells["arm"].nunique() < len(SHOWN_ARMS):
        return Figure(title, "A map needs embeddings, and enough people to show no cell of 10 or fewer.", cells)
    width = cells[["x", "y"]].to_numpy().max() + 1

    def draw(canvas: Canvas) -> None:
        for axes, (side, name) in zip(canvas.subplots(1, 2), arm_names(study).items(), strict=True):
            own, grid = cells[cells["arm"] == side], np.zeros((width + 4, width + 4))
            grid[own["y"] + 2, own["x"] + 2] = own["share"]
            smooth = zoom(gaussian_filter(grid, 0.6), 4, order=2)
            places = np.linspace(-2, width + 1, len(smooth))
            shades = LinearSegmentedColormap.from_list(side, ["white", COLOURS[side]])
            levels = np.linspace(0.04, 0.7, 7) * cells["share"].max()
            axes.contourf(places, places, smooth, levels, cmap=shades, vmin=-levels[1], extend="max")
            for cell in _landmarks(cells, width).itertuples():
                axes.text(cell.x, cell.y, shorten(cell.label, 24), ha="center", va="center", size=8, bbox=_PLAQUE)
            axes.set(title=name, xticks=[], yticks=[])
            axes.spines[:].set_visible(True)
            axes.spines[:].set_color(FAINT)

    caption = (
        "UMAP of the health summary vectors of a sample of each arm, before adjustment, as a density. Each name is the "
        "diagnosis nearest to the people around it. Where only one arm is dark, the other has few people to match."
    )
    return Figure(title, caption, cells, draw, (FULL, 3.7))


def _landmarks(cells: pd.DataFrame, width: int) -> pd.DataFrame:
    """The fullest cell of each label, first of those where the arms differ most, as long as the labels keep apart."""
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
    table = study.match_check.pivot(index="condition", columns="method", values="correlation")
    looks = {"propensity": ("o", MUTED), "embedding": ("s", COLOURS["comparator"]), "embedding_caliper": ("D", INK)}
    looks = {method: look for method, look in looks.items() if method in table}

    def draw(canvas: Canvas) -> None:
        axes, handles = canvas.subplots(), {}
        for shift, (method, (marker, colour)) in enumerate(looks.items(), -1):
            rows = np.arange(len(table)) + 0.2 * shift
            (handles[METHODS[method]],) = axes.plot(table[method], rows, marker, color=colour)
        name_rows(axes, map(shorten, table.index))
        axes.set(xlim=(min(0, table.fillna(0).to_numpy().min() - 0.05), 1), xlabel="Spearman correlation within pairs")
        axes.grid(axis="x")
        legend(canvas, handles)

    caption = (
        "Each condition is predicted from the history without its own codes. The higher the correlation of that "
        "prediction within pairs, the better a method pairs people who are alike in what the claims record poorly."
    )
    return Figure("Likeness within pairs", caption, study.match_check, draw, (FULL, 1.1 + 0.45 * len(table)))
