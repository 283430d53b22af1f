"""The search itself, on a sample of the users: select features, try every k, and name the clusters. Needs no JVM."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rxcohort.errors import UserError
from rxcohort.settings.subgroups import SubgroupSettings
from rxcohort.subgroups import exploration, resampling, selection
from rxcohort.subgroups.assignment import Model, Space
from rxcohort.subgroups.autoencoder import Shape
from rxcohort.subgroups.clustering import DISTANCES, fit_clusters
from rxcohort.subgroups.labels import label_clusters
from rxcohort.subgroups.scaling import Scale
from rxcohort.subgroups.users import People, Variables

#: How clusters split is shown up to this k, or up to the final one if that is larger.
_SHOWN_K = 10
_MISSING = {
    "mean": "A missing feature counts as its mean in the search; profiles and checks use known values only.",
    "drop": "People with a missing feature are left out; checks use known values only.",
}


class Selection(NamedTuple):
    space: Space
    features: pd.DataFrame
    correlations: pd.DataFrame
    grid: pd.DataFrame
    summary: dict[str, Any]


class Clustering(NamedTuple):
    model: Model
    criteria: pd.DataFrame
    splits: pd.DataFrame
    composition: pd.DataFrame
    subgroups: pd.DataFrame
    summary: dict[str, Any]


def select_features(sample: People, variables: Variables, settings: SubgroupSettings, seed: int) -> Selection:
    names, random = variables.features, np.random.default_rng(seed)
    kept, expected, subset = (variables.positions(getattr(settings, s), s) for s in ("keep", "expected", "subset"))
    if not settings.subset:
        subset[random.choice(len(names), max(2, len(names) // 2), replace=False)] = True
    values = sample.values[:, : len(names)]
    scale = Scale.fit(values)
    points = scale.apply(values)

    masking, rule = (0, "by_weight") if settings.selection == "paper" else (selection.MASKING, "by_permutation")
    grid = selection.search_grid(points, sorted({*settings.nodes}), sorted({*settings.sparsity}), masking, random)
    shape = Shape(*(grid[name][grid["chosen"]].item() for name in Shape._fields))
    features = selection.weigh_features(points, shape, masking, random)
    alone = selection.weigh_features(points[:, subset], shape, masking, random)[rule].set_axis(np.flatnonzero(subset))
    components = exploration.principal_components(points, random)
    features = features.assign(
        feature=names,
        kept=kept,
        selected=kept | features[rule],
        selected_in_subset=alone.astype("boolean"),
        expected=pd.Series(expected if settings.expected else None, features.index, "boolean"),
        pca_importance=components.importance,
    )

    used, clustered_on = features["selected"].to_numpy(), "selected features"
    if settings.uses_vectors:
        used, clustered_on = np.zeros(len(names), bool), "vectors"
    elif used.sum() < 2:
        used, clustered_on = np.ones(len(names), bool), "all features"
    summary = {
        "sampled": len(values),
        "missing": _MISSING[settings.missing],
        **exploration.clumping(points, scale.binary, random),
        **shape._asdict(),
        "pca_components": components.number,
        "pca_variance": components.variance,
        "pca_agreement": features[["importance", "pca_importance"]].corr("spearman").iloc[0, 1],
        "expected_selected": features[rule][expected].mean(),
        "subset_agreement": (alone == features[rule][subset]).mean(),
        "clustered_on": clustered_on,
    }
    return Selection(Space(scale, used), features, exploration.correlations(values, names), grid, summary)


def find_clusters(
    sample: People, variables: Variables, space: Space, settings: SubgroupSettings, seed: int
) -> Clustering:
    points, names = space.place(sample), variables.features
    binary = space.scale.binary[space.used] if space.used.any() else np.zeros(points.shape[1], bool)
    ks, shape = range(2, settings.max_k + 1), (settings.resamples, settings.resample_size)
    trials = resampling.run_trials(points, binary, ks, shape, DISTANCES, seed)
    criteria = pd.concat([resampling.summarise(trials[d]).assign(distance=d) for d in DISTANCES], ignore_index=True)
    primary = criteria[(criteria["algorithm"] == settings.algorithm) & (criteria["distance"] == settings.distance)]
    k = settings.k or resampling.choose_k(primary)

    shown = range(1, max(k, min(_SHOWN_K, settings.max_k)) + 1)
    fits = fit_clusters(
        points, shown, settings.algorithm, settings.distance == "city_block", np.random.default_rng(seed)
    )
    if k not in fits:
        raise UserError(f"k is {k}, but the features that are clustered tell only {max(fits)} kinds of people apart.")
    values, found = sample.values[:, : len(names)], {each: fit.assign(points) for each, fit in fits.items()}
    labels = {each: label_clusters(values, names, clusters) for each, clusters in found.items()}
    rand, jaccard = (
        resampling.stability(trials[settings.distance], settings.algorithm, k, found[k]) if k > 1 else (np.nan,) * 2
    )
    subgroups = pd.DataFrame({"cluster": range(1, len(labels[k]) + 1), "label": labels[k], "stability": jaccard})
    clear = primary["clear"][primary["k"] == k].any()
    summary = {
        "finding": _finding(len(subgroups), clear, settings),
        "algorithm": settings.algorithm,
        "distance": settings.distance,
        "k": len(subgroups),
        "clear": clear,
        "stability": rand,
    }
    splits, composition = _splits(found, labels), _composition(pd.DataFrame(values, columns=names), found)
    return Clustering(Model(space, fits[k]), criteria, splits, composition, subgroups, summary)


def _finding(k: int, is_clear: bool, settings: SubgroupSettings) -> str:
    if settings.k:
        return f"{k} clusters, as set. They are {'clearer' if is_clear else 'no clearer'} than in shuffled data."
    if is_clear and k == settings.max_k:
        return f"{k} clusters, the most that were tried. They are clearer than in shuffled data, but no k stands out."
    if is_clear:
        return f"{k} clusters, which are clearer than in shuffled data."
    return "No clear clusters: shuffled data divides about as well, so everybody is in one."


def _splits(found: dict[int, np.ndarray], labels: dict[int, list[str]]) -> pd.DataFrame:
    rows = [
        (k, cluster + 1, labels[k][cluster], parent + 1, people)
        for k, clusters in found.items()
        for (cluster, parent), people in pd.DataFrame({0: clusters, 1: found[max(1, k - 1)]}).value_counts().items()
    ]
    return pd.DataFrame(rows, columns=["k", "cluster", "label", "parent", "people"])


def _composition(people: pd.DataFrame, found: dict[int, np.ndarray]) -> pd.DataFrame:
    parts = []
    for k, clusters in found.items():
        groups = people.groupby(clusters + 1)
        means = groups.mean()
        cells = pd.MultiIndex.from_product([[k], means.index, means.columns], names=["k", "cluster", "feature"])
        columns = {"people": groups.count().to_numpy().ravel(), "mean": means.to_numpy().ravel()}
        parts.append(pd.DataFrame(columns, cells).reset_index())
    return pd.concat(parts, ignore_index=True)
