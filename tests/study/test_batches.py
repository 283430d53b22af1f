import numpy as np
import pyarrow as pa

from rxcohort.claims.timelines import list_array
from rxcohort.cohorts.batches import bounded


def test_long_histories_are_cut_into_bounded_batches_that_keep_everybody(monkeypatch):
    monkeypatch.setattr("rxcohort.cohorts.batches.BATCH_BYTES", 1000)
    offsets = np.cumsum([0, *[10] * 40, 5000, *[0] * 40, 100, 100])
    people = pa.RecordBatch.from_pydict({"days": list_array(offsets, np.arange(offsets[-1]))})
    parts = list(bounded([people]))
    assert pa.Table.from_batches(parts) == pa.Table.from_batches([people])
    assert all(part.nbytes <= 1000 or len(part) == 1 for part in parts)
    assert len(parts) < 20
