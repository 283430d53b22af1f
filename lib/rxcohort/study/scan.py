"""Ranks the scanned diagnosis groups as signals, with the false-discovery rate controlled."""

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import binom, false_discovery_control

from rxcohort.stats.calibration import Null, fit_null
from rxcohort.study.effects import MIN_NEGATIVE_CONTROLS, calibrate

FALSE_DISCOVERY_RATE = 0.05
MIN_EVENTS = 10


def rank_signals(groups: pd.DataFrame, nulls: dict[tuple[str, str], Null], way: tuple[str, str]) -> pd.DataFrame:
    """The rows of `scan`, from the `effects` of the groups.

    Without enough negative controls the groups stand in for them: most are unaffected, and the rest widen the null.
    """
    has_time = (groups["target_days"] > 0) & (groups["comparator_days"] > 0)
    tested = groups[has_time & (groups["target_events"] + groups["comparator_events"] >= MIN_EVENTS)]
    log_ratio, error = _test_statistics(tested)
    null = nulls.get(way)
    if null is None and len(tested) >= MIN_NEGATIVE_CONTROLS:
        null = fit_null(log_ratio, error)
    table = calibrate(groups, {way: null} if null else {})

    null = null or Null(0, 0)
    tests = pd.DataFrame({"lowered": log_ratio < null.mean, "p": null.p_value(log_ratio, error)}, tested.index)
    tests["size"] = -np.abs(log_ratio - null.mean) / error  # settles p-values that have all rounded to zero
    ranked = tests.sort_values(["lowered", "p", "size"], kind="stable").index
    table["rank"] = pd.Series(range(1, len(ranked) + 1), ranked)
    table["q"] = pd.Series(false_discovery_control(tests["p"]) if len(tests) else [], tests.index, float)
    return table.assign(signal=table["q"] <= FALSE_DISCOVERY_RATE)


def _test_statistics(groups: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Log ratios and their errors.

    All events in one arm is no hazard ratio, but may be the strongest signal. It gets the rate ratio with half an
    event added to each arm, and the error at which that has the exact binomial p-value.
    """
    targets, comparators = groups["target_events"], groups["comparator_events"]
    time_ratio = groups["target_days"] / groups["comparator_days"]
    log_rate_ratio = np.log((targets + 0.5) / (comparators + 0.5) / time_ratio)
    split = binom(targets + comparators, time_ratio / (1 + time_ratio))
    tail = np.minimum(split.cdf(targets), split.sf(targets - 1)).clip(1e-300, 0.49)
    error = (np.abs(log_rate_ratio) / -ndtri(tail)).clip(1 / np.sqrt(targets + comparators))
    return np.log(groups["hazard_ratio"]).fillna(log_rate_ratio), groups["standard_error"].fillna(error)
