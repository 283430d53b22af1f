"""Joins a drug's comparisons and its self-controlled estimates into one test for each outcome, and ranks the tests."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import ndtr, ndtri
from scipy.stats import false_discovery_control

from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.errors import UserError
from rxcohort.screen.planning import NO_COMPARATOR, first_that_holds
from rxcohort.stats.shares import count_errors
from rxcohort.study.scan import FALSE_DISCOVERY_RATE

REASON, EARLY_SYMPTOM = "reason_for_the_drug", "early_symptom"
COMPARATOR_EFFECT, COHORT_ONLY, SELF_CONTROLLED_ONLY = "comparator_effect", "cohort_only", "self_controlled_only"
#: The driver holds 16 bytes for each, and Spark sends that to each executor.
MOST_TESTS = 30_000_000
_Z, _CLEAR = ndtri(0.975), 3.0
#: A sort key holds a score in steps of this size, and below it the drug and the outcome.
_STEP, _LARGEST_SCORE, _DRUG_BITS, _OUTCOME_BITS = 1e-6, 100, 15, 18


def weigh_evidence(parts: pd.DataFrame) -> pd.DataFrame:
    """From one drug's estimates in `screen_parts`: a row for each outcome, with its `label` and its z-`score`.

    A harm must show in both designs, so the score is that of the weaker.
    """
    own = parts[parts["comparator_id"] == NO_COMPARATOR].set_index("outcome_id")
    rows = pool_comparators(parts[parts["comparator_id"] != NO_COMPARATOR])
    own = own.reindex(rows.index)
    log_ratio, error = own["log_ratio"] - own["bias"], np.hypot(own["standard_error"], own["bias_error"])
    own_z = (log_ratio / error).fillna(0)
    has_excess = np.maximum(rows["z"], own_z) > _Z
    labels = {
        REASON: has_excess & (own["before_z"] > _CLEAR),
        EARLY_SYMPTOM: has_excess & (own["early_z"] > _CLEAR) & (own["late_z"] < _Z),
        COMPARATOR_EFFECT: (rows["z"] > _Z) & (rows["z_of_others"] < 0),
        COHORT_ONLY: (rows["z"] > _Z) & (own_z < 1),
        SELF_CONTROLLED_ONLY: (own_z > _Z) & (rows["z"] < 1),
    }
    label, score = first_that_holds(labels), np.minimum(rows["z"], own_z)
    limits = (np.exp(log_ratio + side * _Z * error) for side in (0, -1, 1))
    return rows.assign(
        **dict(zip(["self_controlled_ratio", "self_controlled_low", "self_controlled_high"], limits, strict=True)),
        self_controlled_z=own_z,
        label=label,
        score=score.mask(pd.notna(label), np.minimum(score, 1)),
    ).reset_index()


def pool_comparators(estimates: pd.DataFrame) -> pd.DataFrame:
    """By outcome: the calibrated ratio over all comparators, as Mantel and Haenszel would pool them, and its `z`.

    The comparisons share the drug's own events, which count once, and their systematic errors are taken to be alike.
    """
    rows = estimates.assign(weight=estimates["comparator_count"] * np.exp(estimates["log_ratio"] - estimates["bias"]))
    rows = rows.sort_values(["weight", "comparator_id"], ascending=[False, True])
    pooled, leading = _pool(rows), rows.drop_duplicates("outcome_id").set_index("outcome_id")
    highest = rows.sort_values("log_ratio", ascending=False, kind="stable")["outcome_id"]
    others = _pool(rows.loc[highest.index[highest.duplicated()]])
    return pooled.assign(z_of_others=others["z"]).join(
        leading[["drug_id", "comparator_id", "target_events", "comparator_events"]]
    )


def _pool(rows: pd.DataFrame) -> pd.DataFrame:
    by_outcome = rows.assign(bias_error=rows["bias_error"] * rows["weight"]).groupby("outcome_id")
    sums, ours = by_outcome[["weight", "comparator_count", "bias_error"]].sum(), by_outcome["target_count"].max()
    log_ratio, bias_error = np.log(sums["weight"] / sums["comparator_count"]), sums["bias_error"] / sums["weight"]
    margin = _Z * np.sqrt(1 / ours + 1 / sums["comparator_count"] + bias_error**2)
    return pd.DataFrame(
        {
            "hazard_ratio": np.exp(log_ratio),
            "ci_low": np.exp(log_ratio - margin),
            "ci_high": np.exp(log_ratio + margin),
            "z": log_ratio / np.hypot(count_errors(log_ratio, ours, sums["comparator_count"]), bias_error),
            "comparators": by_outcome.size(),
        }
    )


def ranking(tests: Rows) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """A function that gives any of the `tests` their `rank`, `p`, `q` and `signal` within them all."""

    def keys_of(batch: pa.RecordBatch) -> Columns:
        return {"key": _sort_keys(batch.to_pandas()), "tests": np.ones(len(batch), int)}

    counted = tests.select("score", "drug_id", "outcome_id").map(keys_of, {"key": "bigint", "tests": "bigint"})
    keys = counted.sum_by("key", limit=MOST_TESTS + 1)["key"].to_numpy()
    if len(keys) > MOST_TESTS:
        raise UserError(f"screen: over {MOST_TESTS:,} pairs have enough events. Choose fewer drugs or outcomes.")
    q_values = false_discovery_control(_p_values(keys)) if len(keys) else np.empty(0)

    def rank(rows: pd.DataFrame) -> pd.DataFrame:
        places = np.searchsorted(keys, own := _sort_keys(rows))
        q = np.append(q_values, 1)[places]
        return rows.assign(rank=places + 1, p=_p_values(own), q=q, signal=q <= FALSE_DISCOVERY_RATE)

    return rank


def _sort_keys(tests: pd.DataFrame) -> np.ndarray:
    steps = np.round((_LARGEST_SCORE - tests["score"].clip(-_LARGEST_SCORE, _LARGEST_SCORE)) / _STEP)
    steps, drugs, outcomes = (each.to_numpy(np.int64) for each in (steps, tests["drug_id"], tests["outcome_id"]))
    return (steps << _DRUG_BITS | drugs) << _OUTCOME_BITS | outcomes


def _p_values(keys: np.ndarray) -> np.ndarray:
    return ndtr((keys >> _DRUG_BITS + _OUTCOME_BITS) * _STEP - _LARGEST_SCORE)
