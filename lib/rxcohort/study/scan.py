"""Ranks the scanned diagnosis groups as signals, with the false-discovery rate controlled."""

import numpy as np
import pandas as pd
import scipy
from scipy.special import ndtri

from rxcohort.stats.calibration import Null
from rxcohort.study.calibration import fit_controls
from rxcohort.study.chunks import Chunk, Cohort
from rxcohort.tables.study import ARMS

FALSE_DISCOVERY_RATE = 0.05
MIN_EVENTS = 10
#: A group is a likely reason for a drug if its earlier odds ratio is significantly beyond this.
REASON_ODDS_RATIO = 1.25


def earlier_imbalance(cohort: Cohort, outcome_count: int) -> pd.DataFrame:
    """For each outcome, the `log_odds_ratio` and its `error` of having had it by the index date, before matching."""
    first_day = cohort.first_day

    def tally(chunk: Chunk) -> pd.DataFrame:
        is_earlier, counts = chunk.onsets < first_day, pd.DataFrame({"outcome": range(outcome_count)})
        for name, in_arm in zip(ARMS, (~chunk.treated, chunk.treated), strict=True):
            counts[f"{name}_had"] = (
                np.bincount(chunk.outcomes[is_earlier & in_arm[chunk.owners]], None, outcome_count) * 1.0
            )
            counts[f"{name}_had_not"] = in_arm.sum() - counts[f"{name}_had"]
        return counts

    columns = [f"{name}_{state}" for name in ARMS for state in ("had", "had_not")]
    cells = cohort.total(tally, ["outcome"], columns)[columns] + 0.5
    return pd.DataFrame({"log_odds_ratio": np.log(cells) @ [-1, 1, 1, -1], "error": np.sqrt((1 / cells).sum(axis=1))})


def rank_signals(estimates: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    """The rows of `scan`, from the `effects` of one method and follow-up and, row for row, the `earlier_imbalance`.

    Each ratio is tested against the null of the negative controls. With too few of them the groups stand in, since
    most are unaffected. A drug's own reasons, if uncoded at the start, surface later as outcomes. So a group is flagged
    where the arms differed the same way before the index date, but it keeps its rank: it may be a harm as well.
    """
    earlier = earlier.set_axis(estimates.index)
    has_time = (estimates["target_days"] > 0) & (estimates["comparator_days"] > 0)
    tested = estimates[has_time & (estimates["target_events"] + estimates["comparator_events"] >= MIN_EVENTS)]
    log_ratio, error = _test_statistics(tested)
    is_group = tested["role"] == "scan"
    controls, groups = (estimates[estimates["role"] == role] for role in ("negative_control", "scan"))
    null = fit_controls(controls) or fit_controls(groups) or Null(0, 0)
    log_ratio, error = log_ratio[is_group], error[is_group]
    p_values, excess = null.p_value(log_ratio, error), log_ratio - null.mean
    # The first key settles p-values that have all rounded to zero.
    ranked = excess.index[np.lexsort([-excess.abs() / error, p_values, excess <= 0])]
    least_before = np.sign(excess) * earlier["log_odds_ratio"] - ndtri(0.975) * earlier["error"]
    return estimates.assign(
        earlier_odds_ratio=np.exp(earlier["log_odds_ratio"]),
        likely_reason=least_before > np.log(REASON_ODDS_RATIO),
        rank=pd.Series(range(1, len(ranked) + 1), ranked),
        q=pd.Series(scipy.stats.false_discovery_control(p_values) if len(ranked) else [], excess.index, float),
        signal=lambda rows: rows["q"] <= FALSE_DISCOVERY_RATE,
    ).query("role == 'scan'")


def _test_statistics(groups: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """The log ratio of each group, and its standard error.

    All events in one arm is no hazard ratio, but may be the strongest signal. It gets the rate ratio with half an
    event added to each arm, and the error at which that has the binomial p-value, all by weighted counts.
    """
    targets, comparators = groups["target_count"], groups["comparator_count"]
    time_ratio = groups["target_time"] / groups["comparator_time"]
    log_rate_ratio = np.log((targets + 0.5) / (comparators + 0.5) / time_ratio)
    share = time_ratio / (1 + time_ratio)
    tail = (share**targets * (1 - share) ** comparators).clip(1e-300, 0.49)
    error = (np.abs(log_rate_ratio) / -ndtri(tail)).clip(1 / np.sqrt(targets + comparators))
    return np.log(groups["hazard_ratio"]).fillna(log_rate_ratio), groups["standard_error"].fillna(error)
