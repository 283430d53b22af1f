"""The tables that hold a cohort study's results. What cannot be estimated is null."""

from rxcohort.tables.study import ARM, METHOD, STUDY
from rxcohort.tables.table import Column, Table
from rxcohort.tables.warehouse import IRREPLACEABLE

_ANALYSIS = (
    STUDY,
    METHOD,
    Column("follow_up", "string", "`as_treated` or `intention_to_treat`."),
    Column("outcome", "string", "The outcome's name."),
)
_KEY = tuple(column.name for column in _ANALYSIS)


def _with_interval(name: str, prefix: str, meaning: str) -> tuple[Column, ...]:
    return (
        Column(name, "double", meaning),
        Column(f"{prefix}_low", "double", "Lower 95% limit."),
        Column(f"{prefix}_high", "double", "Upper 95% limit."),
    )


_VERDICT = Column("verdict", "string", "`fail` if any diagnostic fails, else `not_evaluated` if any is, else `pass`.")
_EFFECT = (
    *(
        Column(f"{arm}_{name}", "bigint", f"{meaning} in the {arm} arm, unweighted.")
        for name, meaning in (("people", "People analysed"), ("events", "First outcomes"), ("days", "Days at risk"))
        for arm in ("target", "comparator")
    ),
    *_with_interval("hazard_ratio", "ci", "Cox hazard ratio, target over comparator."),
    Column("standard_error", "double", "Of its logarithm: model-based if crude, else clustered on matched sets."),
    Column("p", "double", "Two-sided p-value of no effect."),
    *_with_interval("calibrated_hazard_ratio", "calibrated_ci", "The hazard ratio less the systematic error."),
    Column("calibrated_p", "double", "The p-value, allowing for systematic error."),
)

ESTIMATES = Table(
    "estimates",
    "The effect on one outcome by one method and follow-up. Calibration needs ten estimable negative controls.",
    _KEY,
    (
        *_ANALYSIS,
        Column("negative_control", "boolean", "Whether the outcome is one. Those are not calibrated."),
        Column("is_primary", "boolean", "Whether this is the study's primary method and follow-up."),
        *_EFFECT,
        *_with_interval("target_rate", "target_rate", "Weighted outcomes per 1,000 person-years among targets."),
        *_with_interval("comparator_rate", "comparator_rate", "The same among comparators."),
        *_with_interval("rate_difference", "rate_difference", "Target rate less comparator rate."),
        *_with_interval("rate_ratio", "rate_ratio", "Target rate over comparator rate."),
        _VERDICT,
    ),
)

LOOKS = Table(
    IRREPLACEABLE,
    "One estimate as it stood at one look at the data. The last look is `estimates`. None is ever replaced.",
    ("look", *_KEY),
    (
        Column("look", "int", "1, 2 and so on. A look is new if the estimates changed."),
        Column("data_through", "date", "The last day of claims that it used."),
        Column("source_version", "string", "As in `intake`."),
        Column("arms", "string", "A digest of the target and comparator. Reports show the looks with the last one's."),
        *ESTIMATES.columns,
    ),
)

DIAGNOSTICS = Table(
    "diagnostics",
    "One diagnostic of one estimate.",
    (*_KEY, "diagnostic"),
    (
        *_ANALYSIS,
        Column("diagnostic", "string", "`balance`, `equipoise`, `minimum_detectable_ratio` or `systematic_error`."),
        Column(
            "value", "double", "The largest absolute SMD, the share in equipoise, the ratio, or the expected error."
        ),
        Column("verdict", "string", "`pass`, `fail` or `not_evaluated`."),
    ),
)

SURVIVAL = Table(
    "survival",
    "One step of a weighted Kaplan-Meier curve.",
    (*_KEY, "arm", "day"),
    (
        *_ANALYSIS,
        ARM,
        Column("day", "int", "Days from the index date."),
        Column("at_risk", "bigint", "People at risk on that day."),
        Column("events", "bigint", "People with the outcome on that day."),
        *_with_interval("survival", "ci", "The share still free of the outcome."),
    ),
)

CENSORING = Table(
    "censoring",
    "The people of one arm whose follow-up ended for one reason.",
    (*_KEY, "arm", "reason"),
    (
        *_ANALYSIS,
        ARM,
        Column(
            "reason", "string", "outcome, death, data_through, end_of_coverage, risk_window, switch, stopped or censor."
        ),
        Column("people", "bigint", "How many."),
    ),
)

SCAN = Table(
    "scan",
    "One diagnosis group as an outcome, by the primary method and follow-up: a lead to follow up, not a finding.",
    ("study", "outcome"),
    (
        *_ANALYSIS,
        Column("rank", "int", "Raised hazards first, strongest evidence first; null with under ten events."),
        *_EFFECT,
        Column("earlier_odds_ratio", "double", "Of having had it by the index date; `q` discounts that imbalance."),
        Column("q", "double", "The lowest false-discovery rate at which it is a signal (Benjamini-Hochberg)."),
        Column("signal", "boolean", "Whether `q` is 0.05 or less."),
        _VERDICT,
    ),
)
