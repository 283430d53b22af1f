import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st

from rxcohort.stats.bias import Measured, e_values, fit_bias_line

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_e_values_agree_with_r_in_both_directions():
    ratios = np.array([[3.9, 1.8, 8.7], [1 / 3.9, 1 / 8.7, 1 / 1.8], [3.9, 0.9, 17], [np.nan] * 3])
    np.testing.assert_allclose(e_values(*ratios.T, 0.01), [[7.263034] * 3 + [np.nan], [3, 3, 1, np.nan]], rtol=1e-6)


@given(st.floats(0.05, 20))
def test_two_associations_as_strong_as_the_e_value_just_explain_the_ratio(ratio):
    strength, _ = e_values(np.array(ratio), ratio, ratio, 0)
    assert strength**2 / (2 * strength - 1) == pytest.approx(max(ratio, 1 / ratio))


def controls(random, count, slope=0.4, scatter=0.05, x_error=0.1):
    """Log ratios and removed biases. The error of a removed bias is part of its log ratio's, with the other sign."""
    x, own_errors = random.normal(0.3, 0.6, count), random.uniform(0.05, 0.2, count)
    shared = random.normal(0, x_error, count)
    y = random.normal(slope * x, np.hypot(own_errors, scatter)) - shared
    return Measured(y, np.hypot(own_errors, x_error)), Measured(x + shared, np.full(count, x_error))


def test_without_errors_in_the_confounding_the_line_is_that_of_weighted_least_squares():
    y, x = controls(np.random.default_rng(0), 60, scatter=0.1, x_error=0)
    line = fit_bias_line(y, x)
    oracle = sm.WLS(y.values, x.values, 1 / (y.errors**2 + line.scatter)).fit(cov_type="fixed scale")
    assert (line.slope, line.slope_variance) == pytest.approx((oracle.params[0], oracle.bse[0] ** 2))


def test_the_line_predicts_the_true_bias_from_the_measured_one_despite_their_shared_error():
    y, x = controls(np.random.default_rng(0), 10_000, scatter=0.2, x_error=0.4)
    reliability = 1 - 0.4**2 / np.mean(x.values**2)
    assert fit_bias_line(y, x).slope == pytest.approx(0.4 * reliability, abs=0.03)


def test_the_interval_covers_new_outcomes():
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        if line := fit_bias_line(*controls(random, 30)):
            _, low, high = line.interval(*controls(random, 50))
            covered.append((low < 0) & (high > 0))
    assert len(covered) > 180 and 0.93 < np.mean(covered) < 0.975


def test_there_is_no_line_if_the_bias_is_the_same_for_all_or_the_confounding_is_noise():
    y, x = controls(np.random.default_rng(0), 40, slope=0)
    assert fit_bias_line(y._replace(values=y.values + 0.3), x) is None
    assert fit_bias_line(y, x._replace(errors=x.errors + 2)) is None
