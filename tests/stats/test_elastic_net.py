import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from rxcohort.stats import descent, elastic_net
from rxcohort.stats.descent import Columns
from rxcohort.stats.elastic_net import fit_logistic
from rxcohort.stats.splines import quantile_knots, spline_basis

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def draw_cohort(count=600, codes=40, seed=0):
    random = np.random.default_rng(seed)
    has_code, age = random.random((count, codes)) < 0.5 / np.arange(1, codes + 1) ** 0.5, random.uniform(20, 90, count)
    labels = random.random(count) < expit(has_code[:, :4] @ [1, -1, 1.5, 1] + np.sin(age / 10) - 1)
    features = np.c_[has_code, spline_basis(age, quantile_knots(age, 4))].astype(np.float32)
    return features, labels, np.arange(count) % 5


def saga(features, labels, penalty, l1_ratio):
    model = LogisticRegression(C=1 / penalty / len(labels), solver="saga", tol=1e-8, max_iter=20_000, random_state=0)
    return model.set_params(l1_ratio=l1_ratio).fit(features.astype(float), labels)


@pytest.mark.parametrize("l1_ratio", [0.1, 0.5, 0.9])
@pytest.mark.parametrize(("tolerance", "agreement"), [(1e-14, 1e-4), (descent._TOLERANCE, 0.03)])
def test_model_and_held_out_logits_agree_with_scikit_learn(l1_ratio, tolerance, agreement, monkeypatch):
    monkeypatch.setattr(descent, "_TOLERANCE", tolerance)
    features, labels, folds = draw_cohort()
    model = fit_logistic(sparse.csc_array(features), labels, folds, l1_ratio)
    expected = saga(features, labels, model.penalty, l1_ratio)
    assert np.count_nonzero(model.coefficients) > 4
    assert model.coefficients == pytest.approx(expected.coef_[0], abs=agreement)
    assert model.intercept == pytest.approx(expected.intercept_[0], abs=agreement)
    without = saga(features[folds != 2], labels[folds != 2], model.penalty, l1_ratio)
    assert model.held_out_logits[folds == 2] == pytest.approx(
        without.decision_function(features[folds == 2]), abs=agreement
    )


def test_stopping_early_finds_the_best_penalty_of_the_whole_path(monkeypatch):
    features, labels, folds = draw_cohort(codes=200)
    early = fit_logistic(sparse.csc_array(features), labels, folds)
    monkeypatch.setattr(elastic_net, "_is_clearly_worse", lambda extra_losses: False)
    assert fit_logistic(sparse.csc_array(features), labels, folds).penalty == early.penalty
    for other in early.penalty * np.array([0.49, 1 / 0.49]):
        monkeypatch.setattr(elastic_net, "penalty_path", lambda *_, other=other: [other])
        rival = fit_logistic(sparse.csc_array(features), labels, folds)
        assert log_loss(labels, expit(early.held_out_logits)) < log_loss(labels, expit(rival.held_out_logits))


@given(st.integers(0, 2**32), st.integers(1, 25), st.integers(0, 6), st.sampled_from([0.3, 1]))
def test_any_tiny_sample_gives_a_finite_optimum(seed, count, width, l1_ratio):
    random = np.random.default_rng(seed)
    features = (random.random((count, width)) < random.choice([0, 0.2, 0.5, 1], width)).astype(float)
    labels, factors = random.random(count) < 0.4, random.choice([0, 0.5, 1, 1], width)
    model = fit_logistic(sparse.coo_array(features), labels, random.integers(3, size=count), l1_ratio, factors)
    assert np.isfinite(np.r_[model.intercept, model.coefficients, model.held_out_logits]).all()
    if 0 < labels.sum() < count:
        residuals = labels - expit(model.intercept + features @ model.coefficients)
        slopes = residuals @ features / count - model.penalty * factors * (1 - l1_ratio) * model.coefficients
        lasso = model.penalty * factors * l1_ratio
        expected = np.where(
            model.coefficients == 0, np.clip(slopes, -lasso, lasso), lasso * np.sign(model.coefficients)
        )
        assert slopes == pytest.approx(expected, abs=2e-3)
        assert residuals.mean() == pytest.approx(0, abs=1e-3)


def test_three_against_two_with_a_fold_that_holds_a_whole_arm():
    model = fit_logistic(sparse.eye(5), np.array([1, 1, 1, 0, 0]), np.array([0, 1, 2, 3, 3]))
    assert np.abs(model.held_out_logits).max() < 3


def test_no_columns_give_the_overall_odds():
    model = fit_logistic(sparse.csc_array((100, 0)), np.arange(100) < 20, np.arange(100) % 5)
    assert expit(model.intercept) == pytest.approx(0.2, abs=1e-3)


def test_separation_gives_extreme_but_finite_scores():
    features, labels, folds = draw_cohort()
    model = fit_logistic(sparse.csc_array(np.c_[labels, features]), labels, folds)
    assert roc_auc_score(labels, model.held_out_logits) == 1
    assert 5 < model.coefficients[0] < 40


def test_noise_predicts_nothing_out_of_fold():
    features, labels, folds = draw_cohort(count=2000, codes=300)
    model = fit_logistic(sparse.csc_array(features), np.random.default_rng(0).permutation(labels), folds)
    assert model.held_out_logits.std() < 0.15


def test_threads_change_nothing(monkeypatch):
    features, labels, folds = draw_cohort()
    models = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        models.append(fit_logistic(sparse.csc_array(features), labels, folds))
    np.testing.assert_equal(*models)


def test_a_compact_matrix_is_not_copied():
    matrix = sparse.csc_array(draw_cohort()[0])
    columns = Columns.of(matrix)
    assert np.shares_memory(columns.values, matrix.data)
    assert np.shares_memory(columns.rows, matrix.indices)


def test_missing_values_are_refused():
    with pytest.raises(ValueError, match="missing"):
        fit_logistic(sparse.csc_array([[np.nan], [1]]), np.arange(2), np.arange(2))
