"""Whether the cohort study and the case series tell the same story."""

import math
from typing import Literal, NamedTuple

#: Estimates agree only if they are precise enough to have shown a difference of this factor.
NOTICED_FACTOR = 2


class Estimate(NamedTuple):
    """A ratio of target to comparator, with its 95% limits. They are NaN if there is none."""

    ratio: float
    low: float
    high: float
    verdict: str


def agreement(cohort: Estimate, case_series: Estimate) -> Literal["agree", "disagree", "not_comparable"]:
    """Compare an as-treated hazard ratio with a row of `self_controlled_contrasts`: both calibrated, or neither.

    They disagree if they differ at the 5% level. The events that they share make this test cautious.
    """
    # A cohort's verdict is `not_evaluated` whenever it has no negative controls, which is no bar to comparing it.
    if cohort.verdict == "fail" or case_series.verdict != "pass":
        return "not_comparable"
    margin = math.hypot(*(math.log(each.high / each.low) / 2 for each in (cohort, case_series)))
    if abs(math.log(cohort.ratio / case_series.ratio)) > margin:
        return "disagree"
    return "agree" if margin <= math.log(NOTICED_FACTOR) else "not_comparable"
