"""The tables that `ingest` writes."""

from rxcohort.tables.table import PERSON, Column, Table

_PRODUCT = (
    Column("route", "string", "How a drug is given, such as `oral` or `topical`; null if unknown."),
    Column("form", "string", "Its dose form, or null."),
    Column("strength", "string", "Its strength as written, or null."),
)
_VALUES = (
    Column("value", "double", "A measured value, or null."),
    Column("unit", "string", "Its unit, or null."),
    Column("result", "string", "A result that is no number, or null."),
    Column("quantity", "double", "The amount dispensed, or null."),
)

TIMELINES = Table(
    "timelines",
    "One person's whole record. Days count from 1970-01-01; events are distinct and sorted by (day, code).",
    ("person_id",),
    (
        PERSON,
        Column("birth_year", "int", "Year of birth."),
        Column("sex", "string", "`F`, `M` or `U` (unknown)."),
        Column("death_day", "int", "Day of death, or null."),
        Column("spell_starts", "array<int>", "First day of each spell, ascending, before the cut in `intake`."),
        Column("spell_ends", "array<int>", "Last day of each coverage spell."),
        Column("days", "array<int>", "Day of each event."),
        Column("codes", "array<int>", "`code_id` of each event. A product's ingredients are events too."),
        Column("supplies", "array<smallint>", "Days' supply of each fill, 1-365; 0 for other events."),
        Column("care", "array<smallint>", "Bits for the settings in which each event was coded, and was principal."),
        Column(
            "details",
            "array<struct<event:int,value:double,unit:string,result:string,quantity:double,end_day:int>>",
            "The values, quantities and end days of the events that have any. `event` is the position, from 0.",
        ),
        Column(
            "remarks",
            "array<struct<source:int,remark:int,rows:int,record:bigint>>",
            "The data-quality issues found in the person's rows. `quality` and `rejected` spell them out.",
        ),
        Column("digest", "bigint", "A hash of the person's source records, by which a refresh finds who has changed."),
        Column("source_rows", "int", "The number of source rows that the timeline was packed from."),
    ),
)

CODES = Table(
    "codes",
    "One code, however rare.",
    ("code_id",),
    (
        Column("code_id", "int", "0, 1, 2 and so on, without holes. A refresh only adds to them."),
        Column("kind", "string", "A kind of `events`; or `visit`; or `product`, for a source's code of some drugs."),
        Column("system", "string", "The code system."),
        Column("code", "string", "The code."),
        Column("name", "string", "Its name, or the code where the source has none."),
        Column("people", "bigint", "People with the code."),
        Column("first_day", "int", "Day of its first event, or null."),
        Column("last_day", "int", "Day of its last event, or null."),
        Column("group", "string", "A drug's therapeutic group, the group that a diagnosis is scanned in, or null."),
        Column("classes", "array<string>", "The codes and names of its ancestors in `hierarchy`, but for ingredients."),
        Column("translations", "array<string>", "Equivalent diagnoses in another system, as `system:code`."),
        Column("ingredients", "array<int>", "The `code_id` of each drug in a product, or given by a procedure."),
        *_PRODUCT,
        Column("acts_locally", "boolean", "Whether it is a local form, which a drug's name does not stand for."),
        Column("lost", "double", "The share of its rows that were left out as unreadable."),
    ),
)

HIERARCHY = Table(
    "hierarchy",
    "One ancestor of one code.",
    ("code_id", "level", "ancestor"),
    (
        Column("code_id", "int", "The code."),
        Column(
            "level",
            "string",
            "`ingredient`, `class`, `category`, `block`, `chapter`, `ccs` or `ccsr`; "
            "in OMOP, `concept` for an id and `code` for its vocabulary's code.",
        ),
        Column("ancestor", "string", "The ancestor's code, or its name if it has none."),
        Column("name", "string", "Its name, or null."),
    ),
)

QUALITY = Table(
    "quality",
    "One count about one source table. Its rows `read` are those `kept` plus those `rejected: ` for each reason.",
    ("source", "check"),
    (
        Column("source", "string", "The source table."),
        Column("check", "string", "`read`, `kept`, `rejected: ` and a reason, or a remark about what was kept."),
        Column("rows", "bigint", "Rows; or people or events, where the check says so."),
    ),
)

