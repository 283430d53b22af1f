"""The tables of definitions."""

from rxcohort.tables.claims import QUALITY
from rxcohort.tables.table import PERSON, Column, Table

_DEFINITION = Column("definition", "string", "The definition's name.")
ROWS = Column(
    "rows",
    "array<struct<table:int,id:bigint,concept:bigint,source:bigint,start:int,end:int,visit:bigint,"
    "attributes:array<double>>>",
    "The person's rows that an `atlas` or `table` definition can use, with the other columns that it tests.",
)
_ROW_COUNTS = (
    Column("read", "bigint", "The person's rows that were imported or left out."),
    Column("unreadable", "bigint", "Rows left out for their id or dates."),
)

PERIODS = Table(
    "periods",
    "One period in which a person meets a definition. Both days are included.",
    ("definition", "person_id", "start_date"),
    (_DEFINITION, PERSON, Column("start_date", "date", "First day."), Column("end_date", "date", "Last day.")),
)

INCIDENCE = Table(
    "incidence",
    "The counts of one definition in one year, age group and sex.",
    ("definition", "year", "age", "sex"),
    (
        _DEFINITION,
        Column("year", "int", "The calendar year."),
        Column("age", "int", "The first age of a ten-year group, with all from 90 in one; -1 if unknown."),
        Column("sex", "string", "`F`, `M` or `U` (unknown)."),
        Column("periods", "bigint", "The periods that start."),
        Column("people", "bigint", "The people whose first period starts."),
        Column("new_cases", "bigint", "The `people` who were at risk on the day that it starts."),
        Column(
            "person_years", "double", "Time at risk: covered, after 365 days of that spell, up to the first period."
        ),
        Column("rate", "double", "New cases in 1,000 person-years."),
    ),
)

DEFINITION_CAUTIONS = Table(
    "definition_cautions",
    "One sentence on what the definitions could not find in the source.",
    ("position",),
    (Column("position", "int", "Its place in the order."), Column("caution", "string", "The sentence.")),
)

CONCEPT_SETS = Table(
    "concept_sets",
    "One concept set of the `atlas` definitions, as the source's vocabulary resolves it.",
    ("concept_set",),
    (
        Column("concept_set", "string", "A digest of its items."),
        Column("concept_ids", "array<bigint>", "Its concepts."),
    ),
)

IMPORTED_ROWS = Table(
    "imported_rows",
    "What `atlas` and `table` definitions read of one person.",
    ("person_id",),
    (PERSON, ROWS, *_ROW_COUNTS),
)

IMPORT_QUALITY = Table(
    "import_quality", "The number of rows read from one `table` of a study.", QUALITY.key, QUALITY.columns
)

DEFINITION_QUALITY = Table(
    "definition_quality",
    "The number of rows of one OMOP table, where all definitions are ATLAS cohorts and so need no ingest.",
    QUALITY.key,
    QUALITY.columns,
)

PACKED_PERIODS = Table(
    "packed_periods",
    "The periods of one person, or the incidence counts of one batch. It is never published.",
    (),
    (
        PERSON,
        Column("periods", "array<struct<definition:int,start:int,end:int>>", "The definition's number and the days."),
        Column(
            "tallies", "array<struct<cell:bigint,periods:bigint,people:bigint,new_cases:bigint,days:bigint>>", "Sums."
        ),
        *_ROW_COUNTS,
    ),
)
