"""The coded history of each index date. Covariates, vectors and bins see nothing else."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rxcohort.claims.timelines import list_offsets, list_values, owners_of
from rxcohort.cohorts.design import Design


class History(NamedTuple):
    """One entry an event, in the order of people: its owner, its code, its days before the index date, its `care`."""

    people: int
    owners: np.ndarray
    codes: np.ndarray
    lags: np.ndarray
    care: np.ndarray

    def keep(self, events: np.ndarray) -> "History":
        positions = np.flatnonzero(events)
        return History(self.people, *(column.take(positions) for column in self[1:]))

    def sizes(self, events: np.ndarray | None = None) -> np.ndarray:
        """Each person's number of events, or of some of them."""
        owners = self.owners if events is None else self.owners[events]
        return np.diff(np.searchsorted(owners, np.arange(self.people + 1, dtype=owners.dtype))).astype(np.int32)


def history_of(timelines: pa.RecordBatch, index_days: np.ndarray, design: Design) -> History:
    """Every event up to and on each index date, but for that day's fills of the study's drugs."""
    owners, codes = owners_of(list_offsets(timelines["codes"])).astype(np.int32), list_values(timelines["codes"])
    lags = index_days.astype(np.int32)[owners] - list_values(timelines["days"])
    is_known, same_day = lags > 0, np.flatnonzero(lags == 0)
    is_known[same_day] = ~np.isin(codes[same_day], design.hidden_on_index_day.code_ids)
    return History(len(timelines), owners, codes, lags, list_values(timelines["care"])).keep(is_known)
