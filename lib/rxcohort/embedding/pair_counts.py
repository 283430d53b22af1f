"""Counts (code, label) pairs over any number of people, exactly and in bounded memory.

A context is a start. It has weighted codes and it has labels, and each code goes with each label, so
the counts are a product of two sparse matrices. They are integers, whose sum is the same in any order.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from scipy import sparse

from rxcohort.claims.blobs import map_lists
from rxcohort.claims.timelines import list_array, list_offsets, list_values, runs_of, sliced

SCHEMA = "part int, code_id int, labels binary, counts binary"

# Every task sends its own copy of the matrix through the shuffle, so tasks are few and long.
MOST_TASKS = 256
#: These two keep a task under 1 GB. Lower ones would make the shuffle larger.
MOST_WAITING_ENTRIES = 2_000_000
MOST_CELLS = 24_000_000
CELLS_A_BATCH = 1_000_000


class Contexts(NamedTuple):
    """Two matrices of contexts x ids. Counts are kept apart by `part`."""

    part: int
    codes: sparse.csr_matrix
    labels: sparse.csr_matrix


class FindContexts(Protocol):
    ids: range
    """The ids that the columns of its matrices stand for."""

    def __call__(self, timelines: pa.RecordBatch, /) -> Iterable[Contexts]: ...


class Signed:
    """Counts each timeline as often as its `sign` says."""

    def __init__(self, find_contexts: FindContexts) -> None:
        self.ids, self._find_contexts = find_contexts.ids, find_contexts

    def __call__(self, timelines: pa.RecordBatch, /) -> Iterator[Contexts]:
        signs = timelines["sign"].to_numpy()
        for sign in np.unique(signs).tolist():
            for contexts in self._find_contexts(timelines.filter(pa.array(signs == sign))):
                yield contexts._replace(codes=sign * contexts.codes)


def count_pairs(
    timelines: DataFrame, columns: Sequence[str | Column], find_contexts: FindContexts, earlier: DataFrame | None = None
) -> DataFrame:
    """One row of `SCHEMA` for each part and code that has a count. `find_contexts` is given the `columns`.

    With `earlier` counts, the timelines are rows of `changes`, and the result is what those make of them.
    """
    if earlier is not None:
        columns, find_contexts = [*columns, "sign"], Signed(find_contexts)
    ids, people = find_contexts.ids, timelines.select(*columns).coalesce(MOST_TASKS)
    partial = map_lists(people, lambda batches: partial_counts(batches, find_contexts), SCHEMA)
    if earlier is not None:
        partial = partial.unionByName(earlier)
    return map_lists(partial.repartition("code_id"), lambda batches: merge_counts(batches, ids), SCHEMA)


def partial_counts(timelines: Iterable[pa.RecordBatch], find_contexts: FindContexts) -> Iterator[pa.RecordBatch]:
    """Rows of `SCHEMA` that add up to the counts. A part and code has several if memory ran short."""
    totals: dict[int, sparse.csr_matrix] = {}
    for waiting in _gathered(contexts for people in sliced(timelines) for contexts in find_contexts(people)):
        for part, group in waiting.items():
            _add(totals, part, _product(group))
        # Adding to a part copies it, so the largest counts twice.
        while sum(sizes := [counts.nnz for counts in totals.values()]) + max(sizes, default=0) > MOST_CELLS:
            largest = list(totals)[np.argmax(sizes)]
            yield from _batches(largest, totals.pop(largest), find_contexts.ids)
    yield from _drain(totals, find_contexts.ids)


def merge_counts(batches: Iterable[pa.RecordBatch], ids: range) -> Iterator[pa.RecordBatch]:
    """Add up the rows of each part and code."""
    totals: dict[int, sparse.csr_matrix] = {}
    for batch in batches:
        rows, keys = count_rows(batch, ids), batch.select(["part", "code_id"]).to_pandas().sort_values("code_id")
        for (part, _), distinct in keys.groupby(["part", keys.groupby(["part", "code_id"]).cumcount()]):
            some = rows[distinct.index]
            offsets = some.indptr[np.searchsorted(distinct["code_id"], np.arange(ids.start, ids.stop + 1))]
            _add(totals, part, sparse.csr_matrix((some.data, some.indices, offsets), (len(ids), len(ids))))
    yield from _drain(totals, ids)


def count_rows(batch: pa.RecordBatch, ids: range) -> sparse.csr_matrix:
    """The `labels` and `counts` of a batch as a matrix of its rows x ids."""
    arrays = list_values(batch["counts"]), list_values(batch["labels"]) - ids.start, list_offsets(batch["labels"])
    return sparse.csr_matrix(arrays, (batch.num_rows, len(ids)))


def one_hot(columns: np.ndarray, width: int) -> sparse.csr_matrix:
    rows = len(columns)
    return sparse.csr_matrix((np.ones(rows, np.int64), columns, np.arange(rows + 1)), (rows, width))


def _gathered(found: Iterable[Contexts]) -> Iterator[dict[int, list[Contexts]]]:
    """Contexts by part, in lots that are worth a pass over the totals."""
    waiting, entries = defaultdict(list), 0
    for contexts in found:
        waiting[contexts.part].append(contexts)
        entries += contexts.codes.nnz
        if entries > MOST_WAITING_ENTRIES:
            yield waiting
            waiting, entries = defaultdict(list), 0
    yield waiting


def _product(group: list[Contexts]) -> sparse.csr_matrix:
    """The counts of some contexts, as codes x labels. It empties `group`, to free its memory."""
    codes = sparse.vstack([contexts.codes for contexts in group], "csr")
    labels = sparse.vstack([contexts.labels for contexts in group], "csr")
    group.clear()
    # Transposing the product, and not `codes`, leaves each row sorted, and sorted rows add quickly.
    return (labels.T.tocsr() @ codes).T.tocsr()


def _add(totals: dict[int, sparse.csr_matrix], part: int, counts: sparse.csr_matrix) -> None:
    totals[part] = totals[part] + counts if part in totals else counts


def _drain(totals: dict[int, sparse.csr_matrix], ids: range) -> Iterator[pa.RecordBatch]:
    while totals:
        yield from _batches(*totals.popitem(), ids)


def _batches(part: int, counts: sparse.csr_matrix, ids: range) -> Iterator[pa.RecordBatch]:
    codes = np.flatnonzero(np.diff(counts.indptr)).astype(np.int32)
    offsets = np.append(counts.indptr[codes], counts.nnz)
    for run in runs_of(offsets, CELLS_A_BATCH):
        bounds = offsets[run.start : run.stop + 1]
        cells = slice(bounds[0], bounds[-1])
        columns = {
            "part": np.full(len(bounds) - 1, part, np.int32),
            "code_id": codes[run] + ids.start,
            "labels": list_array(bounds - bounds[0], counts.indices[cells].astype(np.int32) + ids.start),
            "counts": list_array(bounds - bounds[0], counts.data[cells]),
        }
        yield pa.RecordBatch.from_pydict(columns)
