"""Chooses the drugs to screen and their comparators, and divides the work into bounded tasks."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from scipy import sparse

from rxcohort.claims.code_entries import ANY_ROUTE
from rxcohort.claims.code_index import DRUGS, EXPOSURES
from rxcohort.claims.code_lists import CodeList
from rxcohort.claims.timelines import TIMELINE_COLUMNS, list_offsets
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.embedding.vectors import nearest
from rxcohort.errors import UserError
from rxcohort.screen.starts import Fills
from rxcohort.settings.screen import ScreenSettings
from rxcohort.tables.embedding import NEW_DRUG

#: The comparators of a drug, by default and from a list; and the candidates that they are taken from.
COMPARATORS, MOST_LISTED, CANDIDATES = 3, 20, 30
#: Two drugs are companions if this share of either's new users fill the other within so many days.
COMPANION_SHARE, COMPANION_DAYS = 0.3, 90
#: The events in the timelines of one task, at about 12 bytes each. One drug may bring half of them.
MOST_EVENTS = 24_000_000
MOST_DRUGS = 20_000
NO_COMPARATOR = -1


class Task(NamedTuple):
    drug: int
    comparators: tuple[int, ...]
    """Positions in `Plan.drugs`, as `drug` is. `NO_COMPARATOR` stands for the self-controlled estimates."""
    events: float


class Plan(NamedTuple):
    drugs: pd.DataFrame
    """One row a drug: its `code_id`, `events`, `is_asked`, `is_screened`, and most columns of `screen_drugs`."""
    drugs_of_code: sparse.csr_array
    """[code id, position in `drugs`]"""
    pairs: pd.DataFrame
    """The candidates tried: the positions `drug` and `comparator`, `rank`, `similarity`, `co_use` and any `reason`."""

    def tasks(self) -> Iterator[Task]:
        """A drug's comparisons share a task while they fit, so that its users are sent only once."""
        events = (self.drugs["events"] * self.drugs["sampled"]).to_numpy()
        tried = self.pairs[self.pairs["reason"].isna()].groupby("drug")["comparator"].agg(list)
        for drug in np.flatnonzero(self.drugs["is_screened"]).tolist():
            task = Task(drug, (NO_COMPARATOR,), events[drug])
            for comparator in tried.get(drug, []):
                if task.events + events[comparator] > MOST_EVENTS + 1:
                    yield task
                    task = Task(drug, (), events[drug])
                task = Task(drug, (*task.comparators, comparator), task.events + events[comparator])
            yield task


def make_plan(timelines: Rows, codes: pd.DataFrame, embeddings: pd.DataFrame, settings: ScreenSettings) -> Plan:
    """It takes one pass over the timelines, which counts starts and co-use."""
    asked = _drug_ids("screen.drugs", settings.drugs, codes)
    vectors = embeddings[embeddings["role"] == NEW_DRUG]
    allowed = (
        _drug_ids("screen.comparators", settings.comparators, codes) if settings.comparators else vectors["code_id"]
    )
    popular = codes["code_id"][codes["people"] >= settings.min_starts]
    among = vectors[vectors["code_id"].isin(allowed) & vectors["code_id"].isin(popular)]
    pairs = nearest(vectors, [*set(asked) & set(popular)], CANDIDATES, among)
    drugs = codes.loc[np.union1d(asked, pairs["other_id"]).astype(int), ["code_id", "system", "code", "name"]]
    if len(drugs) > MOST_DRUGS:
        raise UserError(f"screen.drugs: {len(drugs):,} drugs are over the limit of {MOST_DRUGS:,}. Name ingredients.")
    drugs, drugs_of_code = _with_entries(drugs.reset_index(drop=True), codes)
    for side, ids in ("drug", "code_id"), ("comparator", "other_id"):
        pairs[side] = np.searchsorted(drugs["code_id"], pairs.pop(ids))

    drugs[["starts", "events"]], pairs["co_use"] = _count_use(timelines, drugs_of_code, pairs, settings.washout_days)
    shares = settings.most_starts / drugs["starts"].clip(1), MOST_EVENTS / 2 / drugs["events"].clip(1)
    drugs = drugs.assign(sampled=np.minimum(*shares).clip(upper=1), is_asked=drugs["code_id"].isin(asked))
    has_starts = (drugs["starts"] >= settings.min_starts).to_numpy()
    drugs["is_screened"] = drugs["is_asked"] & has_starts
    pairs = pairs[has_starts[pairs["drug"]] & has_starts[pairs["comparator"]]]
    is_alternative = pairs["co_use"] < COMPANION_SHARE
    nearer = is_alternative.groupby(pairs["drug"]).cumsum() - is_alternative
    pairs = pairs.assign(reason=first_that_holds({"The two are often taken together.": ~is_alternative}))
    pairs = pairs[nearer < (MOST_LISTED if settings.comparators else COMPARATORS)]
    reasons = {
        "It is only a comparator.": ~drugs["is_asked"],
        "No entry of a code list stands for it.": np.diff(drugs_of_code.tocsc().indptr) == 0,
        f"It has fewer than {settings.min_starts:,} starts.": ~has_starts,
        "It has no new-drug vector.": ~drugs["code_id"].isin(vectors["code_id"]),
        "No other drug has enough starts.": ~drugs.index.isin(pairs["drug"]),
    }
    return Plan(drugs.assign(reason=first_that_holds(reasons)), drugs_of_code, pairs)


