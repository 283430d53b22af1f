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
    ),
)

CODES = Table(
    "codes",
    "One code, however rare.",
    ("code_id",),
    (
        Column("code_id", "int", "0, 1, 2 and so on, without holes."),
        Column("kind", "string", "`drug`, `diagnosis` or `procedure`."),
        Column("system", "string", "The code system."),
        Column("code", "string", "The code."),
        Column("name", "string", "Its name, or the code where the source has none."),
        Column("people", "bigint", "People with the code."),
        Column("first_day", "int", "Day of its first event, or null."),
        Column("last_day", "int", "Day of its last event, or null."),
    ),
)
