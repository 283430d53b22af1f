"""Joins a drug's comparisons and its self-controlled estimates into one test for each outcome, and ranks the tests."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy
from scipy.special import ndtr, ndtri

from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.errors import UserError
from rxcohort.screen.planning import NO_COMPARATOR, first_that_holds
from rxcohort.screen.within_person import PRECISE
from rxcohort.stats.shares import count_errors
from rxcohort.study.scan import FALSE_DISCOVERY_RATE

REASON, EARLY_SYMPTOM, NO_SOUND_COMPARATOR = "reason_for_the_drug", "early_symptom", "no_comparator"
COMPANION = "companion"
COMPARATOR_EFFECT, COHORT_ONLY, SELF_CONTROLLED_ONLY = "comparator_effect", "cohort_only", "self_controlled_only"
#: The driver holds 16 bytes for each, and Spark sends that to each executor.
MOST_TESTS = 30_000_000
#: The z-scores of an excess, and of a clear one.
_Z, _CLEAR = ndtri(0.975), 3.0
#: A pair's score is at most this far above that of its weaker design, and a pair with a label scores at most this.
_AGREEMENT, _LABELLED = 0.75, 2.5
#: The SD of true log ratios, towards which scores shrink. Most huge ratios of a few events are chance.
_USUAL_EFFECT = 0.5
#: Without a comparator, a score loses this much, and is at most this.
_ALONE, _MOST_ALONE = 1.0, 3.5
#: A sort key holds a score in steps of this size, and below it the drug, the outcome, and whether it has a label.
_STEP, _LARGEST_SCORE, _DRUG_BITS, _OUTCOME_BITS = 1e-6, 100, 15, 18


def weigh_evidence(parts: pd.DataFrame) -> pd.DataFrame:
    """From one drug's estimates in `screen_parts`: a row for each outcome, with its `label` and its z-`score`.

    The two designs share the events on the drug, and differ in what they expect without it. The score pools them, but
    a harm must show in each.
    """
    is_own = parts["comparator_id"] == NO_COMPARATOR
    rows, own = pool_comparators(parts[~is_own]), parts[is_own].set_index("outcome_id")
    rows = rows.reindex(own.index).assign(drug_id=own["drug_id"], comparators=0) if (is_alone := rows.empty) else rows
    own = own.reindex(rows.index)
    cohort, within = np.log(rows["hazard_ratio"]), own["log_ratio"] - own["bias"]
    error = np.hypot(own["standard_error"], own["bias_error"])
    cohort_z, within_z = cohort / rows["error"], (within / error).fillna(0)
    shared = np.minimum(rows["target_variance"], 0.9 * own["standard_error"] ** 2)
    ours, theirs = rows["error"] ** 2 - shared, error**2 - shared
    variance = shared + ours * theirs / (ours + theirs)
    both = _shrunk((cohort * theirs + within * ours) / (ours + theirs), variance)
    score = np.minimum(both, np.minimum(cohort_z, within_z) + _AGREEMENT).fillna(np.minimum(cohort_z, 0))
    # A comparator with too few events tells no more than none does.
    by_itself = _capped(_shrunk(within, error**2) - _ALONE, _MOST_ALONE)
    is_alone |= (
        (cohort_z < _Z)
        & (rows["error"] > PRECISE)
        & (np.log(rows["ci_high"]) > within)
        & (by_itself > np.maximum(score, _Z))
    )
    score, has_excess = score.mask(is_alone, by_itself), np.fmax(cohort_z, within_z) > _Z
    # The self-controlled ratio over the hazard ratio is what starting a comparator does to the outcome.
    follows_comparators = (within - cohort - np.log(2)) / np.sqrt(ours + theirs) > _Z

    def is_raised(part: str, share: float) -> pd.Series:
        """Clearly, and by a share of the log ratio on the drug: among many people, any trifle is clear."""
        return (own[part] / own[f"{part}_error"] > _CLEAR) & (own[part] > share * within)

    def is_confined_to(part: str, other: str) -> pd.Series:
        lead = (own[part] - own[other]) / np.hypot(own[f"{part}_error"], own[f"{other}_error"])
        return (lead > _CLEAR) & (own[other] < own[part] / 3)

    is_timed_by_start = is_confined_to("early", "late") | follows_comparators & ~is_raised("late", 2 / 3)
    label = first_that_holds(
        {
            REASON: has_excess & is_raised("run_up", 1 / 2),
            EARLY_SYMPTOM: has_excess & (is_timed_by_start | is_raised("waning", 1 / 3)),
            COMPANION: has_excess & is_confined_to("together", "alone"),
            NO_SOUND_COMPARATOR: is_alone,
            COMPARATOR_EFFECT: (cohort_z > _Z) & (rows["ratio_of_others"] < 1),
            COHORT_ONLY: (cohort_z > _Z) & (within_z < 1) & (within + _Z * error < cohort),
            SELF_CONTROLLED_ONLY: (within_z > _Z) & (cohort_z < 1) & (np.log(rows["ci_high"]) < within),
        }
    )
    limits = (np.exp(within + side * _Z * error) for side in (0, -1, 1))
    return rows.assign(
        **dict(zip(["self_controlled_ratio", "self_controlled_low", "self_controlled_high"], limits, strict=True)),
        label=label,
        score=score.mask(pd.notna(label) & (label != NO_SOUND_COMPARATOR), _capped(score, _LABELLED)),
    ).reset_index()


def _capped(scores: pd.Series, limit: float) -> pd.Series:
    """Those above the limit keep their order, just above it."""
    return np.minimum(scores, limit + (scores - limit) / 1000)


def _shrunk(log_ratios: pd.Series, variances: pd.Series) -> pd.Series:
    """The posterior mean over the posterior SD."""
    return log_ratios / np.sqrt(variances * (1 + variances / _USUAL_EFFECT**2))


def pool_comparators(estimates: pd.DataFrame) -> pd.DataFrame:
    """By outcome: the calibrated ratio over all comparators, as Mantel and Haenszel would pool them, and its `error`.

    The comparisons share the drug's own events, which count once, and their systematic errors are taken to be alike.
    `ratio_of_others` is without the comparator against which the drug looks worst.
    """
    rows = estimates.assign(log_ratio=estimates["log_ratio"] - estimates["bias"])
    rows = rows.assign(weight=rows["comparator_count"] * np.exp(rows["log_ratio"]))
    rows = rows.sort_values(["log_ratio", "comparator_id"], ascending=False)
    others = _pool(rows[rows.duplicated("outcome_id")])["hazard_ratio"]
    leading = rows.sort_values("weight", ascending=False, kind="stable").drop_duplicates("outcome_id")
    leading = leading.set_index("outcome_id")[["drug_id", "comparator_id", "target_events", "comparator_events"]]
    return _pool(rows).assign(ratio_of_others=others).join(leading)


def _pool(rows: pd.DataFrame) -> pd.DataFrame:
    by_outcome = rows.assign(bias_error=rows["bias_error"] * rows["weight"]).groupby("outcome_id")
    sums, ours = by_outcome[["weight", "comparator_count", "bias_error"]].sum(), by_outcome["target_count"].max()
    theirs, bias_error = sums["comparator_count"], sums["bias_error"] / sums["weight"]
    log_ratio, margin = np.log(sums["weight"] / theirs), _Z * np.sqrt(1 / ours + 1 / theirs + bias_error**2)
    error = count_errors(log_ratio, ours, theirs)
    return pd.DataFrame(
        {
            "hazard_ratio": np.exp(log_ratio),
            "ci_low": np.exp(log_ratio - margin),
            "ci_high": np.exp(log_ratio + margin),
            "error": np.hypot(error, bias_error),
            "target_variance": error**2 * theirs / (ours + theirs),
            "comparators": by_outcome.size(),
        }
    )


def ranking(tests: Rows) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """A function that gives any of the `tests` their `rank`, `p`, `q` and `signal` within them all."""

    def keys_of(batch: pa.RecordBatch) -> Columns:
        return {"key": _sort_keys(batch.to_pandas()), "tests": np.ones(len(batch), int)}

    counted = tests.select("score", "drug_id", "outcome_id", "label").map(keys_of, {"key": "bigint", "tests": "bigint"})
    keys = counted.sum_by("key", limit=MOST_TESTS + 1)["key"].to_numpy()
    if len(keys) > MOST_TESTS:
        raise UserError(f"screen: over {MOST_TESTS:,} pairs have enough events. Choose fewer drugs or outcomes.")
    q_values = np.append(scipy.stats.false_discovery_control(_p_values(keys)) if len(keys) else [], 1)

    def rank(rows: pd.DataFrame) -> pd.DataFrame:
        places = np.searchsorted(keys, own := _sort_keys(rows))
        q = q_values[places]
        return rows.assign(rank=places + 1, p=_p_values(own), q=q, signal=q <= FALSE_DISCOVERY_RATE)

    return rank


def _sort_keys(tests: pd.DataFrame) -> np.ndarray:
    steps = np.round((_LARGEST_SCORE - tests["score"].clip(-_LARGEST_SCORE, _LARGEST_SCORE)) / _STEP)
    steps, drugs, outcomes = (each.to_numpy(np.int64) for each in (steps, tests["drug_id"], tests["outcome_id"]))
    return ((steps << _DRUG_BITS | drugs) << _OUTCOME_BITS | outcomes) << 1 | tests["label"].notna().to_numpy()


def _p_values(keys: np.ndarray) -> np.ndarray:
    return np.where(keys & 1, 1, ndtr((keys >> _DRUG_BITS + _OUTCOME_BITS + 1) * _STEP - _LARGEST_SCORE))
