"""A cohort study, as six steps from timelines to estimates. They run on any `Store`, and so on either executor."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.code_lists import CodeList
from rxcohort.claims.timelines import list_values
from rxcohort.cohorts.batches import values
from rxcohort.cohorts.cautions import definition_cautions, list_cautions
from rxcohort.cohorts.censoring_weights import weigh_staying
from rxcohort.cohorts.choice_vectors import fit_choice_space
from rxcohort.cohorts.control_candidates import control_candidates
from rxcohort.cohorts.covariates import COVARIATE_COLUMNS
from rxcohort.cohorts.design import code_lists, matched_codes, require_systems
from rxcohort.cohorts.follow_up import first_onsets, follow_members
from rxcohort.cohorts.new_users import arm_sizes, find_users, new_users
from rxcohort.cohorts.outcome_months import outcome_months
from rxcohort.cohorts.outcomes import first_day_at_risk
from rxcohort.cohorts.profiles import Embedder, profile_members
from rxcohort.cohorts.propensity import Sample, choose_terms, fit_propensity
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.cohorts.sampling import sample_arms
from rxcohort.cohorts.summary_vectors import code_vectors, require_embedded_systems
from rxcohort.errors import UserError
from rxcohort.settings.study import CRITERIA, EVENTS, StudySettings
from rxcohort.study import balance, bins, match_check, matching, weights
from rxcohort.study.adjustments import CRUDE, METHODS
from rxcohort.study.calibration import MIN_NEGATIVE_CONTROLS
from rxcohort.study.chunks import NO_OUTCOME, Analysis, Cohort
from rxcohort.study.estimation import RESULTS, estimate_effects
from rxcohort.study.store import Store, Study, VariantStore, methods_of, strata_of, with_strata
from rxcohort.tables import effects as results
from rxcohort.tables import study as tables
from rxcohort.tables.cautions import numbered
from rxcohort.tables.censoring import CENSORING_WEIGHTS, STAYING
from rxcohort.tables.claims import TIMELINES
from rxcohort.tables.embedding import EMBEDDINGS
from rxcohort.tables.table import PERSON_ID, Table


def find_cohort(study: Study, store: Store) -> None:
    store.write(tables.USERS, find_users(store.rows(TIMELINES), study.design))
    users, eligibility = store.rows(tables.USERS), study.settings.forms(("target", "comparator", *CRITERIA))
    # Asked first, since a setting or dose that the source lacks would otherwise show as an empty arm.
    cautions = definition_cautions((*eligibility.values(),), users, study.design.bindings, study.codes)
    store.write(tables.COHORT_CAUTIONS, numbered(cautions))
    members, enrolment = new_users(users, study.design)
    store.write(tables.MEMBERS, members)
    store.write(tables.ENROLMENT, enrolment)
    store.discard(tables.USERS)
    starts = store.rows(tables.MEMBERS).select("person_id", "treated", "index_day")
    store.write(tables.COHORT, starts.map(_in_words, tables.without_study(tables.COHORT)))


def follow_cohort(study: Study, store: Store) -> None:
    settings, codes, members = study.settings, study.codes, store.rows(tables.MEMBERS)
    first_index, last_index, last_covered = _period(members)
    last_day = min(last_covered, int(codes["last_day"].max()), study.design.last_day)
    require_systems([*settings.forms().values()], codes, settings.washout_days, (first_index, last_index), last_day)
    cautions = definition_cautions((*settings.forms(EVENTS).values(),), members, study.design.bindings, codes)
    store.write(tables.FOLLOW_UP, follow_members(members, study.design, study.outcomes))
    if settings.censoring_weights:
        sizes = arm_sizes(store.collect(tables.ENROLMENT))
        staying, summary = weigh_staying(members, store.rows(tables.FOLLOW_UP), study.design, sizes, study.seed)
        store.write(STAYING, staying)
        store.write(CENSORING_WEIGHTS, summary)
    if study.is_variant:
        return
    earlier = [*list_cautions(code_lists(settings), codes), *store.collect(tables.COHORT_CAUTIONS)["caution"]]
    store.write(tables.CAUTIONS, numbered([*earlier, *cautions, *study.source_cautions]))
    store.write(tables.CODE_MATCHES, matched_codes(settings, codes))
    period = first_index - settings.washout_days, last_day
    store.write(tables.OUTCOME_MONTHS, outcome_months(members, study.design, study.outcomes.named(), period))
    if settings.outcomes and len(settings.negative_controls) < MIN_NEGATIVE_CONTROLS:
        store.write(tables.CONTROL_CANDIDATES, control_candidates(members, study.design, study.outcomes, codes))


def score_members(study: Study, store: Store) -> None:
    members, (covariates, labels), embedder = store.rows(tables.MEMBERS), study.covariates(store), None
    sample = Sample.of(_sample(study, store, members, *COVARIATE_COLUMNS), covariates)
    if store.has(EMBEDDINGS):
        embedded = code_vectors(store.collect(EMBEDDINGS), study.design.is_covariate)
        require_embedded_systems(labels[: len(embedded.row_of_code)], embedded, _period(members)[:2])
        embedder = Embedder(study.design, embedded, fit_choice_space(sample, embedded))
    propensity = fit_propensity(sample, labels)
    store.write(tables.PROPENSITY_MODEL, propensity.describe(sample.members, labels))
    store.write(tables.PROFILES, profile_members(members, propensity, propensity.leading_columns(sample), embedder))


def match_members(study: Study, store: Store) -> None:
    settings, profiles = study.settings, store.rows(tables.PROFILES)
    methods = [name for name, method in METHODS.items() if store.has(EMBEDDINGS) or not method.needs_embeddings]
    methods = [name for name in methods if name in (CRUDE, settings.method) or not study.is_variant]
    store.write(tables.ADJUSTMENTS, pd.DataFrame({"position": range(len(methods)), "method": methods}))
    metric = matching.fit_metric(_sample(study, store, profiles, "has_vector", "logit", *matching.VECTORS), settings)
    cells, exact = bins.count_cells(profiles, metric.caliper), list(settings.exact)
    chosen = bins.lay_out_bins(cells, bins.choose_coarsening(cells, settings.min_pair_share, exact), exact)
    store.write(tables.MEMBER_WEIGHTS, matching.weigh_members(profiles, chosen, metric, methods, study.seed))
    if study.is_variant:
        return
    members = store.rows(tables.MEMBER_WEIGHTS)
    store.write(tables.SCORES, weights.scores_of(members, methods))
    store.write(tables.PAIRS, weights.pairs_of(members, methods))
    summary = weights.count_matched(members, methods).assign(
        binned_by=chosen.coarsening.describe(exact), bins=len(chosen.table), split_bins=sum(chosen.table["blocks"] > 1)
    )
    store.write(tables.MATCHING, summary)


def check_balance(study: Study, store: Store) -> None:
    settings, design, named = study.settings, study.design, study.outcomes.of_interest()
    members, strata, (covariates, labels) = store.rows(tables.MEMBERS), strata_of(study, store), study.covariates(store)
    first, methods = 0 if named.names else NO_OUTCOME, study.shown_methods(store)
    primary = Analysis(settings.method, settings.follow_up, first)
    analyses = [primary._replace(method=method) for method in methods]
    analyses += [primary._replace(outcome=number) for number in range(1, len(named.names))]
    analyses += [primary._replace(stratum=stratum) for stratum in strata]
    keys = [
        {"method": each.method, "outcome": named.names[each.outcome] if named.names else None}
        | dict(zip(("by", "stratum"), strata[each.stratum] if each.stratum else (None, None), strict=True))
        for each in analyses
    ]

    declared = {"person_id": PERSON_ID, "outcomes": "array<int>", "onsets": "array<int>"}
    histories = members.select(*(name for name in members.schema.names if name != "indicators"))
    onsets = histories.map(lambda rows: {"person_id": rows["person_id"], **first_onsets(rows, design, named)}, declared)
    people = with_strata(onsets.join(store.rows(tables.MEMBER_WEIGHTS)), study, store)
    cohort = Cohort(people, methods_of(store), first_day_at_risk(settings))
    found = balance.measure_balance(members, cohort, analyses, covariates, len(methods))
    names = balance.names_of(found, labels)
    checks = pd.DataFrame([key | found.judge(number, names) for number, key in enumerate(keys)])
    store.write(tables.BALANCE_CHECKS, checks.reset_index(names="position"))
    if study.is_variant:
        return
    positions = balance.table_one_positions(found, covariates, labels)
    rows = (found.rows(number, names).assign(position=positions, **key) for number, key in enumerate(keys))
    every = pd.concat([next(rows) for _ in methods], ignore_index=True)
    store.write(tables.BALANCE, every)
    store.write(tables.TABLE_ONE, every.dropna(subset="position"))
    if subsets := [each.dropna(subset="position") for each in rows]:
        store.write(tables.SUBSET_BALANCE, pd.concat(subsets, ignore_index=True))
    if settings.match_check:
        _check_match(study, store, Sample.of(_sample(study, store, members, *COVARIATE_COLUMNS), covariates))


def _check_match(study: Study, store: Store, sample: Sample) -> None:
    terms, named = choose_terms(sample), np.zeros(len(study.settings.covariates), bool)
    masks = {
        name: np.append(CodeList(f"match_check.{name}", entries).mask(study.codes, as_drugs=True), named)
        for name, entries in study.settings.match_check.items()
    }
    models = {name: match_check.fit_condition(sample, terms, mask) for name, mask in masks.items()}
    most_pairs = int(store.collect(tables.MATCHING)["matched_comparators"].max()) or 1
    members, weighted = store.rows(tables.MEMBERS), store.rows(tables.MEMBER_WEIGHTS)
    checks = match_check.pair_correlations(members, weighted, methods_of(store), models, most_pairs, study.seed)
    store.write(tables.MATCH_CHECK, checks)


def estimate(study: Study, store: Store) -> None:
    estimate_effects(study, store)
    if variants := [_estimate_variant(study, name, store) for name in study.settings.variants]:
        store.write(results.VARIANT_ESTIMATES, pd.concat(variants, ignore_index=True))


class StudyStep(NamedTuple):
    """A step's result depends only on the data, the settings that it `reads`, and the steps that it `needs`."""

    name: str
    run: Callable[[Study, Store], None]
    reads: set[str]
    needs: tuple[str, ...]
    writes: tuple[Table, ...]
    also_reads: tuple[str, ...] = ()
    """Settings that it reads too, but that another step claims."""


