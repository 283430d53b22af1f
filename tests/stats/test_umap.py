import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.neighbors import NearestNeighbors

from rxcohort.stats.neighbours import nearest_rows
from rxcohort.stats.umap import NEIGHBOURS, neighbour_graph, umap


def test_the_nearest_rows_are_scikit_learns_across_blocks():
    points = np.random.default_rng(0).normal(size=(1100, 20))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    distances, expected = NearestNeighbors(n_neighbors=5, metric="cosine").fit(points).kneighbors()
    rows, cosines = nearest_rows(points, 5)
    assert np.array_equal(rows, expected)
    np.testing.assert_allclose(cosines, 1 - distances, atol=1e-6)


def test_the_graph_is_the_papers_fuzzy_union():
    points = np.random.default_rng(0).normal(size=(80, 6))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    directed = np.zeros((80, 80))
    for row, distances in zip(directed, cdist(points, points, "cosine"), strict=True):
        near = np.argsort(distances)[1:NEIGHBOURS]
        beyond = distances[near] - distances[near[0]]
        scale = brentq(lambda scale, beyond=beyond: np.exp(-beyond / scale).sum() - np.log2(NEIGHBOURS), 1e-6, 100)
        row[near] = np.exp(-beyond / scale)
    np.testing.assert_allclose(neighbour_graph(points).toarray(), 1 - (1 - directed) * (1 - directed.T), atol=1e-5)


def test_neighbours_stay_together_and_a_seed_gives_one_map():
    digits = load_digits().data[:800]
    places = umap(digits, 0)
    assert trustworthiness(digits, places, n_neighbors=15, metric="cosine") > 0.97  # PCA gets 0.83.
    assert np.array_equal(places, umap(digits, 0))


@pytest.mark.parametrize("rows", [1, 2, 3, 20])
def test_a_few_or_identical_vectors_still_get_places(rows):
    places = umap(np.ones((rows, 4)), 0)
    assert places.shape == (rows, 2) and ((places >= 0) & (places <= 1)).all()
