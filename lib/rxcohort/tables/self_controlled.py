"""The tables of a study's self-controlled case series. What cannot be estimated is null."""

from rxcohort.tables.effects import with_interval
from rxcohort.tables.study import ARM, STUDY
from rxcohort.tables.table import PERSON, Column, Table

OBSERVED_USERS = Table(
    "observed_users",
    "One user of either drug who has observed time in the case series. Days count from 1970-01-01.",
    ("person_id",),
    (
        PERSON,
        Column("birth_year", "int", "Year of birth."),
        *(
            Column(f"{name}_{side}", "array<int>", f"{day} day of each {meaning}.")
            for name, meaning in (
                ("observed", "span of observed time"),
                ("comparator", "episode of the comparator"),
                ("target", "episode of the target"),
            )
            for side, day in (("starts", "First"), ("ends", "Last"))
        ),
        Column(
            "outcomes", "array<int>", "The outcomes on record, numbered from 0: named ones, then negative controls."
        ),
        Column("onsets", "array<int>", "The day of the first event of each, in observed time or not."),
    ),
)


def _effect(meaning: str) -> tuple[Column, ...]:
    return (
        *with_interval("rate_ratio", "ci", meaning),
        Column("standard_error", "double", "The standard error of the log ratio."),
        Column("p", "double", "Two-sided p-value of a ratio of 1."),
        *with_interval("calibrated_rate_ratio", "calibrated_ci", "The ratio less the systematic error."),
        Column("calibrated_p", "double", "The p-value, allowing for systematic error."),
    )


_OUTCOME = (
    Column("outcome", "string", "The outcome's name."),
    Column("negative_control", "boolean", "Whether the outcome is a negative control. Controls are not calibrated."),
)

SELF_CONTROLLED = Table(
    "self_controlled",
    "The effect of one arm's drug on one outcome, within its users. Calibration needs ten estimable negative controls.",
    ("study", "arm", "outcome"),
    (
        STUDY,
        ARM,
        *_OUTCOME,
        Column("cases", "bigint", "People with observed days on the drug, and a first event on any observed day."),
        Column("observed_days", "bigint", "The cases' observed days."),
        Column("treated_days", "bigint", "The cases' observed days on the drug."),
        Column("treated_events", "bigint", "Cases whose first event was on the drug."),
        *_effect("The rate of first events on the drug over the rate off it."),
        *with_interval("pre_exposure_ratio", "pre_exposure", "The rate ratio of the 30 days before an episode."),
        *with_interval(
            "end_of_observation_ratio", "end_of_observation", "The rate ratio of the last 30 observed days."
        ),
        Column("outcome_share", "double", "The share of `observed_users` who have the outcome on record."),
        Column(
            "monthly_deviation", "double", "The factor by which a month's events typically differ from the model's."
        ),
        Column(
            "verdict", "string", "`fail` if any diagnostic fails, `not_evaluated` if they cannot judge, else `pass`."
        ),
        Column(
            "reason",
            "string",
            "The failed diagnostics, of `pre_exposure`, `end_of_observation`, `rare_outcome` and `time_trend`, with "
            "commas between; or `includes_death`, `few_events` or `not_estimable`. Null for a pass.",
        ),
    ),
)

SELF_CONTROLLED_CONTRASTS = Table(
    "self_controlled_contrasts",
    "The target's effect on one outcome against the comparator's, to set beside the cohort's hazard ratio.",
    ("study", "outcome"),
    (
        STUDY,
        *_OUTCOME,
        *_effect("The target's rate ratio in `self_controlled` over the comparator's."),
        Column("verdict", "string", "The worse of the two arms' verdicts."),
    ),
)
