"""The tables that measure a screen on a site's own data. None of them is a finding about a drug."""

from rxcohort.tables.table import Column, Table

_OUTCOME = Column("outcome", "string", "As in `screen`."), Column("outcome_name", "string", "Its name.")
_RESULT = (
    Column("hazard_ratio", "double", "As in `screen`; null if the screen could not estimate it."),
    Column("ci_low", "double", "Its lower 95% limit."),
    Column("ci_high", "double", "Its upper 95% limit."),
    Column("label", "string", "As in `screen`."),
    Column("signal", "boolean", "Whether it passes the screen's threshold."),
)
_RATIO = Column("injected_ratio", "double", "What the rate on treatment was multiplied by. At 1 nothing was added.")

SCREEN_KNOWN = Table(
    "screen_known",
    "One row of `screen.known`, and what the screen made of it. A row that names several drugs has one for each.",
    ("row", "drug"),
    (
        Column("row", "int", "1 is the first row under the header. Empty rows are not counted."),
        Column("listed_drug", "string", "The drug, as the list has it."),
        Column("listed_outcome", "string", "The outcome, as the list has it."),
        Column("harm", "boolean", "Whether the list calls it a harm; null if it does not say."),
        Column("drug", "string", "As in `screen`; null if the data lack it."),
        *_OUTCOME,
        Column("overlap", "double", "How alike the listed diagnoses and `outcome` are; 1 if they are the same."),
        Column("rank", "int", "Its row of `screen`, or null."),
        *_RESULT,
        Column("is_scored", "boolean", "False if the row is incomplete, a repeat, or contradicted by another."),
        Column("reason", "string", "Why it is not scored, or why the screen has no estimate; else null."),
    ),
)

SCREEN_KNOWN_SUMMARY = Table(
    "screen_known_summary",
    "How well the screen tells the harms of `screen.known` from its non-harms.",
    ("pairs",),
    (
        Column("pairs", "string", "`all` scored pairs, or only those that the screen `tested`."),
        Column("harms", "int", "The harms among them."),
        Column("non_harms", "int", "The others."),
        Column("sensitivity", "double", "The share of the harms that are signals."),
        Column("non_harms_signalled", "double", "The share of the non-harms that are signals."),
        Column("roc_auc", "double", "By the screen's ranks, with the pairs that have none tied for last."),
        Column("average_precision", "double", "By the same ranks. Chance gives the share of harms among the pairs."),
        Column("coverage", "double", "The share of the non-harms' intervals that hold 1."),
    ),
)

SCREEN_INJECTED = Table(
    "screen_injected",
    "One drug and one outcome to which made-up events were added, at one ratio.",
    ("drug", "outcome", "injected_ratio"),
    (
        Column("drug", "string", "As in `screen`."),
        *_OUTCOME,
        _RATIO,
        Column("is_listed", "boolean", "Whether it is a non-harm of `screen.known`."),
        Column("target_events", "bigint", "As in `screen`, with the made-up events."),
        *_RESULT,
        Column("covers", "boolean", "Whether the interval, [widened](screen-checks.md#coverage), holds the ratio."),
    ),
)

SCREEN_INJECTED_SUMMARY = Table(
    "screen_injected_summary",
    "How well the screen finds the harms that were injected at one ratio.",
    ("injected_ratio",),
    (
        _RATIO,
        Column("pairs", "int", "The pairs of a drug and an outcome."),
        Column("signalled", "double", "The share of them that are signals."),
        Column("bias", "double", "The median log of the hazard ratio over the injected ratio."),
        Column("coverage", "double", "The share of their intervals for which `covers` holds."),
    ),
)
