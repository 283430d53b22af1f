import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from rxcohort.claims.timelines import list_array
from rxcohort.cohorts.batches import bounded, users_of


def test_long_histories_are_cut_into_bounded_batches_that_keep_everybody(monkeypatch):
    monkeypatch.setattr("rxcohort.cohorts.batches.BATCH_BYTES", 1000)
    offsets = np.cumsum([0, *[10] * 40, 5000, *[0] * 40, 100, 100])
    people = pa.RecordBatch.from_pydict({"days": list_array(offsets, np.arange(offsets[-1]))})
    parts = list(bounded([people]))
    assert pa.Table.from_batches(parts) == pa.Table.from_batches([people])
    assert all(part.nbytes <= 1000 or len(part) == 1 for part in parts)
    assert len(parts) < 20


def test_small_batches_are_joined_and_empty_ones_dropped(monkeypatch):
    monkeypatch.setattr("rxcohort.cohorts.batches.BATCH_BYTES", 80)
    people = pa.RecordBatch.from_pydict({"id": np.arange(25)})
    parts = list(bounded(part for first in range(0, 25, 5) for part in (people[first : first + 5], people[:0])))
    assert [part["id"].to_pylist() for part in parts] == [[*range(10)], [*range(10, 20)], [*range(20, 25)]]
    assert not list(bounded([people[:0]]))


@given(st.lists(st.lists(st.integers(0, 9)), min_size=1), st.sets(st.integers(0, 9)))
def test_users_are_those_with_any_of_the_drugs(people, drugs):
    batch = pa.record_batch([pa.array(people, pa.list_(pa.int32()))], ["codes"])[1:]
    found = users_of(batch, np.array([*drugs], int))
    assert found["codes"].to_pylist() == [codes for codes in people[1:] if drugs & set(codes)]
