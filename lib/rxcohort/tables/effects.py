"""The tables that hold a cohort study's results. What cannot be estimated is null."""

from rxcohort.tables.study import ARM, METHOD, STRATUM, STUDY
from rxcohort.tables.table import Column, Table

_ANALYSIS = (
    STUDY,
    METHOD,
    Column("follow_up", "string", "`as_treated` or `intention_to_treat`."),
    Column("outcome", "string", "The outcome's name."),
)
_KEY = tuple(column.name for column in _ANALYSIS)


def with_interval(name: str, prefix: str, meaning: str) -> tuple[Column, ...]:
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
    *with_interval("hazard_ratio", "ci", "Cox hazard ratio, target over comparator."),
    Column("standard_error", "double", "The log ratio's standard error: model-based if unweighted, else robust."),
    Column("p", "double", "Two-sided p-value of no effect."),
    *with_interval("calibrated_hazard_ratio", "calibrated_ci", "The hazard ratio less the systematic error."),
    Column("calibrated_p", "double", "The p-value, allowing for systematic error."),
)

ESTIMATES = Table(
    "estimates",
    "The effect on one outcome by one method and follow-up. Calibration needs ten estimable negative controls.",
    _KEY,
    (
        *_ANALYSIS,
        Column(
            "negative_control", "boolean", "Whether the outcome is a negative control. Controls are not calibrated."
        ),
        Column("is_primary", "boolean", "Whether this is the study's primary method and follow-up."),
        *_EFFECT,
        *with_interval("target_rate", "target_rate", "Weighted outcomes per 1,000 person-years among targets."),
        *with_interval("comparator_rate", "comparator_rate", "The same among comparators."),
        *with_interval("rate_difference", "rate_difference", "Target rate less comparator rate."),
        *with_interval("rate_ratio", "rate_ratio", "Target rate over comparator rate."),
        _VERDICT,
        *with_interval(
            "bias_adjusted_ratio", "bias_adjusted_ci", "A bias analysis; null unless the controls favour it."
        ),
        Column("e_value", "double", "The least risk ratio, with drug and outcome, by which a confounder explains it."),
        Column("e_value_ci", "double", "The same for the limit nearer to 1; 1 if the interval holds 1."),
        Column("proportionality_p", "double", "The p-value of a ratio that is constant in time. Null for controls."),
    ),
)

STRATUM_ESTIMATES = Table(
    "stratum_estimates",
    "The primary analysis of one outcome within one stratum. It is calibrated by the whole cohort's controls.",
    ("study", "outcome", "by", "stratum"),
    (
        *_ANALYSIS,
        *STRATUM,
        *_EFFECT,
        Column("interaction_p", "double", "The p-value of the same ratio in all the strata of this `by`."),
        Column("largest_smd", "double", "The largest absolute SMD of any covariate within the stratum."),
        _VERDICT,
    ),
)

PERIOD_ESTIMATES = Table(
    "period_estimates",
    "The primary analysis of one outcome in one period. A later period is about those who have come through.",
    ("study", "outcome", "first_day"),
    (
        *_ANALYSIS,
        Column("first_day", "int", "Days from the index date to the first day at risk."),
        Column("last_day", "int", "Days from the index date to the last day at risk; null for the last period."),
        *_EFFECT,
        _VERDICT,
    ),
)

VARIANT_ESTIMATES = Table(
    "variant_estimates",
    "The primary analysis of one outcome under one of `variants`, with that variant's own diagnostics and calibration.",
    ("study", "variant", "outcome"),
    (*_ANALYSIS, Column("variant", "string", "Its name."), *_EFFECT, _VERDICT),
)

RISKS = Table(
    "risks",
    "The risk of one outcome by one of `risk_at_days` in the primary analysis, with death competing. Not calibrated.",
    ("study", "outcome", "days"),
    (
        *_ANALYSIS,
        Column("days", "int", "Days from the index date."),
        *with_interval("target_risk", "target_risk", "From 0 to 1; null if no target is followed that long."),
        *with_interval("comparator_risk", "comparator_risk", "The same among comparators."),
        *with_interval("difference", "ci", "Target risk less comparator risk."),
        Column(
            "number_needed_to_harm", "double", "1 over the difference. A negative one is the number needed to treat."
        ),
        _VERDICT,
    ),
)

LOOKS = Table(
    "looks",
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
        Column(
            "diagnostic",
            "string",
            "`balance`, `equipoise`, `minimum_detectable_ratio`, `systematic_error` or `rare_codes`.",
        ),
        Column(
            "value",
            "double",
            "The largest absolute SMD, the share in equipoise, the ratio, the expected error, or the bias.",
        ),
        Column("verdict", "string", "`pass`, `fail` or `not_evaluated`."),
        Column("detail", "string", "For `balance`, the covariate with the largest SMD."),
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
        *with_interval("survival", "ci", "The share still free of the outcome."),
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
        Column("earlier_odds_ratio", "double", "The arms' odds ratio of the group by the index date, before matching."),
        Column("likely_reason", "boolean", "Whether the arms clearly differed the same way before the index date."),
        Column("q", "double", "The lowest false-discovery rate at which it is a signal (Benjamini-Hochberg)."),
        Column("signal", "boolean", "Whether `q` is 0.05 or less."),
        _VERDICT,
    ),
)