def first_that_holds(conditions: Mapping[str, ArrayLike]) -> np.ndarray:
    """For each row, the name of the first condition that it meets, or None."""
    holds = np.array([*conditions.values()], bool)
    return np.array([*conditions, None], object)[np.where(holds.any(axis=0), holds.argmax(axis=0), -1)]


def _drug_ids(label: str, entries: list[str], codes: pd.DataFrame) -> np.ndarray:
    # As a name, a bare wildcard would mean the systemic forms alone.
    entries = [f"{ANY_ROUTE}:*" if entry == "*" else entry for entry in entries]
    return np.unique(CodeList(label, entries, DRUGS).drugs(codes)["code_id"])


def _with_entries(drugs: pd.DataFrame, codes: pd.DataFrame) -> tuple[pd.DataFrame, sparse.csr_array]:
    """A drug is what its entry matches, as in a study's settings."""
    entries = "drug:" + drugs["system"] + ":" + drugs["code"]
    holds = sparse.lil_array((len(drugs), len(codes)), dtype=bool)
    for position, entry in enumerate(entries):
        try:
            holds[position, sorted(CodeList("screen", [entry], EXPOSURES).ids(codes))] = True
        except UserError:  # One odd code must not stop the screen. The drug is listed with that reason.
            continue
    is_shared = drugs["code"].duplicated(keep=False)
    named = {"drug": drugs["code"].mask(is_shared, drugs["system"] + ":" + drugs["code"]), "drug_name": drugs["name"]}
    return drugs[["code_id"]].assign(**named, entry=entries), sparse.csr_array(holds.T)


def _count_use(
    timelines: Rows, drugs_of_code: sparse.csr_array, pairs: pd.DataFrame, washout_days: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each drug, its starts and the events of those who start it; and for each pair, its `co_use`."""
    count, (ours, theirs) = drugs_of_code.shape[1], pairs[["drug", "comparator"]].to_numpy(int).T

    def tally(batch: pa.RecordBatch) -> Columns:
        fills = Fills.of(batch, drugs_of_code)
        people, drugs, days = fills.starts(batch, washout_days)
        sizes = np.diff(list_offsets(batch["codes"]))[people]
        together = fills.soon_after(people, drugs, days, COMPANION_DAYS)
        totals = np.bincount(drugs, None, count), np.bincount(drugs, sizes, count)
        shared = (together[ours, theirs], together[theirs, ours]) if len(ours) else ()
        every = np.concatenate([*totals, *shared]).astype(np.int64)
        return {"position": np.arange(len(every)), "total": every}

    counted = timelines.select(*TIMELINE_COLUMNS).map(tally, {"position": "int", "total": "bigint"})
    totals = counted.sum_by("position")["total"].to_numpy()
    by_drug, by_pair = totals[: 2 * count].reshape(2, count), totals[2 * count :].reshape(2, len(ours))
    return by_drug.T, (by_pair / by_drug[0][[ours, theirs]].clip(1)).max(axis=0)
