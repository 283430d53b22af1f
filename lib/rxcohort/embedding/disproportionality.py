"""The relative reporting ratio and the Gamma-Poisson Shrinker, for every code that precedes a start of a drug."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from rxcohort.claims.blobs import map_lists
from rxcohort.cohorts.batches import sum_by
from rxcohort.embedding.history import EVER, Cells, Margins, margins_of
from rxcohort.stats.shrinker import Prior, fit_prior, posterior
from rxcohort.tables.arrow import arrow_type
from rxcohort.tables.embedding import CODE_COLUMNS

BINS_SCHEMA = "observed int, expected int, cells bigint"
# The prior is fitted to counts rounded to steps of 2%, whose number has a bound and whose tally is exact.
_STEP = 0.02


def prior_of_counts(history_counts: DataFrame, codes: pd.DataFrame) -> Prior:
    """The shrinker's prior, fitted to every cell with a start."""
    ever = history_counts.where(f"part = {EVER}")
    bins = map_lists(ever, partial(bin_cells, margins=margins_of(ever, codes)), BINS_SCHEMA)
    return prior_of(sum_by(bins, "observed", "expected"))


def bin_cells(batches: Iterable[pa.RecordBatch], margins: Margins) -> Iterator[pa.RecordBatch]:
    """Rows of `BINS_SCHEMA`: how many cells of `history_counts` fall in each bin."""
    names = ["observed", "expected", "cells"]
    for cells in margins.cells(batches, EVER):
        seen = cells.observed > 0
        observed, expected = (
            np.rint(np.log(each[seen]) / _STEP).astype(np.int64) for each in (cells.observed, cells.expected)
        )
        bins, counts = np.unique(expected << 32 | observed, return_counts=True)
        yield pa.record_batch([bins.astype(np.int32), (bins >> 32).astype(np.int32), counts], names)


def prior_of(bins: pd.DataFrame) -> Prior:
    """The shrinker's prior, fitted to the rows of `bin_cells` once they are summed by bin."""
    observed, expected = (np.exp(_STEP * bins[name].to_numpy(float)) for name in ("observed", "expected"))
    return fit_prior(observed.round(), expected, bins["cells"].to_numpy())


def disproportionality(
    batches: Iterable[pa.RecordBatch], margins: Margins, prior: Prior, codes: pd.DataFrame
) -> Iterator[pa.RecordBatch]:
    """Rows of the `disproportionality` table, from those of `history_counts`."""
    names = name_columns(codes)
    for cells in margins.cells(batches, EVER):
        rows, columns = np.nonzero(cells.observed)
        observed, expected = cells.observed[rows, columns], cells.expected[rows, columns]
        ratio = posterior(prior, observed, expected)
        yield pa.RecordBatch.from_pydict(
            name_pairs(names, cells.drugs[columns], cells.codes[rows])
            | {"observed": observed, "expected": expected, "rrr": observed / expected}
            | {"ebgm": ratio.geometric_mean(), "eb05": ratio.quantile(0.05), "eb95": ratio.quantile(0.95)}
        )


def ratios(cells: Cells, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """RRR and EBGM of every cell, even one with no starts. RRR is 0 where no start is expected."""
    shrunken = posterior(prior, cells.observed.ravel(), cells.expected.ravel()).geometric_mean()
    return cells.observed / np.where(cells.expected > 0, cells.expected, 1), shrunken.reshape(cells.observed.shape)


def name_columns(codes: pd.DataFrame) -> dict[str, pa.Array]:
    """The columns that spell out each of the `codes`, which are in the order of their ids."""
    return {name: pa.array(codes[name], arrow_type(kind)) for name, kind, _ in CODE_COLUMNS}


def name_pairs(known: dict[str, pa.Array], drug_ids: np.ndarray, code_ids: np.ndarray) -> dict[str, pa.Array]:
    """The columns that spell out a drug and a code, from the `name_columns` of all codes."""
    drugs = {"drug": known["code"], "drug_id": known["code_id"], "drug_name": known["name"]}
    return {name: column.take(drug_ids) for name, column in drugs.items()} | {
        name: column.take(code_ids) for name, column in known.items()
    }
