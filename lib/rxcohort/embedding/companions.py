"""What is learned from companions, which are the other codes of the people who have a code: vectors and groups."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from rxcohort.embedding.code_groups import code_groups
from rxcohort.embedding.spectrum import MOST_RANK, spectrum_of

LEAST_SIZE = 10


class Companions(NamedTuple):
    vectors: pd.DataFrame
    """By code id. The first so many columns are the best vectors of that length."""
    groups: pd.DataFrame
    """The `code_groups` table."""

    @classmethod
    def of(cls, code_sets: sparse.csr_matrix, sizes: list[int] | None = None) -> Self:
        """From people x code ids. The vectors have the largest of `sizes`, or the size that the data call for."""
        ids = np.flatnonzero(code_sets.getnnz(axis=0)).astype(np.int32)
        code_sets = code_sets[:, ids]
        spectrum = spectrum_of(code_sets, max([MOST_RANK, *(sizes or [])]))
        size = max(sizes or [spectrum.rank, min(LEAST_SIZE, len(ids)), 2])
        groups = code_groups(code_sets, spectrum)
        return cls(pd.DataFrame(spectrum.loadings[:, :size], ids), groups.assign(code_id=ids[groups["code_id"]]))

    def anchors(self, vocabulary: pd.DataFrame) -> np.ndarray:
        """The vector of each code of the vocabulary; zeros for a code without companions."""
        return self.vectors.reindex(vocabulary["code_id"], fill_value=0).to_numpy(np.float32)
