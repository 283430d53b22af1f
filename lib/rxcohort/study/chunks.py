"""An analysis as a row, and the people of a bounded part of a cohort as that analysis observes them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from numba import njit
from scipy import sparse

from rxcohort.claims.timelines import list_offsets, list_values, owners_of
from rxcohort.cohorts.batches import list_matrix, values
from rxcohort.cohorts.censoring_weights import INTERVAL
from rxcohort.cohorts.follow_up import END_REASONS
from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.cohorts.rows import Columns, Declared, Rows
from rxcohort.definitions.events import NEVER
from rxcohort.stats.survival import Exit
from rxcohort.study.adjustments import CRUDE, METHODS
from rxcohort.study.strata import Stratum

#: After people are taken out, the arms are weighed again in up to so many slices of the propensity score, with one
#: for every so many people of the smaller arm.
_SLICES, _PEOPLE_A_SLICE = 10, 100
NO_OUTCOME = -1
_Kept = TypeVar("_Kept")


class Analysis(NamedTuple):
    """One estimate to make from a `Cohort`."""

    method: str
    """The adjustment."""
    follow_up: str
    outcome: int
    """A position in `Outcomes`, or `NO_OUTCOME`."""
    stratum: Stratum | None = None
    """Whom to keep; by default, everybody."""
    period: tuple[int, int] = (1, NEVER)
    """The first and the last day after the index date that are at risk."""
    is_recurrent: bool = False
    risk_days: tuple[int, ...] = ()
    """The days by which to estimate each arm's risk."""

    def reaches(self, days: np.ndarray) -> np.ndarray:
        """Whether those who leave on these days count as analysed. Without a lag or a later period, all do."""
        return days >= (self.period[0] if self.period[0] > 1 else 0)

    def days_at_risk(self, days: np.ndarray) -> np.ndarray:
        """The time at risk of those who leave on these days."""
        return np.maximum(days - (self.period[0] - 1), 0)


class Observed(NamedTuple):
    """Rows that add up to the follow-up of a chunk's people. Each person has one row, and then any that amend it."""

    days: np.ndarray
    exits: np.ndarray
    arm: np.ndarray
    weight: np.ndarray
    people: np.ndarray
    """How many people a row stands for: 1, 0 or -1."""
    owners: np.ndarray

    def at(self, rows: np.ndarray | slice) -> "Observed":
        return Observed(*(column[rows] for column in self))

    def joined(self, *others: "Observed") -> "Observed":
        return Observed(*map(np.concatenate, zip(self, *others, strict=True)))


