"""Timelines as kernels see them: the flat arrays of a batch of people."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F

#: What a source's events may be.
KINDS = ("drug", "diagnosis", "procedure", "measurement", "observation", "visit")
#: A fill of a product is an event of that product, and an event of each of its ingredients, which are drugs.
DRUG, DIAGNOSIS, PROCEDURE, MEASUREMENT, OBSERVATION, VISIT, PRODUCT = range(7)
EMBEDDED_KINDS = KINDS[:MEASUREMENT]
#: The days that a fill covers where the source does not say.
USUAL_SUPPLY = 30
EVENTS_AT_ONCE = 250_000


class Care(IntEnum):
    """Bits of an event's `care`. Shifted by `PRINCIPAL_SHIFT`, a bit says that it was principal in that setting."""

    INPATIENT = 1
    OUTPATIENT = 2
    EMERGENCY = 4
    UNKNOWN = 8


PRINCIPAL_SHIFT = 4


class Timelines(NamedTuple):
    """Person `i` owns events `offsets[i]:offsets[i + 1]` and spells `spell_offsets[i]:spell_offsets[i + 1]`.

    Events are distinct and sorted by (day, code); days count from 1970-01-01; a spell includes both its ends.
    """

    offsets: np.ndarray
    days: np.ndarray
    codes: np.ndarray
    spell_offsets: np.ndarray
    spell_starts: np.ndarray
    spell_ends: np.ndarray

    @classmethod
    def from_arrow(cls, batch: pa.RecordBatch) -> Self:
        return cls(
            list_offsets(batch["days"]),
            list_values(batch["days"]),
            list_values(batch["codes"]),
            list_offsets(batch["spell_starts"]),
            list_values(batch["spell_starts"]),
            list_values(batch["spell_ends"]),
        )

    @property
    def people(self) -> int:
        return len(self.offsets) - 1


#: The columns that `Timelines.from_arrow` reads.
TIMELINE_COLUMNS = ("days", "codes", "spell_starts", "spell_ends")
#: The columns that the scan for new users does not read.
UNSCANNED = ("details", "remarks", "digest", "source_rows")


def list_offsets(lists: pa.ListArray) -> np.ndarray:
    offsets = lists.offsets.to_numpy()
    return offsets.astype(np.int64) - offsets[0]


def list_values(lists: pa.ListArray) -> np.ndarray:
    # A writable copy: Numba would compile every kernel a second time for read-only arrays.
    return lists.flatten().to_numpy(zero_copy_only=False, writable=True)


def list_array(offsets: np.ndarray, values: np.ndarray) -> pa.ListArray:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), pa.array(values))


def owners_of(offsets: np.ndarray) -> np.ndarray:
    """For each element of some flattened lists, the position of its list."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def runs_of(offsets: np.ndarray, size: int) -> list[slice]:
    """Cut lists into runs of about `size` elements. A run is longer by less than its last list."""
    firsts = np.flatnonzero(np.diff(offsets[:-1] // size, prepend=-1)).tolist()
    return [slice(first, stop) for first, stop in zip(firsts, [*firsts[1:], len(offsets) - 1], strict=False)]


def sliced(timelines: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same people, in batches of about `EVENTS_AT_ONCE` events. Spark bounds a batch only by its people."""
    for batch in timelines:
        for people in runs_of(list_offsets(batch["days"]), EVENTS_AT_ONCE):
            yield batch[people]


def code_kinds(codes: pd.DataFrame) -> np.ndarray:
    """`DRUG`, `DIAGNOSIS` and so on for each code id, from the `codes` table in the order of its ids."""
    return pd.Categorical(codes["kind"], [*KINDS, "product"]).codes.astype(np.int8)


def person_hash(seed: int, purpose: str) -> Column:
    """A person's 64 random bits for one purpose: the same for any row order, partitioning or type of id."""
    return F.xxhash64(F.lit(f"{seed}/{purpose}"), F.col("person_id").cast("string"))
