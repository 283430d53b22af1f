"""Reduces each member to what matching needs: a cell, a propensity score, its leading terms, and two vectors."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from rxcohort.cohorts.batches import as_lists, values
from rxcohort.cohorts.choice_vectors import ChoiceSpace
from rxcohort.cohorts.covariates import COVARIATE_COLUMNS
from rxcohort.cohorts.design import Design
from rxcohort.cohorts.history import history_of
from rxcohort.cohorts.propensity import Model
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.cohorts.summary_vectors import CodeVectors, summary_vectors
from rxcohort.cohorts.traits import AGE_EDGES, trait_covariates
from rxcohort.stats.coarsening import coarsen
from rxcohort.tables.study import MEMBERS, PROFILES


@dataclass(frozen=True)
class Embedder:
    """Turns members into their two vectors."""

    design: Design
    embedded: CodeVectors
    choice: ChoiceSpace

    def __call__(self, members: pa.RecordBatch, indicators: sparse.csr_array) -> tuple[np.ndarray, ...]:
        """The health summary vectors, whether each history has any embedded code, and the choice vectors."""
        history = history_of(members, values(members, "index_day"), self.design)
        summaries = summary_vectors(history, self.embedded, self.design.settings.half_life_days)
        return *summaries, self.choice.vectors(indicators)


def profile_members(members: Rows, propensity: Model, leading: np.ndarray, embedder: Embedder | None) -> Rows:
    """The rows of `profiles`. `leading` are columns of the indicators. Without an `embedder`, vectors are empty."""

    def profile(batch: pa.RecordBatch) -> Columns:
        covariates, empty = propensity.terms.covariates, np.empty((len(batch), 0), np.float32)
        indicators, traits = covariates.indicators(batch), trait_covariates(batch, covariates.traits)
        vectors, has_vector, choices = (
            embedder(batch, indicators) if embedder else (empty, np.ones(len(batch), bool), empty)
        )
        terms = np.column_stack(
            [indicators[:, leading].toarray(), *(traits[name] for name in traits if "age:" not in name)]
        )
        return dict(zip(batch.schema.names, batch.columns, strict=True)) | {
            "age_band": np.array([*AGE_EDGES, AGE_EDGES[-1] + 1])[coarsen(values(batch, "age"), AGE_EDGES)],
            "has_vector": has_vector,
            "logit": propensity.logits(batch, indicators),
            "leading": as_lists(terms.astype(np.float32)),
            "vector": as_lists(vectors),
            "choice_vector": as_lists(choices),
        }

    needed = {*PROFILES.names, *COVARIATE_COLUMNS, "days", "codes", "care", "index_day"}
    return members.select(*(name for name in MEMBERS.names if name in needed)).map(profile, PROFILES)
