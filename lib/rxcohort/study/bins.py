"""Coarsened exact matching: the bins inside which people are matched, and their division into bounded work."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.cohorts.sampling import hash_ids
from rxcohort.cohorts.traits import AGE_EDGES, band_names
from rxcohort.errors import UserError
from rxcohort.stats.coarsening import coarsen

#: People who agree on these columns of `profiles` form a cell, and a bin is a union of cells.
CELL = ("sex", "exact", "has_vector", "age_band", "year", "drugs")
#: A larger bin is matched in random parts of about this size, since the work grows with the square of the size.
MAX_BLOCK_PEOPLE = 50_000
#: Analyses take about this many people at a time, in whole blocks.
CHUNK_PEOPLE = 100_000
#: The driver holds a count for each cell, arm and stratum of the logit.
MOST_CELLS = 10_000_000


class Coarsening(NamedTuple):
    """How finely the three graded variables are cut. No edges, or a width of 0, is one level."""

    year_width: int
    drug_edges: tuple[int, ...]
    age_edges: tuple[int, ...]

    def levels(self, cells: pd.DataFrame) -> pd.DataFrame:
        """The level of each cell on each variable that is binned. Cells that agree on all of them share a bin."""
        levels = cells[["sex", "exact", "has_vector"]].copy()
        if self.age_edges:
            levels["age"] = coarsen(cells["age_band"], self.age_edges)
        if self.year_width:
            levels["year"] = cells["year"] // self.year_width
        if self.drug_edges:
            levels["drugs"] = coarsen(cells["drugs"], self.drug_edges)
        return levels

    def labels(self, levels: pd.DataFrame, exact: Sequence[str]) -> pd.Series:
        """The name of the bin of each row of `levels`."""
        labels = "sex " + levels["sex"]
        for name, edges in ("age", self.age_edges), ("drugs", self.drug_edges):
            if edges:
                labels += f", {name} " + np.array(band_names(edges), object)[levels[name]]
        if self.year_width:
            first = levels["year"] * self.year_width
            labels += (
                ", " + first.astype(str) + ("-" + (first + self.year_width - 1).astype(str)) * (self.year_width > 1)
            )
        for bit, name in enumerate(exact):
            labels += np.where(levels["exact"] & 1 << bit, f", with {name}", f", without {name}")
        return labels + np.where(levels["has_vector"], "", ", no usable history")

    def describe(self, exact: Sequence[str]) -> str:
        graded = [f"{name} ({', '.join(band_names(edges))})" for name, edges in self._banded() if edges]
        years = [f"calendar year ({self.year_width} at a time)"] if self.year_width else []
        return "; ".join(["sex", *graded, *years, *exact])

    def _banded(self) -> list[tuple[str, tuple[int, ...]]]:
        return [("age", self.age_edges), ("distinct drugs", self.drug_edges)]


class Bins(NamedTuple):
    coarsening: Coarsening
    table: pd.DataFrame
    """One row a bin: its levels, its name `bin`, its `people` and `blocks`, and the people in the bins `before` it."""

    def place(self, profiles: Rows, columns: Sequence[str], seed: int) -> Rows:
        """Some columns of `profiles`, with each person's `bin`, random `block` of it, and that block's `chunk`."""
        kept, people = [profiles.schema.field(name) for name in columns], self.table["people"].sum()
        chunk_people = people / np.ceil(people / CHUNK_PEOPLE)  # Even, since weights are balanced within chunks.

        def place_batch(people: pa.RecordBatch) -> Columns:
            own = self.coarsening.levels(people.select(CELL).to_pandas()).merge(self.table, how="left")
            block = hash_ids(people["person_id"], seed, "block") % own["blocks"]
            chunk = np.floor((own["before"] + block * own["people"] / own["blocks"]) / chunk_people).astype(int)
            return {name: people[name] for name in columns} | {"bin": own["bin"], "block": block, "chunk": chunk}

        schema = pa.schema([*kept, ("bin", pa.string()), ("block", pa.int32()), ("chunk", pa.int32())])
        return profiles.map(place_batch, schema)


def count_cells(profiles: Rows, caliper: float) -> pd.DataFrame:
    """The people (`count`) of each arm in each cell and `stratum` of the logit, a stratum being one caliper wide."""
    keys = [*CELL, "treated", "stratum"]

    def tally(batch: pa.RecordBatch) -> Columns:
        people = batch.to_pandas()
        people["stratum"] = np.floor(people["logit"] / caliper).astype(np.int64)
        return people.value_counts(keys, sort=False).rename("count").reset_index()

    schema = pa.schema([*profiles.select(*keys[:-1]).schema, ("stratum", pa.int64()), ("count", pa.int64())])
    cells = profiles.select(*keys[:-1], "logit").map(tally, schema).sum_by(*keys, limit=MOST_CELLS + 1)
    if len(cells) > MOST_CELLS:
        raise UserError(
            f"The cohort has more than {MOST_CELLS:,} kinds of people to bin. "
            "Match exactly on fewer criteria, or widen the caliper."
        )
    return cells


def choose_coarsening(cells: pd.DataFrame, min_pair_share: float, exact: Sequence[str]) -> Coarsening:
    """The finest bins that allow `min_pair_share` of the pairs possible without bins, else the coarsest.

    That must hold within strata too: a small bin can have people of both arms, yet none within a caliper.
    """
    strata = cells[["stratum"]]
    wanted = min_pair_share * cells.groupby("treated")["count"].sum().min()
    wanted_in_strata = min_pair_share * _possible_pairs(cells, strata)
    for coarsening in _ever_coarser(cells):
        levels = coarsening.levels(cells)
        possible = _possible_pairs(cells, levels)
        if possible >= wanted and _possible_pairs(cells, levels.join(strata)) >= wanted_in_strata:
            break
    if possible == 0:
        variables = levels.drop(columns="exact").rename(columns={"has_vector": "usable history"})
        variables = variables.assign(**{name: cells["exact"] & 1 << bit for bit, name in enumerate(exact)})
        separating = [name for name in variables if _possible_pairs(cells, variables[[name]]) == 0]
        raise UserError(
            "No bin holds people of both arms, so nobody can be matched. "
            f"The arms are separated by {' and '.join(separating or variables)}."
        )
    return coarsening


def lay_out_bins(cells: pd.DataFrame, coarsening: Coarsening, exact: Sequence[str]) -> Bins:
    """The bins that hold anybody, in the order of their names."""
    levels = coarsening.levels(cells)
    table = levels.assign(people=cells["count"]).groupby(list(levels), as_index=False).sum()
    table = table.assign(bin=coarsening.labels(table, exact)).sort_values("bin", ignore_index=True)
    people = table["people"]
    return Bins(coarsening, table.assign(blocks=-(-people // MAX_BLOCK_PEOPLE), before=people.cumsum() - people))


def _ever_coarser(cells: pd.DataFrame) -> Iterator[Coarsening]:
    quintiles, median = _drug_edges(cells, 5), _drug_edges(cells, 2)
    yield from (Coarsening(width, quintiles, AGE_EDGES) for width in (1, 2, 5, 10, 0))
    yield from (Coarsening(0, edges, AGE_EDGES) for edges in (median, ()))
    yield from (Coarsening(0, (), edges) for edges in ((15, 40, 70), (15,), ()))


def _drug_edges(cells: pd.DataFrame, parts: int) -> tuple[int, ...]:
    """The quantiles of the number of distinct drugs, over both arms together, with tied ones merged."""
    at_most = cells.groupby("drugs")["count"].sum().cumsum()
    edges = at_most.index[np.searchsorted(at_most * parts, np.arange(1, parts) * at_most.iloc[-1])]
    return tuple(int(edge) for edge in edges.unique() if edge < at_most.index[-1])


def _possible_pairs(cells: pd.DataFrame, levels: pd.DataFrame) -> int:
    bins = np.zeros(len(cells), np.int64)
    for name in levels:
        numbers, distinct = pd.factorize(levels[name])
        bins = pd.factorize(bins * len(distinct) + numbers)[0]
    counts, treated = cells["count"].to_numpy(), cells["treated"].to_numpy()
    return int(np.minimum(np.bincount(bins, counts * treated), np.bincount(bins, counts * ~treated)).sum())
