"""Ranks the scanned diagnosis groups as signals, with the false-discovery rate controlled."""

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from rxcohort.stats.calibration import Null, fit_null
from rxcohort.study.effects import MIN_NEGATIVE_CONTROLS, calibrate

FALSE_DISCOVERY_RATE = 0.05
MIN_EVENTS = 10


def rank_signals(groups: pd.DataFrame, nulls: dict[tuple[str, str], Null], way: tuple[str, str]) -> pd.DataFrame:
    """The rows of `scan`, from the `effects` of the groups.

    Without enough negative controls the groups stand in for them: most are unaffected, and the others only widen the null.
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
    """Log ratios and errors. All events in one arm is no hazard ratio but a strong signal, so half an event is added."""
    targets, comparators = groups["target_events"] + 0.5, groups["comparator_events"] + 0.5
    rate_ratio = targets / groups["target_days"] / (comparators / groups["comparator_days"])
    error = groups["standard_error"].fillna(np.sqrt(1 / targets + 1 / comparators))
    return np.log(groups["hazard_ratio"].fillna(rate_ratio)), error
