"""Plans a study's analyses as rows, runs them together, and judges and writes their estimates."""

from itertools import pairwise

import pandas as pd

from rxcohort.cohorts.new_users import arm_sizes
from rxcohort.cohorts.outcomes import first_day_at_risk
from rxcohort.definitions.events import NEVER
from rxcohort.settings.study import StudySettings
from rxcohort.study import calibration, diagnostics, effects, scan
from rxcohort.study.adjustments import CRUDE, METHODS
from rxcohort.study.analyses import Result, analyse
from rxcohort.study.chunks import Analysis
from rxcohort.study.store import Store, Study, cohort_of, strata_of, with_strata
from rxcohort.tables import effects as results
from rxcohort.tables import study as tables

RESULTS = (
    results.ESTIMATES,
    results.DIAGNOSTICS,
    results.SURVIVAL,
    results.CENSORING,
    results.SCAN,
    results.RISKS,
    results.STRATUM_ESTIMATES,
    results.PERIOD_ESTIMATES,
    tables.ATTRITION,
)


def primary_analysis(settings: StudySettings, outcome: int, name: str | None) -> Analysis:
    """The primary analysis of an outcome, which has a `name` in the settings unless it is scanned."""
    period = first_day_at_risk(settings) + settings.lag_days, NEVER
    return Analysis(settings.method, settings.follow_up, outcome, None, period, name in settings.recurrent)


def plan_analyses(study: Study, store: Store) -> list[Analysis]:
    """Every method and follow-up for a named outcome; the primary one alone for a scanned group, stratum or period."""
    settings, planned = study.settings, []
    ways = [(method, follow_up) for method in study.shown_methods(store) for follow_up in tables.FOLLOW_UPS]
    strata = strata_of(study, store)
    for outcome, (name, role) in enumerate(zip(study.outcomes.names, study.outcomes.roles, strict=True)):
        primary = primary_analysis(settings, outcome, None if role == "scan" else name)
        has_risks = role == "outcome" and not primary.is_recurrent
        planned.append(primary._replace(risk_days=tuple(sorted({*settings.risk_at_days})) * has_risks))
        if role != "scan" and not study.is_variant:
            planned += [primary._replace(method=way[0], follow_up=way[1]) for way in ways if way != primary[:2]]
        if role == "outcome":
            planned += [primary._replace(stratum=stratum) for stratum in strata]
            edges = [primary.period[0] - 1, *sorted({*settings.split_at_days}), NEVER] * bool(settings.split_at_days)
            planned += [primary._replace(period=(before + 1, last)) for before, last in pairwise(edges)]
    return planned


def estimate_effects(study: Study, store: Store) -> None:
    settings, outcomes, enrolment = study.settings, study.outcomes, store.collect(tables.ENROLMENT)
    if not (planned := plan_analyses(study, store)):
        store.write(tables.ATTRITION, enrolment)
        for empty in results.DIAGNOSTICS, results.ESTIMATES:
            store.write(empty, pd.DataFrame(columns=empty.names))
        return
    cohort, strata, of_interest = cohort_of(settings, store), strata_of(study, store), range(len(settings.outcomes))
    cohort = cohort._replace(members=with_strata(cohort.members, study, store))
    if (balance := store.collect(tables.BALANCE_CHECKS))["rebalanced_on"].notna().any():
        cohort = cohort.joined(store.rows(tables.OUTCOME_WEIGHTS))
    whole_period, parts, described = planned[0].period, [], list[Result]()
    for batch in analyse(cohort, planned, range(0) if study.is_variant else of_interest):
        parts.append(effects.effects(batch, outcomes, strata))
        described += [r for r in batch if r.analysis.outcome in of_interest and r.analysis[3:5] == (None, whole_period)]
    table = pd.concat(parts, ignore_index=True)

    nulls = calibration.fit_nulls(table)
    table = calibration.calibrate(table, nulls).assign(
        negative_control=table["role"] == "negative_control",
        is_primary=(table["method"] == settings.method) & (table["follow_up"] == settings.follow_up),
    )
    equipoise = diagnostics.share_in_equipoise(store.rows(tables.PROFILES), arm_sizes(enrolment))
    checks = diagnostics.diagnose(table, balance, equipoise, nulls)
    table["verdict"] = diagnostics.worst_verdicts(checks)
    is_period = (table["first_day"] != whole_period[0]) | (table["last_day"] != whole_period[1])
    whole = table[table["by"].isna() & ~is_period]
    named = calibration.adjust_for_bias(whole[whole["role"] != "scan"])
    store.write(results.ESTIMATES, named)
    if study.is_variant:
        return

    store.write(results.DIAGNOSTICS, checks.loc[named.index])
    store.write(results.SURVIVAL, effects.survival_curves(described, outcomes))
    store.write(results.CENSORING, effects.censoring(described, outcomes))
    store.write(tables.ATTRITION, effects.outcome_attrition(enrolment, _last_steps(settings, named)))
    if settings.risk_at_days:
        verdicts = named.loc[named["is_primary"], ["outcome", "verdict"]]
        store.write(results.RISKS, effects.risks(described, outcomes).merge(verdicts, on="outcome"))
    if strata:
        within = table[table["by"].notna()].assign(largest_smd=checks.query("diagnostic == 'balance'")["value"])
        store.write(results.STRATUM_ESTIMATES, effects.with_interaction(within))
    if settings.split_at_days:
        periods = table[is_period]
        last_days = periods["last_day"].astype("Int64").mask(periods["last_day"] == NEVER)
        store.write(results.PERIOD_ESTIMATES, periods.assign(last_day=last_days))
    if settings.scan:
        earlier = scan.earlier_imbalance(cohort, len(outcomes.names))
        store.write(results.SCAN, scan.rank_signals(whole[whole["is_primary"]], earlier))


def _last_steps(settings: StudySettings, estimates: pd.DataFrame) -> list[pd.DataFrame]:
    """The crude estimates and the primary ones, each with the rule that leaves its people as its `reason`."""
    days, until = settings.earlier_outcome_days, "before" if settings.index_day_at_risk else "on or before"
    new_cases = f"No outcome {until} the index date" + (f", back to {days} days" if days is not None else "")
    lag = f", and still followed after the lag of {settings.lag_days} days" * bool(settings.lag_days)
    crude = estimates[(estimates["method"] == CRUDE) & (estimates["follow_up"] == settings.follow_up)]
    rules = ["With or without an earlier outcome" if n in settings.recurrent else new_cases for n in crude["outcome"]]
    return [
        crude.assign(reason=[rule + lag for rule in rules]),
        estimates[estimates["is_primary"]].assign(
            reason="Matched" if METHODS[settings.method].is_matching else "Weighted"
        ),
    ]
