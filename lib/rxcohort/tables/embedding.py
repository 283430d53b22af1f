"""The tables that hold the embeddings and the counts that they are learned from."""

from rxcohort.tables.table import Column, Table

INDICATION, NEW_DRUG = "indication", "new_drug"
ANCHOR_LAYER, INPUT_LAYER, OUTPUT_LAYER = -2, -1, 0

CODE_COLUMNS = (
    Column("kind", "string", "`drug`, `diagnosis` or `procedure`."),
    Column("system", "string", "The code system."),
    Column("code", "string", "The code."),
    Column("code_id", "int", "Its id in `codes`."),
    Column("name", "string", "Its name."),
)

VOCABULARY = Table(
    "vocabulary",
    "One code that is common enough to embed.",
    ("code_id",),
    (*CODE_COLUMNS, Column("people", "bigint", "People with the code, within the training dates.")),
)

SKIPGRAMS = Table(
    "skipgrams",
    "How often one code goes with each label, in one fold of the people.",
    ("task", "fold", "code_id"),
    (
        Column("task", "int", "0: the labels are drugs started after the code. Version 0.3 had a task 1 too."),
        Column("fold", "int", "The fold. Fold 0 is held out to stop training."),
        Column("code_id", "int", "The code."),
        Column("labels", "array<int>", "`code_id` of each label, ascending."),
        Column("counts", "array<bigint>", "The count with each label, in units of 1/65,536."),
    ),
)

EMBEDDINGS = Table(
    "embeddings",
    "One vector of one code.",
    ("role", "code_id"),
    (
        Column("role", "string", "`indication`: the code as history. `new_drug`: the drug as a choice of treatment."),
        *CODE_COLUMNS,
        Column("vector", "array<float>", "Of unit length."),
    ),
)

CODE_GROUPS = Table(
    "code_groups",
    "One code's learned group at one level. A code that is like no other has no row.",
    ("code_id", "level"),
    (
        Column("code_id", "int", "The code, which may be too rare to have a vector."),
        Column("level", "int", "1: a whole group. 0: its rare codes alone. 3 and 2: the same, of passing illnesses."),
        Column("group", "int", "Numbers the groups of a level from 0."),
    ),
)

WEIGHTS = Table(
    "weights",
    "One code's weights in one layer of the model, from which a refresh trains on.",
    ("layer", "code_id"),
    (
        Column("layer", "int", "-1 for the input layer, 0 for the output layer, -2 for the vectors from companions."),
        Column("code_id", "int", "The code."),
        Column("vector", "array<float>", "As trained. In the output layer the bias comes last."),
    ),
)

TRAINING = Table(
    "training",
    "One model that was fitted, with one fold of the people held out.",
    ("candidate", "fold"),
    (
        Column("candidate", "int", "Numbers the combinations of settings."),
        Column("fold", "int", "The fold that was held out."),
        Column("size", "int", "Length of the vectors."),
        Column("l2", "double", "The L2 penalty."),
        Column("dropout", "double", "The dropout rate."),
        Column("learning_rate", "double", "The learning rate."),
        Column("companion_weight", "double", "The weight of the vectors from companions."),
        Column("epochs", "int", "Epochs up to the best held-out loss."),
        Column("held_out_loss", "double", "Mean negative log-probability of the held-out people's new drugs."),
        Column("chosen", "boolean", "Whether the embeddings have these settings."),
    ),
)

VECTOR_COVERAGE = Table(
    "vector_coverage",
    "How much of one kind and system of local codes the imported vectors cover.",
    ("kind", "system"),
    (
        *CODE_COLUMNS[:2],
        Column("codes", "bigint", "Local codes."),
        Column("covered_codes", "bigint", "Local codes with an indication vector."),
        Column("events", "bigint", "Local events."),
        Column("covered_events", "bigint", "Local events whose code has an indication vector."),
    ),
)
