import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from rxcohort.subgroups.cells import read_cells

NAN, UNREAD = np.nan, np.inf


@pytest.mark.parametrize(
    ("cells", "as_sex", "mark", "expected"),
    [
        ([" Yes", "n", "F", None, "Unknown", "+1.5", "2E3", ".5"], False, ".", [1, 0, 0, NAN, NAN, 1.5, 2000, 0.5]),
        (["1,234", "inf", "male", "3 kg"], False, ".", [UNREAD] * 4),
        (["1,25", "1.234,5"], False, ",", [1.25, UNREAD]),
        (["2,5", "1.234", "0.125"], False, ",", [2.5, UNREAD, 0.125]),
        (["2.5", "1.234"], False, ",", [2.5, 1.234]),
        (["F", "male", "U", "1"], True, ".", [1, 0, NAN, UNREAD]),
        ([True, None, False], False, ".", [1, NAN, 0]),
        ([2**60 + 1, None], False, ".", [2.0**60, NAN]),
        ([1, None], True, ".", [UNREAD, NAN]),
    ],
)
def test_cells_as_users_write_them(cells, as_sex, mark, expected):
    assert_array_equal(read_cells(pa.array(cells), as_sex, mark), expected)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_numbers_saved_as_text_come_back_exactly(numbers):
    assert read_cells(pa.array(map(repr, numbers), pa.string()), False, ".").tolist() == numbers
