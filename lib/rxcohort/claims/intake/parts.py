"""Packs the records of one task a few people at a time, so that its memory has a bound. Needs no JVM."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rxcohort.claims.intake.details import DETAILS
from rxcohort.claims.intake.issues import PersonRecords
from rxcohort.claims.intake.records import LEADS_ROW
from rxcohort.claims.timelines import runs_of
from rxcohort.errors import UserError

#: Packing takes 170 to 600 bytes a record, and a person's records are packed together.
MOST_PERSON_RECORDS = 2_000_000
RECORDS_AT_ONCE = 250_000


def pack_in_parts(batches: Iterable[pa.RecordBatch], pack: Callable[..., pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Timelines with their `digest` and `source_rows`, from rows of `person_id`, `record`, `hash` and any `DETAILS`.

    `pack` is `packing.pack`, with all given but its `ids`, `rows` and `details`.
    """
    for table in _whole_people(batches):
        ids = table["person_id"].combine_chunks().dictionary_encode()
        people, digests = ids.indices.to_numpy().astype(np.int64), np.zeros(len(ids.dictionary), np.int64)
        np.add.at(digests, people, table["hash"].to_numpy())
        details = table.select(DETAILS.names) if set(DETAILS.names) <= set(table.column_names) else None
        rows = PersonRecords(people, table["record"].to_numpy())
        source_rows = np.bincount(people[rows.records & LEADS_ROW.mask != 0], minlength=len(digests)).astype(np.int32)
        timelines = pa.Table.from_batches([pack(ids.dictionary, rows, details=details)])
        yield from timelines.append_column("digest", [digests]).append_column("source_rows", [source_rows]).to_batches()


def _whole_people(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """The same rows, in tables of about `RECORDS_AT_ONCE` that split nobody."""
    gathered, unchecked = [], 0
    for batch in batches:
        gathered.append(batch)
        # An id that stands for all unknown people may have more rows than would fit.
        if (unchecked := unchecked + len(batch)) > MOST_PERSON_RECORDS:
            _records_by_person(pa.Table.from_batches(gathered))
            unchecked = 0
    if gathered:
        table = pa.Table.from_batches(gathered)
        ids, counts = _records_by_person(table)
        people = pc.index_in(table["person_id"], ids).to_numpy()
        for run in runs_of(np.append(0, counts.cumsum()), RECORDS_AT_ONCE):
            yield table.filter((people >= run.start) & (people < run.stop))


def _records_by_person(table: pa.Table) -> tuple[pa.Array, np.ndarray]:
    """The distinct ids and the number of records of each, which is refused if it is over the limit."""
    ids, counts = table["person_id"].value_counts().flatten()
    if counts.to_numpy().max(initial=0) > MOST_PERSON_RECORDS:
        raise UserError(
            f"One person id has more than {MOST_PERSON_RECORDS:,} records. Leave out ids that stand for unknown people."
        )
    return ids, counts.to_numpy()
