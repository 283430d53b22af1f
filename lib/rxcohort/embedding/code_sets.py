"""Who has which codes, for a bounded sample of people in which rare codes are well represented.

A person's priority is a random number times the number of people with their rarest code, and the sample is everyone
below a threshold. So each code brings in at least about as many people as the threshold, or all that it has.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from scipy import sparse

from rxcohort.claims.blobs import collect_lists, map_lists
from rxcohort.claims.timelines import (
    VISIT,
    code_kinds,
    list_array,
    list_offsets,
    list_values,
    owners_of,
    person_hash,
    sliced,
)
from rxcohort.stats.hashing import uniform

MOST_CODES = 100_000
#: An entry is one person's having one code.
MOST_ENTRIES = 20_000_000
#: A rarer code claims no more of the sample than one with so many people, or stray codes would fill it.
FEWEST_PEOPLE = 100
#: Time is cut into episodes of so many days.
EPISODE_DAYS = 45
_PRIORITY_STEP = 0.02


class CodeSets:
    """Finds the distinct codes of each person in timelines with a column `hash`."""

    def __init__(self, codes: pd.DataFrame, days: range) -> None:
        self.days, self.people = days, codes["people"].to_numpy() * (code_kinds(codes) < VISIT)
        self.people[np.argsort(-self.people, kind="stable")[MOST_CODES:]] = 0
        self.are_many = self.people.sum() > MOST_ENTRIES

    def __call__(self, timelines: Iterable[pa.RecordBatch], below: float = np.inf) -> Iterator[pa.RecordBatch]:
        """The `hash`, `priority` and `codes` of each person with several codes, and a priority under `below`.

        `labels` has a positive number for the episode in which each code first came.
        """
        for batch in sliced(timelines):
            days, codes = list_values(batch["days"]), list_values(batch["codes"])
            kept = (self.people[codes] > 0) & (days >= self.days.start) & (days < self.days.stop)
            # Codes take 24 bits and episodes 16, so the first of a person's events with a code sorts first.
            episodes = (days[kept] // EPISODE_DAYS + 2**15).clip(1, 2**16 - 1)
            entries = np.sort(
                owners_of(list_offsets(batch["days"]))[kept] << 40 | codes[kept].astype(np.int64) << 16 | episodes
            )
            entries = entries[np.diff(entries >> 16, prepend=-1) > 0]
            owners, firsts = np.unique(entries >> 40, return_index=True)
            codes, hashes = (entries >> 16 & 2**24 - 1).astype(np.int32), batch["hash"].to_numpy()[owners]
            rarest = np.maximum(np.minimum.reduceat(self.people[codes], firsts), FEWEST_PEOPLE)
            # In whole steps of its logarithm, so that the tally of priorities is small and exact.
            priority = np.floor(np.log(rarest * (1 - uniform(hashes, 0))) / _PRIORITY_STEP).astype(np.int32)
            offsets = np.append(firsts, len(codes))
            rows = {"hash": hashes, "priority": priority, "codes": list_array(offsets, codes)}
            rows["labels"] = list_array(offsets, (entries & 2**16 - 1).astype(np.int32))
            yield pa.RecordBatch.from_pydict(rows).filter((np.diff(offsets) > 1) & (priority < below))

    def tally(self, timelines: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The `entries` of the people of each `priority`."""
        for rows in self(timelines):
            priorities, which = np.unique(rows["priority"].to_numpy(), return_inverse=True)
            entries = np.bincount(which, np.diff(list_offsets(rows["codes"]))).astype(np.int64)
            yield pa.RecordBatch.from_pydict({"priority": priorities, "entries": entries})

    def matrix(self, rows: pa.RecordBatch) -> sparse.csr_matrix:
        """People x code ids, with the episode of each entry. It is the same for any order of the `rows`."""
        rows = rows.sort_by("hash")
        cells = list_values(rows["labels"]), list_values(rows["codes"]), list_offsets(rows["codes"])
        return sparse.csr_matrix(cells, (len(rows), len(self.people)))


def threshold(tally: pd.DataFrame) -> float:
    """The priority below which there are at most `MOST_ENTRIES`."""
    total = tally.groupby("priority")["entries"].sum().cumsum()
    return min(total.index[total > MOST_ENTRIES], default=np.inf)


def sample_code_sets(timelines: DataFrame, codes: pd.DataFrame, days: range) -> sparse.csr_matrix:
    """The sample, as people x code ids, on the driver. It takes no seed, so that no study's estimate moves with one."""
    code_sets, below = CodeSets(codes, days), np.inf
    people = timelines.select("days", "codes", person_hash(0, "companions").alias("hash"))
    if code_sets.are_many:
        tally = map_lists(people, code_sets.tally, "priority int, entries bigint").groupBy("priority").sum("entries")
        below = threshold(tally.toDF("priority", "entries").toPandas())
    rows = map_lists(
        people, lambda batches: code_sets(batches, below), "hash bigint, priority int, codes binary, labels binary"
    )
    return code_sets.matrix(collect_lists(rows))
