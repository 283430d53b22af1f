import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm, poisson
from statsmodels.stats.rates import confint_poisson, confint_poisson_2indep

from rxcohort.stats.rates import minimum_detectable_ratio, rate_difference_interval, rate_interval, rate_ratio_interval

counts, times = st.integers(1, 5000), st.floats(1, 1e10)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@given(counts, times)
def test_rate_interval_agrees_with_statsmodels(events, time):
    assert rate_interval(events, time) == pytest.approx(
        confint_poisson(events, time, method="exact-c"), rel=1e-9, abs=0
    )


@given(counts, times, counts, times)
def test_ratio_interval_is_the_exact_binomial_one(events1, time1, events0, time0):
    shares = np.array(binomtest(events1, events1 + events0).proportion_ci())
    expected = shares / (1 - shares) * time0 / time1
    assert rate_ratio_interval(events1, time1, events0, time0) == pytest.approx(expected, rel=1e-5, abs=0)


def test_arms_without_events_give_open_intervals():
    low, high = rate_ratio_interval([3, 0, 0], 10, [0, 3, 0], 10)
    assert low == pytest.approx([0.413, 0, 0], abs=5e-4)
    assert high == pytest.approx([np.inf, 2.42, np.inf], abs=5e-3)
    assert rate_interval(0, 10) == pytest.approx((0, -np.log(0.025) / 10))


def test_no_time_gives_no_interval():
    assert np.isnan([rate_interval(0, 0), rate_ratio_interval(0, 0, 1, 5), rate_difference_interval(1, 5, 0, 0)]).all()


def test_large_totals_do_not_overflow():
    events, time = np.array([2**31 - 1], dtype=np.int32), np.array([3 * 10**9])
    assert np.ravel(rate_ratio_interval(events, time, events, 2 * time)) == pytest.approx([2, 2], rel=1e-3)


def test_difference_interval_nears_statsmodels_with_many_events():
    expected = confint_poisson_2indep(3000, 1e5, 2000, 2e5, compare="diff", method="mover")
    assert rate_difference_interval(3000, 1e5, 2000, 2e5) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("rate1", "rate0"), [(0.5, 0.5), (3, 0.1), (2, 10), (40, 25)])
def test_difference_interval_covers_the_truth_with_few_events(rate1, rate0):
    events1, events0 = np.ogrid[:150, :150]
    low, high = rate_difference_interval(events1, 1, events0, 2)
    chances = poisson.pmf(events1, rate1) * poisson.pmf(events0, 2 * rate0)
    assert chances[(low <= rate1 - rate0) & (rate1 - rate0 <= high)].sum() >= 0.95


def test_minimum_detectable_ratio_has_80_percent_power():
    # Schoenfeld's textbook case: 66 events in equal arms detect a ratio of 2.
    assert minimum_detectable_ratio(66, 0.5) == pytest.approx(2, abs=0.01)
    z = np.log(minimum_detectable_ratio(200, 0.1)) * np.sqrt(200 * 0.1 * 0.9)
    assert norm.sf(norm.ppf(0.975) - z) == pytest.approx(0.8)
    assert np.isinf(minimum_detectable_ratio([0, 9], [0.5, 1])).all()