_OUTCOMES = ("outcomes", "earlier_outcome_days", "recurrent")
_TIME_AT_RISK = ("grace_days", "gap_days", "stockpiling", "risk_window_days", "censor", "censoring_weights")
_LATER_STEPS = (
    StudyStep(
        "follow_up",
        follow_cohort,
        {*_OUTCOMES, *_TIME_AT_RISK, "negative_controls", "scan", "match_check"},
        ("cohort",),
        (
            tables.CODE_MATCHES,
            tables.CAUTIONS,
            tables.FOLLOW_UP,
            tables.OUTCOME_MONTHS,
            tables.CONTROL_CANDIDATES,
            STAYING,
            CENSORING_WEIGHTS,
        ),
    ),
    StudyStep(
        "scores",
        score_members,
        {"sample_per_arm", "half_life_days"},
        ("cohort",),
        (tables.PROPENSITY_MODEL, tables.PROFILES),
    ),
    StudyStep(
        "pairs",
        match_members,
        {"ratio", "caliper", "min_pair_share", "trim", "score_strata"},
        ("scores",),
        (tables.ADJUSTMENTS, tables.MEMBER_WEIGHTS, tables.SCORES, tables.PAIRS, tables.MATCHING),
    ),
    StudyStep(
        "balance",
        check_balance,
        {"match_check", "effects_by"},
        ("pairs",),
        (tables.BALANCE, tables.TABLE_ONE, tables.SUBSET_BALANCE, tables.BALANCE_CHECKS, tables.MATCH_CHECK),
        also_reads=(*_OUTCOMES, "method"),
    ),
    StudyStep(
        "estimates",
        estimate,
        {"method", "follow_up", "lag_days", "risk_at_days", "split_at_days", "variants", "self_controlled"},
        ("follow_up", "balance"),
        (*RESULTS, results.VARIANT_ESTIMATES),
    ),
)
# A setting that no later step claims counts towards the cohort, and through it towards every step.
_COHORT_READS = set(StudySettings.model_fields).difference(
    {"unblind", "labels"}, *(step.reads for step in _LATER_STEPS)
)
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


