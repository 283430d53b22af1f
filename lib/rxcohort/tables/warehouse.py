"""The tables in which the warehouse describes itself."""

from rxcohort.tables.table import Column, Table

MANIFEST = Table(
    "manifest",
    "One published table of one step. Readers find every other table through it.",
    ("table", "scope"),
    (
        Column("format_version", "int", "The layout of the warehouse."),
        Column("table", "string", "The table's name."),
        Column("scope", "string", "The study or analysis that it belongs to; empty if it belongs to all."),
        Column("generation", "string", "The name of the immutable Delta table that holds its rows."),
        Column("step", "string", "The step that wrote it."),
        Column("fingerprint", "string", "A digest of that step's inputs, settings and code."),
    ),
)

RUNS = Table(
    "runs",
    "One stage that a run built or failed to build.",
    ("run", "stage", "scope"),
    (
        Column("run", "string", "When the run began, in UTC."),
        Column("stage", "string", "The stage."),
        Column("scope", "string", "The study or analysis, if the stage has several."),
        Column("status", "string", "`published` or `failed`."),
        Column("seconds", "double", "Time spent on the stage."),
    ),
)
