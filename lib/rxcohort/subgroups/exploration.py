"""What can be said of the features before any model: their correlations, clumping and principal components."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rxcohort.stats.cluster_indices import hopkins
from rxcohort.subgroups.scaling import shuffled, without_subgroups

STRONG_CORRELATION = 0.6
_HOPKINS_PEOPLE = 5_000


class Components(NamedTuple):
    number: int
    variance: float
    importance: np.ndarray
    """The share of each feature's variance that they explain."""


def correlations(values: np.ndarray, names: Sequence[str]) -> pd.DataFrame:
    """One row for each pair of features."""
    first, second = np.triu_indices(len(names), 1)
    found = pd.DataFrame(values).corr().to_numpy()[first, second]
    pairs = {"feature": np.take(names, first), "other": np.take(names, second)}
    return pd.DataFrame({**pairs, "correlation": found, "strong": np.abs(found) > STRONG_CORRELATION})


def clumping(points: np.ndarray, binary: np.ndarray, random: np.random.Generator) -> dict[str, float]:
    """The Hopkins statistic, which is high for any yes-or-no data, and so is given without subgroups as well."""
    points = points[:_HOPKINS_PEOPLE]
    reference = without_subgroups(points, binary, random)
    return {"hopkins": hopkins(points, random), "shuffled_hopkins": hopkins(reference, random)}


def principal_components(points: np.ndarray, random: np.random.Generator) -> Components:
    """The principal components that are larger than any of shuffled columns (Horn's test), and at least one."""
    standard = points / points.std(axis=0).clip(np.finfo(float).eps)
    sizes, axes = np.linalg.eigh(np.cov(standard.T, ddof=0))
    by_chance = np.linalg.eigvalsh(np.cov(shuffled(standard, random).T, ddof=0))[-1]
    number = max(1, int(np.count_nonzero(sizes > by_chance)))
    return Components(number, sizes[-number:].sum() / len(sizes), axes[:, -number:] ** 2 @ sizes[-number:])
