"""Finds the events that are outcomes: the named ones, the negative controls, and every diagnosis group of a scan."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numba import njit
from scipy import sparse

from rxcohort.claims.code_lists import diagnosis_groups
from rxcohort.claims.timelines import list_offsets, list_values
from rxcohort.cohorts.batches import values
from rxcohort.cohorts.design import Design
from rxcohort.cohorts.treatment import from_days
from rxcohort.definitions.events import NEVER, union
from rxcohort.errors import UserError
from rxcohort.settings.definitions import form
from rxcohort.settings.study import StudySettings

MAX_SCANNED_GROUPS = 20_000


class Outcomes(NamedTuple):
    names: list[str]
    roles: np.ndarray
    """`outcome`, `negative_control` or `scan`, in that order."""
    finders: tuple[form.Finder, ...] = ()
    """The definitions of those that are not scanned."""
    groups: sparse.csr_array | None = None
    """[code id, outcome]: whether a scanned outcome holds the code."""

    def named(self) -> "Outcomes":
        count = len(self.finders)
        return Outcomes(self.names[:count], self.roles[:count], self.finders)

    def of_interest(self) -> "Outcomes":
        count = np.count_nonzero(self.roles == "outcome")
        return Outcomes(self.names[:count], self.roles[:count], self.finders[:count])

    def claim_free_days(self, settings: StudySettings) -> np.ndarray:
        """For each outcome, the days without a claim that separate two events; 0 if only its first counts."""
        days = np.zeros(len(self.names), np.int32)
        days[: len(self.finders)] = [settings.recurrent.get(name, 0) for name in self.named().names]
        return days


class OutcomeEvents(NamedTuple):
    """One entry for each event and outcome that it is. Those of one person and outcome are in the order of days."""

    owners: np.ndarray
    outcomes: np.ndarray
    days: np.ndarray


def resolve_outcomes(settings: StudySettings, codes: pd.DataFrame) -> Outcomes:
    named, controls = settings.events("outcomes"), settings.events("negative_controls")
    names, holds = [*named, *controls], None
    if settings.scan:
        numbers, groups = pd.factorize(diagnosis_groups(codes), sort=True)
        if not 0 < len(groups) <= MAX_SCANNED_GROUPS:
            raise UserError(
                f"scan: the diagnoses fall in {len(groups):,} groups and it takes 1 to {MAX_SCANNED_GROUPS:,}. "
                "Too many can be merged by giving the source a file of diagnosis groups."
            )
        ids = np.flatnonzero(numbers >= 0)
        cells = np.ones(len(ids), bool), (ids, numbers[ids] + len(names))
        holds = sparse.csr_array(cells, (len(codes), len(names) + len(groups)))
        names += map(str, groups)
    counts = len(named), len(controls), len(names) - len(named) - len(controls)
    roles = np.repeat(["outcome", "negative_control", "scan"], counts)
    return Outcomes(names, roles, (*named.values(), *controls.values()), holds)


def first_day_at_risk(settings: StudySettings) -> int:
    """The fewest days after the index date at which an outcome is no earlier case."""
    return 0 if settings.index_day_at_risk else 1


def outcome_events(members: pa.RecordBatch, design: Design, outcomes: Outcomes) -> OutcomeEvents:
    """An earlier case that can leave a person out counts only if it was known on the index date."""
    index_days, is_recurrent = values(members, "index_day"), outcomes.claim_free_days(design.settings) > 0
    first_days = index_days + first_day_at_risk(design.settings)
    people, on_index_date = design.people(members), design.people_on(members, index_days)
    parts = [np.empty((3, 0), np.int32)]
    for number, finder in enumerate(outcomes.finders):
        events = people.find(finder)
        if form.looks_ahead(finder) and not is_recurrent[number]:
            known = on_index_date.find(finder)
            events = union([known.at(known.start < first_days[known.person]), from_days(events, first_days)])
        parts.append(np.array([events.person, np.full(events.size, number), events.start], np.int32))
    if (groups := outcomes.groups) is not None:
        oldest = index_days - (NEVER if (days := design.settings.earlier_outcome_days) is None else days)
        record = list_offsets(members["codes"]), list_values(members["codes"]), list_values(members["days"])
        held = groups.indptr.astype(np.int64), groups.indices.astype(np.int64)
        parts.append(_first_of_groups(*record, oldest.astype(np.int64), *held, len(outcomes.names)))
    owners, numbers, days = np.hstack(parts)
    return OutcomeEvents(owners.astype(np.int64), numbers, days)


@njit(cache=True)
def _first_of_groups(
    offsets: np.ndarray,
    codes: np.ndarray,
    days: np.ndarray,
    oldest: np.ndarray,
    group_offsets: np.ndarray,
    groups: np.ndarray,
    count: int,
) -> np.ndarray:
    """The person, the group and the day (rows) of each person's first event of each group from their `oldest` day."""
    found, size = np.empty((3, np.diff(group_offsets)[codes].sum()), np.int32), 0
    last_case = np.full(count, -1)
    for person in range(len(offsets) - 1):
        for event in range(offsets[person], offsets[person + 1]):
            for place in range(group_offsets[codes[event]], group_offsets[codes[event] + 1]):
                if last_case[groups[place]] != person and days[event] >= oldest[person]:
                    last_case[groups[place]] = person
                    found[0, size], found[1, size], found[2, size] = person, groups[place], days[event]
                    size += 1
    return found[:, :size]