REJECTED = Table(
    "rejected",
    "One source row that was left out.",
    (),
    (
        Column("source", "string", "The source table."),
        Column("reason", "string", "Why, as in `quality`."),
        Column("person_id", "string", "The row's person id, if any."),
        Column("date", "string", "Its date, as far as it could be read."),
        Column("detail", "string", "Its first code, or its other values."),
    ),
)

STAGED = Table(
    "staged",
    "One code of one source row, as mapped. It spares a second reading of SAS files, and is never published.",
    (),
    (
        Column("source", "int", "The number of its source table."),
        Column("bucket", "int", "Which of 251 hash buckets its file or table is in. A refresh recounts whole buckets."),
        Column("record", "bigint", "All that is kept of the row but its code, packed."),
        Column("leads", "boolean", "Whether it is the first code of its row."),
        Column("id_number", "bigint", "The person id, if it is an integer."),
        Column("id_text", "string", "The person id, as text."),
        Column("reason", "string", "Why the row is left out, or null."),
        Column("kind", "string", "As the source spells it."),
        Column("system", "string", "As the source spells it."),
        Column("code", "string", "As the source spells it; null for persons and coverage."),
        Column("name", "string", "As the source spells it."),
        Column("route", "string", "As the source spells it."),
        Column("late", "boolean", "Whether it dates from the ICD-10 era."),
        Column("number_column", "string", "The code's column if that holds numbers, else empty."),
        Column("day", "int", "The last day that the row speaks of."),
        Column("flags", "int", "Bits for what the census counts, such as a missing supply."),
        Column("mapped", "string", "The entries of the user's maps that the row falls under, one a line."),
        *_VALUES,
        Column("end_day", "int", "The last day of the event, or null."),
        Column("date", "string", "For `rejected`."),
        Column("detail", "string", "For `rejected`."),
    ),
)

PERSONS = Table(
    "persons",
    "One person, as cleaned.",
    ("person_id",),
    (
        PERSON,
        Column("birth_year", "int", "Year of birth."),
        Column("sex", "string", "`F`, `M` or `U` (unknown)."),
        Column("death_date", "date", "Date of death, or null."),
    ),
)

COVERAGE = Table(
    "coverage",
    "One coverage spell, with short gaps bridged, within the span of the claims. Both days are included.",
    ("person_id", "start_date"),
    (
        PERSON,
        Column("start_date", "date", "First day."),
        Column("end_date", "date", "Last day; no later than death."),
    ),
)

EVENTS = Table(
    "events",
    "One code of one person on one day, with products rolled up to drugs. `records` has every product and value.",
    ("person_id", "date", "kind", "system", "code", "route"),
    (
        PERSON,
        Column("date", "date", "The day."),
        Column("kind", "string", "`drug`, `diagnosis`, `procedure`, `measurement` or `observation`."),
        Column("code", "string", "The code."),
        Column("system", "string", "The code system."),
        Column("days_supply", "int", "Days' supply of a fill, 1-365; null for other events."),
        Column("setting", "string", "The first of `inpatient`, `emergency` and `outpatient` that coded it, or null."),
        Column("principal", "boolean", "Whether it was principal in that setting."),
        Column("route", "string", "How a drug was given; null if unknown, or if in several systemic ways."),
        Column("quantity", "double", "The day's total amount dispensed, or null."),
        Column("value", "double", "The day's highest value, or null."),
        Column("unit", "string", "Its unit, or null."),
        Column("end_date", "date", "The day's latest `end_date` in `records`, or null."),
    ),
)

RECORDS = Table(
    "records",
    "One distinct event under the source's own code, visits and products too. Each value of a day has its own row.",
    (),
    (
        *EVENTS.columns[:2],
        *(column for column in CODES.columns if column.name in ("code_id", "kind", "system", "code", "name")),
        *EVENTS.columns[5:8],
        *_PRODUCT,
        *_VALUES,
        Column("end_date", "date", "Its last day, where the source gives one that the supply does not imply."),
    ),
)
