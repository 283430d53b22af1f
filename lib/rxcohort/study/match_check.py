"""The paper's check of a match: are paired people alike in the predicted probability of a poorly coded condition?"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.timelines import person_hash
from rxcohort.cohorts.batches import map_batches
from rxcohort.cohorts.covariates import COVARIATE_COLUMNS, WINDOWS, indicators
from rxcohort.cohorts.propensity import Model, Terms, fit_model
from rxcohort.tables.study import MATCHING_METHODS

_MAX_PAIRS = 100_000


def fit_condition(sample: pa.RecordBatch, terms: Terms, has_code: np.ndarray) -> Model:
    """Predict who has any of a condition's codes in their history, from all the rest of it."""
    is_own = np.repeat(has_code, len(WINDOWS))
    has_condition = indicators(sample, terms.code_count) @ is_own > 0
    return fit_model(sample, replace(terms, columns=terms.columns[~is_own[terms.columns]]), has_condition)[0]


def pair_correlations(
    members: DataFrame, pairs: DataFrame, models: dict[str, Model], most_pairs: int, seed: int
) -> pd.DataFrame:
    """The rows of `match_check`. No method has more than `most_pairs` pairs."""
    columns = [f"logit_{number}" for number in range(len(models))]

    def predict(batch: pa.RecordBatch) -> pa.RecordBatch:
        logits = [model.logits(batch) for model in models.values()]
        return pa.RecordBatch.from_arrays([batch["person_id"], *logits], ["person_id", *columns])

    schema = ", ".join([f"person_id {dict(members.dtypes)['person_id']}", *(f"{name} double" for name in columns)])
    logits = map_batches(members.select("person_id", *COVARIATE_COLUMNS), predict, schema)
    drawn = pairs.withColumn("person_id", F.col("comparator_id")).where(
        F.pmod(person_hash(seed, "match_check"), most_pairs) < _MAX_PAIRS
    )
    sides = drawn.select("method", "comparator_id", F.explode(F.array("target_id", "comparator_id")).alias("person_id"))
    is_target = F.col("person_id") != F.col("comparator_id")
    both = [
        F.max(F.when(is_target == side, F.col(name))).alias(f"{name}_{side}")
        for name in columns
        for side in (False, True)
    ]
    paired = sides.join(logits, "person_id", "inner").groupBy("method", "comparator_id").agg(*both)
    sample = paired.drop("comparator_id").toPandas()
    rows = [
        (method, condition, len(rows), rows[[f"{name}_False", f"{name}_True"]].corr("spearman").iloc[0, 1])
        for method in MATCHING_METHODS
        for rows in [sample[sample["method"] == method]]
        for condition, name in zip(models, columns, strict=True)
    ]
    return pd.DataFrame(rows, columns=["method", "condition", "pairs", "correlation"])
