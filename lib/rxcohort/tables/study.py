"""The tables of a cohort study, from its members to its balance. Each study writes its own generation of each."""

from dataclasses import replace

from rxcohort.tables.claims import TIMELINES
from rxcohort.tables.definitions import ROWS
from rxcohort.tables.table import PERSON, PERSON_ID, PERSON_IDS, Column, Table

#: The methods that have columns in `scores`. Later methods get none: every method is in `member_weights`.
SCORED_SETS = ("propensity", "embedding", "embedding_caliper")
SCORED_WEIGHTS = (*SCORED_SETS, "overlap")
FOLLOW_UPS = ("as_treated", "intention_to_treat")
#: The name of each arm, by its number, which is the value of `treated`.
ARMS = ("comparator", "target")

STUDY = Column("study", "string", "The study's name in the settings.")
METHOD = Column(
    "method", "string", "`crude`, `propensity`, `embedding`, `embedding_caliper`, `overlap`, or the `method`."
)
ARM = Column("arm", "string", "`target` or `comparator`.")
_TREATED = Column("treated", "boolean", "Whether the person is in the target arm.")
_RECORD = ("birth_year", "death_day", "spell_starts", "spell_ends", "days", "codes", "supplies", "care", "details")
_BINNED = (
    Column("sex", "string", "`F`, `M` or `U`."),
    Column("year", "int", "Index year."),
    Column("drugs", "int", "Distinct drugs in the history."),
    Column("exact", "int", "A bit for each `exact` criterion that the history meets."),
)


def without_study(table: Table) -> Table:
    """The table as the pipeline makes it, before the warehouse adds the study's name."""
    columns = tuple(column for column in table.columns if column != STUDY)
    return replace(table, key=tuple(name for name in table.key if name != STUDY.name), columns=columns)


USERS = Table(
    "users",
    "The timeline of one person who ever filled either drug. It is kept only while the cohort is built.",
    ("person_id",),
    (*(column for column in TIMELINES.columns if column.name in ("person_id", "sex", *_RECORD)), ROWS),
)

MEMBERS = Table(
    "members",
    "One person in a cohort, with their timeline and what the history of their index date holds.",
    ("person_id",),
    (
        PERSON,
        _TREATED,
        Column("index_day", "int", "Day of the first fill of either drug."),
        *_BINNED,
        Column("age", "int", "Index year minus birth year."),
        Column("fills", "int", "Fills in the history."),
        Column("diagnoses", "int", "Diagnoses in the history."),
        Column("procedures", "int", "Procedures in the history."),
        *(Column(f"recent_{n}", "int", f"The last month's {n}.") for n in ("fills", "diagnoses", "procedures")),
        Column("stays", "int", "Runs of days with inpatient care in the last year."),
        Column("emergency_visits", "int", "Days with emergency care in the last year."),
        Column("charlson", "float", "The Charlson index of the last year."),
        Column("elixhauser", "float", "Its Elixhauser score, with van Walraven's weights."),
        Column("frailty", "float", "Its Hospital Frailty Risk Score."),
        Column(
            "indicators",
            "array<int>",
            "4 x `code_id` + window (new, month, year, ever) for all that the history holds.",
        ),
        *(column for column in TIMELINES.columns if column.name in _RECORD),
        ROWS,
    ),
)

COHORT = Table(
    "cohort",
    "One new user of either drug who met every rule.",
    ("study", "person_id"),
    (STUDY, PERSON, ARM, Column("index_date", "date", "The first fill of either drug.")),
)

_ATTRITION = (
    STUDY,
    Column("outcome", "string", "Null for the steps that all outcomes share."),
    Column("step", "int", "The order of the rules, from 0."),
    Column("reason", "string", "The rule that the remaining people meet."),
    ARM,
    Column("people", "bigint", "People remaining."),
    Column("dropped", "bigint", "People who met the earlier rules but not this one."),
)
ENROLMENT = Table("enrolment", "The rows of `attrition` that all outcomes share.", ("step", "arm"), _ATTRITION)
ATTRITION = Table(
    "attrition",
    "One arm after one rule. An outcome's last two steps are what its crude and its primary estimate analyse.",
    ("study", "outcome", "step", "arm"),
    _ATTRITION,
)

CODE_MATCHES = Table(
    "code_matches",
    "One code that one entry of a study's code lists matched. An entry that matched nothing has a row without a code.",
    ("study", "list", "entry", "kind", "system", "code"),
    (
        STUDY,
        Column("list", "string", "The setting, such as `outcomes.gi_bleed`."),
        Column("entry", "string", "The entry as written."),
        Column("kind", "string", "The code's kind."),
        Column("system", "string", "Its system."),
        Column("code", "string", "The code."),
        Column("name", "string", "Its name."),
        Column("people", "bigint", "People in the whole source who have it."),
    ),
)

