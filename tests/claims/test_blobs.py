import struct

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxcohort.claims.blobs import collect_lists, map_lists, to_blobs, to_lists, with_arrays

LISTS = st.lists(st.lists(st.integers(-(2**15), 2**15 - 1)), max_size=8)


@pytest.mark.parametrize(("name", "letter"), [("care", "h"), ("codes", "i"), ("counts", "q")])
@given(rows=LISTS, skipped=st.integers(0, 2))
def test_a_blob_is_the_bytes_of_its_items_in_any_slice(name, letter, rows, skipped):
    lists = pa.record_batch([pa.array(rows, pa.list_(pa.int64()))] * 2, [name, "other"])
    skipped = min(skipped, len(rows))
    packed = [struct.pack(f"<{len(row)}{letter}", *row) for row in rows]
    assert to_blobs(lists[skipped:]).to_pydict() == {name: packed[skipped:], "other": rows[skipped:]}
    for kind in pa.binary(), pa.large_binary():
        blobs = pa.record_batch([pa.array(packed, kind)], [name])
        assert to_lists(blobs[skipped:])[name].to_pylist() == rows[skipped:]


def test_spark_holds_blobs_and_everyone_else_sees_lists(spark):
    rows = [([1, -2], [3]), ([], [])]
    arrays = spark.createDataFrame(rows, "days array<int>, care array<smallint>").coalesce(1)
    blobs = map_lists(arrays, lambda batches: batches, "days binary, care binary")
    assert (with_arrays(blobs).dtypes, with_arrays(blobs).collect()) == (arrays.dtypes, rows)
    assert collect_lists(blobs).to_pydict() == {"days": [[1, -2], []], "care": [[3], []]}
    assert len(collect_lists(blobs.limit(0))) == 0
