"""Shows how much the embeddings depend on the window, the period and the downsampling power."""

import numpy as np
import pandas as pd

from rxcohort.embedding.indications import drug_vectors
from rxcohort.embedding.vectors import vectors_of
from rxcohort.settings.embedding import EmbeddingSettings, SweepSettings
from rxcohort.tables.embedding import INDICATION


def variations(settings: EmbeddingSettings, sweep: SweepSettings) -> list[EmbeddingSettings]:
    """`settings`, then each distinct change of one of them."""
    changes = [(name, value) for name, values in sweep for value in dict.fromkeys(values)]
    changed = [settings.model_copy(update={name: value}) for name, value in changes if value != getattr(settings, name)]
    return [settings, *changed]


def agreement(first: pd.DataFrame, second: pd.DataFrame) -> float:
    """The correlation, between two sets of embeddings, of the cosines of every code with every new drug."""
    # Sums over all pairs are products of small matrices, so the cosines are never formed.
    left = _in_common([vectors_of(rows[rows["role"] == INDICATION]) for rows in (first, second)])
    right = _in_common([drug_vectors(rows) for rows in (first, second)])
    means = [left[side].mean(axis=0) @ right[side].mean(axis=0) for side in (0, 1)]

    def covariance(one: int, other: int) -> float:
        products = ((left[one].T @ left[other]) * (right[one].T @ right[other])).sum()
        return products / (len(left[0]) * len(right[0])) - means[one] * means[other]

    return covariance(0, 1) / np.sqrt(covariance(0, 0) * covariance(1, 1))


def _in_common(sides: list[pd.DataFrame]) -> list[np.ndarray]:
    ids = sides[0].index.intersection(sides[1].index)
    return [side.loc[ids].to_numpy(float) for side in sides]