CAUTIONS = Table(
    "cautions",
    "One thing that a study's answer says about its code lists or the source, since it could move an estimate.",
    ("study", "position"),
    (STUDY, Column("position", "bigint", "Its place, from 0."), Column("caution", "string", "The sentences.")),
)

COHORT_CAUTIONS = Table(
    "cohort_cautions", "A row of `cautions` about the arms and criteria.", ("position",), CAUTIONS.columns[1:]
)
IMPORT_CAUTIONS = Table(
    "import_cautions", "A row of `cautions` about the imported rows.", ("position",), CAUTIONS.columns[1:]
)

FOLLOW_UP = Table(
    "follow_up",
    "One member's time at risk, and the first day of each outcome that they ever have.",
    ("person_id",),
    (
        PERSON,
        *(Column(f"{name}_days", "int", "Days followed, unless the outcome comes first.") for name in FOLLOW_UPS),
        *(Column(f"{name}_end", "tinyint", "Why that follow-up ends, as a number.") for name in FOLLOW_UPS),
        Column("outcomes", "array<int>", "Positions among the outcomes, then negative controls, then scanned groups."),
        Column("onsets", "array<int>", "Days from the index date to each; 0 or less is an earlier outcome."),
        Column("pauses", "array<int>", "For each episode of a recurrent outcome: its position, onset and last day."),
    ),
)

OUTCOME_MONTHS = Table(
    "outcome_months",
    "One outcome in one calendar month, over all the covered time of both arms. A step shows a change in coding.",
    ("study", "outcome", "month"),
    (
        STUDY,
        Column("outcome", "string", "The outcome or negative control."),
        Column("month", "date", "The month's first day."),
        Column("people", "bigint", "Members with the outcome coded on a covered day of the month."),
        Column("covered_days", "bigint", "Members' covered days in the month."),
        Column("rate", "double", "`people` per 1,000 covered years."),
    ),
)

PROPENSITY_MODEL = Table(
    "propensity_model",
    "One term of the propensity model whose coefficient is not zero.",
    ("study", "covariate"),
    (STUDY, Column("covariate", "string", "The term."), Column("coefficient", "double", "Its log odds of the target.")),
)

PROFILES = Table(
    "profiles",
    "All that matching knows of one member.",
    ("person_id",),
    (
        PERSON,
        _TREATED,
        *_BINNED,
        Column("age_band", "int", "The last age of the person's band, or the first of the oldest band."),
        Column("has_vector", "boolean", "False if there are embeddings and the history holds none of their codes."),
        Column("logit", "double", "Logit of the propensity score."),
        Column("vector", "array<float>", "The health summary vector; empty without embeddings."),
        Column("choice_vector", "array<float>", "The part of the history that bears on the choice of drug."),
        Column("leading", "array<float>", "The traits, and the terms that add most to the propensity score."),
    ),
)

ADJUSTMENTS = Table(
    "adjustments",
    "One method by which a study's arms are compared.",
    ("position",),
    (Column("position", "int", "Its place in the lists of `member_weights`, from 0."), METHOD),
)

_PLACED = (
    PERSON,
    _TREATED,
    Column("propensity", "double", "Probability of being in the target arm."),
    Column("bin", "string", "The bin within which the person is matched."),
    Column("chunk", "int", "A unit of work of bounded size that holds whole matched sets."),
)

MEMBER_WEIGHTS = Table(
    "member_weights",
    "One member's matched set and weight under each of the `adjustments`.",
    ("person_id",),
    (
        *_PLACED,
        Column("sets", PERSON_IDS, "The target of each set; the member's own id if they are in none."),
        Column("weights", "array<double>", "Each weight; 0 if the method leaves the member out."),
    ),
)

OUTCOME_WEIGHTS = Table(
    "outcome_weights",
    "One member's primary weights for the outcomes whose analysis was balanced again. Most studies need none.",
    ("person_id",),
    (
        PERSON,
        Column("rebalanced", "array<int>", "The positions of those outcomes in the settings."),
        Column("own_weights", "array<double>", "The weight for each."),
    ),
)

