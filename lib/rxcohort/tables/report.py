"""The tables behind the report's costly figures. Their counts are exact."""

from rxcohort.tables.study import ARM, STUDY
from rxcohort.tables.table import Column, Table

PREFERENCE_BINS = 100

CODE_MAP = Table(
    "code_map",
    "One code's place on the UMAP map of the indication vectors.",
    ("code_id",),
    (
        Column("code_id", "int", "Its id in `codes`."),
        Column("x", "double", "From 0 to 1."),
        Column("y", "double", "From 0 to 1."),
    ),
)

TALLIES = Table(
    "tallies",
    "The people of one arm in one bin of one figure.",
    ("study", "figure", "label", "arm", "x", "y"),
    (
        STUDY,
        Column(
            "figure", "string", "`everybody` in the data, `entry`, `preference`, primary `exits`, or a sample's `map`."
        ),
        Column("label", "string", "For `exits`, the outcome. For `map`, the diagnosis nearest to the cell. Or empty."),
        ARM,
        Column("x", "int", "The index month from 1970-01, the score in hundredths, the last day at risk, or a column."),
        Column("y", "int", "The cell's row; else 0."),
        Column("people", "bigint", "How many."),
    ),
)
