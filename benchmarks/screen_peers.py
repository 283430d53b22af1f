"""The Gamma-Poisson Shrinker as a screen of claims: the peer that pharmacovigilance would reach for first."""

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from rxcohort.claims.starts import WASHOUT_DAYS
from rxcohort.claims.timelines import DIAGNOSIS, DRUG, Timelines, code_kinds, owners_of
from rxcohort.stats.shrinker import fit_prior, posterior

_DAYS = 100_000
# The prior is fitted to expected counts rounded to steps of 2%.
_STEP = 0.02


def gps(
    timelines: pa.RecordBatch, codes: pd.DataFrame, hierarchy: pd.DataFrame, window: int = 180, reason_eb05: float = 1.5
) -> pd.DataFrame:
    """Ranks pairs of a drug and a leaf or category by EB05, for people with one spell each. 2 or more is a signal.

    A report is a person's first diagnosis of an outcome, from 1 to `window` days after their first fill of a drug,
    which follows a year's washout. Expected counts come from the margins within each sex, decade of age and year.
    A reviewer would set a drug's indications aside, so a pair goes last if its EB05 in the same window up to the start
    reaches `reason_eb05`. With infinity there, this is the plain shrinker.
    """
    people, kinds = Timelines.from_arrow(timelines), code_kinds(codes)
    events = pd.DataFrame({"person": owners_of(people.offsets), "day": people.days, "code_id": people.codes})
    firsts = events.drop_duplicates(["person", "code_id"])
    kind = kinds[firsts["code_id"]]
    starts = firsts[(kind == DRUG) & (firsts["day"] >= people.spell_starts[firsts["person"]] + WASHOUT_DAYS)]
    person, day, drug = starts.to_numpy().T
    year = 1970 + (day // 365.25).astype(int)
    decade = (year - timelines["birth_year"].to_numpy()[person]) // 10
    sex = pd.factorize(timelines["sex"].to_numpy(zero_copy_only=False))[0][person]
    stratum = pd.factorize((year * 20 + decade) * 4 + sex)[0]

    def reports(onsets: pd.DataFrame, first: int, last: int) -> pd.DataFrame:
        """Counts and EB05 by drug and outcome, for onsets from `first` to `last` days after a start."""
        keys = (onsets["person"] * _DAYS + onsets["day"]).to_numpy()
        low, high = (np.searchsorted(keys, person * _DAYS + day + days) for days in (first, last + 1))
        start = np.repeat(np.arange(len(person)), high - low)
        outcome = onsets["outcome"].to_numpy()[np.arange(len(start)) + (high - np.cumsum(high - low))[start]]
        observed = _table(drug[start], outcome)
        by_drug, by_outcome = _table(stratum[start], drug[start]), _table(stratum[start], outcome)
        expected = by_drug.T @ (by_outcome / by_outcome.sum(axis=1, keepdims=True).clip(1))
        cells = np.nonzero(observed)
        counts = {"observed": observed[cells], "expected": expected[cells]}
        return pd.DataFrame(counts | {"eb05": _eb05(**counts)}, pd.MultiIndex.from_arrays(cells))

    categories = hierarchy[hierarchy["level"] == "category"].set_index("code_id")["ancestor"]
    diagnoses, levels = firsts[kind == DIAGNOSIS], []
    for outcome_of in codes["code"], categories.reindex(codes["code_id"]):
        numbers, names = pd.factorize(outcome_of)
        onsets = diagnoses.assign(outcome=numbers[diagnoses["code_id"]]).drop_duplicates(["person", "outcome"])
        onsets = onsets[onsets["outcome"] >= 0]
        after, before = reports(onsets, 1, window), reports(onsets, -window, 0)
        levels.append(
            after.assign(
                drug=codes["code"].to_numpy()[after.index.get_level_values(0)],
                outcome=np.asarray(names)[after.index.get_level_values(1)],
                is_reason=before["eb05"].reindex(after.index) >= reason_eb05,
            )
        )
    ranking = pd.concat(levels).sort_values(["is_reason", "eb05"], ascending=[True, False], ignore_index=True)
    return ranking.assign(rank=ranking.index + 1, signal=(ranking["eb05"] >= 2) & ~ranking["is_reason"])


def _table(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return sparse.coo_array((np.ones(len(rows)), (rows, columns))).toarray()


def _eb05(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    rounded = np.exp(_STEP * np.rint(np.log(expected) / _STEP))
    bins, cells = np.unique(np.column_stack([observed, rounded]), axis=0, return_counts=True)
    return posterior(fit_prior(*bins.T, cells), observed, expected).quantile(0.05)
