"""Coarsened exact matching (Iacus, King and Porro, 2012)."""

import numpy as np
from numpy.typing import ArrayLike

PRUNED = -1


def coarsen(values: ArrayLike, edges: ArrayLike) -> np.ndarray:
    """The right-closed bin of each value: 0 up to and including the first of the ascending `edges`, and so on."""
    return np.searchsorted(np.asarray(edges), np.asarray(values), side="left")


def shared_strata(levels: np.ndarray, arm: np.ndarray) -> np.ndarray:
    """A number for each distinct row of `levels[people, variables]`; PRUNED where only one arm has that row."""
    strata = np.unique(levels, axis=0, return_inverse=True)[1].ravel()
    targets = np.bincount(strata, arm)
    shared = (targets > 0) & (targets < np.bincount(strata))
    return np.where(shared[strata], strata, PRUNED)
