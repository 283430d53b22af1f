"""The tables in which the warehouse describes itself."""

from rxcohort.tables.table import Column, Table

#: The names of the tables that no step can build again: what studies have published, and what their looks have tested.
IRREPLACEABLE = ("looks", "surveillance", "surveillance_series", "surveillance_members")

MANIFEST = Table(
    "manifest",
    "One published table of one step. Readers find every other table through it.",
    ("table", "scope"),
    (
        Column("format_version", "int", "The layout of the warehouse."),
        Column("table", "string", "The table's name."),
        Column("scope", "string", "The study or analysis that it belongs to; empty if it belongs to all."),
        Column(
            "generation",
            "string",
            "The name of the immutable Delta table that holds its rows. Refreshed timelines may have three, with "
            "commas between: a base, the ids to leave out of it, and the rows to add.",
        ),
        Column("step", "string", "The step that wrote it."),
        Column("fingerprint", "string", "Digests of that step's settings, code and inputs."),
    ),
)

RUNS = Table(
    "runs",
    "One stage that a run or refresh had to work on. One with nothing to do adds no row.",
    ("run", "stage", "scope"),
    (
        Column("run", "string", "When the run began, in UTC."),
        Column("stage", "string", "The stage."),
        Column("scope", "string", "The study or analysis, if the stage has several."),
        Column(
            "status",
            "string",
            "`published`, `kept` for a registered study, `failed`, or `skipped` because another stage failed.",
        ),
        Column("seconds", "double", "Time spent on the stage."),
        Column("command", "string", "`run` or `refresh`."),
        Column("version", "string", "Of rxcohort."),
        Column("settings", "string", "JSON: the settings of each of its steps."),
        Column("inputs", "string", "JSON: the fingerprints of the steps before it, and the versions of its `files`."),
        Column("rows", "string", "JSON: the number of rows in each table that it published."),
        Column("error", "string", "Why it failed."),
    ),
)
