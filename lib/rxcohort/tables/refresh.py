"""The tables that let a refresh work from what has changed."""

from rxcohort.tables.claims import STAGED, TIMELINES
from rxcohort.tables.table import Column, Table

INTAKE = Table(
    "intake",
    "The one row that says what the timelines were made from. Days count from 1970-01-01.",
    ("source_version",),
    (
        Column("source_version", "string", "A digest of `files`."),
        Column("source_path", "string", "Where the source was."),
        Column("warehouse", "string", "Where the warehouse was."),
        Column(
            "last_claim_day", "int", "The day of the last event. The latest 1 in 10,000 are taken for typing errors."
        ),
        Column("coverage_end_day", "int", "Where open-ended coverage was ended; null if coverage is derived."),
        Column("first_day", "int", "The first day of the span of the claims, if coverage is cut to it; else null."),
        Column("last_day", "int", "The last day of the span of the claims, if coverage is cut to it; else null."),
        Column("cautions", "array<string>", "What every study's answer says about the source."),
        Column("files", "array<string>", "The bucket and the version of each file or table, with digests for names."),
    ),
)

#: The columns that tell one spelling of a code from another.
SPELLING = ("kind", "system", "code", "name", "route", "late", "number_column")
_AS_STAGED = ("source", "bucket", "reason", *SPELLING, "flags", "mapped")

CENSUS = Table(
    "census",
    "The rows of one bucket of a source table that spell a code alike, and are kept or are left out for one reason.",
    _AS_STAGED,
    (
        *(column for column in STAGED.columns if column.name in _AS_STAGED),
        Column("key", "bigint", "A hash of the spelling."),
        Column("rows", "bigint", "The rows whose first code is spelt so."),
        Column("records", "bigint", "The rows with any code that is spelt so."),
        Column("text_ids", "bigint", "The `records` whose person id is no integer."),
        Column("first_day", "int", "The earliest day of the `records`."),
        Column("last_day", "int", "The latest day of the `records`."),
    ),
)

MEANINGS = Table(
    "meanings",
    "One spelling of a code in the source. A refresh compares everyone's records if its meaning has changed.",
    ("key",),
    (
        Column("key", "bigint", "As in `census`."),
        Column("meaning", "bigint", "A hash of the code that it stands for, and of how that is packed; 0 for none."),
    ),
)

TOTALS = Table(
    "totals",
    "One count over all timelines, from which `codes` and `quality` are filled in.",
    ("total", "key", "part"),
    (
        Column("total", "string", "People by `code`, all `people`, events by `day`, each `spell`, or a `remark`."),
        Column("key", "int", "The code's id, the day, or the number of the source table."),
        Column("part", "int", "The sort of claim, the end of the spell, the number of the data-quality issue, or 0."),
        Column("count", "bigint", "How many."),
        Column("first_day", "int", "The day of a code's first event; 0 for other totals."),
        Column("last_day", "int", "The day of a code's last event; 0 for other totals."),
    ),
)

UNUSABLE = Table(
    "unusable",
    "One id that is no usable person, with the issues that reject its rows in `remarks`.",
    TIMELINES.key,
    TIMELINES.columns,
)

CHANGED_PEOPLE = Table(
    "changed_people",
    "One person whom a refresh looks at, or packs again. It is never published.",
    TIMELINES.key,
    TIMELINES.columns[:1],
)

CHANGES = Table(
    "changes",
    "One timeline that the last refresh took out or put in. The table is absent if it packed everyone.",
    ("person_id", "sign"),
    (*TIMELINES.columns, Column("sign", "int", "-1 for the old timeline, 1 for the new.")),
)

DRIFT = Table(
    "drift",
    "The one row that compares the frozen vocabulary with the one that a full run would choose now.",
    ("run_is_due",),
    (
        Column("new_codes", "bigint", "Codes that have become common enough to embed."),
        Column("new_drugs", "bigint", "The drugs among them."),
        Column("shift", "double", "The share of (person, code) pairs that would have to move to make the two alike."),
        Column("growth", "double", "The number of such pairs now, over the number at the last full run."),
        Column("run_is_due", "boolean", "Whether `shift` is over 0.05, or `growth` is outside 0.5 to 2."),
    ),
)
