"""The features and clusters of a drug's users."""

import numpy as np
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import MaxNLocator

from rxcohort.report.charts.figure import COLOURS, FAINT, FULL, INK, MUTED, Figure, heat, legend, name_rows
from rxcohort.report.shown.subgroups import Subgroups
from rxcohort.report.words import in_units, shorten

_WEIGHTED_FEATURES, _COMPOSED_FEATURES, _MOST_COLUMNS = 32, 14, 24
_PAPER_WEIGHT = 0.5
_CRITERIA = {"calinski_harabasz": "Calinski-Harabasz", "gap": "Gap", "silhouette": "Silhouette"}
_ALGORITHMS = {"kmeans": ("k-means", COLOURS["comparator"]), "hierarchical": ("Hierarchical", INK)}


def feature_weights(analysis: Subgroups) -> Figure:
    rows = analysis.features.head(_WEIGHTED_FEATURES)

    def draw(canvas: Canvas) -> None:
        (importance, weight), y = canvas.subplots(1, 2, sharey=True), np.arange(len(rows))
        handles = {}
        for axes, column in (importance, "importance"), (weight, "largest_weight"):
            axes.hlines(y, 0, rows[column], color=FAINT)
            for label, chosen, face in (
                ("Selected", rows["selected"], COLOURS["comparator"]),
                ("Not selected", ~rows["selected"], "white"),
            ):
                (handles[label],) = axes.plot(
                    rows[column][chosen],
                    y[chosen],
                    "o",
                    color=COLOURS["comparator"],
                    markerfacecolor=face,
                    markersize=5,
                )
        (handles["After shuffling"],) = importance.plot(rows["shuffled_importance"], y, "|", color=MUTED)
        weight.axvline(_PAPER_WEIGHT, color=MUTED, linewidth=0.8, linestyle="--")
        name_rows(importance, rows["feature"].map(shorten) + np.where(rows["expected"].isin([True]), " *", ""))
        weight.tick_params(axis="y", length=0)
        weight.spines["left"].set_visible(False)
        importance.xaxis.set_major_locator(MaxNLocator(4))
        importance.set_xlabel("Error added by permuting the feature")
        weight.set_xlabel("Largest weight into a hidden node")
        legend(canvas, handles, len(handles))

    caption = (
        "What each feature is worth to the autoencoder. The dashed line is the original paper's threshold."
        + " * Expected by experts." * bool(rows["expected"].isin([True]).any())
    )
    return Figure("Feature weights", caption, analysis.features, draw, (FULL, 1 + 0.155 * len(rows)))


def cluster_criteria(analysis: Subgroups) -> Figure:
    rows = analysis.criteria[analysis.criteria["distance"] == analysis.settings.distance].sort_values("k")

    def draw(canvas: Canvas) -> None:
        handles = {}
        for axes, (criterion, title) in zip(canvas.subplots(1, len(_CRITERIA)), _CRITERIA.items(), strict=True):
            for algorithm, (label, colour) in _ALGORITHMS.items():
                own = rows[rows["algorithm"] == algorithm]
                mean, spread = own[criterion], own[f"{criterion}_sd"]
                axes.fill_between(own["k"], mean - spread, mean + spread, color=colour, alpha=0.15, linewidth=0)
                (handles[label],) = axes.plot(own["k"], mean, ".-", color=colour, linewidth=1.2)
                shuffled = own.get(f"shuffled_{criterion}", 0 * own["k"])
                (handles[f"{label}, shuffled data"],) = axes.plot(own["k"], shuffled, ":", color=colour, linewidth=1)
            if analysis.summary["k"] > 1:
                axes.axvline(analysis.summary["k"], color=COLOURS["target"], linewidth=0.8)
            axes.set(title=title, xlabel="Clusters, k")
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        legend(canvas, handles, len(handles))

    caption = (
        "Higher is better; bands are one SD over the resamples. Data without subgroups can score well too, so only the "
        "distance from the dotted lines is evidence."
        + " The orange line is the final k."
        * bool(analysis.summary["k"] > 1)
    )
    return Figure("Cluster criteria", caption, analysis.criteria, draw, (FULL, 2.7))


def cluster_composition(analysis: Subgroups) -> Figure:
    title, rows = "Cluster composition by k", analysis.composition
    if rows.empty:
        return Figure(title, "No cluster has enough people to be described.", rows)
    means = rows.pivot(index="feature", columns=["k", "cluster"], values="mean").sort_index(axis=1)
    units = rows.pivot(index="feature", columns=["k", "cluster"], values="unit")
    is_share = rows.groupby("feature")["is_share"].first().loc[means.index]
    low, high = means.min(axis=1), means.max(axis=1)
    contrast = (high - low).where(is_share, (high - low) / means.abs().max(axis=1)).fillna(0)
    features = contrast.sort_values(ascending=False, kind="stable").index[:_COMPOSED_FEATURES]
    shades = means.where(is_share, means.sub(low, axis=0).div(high - low, axis=0), axis=0).loc[features]
    widths = means.columns.get_level_values("k").value_counts().sort_index()

    def draw(canvas: Canvas) -> None:
        panels = np.atleast_1d(canvas.subplots(1, len(widths), sharey=True, width_ratios=widths.tolist()))
        for axes, k in zip(panels, widths.index, strict=True):
            heat(axes, shades[k].to_numpy(), cmap="Blues", vmin=0, vmax=1.15)
            axes.set_xticks(range(widths[k]), shades[k].columns)
            axes.set_title(f"k = {k}", color=COLOURS["target"] if k == analysis.summary["k"] else INK)
            for (y, x), mean in np.ndenumerate(
                means.loc[features, k].to_numpy() if widths.sum() <= _MOST_COLUMNS else []
            ):
                unit, is_percent = units.loc[features[y], (k, means[k].columns[x])], is_share[features[y]]
                text = in_units(mean, max(unit, 0.01), is_percent) if is_percent or np.isnan(mean) else f"{mean:g}"
                axes.text(
                    x, y, text, ha="center", va="center", size=8, color="white" if shades[k].iat[y, x] > 0.6 else INK
                )
        panels[0].set_yticks(range(len(features)), map(shorten, features))
        canvas.supxlabel("Cluster", size=9)

    caption = (
        "The features that differ most between clusters: the share of a cluster with each, or its mean. A cluster "
        "of very few people is left out."
        + " No k beats shuffled data, so these divisions may be chance."
        * bool(analysis.summary["k"] == 1)
    )
    return Figure(title, caption, rows, draw, (FULL, 0.9 + 0.22 * len(features)))
