import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist
from threadpoolctl import threadpool_limits

from rxcohort.stats import nearest
from rxcohort.stats.matching import Caliper, greedy_match, whiten, whitener


def naive_pairs(targets, controls, caliper=None, ratio=1, replace=False):
    distances = np.zeros((len(targets), len(controls)))
    for axis in range(targets.shape[1]):
        distances += (targets[:, axis, None] - controls[:, axis]) ** 2
    if caliper:
        distances[np.abs(caliper.target_scores[:, None] - caliper.control_scores) > caliper.width] = np.inf
    found = []
    for target in list(range(len(targets))) * ratio:
        if np.isfinite(distances[target]).any():
            control = distances[target].argmin()
            found.append((target, control))
            distances[target if replace else slice(None), control] = np.inf
    return found


def pairs(targets, controls, **options):
    return list(zip(*greedy_match(np.array(targets), np.array(controls), **options), strict=True))


def mahalanobis_pairs(targets, controls, **options):
    residuals = np.vstack([targets - targets.mean(axis=0), controls - controls.mean(axis=0)])
    whitening = whitener(residuals.T @ residuals / len(residuals))
    return pairs(whiten(targets, whitening), whiten(controls, whitening), **options)


@st.composite
def small_problems(draw):
    """Tenths make ties, and put scores on the caliper's edge where rounding decides."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    columns, levels = draw(st.integers(0, 4)), draw(st.sampled_from([2, 8, 1000]))
    targets, controls = (random.integers(levels, size=(draw(st.integers(0, 30)), columns)) / 10 for _ in range(2))
    scores = [random.integers(8, size=len(rows)) / 10 for rows in (targets, controls)]
    if columns and draw(st.booleans()):
        scores = [targets[:, 0], controls[:, 0]]
    width = draw(st.sampled_from([None, 0, 0.1, 0.2, 0.3, 20]))
    caliper = None if width is None else Caliper(*scores, width)
    return targets, controls, {"caliper": caliper, "ratio": draw(st.integers(1, 3)), "replace": draw(st.booleans())}


@settings(max_examples=600)
@given(small_problems(), st.sampled_from([(512, 64), (5, 2), (1, 1)]))
def test_pairs_are_those_of_a_naive_greedy_match(problem, sizes):
    targets, controls, options = problem
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nearest, "_WAVE_TARGETS", sizes[0])
        patch.setattr(nearest, "_BLOCK_TARGETS", sizes[1])
        assert pairs(targets, controls, **options) == naive_pairs(targets, controls, **options)


AWKWARD = {
    "plain": lambda rows, random: rows,
    "mostly identical": lambda rows, random: rows[random.integers(4, size=len(rows))],
    "nearly identical": lambda rows, random: rows[random.integers(4, size=len(rows))] + 1e-7 * rows,
    "weighted coordinate": lambda rows, random: rows * np.r_[90, np.ones(49)],
    "weighted indicator": lambda rows, random: np.c_[1e6 * (rows[:, 0] > 0), rows[:, 1:]],
    "far from the origin": lambda rows, random: rows + 1e9,
    "huge": lambda rows, random: rows * 1e100,
    "tiny": lambda rows, random: rows * 1e-100,
    "one outlier": lambda rows, random: np.r_[rows[:1] * 1e25, rows[1:]],
}


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize(("target_count", "width", "threads"), [(600, np.inf, 1), (1000, 0.2, 2)])
def test_awkward_vectors_match_exactly_on_any_number_of_threads(kind, target_count, width, threads):
    random = np.random.default_rng(0)
    targets, controls = np.split(AWKWARD[kind](random.normal(size=(1400, 50)), random), [target_count])
    caliper = Caliper(*np.split(random.normal(size=1400), [target_count]), width)
    with threadpool_limits(threads):
        assert pairs(targets, controls, caliper=caliper) == naive_pairs(targets, controls, caliper)


@given(st.integers(0, 2**32), st.integers(1, 60), st.sampled_from([1, 50, 1e4]), st.sampled_from([0, 1e-6, 1e-3, 1]))
def test_products_never_exceed_the_exact_distances(seed, columns, weight, gap):
    random = np.random.default_rng(seed)
    controls = random.normal(size=(40, columns)) * np.r_[weight, np.ones(columns - 1)]
    targets = controls + gap * random.normal(size=controls.shape)
    left, right = nearest._bound_factors(targets, controls)
    assert (left @ right.T <= cdist(targets, controls, "sqeuclidean")).all()


def test_a_large_bin_takes_bounded_memory_and_reuses_nobody():
    random = np.random.default_rng(0)
    targets, controls = random.normal(size=(10_000, 3)), random.normal(size=(90_000, 3))
    caliper = Caliper(targets[:, 0], controls[:, 0], 0.05)
    tracemalloc.start()
    _, control_rows = greedy_match(targets, controls, caliper=caliper)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 250e6
    assert len(set(control_rows)) == len(control_rows) > 9_990


def test_equal_scores_pair_off_in_order_however_many_there_are():
    target_rows, control_rows = greedy_match(np.ones((300_000, 1)), np.zeros((200_000, 1)))
    assert np.array_equal(target_rows, np.arange(200_000))
    assert np.array_equal(control_rows, np.arange(200_000))


@pytest.mark.parametrize("columns", [1, 3])
class TestSmallCases:
    def test_the_earlier_of_identical_controls_wins(self, columns):
        assert pairs(np.ones((1, columns)), np.zeros((2, columns))) == [(0, 0)]

    def test_a_candidate_outside_the_caliper_is_not_taken(self, columns):
        caliper = Caliper(np.ones(1), np.zeros(1), 0.99)
        assert pairs(np.ones((1, columns)), np.zeros((1, columns)), caliper=caliper) == []

    def test_a_surplus_target_stays_unmatched(self, columns):
        assert pairs([[0] * columns] * 3, [[2] * columns, [1] * columns]) == [(0, 1), (1, 0)]

    def test_everybody_has_a_control_before_anybody_has_two(self, columns):
        controls = np.tile(np.arange(10.0)[:, None], columns)
        assert pairs(np.zeros((2, columns)), controls, ratio=3) == [(0, 0), (1, 1), (0, 2), (1, 3), (0, 4), (1, 5)]

    def test_missing_values_are_refused(self, columns):
        with pytest.raises(ValueError, match="missing"):
            greedy_match(np.full((1, columns), np.nan), np.zeros((1, columns)))


def test_twice_as_many_targets_as_controls_end_better_balanced():
    random = np.random.default_rng(0)
    targets, controls = random.normal(0.5, size=(1000, 1)), random.normal(size=(500, 1))
    caliper = Caliper(targets[:, 0], controls[:, 0], 0.2)
    target_rows, control_rows = greedy_match(targets, controls, caliper=caliper)
    assert abs(targets[target_rows].mean() - controls[control_rows].mean()) < (targets.mean() - controls.mean()) / 2


def test_whitened_distance_is_mahalanobis_distance_in_any_units():
    random = np.random.default_rng(0)
    vectors = random.normal(size=(50, 4)) @ random.normal(size=(4, 4)) * [1e4, 1, 1, 0.01]
    assert pdist(whiten(vectors, whitener(np.cov(vectors.T)))) == pytest.approx(pdist(vectors, "mahalanobis"))


def test_equal_rows_stay_equal_when_whitened():
    random = np.random.default_rng(0)
    whitened = whiten(np.tile(random.normal(size=50), (1003, 1)), random.normal(size=(50, 47)))
    assert (whitened == whitened[0]).all()


def test_copied_and_constant_columns_change_no_pair():
    vectors = np.random.default_rng(0).normal(size=(300, 5))
    padded = np.c_[vectors, vectors[:, 2], np.full(300, 0.1)]
    assert mahalanobis_pairs(padded[:100], padded[100:]) == mahalanobis_pairs(vectors[:100], vectors[100:])


def test_vectors_without_variance_match_in_order():
    assert whitener(np.zeros((3, 3))).shape == (3, 0)
    assert mahalanobis_pairs(np.zeros((2, 3)), np.zeros((3, 3))) == [(0, 0), (1, 1)]


@pytest.fixture
def lalonde(shared_data):
    people = pd.read_csv(shared_data / "reference/lalonde.tab", sep=" ")
    return pd.get_dummies(people.drop(columns=["treat", "re78"]), dtype=float), people.treat.to_numpy() == 1


def test_mahalanobis_match_with_replacement_agrees_with_matchit(lalonde):
    covariates, treated = lalonde
    found = mahalanobis_pairs(covariates[treated].to_numpy(), covariates[~treated].to_numpy(), replace=True)
    controls, chosen = covariates[~treated], [control for _, control in found]
    assert controls.re74.iloc[chosen].mean() == pytest.approx(1788.69, abs=5e-3)

    # A few men are midway between a younger and an older control. Rounding in the whitening then picks one, in
    # MatchIt too; the reference age is that of the earliest control among those as near as the chosen one.
    residuals = covariates - covariates.groupby(treated).transform("mean")
    distances = cdist(covariates[treated], controls, "mahalanobis", VI=np.linalg.pinv(residuals.cov()))
    as_near = distances <= distances[range(len(chosen)), chosen][:, None] + 1e-9
    assert distances[range(len(chosen)), chosen] == pytest.approx(distances.min(axis=1))
    assert controls.age.iloc[as_near.argmax(axis=1)].mean() == pytest.approx(25.5405, abs=5e-5)


def test_propensity_match_highest_first_agrees_with_matchit(lalonde):
    covariates, treated = lalonde
    scores = sm.Logit(treated, covariates.to_numpy()).fit(disp=False).predict()
    targets, controls = np.sort(scores[treated])[::-1], scores[~treated]
    target_rows, control_rows = greedy_match(targets[:, None], controls[:, None])
    assert (targets[target_rows].mean(), controls[control_rows].mean()) == pytest.approx((0.5774, 0.3629), abs=5e-5)
