"""A cohort study, as six steps from timelines to estimates. They run on any `Store`, and so on either executor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.code_lists import CodeList
from rxcohort.claims.timelines import list_values
from rxcohort.cohorts.batches import values
from rxcohort.cohorts.cautions import definition_cautions, list_cautions
from rxcohort.cohorts.choice_vectors import fit_choice_space
from rxcohort.cohorts.covariates import COVARIATE_COLUMNS
from rxcohort.cohorts.design import (
    Design,
    code_lists,
    matched_codes,
    require_systems,
    resolve_design,
    with_named_covariates,
)
from rxcohort.cohorts.follow_up import follow_members
from rxcohort.cohorts.new_users import arm_sizes, find_users, new_users
from rxcohort.cohorts.outcome_months import outcome_months
from rxcohort.cohorts.outcomes import Outcomes, resolve_outcomes
from rxcohort.cohorts.profiles import Embedder, profile_members
from rxcohort.cohorts.propensity import choose_terms, fit_propensity
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.cohorts.sampling import sample_arms
from rxcohort.cohorts.summary_vectors import code_vectors, require_embedded_systems
from rxcohort.errors import UserError
from rxcohort.settings.study import CRITERIA, EVENTS, StudySettings
from rxcohort.study import analyses, balance, bins, diagnostics, effects, match_check, matching, scan, weights
from rxcohort.study.adjustments import METHODS
from rxcohort.tables import effects as results
from rxcohort.tables import study as tables
from rxcohort.tables.claims import TIMELINES
from rxcohort.tables.embedding import EMBEDDINGS
from rxcohort.tables.table import Table


class Store(Protocol):
    """Where the tables of one study are kept, beside `timelines` and any `embeddings`. No row names the study."""

    def has(self, table: Table) -> bool: ...

    def rows(self, table: Table) -> Rows:
        """A table that grows with the cohort, in the hands of the executor that suits its size."""

    def collect(self, table: Table) -> pd.DataFrame:
        """A table that does not grow with the cohort, in the order of its key."""

    def write(self, table: Table, rows: Rows | pd.DataFrame) -> None: ...

    def discard(self, table: Table) -> None: ...


@dataclass(frozen=True)
class Study:
    """What the steps of a study know besides its tables."""

    settings: StudySettings
    """A `claims_lag_days` must have been turned into `data_through`."""
    codes: pd.DataFrame
    seed: int
    source_cautions: Sequence[str] = ()
    concept_sets: pd.DataFrame | None = None

    @cached_property
    def design(self) -> Design:
        return resolve_design(self.settings, self.codes, self.concept_sets)

    @cached_property
    def covariate_codes(self) -> pd.DataFrame:
        return with_named_covariates(self.codes, self.settings)

    @cached_property
    def outcomes(self) -> Outcomes:
        return resolve_outcomes(self.settings, self.codes)


def find_cohort(study: Study, store: Store) -> None:
    store.write(tables.USERS, find_users(store.rows(TIMELINES), study.design))
    users, eligibility = store.rows(tables.USERS), study.settings.forms(("target", "comparator", *CRITERIA))
    # Asked first, since a setting or dose that the source lacks would otherwise show as an empty arm.
    cautions = definition_cautions((*eligibility.values(),), users, study.design.bindings, study.codes)
    store.write(tables.COHORT_CAUTIONS, _numbered(cautions))
    members, enrolment = new_users(users, study.design)
    store.write(tables.MEMBERS, members)
    store.write(tables.ENROLMENT, enrolment)
    store.discard(tables.USERS)
    starts = store.rows(tables.MEMBERS).select("person_id", "treated", "index_day")
    store.write(tables.COHORT, starts.map(_in_words, tables.without_study(tables.COHORT)))


def follow_cohort(study: Study, store: Store) -> None:
    settings, codes, members = study.settings, study.codes, store.rows(tables.MEMBERS)
    store.write(tables.CODE_MATCHES, matched_codes(settings, codes))
    first_index, last_index, last_covered = _period(members)
    last_day = min(last_covered, int(codes["last_day"].max()), study.design.last_day)
    require_systems([*settings.forms().values()], codes, settings.washout_days, (first_index, last_index), last_day)
    cautions = [
        *list_cautions(code_lists(settings), codes),
        *store.collect(tables.COHORT_CAUTIONS)["caution"],
        *definition_cautions((*settings.forms(EVENTS).values(),), members, study.design.bindings, codes),
        *study.source_cautions,
    ]
    store.write(tables.CAUTIONS, _numbered(cautions))
    store.write(tables.FOLLOW_UP, follow_members(members, study.design, study.outcomes))
    period = first_index - settings.washout_days, last_day
    store.write(tables.OUTCOME_MONTHS, outcome_months(members, study.design, study.outcomes.named(), period))


def score_members(study: Study, store: Store) -> None:
    design, codes, members, embedder = study.design, study.covariate_codes, store.rows(tables.MEMBERS), None
    sample = _sample(study, store, members, *COVARIATE_COLUMNS)
    if store.has(EMBEDDINGS):
        embedded = code_vectors(store.collect(EMBEDDINGS), design.is_covariate)
        require_embedded_systems(codes, embedded, _period(members)[:2])
        embedder = Embedder(design, embedded, fit_choice_space(sample, embedded))
    propensity = fit_propensity(sample, design, codes)
    store.write(tables.PROPENSITY_MODEL, propensity.describe(sample, codes))
    store.write(tables.PROFILES, profile_members(members, propensity, embedder))
    methods = [name for name, method in METHODS.items() if embedder or not method.needs_embeddings]
    store.write(tables.ADJUSTMENTS, pd.DataFrame({"position": range(len(methods)), "method": methods}))


def match_members(study: Study, store: Store) -> None:
    settings, profiles, methods = study.settings, store.rows(tables.PROFILES), methods_of(store)
    metric = matching.fit_metric(_sample(study, store, profiles, "has_vector", "logit", *matching.VECTORS), settings)
    cells, exact = bins.count_cells(profiles, metric.caliper), list(settings.exact)
    chosen = bins.lay_out_bins(cells, bins.choose_coarsening(cells, settings.min_pair_share, exact), exact)
    store.write(tables.MEMBER_WEIGHTS, matching.weigh_members(profiles, chosen, metric, methods, study.seed))
    members = store.rows(tables.MEMBER_WEIGHTS)
    store.write(tables.SCORES, weights.scores_of(members, methods))
    store.write(tables.PAIRS, weights.pairs_of(members, methods))
    summary = weights.count_matched(members, methods).assign(
        binned_by=chosen.coarsening.describe(exact), bins=len(chosen.table), split_bins=sum(chosen.table["blocks"] > 1)
    )
    store.write(tables.MATCHING, summary)


def check_balance(study: Study, store: Store) -> None:
    members, weighted, methods = store.rows(tables.MEMBERS), store.rows(tables.MEMBER_WEIGHTS), methods_of(store)
    sums = balance.covariate_sums(members, weighted, len(study.covariate_codes))
    table = balance.balance_table(sums, methods, study.design, study.covariate_codes)
    store.write(tables.BALANCE, table)
    store.write(tables.TABLE_ONE, table.dropna(subset="position"))
    if conditions := study.settings.match_check:
        sample = _sample(study, store, members, *COVARIATE_COLUMNS)
        terms = choose_terms(sample, study.design)
        named = np.zeros(len(study.settings.covariates), bool)
        masks = {
            name: np.append(CodeList(f"match_check.{name}", entries).mask(study.codes, as_drugs=True), named)
            for name, entries in conditions.items()
        }
        models = {name: match_check.fit_condition(sample, terms, mask) for name, mask in masks.items()}
        most_pairs = int(store.collect(tables.MATCHING)["matched_comparators"].max()) or 1
        checks = match_check.pair_correlations(members, weighted, methods, models, most_pairs, study.seed)
        store.write(tables.MATCH_CHECK, checks)


def estimate_effects(study: Study, store: Store) -> None:
    settings, outcomes, enrolment = study.settings, study.outcomes, store.collect(tables.ENROLMENT)
    if settings.method not in (methods := methods_of(store)):
        raise UserError(f"method: {settings.method} needs embeddings, and there are none.")
    if not outcomes.names:
        store.write(tables.ATTRITION, enrolment)
        for empty in results.DIAGNOSTICS, results.ESTIMATES:
            store.write(empty, pd.DataFrame(columns=empty.names))
        return
    weighted = store.rows(tables.MEMBER_WEIGHTS)
    cohort = analyses.Cohort.of(store.rows(tables.FOLLOW_UP), weighted, methods)
    batches = analyses.analyse(cohort, analyses.plan_analyses(outcomes, methods, settings))
    table, of_interest = effects.summarise(batches, outcomes)
    nulls = effects.fit_nulls(table)
    table = effects.calibrate(table, nulls).assign(
        negative_control=table["role"] == "negative_control",
        is_primary=(table["method"] == settings.method) & (table["follow_up"] == settings.follow_up),
    )
    equipoise = diagnostics.share_in_equipoise(weighted, arm_sizes(enrolment))
    checks = diagnostics.diagnose(table, store.collect(tables.BALANCE), equipoise, nulls)
    table["verdict"] = diagnostics.worst_verdicts(checks)
    named = table[table["role"] != "scan"]
    store.write(results.ESTIMATES, named)
    store.write(results.DIAGNOSTICS, checks.loc[named.index])
    store.write(results.SURVIVAL, effects.survival_curves(of_interest, outcomes))
    store.write(results.CENSORING, effects.censoring(of_interest, outcomes))
    store.write(tables.ATTRITION, effects.outcome_attrition(enrolment, named))
    if settings.scan:
        earlier = scan.earlier_imbalance(cohort, len(outcomes.names))
        store.write(results.SCAN, scan.rank_signals(table[table["is_primary"]], earlier))


class StudyStep(NamedTuple):
    """A step's result depends only on the data, the settings that it `reads`, and the steps that it `needs`."""

    name: str
    run: Callable[[Study, Store], None]
    reads: set[str]
    needs: tuple[str, ...]
    writes: tuple[Table, ...]


