"""The steps of a study that score its members, match and weigh them, and check their balance."""

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.code_lists import CodeList
from rxcohort.cohorts.choice_vectors import fit_choice_space
from rxcohort.cohorts.covariates import COVARIATE_COLUMNS
from rxcohort.cohorts.follow_up import first_onsets
from rxcohort.cohorts.new_users import arm_sizes
from rxcohort.cohorts.outcomes import first_day_at_risk
from rxcohort.cohorts.profiles import Embedder, profile_members
from rxcohort.cohorts.propensity import Sample, choose_terms, fit_propensity
from rxcohort.cohorts.rows import Rows
from rxcohort.cohorts.sampling import sample_arms
from rxcohort.cohorts.summary_vectors import CodeVectors, require_embedded_systems
from rxcohort.study import balance, bins, match_check, matching, rebalancing, weights
from rxcohort.study.adjustments import CRUDE, METHODS
from rxcohort.study.chunks import NO_OUTCOME, Analysis, Cohort
from rxcohort.study.cohort_steps import period_of
from rxcohort.study.rare_codes import rare_code_bias
from rxcohort.study.store import Store, Study, methods_of, strata_of, with_strata
from rxcohort.tables import study as tables
from rxcohort.tables.embedding import EMBEDDINGS
from rxcohort.tables.table import PERSON_ID


def score_members(study: Study, store: Store) -> None:
    members, (covariates, labels), embedder = store.rows(tables.MEMBERS), study.covariates(store), None
    sample = Sample.of(_sample(study, store, members, *COVARIATE_COLUMNS), covariates)
    if store.has(EMBEDDINGS):
        embedded = study.vectors(store)
        of_codes = CodeVectors(embedded.row_of_code[: len(study.codes)], embedded.vectors)
        require_embedded_systems(study.codes, of_codes, period_of(study, members)[:2])
        embedder = Embedder(study.design, embedded, fit_choice_space(sample, embedded))
    propensity = fit_propensity(sample, labels)
    if not study.is_variant:
        store.write(tables.PROPENSITY_MODEL, propensity.describe(sample.members, labels))
    store.write(tables.PROFILES, profile_members(members, propensity, propensity.leading_columns(sample), embedder))


def metric_of(study: Study, store: Store) -> matching.Metric:
    sample = _sample(study, store, store.rows(tables.PROFILES), "has_vector", "logit", *matching.VECTORS)
    return matching.fit_metric(sample, study.settings)


def match_members(study: Study, store: Store) -> None:
    settings, profiles = study.settings, store.rows(tables.PROFILES)
    methods = [name for name, method in METHODS.items() if store.has(EMBEDDINGS) or not method.needs_embeddings]
    methods = [name for name in methods if name in (CRUDE, settings.method) or not study.is_variant]
    store.write(tables.ADJUSTMENTS, pd.DataFrame({"position": range(len(methods)), "method": methods}))
    metric = metric_of(study, store)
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
    whole = {
        n: each for n, each in enumerate(analyses) if named.names and each == primary._replace(outcome=each.outcome)
    }
    unequal = {n: at for n in whole if METHODS[settings.method].is_balanced and len(at := found.unequal(n))}
    often = rebalancing.often_had_before(cohort) if unequal else set()
    if unequal := {n: at for n, at in unequal.items() if whole[n].outcome in often}:
        columns = {whole[n]: found.columns[at] for n, at in unequal.items()}
        store.write(tables.OUTCOME_WEIGHTS, rebalancing.weigh_again(members, cohort, columns, covariates))
        cohort = cohort.joined(store.rows(tables.OUTCOME_WEIGHTS))
        found = balance.measure_balance(members, cohort, analyses, covariates, len(methods))
    checks = pd.DataFrame([key | found.judge(number, names) for number, key in enumerate(keys)]).assign(
        rebalanced_on=["; ".join(names[unequal[n]]) if n in unequal else None for n in range(len(keys))],
        rare_code_bias=np.nan,
        rare_code_error=np.nan,
    )
    if whole:
        rare = found.rare_codes(len(study.codes))
        checks.update(rare_code_bias(members, cohort, [*whole.values()], rare, len(design.kinds)).set_axis([*whole]))
    store.write(tables.BALANCE_CHECKS, checks.reset_index(names="position"))
    if study.is_variant:
        return
    positions = balance.table_one_positions(found, covariates, labels)
    rows = (found.rows(number, names).assign(position=positions, **key) for number, key in enumerate(keys))
    every = pd.concat([next(rows).drop(columns=["by", "stratum"]) for _ in methods], ignore_index=True)
    store.write(tables.BALANCE, every)
    store.write(tables.TABLE_ONE, every.dropna(subset="position"))
    if subsets := [each.dropna(subset="position") for each in rows]:
        store.write(tables.SUBSET_BALANCE, pd.concat(subsets, ignore_index=True))
    if settings.match_check:
        _check_match(study, store, Sample.of(_sample(study, store, members, *COVARIATE_COLUMNS), covariates))


def _check_match(study: Study, store: Store, sample: Sample) -> None:
    terms, named = choose_terms(sample), np.zeros(len(study.design.criteria["covariates"]), bool)
    masks = {
        name: np.append(CodeList(f"match_check.{name}", entries).mask(study.codes, as_drugs=True), named)
        for name, entries in study.settings.match_check.items()
    }
    models = {name: match_check.fit_condition(sample, terms, mask) for name, mask in masks.items()}
    most_pairs = int(store.collect(tables.MATCHING)["matched_comparators"].max()) or 1
    members, weighted = store.rows(tables.MEMBERS), store.rows(tables.MEMBER_WEIGHTS)
    checks = match_check.pair_correlations(members, weighted, methods_of(store), models, most_pairs, study.seed)
    store.write(tables.MATCH_CHECK, checks)


def _sample(study: Study, store: Store, people: Rows, *columns: str) -> pa.RecordBatch:
    sizes = arm_sizes(store.collect(tables.ENROLMENT))
    return sample_arms(
        people.select("person_id", "treated", *columns), sizes, study.settings.sample_per_arm, study.seed
    )
