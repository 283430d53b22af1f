"""How the report spells names and numbers."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

HIDDEN = "†"
METHODS = {
    "crude": "Crude",
    "propensity": "Propensity match",
    "embedding": "Embedding match",
    "embedding_caliper": "Embedding match in a caliper",
    "overlap": "Overlap weights",
    "att": "Weights for the treated",
    "ate": "Weights for everybody",
    "stratified": "Strata of the score",
}
FOLLOW_UPS = {"as_treated": "As treated", "intention_to_treat": "Intention to treat"}
DIAGNOSTICS = {
    "balance": "Balance",
    "equipoise": "Equipoise",
    "minimum_detectable_ratio": "Minimum detectable ratio",
    "systematic_error": "Systematic error",
}
VERDICTS = {"pass": "pass", "fail": "fail", "not_evaluated": "not judged"}
#: The reasons for a case series' verdict.
CASE_SERIES_REASONS = {
    "pre_exposure": "events change the chance of starting",
    "end_of_observation": "events end observation",
    "rare_outcome": "the outcome is not rare",
    "time_trend": "the rate has a trend that the model misses",
    "includes_death": "the outcome includes death",
    "few_events": "few events",
    "not_estimable": "not estimable",
}
SCORES = {
    "best": "Embeddings blended with counts",
    "embedding": "Cosine of two indication vectors",
    "embedding_new_drug": "Cosine with the new-drug vector",
    "rrr": "Relative reporting ratio",
    "gps": "Gamma-Poisson Shrinker",
}


def number(value: Any, decimals: int = 0) -> str:
    return HIDDEN if pd.isna(value) else f"{value:,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def exactly(value: Any) -> str:
    """A value that is already rounded, with no more digits than it has."""
    return HIDDEN if pd.isna(value) else f"{value:,g}".replace("-", "\N{MINUS SIGN}")


def percent(share: Any, decimals: int = 1) -> str:
    return HIDDEN if pd.isna(share) else f"{share:.{decimals}%}"


def rate(value: float) -> str:
    return exactly(value) if 0 < abs(value) < 1 else number(value, 1)


def ratio(value: float) -> str:
    return number(value, 4 if value < 0.005 else 2)


def interval(row: Any, prefix: str = "", name: str = "hazard_ratio") -> str:
    """The ratio and limits of a shareable row; the calibrated ones, if that is the prefix."""
    value, low, high = (getattr(row, prefix + each) for each in (name, "ci_low", "ci_high"))
    if getattr(row, "withheld", False):
        return "" if prefix else "withheld"
    if pd.isna(value):
        return "" if prefix else "not estimable"
    return f"{ratio(value)} ({HIDDEN})" if row.few else f"{ratio(value)} ({ratio(low)} to {ratio(high)})"


def per_thousand(value: float, low: float, high: float) -> str:
    """A risk, or a difference of risks, with its limits if it has any."""
    if pd.isna(value):
        return "not estimable"
    return rate(1000 * value) + f" ({rate(1000 * low)} to {rate(1000 * high)})" * bool(pd.notna(low))


def stratum(row: Any) -> str:
    """The name of a row of `stratum_estimates`."""
    if row.stratum in ("with", "without"):
        return f"{row.stratum.capitalize()} {row.by}"
    if row.by == "sex":
        return {"F": "Female", "M": "Male"}[row.stratum]
    return f"Aged {row.stratum}" if row.by == "age" else f"{row.by}, cluster {row.stratum}"


def period(row: Any) -> str:
    """The name of a row of `period_estimates`."""
    return f"From day {row.first_day:,}" if pd.isna(row.last_day) else f"Days {row.first_day:,} to {row.last_day:,}"


def case_series_reasons(reason: str) -> str:
    return "; ".join(CASE_SERIES_REASONS[each] for each in reason.split(", ") if each)


def listed(items: Sequence[str], joiner: str = "and") -> str:
    return f"{', '.join(items[:-1])} {joiner} {items[-1]}" if len(items) > 1 else "".join(items)


def shorten(text: object, length: int = 34) -> str:
    line = " ".join(str(text).split())
    return line if len(line) <= length else line[: length - 1].rstrip() + "…"
