"""Time the paper's protocol against plain Keras and scikit-learn loops, on 37,996 people with 32 features.

    python -m benchmarks.subgroups             # the loops do every 5th autoencoder and resample, and are scaled up
    python -m benchmarks.subgroups --every 1   # the loops do everything

Both sides train the same 144 autoencoders for the same steps. Both then cluster the 12 informative features for
k = 2-20 on 100 resamples of 1,000 and on a shuffled copy of each, by k-means and Ward, with all three criteria.
scikit-learn has no city-block k-means, so that distance is timed for rxcohort alone.
"""

import argparse
import time
from collections.abc import Callable
from itertools import product

import keras
import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import KMeans
from sklearn.metrics import calinski_harabasz_score, silhouette_score

from benchmarks.planted_groups import planted_groups
from benchmarks.results import store_times
from rxcohort.settings.subgroups import SubgroupSettings
from rxcohort.subgroups import autoencoder, resampling
from rxcohort.subgroups.scaling import Scale, shuffled
from rxcohort.subgroups.selection import MASKING, search_grid

DEFAULTS = SubgroupSettings(table="planted")
KS = range(2, DEFAULTS.max_k + 1)
HELD_OUT = 4_000


class Sparsity(keras.layers.Layer):
    def __init__(self, wanted: float) -> None:
        super().__init__()
        self.wanted = wanted

    def call(self, activations):
        active = keras.ops.clip(keras.ops.mean(activations, axis=0), 1e-6, 1 - 1e-6)
        divergence = -self.wanted * keras.ops.log(active) - (1 - self.wanted) * keras.ops.log(1 - active)
        self.add_loss(autoencoder.SPARSITY_WEIGHT * keras.ops.sum(divergence))
        return activations - 0.5


def hidden_error(truth, guess):
    targets, counted = keras.ops.split(truth, 2, axis=1)
    return keras.ops.sum(counted * (guess - targets) ** 2, axis=1)


def keras_grid(points: np.ndarray, shapes: list[tuple[int, float]]) -> list[float]:
    """The batches are made once, and each model runs 100 steps a call, which is Keras at its quickest."""
    random, errors = np.random.default_rng(0), []
    rows = random.choice(points[HELD_OUT:], autoencoder.STEPS * autoencoder.BATCH)
    training, test = (autoencoder.reconstruction_task(part, MASKING, random) for part in (rows, points[:HELD_OUT]))
    truth, decay = np.hstack([training.targets, training.counted]), keras.regularizers.L2(autoencoder.L2 / 2)
    for nodes, sparsity in shapes:
        bias = keras.initializers.Constant(np.log(sparsity / (1 - sparsity)))
        encoder = keras.layers.Dense(nodes, "sigmoid", bias_initializer=bias, kernel_regularizer=decay)
        decoder = keras.layers.Dense(points.shape[1], kernel_regularizer=decay)
        model = keras.Sequential([keras.Input(points.shape[1:]), encoder, Sparsity(sparsity), decoder])
        rate = keras.optimizers.schedules.PolynomialDecay(autoencoder.LEARNING_RATE, autoencoder.STEPS, 0)
        adam = keras.optimizers.Adam(rate, *autoencoder.ADAM)
        model.compile(adam, hidden_error, steps_per_execution=100)
        model.fit(training.inputs, truth, autoencoder.BATCH, shuffle=False, verbose=0)
        errors.append(np.sqrt(np.mean(test.counted * (model(test.inputs).numpy() - test.targets) ** 2)))
    return errors


def scikit_learn_criteria(points: np.ndarray, resamples: int) -> np.ndarray:
    """[criterion, k, algorithm]. A resample's distances and tree are made once, for all k."""
    random, found = np.random.default_rng(0), []
    for _ in range(resamples):
        resample = random.choice(points, DEFAULTS.resample_size, replace=False)
        for rows in resample, shuffled(resample, random):
            distances = pdist(rows)
            tree, square = linkage(distances, "ward"), squareform(distances)
            total = rows.var(axis=0).sum() * len(rows)
            for k in KS:
                means = KMeans(k, n_init=1, random_state=int(random.integers(2**31))).fit_predict(rows)
                for labels in means, fcluster(tree, k, "maxclust"):
                    index = calinski_harabasz_score(rows, labels)
                    within = total / (1 + index * (k - 1) / (len(rows) - k))
                    found.append((silhouette_score(square, labels, metric="precomputed"), index, np.log(within)))
    real, reference = np.reshape(found, (resamples, 2, len(KS), 2, 3)).mean(axis=0)
    return np.array([real[..., 0], real[..., 1], reference[..., 2] - real[..., 2]])


def our_criteria(points: np.ndarray, resamples: int, distance: str = "squared_euclidean") -> np.ndarray:
    shape = resamples, DEFAULTS.resample_size
    trials = resampling.run_trials(points, np.ones(points.shape[1], bool), KS, shape, [distance], 0)
    table = resampling.summarise(trials[distance])
    return table[["silhouette", "calinski_harabasz", "gap"]].to_numpy().reshape(2, len(KS), 3).T


def timed(function: Callable, *arguments: object) -> tuple:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def main(every: int) -> None:
    planted = planted_groups(0)
    points = Scale.fit(planted.features.to_numpy()).apply(planted.features.to_numpy())
    selected = points[:, planted.features.columns.isin(planted.informative)]
    shapes, resamples = list(product(DEFAULTS.nodes, DEFAULTS.sparsity)), DEFAULTS.resamples
    # Neither side pays for a library's first use. rxcohort's time does include compiling its TensorFlow graph.
    keras_grid(points, shapes[:1]), scikit_learn_criteria(selected, 1), our_criteria(selected, 2)

    our_grid, grid = timed(search_grid, points, DEFAULTS.nodes, DEFAULTS.sparsity, MASKING, np.random.default_rng(0))
    our_clusters, ours = timed(our_criteria, selected, resamples)
    some_shapes, some_resamples = shapes[::every], resamples // every
    their_grid, errors = timed(keras_grid, points, some_shapes)
    their_clusters, theirs = timed(scikit_learn_criteria, selected, some_resamples)
    their_grid *= len(shapes) / len(some_shapes)
    their_clusters *= resamples / some_resamples

    print(
        f"The loops did {len(some_shapes)} of {len(shapes)} autoencoders and {some_resamples} of {resamples} resamples."
    )
    print(f"{'seconds':<18}{'rxcohort':>10}{'loops':>10}{'ratio':>8}")
    parts = {"autoencoder grid": (our_grid, their_grid), "resamples": (our_clusters, their_clusters)}
    for name, (mine, loops) in {**parts, "whole protocol": np.sum([*parts.values()], axis=0)}.items():
        print(f"{name:<18}{mine:>10.1f}{loops:>10.1f}{loops / mine:>8.1f}")
        store_times("subgroups", f"subgroups: {name}", mine, {"Keras and scikit-learn loops": loops})
    print(f"{'city-block too':<18}{timed(our_criteria, selected, resamples, 'city_block')[0]:>10.1f}")
    our_errors = grid["rmse"][::every]
    print(f"Held-out RMSE of those autoencoders, best and mean: {our_errors.min():.4f} and {our_errors.mean():.4f}")
    print(f"  in Keras: {min(errors):.4f} and {np.mean(errors):.4f}")
    print(f"Silhouette, Calinski-Harabasz and gap at k = 5 (k-means, Ward): {ours[:, KS.index(5)].round(2).tolist()}")
    print(f"  in scikit-learn: {theirs[:, KS.index(5)].round(2).tolist()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=5)
    main(parser.parse_args().every)
