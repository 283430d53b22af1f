"""Matches the people of each bin by every method, and gives each their set and weight."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy.special import expit

from rxcohort.claims.timelines import list_values, person_hash
from rxcohort.cohorts.batches import values
from rxcohort.settings.study import StudySettings
from rxcohort.stats.matching import Caliper, greedy_match, whiten, whitener
from rxcohort.study.bins import CELL, CHUNK_PEOPLE
from rxcohort.tables.study import MATCHING_METHODS, SCORES

# What the primary method's distance is made of, relative to the spread of the whitened choice vectors: the spread
# of the whitened summary vectors, and a difference of one caliper. Without the last, the nearest comparator tends to
# lie at the side of the caliper where comparators are commoner.
SUMMARY_WEIGHT, CALIPER_WEIGHT = 0.5, 0.5
VECTORS = ("vector", "choice_vector")
_LEAST_CALIPER = 1e-9


@dataclass(frozen=True)
class Metric:
    """What makes two people close, for the whole cohort."""

    whitenings: list[np.ndarray]
    """For each of `VECTORS`; they give it a total variance of 1."""
    caliper: float
    ratio: int


def fit_metric(sample: pa.RecordBatch, settings: StudySettings) -> Metric:
    """From a sample of `profiles`."""
    spread = np.sqrt(np.cov(values(sample, "logit"), aweights=1 / values(sample, "sampled"), ddof=0))
    whitenings = [whitener(_pooled_covariance(sample, name)) for name in VECTORS]
    caliper = max(settings.caliper * float(spread), _LEAST_CALIPER)
    return Metric([matrix / np.sqrt(matrix.shape[1]) for matrix in whitenings], caliper, settings.ratio)


def match_block(block: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    """Add the set and weight columns of `scores` to the `profiles` of one bin, whose `draw` orders and breaks ties."""
    block = block.sort_values("draw", ignore_index=True)
    treated, logits = block["treated"].to_numpy(), block["logit"].to_numpy()
    targets, controls = np.flatnonzero(treated), np.flatnonzero(~treated)
    summaries, choices = (
        whiten(np.concatenate(block[name].to_numpy()).reshape(len(block), -1), whitening)
        for name, whitening in zip(VECTORS, metric.whitenings, strict=True)
    )
    scaled_logits = (logits - logits[0]) * CALIPER_WEIGHT / metric.caliper
    blend = np.column_stack([choices, SUMMARY_WEIGHT * summaries, scaled_logits])

    def match(points: np.ndarray, order: np.ndarray, has_caliper: bool = True, **how: Any) -> np.ndarray:
        caliper = Caliper(logits[order], logits[controls], metric.caliper) if has_caliper else None
        rows, columns = greedy_match(points[order], points[controls], caliper=caliper, **how)
        return np.array([order[rows], controls[columns]])

    # Where comparators are too few, the targets most like one of them choose first.
    seekers, nearest = match(blend, targets, replace=True)
    closest_first = seekers[np.argsort(np.square(blend[seekers] - blend[nearest]).sum(axis=1), kind="stable")]
    pairs = {
        "propensity": match(logits[:, None], targets, ratio=metric.ratio),
        "embedding": match(summaries, targets, has_caliper=False, ratio=metric.ratio),
        "embedding_caliper": match(blend, closest_first, ratio=metric.ratio),
    }
    columns = {"propensity": expit(logits), "overlap_weight": expit(np.where(treated, -logits, logits))}
    for method, (pair_targets, pair_controls) in pairs.items():
        leaders, weights = np.arange(len(block)), np.zeros(len(block))
        leaders[pair_controls] = pair_targets
        weights[pair_targets] = 1
        weights[pair_controls] = 1 / np.bincount(pair_targets)[pair_targets]
        columns |= {f"{method}_set": block["person_id"].to_numpy()[leaders], f"{method}_weight": weights}
    return pd.concat([block, pd.DataFrame(columns)], axis=1)


def match_bins(profiles: DataFrame, bins: pd.DataFrame, metric: Metric, study: str, seed: int) -> DataFrame:
    """The rows of `scores`. `bins` comes from `lay_out_bins`."""
    block = F.pmod(person_hash(seed, "block"), F.col("blocks"))
    position = F.col("before") + block * F.col("people") / F.col("blocks")
    placed = profiles.join(F.broadcast(profiles.sparkSession.createDataFrame(bins)), list(CELL), "inner").select(
        *("person_id", "treated", "logit", *VECTORS, "bin"),
        F.lit(study).alias("study"),
        person_hash(seed, "match").alias("draw"),
        block.alias("block"),
        F.floor(position / CHUNK_PEOPLE).cast("int").alias("chunk"),
    )
    schema = SCORES.schema(dict(profiles.dtypes)["person_id"])
    return placed.groupBy("bin", "block").applyInPandas(lambda rows: match_block(rows, metric)[SCORES.names], schema)


def pairs_of(scores: DataFrame) -> DataFrame:
    """The rows of `pairs`."""
    by_method = [
        F.struct(F.lit(m).alias("method"), F.col(f"{m}_set").alias("target_id"), F.col(f"{m}_weight").alias("weight"))
        for m in MATCHING_METHODS
    ]
    comparators = scores.where(~F.col("treated"))
    sets = comparators.select("study", F.col("person_id").alias("comparator_id"), F.inline(F.array(*by_method)))
    return sets.where(F.col("weight") > 0).drop("weight")


def count_matched(scores: DataFrame) -> pd.DataFrame:
    """For each method, the people of each arm and how many of them it matched."""
    counts = [F.count_if(F.col(f"{method}_weight") > 0).alias(method) for method in MATCHING_METHODS]
    arms = scores.groupBy("treated").agg(F.count("*").alias("all"), *counts).toPandas().set_index("treated")
    table = pd.DataFrame({"method": MATCHING_METHODS})
    for arm, treated in ("targets", True), ("comparators", False):
        table[arm], table[f"matched_{arm}"] = arms["all"][treated], arms.loc[treated, table["method"]].to_numpy()
    return table.assign(share_of_targets=table["matched_targets"] / table["targets"])


def _pooled_covariance(sample: pa.RecordBatch, column: str) -> np.ndarray:
    """Within arms, among those with a usable history."""
    treated, weights = values(sample, "treated"), 1 / values(sample, "sampled")
    vectors = list_values(sample[column]).reshape(len(sample), -1).astype(np.float64)
    covariance = np.zeros((vectors.shape[1], vectors.shape[1]))
    for arm in treated, ~treated:
        if (rows := arm & values(sample, "has_vector")).any():
            # Taking off one of the vectors first leaves exact zeros where everybody is alike.
            covariance += np.cov(vectors[rows] - vectors[rows][0], rowvar=False, ddof=0) * weights[rows].sum()
    return covariance / weights.sum()
