"""Ranks the scanned diagnosis groups as signals, with the false-discovery rate controlled."""

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import binom, false_discovery_control

from rxcohort.stats.calibration import Null, fit_null
from rxcohort.study.analyses import SumOverChunks, first_outcomes
from rxcohort.study.effects import MIN_NEGATIVE_CONTROLS, WAY, calibrate
from rxcohort.tables.study import ARMS

FALSE_DISCOVERY_RATE = 0.05
MIN_EVENTS = 10


def earlier_imbalance(sum_over_chunks: SumOverChunks, outcome_count: int) -> pd.DataFrame:
    """For each outcome, the `log_odds_ratio` and its `error` of having had it by the index date, before matching."""

    def tally(chunk: pd.DataFrame) -> pd.DataFrame:
        owners, outcomes, onsets = first_outcomes(chunk)
        treated, counts = chunk["treated"].to_numpy(), {"outcome": np.arange(outcome_count)}
        for name, in_arm in zip(ARMS, (~treated, treated), strict=True):
            counts[f"{name}_had"] = np.bincount(outcomes[(onsets <= 0) & in_arm[owners]], minlength=outcome_count) * 1.0
            counts[f"{name}_had_not"] = in_arm.sum() - counts[f"{name}_had"]
        return pd.DataFrame(counts)

    columns = [f"{name}_{state}" for name in ARMS for state in ("had", "had_not")]
    cells = sum_over_chunks(tally, ["outcome"], columns)[columns] + 0.5
    return pd.DataFrame({"log_odds_ratio": np.log(cells) @ [-1, 1, 1, -1], "error": np.sqrt((1 / cells).sum(axis=1))})


def rank_signals(groups: pd.DataFrame, earlier: pd.DataFrame, null: Null | None) -> pd.DataFrame:
    """The rows of `scan`, from the groups' `effects` and, row for row, their `earlier_imbalance`.

    Without a `null` from negative controls the groups stand in for them: most are unaffected, and the rest widen it.
    """
    earlier = earlier.set_axis(groups.index)
    has_time = (groups["target_days"] > 0) & (groups["comparator_days"] > 0)
    tested = groups[has_time & (groups["target_events"] + groups["comparator_events"] >= MIN_EVENTS)]
    log_ratio, error = _test_statistics(tested)
    if null is None and len(tested) >= MIN_NEGATIVE_CONTROLS:
        null = fit_null(log_ratio, error)
    table = calibrate(groups, {tuple(groups[WAY].iloc[0]): null} if null else {})
    null = null or Null(0, 0)

    # A drug's own reasons, if uncoded at the start, surface later as outcomes, and no negative control is confounded
    # as much. So a group is credited only with what goes beyond the clear part of its imbalance before the index date.
    direction, before = np.sign(log_ratio - null.mean), earlier.loc[tested.index]
    clear_imbalance = (direction * before["log_odds_ratio"] - before["error"]).clip(0)
    explained = (clear_imbalance - direction * null.mean).clip(0).where(clear_imbalance > 0, 0)
    excess = (np.abs(log_ratio - null.mean) - explained).clip(0)
    p_values = pd.Series(null.p_value(null.mean + direction * excess, error), tested.index)

    # The last key settles p-values that have all rounded to zero.
    ranked = tested.index[np.lexsort([-excess / error, p_values, direction < 0])]
    return table.assign(
        earlier_odds_ratio=np.exp(earlier["log_odds_ratio"]),
        rank=pd.Series(range(1, len(ranked) + 1), ranked),
        q=pd.Series(false_discovery_control(p_values) if len(tested) else [], tested.index, float),
        signal=lambda rows: rows["q"] <= FALSE_DISCOVERY_RATE,
    )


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
