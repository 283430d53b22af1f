"""The tables that say what each drug is given for, and how well the embeddings know it."""

from rxcohort.tables.embedding import CODE_COLUMNS
from rxcohort.tables.table import Column, Table

_DRUG = (
    Column("drug", "string", "The new drug's code."),
    Column("drug_id", "int", "Its id in `codes`."),
    Column("drug_name", "string", "Its name."),
)
_AREAS = (
    Column("roc_auc", "double", "Area under the ROC curve; null without both true and false pairs."),
    Column("average_precision", "double", "Average precision; null likewise."),
)

HISTORY_COUNTS = Table(
    "history_counts",
    "How many starts of each drug have one code in their history. A negative id stands for all starts of a stratum.",
    ("part", "code_id"),
    (
        Column("part", "int", "0: the whole history. 1: its last 30 days and the day of the start."),
        Column("code_id", "int", "The code."),
        Column("labels", "array<int>", "`code_id` of each drug, ascending."),
        Column("counts", "array<bigint>", "The starts of each."),
    ),
)

HISTORY_CODES = Table(
    "history_codes",
    "One code, as it was numbered and named when `history_counts` were counted.",
    ("code_id",),
    CODE_COLUMNS,
)

SHRINKER = Table(
    "shrinker",
    "The mixture of two gammas that the Gamma-Poisson Shrinker fitted to the ratios. It has one row.",
    ("weight",),
    (
        Column("shape_1", "double", "Shape of the first gamma."),
        Column("rate_1", "double", "Its rate."),
        Column("shape_2", "double", "Shape of the second."),
        Column("rate_2", "double", "Its rate."),
        Column("weight", "double", "The share of the first."),
    ),
)

DISPROPORTIONALITY = Table(
    "disproportionality",
    "One drug, and one code that is in the history of at least one of its starts.",
    ("drug_id", "code_id"),
    (
        *_DRUG,
        *CODE_COLUMNS,
        Column("observed", "bigint", "Starts of the drug with the code in their history."),
        Column("expected", "double", "Starts with the code x starts of the drug / all starts, summed over strata."),
        Column("rrr", "double", "The relative reporting ratio: observed / expected."),
        Column("ebgm", "double", "The geometric mean of the shrunken ratio."),
        Column("eb05", "double", "Its 5th percentile."),
        Column("eb95", "double", "Its 95th percentile."),
    ),
)

INDICATIONS = Table(
    "indications",
    "One of the diagnoses that a drug is most likely given for.",
    ("drug_id", "rank"),
    (
        *_DRUG,
        Column("rank", "int", "1 for the highest score."),
        *CODE_COLUMNS,
        Column("score", "double", "The `best` score: the similarity, blended with observed against expected."),
        Column("similarity", "double", "The diagnosis's cosines with the drug's two vectors, in a weighted mean."),
        Column("observed", "bigint", "Starts with the diagnosis on their day or in the 30 days before."),
        Column("expected", "double", "The same, if the diagnosis had no bearing on which drug is started."),
    ),
)

EVALUATION = Table(
    "evaluation",
    "How well one score tells a reference list's (drug, diagnosis) pairs from other pairs of the same codes.",
    ("score",),
    (
        Column("score", "string", "`best`, `embedding` (the paper's), `embedding_new_drug`, `rrr` or `gps`."),
        *_AREAS,
        Column("positives", "bigint", "True pairs."),
        Column("negatives", "bigint", "False pairs."),
        Column(
            "neighbour_share",
            "double",
            "For `embedding`: mean share of a true pair's 20 nearest diagnoses that are true of the drug too.",
        ),
        Column("neighbour_any", "double", "For `embedding`: share of true pairs with any such neighbour."),
        Column("note", "string", "What to know before comparing these figures, or null."),
    ),
)

EVALUATION_DETAIL = Table(
    "evaluation_detail",
    "One score, for the pairs of one drug or diagnosis; or its mean over the members of a group.",
    ("score", "level", "system", "code", "name"),
    (
        Column("score", "string", "As in `evaluation`."),
        Column("level", "string", "`drug`, `diagnosis`, `drug_group` or `diagnosis_group`."),
        Column("system", "string", "The code system; null for a group."),
        Column("code", "string", "The code; null for a group."),
        Column("name", "string", "The name of the code or group."),
        Column("group", "string", "The therapeutic or CCS group, where known."),
        Column("positives", "bigint", "True pairs."),
        *_AREAS,
    ),
)

SWEEP = Table(
    "sweep",
    "Embeddings learned with one window, period and downsampling power.",
    ("window_weeks", "period_days", "downsampling"),
    (
        Column("window_weeks", "double", "The window."),
        Column("period_days", "int", "The period."),
        Column("downsampling", "double", "The power."),
        Column(
            "agreement",
            "double",
            "Correlation of all cosines of a code and a new drug with those under `embedding`'s settings.",
        ),
        *(
            area._replace(meaning=f"The `embedding` score's figure, as in `{EVALUATION.name}`; null without a list.")
            for area in _AREAS
        ),
    ),
)
