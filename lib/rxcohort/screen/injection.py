"""Measures a screen by injecting harms of known size into pairs that are taken to have none.

The added events exist only inside a task, and only for the task's own drug. They have codes of their own, which
belong to a copy of the outcome. So no covariate, comparator or calibration sees them, and one task serves all ratios.
"""

import logging
from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import ndtri

from rxcohort.cohorts.batches import values
from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.cohorts.outcomes import outcome_events
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.cohorts.sampling import hash_ids
from rxcohort.definitions.events import NEVER
from rxcohort.screen.added_events import Courses, with_events
from rxcohort.screen.outcomes import as_outcomes
from rxcohort.screen.pipeline import prepare
from rxcohort.screen.planning import Task
from rxcohort.screen.signals import ranking, weigh_evidence
from rxcohort.screen.starts import Fills
from rxcohort.screen.tasks import NO_OUTCOME, Screen, sampled_starts
from rxcohort.settings.screen import ScreenSettings
from rxcohort.stats.hashing import mix, uniform
from rxcohort.stats.threads import one_blas_thread
from rxcohort.study.scan import FALSE_DISCOVERY_RATE
from rxcohort.study.store import Store
from rxcohort.tables.claims import TIMELINES
from rxcohort.tables.embedding import EMBEDDINGS
from rxcohort.tables.screen import SCREEN, SCREEN_OUTCOMES
from rxcohort.tables.screen_checks import SCREEN_INJECTED, SCREEN_INJECTED_SUMMARY, SCREEN_KNOWN

log = logging.getLogger(__name__)

MOST_DRUGS, OUTCOMES_A_DRUG = 30, 20
#: In both arms together, since a bound on the drug's own events would pick pairs that are high by chance.
LEAST_EVENTS = 20
_PAIR = ["drug", "outcome"]
_TESTS = {"drug_id": "int", "outcome_id": "int", "label": "string", "target_events": "bigint"} | dict.fromkeys(
    ["score", "hazard_ratio", "ci_low", "ci_high"], "double"
)


def inject(settings: ScreenSettings, codes: pd.DataFrame, seed: int, store: Store) -> None:
    """Writes `screen_injected` and its summary, from a store with a finished screen and any `screen_known`."""
    known = store.collect(SCREEN_KNOWN) if settings.known else None
    pairs = choose_pairs(store.rows(SCREEN), store.collect(SCREEN_OUTCOMES), known, seed)
    if pairs.empty:  # Not an error, which would take the scores of the list with it.
        log.warning("Warning: screen.inject needs a pair with %d events, and the screen has none.", LEAST_EVENTS)
        for table in SCREEN_INJECTED, SCREEN_INJECTED_SUMMARY:
            store.write(table, pd.DataFrame(columns=table.names))
        return
    screen = InjectedScreen.of(pairs, settings, codes, seed, store)
    log.info("screen-checks: injecting harms into %d pairs of %d drugs", len(pairs), pairs["drug"].nunique())
    rows = screen.copies.merge(screen.tests(store.rows(TIMELINES)), "left", ["drug_id", "outcome_id"])
    rows = rows.assign(signal=rows["p"] <= _largest_p(store.rows(SCREEN)), covers=_covers(rows))
    store.write(SCREEN_INJECTED, rows.astype({"target_events": "Int64", "label": object}))

    by_ratio = rows.assign(error=np.log(rows["hazard_ratio"] / rows["injected_ratio"])).groupby("injected_ratio")
    summary = by_ratio.agg(
        pairs=("drug", "size"), signalled=("signal", "mean"), bias=("error", "median"), coverage=("covers", "mean")
    )
    store.write(SCREEN_INJECTED_SUMMARY, summary.astype({"coverage": float}).reset_index())


