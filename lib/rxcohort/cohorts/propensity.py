"""The propensity model: fitted on the driver to a bounded sample, and scored anywhere."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse, special

from rxcohort.cohorts.batches import values
from rxcohort.cohorts.covariates import (
    WINDOWS,
    Covariates,
    covariate_names,
    in_name_order,
    indicator_names,
)
from rxcohort.cohorts.traits import TRAITS, months, trait_covariates
from rxcohort.errors import UserError
from rxcohort.stats.balance import Moments, arm_correlation, preference_score
from rxcohort.stats.elastic_net import fit_logistic, relax
from rxcohort.stats.splines import quantile_knots, spline_basis

_FOLDS = 5
_KNOTS, _DATE_KNOTS = 5, 9
_MAX_CORRELATION = 0.8
#: The most leading terms of a model, and the people of the smaller arm that each takes.
_LEADING_TERMS, _PEOPLE_A_TERM = 60, 25
_MIN_SHARE, _MIN_PEOPLE = 0.001, 3


class Sample(NamedTuple):
    """Some members in random order, with their `indicators`, which are worked out once for all that is fitted."""

    members: pa.RecordBatch
    covariates: Covariates
    indicators: sparse.csr_array

    @classmethod
    def of(cls, members: pa.RecordBatch, covariates: Covariates) -> "Sample":
        return cls(members, covariates, covariates.indicators(members))


@dataclass(frozen=True)
class Terms:
    """Turns members into the columns of a model."""

    covariates: Covariates
    knots: dict[str, np.ndarray]
    columns: np.ndarray
    """The columns of `Covariates.indicators` that the model uses."""

    def smooth(self, members: pa.RecordBatch) -> dict[str, np.ndarray]:
        terms = trait_covariates(members, ["sex"] if "sex" in self.covariates.traits else [])
        terms |= months(members) if "index_day" in self.knots else {}
        for trait, knots in self.knots.items():
            basis = spline_basis(values(members, trait), knots)
            terms |= {f"{trait}: spline {number}": column for number, column in enumerate(basis.T, 1)}
        return terms

    def matrix(self, members: pa.RecordBatch, indicators: sparse.csr_array) -> sparse.csc_array:
        smooth = np.array([*self.smooth(members).values()], np.float32).reshape(-1, len(members))
        return sparse.hstack([sparse.csr_array(smooth).T, indicators[:, self.columns].tocsc()], format="csc")


@dataclass(frozen=True)
class Model:
    terms: Terms
    intercept: float
    coefficients: np.ndarray

    def logits(self, members: pa.RecordBatch, indicators: sparse.csr_array) -> np.ndarray:
        smooth, of_indicators = self.terms.smooth(members).values(), np.zeros(indicators.shape[1])
        of_indicators[self.terms.columns] = self.coefficients[len(smooth) :]
        logits = self.intercept + indicators @ of_indicators
        for coefficient, column in zip(self.coefficients, smooth, strict=False):
            logits += coefficient * column
        return logits

    def leading_columns(self, sample: Sample) -> np.ndarray:
        """The columns of `indicators` that add most to the spread of the logit, those of named covariates first."""
        columns, treated = self.terms.columns, values(sample.members, "treated")
        shares = sample.indicators.sum(axis=0)[columns] / len(treated)
        spreads = np.abs(self.coefficients[len(self.coefficients) - len(columns) :]) * np.sqrt(shares * (1 - shares))
        spreads[np.isin(columns, self.terms.covariates.asked)] = np.inf
        count = min(_LEADING_TERMS, min(treated.sum(), (~treated).sum()) // _PEOPLE_A_TERM, np.count_nonzero(spreads))
        return columns[np.argsort(-spreads, kind="stable")[:count]]

    def describe(self, sample: pa.RecordBatch, codes: pd.DataFrame) -> pd.DataFrame:
        names = ["intercept", *self.terms.smooth(sample), *indicator_names(codes, self.terms.columns)]
        terms = pd.DataFrame({"covariate": names, "coefficient": [self.intercept, *self.coefficients]})
        return terms[terms["coefficient"] != 0]


def choose_terms(sample: Sample) -> Terms:
    """Splines with knots at the targets' quantiles, and the indicators that at least one in 1,000 people has."""
    members, covariates, indicators = sample
    treated, people = values(members, "treated"), indicators.sum(axis=0)
    curved = (name for name in covariates.traits if name not in ("sex", "year"))
    knots = {name: quantile_knots(values(members, name)[treated], _KNOTS) for name in curved}
    if "year" in covariates.traits:  # A drug can gain much ground within a year.
        knots["index_day"] = quantile_knots(values(members, "index_day")[treated], _DATE_KNOTS)
    is_common = people >= max(_MIN_PEOPLE, _MIN_SHARE * len(members))
    is_common[covariates.named] = people[covariates.named] >= _MIN_PEOPLE
    return Terms(covariates, knots, np.flatnonzero(is_common & np.repeat(covariates.is_used, len(WINDOWS))))


