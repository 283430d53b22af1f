"""Judges each estimate by things that do not reveal it."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from rxcohort.cohorts.batches import values
from rxcohort.cohorts.propensity import equipoise_range
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.stats.rates import minimum_detectable_ratio
from rxcohort.study.calibration import NULL_KEY, Nulls

MIN_EQUIPOISE = 0.2
MAX_DETECTABLE_RATIO = 4
#: Systematic error fails if it is clearly above the first. It passes if it is clearly under the first, and not clearly
#: above the second: the outcome of interest is often confounded more than the controls are.
MAX_SYSTEMATIC_ERROR, SLIGHT_SYSTEMATIC_ERROR = 0.25, 0.05
#: Rare codes fail if the bias that they leave in the log ratio is above this, and so many standard errors from zero.
MAX_RARE_CODE_BIAS, RARE_CODE_ERRORS = 0.05, 3
#: How the name of a negative control begins if a program proposed it, and no clinician has vetted it.
UNVETTED = "unvetted: "
_WORST_FIRST = ["fail", "not_evaluated", "pass"]


def share_in_equipoise(profiles: Rows, arm_sizes: tuple[int, int]) -> float:
    """The share of both arms together, before matching, whose propensity score allows either drug."""
    low, high = equipoise_range(arm_sizes[1] / sum(arm_sizes))

    def tally(batch: pa.RecordBatch) -> Columns:
        scores = expit(values(batch, "logit"))
        return {"is_within": [False, True], "people": np.bincount((low <= scores) & (scores <= high), minlength=2)}

    counts = profiles.select("logit").map(tally, {"is_within": "boolean", "people": "bigint"}).sum_by("is_within")
    return counts["people"].iloc[-1] / sum(arm_sizes)


def diagnose(estimates: pd.DataFrame, balance: pd.DataFrame, equipoise: float, nulls: Nulls) -> pd.DataFrame:
    """The rows of `diagnostics`, each under the index of its estimate. `balance` has the rows of `balance_checks`.

    An estimate without a balance check of its own takes its stratum's, or else the first of its method.
    """
    keys = ["method", "outcome", "by", "stratum"]
    own = dict(zip(balance[keys].fillna("").itertuples(index=False, name=None), balance.index, strict=True))
    shared = {(method, by, stratum): row for (method, _, by, stratum), row in reversed(own.items())}
    wanted = estimates[keys].fillna("").itertuples(index=False, name=None)
    balance = balance.loc[[own.get(key, shared.get((key[0], *key[2:]))) for key in wanted]].set_axis(estimates.index)

    target_share = estimates["target_people"] / (estimates["target_people"] + estimates["comparator_people"])
    events = estimates["target_events"] + estimates["comparator_events"]
    detectable = minimum_detectable_ratio(events, target_share.fillna(0))
    errors = {key: (null.expected_absolute_error, *null.error_limits) for key, null in nulls.items()}
    error, low, high = np.array(
        [errors.get(key, [np.nan] * 3) for key in zip(*(estimates[n] for n in NULL_KEY), strict=True)]
    ).T
    is_slight = (high < MAX_SYSTEMATIC_ERROR) & (low < SLIGHT_SYSTEMATIC_ERROR) & (not unvetted(estimates["outcome"]))
    checks = {
        "equipoise": (equipoise, _verdict(equipoise >= MIN_EQUIPOISE, equipoise < MIN_EQUIPOISE)),
        # Few events are no sign of bias. They only leave the interval without the numbers that it rests on.
        "minimum_detectable_ratio": (detectable, _verdict(detectable < MAX_DETECTABLE_RATIO, False)),
        "systematic_error": (error, _verdict(is_slight, low >= MAX_SYSTEMATIC_ERROR)),
    }
    named = estimates[["method", "follow_up", "outcome"]]
    others = (named.assign(diagnostic=name, value=value, verdict=v) for name, (value, v) in checks.items())
    rare = balance[(balance["outcome"] == named["outcome"]) & balance["rare_code_bias"].notna()]
    is_biased = rare["rare_code_bias"].abs() > (RARE_CODE_ERRORS * rare["rare_code_error"]).clip(MAX_RARE_CODE_BIAS)
    return pd.concat(
        [
            named.assign(diagnostic="balance", **balance[["value", "detail", "verdict"]]),
            *others,
            named.loc[rare.index].assign(
                diagnostic="rare_codes", value=rare["rare_code_bias"], verdict=_verdict(~is_biased, is_biased)
            ),
        ]
    )


def unvetted(names: Iterable[str]) -> list[str]:
    """The negative controls that are still proposals. They can show bias, but cannot rule it out."""
    return [name for name in names if name.startswith(UNVETTED)]


def worst_verdicts(diagnostics: pd.DataFrame) -> pd.Series:
    """The worst verdict among each estimate's diagnostics."""
    return diagnostics["verdict"].map(_WORST_FIRST.index).groupby(level=0).min().map(_WORST_FIRST.__getitem__)


def _verdict(passes: np.ndarray | bool, fails: np.ndarray | bool) -> np.ndarray:
    return np.where(fails, "fail", np.where(passes, "pass", "not_evaluated"))
