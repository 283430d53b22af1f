import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pydantic import ValidationError
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from benchmarks.planted_groups import independent_noise, planted_groups
from rxcohort.errors import UserError
from rxcohort.settings.subgroups import SubgroupSettings
from rxcohort.subgroups import autoencoder, exploration
from rxcohort.subgroups.assignment import Space
from rxcohort.subgroups.autoencoder import Shape
from rxcohort.subgroups.scaling import Scale
from rxcohort.subgroups.search import find_clusters, select_features
from rxcohort.subgroups.users import People, Variables

QUICK = {"table": "unused", "nodes": [1, 6], "sparsity": [0.01], "resamples": 10, "resample_size": 400, "max_k": 8}


def as_sample(features):
    return People(features.to_numpy(float), np.empty((len(features), 0))), Variables(list(features), [], [])


def search(features, **changes):
    settings, (sample, variables) = SubgroupSettings(**QUICK | changes), as_sample(features)
    selection = select_features(sample, variables, settings, 0)
    return selection, find_clusters(sample, variables, selection.space, settings, 0)


def cluster(points, **changes):
    """On all the columns, without a selection."""
    space = Space(Scale.fit(points), np.ones(points.shape[1], bool))
    sample, variables = as_sample(pd.DataFrame(points).rename(columns=str))
    return find_clusters(sample, variables, space, SubgroupSettings(**QUICK | changes), 0)


@pytest.fixture(scope="module")
def planted():
    return planted_groups(2)


@pytest.fixture(scope="module")
def found(planted):
    idle = planted.features.columns.difference(planted.informative)
    return search(planted.features, expected=[*planted.informative[:3], idle[0].upper()])


def test_five_planted_groups_are_recovered_from_their_features(planted, found):
    selection, clustering = found
    assert selection.features.query("selected")["feature"].tolist() == planted.informative
    assert (clustering.summary["k"], clustering.summary["clear"]) == (5, True)
    assert adjusted_rand_score(planted.groups, clustering.model.assign(as_sample(planted.features)[0])) > 0.9
    assert clustering.summary["stability"] > 0.9
    assert clustering.subgroups["stability"].min() > 0.75
    assert clustering.subgroups["label"].nunique() == 5


def test_the_selection_is_compared_with_a_subset_a_list_and_pca(planted, found):
    summary, features = found[0].summary, found[0].features
    assert summary["nodes"] == 6
    assert (summary["expected_selected"], summary["subset_agreement"]) == (0.75, 1)
    assert features["selected_in_subset"].count() == 16
    assert sorted(features.nlargest(12, "pca_importance")["feature"]) == planted.informative
    assert features["selection_frequency"][~features["selected"]].mean() < 0.25


def test_splits_account_for_everybody_at_every_k(planted, found):
    splits, composition = found[1].splits, found[1].composition
    assert splits.groupby("k")["people"].sum().to_dict() == dict.fromkeys(range(1, 9), len(planted.groups))
    parents = splits.query("k == 5").groupby("parent")["people"].sum()
    assert parents.tolist() == composition.query("k == 4 and feature == 'x00'")["people"].tolist()


@pytest.mark.slow
def test_independent_noise_has_no_clear_clusters():
    selection, clustering = search(independent_noise(2))
    assert not selection.features["selected"].any()
    assert selection.summary["hopkins"] == pytest.approx(selection.summary["shuffled_hopkins"], abs=0.02)
    assert clustering.summary["k"] == 1
    assert clustering.summary["finding"].startswith("No clear clusters")


def test_missing_values_a_constant_an_outlier_and_a_forced_feature(planted):
    random = np.random.default_rng(0)
    constant, empty, forced = planted.features.columns.difference(planted.informative)[:3]
    features = planted.features.mask(random.random(planted.features.shape) < 0.03).assign(
        **{constant: 1, empty: np.nan}
    )
    features[planted.informative[0]] = np.r_[1e9, random.normal(50 + 10 * planted.groups)[1:]]
    selection, clustering = search(features, keep=forced, k=5)
    assert selection.features.query("selected")["feature"].tolist() == sorted([*planted.informative, forced])
    assert adjusted_rand_score(planted.groups, clustering.model.assign(as_sample(features)[0])) > 0.9


