"""The covariates that are no codes: sex, age, year, the use of care, and scores of comorbidity."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rxcohort.claims.timelines import DIAGNOSIS, DRUG, PROCEDURE
from rxcohort.cohorts.batches import values
from rxcohort.settings.study import StudySettings
from rxcohort.stats.coarsening import coarsen

SCORES = ("charlson", "elixhauser", "frailty")
#: The kind of event that each counts in the whole history, and after `recent_` in its last month.
COUNTS = {"fills": DRUG, "diagnoses": DIAGNOSIS, "procedures": PROCEDURE}
#: Columns of `members`. `exclude_covariates` takes these names too.
TRAITS = ("sex", "age", "year", *COUNTS, *(f"recent_{name}" for name in COUNTS), "stays", "emergency_visits", *SCORES)
#: The last age of each band but the oldest.
AGE_EDGES = (5, 10, 15, 25, 40, 55, 70)


def included_traits(settings: StudySettings) -> list[str]:
    excluded = {entry.lower() for entry in settings.exclude_covariates}
    return [trait for trait in TRAITS if trait not in excluded]


def band_names(edges: tuple[int, ...]) -> list[str]:
    """Names for the right-closed bands of a whole number that is 0 or more."""
    lows = [0, *(edge + 1 for edge in edges)]
    closed = [f"{low}-{high}" if low < high else str(high) for low, high in zip(lows, edges, strict=False)]
    return [*closed, f"{lows[-1]}+"]


def trait_covariates(members: pa.RecordBatch, traits: Sequence[str]) -> dict[str, np.ndarray]:
    """The traits as numbers, by names that start with the trait's. Age has bands too, and year its day and month."""
    covariates: dict[str, np.ndarray] = {}
    for trait in traits:
        column = values(members, trait)
        if trait == "sex":
            covariates |= {"sex: female": column == "F", "sex: unknown": column == "U"}
        else:
            covariates[trait] = column
        if trait == "age":
            bands = coarsen(column, AGE_EDGES)
            covariates |= {f"age: {name}": bands == band for band, name in enumerate(band_names(AGE_EDGES))}
        if trait == "year":
            covariates |= {"year: index day": values(members, "index_day"), **months(members)}
    return covariates


def months(members: pa.RecordBatch) -> dict[str, np.ndarray]:
    """Whether each index date is in each month of the year, since outcomes have seasons."""
    month = values(members, "index_day").astype("datetime64[D]").astype("datetime64[M]").astype(int) % 12 + 1
    return {f"year: month {number}": month == number for number in range(1, 13)}


#: The names of all the `trait_covariates`.
TRAIT_NAMES = list(
    trait_covariates(pa.RecordBatch.from_pydict({trait: [0] for trait in (*TRAITS, "index_day")}), TRAITS)
)
