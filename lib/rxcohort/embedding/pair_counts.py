"""Counts (code, label) pairs over any number of people, exactly and in bounded memory.

A context is a start of a drug, with a label and the weighted codes of its history. A task holds the events of many
people, which are far smaller than their pairs, and goes through their contexts label by label, so that the totals it
adds to stay in the processor's cache. Counts are integers, whose sum is the same in any order.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numba import njit
from pyspark.sql import Column, DataFrame
from scipy import sparse

from rxcohort.claims.blobs import map_lists
from rxcohort.claims.timelines import list_array, list_offsets, list_values, runs_of, sliced
from rxcohort.embedding import packed_cells
from rxcohort.embedding.events import Events
from rxcohort.embedding.packed_cells import BLOCK, Block, Cells, add_up, pack

SCHEMA = "part int, code_id int, labels binary, counts binary"

# Every task sends its own copy of the matrix through the shuffle, so tasks are few and long.
MOST_TASKS = 256
#: Of the events that are counted together. It keeps a task under 1 GB; less would make the shuffle larger.
MOST_BYTES = 256 * 2**20
CELLS_AT_ONCE = 1_000_000


class Contexts(NamedTuple):
    """Context `i` adds `signs[i]` times the `counts` in `offsets[i]:offsets[i + 1]` to those `columns` of `rows[i]`.

    A column is a code's position among the ids. A row is `part * len(ids)` plus a label's position there.
    """

    rows: np.ndarray
    signs: np.ndarray
    offsets: np.ndarray
    columns: np.ndarray
    counts: np.ndarray


class ContextFinder(Protocol):
    ids: range
    """The ids of its codes and labels."""
    parts: int
    """How many sets of counts it keeps apart."""

    def events(self, timelines: pa.RecordBatch, /) -> Events: ...

    def contexts(self, events: Events, /) -> Iterable[Contexts]: ...


def count_pairs(
    timelines: DataFrame, columns: Sequence[str | Column], finder: ContextFinder, earlier: DataFrame | None = None
) -> DataFrame:
    """One row of `SCHEMA` for each part and code that has a count. `finder` is given the `columns`.

    With `earlier` counts, the timelines are rows of `changes`, each of which is added or subtracted as its `sign` says.
    """
    parts, ids = finder.parts, finder.ids
    people = timelines.select(*columns, *([] if earlier is None else ["sign"])).coalesce(MOST_TASKS)
    packed = map_lists(people, lambda batches: partial_counts(batches, finder), packed_cells.SCHEMA)
    if earlier is not None:
        packed = packed.unionByName(map_lists(earlier, lambda rows: repacked(rows, ids), packed_cells.SCHEMA))
    by_block = packed.repartition("block").sortWithinPartitions("block")
    return map_lists(by_block, lambda batches: merge_counts(batches, parts, ids), SCHEMA)


def count_in_memory(timelines: Iterable[pa.RecordBatch], finder: ContextFinder) -> list[pa.RecordBatch]:
    """What `count_pairs` gives, without Spark."""
    packed = [pa.table(batch) for batch in partial_counts(timelines, finder)]
    by_block = pa.concat_tables(packed).sort_by("block").to_batches() if packed else []
    return list(merge_counts(by_block, finder.parts, finder.ids))


def partial_counts(timelines: Iterable[pa.RecordBatch], finder: ContextFinder) -> Iterator[pa.RecordBatch]:
    """Packed cells that add up to the counts of the timelines."""
    batches = map(finder.events, sliced(timelines))
    while held := _as_many_as_fit(batches):
        for contexts in finder.contexts(Events.joined(held)):
            yield pack(Cells(*_summed(contexts, len(finder.ids))))


def repacked(counts: Iterable[pa.RecordBatch], ids: range) -> Iterator[pa.RecordBatch]:
    """Rows of `SCHEMA` as packed cells."""
    for batch in counts:
        for run in runs_of(list_offsets(batch["labels"]), CELLS_AT_ONCE):
            some = batch[run]
            cells = count_rows(some, ids).tocoo()
            parts, codes = (some[name].to_numpy()[cells.row] for name in ("part", "code_id"))
            yield pack(Cells(parts.astype(np.int64) * len(ids) + cells.col, codes - ids.start, cells.data))


def merge_counts(packed: Iterable[pa.RecordBatch], parts: int, ids: range) -> Iterator[pa.RecordBatch]:
    """Rows of `SCHEMA`, from packed cells that are sorted by block."""
    for block in add_up(packed, parts * len(ids)):
        owners, labels = np.divmod(block.rows, len(ids))
        for part in np.unique(owners).tolist():
            is_own = owners == part
            offsets, found, counts = _by_column(block._replace(rows=labels[is_own], places=block.places[is_own]))
            columns = np.flatnonzero(np.diff(offsets)).astype(np.int32)
            offsets = np.append(offsets[columns], len(counts))
            yield pa.RecordBatch.from_pydict(
                {
                    "part": np.full(len(columns), part, np.int32),
                    "code_id": columns + (block.first_column + ids.start),
                    "labels": list_array(offsets, found + ids.start),
                    "counts": list_array(offsets, counts),
                }
            )


def count_rows(batch: pa.RecordBatch, ids: range) -> sparse.csr_matrix:
    """The `labels` and `counts` of a batch as a matrix of its rows x ids."""
    arrays = list_values(batch["counts"]), list_values(batch["labels"]) - ids.start, list_offsets(batch["labels"])
    return sparse.csr_matrix(arrays, (batch.num_rows, len(ids)))


def _as_many_as_fit(batches: Iterator[Events]) -> list[Events]:
    held, size = [], 0
    for events in batches:
        held.append(events)
        if (size := size + events.bytes) > MOST_BYTES:
            break
    return held


@njit(cache=True)
def _summed(contexts: Contexts, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and counts of the cells that are not zero, with each run of contexts of one row added up."""
    most = len(contexts.columns) + 1
    rows, columns, counts = np.empty(most, np.int64), np.empty(most, np.int32), np.empty(most, np.int64)
    is_touched = np.zeros(width // BLOCK + 1, np.bool_)
    totals = np.zeros(len(is_touched) * BLOCK, np.int64)
    size = 0
    for context, row in enumerate(contexts.rows):
        sign = contexts.signs[context]
        for entry in range(contexts.offsets[context], contexts.offsets[context + 1]):
            column = np.uint32(contexts.columns[entry])
            totals[column] += sign * contexts.counts[entry]
            is_touched[column // BLOCK] = True
        if context + 1 == len(contexts.rows) or contexts.rows[context + 1] != row:
            first = size
            for block in np.flatnonzero(is_touched):
                for place in range(block * BLOCK, (block + 1) * BLOCK):
                    # Without a branch, which the processor could not foresee.
                    columns[size], counts[size] = place, totals[place]
                    size += totals[place] != 0
                    totals[place] = 0
            rows[first:size], is_touched[:] = row, False
    return rows[:size], columns[:size], counts[:size]


@njit(cache=True)
def _by_column(block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The totals that are not zero, column by column: the offsets of the columns, the rows, and the totals."""
    height = len(block.rows)
    rows, counts = np.empty(BLOCK * height + 1, np.int32), np.empty(BLOCK * height + 1, np.int64)
    offsets, size = np.zeros(BLOCK + 1, np.int64), 0
    for column in range(BLOCK):
        for row in range(height):
            rows[size], counts[size] = block.rows[row], block.totals[block.places[row], column]
            size += counts[size] != 0
        offsets[column + 1] = size
    return offsets, rows[:size].copy(), counts[:size].copy()
