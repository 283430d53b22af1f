import numpy as np
import patsy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rxcohort.stats.splines import quantile_knots, spline_basis


def test_basis_agrees_with_patsy():
    ages = np.random.default_rng(0).uniform(18, 90, 201)
    knots = quantile_knots(ages, 5)
    assert knots == pytest.approx(np.percentile(ages, [0, 25, 50, 75, 100]))
    assert spline_basis(ages, knots) == pytest.approx(patsy.bs(ages, df=7, include_intercept=True))


@given(st.lists(st.integers(0, 3) | st.integers(0, 1000), min_size=1), st.integers(2, 8))
def test_tied_values_give_rows_that_sum_to_one_and_are_constant_outside(values, count):
    knots = quantile_knots(values, count)
    basis = spline_basis([min(values) - 5, min(values), *values, max(values), max(values) + 5], knots)
    assert basis.shape == (len(values) + 4, len(knots) + 2)
    assert basis.min() >= 0
    assert basis.sum(axis=1) == pytest.approx(1)
    assert (basis[[0, -1]] == basis[[1, -2]]).all()


@pytest.mark.parametrize("knots", [[1], [1, 2, 3]])
def test_no_values_give_no_rows(knots):
    assert spline_basis(np.array([]), np.array(knots)).shape == (0, len(knots) + 2)
