from collections import Counter

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from rxcohort.embedding.packed_cells import CELLS_A_BLOB, Cells, add_up, pack

HEIGHT = 100_000
counts = st.one_of(st.sampled_from([1, -1, 127, 128, 2**14]), st.integers(-(2**56), 2**56))
cells = st.tuples(st.sampled_from([0, 1, 2, HEIGHT - 1]), st.one_of(st.integers(0, 130), st.just(2**20)), counts)


def packed(triples):
    rows, columns, values = np.array(triples, np.int64).reshape(-1, 3).T.copy()
    return pack(Cells(rows, columns.astype(np.int32), values))


@given(st.lists(st.lists(cells, max_size=20), min_size=1, max_size=3), st.integers(1, 4))
def test_any_cells_in_any_order_add_up_exactly(tasks, rows_a_batch):
    found = Counter()
    for block in add_up(pa.Table.from_batches(map(packed, tasks)).sort_by("block").to_batches(rows_a_batch), HEIGHT):
        for (row, column), total in np.ndenumerate(block.totals[block.places]):
            found[block.rows[row], block.first_column + column] += total
    for row, column, count in (cell for task in tasks for cell in task):
        found[row, column] -= count
    assert not any(found.values())


def test_neighbouring_ones_take_a_byte_each_in_short_blobs():
    blobs = packed([(*divmod(cell, 64), 1) for cell in range(2 * CELLS_A_BLOB)])["cells"].to_pylist()
    assert [len(blob) for blob in blobs] == [CELLS_A_BLOB, CELLS_A_BLOB + 1]
