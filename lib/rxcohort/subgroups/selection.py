"""Chooses the autoencoder's shape, and asks it which features matter. `points` are people in random order."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import ndtri

from rxcohort.subgroups.autoencoder import Shape, losses, reconstruction_task, train
from rxcohort.subgroups.scaling import shuffled

MASKING = 0.25
#: Each seed holds out another part of the people.
SEEDS = 5
#: The paper selects a feature whose weight exceeds this at any node.
PAPER_WEIGHT = 0.5
#: Held-out people are cut to this number, or repeated up to it under new masks.
_HELD_OUT = 4_000
#: The chances allowed: that one seed selects a given idle feature, and that all seeds together select any.
_FALSE_IN_ONE_SEED, _ANY_FALSE_SELECTION = 0.1, 0.01


def search_grid(
    points: np.ndarray, nodes: Sequence[int], sparsities: Sequence[float], masking: float, random: np.random.Generator
) -> pd.DataFrame:
    """One row for each shape, with its held-out error, and whether that is the least."""
    shapes = [Shape(*pair) for pair in product(nodes, sparsities)]
    training, held_out = _split(points, 0)
    weights = train(shapes, [training], masking, random)
    errors = losses(weights, reconstruction_task(_repeated(held_out)[None], masking, random)).mean(axis=1)
    return pd.DataFrame(shapes).assign(
        rmse=np.sqrt(errors, dtype=float), chosen=np.arange(len(shapes)) == errors.argmin()
    )


def weigh_features(points: np.ndarray, shape: Shape, masking: float, random: np.random.Generator) -> pd.DataFrame:
    """One row for each feature: its importance and selection by permutation, and its weights."""
    splits = [_split(data, seed) for data in (points, shuffled(points, random)) for seed in range(SEEDS)]
    weights = train([shape] * len(splits), [training for training, _ in splits], masking, random)
    held_out, people = np.stack([_repeated(rows) for _, rows in splits]), len(splits[0][1])
    task = reconstruction_task(held_out, masking, random)
    intact = losses(weights, task)
    added = np.empty((points.shape[1], len(splits), people))
    for feature in range(points.shape[1]):
        inputs = task.inputs.copy()
        is_seen = task.counted[:, :, feature] == 0 if masking else True
        inputs[:, :, feature] = is_seen * random.permuted(held_out[:, :, feature], axis=1)
        change = losses(weights, task._replace(inputs=inputs)) - intact
        added[feature] = change.reshape(len(splits), -1, people).mean(axis=1)

    real, by_chance = added[:, :SEEDS], added[:, SEEDS:].mean(axis=2)
    importance = real.mean(axis=(1, 2))
    lead, error = real.mean(axis=2) - by_chance.clip(0), real.std(axis=(1, 2)) / np.sqrt(people)
    frequency = (lead > -ndtri(_FALSE_IN_ONE_SEED) * error[:, None]).mean(axis=1)
    is_certain = lead.mean(axis=1) > -ndtri(_ANY_FALSE_SELECTION / len(added)) * error / np.sqrt(SEEDS)
    encoder = weights.encoder.numpy()[0].astype(float)
    return pd.DataFrame(
        {
            "importance": importance,
            "shuffled_importance": by_chance.mean(axis=1),
            "selection_frequency": frequency,
            "by_permutation": is_certain & (frequency > 0.5),
            "mean_weight": encoder.mean(axis=1),
            "largest_weight": encoder.max(axis=1),
            "by_weight": encoder.max(axis=1) > PAPER_WEIGHT,
        }
    )


def _split(points: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The people to train on, and those held out."""
    size = min(len(points) // SEEDS, _HELD_OUT)
    part = slice(seed * size, (seed + 1) * size)
    return np.delete(points, part, axis=0), points[part]


def _repeated(people: np.ndarray) -> np.ndarray:
    return np.tile(people, (_HELD_OUT // len(people), 1))