_LATER_STEPS = (
    StudyStep(
        "follow_up",
        follow_cohort,
        {"outcomes", "negative_controls", "grace_days", "risk_window_days", "censor", "scan", "match_check"}
        | {"gap_days", "stockpiling", "earlier_outcome_days", "recurrent"},
        ("cohort",),
        (tables.CODE_MATCHES, tables.CAUTIONS, tables.FOLLOW_UP, tables.OUTCOME_MONTHS),
    ),
    StudyStep(
        "scores",
        score_members,
        {"sample_per_arm", "half_life_days"},
        ("cohort",),
        (tables.PROPENSITY_MODEL, tables.PROFILES, tables.ADJUSTMENTS),
    ),
    StudyStep(
        "pairs",
        match_members,
        {"ratio", "caliper", "min_pair_share"},
        ("scores",),
        (tables.MEMBER_WEIGHTS, tables.SCORES, tables.PAIRS, tables.MATCHING),
    ),
    StudyStep(
        "balance", check_balance, {"match_check"}, ("pairs",), (tables.BALANCE, tables.TABLE_ONE, tables.MATCH_CHECK)
    ),
    StudyStep(
        "estimates",
        estimate_effects,
        {"method", "follow_up"},
        ("follow_up", "balance"),
        (results.ESTIMATES, results.DIAGNOSTICS, results.SURVIVAL, results.CENSORING, results.SCAN, tables.ATTRITION),
    ),
)
# A setting that no later step claims counts towards the cohort, and through it towards every step.
_COHORT_READS = set(StudySettings.model_fields).difference({"unblind"}, *(step.reads for step in _LATER_STEPS))
STEPS = (
    StudyStep(
        "cohort",
        find_cohort,
        _COHORT_READS,
        (),
        (tables.MEMBERS, tables.ENROLMENT, tables.COHORT, tables.COHORT_CAUTIONS),
    ),
    *_LATER_STEPS,
)


