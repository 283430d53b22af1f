import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import cdist
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.metrics import adjusted_rand_score, calinski_harabasz_score, silhouette_score

from rxcohort.stats.centres import Points
from rxcohort.stats.cluster_indices import cluster_indices, hopkins
from rxcohort.subgroups.clustering import Patterns, fit_clusters, kmeans_partitions, seed_draws, tree_partitions

seeds = st.integers(0, 2**32 - 1)


def repeated_rows(random):
    return random.normal(size=(40, 3))[random.integers(40, size=120)]


@given(seeds, st.booleans(), st.booleans(), st.integers(2, 12))
def test_indices_of_patterns_are_scikit_learns_on_the_rows(seed, city_block, binary, k):
    random = np.random.default_rng(seed)
    rows = random.integers(2, size=(150, 6)).astype(float) if binary else random.normal(size=(40, 3))
    patterns = Patterns.of(rows)
    partition = random.integers(k, size=len(patterns.points))
    points = patterns.under(city_block)
    found = cluster_indices(points, points.between(), partition[None])
    labels = partition[patterns.of_row]
    metric = "cityblock" if city_block else "euclidean"
    assert found.silhouette[0] == pytest.approx(silhouette_score(rows, labels, metric=metric), abs=1e-6)
    assert found.calinski_harabasz[0] == pytest.approx(calinski_harabasz_score(rows, labels))
    groups = [rows[labels == cluster] for cluster in set(labels)]
    pairwise = [
        cdist(group, group, "cityblock" if city_block else "sqeuclidean").mean() * len(group) for group in groups
    ]
    assert found.dispersion[0] == pytest.approx(sum(pairwise) / 2)


@pytest.mark.parametrize("shape", [(1, 1), (256, 4), (600, 11)])
def test_distances_and_medians_are_scipys_and_numpys(shape):
    random = np.random.default_rng(0)
    rows, weights = random.normal(size=shape).round(1), random.integers(1, 4, shape[0])
    for city_block, metric in (False, "euclidean"), (True, "cityblock"):
        points = Points.of(rows, weights.astype(float), city_block)
        assert_allclose(points.between(), cdist(rows, rows, metric))
    medians = np.quantile(rows.repeat(weights, axis=0), [0.5], axis=0, method="lower")
    assert_array_equal(points.centres(np.zeros(len(rows), int)), medians)


@given(seeds, st.integers(2, 6))
def test_weighted_kmeans_ends_where_scikit_learns_does_on_the_rows(seed, k):
    random = np.random.default_rng(seed)
    rows = repeated_rows(random)
    patterns = Patterns.of(rows)
    points = patterns.under(False)
    start = points.seeds(seed_draws([k], random))
    labels = points.settled(start)
    expected = KMeans(k, init=start, n_init=1, tol=0).fit(rows)
    assert_array_equal(labels[patterns.of_row], expected.labels_)
    assert_allclose(points.centres(labels), expected.cluster_centers_)


@given(seeds, st.integers(2, 6))
def test_kmedians_ends_with_everybody_nearest_to_their_own_median(seed, k):
    random = np.random.default_rng(seed)
    rows = repeated_rows(random)
    patterns = Patterns.of(rows)
    labels = kmeans_partitions(patterns.under(True), [k], seed_draws([k], random))[0][patterns.of_row]
    medians = [np.quantile(rows[labels == cluster], 0.5, axis=0, method="lower") for cluster in range(k)]
    distances = cdist(rows, medians, "cityblock")
    assert_allclose(distances[np.arange(len(rows)), labels], distances.min(axis=1))


@pytest.mark.parametrize(
    ("city_block", "method", "metric"), [(False, "ward", "euclidean"), (True, "average", "cityblock")]
)
def test_cuts_of_the_tree_are_scipys_and_scikit_learns(city_block, method, metric):
    rows, ks = repeated_rows(np.random.default_rng(0)), range(1, 21)
    patterns = Patterns.of(rows)
    cuts = tree_partitions(patterns, patterns.under(city_block).between(), ks, city_block)[:, patterns.of_row]
    for k, ours, scipys in zip(ks, cuts, cut_tree(linkage(rows, method, metric), ks).T, strict=True):
        assert adjusted_rand_score(ours, scipys) == 1
        assert (
            adjusted_rand_score(ours, AgglomerativeClustering(k, linkage=method, metric=metric).fit_predict(rows)) == 1
        )


def test_tied_heights_still_give_k_clusters():
    corners = Patterns.of(np.repeat(np.eye(6), 5, axis=0))
    cuts = tree_partitions(corners, corners.under(False).between(), range(1, 7), False)
    assert [len(set(cut)) for cut in cuts] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("algorithm", ["kmeans", "hierarchical"])
@pytest.mark.parametrize("city_block", [False, True])
def test_final_clusters_are_numbered_largest_first(algorithm, city_block):
    random = np.random.default_rng(0)
    groups = random.choice(3, 600, p=[0.6, 0.3, 0.1])
    points = 10 * np.eye(3)[groups] + random.normal(size=(600, 3))
    assert_array_equal(fit_clusters(points, [3], algorithm, city_block, random)[3].assign(points), groups)


def test_hopkins_is_a_half_for_even_points_and_near_one_for_clumps():
    random = np.random.default_rng(0)
    assert hopkins(random.random((5_000, 3)), random) == pytest.approx(0.5, abs=0.03)
    assert hopkins(np.eye(3)[random.integers(3, size=500)] + random.normal(0, 0.01, (500, 3)), random) > 0.95
