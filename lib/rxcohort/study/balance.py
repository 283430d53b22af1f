"""Balance on every covariate among the people of each analysis, from weighted sums."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.cohorts.batches import as_lists, list_matrix, values
from rxcohort.cohorts.code_groups import CONDITION, RARE_SHARE
from rxcohort.cohorts.covariates import COVARIATE_COLUMNS, EVER, WINDOWS, Covariates, covariate_names, name_order
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.cohorts.traits import TRAIT_NAMES, TRAITS, trait_covariates
from rxcohort.stats.balance import Moments, balance_verdict, beyond_chance, standardised_differences
from rxcohort.study.adjustments import CRUDE, METHODS
from rxcohort.study.chunks import Analysis, Chunk, Cohort
from rxcohort.tables.study import ARMS
from rxcohort.tables.table import PERSON_ID

#: Table 1 has this many of the codes and groups that differ most, among those that this share of an arm has.
_TABLE_ONE_CODES, _TABLE_ONE_SHARE = 15, 0.01
_FEWEST_JUDGED = 10
_MOST_UNEQUAL = 20


class Balance(NamedTuple):
    """Each array is [analysis, covariate], for the covariates that any member has."""

    columns: np.ndarray
    """The covariates, as columns of `Covariates.matrix`."""
    is_excluded: np.ndarray
    is_rare: np.ndarray
    """Whether so few members have it that one large weight could set its mean, and its error would not show that."""
    target_mean: np.ndarray
    comparator_mean: np.ndarray
    unmatched_target_mean: np.ndarray
    smd: np.ndarray
    smd_error: np.ndarray

    def rows(self, analysis: int, names: np.ndarray) -> pd.DataFrame:
        """One row a covariate, with the columns of `balance`."""
        numbers = {name: getattr(self, name)[analysis] for name in self._fields[3:]}
        return pd.DataFrame({"covariate": names, "excluded": self.is_excluded, **numbers})

    def judge(self, analysis: int, names: np.ndarray) -> dict[str, object]:
        """The `verdict`, and the `value` and name (`detail`) of the largest absolute SMD."""
        is_judged = ~self.is_excluded & ~self.is_rare
        smd, error = (column[analysis, is_judged] for column in (self.smd, self.smd_error))
        worst = np.argmax(np.abs(smd)) if len(smd) and not np.isnan(smd).any() else None
        value, name = (np.nan, None) if worst is None else (abs(smd[worst]), names[is_judged][worst])
        return {"value": value, "detail": name, "verdict": balance_verdict(smd, error)}

    def unequal(self, analysis: int) -> np.ndarray:
        """The positions of the covariates that differ most and beyond chance."""
        judged = np.flatnonzero(~self.is_excluded & ~self.is_rare)
        scores = np.abs(self.smd[analysis, judged] / self.smd_error[analysis, judged])
        leading = np.argsort(-scores.round(9), kind="stable")[:_MOST_UNEQUAL]
        return judged[leading[scores[leading] > beyond_chance(len(judged))]]

    def rare_codes(self, code_count: int) -> np.ndarray:
        """The columns of `indicators` for ever having had a rare code. The first analysis must be the crude one."""
        columns, shares = self.columns - len(TRAIT_NAMES), (self.target_mean[0] + self.comparator_mean[0]) / 2
        is_code = (columns >= 0) & (columns < len(WINDOWS) * code_count) & (columns % len(WINDOWS) == EVER)
        return columns[is_code & ~self.is_excluded & (shares < RARE_SHARE)]


def measure_balance(
    members: Rows, cohort: Cohort, analyses: Sequence[Analysis], covariates: Covariates, described: int
) -> Balance:
    """The balance of each analysis, in pooled standard deviations of the whole cohort.

    Unmatched targets are `described` for that many of the first analyses.
    """
    matching = [n for n, each in enumerate(analyses[:described]) if METHODS[each.method].is_matching]

    def weigh(chunk: Chunk) -> Columns:
        weights = [chunk.weights(each) for each in analyses]
        left_out = [chunk.weights(analyses[n]._replace(method=CRUDE)) * (weights[n] == 0) for n in matching]
        every = np.column_stack([*weights, *left_out, np.ones(len(chunk.treated))])
        return {"person_id": chunk.members["person_id"], "sums": as_lists(every)}

    weights = cohort.map(weigh, {"person_id": PERSON_ID, "sums": "array<double>"})
    people = members.select("person_id", "treated", *COVARIATE_COLUMNS).join(weights)
    names = [f"sum{number}" for number in range((len(analyses) + len(matching) + 1) * len(ARMS))]
    declared = {"column": "int"} | dict.fromkeys(names, "double")
    rows = people.map(lambda batch: _sum_covariates(batch, covariates, names), declared).sum_by("column")
    sums = rows[names].to_numpy().T.reshape(-1, len(ARMS), len(rows))
    # The first columns are 1, the traits, and then the squares of those. An indicator is its own square.
    width = 1 + len(TRAIT_NAMES)
    totals, squares = np.delete(sums, np.s_[width : 2 * width], axis=2), sums[..., width:]
    columns = np.append(range(len(TRAIT_NAMES)), rows["column"][2 * width :] + len(TRAIT_NAMES))
    is_had = squares[-1, :, 1:].any(axis=0)
    moments = [
        Moments(t[:, 0], s[:, 0], t[:, 1:][:, is_had], s[:, 1:][:, is_had])
        for t, s in zip(totals, squares, strict=True)
    ]
    means = np.array([each.total / np.where(each.weight > 0, each.weight, np.nan)[:, None] for each in moments])
    unmatched = np.full((len(analyses), is_had.sum()), np.nan)
    unmatched[matching] = means[len(analyses) : -1, 1]
    smd, error = np.stack([standardised_differences(each, moments[-1]) for each in moments[: len(analyses)]], axis=1)
    target, comparator = means[: len(analyses), 1], means[: len(analyses), 0]
    columns = columns[is_had]
    is_rare = (columns >= len(TRAIT_NAMES)) & (moments[-1].total.sum(axis=0) < _FEWEST_JUDGED)
    return Balance(columns, covariates.is_excluded[columns], is_rare, target, comparator, unmatched, smd, error)


def table_one_positions(balance: Balance, covariates: Covariates, labels: pd.DataFrame) -> pd.Series:
    """The place in Table 1 of those of the balance's covariates that it shows. The first analysis is the crude one.

    It has the traits, the named covariates and the usual conditions; and then, of all else, what differs most.
    """
    columns = balance.columns - len(TRAIT_NAMES)
    numbers, is_ever = columns // len(WINDOWS), (columns >= 0) & (columns % len(WINDOWS) == EVER)
    is_common = is_ever & (np.fmax(balance.target_mean[0], balance.comparator_mean[0]) >= _TABLE_ONE_SHARE)
    is_condition = is_common & (labels["system"].to_numpy()[numbers.clip(0)] == CONDITION)
    is_trait = np.isin(balance.columns, [n for n, name in enumerate(TRAIT_NAMES) if not name.startswith("year:")])
    shown = [*np.flatnonzero(is_trait | np.isin(columns, covariates.asked) | is_condition)]

    code_count, by_group = covariates.members.shape[0], covariates.members.T.tocsr()

    def codes_of(position: np.intp) -> set[int]:
        number = numbers[position]
        return {number} if number < code_count else set(by_group[[number - code_count]].indices)

    # Rows that shared codes would repeat each other, and the difference of their counts could be a small one.
    taken, wanted = set().union(*map(codes_of, np.flatnonzero(is_condition))), len(shown) + _TABLE_ONE_CODES
    candidates = np.setdiff1d(np.flatnonzero(is_common), shown)
    candidates = candidates[name_order(labels.iloc[numbers[candidates]])]
    for position in candidates[np.argsort(-np.abs(balance.smd[0, candidates]).round(9), kind="stable")]:
        if len(shown) == wanted:
            break
        if taken.isdisjoint(codes := codes_of(position)):
            shown.append(position)
            taken |= codes
    return pd.Series(range(len(shown)), shown)


def names_of(balance: Balance, labels: pd.DataFrame) -> np.ndarray:
    return np.array(covariate_names(labels, balance.columns), object)


def _sum_covariates(people: pa.RecordBatch, covariates: Covariates, names: Sequence[str]) -> Columns:
    """For each weighting and arm, the sums of w and w x and of their squares, and then of w for each indicator."""
    weights, treated, indicators = list_matrix(people["sums"]), values(people, "treated"), covariates.indicators(people)
    traits = np.column_stack([*trait_covariates(people, TRAITS).values()]).astype(np.float64)
    present, by_arm = np.flatnonzero(np.bincount(indicators.indices)), []
    for arm in ~treated, treated:
        own = weights[arm]
        sums = own.sum(axis=0), traits[arm].T @ own, (own**2).sum(axis=0), (traits[arm] ** 2).T @ own
        by_arm.append(np.vstack([*sums, (indicators[arm].T @ own)[present]]).T)
    columns = np.append(np.arange(-2 * (1 + len(TRAIT_NAMES)), 0), present)
    return dict(zip(names, np.stack(by_arm, axis=1).reshape(len(names), -1), strict=True), column=columns)
