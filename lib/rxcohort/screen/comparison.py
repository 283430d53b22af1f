"""One comparison of a screen: the study of two drugs, in memory, for every outcome that has enough events."""

import numpy as np
import pandas as pd

from rxcohort.claims.timelines import list_offsets, list_values, owners_of
from rxcohort.cohorts.batches import list_matrix, values
from rxcohort.cohorts.follow_up import follow_members
from rxcohort.cohorts.new_users import arm_sizes
from rxcohort.cohorts.outcomes import Outcomes
from rxcohort.study import effects
from rxcohort.study.analyses import analyse
from rxcohort.study.diagnostics import share_in_equipoise
from rxcohort.study.estimation import primary_analysis
from rxcohort.study.pipeline import STEPS
from rxcohort.study.scan import MIN_EVENTS
from rxcohort.study.store import Store, Study, cohort_of
from rxcohort.tables import study as tables

#: Stricter than a study's, as nobody vets the comparators. Below it they are often given for another illness.
MIN_EQUIPOISE = 0.5
_STEPS = {step.name: step.run for step in STEPS}


def judge(study: Study, store: Store) -> dict[str, object]:
    """Runs the study as far as its balance. Gives the columns of `screen_comparisons` that say whether it is sound."""
    for name in "cohort", "scores":
        _STEPS[name](study, store)
    sizes = arm_sizes(store.collect(tables.ENROLMENT))
    if (equipoise := share_in_equipoise(store.rows(tables.PROFILES), sizes)) < MIN_EQUIPOISE:
        return {"equipoise": equipoise, "reason": "The two are not in equipoise."}
    for name in "pairs", "balance":
        _STEPS[name](study, store)
    balance = store.collect(tables.BALANCE_CHECKS).iloc[-1]
    members = store.rows(tables.MEMBER_WEIGHTS).collect()
    is_matched = list_matrix(members["weights"])[:, -1] > 0
    people = np.bincount(values(members, "treated")[is_matched], minlength=2)
    return {f"{arm}_people": count for arm, count in zip(tables.ARMS, people, strict=True)} | {
        "equipoise": equipoise,
        "largest_smd": balance["value"],
        "reason": f"The arms stay unbalanced in {balance['detail']}." if balance["verdict"] == "fail" else None,
    }


def estimate(study: Study, store: Store, outcomes: Outcomes) -> pd.DataFrame:
    """The primary estimate of each outcome with enough events, for a study that `judge` has run."""
    followed = follow_members(store.rows(tables.MEMBERS), study.design, outcomes)
    store.write(tables.FOLLOW_UP, followed)
    rows = followed.collect()
    onsets, owners = list_values(rows["onsets"]), owners_of(list_offsets(rows["onsets"]))
    is_event = (onsets > 0) & (onsets <= values(rows, "as_treated_days")[owners])
    tested = np.flatnonzero(np.bincount(list_values(rows["outcomes"])[is_event]) >= MIN_EVENTS)
    planned = [primary_analysis(study.settings, outcome, None) for outcome in tested.tolist()]
    parts = [effects.effects(batch, outcomes, {}) for batch in analyse(cohort_of(study.settings, store), planned)]
    if not parts:
        return pd.DataFrame()
    table = pd.concat(parts, ignore_index=True).assign(outcome_id=tested)
    table = table[(table["target_count"] + table["comparator_count"] > 0)]
    return _as_counts(table[(table["target_days"] > 0) & (table["comparator_days"] > 0)])


def _as_counts(table: pd.DataFrame) -> pd.DataFrame:
    """Adds `log_ratio`, and scales the two counts so that they give the ratio's own standard error."""
    ours, theirs = (table[f"{arm}_count"] + 0.5 * table["hazard_ratio"].isna() for arm in ("target", "comparator"))
    rate_ratio = ours / table["target_time"] / (theirs / table["comparator_time"])
    scale = ((1 / ours + 1 / theirs) / table["standard_error"] ** 2).fillna(1)
    log_ratio = np.log(table["hazard_ratio"].fillna(rate_ratio))
    return table.assign(log_ratio=log_ratio, target_count=ours * scale, comparator_count=theirs * scale)
