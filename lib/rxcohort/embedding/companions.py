"""What is learned from companions, which are the other codes of the people who have a code: vectors and groups."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from rxcohort.claims.timelines import owners_of
from rxcohort.embedding.code_groups import WHOLE_GROUP, code_groups
from rxcohort.embedding.spectrum import MOST_RANK, spectrum_of
from rxcohort.stats.threads import one_blas_thread

LEAST_SIZE = 10
ACUTE_DIRECTIONS = 64


class Companions(NamedTuple):
    vectors: pd.DataFrame
    """By code id. The first so many columns are the best vectors of that length."""
    groups: pd.DataFrame
    """The `code_groups` table."""

    @classmethod
    def of(cls, code_sets: sparse.csr_matrix, sizes: list[int] | None = None) -> Self:
        """From people x code ids, with the episode of each.

        The vectors have the largest of `sizes`, or the size that the data call for.
        """
        ids = np.flatnonzero(code_sets.getnnz(axis=0)).astype(np.int32)
        episodes = code_sets[:, ids]
        code_sets = episodes.astype(bool)
        with one_blas_thread():
            spectrum = spectrum_of(code_sets, max([MOST_RANK, *(sizes or [])]))
            groups = code_groups(code_sets, spectrum)
            groups = pd.concat([groups, *_acute_groups(episodes, groups)], ignore_index=True)
        size = max(sizes or [spectrum.rank, min(LEAST_SIZE, len(ids)), 2])
        return cls(pd.DataFrame(spectrum.loadings[:, :size], ids), groups.assign(code_id=ids[groups["code_id"]]))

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
