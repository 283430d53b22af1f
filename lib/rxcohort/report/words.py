"""How the report spells names and numbers."""

import math
import textwrap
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
    "rare_codes": "Rare codes",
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
END_REASONS = {
    "outcome": "The outcome",
    "death": "Death",
    "data_through": "The end of the data",
    "end_of_coverage": "The end of coverage",
    "risk_window": "The end of the risk window",
    "switch": "A switch of drug",
    "stopped": "The end of treatment",
    "censor": "A censoring event",
}
STATUSES = {"signal": "Signal", "continue": "Continue", "ended": "Ended without a signal"}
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
    return HIDDEN if pd.isna(value) else f"{value:,.10g}".replace("-", "\N{MINUS SIGN}").replace("inf", "∞")


def percent(share: Any, decimals: int = 1) -> str:
    return HIDDEN if pd.isna(share) else f"{share:.{decimals}%}"


def rate(value: float) -> str:
    """A rate, or a risk per 1,000, with at most three significant digits."""
    return exactly(float(f"{value:.3g}"))


def in_units(value: float, unit: float, is_share: bool = False) -> str:
    """A share or a mean that is rounded to `unit`, with as many decimals as that has."""
    if pd.isna(unit) or (is_share and unit >= 1):
        return HIDDEN
    scale, sign = (100, "%") if is_share else (1, "")
    decimals = max(-math.floor(math.log10(scale * unit) + 1e-9), 0)
    if pd.isna(value):
        return f"<{scale * unit:.{decimals}f}{sign}"
    if is_share and value == 1:
        return f">{scale * (1 - unit):.{decimals}f}{sign}"
    return f"{scale * value:.{decimals}f}{sign}".replace("-", "\N{MINUS SIGN}")


def smd(value: float, unit: float) -> str:
    """A standardised difference. One that is rounded to more than its last digit says so."""
    if pd.isna(value) or math.isinf(value):
        return exactly(value)
    return number(value, 2) if unit <= 0.01 else f"≈{exactly(value)}"


def smd_range(size: float, unit: float) -> str:
    """An absolute standardised difference. One that is rounded coarsely is a range, or a large one could read as 0."""
    if unit <= 0.01 or math.isinf(size):
        return exactly(size)
    return f"{exactly(max(size - unit / 2, 0))} to {exactly(size + unit / 2)}"


def ratio(value: float) -> str:
    return number(value, 4 if value < 0.005 else 2)


def interval(row: Any, prefix: str = "", name: str = "hazard_ratio") -> str:
    """The ratio and limits of a shown row; the calibrated ones, if that is the prefix."""
    value, low, high = (getattr(row, prefix + each) for each in (name, "ci_low", "ci_high"))
    if getattr(row, "withheld", False):
        return "" if prefix else "withheld"
    if pd.isna(value):
        return "" if prefix else "not estimable"
    if row.few:
        return f"≈{exactly(value)} (CI {getattr(row, f'{prefix}side')}{HIDDEN})"
    return f"{ratio(value)} ({ratio(low)} to {ratio(high)})"


def preferred(row: Any, name: str = "hazard_ratio") -> str:
    """The prefix of the one ratio that an estimate is judged by: the calibrated one, if there is one."""
    return "calibrated_" * bool(pd.notna(getattr(row, f"calibrated_{name}")))


def of_arm(row: Any, name: str, scale: int = 1) -> str:
    """An arm's rate or risk with its limits. One under its unit is a gap."""
    value, low, high, unit = (scale * getattr(row, name + end) for end in ("", "_low", "_high", "_unit"))
    if pd.isna(unit):
        return "not estimable"
    return f"<{rate(unit)}" if pd.isna(value) else with_limits(value, low, high)


def with_limits(value: float, low: float, high: float) -> str:
    if pd.isna(value):
        return "not estimable"
    return rate(value) + f" ({rate(low)} to {rate(high)})" * bool(pd.notna(low))


def covariate(row: Any) -> str:
    """The name of a row of the balance or Table 1."""
    window = getattr(row, "window", "")
    return f"{row.covariate}{f' ({row.code})' * bool(row.code)}{f', {window}' * bool(window)}{' *' * row.excluded}"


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


def wrapped(text: object, width: int, lines: int = 2) -> str:
    """A label for a figure. A long one loses its middle, since codes with like names differ at their ends."""
    line, room = " ".join(str(text).split()), width * lines
    while len(parts := textwrap.wrap(_without_middle(line, room), width)) > lines:
        room -= 1
    return "\n".join(parts)


def _without_middle(line: str, length: int) -> str:
    if len(line) <= length:
        return line
    head, tail = line[: length - length // 3 - 1], line[-(length // 3) :]
    # Whole words, where there are several.
    return f"{head.rpartition(' ')[0] or head}… {tail.partition(' ')[2] or tail[1:]}"


def shorten(text: object, length: int = 34) -> str:
    line = " ".join(str(text).split())
    return line if len(line) <= length else line[: length - 1].rstrip() + "…"
