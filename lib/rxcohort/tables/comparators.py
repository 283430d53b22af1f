"""The table of proposed comparators."""

from rxcohort.tables.table import Column, Table

COMPARATORS = Table(
    "comparators",
    "One drug that is given for reasons like those of another.",
    ("drug", "rank"),
    (
        Column("drug", "string", "The code of the drug under study."),
        Column("drug_name", "string", "Its name."),
        Column("comparator", "string", "The candidate's code."),
        Column("comparator_name", "string", "Its name."),
        Column("rank", "int", "1 is the most similar."),
        Column("similarity", "double", "Cosine of the two new-drug vectors."),
        Column("new_users", "bigint", "Starts of the candidate."),
        Column("calendar_overlap", "double", "The shared part of the two drugs' distributions of starts over years."),
        Column("co_use", "double", "The share of the drug's new users who ever fill the candidate."),
        Column(
            "propensity_auc", "double", "Held-out AUC of a propensity model, lower being better. Leading ranks only."
        ),
        Column("equipoise", "double", "The share with a held-out preference score of 0.3-0.7. Leading ranks only."),
    ),
)
