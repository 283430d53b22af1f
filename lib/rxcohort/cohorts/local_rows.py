"""The executor that runs a study in this process, on Arrow batches."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rxcohort.cohorts.batches import bounded, one_batch
from rxcohort.cohorts.rows import BatchFunction, Columns, Declared, Rows, as_batch
from rxcohort.stats.threads import one_blas_thread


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

    def look_up(self, other: Rows, column: str, name: str) -> Self:
        ids = self.table["person_id"].cast(pa.string()).combine_chunks()

        def ours(batch: pa.RecordBatch) -> Columns:
            texts = batch["person_id"].cast(pa.string())
            return pa.record_batch([texts, batch[column]], ["id", column]).filter(pc.is_in(texts, ids))

        # The others may be too many for this process, so they are filtered where they are.
        found = other.map(ours, pa.schema([("id", pa.string()), other.schema.field(column)])).collect()
        return type(self)(self.table.append_column(name, found[column].take(pc.index_in(ids, found["id"]))))

    def map(self, function: BatchFunction, into: Declared) -> Self:
        return self._apply(function, bounded(self.table.to_batches()), into)

    def map_groups(self, keys: Sequence[str], function: BatchFunction, into: Declared) -> Self:
        groups = self.table.select(keys).to_pandas().groupby(list(keys)).ngroup().to_numpy()
        ordered = one_batch(self.table).take(np.argsort(groups, kind="stable"))
        edges = np.cumsum([0, *np.bincount(groups)])
        return self._apply(function, (ordered[first:stop] for first, stop in pairwise(edges)), into)

    def map_shared(self, key: str, function: BatchFunction, into: Declared, parts: int) -> Self:
        rows = one_batch(self.table)
        others, owners = [name for name in rows.schema.names if name != key], pc.list_parent_indices(rows[key])

        def group(value: object, entries: np.ndarray) -> pa.RecordBatch:
            columns = rows.select(others).take(owners.take(entries)).columns
            return pa.record_batch([*columns, np.full(len(entries), value)], [*others, key])

        keys = rows[key].flatten().to_pandas()
        return self._apply(function, (group(*each) for each in keys.groupby(keys).indices.items()), into)

    def sum_by(self, *keys: str, limit: int | None = None) -> pd.DataFrame:
        return self.table.to_pandas().groupby(list(keys), as_index=False).sum()[:limit]

    def collect(self) -> pa.RecordBatch:
        return one_batch(self.table)

    def _apply(self, function: BatchFunction, batches: Iterable[pa.RecordBatch], into: Declared) -> Self:
        schema = self._schema_of(into)
        with one_blas_thread():
            results = [as_batch(function(batch), schema) for batch in batches]
        return type(self)(pa.Table.from_batches(results, schema))
