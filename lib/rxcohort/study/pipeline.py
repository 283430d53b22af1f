"""A cohort study, as six steps from timelines to estimates. They run on any `Store`, and so on either executor."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from rxcohort.errors import SparkUnavailable, UserError
from rxcohort.self_controlled import cases, estimates
from rxcohort.settings.study import StudySettings
from rxcohort.study.adjustment_steps import check_balance, match_members, score_members
from rxcohort.study.cohort_steps import find_cohort, follow_cohort, period_of
from rxcohort.study.estimation import RESULTS, estimate_effects
from rxcohort.study.store import Store, Study, VariantStore
from rxcohort.tables import effects as results
from rxcohort.tables import study as tables
from rxcohort.tables.censoring import CENSORING_WEIGHTS, STAYING
from rxcohort.tables.claims import TIMELINES
from rxcohort.tables.self_controlled import OBSERVED_USERS, SELF_CONTROLLED, SELF_CONTROLLED_CONTRASTS
from rxcohort.tables.table import Table


def estimate(study: Study, store: Store) -> None:
    estimate_effects(study, store)
    if variants := [_estimate_variant(study, name, store) for name in study.settings.variants]:
        store.write(results.VARIANT_ESTIMATES, pd.concat(variants, ignore_index=True))
    if study.settings.self_controlled:
        _run_case_series(study, store)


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
        (
            tables.BALANCE,
            tables.TABLE_ONE,
            tables.SUBSET_BALANCE,
            tables.BALANCE_CHECKS,
            tables.MATCH_CHECK,
            tables.OUTCOME_WEIGHTS,
        ),
        also_reads=(*_OUTCOMES, "method"),
    ),
    StudyStep(
        "estimates",
        estimate,
        {"method", "follow_up", "lag_days", "risk_at_days", "split_at_days", "variants", "self_controlled"},
        ("follow_up", "balance"),
        (*RESULTS, results.VARIANT_ESTIMATES, SELF_CONTROLLED, SELF_CONTROLLED_CONTRASTS),
    ),
)
# A setting that no later step claims counts towards the cohort, and through it towards every step.
_COHORT_READS = set(StudySettings.model_fields).difference(
    {"unblind", "labels", "surveillance"}, *(step.reads for step in _LATER_STEPS)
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
        has_other_covariates = step.name == "cohort" and before.earlier_events() != after.earlier_events()
        if old != new or has_other_covariates or changed.intersection(step.needs):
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
    except SparkUnavailable:
        raise
    except UserError as error:
        raise UserError(f"variants.{name}: {error}") from None


def _run_case_series(study: Study, store: Store) -> None:
    # The code lists are known to hold in the study's own period, and in no other.
    (first_day, _, last_day), outcomes = period_of(study, store.rows(tables.MEMBERS)), study.outcomes.named()
    store.write(OBSERVED_USERS, cases.find_cases(store.rows(TIMELINES), study.design, outcomes, (first_day, last_day)))
    found = estimates.estimate(store.rows(OBSERVED_USERS), outcomes, study.seed)
    store.discard(OBSERVED_USERS)
    store.write(SELF_CONTROLLED, found.by_arm)
    store.write(SELF_CONTROLLED_CONTRASTS, found.contrasts)
