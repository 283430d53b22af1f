"""Turns imported rows that are sorted by person into one row a person. Needs no JVM."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rxcohort.claims.timelines import list_array
from rxcohort.tables.arrow import arrow_type
from rxcohort.tables.definitions import ROWS

_ROW = arrow_type(ROWS.type).value_type


def gather(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Rows of `imported_rows`, from batches that are not empty. A person's rows may go on in the next batch."""
    unfinished: list[pa.RecordBatch] = []
    for batch in batches:
        (rows,) = pa.Table.from_batches([*unfinished, batch]).combine_chunks().to_batches()
        ids = rows["person_id"]
        # Rows without an id are only counted, so they need not wait for each other, however many they are.
        finished = pc.index(ids, ids[-1]).as_py() if ids[-1].is_valid else len(rows)
        unfinished = [rows[finished:]] if finished < len(rows) else []
        if finished:
            yield _by_person(rows[:finished])
    yield from map(_by_person, unfinished)


def _by_person(rows: pa.RecordBatch) -> pa.RecordBatch:
    people = pc.run_end_encode(rows["person_id"])
    is_read = pc.and_(rows["is_read"].fill_null(False), rows["person_id"].is_valid())
    edges = np.append(0, people.run_ends)
    offsets = np.append(0, np.cumsum(is_read.to_numpy(zero_copy_only=False)))[edges]
    kept = rows.filter(is_read)
    fields = pa.StructArray.from_arrays([kept[field.name].cast(field.type) for field in _ROW], fields=[*_ROW])
    return pa.RecordBatch.from_pydict(
        {
            "person_id": people.values,
            "rows": list_array(offsets, fields),
            "read": np.diff(edges),
            "unreadable": np.diff(edges - offsets),
        }
    )
