"""Imported rows, from Spark's sorted batches to one row a person."""

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from rxcohort.definitions.gathering import gather
from rxcohort.tables.arrow import arrow_type
from rxcohort.tables.definitions import ROWS

FIELDS = [*arrow_type(ROWS.type).value_type]


@given(st.lists(st.tuples(st.integers(-1, 3), st.booleans())), st.integers(1, 5), st.sampled_from([int, str]))
def test_a_person_has_one_row_wherever_the_batches_end(drawn, size, spelt):
    rows = [
        {"person_id": None if person < 0 else spelt(person), "is_read": is_read, "id": number}
        for number, (person, is_read) in enumerate(sorted(drawn, key=lambda row: row[0]))
    ]
    schema = pa.schema([("person_id", pa.scalar(spelt(0)).type), ("is_read", pa.bool_()), *FIELDS])
    people = [
        p
        for batch in gather(pa.Table.from_pylist(rows, schema).to_batches(size) if rows else [])
        for p in batch.to_pylist()
    ]
    ids = sorted({row["person_id"] for row in rows} - {None})
    expected = [(id_, [row["id"] for row in rows if row["person_id"] == id_ and row["is_read"]]) for id_ in ids]
    found = [(p["person_id"], [row["id"] for row in p["rows"]]) for p in people if p["rows"] or p["person_id"] in ids]
    assert found == expected
    assert sum(p["read"] for p in people) == len(rows)
    assert sum(p["unreadable"] for p in people) == len(rows) - sum(len(kept) for _, kept in expected)
