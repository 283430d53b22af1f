"""Bins, such as those of coarsened exact matching (Iacus, King and Porro, 2012)."""

import numpy as np
from numpy.typing import ArrayLike


def coarsen(values: ArrayLike, edges: ArrayLike) -> np.ndarray:
    """The right-closed bin of each value: 0 up to and including the first of the ascending `edges`, and so on."""
    return np.searchsorted(np.asarray(edges), np.asarray(values), side="left")