SCORES = Table(
    "scores",
    "One member's propensity score and bin, and their matched set and weight under each method that was run.",
    ("study", "person_id"),
    (
        STUDY,
        *_PLACED,
        *(Column(f"{name}_set", PERSON_ID, "The set's target; their own id if unmatched.") for name in SCORED_SETS),
        *(Column(f"{name}_weight", "double", "Weight in that analysis; 0 if unmatched.") for name in SCORED_WEIGHTS),
    ),
)

PAIRS = Table(
    "pairs",
    "One comparator matched to one target. Targets who share another's comparator are in `scores`.",
    ("study", "method", "comparator_id"),
    (
        STUDY,
        METHOD,
        Column("target_id", PERSON_ID, "The target, who may be in several rows."),
        Column("comparator_id", PERSON_ID, "The comparator."),
    ),
)

MATCHING = Table(
    "matching",
    "How many people one method matched, and in which bins.",
    ("study", "method"),
    (
        STUDY,
        METHOD,
        *(Column(f"{arm}s", "bigint", f"People in the {arm} arm.") for arm in reversed(ARMS)),
        *(Column(f"matched_{arm}s", "bigint", f"Matched people of the {arm} arm.") for arm in reversed(ARMS)),
        Column("share_of_targets", "double", "The share of targets that the estimate is about."),
        Column("binned_by", "string", "The variables and widths of the bins, after coarsening."),
        Column("bins", "int", "Bins that hold anybody."),
        Column("split_bins", "int", "Bins too large for one task, which were matched within random parts."),
    ),
)

_BALANCE = (
    STUDY,
    METHOD,
    Column("outcome", "string", "The outcome whose people are described; null if the study has none."),
    Column("covariate", "string", "The covariate."),
    Column("excluded", "boolean", "Whether `exclude_covariates` names it. Then it is shown, but not judged."),
    Column("target_mean", "double", "Its weighted mean among targets."),
    Column("comparator_mean", "double", "Its weighted mean among comparators."),
    Column("unmatched_target_mean", "double", "Its mean among the targets that the method left unmatched."),
    Column("smd", "double", "The difference in means over the pooled SD of the cohort; infinite if it separates."),
    Column("smd_error", "double", "The standard error of `smd`."),
)
BALANCE = Table(
    "balance",
    "One covariate under one method, among those analysed for the first outcome.",
    ("study", "method", "covariate"),
    _BALANCE,
)
TABLE_ONE = Table(
    "table_one",
    "The rows of `balance` for the traits, the named covariates, the usual conditions, and what else differs most.",
    ("study", "method", "position"),
    (*_BALANCE, Column("position", "int", "The order in which to show them.")),
)

STRATUM = (
    Column("by", "string", "The entry of `effects_by`."),
    Column("stratum", "string", "`F` or `M`, a band of ages, `with` or `without` a covariate, or a cluster."),
)
SUBSET_BALANCE = Table(
    "subset_balance",
    "A row of `table_one` under the primary method, for a later outcome's people or for a stratum of the first one's.",
    ("study", "outcome", "by", "stratum", "position"),
    (*TABLE_ONE.columns, *STRATUM),
)
BALANCE_CHECKS = Table(
    "balance_checks",
    "The verdict on all the covariates of one method, outcome and stratum.",
    ("position",),
    (
        Column("position", "int", "Its place, from 0."),
        *_BALANCE[1:3],
        *STRATUM,
        Column("value", "double", "The largest absolute SMD."),
        Column("detail", "string", "Its covariate."),
        Column("rebalanced_on", "string", "The covariates for which the outcome has `outcome_weights`, or null."),
        Column("rare_code_bias", "double", "The value of the diagnostic `rare_codes`. Primary method only."),
        Column("rare_code_error", "double", "Its standard error."),
        Column("verdict", "string", "`pass`, `fail` or `not_evaluated`."),
    ),
)

CONTROL_CANDIDATES = Table(
    "control_candidates",
    "One diagnosis group that could be a negative control, for a study with too few. A clinician must still vet it.",
    ("study", "rank"),
    (
        STUDY,
        Column("rank", "int", "1 has the most cases."),
        Column("name", "string", "The group."),
        Column("entry", "string", "The entry that finds it in a code list."),
        Column("cases", "bigint", "Members of both arms who first have it in the year after the index date."),
    ),
)

MATCH_CHECK = Table(
    "match_check",
    "How alike one method's pairs are in the predicted probability of one condition.",
    ("study", "method", "condition"),
    (
        STUDY,
        METHOD,
        Column("condition", "string", "Its name under `match_check`."),
        Column("pairs", "bigint", "Pairs that were looked at: all, or a random sample of many."),
        Column("correlation", "double", "Spearman's correlation within pairs."),
    ),
)
