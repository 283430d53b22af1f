"""Health summary vectors: a person's history as the mean of its indication vectors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from rxcohort.cohorts.covariates import name_order
from rxcohort.cohorts.history import History
from rxcohort.errors import UserError
from rxcohort.stats.matching import whitener
from rxcohort.tables.arrow import matrix
from rxcohort.tables.embedding import INDICATION


@dataclass(frozen=True)
class CodeVectors:
    row_of_code: np.ndarray
    """For each code id, its row of `vectors`, or -1."""
    vectors: np.ndarray

    @cached_property
    def whitening(self) -> np.ndarray:
        """Whitened vectors do not depend on the axes that training happened to choose."""
        vectors = self.vectors.astype(np.float64)
        return whitener(vectors.T @ vectors)


def code_vectors(embeddings: pd.DataFrame, is_covariate: np.ndarray) -> CodeVectors:
    """The indication vectors of the codes that may be covariates."""
    rows = embeddings[embeddings["role"] == INDICATION]
    rows = rows.iloc[name_order(rows)]
    row_of_code = np.full(len(is_covariate), -1)
    row_of_code[rows["code_id"]] = np.arange(len(rows))
    return CodeVectors(np.where(is_covariate, row_of_code, -1), matrix(rows))


def require_embedded_systems(codes: pd.DataFrame, embedded: CodeVectors, index_days: tuple[int, int]) -> None:
    """Refuse embeddings that would be blind to one of the diagnosis systems of a study across a change of coding."""
    rows = codes[["kind", "system", "people", "first_day", "last_day"]].assign(embedded=embedded.row_of_code >= 0)
    diagnoses = rows[rows["kind"].to_numpy() == "diagnosis"]
    in_use = diagnoses[(diagnoses["first_day"] <= index_days[1]) & (diagnoses["last_day"] >= index_days[0])]
    systems = in_use.groupby("system")[["people", "embedded"]].sum()
    # A few stray claims in a system do not put it in use.
    missing = systems.index[(systems["embedded"] == 0) & (systems["people"] > 0.05 * systems["people"].sum())]
    if len(missing) and diagnoses["embedded"].any():
        raise UserError(
            f"The embeddings hold no diagnosis of the system {missing[0]}, which is in use during the study. "
            "Train them on its years too, or limit the study with first_index_date and last_index_date."
        )


def summary_vectors(history: History, embedded: CodeVectors, half_life_days: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean vector of each person's events, with weights that halve each half-life; and who has any such event."""
    history = history.keep(embedded.row_of_code[history.codes] >= 0)
    offsets = np.concatenate([[0], np.cumsum(history.sizes())])
    # Ages count from each person's latest event, so that the weights of an old history do not all round to zero.
    ages = history.lags - history.lags[offsets[history.owners + 1] - 1]
    weights = np.exp2(-ages / half_life_days)
    weights /= np.bincount(history.owners, weights)[history.owners]
    cells = weights.astype(np.float32), embedded.row_of_code[history.codes], offsets
    return sparse.csr_array(cells, (history.people, len(embedded.vectors))) @ embedded.vectors, np.diff(offsets) > 0
