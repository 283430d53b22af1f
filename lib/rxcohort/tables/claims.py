"""The tables that `ingest` writes."""

from rxcohort.tables.table import PERSON_ID, Column, Table

TIMELINES = Table(
    "timelines",
    "One person's whole record. Days count from 1970-01-01; events are distinct and sorted by (day, code).",
    ("person_id",),
    (
        Column("person_id", PERSON_ID, "The source's id."),
        Column("birth_year", "int", "Year of birth."),
        Column("sex", "string", "`F`, `M` or `U` (unknown)."),
        Column("death_day", "int", "Day of death, or null."),
        Column("spell_starts", "array<int>", "First day of each coverage spell, ascending."),
        Column("spell_ends", "array<int>", "Last day of each coverage spell."),
        Column("days", "array<int>", "Day of each event."),
        Column("codes", "array<int>", "`code_id` of each event."),
        Column("supplies", "array<smallint>", "Days' supply of each fill, 1-365; 0 for other events."),
        Column("care", "array<smallint>", "Bits for the settings in which each event was coded, and was principal."),
        Column(
            "remarks",
            "array<struct<source:int,remark:int,rows:int,record:bigint>>",
            "What cleaning found in the person's rows; `quality` and `rejected` spell it out.",
        ),
        Column("digest", "bigint", "Of the records that it was packed from, so that a refresh finds who has changed."),
    ),
)

CODES = Table(
    "codes",
    "One code, however rare.",
    ("code_id",),
    (
        Column("code_id", "int", "0, 1, 2 and so on, without holes. A refresh only adds to them."),
        Column("kind", "string", "`drug`, `diagnosis` or `procedure`."),
        Column("system", "string", "The code system."),
        Column("code", "string", "The code."),
        Column("name", "string", "Its name, or the code where the source has none."),
        Column("people", "bigint", "People with the code."),
        Column("first_day", "int", "Day of its first event, or null."),
        Column("last_day", "int", "Day of its last event, or null."),
        Column("group", "string", "A drug's therapeutic group or a diagnosis's CCS group, or null."),
        Column("classes", "array<string>", "Names and ids of the classes and ancestor concepts that include it."),
        Column("translations", "array<string>", "Equivalent diagnoses in another system, as `system:code`."),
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
        Column("record", "bigint", "All that is kept of the row but its code, packed."),
        Column("leads", "boolean", "Whether it is the first code of its row."),
        Column("id_number", "bigint", "The person id, if it is an integer."),
        Column("id_text", "string", "The person id, as text."),
        Column("reason", "string", "Why the row is left out, or null."),
        Column("kind", "string", "As the source spells it."),
        Column("system", "string", "As the source spells it."),
        Column("code", "string", "As the source spells it; null for persons and coverage."),
        Column("name", "string", "As the source spells it."),
        Column("late", "boolean", "Whether it dates from the ICD-10 era."),
        Column("number_column", "string", "The code's column if that holds numbers, else empty."),
        Column("day", "int", "The last day that the row speaks of."),
        Column("flags", "int", "Bits for what the census counts, such as a missing supply."),
        Column("date", "string", "For `rejected`."),
        Column("detail", "string", "For `rejected`."),
    ),
)

PERSONS = Table(
    "persons",
    "One person, as cleaned.",
    ("person_id",),
    (
        Column("person_id", PERSON_ID, "The source's id."),
        Column("birth_year", "int", "Year of birth."),
        Column("sex", "string", "`F`, `M` or `U` (unknown)."),
        Column("death_date", "date", "Date of death, or null."),
    ),
)

COVERAGE = Table(
    "coverage",
    "One coverage spell, with short gaps bridged. Both days are included.",
    ("person_id", "start_date"),
    (
        Column("person_id", PERSON_ID, "The source's id."),
        Column("start_date", "date", "First day."),
        Column("end_date", "date", "Last day; no later than death."),
    ),
)

EVENTS = Table(
    "events",
    "One code of one person on one day, as cleaned.",
    ("person_id", "date", "kind", "system", "code"),
    (
        Column("person_id", PERSON_ID, "The source's id."),
        Column("date", "date", "The day."),
        Column("kind", "string", "`drug`, `diagnosis` or `procedure`."),
        Column("code", "string", "The code."),
        Column("system", "string", "The code system."),
        Column("days_supply", "int", "Days' supply of a fill, 1-365; null for other events."),
        Column("setting", "string", "The first of `inpatient`, `emergency` and `outpatient` that coded it, or null."),
        Column("principal", "boolean", "Whether it was principal in that setting."),
    ),
)
