"""What the embeddings have learned."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from scipy.cluster.hierarchy import leaves_list, linkage

from rxcohort.report.charts.figure import COLOURS, FULL, HALF, INK, MUTED, Figure, heat, legend, name_rows
from rxcohort.report.shown.codes import Codes
from rxcohort.report.templating import render
from rxcohort.report.words import number, shorten, wrapped

_KINDS = {"diagnosis": COLOURS["comparator"], "drug": COLOURS["target"], "procedure": "#3d9970"}
_AUC_GROUPS, _LEAST_MEMBERS = 15, 3
_LONGEST_NAME = 160


def code_map(codes: Codes) -> Figure:
    title, points = "Map of codes", codes.map
    if points.empty:
        return Figure(title, "No code with a vector is common enough to show.", points)

    def draw(canvas: Canvas) -> None:
        axes, handles = canvas.subplots(), {}
        for kind, colour in _KINDS.items():
            places = points.loc[points["kind"] == kind, ["x", "y"]].to_numpy().T
            (handles[kind],) = axes.plot(*places, "o", color=colour, alpha=0.6, markersize=2.5, markeredgewidth=0)
        axes.set_axis_off()
        legend(canvas, handles, len(handles))

    names = points["name"].map(lambda name: wrapped(name, _LONGEST_NAME, 1))
    columns = {
        "x": points["x"].tolist(),
        "y": points["y"].tolist(),
        "neighbours": points["neighbours"].tolist(),
        "kind": points["kind"].map([*_KINDS].index).tolist(),
        "name": names.where(points["name"] == points["code"], names + " (" + points["code"] + ")").tolist(),
    }
    caption = (
        f"UMAP of the indication vectors of {len(points):,} codes. Codes lie close when they are alike. "
        "The nearest codes are those with the highest cosine, which a flat map cannot always put nearby."
    )
    return Figure(title, caption, points, draw, (FULL, 6), render("code_map.html", points=columns, kinds=_KINDS))


def group_similarity(codes: Codes) -> Figure:
    title, table = "Similarity of groups", codes.group_similarity
    if len(table) < 2:
        return Figure(title, "There are fewer than two groups of drugs and diagnoses.", table)
    order = _alike_together(table.to_numpy())
    table = table.iloc[order, order]

    def draw(canvas: Canvas) -> None:
        axes = _cosines(
            canvas, table.to_numpy(), table.index.get_level_values("group"), table.index.get_level_values("group")
        )
        for labels in axes.get_xticklabels(), axes.get_yticklabels():
            for label, (kind, _) in zip(labels, table.index, strict=True):
                label.set_color(_KINDS["drug"] if kind == "drug" else INK)

    caption = (
        "The mean cosine between the codes of the commonest groups of drugs (orange) and diagnoses (black). Where the "
        "source has no groups, an ICD category or a single code stands for one."
    )
    return Figure(title, caption, table, draw, (FULL, 1.8 + 0.16 * len(table)))


def drug_diagnosis_heat_map(codes: Codes) -> Figure:
    title, table = "Drugs by diagnoses", codes.heat_map
    if table.empty:
        return Figure(title, "The embeddings do not hold both drugs and diagnoses.", table)
    table = table.iloc[_alike_together(table.to_numpy()), _alike_together(table.to_numpy().T)]

    def draw(canvas: Canvas) -> None:
        _cosines(canvas, table.to_numpy(), table.index, table.columns)

    caption = (
        "The cosine of indication vectors, for the drugs under study and those most like them (or else the commonest), "
        "and their nearest diagnoses. Drugs with like columns are given for like reasons."
    )
    return Figure(title, caption, table, draw, (FULL, 1.5 + 0.18 * len(table)))


def _alike_together(rows: np.ndarray) -> np.ndarray:
    return leaves_list(linkage(rows, "average", optimal_ordering=True)) if len(rows) > 2 else np.arange(len(rows))


def _cosines(canvas: Canvas, values: np.ndarray, rows: pd.Index, columns: pd.Index) -> Axes:
    axes, reach = canvas.subplots(), max(np.abs(values).max(), 0.01)
    mesh = heat(axes, values, cmap="RdBu_r", vmin=-reach, vmax=reach)
    axes.set_yticks(range(len(rows)), map(shorten, rows), size=8)
    axes.set_xticks(
        range(len(columns)),
        [shorten(name, 26) for name in columns],
        size=8,
        rotation=40,
        ha="right",
        rotation_mode="anchor",
    )
    canvas.colorbar(mesh, label="Cosine", shrink=0.6, pad=0.02).outline.set_visible(False)
    return axes


def auc_by_group(codes: Codes) -> Figure:
    title, rows = "Agreement with the reference list", codes.auc
    if rows.empty:
        return Figure(title, "No drug or diagnosis has both true and false pairs.", rows)
    panels = {}
    for level, own in rows.groupby("level"):
        sizes = own["group"].value_counts()
        groups = {
            name: own["roc_auc"][own["group"] == name] for name in sizes[sizes >= _LEAST_MEMBERS].index[:_AUC_GROUPS]
        }
        panels[level] = [("All", own["roc_auc"]), *sorted(groups.items(), key=lambda group: -group[1].median())]

    def draw(canvas: Canvas) -> None:
        for axes, (level, groups) in zip(np.atleast_1d(canvas.subplots(1, len(panels))), panels.items(), strict=True):
            spread = np.array([np.percentile(values, [5, 25, 50, 75, 95]) for _, values in groups]).T
            y = range(len(groups))
            axes.hlines(y, spread[0], spread[4], color=_KINDS[level], linewidth=1)
            axes.hlines(y, spread[1], spread[3], color=_KINDS[level], linewidth=6, alpha=0.6)
            axes.plot(spread[2], y, "|", color=INK, markersize=9)
            axes.axvline(0.5, color=MUTED, linewidth=0.8, linestyle="--")
            name_rows(axes, [f"{shorten(name, 24)} ({len(values):,})" for name, values in groups])
            axes.set(xlim=(min(0.45, spread.min() - 0.02), 1.02), xlabel="ROC AUC", title=f"For each {level}")

    caption = (
        "How well the cosine of indication vectors picks out each code's true pairs, by group: median, quartiles, and "
        "5th to 95th percentile. In brackets is the number of codes; 0.5 is chance."
    )
    return Figure(title, caption, rows, draw, (HALF * len(panels), 1.1 + 0.2 * max(map(len, panels.values()))))


def comparability(codes: Codes, drug: str) -> Figure:
    title, rows = f"Comparators for {drug}", codes.comparators[codes.comparators["drug_name"] == drug]
    tried = rows.dropna(subset="propensity_auc").sort_values("propensity_auc")
    if tried.empty:
        return Figure(title, "No candidate has enough new users to fit a propensity model.", rows)

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        axes.plot(tried["similarity"], tried["propensity_auc"], "o", color=COLOURS["comparator"])
        height = 0.45
        for row in tried.itertuples():
            height = max(row.propensity_auc, height + 0.035)  # Names must not overlap.
            line = {"arrowstyle": "-", "color": MUTED, "linewidth": 0.5, "relpos": (1, 0.5)}
            place, beside = (row.similarity, row.propensity_auc), (row.similarity - 0.07, height)
            axes.annotate(
                shorten(row.comparator_name, 22), place, beside, ha="right", va="center", size=8, arrowprops=line
            )
        axes.set(xlim=(min(0, tried["similarity"].min() - 0.4), 1), ylim=(0.45, max(1, height + 0.02)))
        axes.set(xlabel="Similarity of new-drug vectors", ylabel="Held-out propensity AUC")

    caption = "The lower the AUC, the more alike the two drugs' new users. It is found for the leading candidates."
    if len(tried) >= 5:
        caption += (
            f" Spearman's correlation is {number(tried['similarity'].corr(tried['propensity_auc'], 'spearman'), 2)}."
        )
    return Figure(title, caption, rows, draw, (HALF, 3))
