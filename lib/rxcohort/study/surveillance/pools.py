"""The pools within which a series compares its people, and the imbalance that matching has left in them.

A pool is the people who joined at one look in matched sets of one make-up, such as one target and two comparators.
Matching gives them the same weight within each arm, so their events compare without weights.

An exact test cannot take the weights with which a study then balances its arms. The same regression instead says how
far a person's covariates lean to the target within their pool, which shifts the chance that their event is a target's.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.cohorts.batches import as_lists, list_matrix, values
from rxcohort.cohorts.rows import Columns, Declared, Rows
from rxcohort.study.store import Store
from rxcohort.tables.study import FOLLOW_UP, MEMBERS, PROFILES
from rxcohort.tables.table import PERSON_ID

#: The regression shrinks as if it had so many more people, all in balance.
_RIDGE_PEOPLE = 100
#: A shift leaves each arm at least this share of its chance.
_LEAST_SHARE = 0.05
_PRESENT = {"person_id": PERSON_ID, "is_target": "boolean", "index_day": "int", "last_day": "int"}
_PRESENT |= {"outcomes": "array<int>", "onsets": "array<int>", "terms": "array<float>"}


class Pools(NamedTuple):
    """The people of a bounded number of whole pools."""

    people: pa.RecordBatch
    """Their rows of `surveillance_members`, and what the cohort now says of them, which is null if they have left."""
    is_followed: np.ndarray
    """Whether each is matched, and still in the cohort and in the same arm."""
    numbers: np.ndarray
    """Each person's pool."""

    @classmethod
    def of(cls, people: pa.RecordBatch) -> "Pools":
        people = people.sort_by("person_id")  # The order of a sum decides its last digits.
        sizes = values(people, "set_size").astype(np.int64)
        is_followed = (values(people, "is_target") == values(people, "treated")) & (sizes > 1)
        return cls(people, is_followed, pd.factorize(sizes << 32 | values(people, "set_targets"))[0])

    def centred(self, columns: np.ndarray) -> np.ndarray:
        """Columns of those who are followed, less their pool's mean. One that is constant becomes exact zeros."""
        pools = self.numbers[self.is_followed]
        differences = columns - pd.DataFrame(columns).groupby(pools).transform("first").to_numpy()
        return differences - pd.DataFrame(differences).groupby(pools).transform("mean").to_numpy()

    def terms(self) -> np.ndarray:
        """The centred covariates of those who are followed. There must be somebody."""
        return self.centred(list_matrix(self.people["terms"].filter(pa.array(self.is_followed))).astype(float))

    def leanings(self, coefficients: np.ndarray) -> np.ndarray:
        """By how much each person's log odds of being a target exceed their pool's, to the first order."""
        leanings = np.zeros(len(self.people))
        if self.is_followed.any():
            leanings[self.is_followed] = self.terms() @ coefficients
        return leanings


def with_present(people: Rows, store: Store, follow_up: str) -> Rows:
    """Rows of `surveillance_members`, with each person's present follow-up, outcomes and covariates."""

    def describe(batch: pa.RecordBatch) -> Columns:
        terms = np.column_stack(
            [values(batch, "logit"), *(list_matrix(batch[n]) for n in ("choice_vector", "leading"))]
        )
        renamed = {"is_target": batch["treated"], "last_day": batch[f"{follow_up}_days"], "terms": as_lists(terms)}
        return {name: batch[name] for name in batch.schema.names} | renamed

    profiles = store.rows(PROFILES).select("person_id", "treated", "logit", "choice_vector", "leading")
    present = store.rows(FOLLOW_UP).join(profiles).join(store.rows(MEMBERS).select("person_id", "index_day"))
    return people.left_join(present.map(describe, _PRESENT))


def map_pools(people: Rows, function: Callable[[Pools], Columns], into: Declared) -> Rows:
    return people.map_groups(["look", "chunk"], lambda rows: function(Pools.of(rows)), into)


def fit_imbalance(people: Rows) -> np.ndarray:
    """The coefficients of the arm on the covariates within pools: one Newton step of a logistic regression from 0."""

    def tally(pools: Pools) -> Columns:
        sums = np.empty(0)
        if pools.is_followed.any():
            treated, terms = values(pools.people, "treated")[pools.is_followed] * 1.0, pools.terms()
            shares = treated - pools.centred(treated[:, None])[:, 0]
            sums = np.append(
                len(terms), np.vstack([(treated - shares) @ terms, (terms.T * shares * (1 - shares)) @ terms])
            )
        return {"cell": np.arange(len(sums)), "total": sums}

    sums = map_pools(people, tally, {"cell": "int", "total": "double"}).sum_by("cell")["total"].to_numpy()
    if not len(sums):
        return sums
    rows = sums[1:].reshape(-1, int(np.sqrt(len(sums) - 1)))
    scores, information, spreads = rows[0], rows[1:], np.diag(rows[1:])
    return np.linalg.solve(information + np.diag(np.where(spreads > 0, spreads * _RIDGE_PEOPLE / sums[0], 1)), scores)


def shifted(chances: np.ndarray, leanings: np.ndarray) -> np.ndarray:
    """The shift is linear, since only so do the chances add up to the targets along each covariate."""
    moved = chances + chances * (1 - chances) * leanings
    return moved.clip(_LEAST_SHARE * chances, 1 - _LEAST_SHARE * (1 - chances))
