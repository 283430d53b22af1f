"""Exact nearest neighbours by cosine. scikit-learn's search computes each pair twice, and in 64 bits."""

import numba
import numpy as np

_BLOCK = 512


def nearest_rows(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """[row, count] twice: for each unit vector, the other rows with the highest cosines, and those cosines.

    The nearest comes first, and a tie goes to the lower row. `count` is less than the number of rows.
    """
    points = points.astype(np.float32, copy=False)
    rows, cosines = np.zeros((len(points), count), np.int64), np.full((len(points), count), -np.inf, np.float32)
    for top in range(0, len(points), _BLOCK):
        for left in range(top, len(points), _BLOCK):
            _take_block(points[top : top + _BLOCK] @ points[left : left + _BLOCK].T, top, left, rows, cosines)
    return rows, cosines


@numba.njit(cache=True, nogil=True)
def _take_block(block: np.ndarray, top: int, left: int, rows: np.ndarray, cosines: np.ndarray) -> None:
    """Offer each pair above the diagonal to both of its rows."""
    least = cosines[:, -1].copy()
    for down in range(block.shape[0]):
        one = top + down
        for across in range(down + 1 if top == left else 0, block.shape[1]):
            other, cosine = left + across, block[down, across]
            if cosine > least[one]:
                least[one] = _insert(rows, cosines, one, other, cosine)
            if cosine > least[other]:
                least[other] = _insert(rows, cosines, other, one, cosine)


@numba.njit(cache=True, nogil=True)
def _insert(rows: np.ndarray, cosines: np.ndarray, own: int, other: int, cosine: float) -> float:
    """Put `other` among the neighbours of `own`, in order, and return the least cosine that is still among them."""
    place = rows.shape[1] - 1
    while place and cosines[own, place - 1] < cosine:
        rows[own, place], cosines[own, place] = rows[own, place - 1], cosines[own, place - 1]
        place -= 1
    rows[own, place], cosines[own, place] = other, cosine
    return cosines[own, -1]