def test_the_papers_rule_goes_by_the_weights(planted):
    features = select_features(*as_sample(planted.features), SubgroupSettings(**QUICK, selection="paper"), 0).features
    assert features["selected"].any()
    assert features["selected"].equals(features["largest_weight"] > 0.5)


def test_one_smooth_correlated_cloud_is_no_clusters_but_two_clouds_are():
    random = np.random.default_rng(0)
    noise = random.normal(size=(2_000, 4))
    assert cluster(noise + 2 * random.normal(size=(2_000, 1))).summary["k"] == 1
    assert cluster(noise + 4 * random.integers(2, size=(2_000, 1))).summary["k"] == 2


def test_fewer_kinds_of_people_than_k():
    kinds = np.repeat(np.eye(3), 3, axis=1)[np.arange(90) % 3]
    assert cluster(kinds).summary["k"] == 3
    assert cluster(np.ones((90, 2))).summary["k"] == 1
    with pytest.raises(UserError, match="tell only 3 kinds"):
        cluster(kinds, k=4)


def test_each_model_of_a_batch_keeps_its_own_size_and_sparsity(planted, monkeypatch):
    # The real weight lets a busy node stray. No other test has 7 nodes, so none shares the graph traced with this one.
    monkeypatch.setattr(autoencoder, "SPARSITY_WEIGHT", 5.0)
    points = Scale.fit(planted.features.to_numpy()).apply(planted.features.to_numpy())
    shapes, random = [Shape(2, 0.1), Shape(7, 0.9)], np.random.default_rng(0)
    weights = autoencoder.train(shapes, [points], 0.25, random)
    task = autoencoder.reconstruction_task(points[None, :4_000], 0.25, random)
    for model, (nodes, sparsity) in enumerate(shapes):
        encoder, bias, decoder, offset = (part.numpy()[model] for part in weights)
        active = 1 / (1 + np.exp(-(task.inputs[0] @ encoder[:, :nodes] + bias[:, :nodes])))
        errors = task.counted[0] * ((active - 0.5) @ decoder[:nodes] + offset - points[:4_000]) ** 2
        assert_allclose(autoencoder.losses(weights, task)[model], errors.mean(axis=1), atol=1e-5)
        assert active.mean() == pytest.approx(sparsity, abs=0.03)


def test_the_exploration_agrees_with_numpy_and_scikit_learn(planted):
    values = planted.features.to_numpy()
    pairs = exploration.correlations(values, list(planted.features))
    assert_allclose(pairs["correlation"], np.corrcoef(values.T)[np.triu_indices(32, 1)], atol=1e-12)
    assert set(pairs.query("strong")["feature"]) <= set(planted.informative)
    components = exploration.principal_components(values, np.random.default_rng(0))
    expected = PCA(components.number).fit(values / values.std(axis=0))
    assert components.variance == pytest.approx(expected.explained_variance_ratio_.sum())
    assert_allclose(components.importance, expected.explained_variance_ @ expected.components_**2, rtol=1e-3)


def test_an_unknown_feature_is_named(planted):
    with pytest.raises(UserError, match=r"keep: 'x001' is not a feature\. Did you mean"):
        search(planted.features, keep="x001")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "either drugs or table"),
        ({"drugs": "a", "table": "b"}, "either drugs or table"),
        ({"drugs": "a", "external": "bmd"}, "external needs table"),
        ({"table": "b", "features": {"x": "y"}}, "features needs drugs"),
        ({"drugs": "a", "features": {"Age": "y"}, "k": 30}, "always there; k is above max_k"),
    ],
)
def test_settings_that_do_not_fit_together(settings, message):
    with pytest.raises(ValidationError, match=message):
        SubgroupSettings(**settings)
