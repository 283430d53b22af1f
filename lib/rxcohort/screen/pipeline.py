"""A whole screen, from timelines to ranked signals. It runs on any `Store`, and so on either executor."""

import logging
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.errors import UserError
from rxcohort.screen.outcomes import outcome_groups
from rxcohort.screen.planning import NO_COMPARATOR, Plan, Task, make_plan
from rxcohort.screen.signals import ranking, weigh_evidence
from rxcohort.screen.tasks import NO_OUTCOME, Screen
from rxcohort.settings.screen import ScreenSettings
from rxcohort.study.store import Store
from rxcohort.tables import screen as tables
from rxcohort.tables.claims import HIERARCHY, TIMELINES
from rxcohort.tables.embedding import CODE_GROUPS, EMBEDDINGS

log = logging.getLogger(__name__)

#: The tasks run in rounds of about so many events, each with a scan of its own. A killed run keeps the finished ones.
EVENTS_A_ROUND, MOST_ROUNDS = 250_000_000, 10
#: Runs the round of some number, or finds it done, and gives its rows from where they are stored.
Checkpoint = Callable[[int, Callable[[], Rows]], Rows]
_TESTS = {"drug_id": "int", "comparator_id": "int", "outcome_id": "int", "score": "double"} | {
    column.name: column.type
    for column in tables.SCREEN.columns
    if column.name in ("hazard_ratio", "label", "comparators")
    or column.name.startswith(("ci_", "self_controlled_"))
    or column.name.endswith("_events")
}


def prepare(settings: ScreenSettings, codes: pd.DataFrame, seed: int, store: Store) -> Screen:
    known = {table: store.collect(table) for table in (EMBEDDINGS, CODE_GROUPS, HIERARCHY) if store.has(table)}
    groups = outcome_groups(codes, known.get(HIERARCHY), settings.outcomes).reset_index(drop=True)
    plan = make_plan(store.rows(TIMELINES), codes, known[EMBEDDINGS], settings)
    return Screen(settings, codes, known, groups, plan, seed)


def run_screen(screen: Screen, store: Store, checkpoint: Checkpoint = lambda _, run: run()) -> None:
    plan, rounds = screen.plan, _rounds([*screen.plan.tasks()])
    if not rounds:
        raise UserError(f"screen: no drug of screen.drugs has the {screen.settings.min_starts:,} starts of min_starts.")
    log.info("screen: %d comparisons of %d drugs", plan.pairs["reason"].isna().sum(), plan.drugs["is_screened"].sum())

    def run(number: int) -> Rows:
        log.info("screen: round %d of %d", number + 1, len(rounds))
        return screen.run(store.rows(TIMELINES), rounds[number])

    parts = reduce(lambda done, more: done.union(more), (checkpoint(n, partial(run, n)) for n in range(len(rounds))))
    drugs, outcomes = (
        plan.drugs[["drug", "drug_name"]],
        screen.groups[["outcome", "outcome_name", "level", "is_ranked"]],
    )

    def estimates(batch: pa.RecordBatch) -> Columns:
        rows = batch.to_pandas().query(f"comparator_id != {NO_COMPARATOR} and outcome_id != {NO_OUTCOME}")
        return _named(rows, drugs, outcomes).query("is_ranked")

    def tests_of(batch: pa.RecordBatch) -> Columns:
        rows = batch.to_pandas().query(f"outcome_id != {NO_OUTCOME}")
        return weigh_evidence(rows[outcomes["is_ranked"].to_numpy()[rows["outcome_id"]]])

    tests = parts.map_groups(["drug_id"], tests_of, _TESTS)
    rank = ranking(tests)
    store.write(tables.SCREEN, tests.map(lambda rows: _named(rank(rows.to_pandas()), drugs, outcomes), tables.SCREEN))
    store.write(tables.SCREEN_ESTIMATES, parts.map(estimates, tables.SCREEN_ESTIMATES))
    store.write(tables.SCREEN_OUTCOMES, screen.groups)
    verdicts = parts.map(lambda rows: rows.filter(rows["outcome_id"].to_numpy() == NO_OUTCOME), parts.schema).collect()
    _write_verdicts(plan, verdicts.to_pandas(), store)


def _rounds(tasks: list[Task]) -> list[list[Task]]:
    count = min(int(np.ceil(sum(task.events for task in tasks) / EVENTS_A_ROUND)), MOST_ROUNDS, len(tasks))
    return [tasks[number::count] for number in range(count)]


def _named(rows: pd.DataFrame, drugs: pd.DataFrame, outcomes: pd.DataFrame | None = None) -> pd.DataFrame:
    comparators = drugs.set_axis(["comparator", "comparator_name"], axis=1)
    rows = rows.join(drugs, on="drug_id").join(comparators, on="comparator_id")
    return rows if outcomes is None else rows.join(outcomes, on="outcome_id")


def _write_verdicts(plan: Plan, verdicts: pd.DataFrame, store: Store) -> None:
    pairs = plan.pairs.rename(columns={"drug": "drug_id", "comparator": "comparator_id", "reason": "untried"})
    pairs = pairs.merge(verdicts, how="left", on=["drug_id", "comparator_id"])
    pairs = pairs.assign(reason=pairs["reason"].where(pairs["untried"].isna(), pairs["untried"]))
    counts = dict.fromkeys(["target_people", "comparator_people"], "Int64")
    store.write(tables.SCREEN_COMPARISONS, _named(pairs, plan.drugs[["drug", "drug_name"]]).astype(counts))

    sound = np.bincount(pairs["drug_id"], pairs["reason"].isna(), len(plan.drugs)).astype(int)
    nearest = "It has no sound comparator. Of the nearest: " + pairs.groupby("drug_id")["reason"].first().dropna()
    reasons = plan.drugs["reason"].where(plan.drugs["reason"].notna() | (sound > 0), nearest)
    failed = verdicts[verdicts["comparator_id"] == NO_COMPARATOR].set_index("drug_id")["reason"]
    reasons.update("It has no self-controlled estimates, and so can give no signal. " + failed)
    drugs = plan.drugs.assign(comparators=sound, reason=reasons)
    store.write(tables.SCREEN_DRUGS, drugs[drugs["is_asked"] | drugs.index.isin(pairs["comparator_id"])])