def choose_pairs(screened: Rows, groups: pd.DataFrame, known: pd.DataFrame | None, seed: int) -> pd.DataFrame:
    """A random `drug` and `outcome` a row, with enough events: the list's non-harms if any has, else any but harms."""
    listed = known if known is not None else pd.DataFrame(columns=SCREEN_KNOWN.names)
    non_harms = listed[listed["is_scored"].eq(True) & listed["harm"].eq(False)].set_index(_PAIR).index
    every, disjoint = listed.set_index(_PAIR).index, set(groups["outcome"][groups["calibrates"]])

    def candidates(batch: pa.RecordBatch) -> pd.DataFrame:
        rows = batch.to_pandas().dropna().query(f"target_events + comparator_events >= {LEAST_EVENTS}")
        keys = rows.set_index(_PAIR).index
        return rows.assign(is_listed=keys.isin(non_harms), pairs=1)[keys.isin(non_harms) | ~keys.isin(every)]

    tested = screened.select(*_PAIR, "outcome_name", "hazard_ratio", "target_events", "comparator_events")
    drugs = tested.map(candidates, {"drug": "string", "is_listed": "boolean", "pairs": "bigint"})
    drugs = drugs.sum_by("drug", "is_listed")
    is_listed = bool(drugs["is_listed"].any())
    names = drugs["drug"][drugs["is_listed"] == is_listed]
    chosen = set(names.iloc[np.argsort(_luck(names, seed))[:MOST_DRUGS]])

    def firsts(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows[rows["drug"].isin(chosen) & (rows["is_listed"] == is_listed)]
        # A group and its codes would be much the same trial, so the groups that share no diagnosis come first.
        order = np.lexsort([_luck(rows["drug"] + "/" + rows["outcome"], seed), ~rows["outcome"].isin(disjoint)])
        return rows.iloc[order].groupby("drug").head(OUTCOMES_A_DRUG)

    columns = dict.fromkeys([*_PAIR, "outcome_name"], "string") | {"is_listed": "boolean"}
    found = tested.map(lambda batch: firsts(candidates(batch)), columns).collect().to_pandas()
    return firsts(found).sort_values(_PAIR, ignore_index=True)


@dataclass(frozen=True)
class InjectedScreen(Screen):
    copies: pd.DataFrame
    """A row for each pair and `injected_ratio`: its `drug_id`, the `real_id` of its outcome, the `outcome_id` of its
    copy of that outcome, and the `code_id` of its added events. Each drug numbers the last two afresh."""

    @classmethod
    def of(
        cls, pairs: pd.DataFrame, settings: ScreenSettings, codes: pd.DataFrame, seed: int, store: Store
    ) -> "InjectedScreen":
        copies = pairs.merge(pd.DataFrame({"injected_ratio": sorted({1.0, *(settings.inject or ())})}), how="cross")
        numbers = copies.groupby("drug").cumcount()
        screen = prepare(settings, _with_blank_codes(codes, numbers.max() + 1), seed, store)
        copies = copies.assign(
            drug_id=pd.Index(screen.plan.drugs["drug"]).get_indexer(copies["drug"]),
            real_id=pd.Index(screen.groups["outcome"]).get_indexer(copies["outcome"]),
            outcome_id=len(screen.groups) + numbers,
            code_id=len(codes) + numbers,
        )
        return cls(**{field.name: getattr(screen, field.name) for field in fields(screen)}, copies=copies)

    def tests(self, timelines: Rows) -> pd.DataFrame:
        """What the screen makes of each copy, with its `p`."""
        drugs, first_copy = set(self.copies["drug_id"]), len(self.groups)

        def tests_of(batch: pa.RecordBatch) -> Columns:
            rows = weigh_evidence(batch.to_pandas().query(f"outcome_id != {NO_OUTCOME}"))
            return rows[rows["outcome_id"] >= first_copy]

        parts = self.run(timelines, [task for task in self.plan.tasks() if task.drug in drugs])
        tests = parts.map_groups(["drug_id"], tests_of, _TESTS).collect()
        return ranking(LocalRows(tests))(tests.to_pandas())[[*_TESTS, "p"]]

    def _work(self, people: pa.RecordBatch, task: Task) -> pd.DataFrame:
        own = self.copies[self.copies["drug_id"] == task.drug]
        real = self.groups.iloc[own["real_id"]]
        copies = real.assign(
            outcome_id=own["outcome_id"].to_numpy(),
            code_ids=[[*ids, added] for ids, added in zip(real["code_ids"], own["code_id"], strict=True)],
            calibrates=False,
        )
        screen = replace(self, groups=pd.concat([self.groups, copies], ignore_index=True))
        with one_blas_thread():
            return Screen._work(screen, self.with_harms(people, task.drug), task)

    def with_harms(self, people: pa.RecordBatch, drug: int) -> pa.RecordBatch:
        """The timelines of a task, with the added events of one drug's copies."""
        fills, copies = Fills.of(people, self.plan.drugs_of_code), self.copies[self.copies["drug_id"] == drug]
        owners, drugs, days = sampled_starts(people, fills, self.plan, self.settings.washout_days, self.seed)
        owners, days = owners[drugs == drug], days[drugs == drug]
        keys = hash_ids(people["person_id"].take(owners), self.seed, f"inject {copies['drug'].iloc[0]}")
        # In one order, so that each of a drug's tasks fits the very same rates.
        owners, days, keys = (each[np.argsort(keys)] for each in (owners, days, keys))
        starters = pa.record_batch([*people.take(owners).columns, days], [*people.schema.names, "index_day"])
        design, outcomes = self.design_of(drug), copies.groupby("real_id")
        courses = Courses.of(starters, design, self.known[EMBEDDINGS])
        keys = mix(keys[courses.owners], courses.starts)
        real = outcome_events(starters, design, as_outcomes(self.groups.iloc[[*outcomes.groups]], len(self.codes)))
        added = []
        for number, (real_id, own) in enumerate(outcomes):
            first_days, is_own = np.full(len(owners), NEVER), real.outcomes == number
            first_days[real.owners[is_own]] = real.days[is_own]
            on = courses.added_days(first_days, uniform(keys, real_id), own["injected_ratio"].to_numpy())
            ratios, cases = np.nonzero(on != NEVER)
            added.append([owners[courses.owners[cases]], on[ratios, cases], own["code_id"].to_numpy()[ratios]])
        return with_events(people, *np.hstack(added))


def _with_blank_codes(codes: pd.DataFrame, count: int) -> pd.DataFrame:
    """More codes, of a kind that is neither a covariate nor an outcome of the screen."""
    ids, model = len(codes) + np.arange(count), codes[codes["kind"] == "diagnosis"].index[0]
    names, nothing = [f"injected_{id_}" for id_ in ids], {"classes": None, "translations": None, "people": 0}
    blank = codes.loc[[model] * count].assign(code_id=ids, kind="observation", code=names, name=names, **nothing)
    return pd.concat([codes, blank], ignore_index=True)


def _largest_p(screened: Rows) -> float:
    """The p-value that one more pair would need to be a signal of the real screen, by Benjamini and Hochberg."""

    def tally(batch: pa.RecordBatch) -> Columns:
        return {"all": [0], "tests": [len(batch) - batch["p"].null_count], "signals": [values(batch, "signal").sum()]}

    totals = screened.select("p", "signal").map(tally, dict.fromkeys(["all", "tests", "signals"], "bigint"))
    tests, signals = totals.sum_by("all").loc[0, ["tests", "signals"]]
    return FALSE_DISCOVERY_RATE * min((signals + 1) / tests, 1)


def _covers(rows: pd.DataFrame) -> pd.Series:
    """Added events multiply the real ones, and so their chance error too, which a real harm's would average out."""
    ratios = rows["injected_ratio"]
    margins = np.log(rows["ci_high"] / rows["ci_low"]) / 2
    copied = ndtri(0.975) ** 2 * (ratios - 1 / ratios) / rows["target_events"].clip(1)
    covers = np.log(rows["hazard_ratio"] / ratios).abs() <= np.sqrt(margins**2 + copied)
    return covers.astype("boolean").mask(margins.isna())


def _luck(texts: pd.Series, seed: int) -> np.ndarray:
    return hash_ids(pa.array(texts.tolist(), pa.string()), seed, "inject")
