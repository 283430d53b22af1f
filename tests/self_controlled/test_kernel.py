"""The kernel against published values, statsmodels and a count of single days."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq

from rxcohort.stats.case_series import CaseSeries, Likelihood, Spans, cut, deviation, fit, fit_many, window_ratio


def grouped(pieces, windows, periods):
    """A term for each window, and for each period but the first."""
    covariates = np.hstack([pieces.windows[:, None] >> np.arange(windows) & 1, np.eye(periods)[pieces.period, 1:]])
    return CaseSeries(pieces, covariates, np.arange(len(covariates)))


def free_fit(series):
    return fit(series, np.full(series.covariates.shape[1], np.inf))


def vaccine_fit(rows, event, windows, edges):
    cases = rows.drop_duplicates("case")
    case, start, end, mmr = cases[["case", "sta", "end", "mmr"]].to_numpy().T
    after = [Spans(case, mmr + first, mmr + last) for first, last in windows]
    pieces = cut(Spans(case, start, end), after, (rows["case"].to_numpy(), rows[event].to_numpy()), np.array(edges))
    return free_fit(grouped(pieces, len(windows), len(edges) + 1))


def test_meningitis_after_mmr_in_oxford(shared_data):
    found = vaccine_fit(pd.read_csv(shared_data / "designs/oxford-mmr.csv"), "am", [(15, 35)], [548])
    log_ratio, error = found.contrast(np.array([1, 0]))
    assert np.exp(log_ratio + np.array([0, -1.959964, 1.959964]) * error) == pytest.approx(
        [12.037, 3.002, 48.259], abs=5e-4
    )


def test_itp_after_mmr(shared_data):
    rows = pd.read_csv(shared_data / "designs/itp-mmr.csv")
    found = vaccine_fit(rows, "itp", [(0, 14), (15, 28), (29, 42)], [427, 488, 549, 610, 671])
    assert np.exp(found.coefficients[:3]) == pytest.approx([1.3089, 5.9540, 2.6002], abs=5e-5)


CASES, DAYS = st.integers(0, 2), st.integers(-12, 12)
SPANS = st.lists(st.tuples(CASES, DAYS, DAYS), max_size=5)


def columns(rows, width):
    return np.array(rows, np.int32).reshape(-1, width).T


@settings(max_examples=300)
@given(SPANS, st.lists(SPANS, max_size=3), st.lists(st.tuples(CASES, DAYS), max_size=8), st.sets(DAYS, max_size=4))
def test_pieces_hold_what_single_days_do(observed, windows, events, edges):
    def holds(spans, case, day):
        return any(case == owner and first <= day <= last for owner, first, last in spans)

    by_day = [
        (
            (case, sum(edge <= day for edge in edges), sum(holds(w, case, day) << i for i, w in enumerate(windows))),
            events.count((case, day)),
        )
        for case in range(3)
        for day in range(-12, 13)
        if holds(observed, case, day)
    ]
    observed, *windows = (Spans(*columns(spans, 3)) for spans in (observed, *windows))
    pieces = cut(observed, windows, tuple(columns(events, 2)), np.array(sorted(edges), int))
    assert (pieces.days > 0).all()
    for case, period, bits, days, count in zip(*pieces, strict=True):
        own, by_day = by_day[:days], by_day[days:]
        assert Counter(state for state, _ in own) == {(case, period, bits): days}
        assert sum(n for _, n in own) == count
    assert not by_day


def random_series(cases=40):
    random, case = np.random.default_rng(1), np.arange(cases)
    starts = random.integers(0, 300, (3, cases))
    owners = np.repeat(case, random.integers(1, 4, cases))
    events = owners, starts[0, owners] // 3 + random.integers(0, 300, len(owners))
    windows = [Spans(case, first, first + 90) for first in starts[1:]]
    return grouped(cut(Spans(case, starts[0] // 3, starts[0] // 3 + 299), windows, events, np.array([150, 250])), 2, 3)


def test_it_equals_a_poisson_model_with_a_term_for_each_case():
    series = random_series()
    pieces, found = series.pieces, free_fit(series)
    terms = np.hstack([series.covariates, np.eye(40)[pieces.case]])
    theirs = sm.GLM(pieces.events, terms, sm.families.Poisson(), exposure=pieces.days).fit(tol=1e-12)
    assert found.coefficients == pytest.approx(theirs.params[:4], abs=1e-8)
    assert found.covariance == pytest.approx(theirs.cov_params()[:4, :4], rel=1e-5)
    assert series.expected(found.coefficients) == pytest.approx(theirs.fittedvalues)


@pytest.mark.parametrize("start", [-12, 12])
def test_a_far_start_reaches_the_same_fit(start):
    series = random_series()
    far = fit_many(lambda at: {7: series.likelihood(at[7])}, {7: np.full(4, start)}, np.full(4, np.inf), 1e-6)
    assert far[7].coefficients == pytest.approx(free_fit(series).coefficients)


def test_a_step_that_overshoots_is_halved():
    def likelihoods(at):
        height = np.sqrt(0.01 + at[0] @ at[0])
        return {0: Likelihood(-height, -at[0] / height, np.array([[0.01 / height**3]]))}

    assert fit_many(likelihoods, {0: np.ones(1)}, np.array([np.inf]), 1e-6)[0].coefficients == pytest.approx(0)


def test_a_window_without_events_has_no_fit_but_under_a_prior():
    case = np.arange(5)
    pieces = cut(Spans(case, case, case + 99), [Spans(case, case, case + 49)], (case, case + 70), np.empty(0, int))
    assert free_fit(grouped(pieces, 1, 1)) is None
    assert -4 < fit(grouped(pieces, 1, 1), np.array([2.0])).coefficients[0] < -1


@pytest.mark.parametrize("events", [0, 1, 4, 30])
def test_a_short_windows_limits_are_near_those_of_the_exact_likelihood(events):
    case, share = np.arange(300), 0.02
    days = np.where(case < events, case, case + 500)
    pieces = cut(Spans(case, case, case + 999), [Spans(case, case, case + 19)], (case, days), np.empty(0, int))
    ratio, low, high = window_ratio(fit(grouped(pieces, 1, 1), np.array([2.0])), 0, events, 2.0)

    def binomial(ratio):
        return events * np.log(ratio) - 300 * np.log(1 - share + share * ratio)

    best = max(events / (300 - events) * (1 - share) / share, 1e-12)
    limits = [0, brentq(lambda r: binomial(best) - binomial(r) - 1.9207, best, 99)]
    if events:
        limits[0] = brentq(lambda r: binomial(best) - binomial(r) - 1.9207, 1e-9, best)
    assert [ratio, low, high] == pytest.approx([best, *limits], rel=0.02, abs=1e-9)


@pytest.mark.parametrize(("factor", "events", "exceeds"), [(1, 5, False), (1.07, 5000, False), (1.3, 100, True)])
def test_deviation_tells_a_real_misfit_from_noise(factor, events, exceeds):
    random, expected = np.random.default_rng(0), np.full(100, float(events))
    found = deviation(random.poisson(expected * factor ** random.choice([-1.0, 1.0], 100)), expected, 1.1)
    assert found == (pytest.approx(factor, abs=1 / events**0.5 / 2), exceeds)
