"""What is learned from companions, which are the other codes of the people who have a code: vectors and groups."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from rxcohort.claims.timelines import owners_of
from rxcohort.embedding.code_groups import WHOLE_GROUP, code_groups
from rxcohort.embedding.spectrum import MOST_RANK, Spectrum, spectrum_of
from rxcohort.stats.threads import one_blas_thread

LEAST_SIZE = 10
ACUTE_DIRECTIONS = 64


@dataclass(frozen=True)
class Companions:
    ids: np.ndarray
    """The ids of the codes that have companions."""
    episodes: sparse.csr_matrix
    """People x `ids`: the episode in which each code first came."""
    spectrum: Spectrum
    size: int

    @classmethod
    def of(cls, code_sets: sparse.csr_matrix, sizes: list[int] | None = None) -> Self:
        """Learn the vectors from `code_sets`, which is people x code ids and holds each entry's episode.

        The vectors have the largest of `sizes`, or the size that the data call for.
        """
        ids = np.flatnonzero(code_sets.getnnz(axis=0)).astype(np.int32)
        episodes = code_sets[:, ids]
        with one_blas_thread():
            spectrum = spectrum_of(episodes.astype(bool), max([MOST_RANK, *(sizes or [])]))
        return cls(ids, episodes, spectrum, max(sizes or [spectrum.rank, min(LEAST_SIZE, len(ids)), 2]))

    @property
    def vectors(self) -> pd.DataFrame:
        """Each code's vector, by code id. The first so many columns are the best vectors of that length."""
        return pd.DataFrame(self.spectrum.loadings[:, : self.size], self.ids)

    @cached_property
    def groups(self) -> pd.DataFrame:
        """The `code_groups` table."""
        with one_blas_thread():
            groups = code_groups(self.episodes.astype(bool), self.spectrum)
            groups = pd.concat([groups, *_acute_groups(self.episodes, groups)], ignore_index=True)
        return groups.assign(code_id=self.ids[groups["code_id"]])

    def anchors(self, vocabulary: pd.DataFrame) -> np.ndarray:
        """The vector of each code of the vocabulary; zeros for a code without companions."""
        return self.vectors.reindex(vocabulary["code_id"], fill_value=0).to_numpy(np.float32)


def _acute_groups(episodes: sparse.csr_matrix, groups: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """The groups, at levels of their own, of the codes that are in none yet, by which of them first come together.

    Over the years so many people have the codes of a passing illness that only their timing ties them.
    """
    is_left = ~np.isin(episodes.indices, groups["code_id"])
    keys = owners_of(episodes.indptr)[is_left] << 16 | episodes.data[is_left]
    rows = pd.factorize(keys)[0]
    cells = np.ones(len(rows), bool), (rows, episodes.indices[is_left])
    code_sets = sparse.csr_matrix(cells, (rows.max(initial=0) + 1, episodes.shape[1]))
    if (code_sets := code_sets[code_sets.getnnz(axis=1) > 1]).nnz:
        found = code_groups(code_sets, spectrum_of(code_sets, ACUTE_DIRECTIONS))
        yield found.assign(level=found["level"] + WHOLE_GROUP + 1)
