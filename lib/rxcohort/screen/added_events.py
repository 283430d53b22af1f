"""Adds first diagnoses on days of treatment, so that the hazard of an outcome rises by a known ratio."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from scipy import sparse

from rxcohort.claims.timelines import list_array, list_offsets, list_values, owners_of
from rxcohort.cohorts.batches import values
from rxcohort.cohorts.design import Design
from rxcohort.cohorts.treatment import episodes, on_days
from rxcohort.definitions.events import NEVER, last_end
from rxcohort.embedding.vectors import vectors_of
from rxcohort.tables.embedding import INDICATION

#: Days after the start of a course. The rate may differ between them.
_PERIOD_EDGES = np.array([0, 30, 90, 365, NEVER // 2])
_HISTORY_DAYS, _COMPONENTS = 365, 10
#: The SD of a normal prior on the log rate ratio for one SD of a trait.
_PRIOR = 0.25


class Courses(NamedTuple):
    """The episodes of treatment of a drug's new users, while they stay covered."""

    owners: np.ndarray
    starts: np.ndarray
    days: np.ndarray
    """How many days after its start each lasts."""
    traits: np.ndarray
    """[course, trait], standardised: what predicts its person's risks."""

    @classmethod
    def of(cls, starters: pa.RecordBatch, design: Design, embeddings: pd.DataFrame) -> "Courses":
        """For timelines with the `index_day` of the design's target."""
        from sklearn.preprocessing import StandardScaler

        people, index_days = design.people(starters), values(starters, "index_day")
        deaths = starters["death_day"].fill_null(NEVER).to_numpy()
        last_days = np.minimum(last_end(on_days(index_days), people.spells), deaths)
        courses = episodes(design.arms[1], people, design.settings)
        owners, starts = courses.person, courses.start
        own = _traits(starters, vectors_of(embeddings[embeddings["role"] == INDICATION]), len(design.kinds))
        traits = StandardScaler().fit_transform(np.c_[own[owners], starts > index_days[owners]])
        return cls(owners, starts, (np.minimum(courses.end, last_days[owners]) - starts).clip(0), traits)

    def added_days(self, first_days: np.ndarray, draws: np.ndarray, ratios: np.ndarray) -> np.ndarray:
        """[ratio, course]: the day of an added diagnosis, or `NEVER`.

        `first_days` are those of each person's real diagnosis, and `draws` are uniform, one a course. The added
        hazard is the person's own, as the real diagnoses predict it, times the ratio less one.
        """
        onsets = first_days[self.owners].astype(np.int64) - self.starts
        days = np.diff(np.minimum(_PERIOD_EDGES, np.minimum(self.days, onsets).clip(0)[:, None]))
        is_case = (onsets[:, None] == _PERIOD_EDGES[:-1] + days) & (days > 0)
        rates = self._rates(days, is_case)
        hazards = np.cumsum(rates * days, axis=1)
        added, luck = np.full((len(ratios), len(onsets)), NEVER), -np.log1p(-draws)
        for row, excess in zip(added, ratios - 1, strict=True):
            cases = np.flatnonzero(luck < excess * hazards[:, -1])
            left = hazards[cases] - luck[cases, None] / excess
            periods = (left > 0).argmax(axis=1)
            days_left = (left[np.arange(len(cases)), periods] / rates[cases, periods]).astype(int)
            row[cases] = self.starts[cases] + _PERIOD_EDGES[periods] + (days[cases, periods] - days_left).clip(1)
        return added

    def _rates(self, days: np.ndarray, is_case: np.ndarray) -> np.ndarray:
        """[course, period]: events a day, by Poisson regression. They predict as many cases as there are."""
        from sklearn.linear_model import PoissonRegressor

        rates, (courses, periods) = np.zeros(days.shape), days.nonzero()
        if cases := is_case.sum():
            terms, usual = np.c_[self.traits[courses], 2 * np.eye(days.shape[1])[periods]], cases / days.sum()
            expected = usual * days[courses, periods]
            model = PoissonRegressor(alpha=1 / (_PRIOR**2 * cases), solver="newton-cholesky")
            rates[courses, periods] = usual * model.fit(terms, is_case[courses, periods] / expected, expected).predict(
                terms
            )
        return rates


def _traits(starters: pa.RecordBatch, vectors: pd.DataFrame, code_count: int) -> np.ndarray:
    """Age, sex, the date, and of the year up to the start the use of care and the main directions of its codes."""
    from sklearn.preprocessing import normalize

    starts, owners = values(starters, "index_day"), owners_of(list_offsets(starters["codes"]))
    ago = starts[owners] - list_values(starters["days"])
    is_recent = (ago >= 0) & (ago <= _HISTORY_DAYS)
    cells = owners[is_recent], list_values(starters["codes"])[is_recent]
    counts = sparse.csr_array((np.ones(is_recent.sum()), cells), (len(starts), code_count))
    history = normalize(counts.sign()[:, vectors.index.to_numpy()] @ vectors.to_numpy())
    history -= history.mean(axis=0)
    components = history @ np.linalg.eigh(history.T @ history)[1][:, -_COMPONENTS:]
    ages = starts / 365.25 - values(starters, "birth_year")
    own = ages, (ages - ages.mean()) ** 2, values(starters, "sex") == "F", starts
    return np.column_stack([*own, np.log1p(counts.sum(axis=1)), np.log1p(np.diff(counts.indptr)), components])


def with_events(timelines: pa.RecordBatch, owners: np.ndarray, days: np.ndarray, codes: np.ndarray) -> pa.RecordBatch:
    """Timelines without `details`, with more events. Their codes must be above all others."""
    order, offsets = np.lexsort([codes, days, owners]), list_offsets(timelines["days"])
    keys = (owners_of(offsets) << 32) + list_values(timelines["days"])
    places = np.searchsorted(keys, ((owners.astype(np.int64) << 32) + days)[order], "right")
    offsets = offsets + np.searchsorted(owners[order], np.arange(len(offsets)))
    added: dict[str, ArrayLike] = {"days": days[order], "codes": codes[order], "supplies": 0, "care": 0}
    longer = {n: list_array(offsets, np.insert(list_values(timelines[n]), places, new)) for n, new in added.items()}
    return pa.RecordBatch.from_pydict({name: longer.get(name, timelines[name]) for name in timelines.schema.names})
