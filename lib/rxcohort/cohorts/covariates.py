"""Covariates: the traits of each member, and an indicator for each code and group in four look-back windows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numba import njit
from scipy import sparse

from rxcohort.claims.timelines import DRUG, VISIT, Care, list_array, list_offsets, list_values
from rxcohort.cohorts.code_groups import CodeGroups
from rxcohort.cohorts.design import Design
from rxcohort.cohorts.history import History
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.cohorts.traits import COUNTS, SCORES, TRAIT_NAMES, TRAITS, included_traits, trait_covariates
from rxcohort.definitions.events import NEVER
from rxcohort.definitions.people import People

#: The window of the codes that a person never had before its days. To start a drug is not like refilling it.
NEW = "new in the last month"
#: The greatest number of days before the index date that each window includes.
WINDOWS = {NEW: 30, "last month": 30, "last year": 365, "ever": NEVER}
EVER, _NEW, _DAYS = len(WINDOWS) - 1, [*WINDOWS].index(NEW), tuple(map(int, WINDOWS.values()))
#: The columns of `codes` that name a covariate.
LABELS = ["kind", "system", "code", "name"]
#: The columns of `members` that covariates are made from.
COVARIATE_COLUMNS = (*TRAITS, "index_day", "indicators")


@dataclass(frozen=True)
class Covariates:
    """Turns members into covariates. The codes, the named covariates and the groups are numbered in that order."""

    traits: list[str]
    """Those that `exclude_covariates` leaves."""
    is_used: np.ndarray
    """For each number, whether scores, vectors and diagnostics may use it."""
    named: np.ndarray
    """The columns of `indicators` that hold the named covariates, and then those of `earlier_events`."""
    asked: np.ndarray
    """The first part of `named`, which the settings list."""
    members: sparse.csr_array
    """[code or named covariate, group]"""
    least: np.ndarray
    """For each group, how many of its codes a person needs."""

    @classmethod
    def of(cls, design: Design, groups: CodeGroups | None = None) -> Self:
        members = groups.members if groups else sparse.csr_array((len(design.kinds), 0), dtype=np.float32)
        least = groups.labels["least"].to_numpy(int) if groups else np.empty(0, int)
        is_used = np.append(design.is_covariate, np.ones(len(least), bool))
        named, settings = named_columns(design), design.settings
        return cls(included_traits(settings), is_used, named, named[: len(settings.covariates)], members, least)

    def indicators(self, members: pa.RecordBatch) -> sparse.csr_array:
        """Whether each member (row) had each code or group in each window (column 4 x number + window)."""
        own = indicators(members, self.members.shape[0])
        if not len(self.least):
            return own
        groups = self.members.indptr, self.members.indices, self.least
        offsets, columns = _with_groups(own.indptr, own.indices, *groups)
        shape = len(members), own.shape[1] + len(WINDOWS) * len(self.least)
        return sparse.csr_array((np.ones(len(columns), np.float32), columns, offsets), shape)

    def matrix(self, members: pa.RecordBatch, indicators: sparse.csr_array) -> sparse.csr_array:
        """[member, covariate]: all the `trait_covariates`, then the `indicators`."""
        traits = np.column_stack([*trait_covariates(members, TRAITS).values()]).astype(np.float32)
        return sparse.hstack([sparse.csr_array(traits), indicators], format="csr")

    @property
    def is_excluded(self) -> np.ndarray:
        """For each column of `matrix`, whether `exclude_covariates` names it."""
        traits = [name.split(":")[0] not in self.traits for name in TRAIT_NAMES]
        return np.concatenate([traits, np.repeat(~self.is_used, len(WINDOWS))])


def describe_history(history: History, people: People, index_days: np.ndarray, design: Design) -> dict[str, Any]:
    """The columns of `members` that come from what was known on the index date."""
    exact = np.zeros(history.people, np.int32)
    for bit, criterion in enumerate(design.criteria["exact"].values()):
        exact[people.meet(criterion, index_days)] |= 1 << bit
    kinds = np.where(design.is_covariate, design.kinds, -1)
    recent = history.keep((history.lags <= WINDOWS["last year"]) & design.is_covariate[history.codes])
    history = history.keep(design.kinds[history.codes] < VISIT)
    month = history.keep(history.lags <= WINDOWS["last month"])
    named = np.zeros((history.people, len(design.criteria["covariates"])), bool)
    for number, criterion in enumerate(design.criteria["covariates"].values()):
        named[:, number] = people.meet(criterion, index_days)
    edges = np.append(0, history.sizes().cumsum())
    offsets, columns = _indicator_lists(edges, history.codes, history.lags, named, len(design.kinds))
    ever, lately = kinds[history.codes], kinds[month.codes]
    is_drug_ever = np.outer(kinds == DRUG, np.arange(len(WINDOWS)) == EVER).ravel()
    return {
        **_scores(recent, design),
        "stays": _count_runs(recent.keep(recent.care & Care.INPATIENT != 0), apart=2),
        "emergency_visits": _count_runs(recent.keep(recent.care & Care.EMERGENCY != 0), apart=1),
        "exact": exact,
        **{name: history.sizes(ever == kind) for name, kind in COUNTS.items()},
        **{f"recent_{name}": month.sizes(lately == kind) for name, kind in COUNTS.items()},
        "drugs": np.diff(np.append(0, is_drug_ever[columns].cumsum())[offsets]).astype(np.int32),
        "indicators": list_array(offsets, columns),
    }


@njit(cache=True)
def _indicator_lists(
    edges: np.ndarray, codes: np.ndarray, lags: np.ndarray, named: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the ascending columns of `indicators`. A person's events are in the order of their days."""
    offsets, columns = np.zeros(len(edges), np.int64), np.empty(len(_DAYS) * len(codes) + named.sum(), np.int32)
    owner, oldest, latest, size = np.full(count, -1), np.empty(count, np.int64), np.empty(count, np.int64), 0
    distinct = np.empty(count, np.int32)
    for person in range(len(edges) - 1):
        found = 0
        for event in range(edges[person], edges[person + 1]):
            code = codes[event]
            if owner[code] != person:
                owner[code], oldest[code], distinct[found] = person, lags[event], code
                found += 1
            latest[code] = lags[event]
        for code in np.sort(distinct[:found]):
            for window, days in enumerate(_DAYS):
                if (oldest[code] if window == _NEW else latest[code]) <= days:
                    columns[size] = len(_DAYS) * code + window
                    size += 1
        for number in np.flatnonzero(named[person]):
            columns[size] = len(_DAYS) * (count - named.shape[1] + number) + EVER
            size += 1
        offsets[person + 1] = size
    return offsets, columns[:size].copy()


