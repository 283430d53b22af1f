"""Vectors from companions: the leading eigenvectors of the Pearson residuals of pairs of codes within a person.

The matrix of pairs is never formed, since multiplying by it takes only one pass over the people.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import config, njit
from scipy import linalg, sparse

MOST_RANK = 256
SPARE_DIRECTIONS, ROUNDS = 24, 3
#: Added to each code's people, so that two rare codes that met once by chance make no direction of their own.
PRIOR_PEOPLE = 4
_THREADS = config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


class Spectrum(NamedTuple):
    loadings: np.ndarray
    """Code ids x directions, the strongest first. A code without companions has zeros."""
    rank: int
    """How many directions stand out from noise, up to `MOST_RANK`."""


def spectrum_of(code_sets: sparse.csr_matrix, directions: int, among: np.ndarray | bool = True) -> Spectrum:
    """The spectrum of the codes `among` people x code ids, in which everyone has at least two codes."""
    ids = np.flatnonzero((code_sets.getnnz(axis=0) > 0) & among)
    loadings = np.zeros((code_sets.shape[1], directions), np.float32)
    if not len(ids):
        return Spectrum(loadings, 0)
    residuals, noise_edge = _residuals(code_sets, ids)
    values, vectors = _leading(residuals, len(ids), directions + SPARE_DIRECTIONS, noise_edge)
    found = (vectors * np.sqrt(np.maximum(values, noise_edge / 100)))[:, :directions]
    loadings[ids, : found.shape[1]] = found
    return Spectrum(loadings, min(int(np.sum(values > noise_edge)), directions, MOST_RANK))


def _residuals(code_sets: sparse.csr_matrix, ids: np.ndarray) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """The product with the residuals among `ids`, and their largest eigenvalue if the codes were independent."""
    sizes, chosen = np.diff(code_sets.indptr).astype(np.float32), code_sets[:, ids]
    # A person's pairs weigh less the more codes they have, so that the very sick do not dominate.
    weights = 1 / (sizes + sizes.mean())
    pairs, entries = sizes * (sizes - 1), weights @ sizes
    with_itself, margins = (weights @ chosen)[:, None], ((weights * (sizes - 1)) @ chosen)[:, None]
    padded = with_itself + PRIOR_PEOPLE * entries / sizes.sum()
    shares, scales = margins / (weights @ pairs), padded**-0.5
    diagonal = with_itself - margins * shares

    def times(vectors: np.ndarray) -> np.ndarray:
        scaled = np.multiply(scales, vectors, order="C")
        # Each column is summed by itself, so the result is the same on any number of threads.
        parts = map(np.ascontiguousarray, np.array_split(scaled, min(_THREADS, -(-scaled.shape[1] // 32)), axis=1))
        with ThreadPoolExecutor(_THREADS) as threads:
            observed = np.hstack([*threads.map(partial(_pairs_times, chosen.indptr, chosen.indices, weights), parts)])
        return scales * (observed - diagonal * scaled - shares * (margins.T @ scaled))

    # The upper edge of the Marchenko-Pastur law, less the diagonal.
    ratio = float(np.sum(with_itself / padded) * (weights**2 @ pairs) / entries**2)
    return times, 2 * ratio**0.5 + ratio


def _leading(
    times: Callable[[np.ndarray], np.ndarray], rows: int, count: int, noise_edge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues, descending, and eigenvectors, by subspace iteration with a Chebyshev filter that damps the noise."""
    basis = np.random.default_rng(0).standard_normal((rows, min(count, rows)), np.float32)
    for _ in range(ROUNDS):
        basis = linalg.lu(times(times(basis)) - noise_edge**2 / 2 * basis, permute_l=True, check_finite=False)[0]
    basis = linalg.qr(basis, mode="economic", check_finite=False)[0]
    values, rotation = np.linalg.eigh(basis.T @ times(basis))
    return values[::-1], basis @ rotation[:, ::-1]


@njit(cache=True, fastmath=True, nogil=True)
def _pairs_times(offsets: np.ndarray, codes: np.ndarray, weights: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """For each code, the weighted sum over its people of the vectors of all their codes."""
    result, total = np.zeros_like(vectors), np.empty_like(vectors[0])
    for person in range(len(weights)):
        own = codes[offsets[person] : offsets[person + 1]]
        total[:] = 0
        for code in own:
            vector = vectors[code]
            for column in range(len(total)):
                total[column] += vector[column]
        total *= weights[person]
        for code in own:
            row = result[code]
            for column in range(len(total)):
                row[column] += total[column]
    return result
