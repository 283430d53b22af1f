"""The paper's check of a match: are paired people alike in the predicted probability of a poorly coded condition?"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.timelines import list_values
from rxcohort.cohorts.batches import as_lists, values
from rxcohort.cohorts.covariates import COVARIATE_COLUMNS, WINDOWS, Covariates
from rxcohort.cohorts.propensity import Model, Sample, Terms, fit_model
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.cohorts.sampling import hash_ids
from rxcohort.study.adjustments import METHODS
from rxcohort.study.weights import matched_pairs
from rxcohort.tables.study import ARMS
from rxcohort.tables.table import PERSON_ID

_MAX_PAIRS = 100_000


def fit_condition(sample: Sample, terms: Terms, has_code: np.ndarray) -> Model:
    """Predict who has any of a condition's codes in their history, from all the codes and groups that hold none."""
    in_group = has_code @ sample.covariates.members > 0
    has_condition = sample.indicators @ np.repeat(np.append(has_code, in_group & False), len(WINDOWS)) > 0
    is_own = np.repeat(np.append(has_code, in_group), len(WINDOWS))
    return fit_model(sample, replace(terms, columns=terms.columns[~is_own[terms.columns]]), has_condition)[0]


def pair_correlations(
    members: Rows, member_weights: Rows, methods: Sequence[str], models: dict[str, Model], most_pairs: int, seed: int
) -> pd.DataFrame:
    """The rows of `match_check`, from a bounded sample of pairs. No method has more than `most_pairs` pairs."""
    covariates: Covariates = next(iter(models.values())).terms.covariates

    def predict(batch: pa.RecordBatch) -> Columns:
        indicators = covariates.indicators(batch)
        logits = np.column_stack([model.logits(batch, indicators) for model in models.values()])
        return {"person_id": batch["person_id"], "logits": as_lists(logits)}

    def pair_up(chunk: pa.RecordBatch) -> Columns:
        pairs, row_of = matched_pairs(chunk, methods), pd.Index(values(chunk, "person_id")).get_indexer
        is_drawn = hash_ids(chunk["person_id"], seed, "match_check") % most_pairs < _MAX_PAIRS
        pairs = pairs[is_drawn[row_of(pairs["comparator_id"])]]
        return {"method": pairs["method"]} | {arm: chunk["logits"].take(row_of(pairs[f"{arm}_id"])) for arm in ARMS}

    declared = {"person_id": PERSON_ID, "logits": "array<double>"}
    people = members.select("person_id", *COVARIATE_COLUMNS).map(predict, declared).join(member_weights)
    sample = people.map_groups(
        ["chunk"], pair_up, {"method": "string"} | dict.fromkeys(ARMS, "array<double>")
    ).collect()
    logits = {arm: list_values(sample[arm]).reshape(-1, len(models)) for arm in ARMS}
    rows = []
    for method in (method for method in methods if METHODS[method].is_matching):
        is_own = values(sample, "method") == method
        for number, condition in enumerate(models):
            both = pd.DataFrame({arm: logits[arm][is_own, number] for arm in ARMS})
            rows.append((method, condition, len(both), both.corr("spearman").iloc[0, 1]))
    return pd.DataFrame(rows, columns=["method", "condition", "pairs", "correlation"])
