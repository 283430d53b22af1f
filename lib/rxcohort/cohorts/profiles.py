"""Reduces each member to what matching needs: a cell, a propensity score and two vectors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from rxcohort.claims.timelines import TIMELINE_COLUMNS, Timelines
from rxcohort.cohorts.batches import as_lists, map_batches, values
from rxcohort.cohorts.choice_vectors import ChoiceSpace, fit_choice_space
from rxcohort.cohorts.covariates import AGE_EDGES, COVARIATE_COLUMNS
from rxcohort.cohorts.design import Design
from rxcohort.cohorts.history import history_of
from rxcohort.cohorts.propensity import Model, fit_propensity
from rxcohort.cohorts.summary_vectors import CodeVectors, summary_vectors
from rxcohort.stats.coarsening import coarsen
from rxcohort.tables.study import MEMBERS, PROFILES


@dataclass(frozen=True)
class Profiler:
    design: Design
    embedded: CodeVectors
    propensity: Model
    choice: ChoiceSpace

    def __call__(self, members: pa.RecordBatch) -> pa.RecordBatch:
        """Rows of `profiles`."""
        history = history_of(Timelines.from_arrow(members), self.design.kinds, values(members, "index_day"))
        vectors, has_vector = summary_vectors(history, self.embedded, self.design.settings.half_life_days)
        made = {
            "age_band": np.array([*AGE_EDGES, AGE_EDGES[-1] + 1], np.int32)[coarsen(values(members, "age"), AGE_EDGES)],
            "has_vector": has_vector,
            "logit": self.propensity.logits(members),
            "vector": as_lists(vectors),
            "choice_vector": as_lists(self.choice.vectors(members)),
        }
        columns = dict(zip(members.schema.names, members.columns, strict=True)) | made
        return pa.RecordBatch.from_pydict({name: columns[name] for name in PROFILES.names})


def fit_profiler(sample: pa.RecordBatch, design: Design, embedded: CodeVectors, codes: pd.DataFrame) -> Profiler:
    propensity = fit_propensity(sample, design, codes)
    return Profiler(design, embedded, propensity, fit_choice_space(sample, embedded))


def profile_members(members: DataFrame, profiler: Profiler) -> DataFrame:
    needed = {*PROFILES.names, *COVARIATE_COLUMNS, *TIMELINE_COLUMNS, "index_day"}
    schema = PROFILES.schema(dict(members.dtypes)["person_id"])
    return map_batches(members.select([name for name in MEMBERS.names if name in needed]), profiler, schema)
