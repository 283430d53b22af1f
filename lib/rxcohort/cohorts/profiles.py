"""Reduces each member to what matching needs: a cell, a propensity score and two vectors."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rxcohort.claims.timelines import TIMELINE_COLUMNS
from rxcohort.cohorts.batches import as_lists, values
from rxcohort.cohorts.choice_vectors import ChoiceSpace
from rxcohort.cohorts.covariates import AGE_EDGES, COVARIATE_COLUMNS
from rxcohort.cohorts.design import Design
from rxcohort.cohorts.history import history_of
from rxcohort.cohorts.propensity import Model
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.cohorts.summary_vectors import CodeVectors, summary_vectors
from rxcohort.stats.coarsening import coarsen
from rxcohort.tables.study import MEMBERS, PROFILES


@dataclass(frozen=True)
class Embedder:
    """Turns members into their two vectors."""

    design: Design
    embedded: CodeVectors
    choice: ChoiceSpace

    def __call__(self, members: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The health summary vectors, whether each history has any embedded code, and the choice vectors."""
        history = history_of(members, values(members, "index_day"), self.design)
        return *summary_vectors(history, self.embedded, self.design.settings.half_life_days), self.choice.vectors(
            members
        )


def profile_members(members: Rows, propensity: Model, embedder: Embedder | None) -> Rows:
    """The rows of `profiles`. Without an `embedder`, everybody's vectors have no coordinates."""

    def profile(batch: pa.RecordBatch) -> Columns:
        empty = np.empty((len(batch), 0), np.float32)
        vectors, has_vector, choices = embedder(batch) if embedder else (empty, np.ones(len(batch), bool), empty)
        return dict(zip(batch.schema.names, batch.columns, strict=True)) | {
            "age_band": np.array([*AGE_EDGES, AGE_EDGES[-1] + 1])[coarsen(values(batch, "age"), AGE_EDGES)],
            "has_vector": has_vector,
            "logit": propensity.logits(batch),
            "vector": as_lists(vectors),
            "choice_vector": as_lists(choices),
        }

    needed = {*PROFILES.names, *COVARIATE_COLUMNS, *TIMELINE_COLUMNS, "index_day"}
    return members.select(*(name for name in MEMBERS.names if name in needed)).map(profile, PROFILES)