@njit(cache=True, nogil=True)
def _with_groups(
    offsets: np.ndarray, columns: np.ndarray, group_offsets: np.ndarray, groups: np.ndarray, least: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each person's columns of `indicators`, and then those of the groups of which they have enough codes."""
    windows, most = len(_DAYS), len(columns)
    for column in columns:
        most += group_offsets[column // windows + 1] - group_offsets[column // windows]
    ends, found, size = np.zeros_like(offsets), np.empty(most, np.int32), 0
    owner, counts = np.full(windows * len(least), -1, np.int32), np.zeros(windows * len(least), np.int32)
    for person in range(len(offsets) - 1):
        own = columns[offsets[person] : offsets[person + 1]]
        found[size : size + len(own)] = own
        size += len(own)
        for column in own:
            code, window = divmod(column, windows)
            for place in range(group_offsets[code], group_offsets[code + 1]):
                cell = windows * groups[place] + window
                counts[cell], owner[cell] = counts[cell] * (owner[cell] == person) + 1, person
                found[size] = windows * (len(group_offsets) - 1) + cell
                size += counts[cell] == least[groups[place]]
        ends[person + 1] = size
    return ends, found[:size].copy()


def _scores(history: History, design: Design) -> dict[str, np.ndarray]:
    if not (design.comorbidities and len(design.comorbidities.code_ids)):
        return dict.fromkeys(SCORES, np.zeros(history.people, np.float32))
    cells = np.ones(len(history.codes), np.float32), history.codes, np.append(0, history.sizes().cumsum())
    return design.comorbidities.scores(sparse.csr_array(cells, (history.people, len(design.kinds))))


def _count_runs(history: History, apart: int) -> np.ndarray:
    """How many of each person's events follow the one before by at least `apart` days, or are the first."""
    return history.keep(
        (np.diff(history.owners, prepend=-1) > 0) | (np.diff(history.lags, prepend=0) <= -apart)
    ).sizes()


def named_columns(design: Design) -> np.ndarray:
    """The columns of `indicators` that hold the named covariates."""
    return len(WINDOWS) * np.arange(len(design.kinds) - len(design.criteria["covariates"]), len(design.kinds)) + EVER


def indicators(members: pa.RecordBatch, code_count: int) -> sparse.csr_array:
    """The stored part of `Covariates.indicators`, which has no groups."""
    columns, offsets = list_values(members["indicators"]).astype(np.int32), list_offsets(members["indicators"])
    cells = np.ones(len(columns), np.float32), columns, offsets.astype(np.int32)
    return sparse.csr_array(cells, (len(members), len(WINDOWS) * code_count))


def code_shares(members: Rows, code_count: int) -> np.ndarray:
    """For each code id, the share of the members who have it in their history."""

    def tally(batch: pa.RecordBatch) -> Columns:
        columns = list_values(batch["indicators"])
        counts = np.bincount(columns[columns % len(WINDOWS) == EVER] // len(WINDOWS), minlength=code_count)
        ids = np.flatnonzero(counts[:code_count])
        return {"code_id": np.append(-1, ids), "people": np.append(len(batch), counts[ids])}

    totals = members.select("indicators").map(tally, {"code_id": "int", "people": "bigint"}).sum_by("code_id")
    return np.bincount(totals["code_id"][1:], totals["people"][1:], code_count) / totals["people"][0]


def name_order(codes: pd.DataFrame) -> np.ndarray:
    """The positions of rows in the order of their codes' names. Ids depend on which refresh first brought a code."""
    return np.lexsort([codes["name"], codes["code"].str.casefold(), codes["system"], codes["kind"]])


def in_name_order(codes: pd.DataFrame, columns: np.ndarray) -> np.ndarray:
    """The positions of some ascending columns of `indicators`, by the `name_order` of their codes."""
    return name_order(codes.iloc[columns // len(WINDOWS)])


def indicator_names(codes: pd.DataFrame, columns: np.ndarray) -> list[str]:
    """A distinct name for each column of `indicators`, such as `diagnosis icd9 4019 Hypertension, last year`."""
    rows, windows = codes.iloc[columns // len(WINDOWS)], np.array([*WINDOWS])[columns % len(WINDOWS)]
    return [
        f"{kind} {system} {code}, {window}" if name == code else f"{kind} {system} {code} {name}, {window}"
        for kind, system, code, name, window in zip(*(rows[n].tolist() for n in LABELS), windows.tolist(), strict=True)
    ]


def covariate_names(codes: pd.DataFrame, columns: np.ndarray) -> list[str]:
    """The names of some ascending columns of `Covariates.matrix`."""
    is_trait = columns < len(TRAIT_NAMES)
    traits = [TRAIT_NAMES[column] for column in columns[is_trait]]
    return traits + indicator_names(codes, columns[~is_trait] - len(TRAIT_NAMES))