def fit_model(sample: Sample, terms: Terms, labels: np.ndarray) -> tuple[Model, np.ndarray]:
    """A relaxed elastic net for a label, and each row's held-out logit."""
    matrix = terms.matrix(sample.members, sample.indicators)
    is_named = np.isin(terms.columns, terms.covariates.named)
    factors = np.append(np.ones(matrix.shape[1] - len(terms.columns)), ~is_named)
    fit = fit_logistic(matrix, labels, np.arange(len(labels)) % _FOLDS, penalty_factors=factors)
    fit = relax(matrix, labels, fit, factors)
    return Model(terms, fit.intercept, fit.coefficients), fit.held_out_logits


def fit_propensity(sample: Sample, codes: pd.DataFrame) -> Model:
    """The model of being in the target arm, for the whole cohort that `sample` was drawn from."""
    _refuse_separating_covariates(sample, codes)
    treated, sampled = values(sample.members, "treated"), values(sample.members, "sampled")
    terms = choose_terms(sample)
    # The order of the columns decides where, within its tolerance, the descent stops.
    model, _ = fit_model(sample, replace(terms, columns=terms.columns[in_name_order(codes, terms.columns)]), treated)
    oversampling = np.log(sampled[treated][0] / sampled[~treated][0])
    return Model(model.terms, model.intercept - oversampling, model.coefficients)


def equipoise_range(target_share: float) -> tuple[float, float]:
    """The propensity scores at which either drug could have been chosen: preference scores of 0.3 to 0.7."""
    # Swapping the arms' shares turns a preference score back into a propensity score.
    low, high = preference_score([0.3, 0.7], 1 - target_share).tolist()
    return low, high


def _refuse_separating_covariates(sample: Sample, codes: pd.DataFrame) -> None:
    treated = values(sample.members, "treated")
    weights = np.array([~treated, treated]) / values(sample.members, "sampled")
    traits, sums = np.column_stack([*trait_covariates(sample.members, TRAITS).values()]), weights @ sample.indicators
    totals = (np.hstack([weights @ traits**power, sums]) for power in (1, 2))
    moments = Moments(weights.sum(axis=1), (weights**2).sum(axis=1), *totals)
    correlations = np.where(sample.covariates.is_excluded, 0, arm_correlation(moments))
    # Among a handful of people some code always tracks the arm by chance.
    tests = max(1, int(np.count_nonzero(correlations)))
    beyond_chance = len(treated) * correlations**2 > special.chdtri(1, 0.05 / tests)
    separating = np.flatnonzero((np.abs(correlations) > _MAX_CORRELATION) & beyond_chance)
    if len(separating):
        named = zip(covariate_names(codes, separating), correlations[separating], strict=True)
        found = "; ".join(f"{name} ({r:.2f})" for name, r in sorted(named, key=lambda pair: -abs(pair[1]))[:6])
        raise UserError(
            f"These covariates correlate above {_MAX_CORRELATION} with the arm: {found}. Choose a closer comparator, "
            "or, if one merely marks the treatment, list it under exclude_covariates."
        )
