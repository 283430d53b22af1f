"""Finds the first fill of every drug at once, in a batch of timelines."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from rxcohort.claims.timelines import list_offsets, list_values, owners_of
from rxcohort.definitions.events import NEVER, Events, last_end

#: Keys hold a day in this many bits, counted from a day long before any claim.
_DAY_BITS, _FIRST_DAY = 20, -(2**19)


class Fills(NamedTuple):
    """Every fill of some drugs, as ascending keys of person, drug and day."""

    keys: np.ndarray
    drug_count: int

    @classmethod
    def of(cls, timelines: pa.RecordBatch, drugs_of_code: sparse.csr_array) -> "Fills":
        """`drugs_of_code` is [code id, drug]: whether an event of the code is a fill of the drug."""
        codes = list_values(timelines["codes"])
        events = np.flatnonzero(np.diff(drugs_of_code.indptr)[codes])
        held, empty = drugs_of_code[codes[events]], cls(codes[:0], drugs_of_code.shape[1])
        events = events[owners_of(held.indptr)]
        people, days = owners_of(list_offsets(timelines["codes"]))[events], list_values(timelines["days"])[events]
        return empty._replace(keys=np.sort(empty._keys(people, held.indices, days)))

    def first(self, people: np.ndarray, drug: int) -> np.ndarray:
        """The day of each person's first fill of a drug, or `NEVER`."""
        wanted = self._keys(people, drug, _FIRST_DAY)
        found = (self.keys if len(self.keys) else np.array([-1])).take(np.searchsorted(self.keys, wanted), mode="clip")
        return np.where(found >> _DAY_BITS == wanted >> _DAY_BITS, found % 2**_DAY_BITS + _FIRST_DAY, NEVER)

    def starts(self, timelines: pa.RecordBatch, washout_days: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The person, the drug and the day of each first fill that has the washout before it in its spell."""
        firsts = self.keys[np.diff(self.keys >> _DAY_BITS, prepend=-1) > 0]
        (people, drugs), days = np.divmod(firsts >> _DAY_BITS, self.drug_count), firsts % 2**_DAY_BITS + _FIRST_DAY
        edges = (list_values(timelines[name]) for name in ("spell_starts", "spell_ends"))
        spells = Events.of(owners_of(list_offsets(timelines["spell_starts"])), *edges)
        is_start = last_end(Events.of(people, days - washout_days, days), spells) >= days
        return people[is_start], drugs[is_start], days[is_start]

    def soon_after(self, people: np.ndarray, drugs: np.ndarray, days: np.ndarray, window: int) -> sparse.csr_array:
        """[drug, other drug]: how many of some starts have a fill of the other on their day or in `window` more."""
        owners, filled = np.divmod(self.keys >> _DAY_BITS, self.drug_count)
        by_day = (owners << _DAY_BITS) + self.keys % 2**_DAY_BITS
        order, begins = np.argsort(by_day), (people << _DAY_BITS) + days - _FIRST_DAY
        first, stop = (np.searchsorted(by_day[order], begins + lag) for lag in (0, window + 1))
        offsets = np.append(0, np.cumsum(stop - first))
        starts = owners_of(offsets)
        others = filled[order[first[starts] + np.arange(len(starts)) - offsets[starts]]]
        starts, others = np.divmod(np.unique(starts * self.drug_count + others), self.drug_count)
        return sparse.csr_array((np.ones(len(starts), int), (drugs[starts], others)), (self.drug_count,) * 2)

    def _keys(self, people: np.ndarray, drugs: np.ndarray | int, days: np.ndarray | int) -> np.ndarray:
        return (people.astype(np.int64) * self.drug_count + drugs << _DAY_BITS) + days - _FIRST_DAY
