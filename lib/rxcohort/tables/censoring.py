"""The tables of a study's censoring weights."""

from rxcohort.tables.study import ARM, STUDY
from rxcohort.tables.table import PERSON, Column, Table

STAYING = Table(
    "staying",
    "One member's censoring weights, through the end of their as-treated follow-up.",
    ("person_id",),
    (
        PERSON,
        Column(
            "staying",
            "array<float>",
            "Entry k, from 0, weighs days 30k + 1 to 30k + 30. There are 1 to 60, and the last weighs all later days.",
        ),
    ),
)

CENSORING_WEIGHTS = Table(
    "censoring_weights",
    "The censoring weights of one arm, over all its members' intervals of as-treated follow-up.",
    ("study", "arm"),
    (
        STUDY,
        ARM,
        Column("mean", "double", "The mean weight. Far from 1, it shows a poor model or people who hardly ever stay."),
        Column("largest", "double", "The largest weight after truncation, to two decimals."),
        Column("share_truncated", "double", "The share of the weights that were cut down to the limit."),
    ),
)