class Chunk:
    """Whole matched sets of a `Cohort`."""

    def __init__(self, members: pa.RecordBatch, methods: Sequence[str], first_day: int) -> None:
        """An outcome before `first_day`, which counts from the index date, is an earlier one."""
        self.members = members.sort_by("person_id")  # The order of a sum decides its last digits.
        self.treated = values(self.members, "treated")
        self.outcomes, self.onsets = list_values(self.members["outcomes"]), list_values(self.members["onsets"])
        self._methods, self._first_day = methods, first_day
        self._cache: dict[tuple, Any] = {}

    @cached_property
    def owners(self) -> np.ndarray:
        """For each of `outcomes` and `onsets`, the member's row."""
        return owners_of(list_offsets(self.members["outcomes"]))

    @cached_property
    def _by_outcome(self) -> sparse.csc_array:
        cells = self.onsets, self.outcomes, list_offsets(self.members["outcomes"])
        return sparse.csr_array(cells, (len(self.treated), self.outcomes.max(initial=0) + 1)).tocsc()

    @cached_property
    def propensity(self) -> np.ndarray:
        return values(self.members, "propensity")

    def sets(self, method: str) -> np.ndarray:
        """Each person's matched set, numbered from 0."""
        return self._once(("sets", method), lambda: pd.factorize(self._of_method("sets", method))[0])

    def reasons(self, follow_up: str) -> np.ndarray:
        """Why each person's follow-up would end without an outcome, as a position in `END_REASONS`."""
        return self._once(("reasons", follow_up), lambda: values(self.members, f"{follow_up}_end"))

    def weights(self, analysis: Analysis) -> np.ndarray:
        """Each person's weight; 0 for those outside the stratum, and for those who had the outcome before.

        Within each slice of the propensity score, the comparators who remain are scaled to lose the same share of
        their weight as the targets have. So a slice that loses all of one arm loses the other too.
        """
        method, stratum = analysis.method, analysis.stratum
        own = self._rebalanced.get(analysis.outcome) if METHODS[method].is_balanced else None
        given, cells, before = self._once(("weights", method, own), lambda: self._sliced(method, own))
        cases, onsets = self.cases(analysis)
        earlier = cases[onsets < self._first_day]
        if stratum is None and not len(earlier):
            return given
        weights = given.copy() if stratum is None else given * (self._levels[:, stratum.by] == stratum.level)
        weights[earlier] = 0
        return weights if method == CRUDE else _rescaled(weights, cells, before)

    def observe(self, analysis: Analysis) -> Observed:
        """Whoever has the outcome before the period's first day leaves on that day, with no event."""
        rows = self._once(("rows", analysis.follow_up), lambda: self._without_outcome(analysis.follow_up))
        weights, (cases, onsets), (first, last) = self.weights(analysis), self.cases(analysis), analysis.period
        has_staying = self._has_staying(analysis.follow_up)
        rows = rows._replace(weight=rows.weight * weights[rows.owners] if has_staying else weights)
        if analysis.is_recurrent:
            is_counted = (first <= onsets) & (onsets <= np.minimum(rows.days[cases], last))
            rows = self._without_pauses(rows._replace(days=np.minimum(rows.days, last)), analysis.outcome)
            return self._with_events(rows, analysis, cases[is_counted], onsets[is_counted])
        ends = np.full(len(weights), NEVER, np.int32)
        ends[cases] = np.maximum(onsets, 0)
        days, exits = _until(rows.days, rows.exits, ends[rows.owners] if has_staying else ends, first, last)
        return rows._replace(days=days, exits=exits)

    def _without_outcome(self, follow_up: str) -> Observed:
        days, count = values(self.members, f"{follow_up}_days"), len(self.treated)
        exits = np.where(self.reasons(follow_up) == END_REASONS.index("death"), Exit.DEATH, 0).astype(np.int32)
        everybody, arm = np.arange(count), self.treated.astype(np.int32)
        rows = Observed(days, exits, arm, self._staying(follow_up, everybody, days), np.ones(count), everybody)
        if not self._has_staying(follow_up):
            return rows
        # A weight that changes after some day is a row that leaves on that day, and weighs the difference.
        offsets = list_offsets(self.members["staying"])
        owners = owners_of(offsets)
        last_days = ((np.arange(len(owners)) - offsets[owners] + 1) * INTERVAL).astype(np.int32)
        owners, last_days = owners[last_days < days[owners]], last_days[last_days < days[owners]]
        changes = self._staying(follow_up, owners, last_days) - self._staying(follow_up, owners, last_days + 1)
        return rows.joined(Observed(last_days, 0 * last_days, arm[owners], changes, 0 * changes, owners))

    def _without_pauses(self, rows: Observed, outcome: int) -> Observed:
        """Takes out each pause: less the person's rows as far as its last day, plus those as far as its onset."""
        pauses = list_values(self.members["pauses"]).reshape(-1, 3)
        is_own = pauses[:, 0] == outcome
        of_person = sparse.csr_array((np.ones(len(rows.owners)), (rows.owners, np.arange(len(rows.owners)))))
        paused = of_person[owners_of(list_offsets(self.members["pauses"]) // 3)[is_own]]
        own, (_, onsets, ends) = rows.at(paused.indices), pauses[is_own][owners_of(paused.indptr)].T
        until_end = own._replace(days=np.minimum(own.days, ends), exits=0 * own.exits)
        until_onset = until_end._replace(days=np.minimum(own.days, onsets.clip(self._first_day - 1)))
        less = until_end._replace(weight=-own.weight, people=-own.people)
        return rows.joined(less, until_onset.at(until_onset.days >= 0))

    def _with_events(self, rows: Observed, analysis: Analysis, cases: np.ndarray, onsets: np.ndarray) -> Observed:
        """An event that does not end follow-up is a row that has it, less a row that is censored on the same day."""
        weight = self.weights(analysis)[cases] * self._staying(analysis.follow_up, cases, onsets)
        ones = np.ones(len(cases), np.int32)
        events = Observed(onsets, ones * np.int32(Exit.EVENT), rows.arm[cases], weight, 1.0 * ones, cases)
        return rows.joined(events, events._replace(exits=0 * ones, weight=-weight, people=-events.people))

    def _has_staying(self, follow_up: str) -> bool:
        return follow_up == "as_treated" and "staying" in self.members.schema.names

    def _staying(self, follow_up: str, people: np.ndarray, days: np.ndarray) -> np.ndarray:
        """The censoring weights of some people, each on their day."""
        if not self._has_staying(follow_up):
            return np.ones(len(people))
        offsets, weights = list_offsets(self.members["staying"]), list_values(self.members["staying"])
        positions = np.minimum(offsets[people] + (days - 1).clip(0) // INTERVAL, offsets[people + 1] - 1)
        return weights[positions].astype(float)

    def _sliced(self, method: str, own: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each person's weight and cell, which is 2 x slice + arm, and the total weight [slice, arm]."""
        given = self._of_method("weights", method) if own is None else list_matrix(self.members["own_weights"])[:, own]
        weights = np.ascontiguousarray(given)
        smaller_arm = np.bincount(self.treated[weights > 0], minlength=2).min()
        count = int(np.clip(smaller_arm // _PEOPLE_A_SLICE, 1, _SLICES))
        order = np.argsort(self.propensity)
        totals = weights[order].cumsum()
        edges = self.propensity[order[np.searchsorted(totals, totals[-1] * np.arange(1, count) / count)]]
        cells = 2 * np.searchsorted(edges, self.propensity) + self.treated
        return weights, cells, np.bincount(cells, weights, 2 * count).reshape(-1, 2)

    @cached_property
    def _rebalanced(self) -> dict[int, int]:
        """The outcomes that have weights of their own, with their places in `own_weights`."""
        outcomes = self.members["rebalanced"][0].as_py() if "rebalanced" in self.members.schema.names else []
        return {outcome: place for place, outcome in enumerate(outcomes)}

    @cached_property
    def _levels(self) -> np.ndarray:
        return list_matrix(self.members["strata"])

    def cases(self, analysis: Analysis) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the onsets of those who have the outcome, at any time."""
        held, outcome = self._by_outcome, analysis.outcome
        entries = slice(*held.indptr[outcome : outcome + 2]) if 0 <= outcome < held.shape[1] else slice(0)
        return held.indices[entries], held.data[entries]

    def _of_method(self, column: str, method: str) -> np.ndarray:
        return self._once((column,), lambda: list_matrix(self.members[column]))[:, self._methods.index(method)]

    def _once(self, key: tuple, make: Callable[[], _Kept]) -> _Kept:
        if key not in self._cache:
            self._cache[key] = make()
        return self._cache[key]


@njit(cache=True, nogil=True)
def _rescaled(weights: np.ndarray, cells: np.ndarray, before: np.ndarray) -> np.ndarray:
    after, scales = np.zeros(before.size), np.ones(before.size)
    for person in range(len(weights)):
        after[cells[person]] += weights[person]
    for number, (comparators, targets) in enumerate(before):
        if comparators and targets:  # A slice that never had both arms has no balance to restore.
            kept = after[2 * number] / comparators
            scales[2 * number] = after[2 * number + 1] / targets / kept if kept > 0 else 0
            scales[2 * number + 1] = kept > 0
    for person in range(len(weights)):
        weights[person] *= scales[cells[person]]
    return weights


@njit(cache=True, nogil=True)
def _until(
    days: np.ndarray, exits: np.ndarray, onsets: np.ndarray, first: int, last: int
) -> tuple[np.ndarray, np.ndarray]:
    """The day and the `Exit` of rows that end at their onset, if they reach it. Only days `first` to `last` count."""
    ends, ways = np.empty_like(days), np.empty_like(exits)
    for row in range(len(days)):
        day, way = min(days[row], onsets[row]), Exit.EVENT.value if onsets[row] <= days[row] else exits[row]
        ends[row], ways[row] = min(day, last), way if first <= day <= last else Exit.CENSORED.value
    return ends, ways


class Cohort(NamedTuple):
    """All that analyses need to know of a study's members."""

    members: Rows
    """The columns of `member_weights` and of `follow_up`, and of any `strata`, `staying` and `outcome_weights`."""
    methods: Sequence[str]
    """The method of each entry of `sets` and `weights`."""
    first_day: int = 1
    """An outcome before this day after the index date is an earlier one."""
    chunks: Sequence[Chunk] = ()
    """What `held` has made."""

    def held(self) -> "Cohort":
        """The cohort, for many passes: if its members are in this process, their chunks are made only once."""
        if not isinstance(self.members, LocalRows):
            return self
        return self._replace(
            chunks=[Chunk(rows, self.methods, self.first_day) for rows in self.members.groups(["chunk"])]
        )

    def joined(self, more: Rows) -> "Cohort":
        return self._replace(members=self.members.join(more), chunks=())

    def map(self, function: Callable[[Chunk], Columns], into: Declared) -> Rows:
        if self.chunks and isinstance(self.members, LocalRows):
            return self.members.apply(function, self.chunks, into)
        methods, first_day = self.methods, self.first_day
        return self.members.map_groups(["chunk"], lambda rows: function(Chunk(rows, methods, first_day)), into)

    def total(self, tally: Callable[[Chunk], Columns], keys: Sequence[str], sums: Sequence[str]) -> pd.DataFrame:
        """Applies `tally` to each chunk, and adds up its columns `sums` by its integer columns `keys`."""
        return self.map(tally, dict.fromkeys(keys, "int") | dict.fromkeys(sums, "double")).sum_by(*keys)
