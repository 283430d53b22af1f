"""Elastic-net logistic regression on sparse features, with the penalty chosen by cross-validation."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np
from scipy import sparse
from scipy.special import expit

from rxcohort.stats.descent import Columns, Fit, Penalty, column_products, log_losses, solve

# Each penalty is this share of the one before, down to about 1/10,000 of the first.
_PATH_RATIO = 0.7
_PATH_STEPS = 27
# The held-out loss has turned once it is above its best by this many standard errors, and by this much in all.
_TURN_ERRORS = 3.0
_TURN_LOSS = 3.0
# `relax` divides a term's penalty by e for each such step in its squared z-score, down to a share of what it was.
_RELAXED_AT, _LEAST_FACTOR = 3.0, 0.02


class LogisticModel(NamedTuple):
    """`held_out_logits` holds each row's logit from the fit, at the chosen penalty, that left its fold out."""

    intercept: float
    coefficients: np.ndarray
    penalty: float
    held_out_logits: np.ndarray


def fit_logistic(
    features: sparse.sparray,
    labels: np.ndarray,
    folds: np.ndarray,
    l1_ratio: float = 0.5,
    penalty_factors: np.ndarray | None = None,
) -> LogisticModel:
    """Fit 0/1 `labels` at the penalty with the least held-out loss over the `folds`, which has a number for each row.

    It minimises the mean loss plus penalty x factor x (l1_ratio |b| + (1 - l1_ratio) b^2 / 2) over coefficients b.
    Columns are not standardised, so a rare code needs more evidence than a common one. A CSC matrix of float32 with
    32-bit indices is never copied. Folds run on up to NUMBA_NUM_THREADS threads, with the same result on any number.
    """
    columns, labels = Columns.of(features), np.asarray(labels, dtype=np.float64)
    if not features.shape[0] == len(labels) == len(folds) > 0 or not 0 < l1_ratio <= 1:
        raise ValueError("fitting needs rows, a label and a fold for each, and an l1_ratio above 0 and at most 1")
    factors = np.ones(features.shape[1]) if penalty_factors is None else np.asarray(penalty_factors, dtype=np.float64)
    unit = Penalty(l1_ratio * factors, (1 - l1_ratio) * factors)
    strengths = penalty_path(columns, labels, unit)
    fold_names, fold_of = np.unique(folds, return_inverse=True)
    paths = [fit_path(columns, labels, fold_of != fold, unit, strengths) for fold in range(len(fold_names))]

    best = None
    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as threads:  # type: ignore[attr-defined]
        for strength in strengths:
            fits = list(threads.map(next, paths))
            logits = np.empty(len(labels))
            for fold, fit in enumerate(fits):
                np.copyto(logits, fit.logits, where=fold_of == fold)
            trial = _Trial(float(strength), fits, logits, log_losses(logits, labels))
            if best is None or trial.losses.sum() < best.losses.sum():
                best = trial
            elif _is_clearly_worse(trial.losses - best.losses):
                break
    assert best is not None

    everybody = np.ones(len(labels), dtype=bool)
    mean_fit = Fit(*(np.mean(parts, axis=0) for parts in zip(*best.fits, strict=True)))
    final = next(fit_path(columns, labels, everybody, unit, [best.strength], start=mean_fit))
    return LogisticModel(float(final.intercept), final.coefficients, best.strength, best.logits)


def relax(
    features: sparse.sparray,
    labels: np.ndarray,
    model: LogisticModel,
    penalty_factors: np.ndarray,
    l1_ratio: float = 0.5,
) -> LogisticModel:
    """Fit a model again with less penalty on each term, the clearer the model has found that term to be.

    The penalty that predicts best shrinks even the strong terms, and a weight made from it leaves them unbalanced.
    """
    labels, logits = np.asarray(labels, dtype=np.float64), model.intercept + features @ model.coefficients
    precisions, used = expit(logits) * expit(-logits), np.flatnonzero(model.coefficients)
    terms, factors = features[:, used], penalty_factors.astype(np.float64)
    information = precisions @ terms.power(2) - (precisions @ terms) ** 2 / precisions.sum()
    factors[used] *= np.exp(-(model.coefficients[used] ** 2) * information / _RELAXED_AT).clip(_LEAST_FACTOR)
    unit = Penalty(l1_ratio * factors, (1 - l1_ratio) * factors)
    start = Fit(model.intercept, model.coefficients, logits, np.zeros(len(factors)))
    fit = next(fit_path(Columns.of(features), labels, np.ones(len(labels), bool), unit, [model.penalty], start))
    return model._replace(intercept=float(fit.intercept), coefficients=fit.coefficients)


class _Trial(NamedTuple):
    strength: float
    fits: list[Fit]
    logits: np.ndarray
    losses: np.ndarray


def penalty_path(columns: Columns, labels: np.ndarray, unit: Penalty) -> np.ndarray:
    """Falling multiples of the `unit` penalty, from the one at which the first coefficient is about to leave zero."""
    penalised = unit.lasso > 0
    slopes = column_products(columns, labels - labels.mean(), penalised)
    first = (np.abs(slopes[penalised]) / unit.lasso[penalised]).max(initial=1) / len(labels)
    return first * _PATH_RATIO ** np.arange(_PATH_STEPS)


def fit_path(
    columns: Columns,
    labels: np.ndarray,
    training: np.ndarray,
    unit: Penalty,
    strengths: Iterable[float],
    start: Fit | None = None,
) -> Iterator[Fit]:
    """The fit to the `training` rows at each multiple of the `unit` penalty, each started in line with the last two."""
    ones, zeros = labels[training].sum(), (1 - labels[training]).sum()
    # Half a person of each kind keeps the odds finite where there is one kind only, and so nothing to learn.
    log_odds = np.log((ones + 0.5) / (zeros + 0.5))
    fit = Fit(log_odds, np.zeros(len(unit.lasso)), np.full(len(labels), log_odds), np.zeros(len(unit.lasso)))
    start = start or fit
    for strength in strengths:
        if ones and zeros:
            penalty = Penalty(strength * unit.lasso, strength * unit.ridge)
            previous, fit = fit, solve(columns, labels, training, penalty, start)
            start = previous.towards(fit, 2)
        yield fit


def _is_clearly_worse(extra_losses: np.ndarray) -> bool:
    error = extra_losses.std() * np.sqrt(len(extra_losses))
    return extra_losses.sum() > max(_TURN_ERRORS * error, _TURN_LOSS)
