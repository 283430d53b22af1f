import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from rxcohort.stats.coarsening import coarsen


@given(st.lists(st.integers(-9, 9), min_size=1), st.sets(st.integers(-9, 9)).map(sorted))
def test_bins_are_right_closed_as_in_pandas(values, edges):
    assert list(coarsen(values, edges)) == list(pd.cut(values, [-np.inf, *edges, np.inf], labels=False))
