"""Collects the data-quality issues that packing finds, for the `remarks` column of `timelines`. Needs no JVM."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.records import Issue
from rxcohort.claims.timelines import list_array


class PersonRecords(NamedTuple):
    """Records, each with the position of its person."""

    people: np.ndarray
    records: np.ndarray

    def at(self, which: np.ndarray) -> "PersonRecords":
        return PersonRecords(self.people[which], self.records[which])


class IssueLog:
    """A rejected row is kept with its record, for the `rejected` table. Other issues are only counted."""

    def __init__(self) -> None:
        self._parts: list[np.ndarray] = []

    def reject(self, issue: Issue, rows: PersonRecords) -> None:
        people, records = rows.at(bits.LEADS_ROW.read(rows.records) == 1)
        self._add(people, bits.SOURCE.read(records), issue, 1, records)

    def count(self, issue: Issue, rows: PersonRecords, weights: np.ndarray | None = None) -> None:
        keys, groups = np.unique(rows.people * bits.SOURCE.limit + bits.SOURCE.read(rows.records), return_inverse=True)
        counts = np.bincount(groups, weights).astype(np.int64)
        people, sources = np.divmod(keys[counts > 0], bits.SOURCE.limit)
        self._add(people, sources, issue, counts[counts > 0], 0)

    def by_person(self, people: int) -> pa.ListArray:
        table = np.concatenate(self._parts, axis=1)
        owners, *small, records = table[:, np.lexsort(table[::-1])]
        fields = [*(field.astype(np.int32) for field in small), records]
        return list_array(offsets_of(owners, people), pa.StructArray.from_arrays(fields, _STORED_FIELDS))

    def _add(self, *fields: np.ndarray | int) -> None:
        self._parts.append(np.array(np.broadcast_arrays(*fields), np.int64))


_STORED_FIELDS = ["source", "remark", "rows", "record"]


def offsets_of(owners: np.ndarray, people: int) -> np.ndarray:
    return np.searchsorted(owners, np.arange(people + 1))