def methods_of(store: Store) -> list[str]:
    """The methods that a study runs, in the order of the lists of `member_weights`."""
    return store.collect(tables.ADJUSTMENTS)["method"].tolist()


def _sample(study: Study, store: Store, people: Rows, *columns: str) -> pa.RecordBatch:
    sizes = arm_sizes(store.collect(tables.ENROLMENT))
    return sample_arms(
        people.select("person_id", "treated", *columns), sizes, study.settings.sample_per_arm, study.seed
    )


def _numbered(cautions: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame({"position": range(len(cautions)), "caution": cautions})


def _in_words(members: pa.RecordBatch) -> Columns:
    arms = pa.array(tables.ARMS).take(members["treated"].cast(pa.int8()))
    return {"person_id": members["person_id"], "arm": arms, "index_date": members["index_day"]}


def _period(members: Rows) -> tuple[int, int, int]:
    """The first index day, the last index day, and the last day on which any member is covered."""

    def extremes(batch: pa.RecordBatch) -> Columns:
        index_days = values(batch, "index_day")
        days = [index_days.min(), index_days.max(), list_values(batch["spell_ends"]).max()]
        return {"is_index": [True, True, False], "day": days, "batches": [1, 1, 1]}

    columns = {"is_index": "boolean", "day": "int", "batches": "bigint"}
    days = members.select("index_day", "spell_ends").map(extremes, columns).sum_by("is_index", "day")
    index_days = days["day"][days["is_index"]]
    return int(index_days.min()), int(index_days.max()), int(days["day"].max())
