"""The tables of the screen."""

from rxcohort.tables.table import Column, Table

_DRUG = Column("drug", "string", "The drug's code."), Column("drug_name", "string", "Its name.")
_COMPARATOR = Column("comparator", "string", "The comparator's code."), Column("comparator_name", "string", "Its name.")
_OUTCOME = Column("outcome", "string", "The code of a diagnosis, or of a group above it.")
_PEOPLE = (
    Column("target_people", "bigint", "The drug's new users who were analysed."),
    Column("comparator_people", "bigint", "The comparator's new users who were analysed."),
)
_ESTIMATE = (
    Column("target_events", "bigint", "First events among the drug's users, as treated."),
    Column("comparator_events", "bigint", "First events among the comparator's users, as treated."),
    Column("hazard_ratio", "double", "As a study gives it, uncalibrated. Null if an arm has no event."),
    Column("ci_low", "double", "Its lower 95% limit."),
    Column("ci_high", "double", "Its upper 95% limit."),
)
_SYSTEMATIC = (
    Column("bias", "double", "The systematic error in the log ratio that the comparison's other outcomes predict."),
    Column("bias_error", "double", "The standard error of that prediction."),
)
_VERDICT = (
    Column("equipoise", "double", "The share of the cohort with a preference score of 0.3-0.7."),
    Column("largest_smd", "double", "The largest absolute SMD after matching."),
    Column("reason", "string", "Why the comparison is not used; null if it is."),
)
_WINDOWS = {
    "run_up": "in the 60 days up to a course",
    "early": "in a course's first 60 days",
    "late": "later in a course",
    "waning": "in the 30 days after a course",
    "together": "on the drug, in those who add a companion",
    "alone": "on the drug, in the others",
}

SCREEN = Table(
    "screen",
    "One drug and one outcome with ten events or more. A drug without a sound comparator has no hazard ratios.",
    ("rank",),
    (
        *_DRUG,
        _OUTCOME,
        Column("outcome_name", "string", "Its name."),
        Column("level", "string", "`code`, a level of `hierarchy`, or `group` for the source's own."),
        Column("rank", "int", "1 is the strongest sign of harm."),
        Column("hazard_ratio", "double", "Calibrated, and pooled over the comparators."),
        Column("ci_low", "double", "Its lower 95% limit."),
        Column("ci_high", "double", "Its upper 95% limit."),
        Column("self_controlled_ratio", "double", "Calibrated: the rate on the drug over the same people's off it."),
        Column("self_controlled_low", "double", "Its lower 95% limit."),
        Column("self_controlled_high", "double", "Its upper 95% limit."),
        Column("p", "double", "One-sided, of both designs together. It is 1 for a pair with a label."),
        Column("q", "double", "The false-discovery rate over the whole screen at which the pair becomes a signal."),
        Column("signal", "boolean", "Whether `q` is at most 0.05."),
        Column("label", "string", "Why an excess is not taken for a harm: one of [the labels](screen.md#labels)."),
        Column("comparators", "int", "The comparisons that the ratio pools."),
        Column("comparator", "string", "The code of the one with most weight."),
        Column("comparator_name", "string", "Its name."),
        Column("target_events", "bigint", "The drug's events in that comparison."),
        Column("comparator_events", "bigint", "The comparator's events in that comparison."),
    ),
)

SCREEN_DRUGS = Table(
    "screen_drugs",
    "One drug that the screen was asked for, or that serves as a comparator.",
    ("drug",),
    (
        *_DRUG,
        Column("entry", "string", "An entry of a code list that stands for it."),
        Column("starts", "bigint", "Its new users."),
        Column("sampled", "double", "The share of them that the screen uses."),
        Column("comparators", "int", "Its sound comparators."),
        Column("reason", "string", "Why it was not screened, or lacks a sound comparator or design; else null."),
    ),
)

SCREEN_COMPARISONS = Table(
    "screen_comparisons",
    "One candidate comparator that was tried for one drug.",
    ("drug", "rank"),
    (
        *_DRUG,
        *_COMPARATOR,
        Column("rank", "int", "1 is the most similar."),
        Column("similarity", "double", "Cosine of the two new-drug vectors."),
        Column("co_use", "double", "The larger share of either drug's new users who fill the other within 90 days."),
        *_PEOPLE,
        *_VERDICT,
    ),
)

SCREEN_ESTIMATES = Table(
    "screen_estimates",
    "One outcome in one sound comparison.",
    ("drug", "comparator", "outcome"),
    (_DRUG[0], _COMPARATOR[0], _OUTCOME, *_PEOPLE, *_ESTIMATE, *_SYSTEMATIC),
)

SCREEN_OUTCOMES = Table(
    "screen_outcomes",
    "One diagnosis or group that the screen looks at.",
    ("outcome_id",),
    (
        Column("outcome_id", "int", "Its number."),
        _OUTCOME,
        Column("outcome_name", "string", "Its name."),
        Column("level", "string", "As in `screen`."),
        Column("code_ids", "array<int>", "The diagnoses that it holds."),
        Column("is_ranked", "boolean", "False if `screen.outcomes` lacks it, or it is of one ICD revision of two."),
        Column("calibrates", "boolean", "Whether it is among the disjoint groups that measure systematic error."),
    ),
)

SCREEN_PARTS = Table(
    "screen_parts",
    "What one task found for one outcome. It is kept only until the screen is published, so that a run can resume.",
    ("drug_id", "comparator_id", "outcome_id"),
    (
        Column("drug_id", "int", "The drug's code id."),
        Column("comparator_id", "int", "The comparator's; -1 for the self-controlled estimates."),
        Column("outcome_id", "int", "The outcome; -1 for the verdict on the comparison."),
        *_PEOPLE,
        *_ESTIMATE,
        *_SYSTEMATIC,
        *_VERDICT,
        Column("log_ratio", "double", "Uncalibrated. An arm without events has been given half of one."),
        Column("standard_error", "double", "The standard error of a self-controlled log ratio."),
        Column("target_count", "double", "The Poisson count that is as precise as the drug's weighted events."),
        Column("comparator_count", "double", "The same count for the comparator."),
        *(
            column
            for name, days in _WINDOWS.items()
            for column in (
                Column(name, "double", f"The self-controlled log ratio {days}, less the usual outcome's."),
                Column(f"{name}_error", "double", "Its standard error."),
            )
        ),
    ),
)
