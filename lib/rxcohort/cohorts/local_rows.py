"""The executor that runs a study in this process, on Arrow batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rxcohort.cohorts.batches import bounded, one_batch
from rxcohort.cohorts.rows import BatchFunction, Columns, Declared, Rows, as_batch
from rxcohort.stats.threads import one_blas_thread

_Part = TypeVar("_Part")


class LocalRows(Rows):
    """Rows in memory. Each operation runs at once."""

    def __init__(self, rows: pa.Table | pa.RecordBatch) -> None:
        self.table = pa.Table.from_batches([rows]) if isinstance(rows, pa.RecordBatch) else rows

    @property
    def schema(self) -> pa.Schema:
        return self.table.schema

    def select(self, *names: str) -> Self:
        return type(self)(self.table.select(names))

    def assign(self, name: str, text: str) -> Self:
        others = self.table.select([other for other in self.schema.names if other != name])
        return type(self)(others.append_column(name, pa.repeat(text, len(others))))

    def join(self, other: Self) -> Self:
        # Arrow's own join takes no lists.
        theirs = other.table.take(pc.index_in(self.table["person_id"], other.table["person_id"]))
        both = {name: table[name] for table in (theirs, self.table) for name in table.schema.names}
        return type(self)(pa.table(both))

    left_join = join

    def union(self, other: Self) -> Self:
        return type(self)(pa.concat_tables([self.table, other.table.cast(self.schema)]))

    def look_up(self, other: Rows, column: str, name: str) -> Self:
        ids = self.table["person_id"].cast(pa.string()).combine_chunks()

        def ours(batch: pa.RecordBatch) -> Columns:
            texts = batch["person_id"].cast(pa.string())
            return pa.record_batch([texts, batch[column]], ["id", column]).filter(pc.is_in(texts, ids))

        # The others may be too many for this process, so they are filtered where they are.
        found = other.map(ours, pa.schema([("id", pa.string()), other.schema.field(column)])).collect()
        return type(self)(self.table.append_column(name, found[column].take(pc.index_in(ids, found["id"]))))

    def map(self, function: BatchFunction, into: Declared) -> Self:
        return self.apply(function, bounded(self.table.to_batches()), into)

    def map_groups(self, keys: Sequence[str], function: BatchFunction, into: Declared) -> Self:
        return self.apply(function, self.groups(keys), into)

    def groups(self, keys: Sequence[str]) -> Iterator[pa.RecordBatch]:
        groups = self.table.select(keys).to_pandas().groupby(list(keys)).ngroup().to_numpy()
        ordered = one_batch(self.table)
        ordered = ordered.take(np.argsort(groups, kind="stable")) if (np.diff(groups) < 0).any() else ordered
        edges = np.cumsum([0, *np.bincount(groups)])
        return (ordered[first:stop] for first, stop in pairwise(edges))

    def map_shared(self, key: str, function: BatchFunction, into: Declared, parts: int) -> Self:
        rows = one_batch(self.table)
        others, owners = [name for name in rows.schema.names if name != key], pc.list_parent_indices(rows[key])

        def group(value: object, entries: np.ndarray) -> pa.RecordBatch:
            columns = rows.select(others).take(owners.take(entries)).columns
            return pa.record_batch([*columns, np.full(len(entries), value)], [*others, key])

        keys = rows[key].flatten().to_pandas()
        return self.apply(function, (group(*each) for each in keys.groupby(keys).indices.items()), into)

    def sum_by(self, *keys: str, limit: int | None = None) -> pd.DataFrame:
        return self.table.to_pandas().groupby(list(keys), as_index=False).sum()[:limit]

    def collect(self) -> pa.RecordBatch:
        return one_batch(self.table)

    def apply(self, function: Callable[[_Part], Columns], parts: Iterable[_Part], into: Declared) -> Self:
        """The results of `function` for some parts of these rows, in whatever form it takes them."""
        schema = self._schema_of(into)
        with one_blas_thread():
            results = [as_batch(function(part), schema) for part in parts]
        return type(self)(pa.Table.from_batches(results, schema))
