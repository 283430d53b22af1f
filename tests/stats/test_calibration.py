import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2, foldnorm, norm, t

from rxcohort.stats.calibration import Null, fit_null


def test_p_value_agrees_with_empirical_calibration():
    assert Null(0.7922, 0.2834).p_value(0.7326, 0.0737) == pytest.approx(0.839, abs=5e-4)


def test_a_known_null_shifts_and_widens_the_interval():
    assert Null(0.2, 0.3).interval(1, 0.4) == pytest.approx((0.8, *norm.interval(0.95, 0.8, 0.5)))


@given(st.integers(0, 2**32), st.integers(1, 40), st.sampled_from([0, 0.05, 1]))
def test_no_other_null_is_more_likely(seed, count, sd):
    random = np.random.default_rng(seed)
    errors = np.exp(random.uniform(-4, 1, count))
    estimates = random.normal(0.1, np.hypot(sd, errors))
    null = fit_null(estimates, errors)

    def log_likelihood(mean, sd):
        return norm.logpdf(estimates, mean, np.hypot(sd, errors)).sum(axis=-1)

    offsets = np.r_[-np.geomspace(1e-4, 2, 25), 0, np.geomspace(1e-4, 2, 25)]
    rivals = log_likelihood(null.mean + offsets[:, None, None], null.sd + offsets[:, None])
    assert log_likelihood(null.mean, null.sd) >= rivals.max() - 1e-6


def test_controls_that_agree_give_an_sd_of_zero():
    null = fit_null(np.full(12, -0.1), np.full(12, 0.2))
    assert (null.mean, null.sd, null.expected_absolute_error) == pytest.approx((-0.1, 0, 0.1))
    assert null.p_value(-0.1, 0.2) == pytest.approx(1)


@given(st.floats(-2, 2), st.floats(0.01, 2))
def test_expected_absolute_error_is_the_folded_normal_mean(mean, sd):
    assert Null(mean, sd).expected_absolute_error == pytest.approx(foldnorm.mean(abs(mean) / sd, scale=sd))


@pytest.mark.parametrize(("mean", "sd"), [(0, 0), (0.3, 0), (0.1, 0.2), (-0.4, 0.3)])
def test_the_limits_of_the_error_are_its_extremes_over_the_likely_nulls(mean, sd):
    random = np.random.default_rng(0)
    errors = random.uniform(0.05, 0.3, 30)
    estimates = random.normal(mean, np.hypot(sd, errors))
    means, sds = np.meshgrid(np.linspace(-0.8, 0.8, 321), np.linspace(1e-4, 0.6, 151))
    likelihoods = norm.logpdf(estimates, means[..., None], np.hypot(sds[..., None], errors)).sum(axis=-1)
    likely = 2 * (likelihoods.max() - likelihoods) <= chi2.ppf(0.9, 1)
    sizes = foldnorm.mean(np.abs(means[likely]) / sds[likely], scale=sds[likely])
    assert fit_null(estimates, errors).error_limits == pytest.approx((sizes.min(), sizes.max()), abs=0.006)


def test_exact_controls_give_the_closed_form_t_prediction():
    estimates = np.random.default_rng(0).normal(size=30)
    # A flat prior on the SD costs one degree of freedom more than the usual prediction interval.
    scale = np.sqrt(estimates.var() * 30 / 28 * (1 + 1 / 30))
    expected = 2 * t.sf(np.array([1, 3, 6]), 28)
    found = fit_null(estimates, np.full(30, 1e-4)).p_value(estimates.mean() + scale * np.array([1, 3, 6]), 1e-4)
    assert found == pytest.approx(expected, rel=1e-4)


def test_the_limits_are_where_the_p_value_is_five_percent():
    random = np.random.default_rng(0)
    null, errors = fit_null(random.normal(0.2, 0.3, 15), random.uniform(0.05, 0.4, 15)), np.array([0.01, 0.2, 3])
    _, low, high = null.interval(np.ones(3), errors)
    assert (low < high).all()
    assert null.p_value(1 - np.array([low, high]), errors) == pytest.approx(np.full((2, 3), 0.05))


@pytest.mark.parametrize("sd", [0, 0.1, 0.3])
def test_p_values_from_thirty_controls_hold_their_level_in_the_tail(sd):
    random = np.random.default_rng(0)
    fitted, as_if_known = [], []
    for _ in range(400):
        errors = random.uniform(0.05, 0.3, 230)
        estimates = random.normal(0.1, np.hypot(sd, errors))
        null = fit_null(estimates[:30], errors[:30])
        fitted.append(null.p_value(estimates[30:], errors[30:]))
        as_if_known.append(Null(null.mean, null.sd).p_value(estimates[30:], errors[30:]))
    assert 0.025 < np.mean(np.array(fitted) < 0.05) < 0.055
    assert np.mean(np.array(fitted) < 0.001) < 0.0013
    if sd:
        assert np.mean(np.array(as_if_known) < 0.001) > 0.002


@pytest.mark.parametrize(("estimates", "errors"), [([], []), ([np.nan], [1]), ([0], [0]), ([0], [np.inf])])
def test_unusable_controls_are_refused(estimates, errors):
    with pytest.raises(ValueError, match="finite"):
        fit_null(estimates, errors)


def test_the_null_does_not_magnify_rounding():
    random = np.random.default_rng(0)
    for _ in range(20):
        errors = random.uniform(0.1, 0.4, 36)
        estimates = random.normal(0.2, np.hypot(errors, 0.2))
        null, reordered = fit_null(estimates, errors), fit_null(estimates[::-1], errors[::-1])
        assert reordered[:2] == pytest.approx(null[:2], rel=0, abs=1e-12)
