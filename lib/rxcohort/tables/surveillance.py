"""The tables of a study's sequential test. No step can build them again."""

from rxcohort.tables.study import STUDY
from rxcohort.tables.table import PERSON, PERSON_ID, Column, Table

_SERIES = Column("series", "string", "The series' name. Each design of the study has its own.")
_OUTCOME = Column("outcome", "string", "The outcome's name.")
_LOOK = Column("look", "int", "1, 2 and so on within the series. It is not the number in `looks`.")

SURVEILLANCE = Table(
    "surveillance",
    "One outcome at one look of a series. Counts are cumulative. No row changes, and none follows a signal or end.",
    ("study", "series", "outcome", "look"),
    (
        STUDY,
        _SERIES,
        _OUTCOME,
        _LOOK,
        Column("data_through", "date", "The last day of claims that the look used."),
        Column("status", "string", "`signal`, `continue`, or `ended` if the planned events have passed without one."),
        Column("signal", "boolean", "Whether `llr` is above `critical_value`."),
        Column("events", "bigint", "First outcomes in both arms that had people of both arms in their risk set."),
        Column("effective_events", "bigint", "As many events as would tell the same if the arms were of one size."),
        Column("target_events", "bigint", "The `events` among targets."),
        Column(
            "expected_target_events", "double", "The targets' expected events, with no effect and no systematic error."
        ),
        Column("uninformative_events", "bigint", "Further first outcomes, whose risk set held one arm only."),
        Column("hazard_ratio", "double", "The likeliest ratio; null if an arm has no event. It overstates a signal."),
        Column("llr", "double", "The log-likelihood ratio of that against no effect; 0 unless it is above 1."),
        Column("critical_value", "double", "The `llr` above which this look signals; null if no count could."),
        Column("critical_events", "bigint", "The fewest `target_events` that signal; null likewise."),
        Column("planned_events", "bigint", "The `effective_events` at which the test ends."),
        Column("alpha", "double", "This outcome's share of the plan's alpha."),
        Column("alpha_spent", "double", "The chance of a false signal by this look."),
        Column(
            "calibrated", "boolean", "Whether the critical value allows for the negative controls' systematic error."
        ),
        Column("verdict", "string", "Of the primary estimate at this look. A look that has `fail` tests nothing."),
    ),
)

SURVEILLANCE_SERIES = Table(
    "surveillance_series",
    "One series of looks.",
    ("study", "series"),
    (
        STUDY,
        _SERIES,
        Column("is_current", "boolean", "Whether it is the series of the study's present settings."),
        Column("design", "string", "JSON: the settings that it is bound to, without those at their defaults."),
        Column("delivery", "string", "The `source_version` and `data_through` that it last saw."),
        Column("announced_look", "int", "`rxcohort signals` has given the signals up to this look."),
    ),
)

SURVEILLANCE_MEMBERS = Table(
    "surveillance_members",
    "One person of one series, with the match that they keep and the events that have been counted.",
    ("study", "series", "person_id"),
    (
        STUDY,
        _SERIES,
        PERSON,
        Column("treated", "boolean", "Whether the person joined the target arm."),
        Column("look", "int", "The look at which they joined."),
        Column("chunk", "int", "A unit of work of bounded size that holds whole matched sets of that look."),
        Column("matched_set", PERSON_ID, "The set's target; their own id if unmatched."),
        Column("set_targets", "int", "The targets in the set."),
        Column("set_size", "int", "The people in the set; 1 if unmatched."),
        Column("days_seen", "int", "The longest follow-up that a look has seen; -1 if none."),
        Column("counted", "array<int>", "Their events, as positions among the sorted names of outcomes and controls."),
        Column("counted_at", "array<int>", "The look that counted each."),
        Column("chances", "array<double>", "The chance that each had of being a target's; 0 or 1 if uninformative."),
    ),
)