def changed_steps(before: StudySettings, after: StudySettings) -> set[str]:
    """The names of the steps that other settings would have to run again."""
    changed = set[str]()
    for step in STEPS:
        # As JSON, since the order of outcomes and of criteria matters.
        old, new = (each.model_dump_json(include={*step.reads, *step.also_reads}) for each in (before, after))
        if old != new or changed.intersection(step.needs):
            changed.add(step.name)
    return changed


def _estimate_variant(study: Study, name: str, store: Store) -> pd.DataFrame:
    variant = replace(study, settings=study.settings.variant(name), imported=study.imported_forms, is_variant=True)
    changed = changed_steps(study.settings.variant(), variant.settings)
    try:
        with store.scratch() as scratch:
            own = VariantStore(scratch)
            for step in STEPS:
                if step.name in changed or step is STEPS[-1]:
                    step.run(variant, own)
            return own.collect(results.ESTIMATES).query("not negative_control").assign(variant=name)
    except UserError as error:
        raise UserError(f"variants.{name}: {error}") from None


def _sample(study: Study, store: Store, people: Rows, *columns: str) -> pa.RecordBatch:
    sizes = arm_sizes(store.collect(tables.ENROLMENT))
    return sample_arms(
        people.select("person_id", "treated", *columns), sizes, study.settings.sample_per_arm, study.seed
    )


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
