"""Finds the periods of all definitions in one scan, and counts them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.timelines import list_array
from rxcohort.definitions.bindings import Bindings
from rxcohort.definitions.events import Events
from rxcohort.definitions.incidence import CELLS, COUNTS, TimeAtRisk, incidence_table
from rxcohort.definitions.people import People
from rxcohort.definitions.timeline_people import TimelinePeople
from rxcohort.settings.definitions import form


def pack_periods(batch: pa.RecordBatch, finders: Sequence[form.Finder], bindings: Bindings) -> pa.RecordBatch:
    """Rows of `packed_periods`, one a person. The first row also holds the incidence counts of the whole batch."""
    at_risk: dict[People, TimeAtRisk] = {}
    periods, tallies = [], []
    for number, (people, found) in enumerate(_find(TimelinePeople(batch, bindings), finders)):
        if people not in at_risk:
            at_risk[people] = TimeAtRisk(people)
        counts = at_risk[people].tally(found)
        cells = np.flatnonzero(counts.any(axis=0))
        tallies.append(np.vstack([number * CELLS + cells, counts[:, cells]]))
        periods.append(np.array([found.person, np.full(found.size, number), found.start, found.end], np.int32))
    flat, sums = np.hstack(periods), np.hstack(tallies)
    owners, *columns = flat[:, np.argsort(flat[0], kind="stable")]
    places = np.arange(len(batch) + 1)
    lists = {
        "periods": (np.searchsorted(owners, places), _structs(columns, ["definition", "start", "end"])),
        "tallies": (places.clip(0, 1) * sums.shape[1], _structs(sums, ["cell", *COUNTS])),
    }
    packed = {"person_id": batch["person_id"]} | {name: list_array(*parts) for name, parts in lists.items()}
    none = pa.nulls(len(batch), pa.int64())
    imported = {name: batch[name] if name in batch.schema.names else none for name in ("read", "unreadable")}
    return pa.RecordBatch.from_pydict(packed | imported)


def unpack_periods(packed: DataFrame, names: Sequence[str]) -> DataFrame:
    """Rows of `periods`."""
    return packed.select("person_id", F.inline("periods")).select(
        F.lit([*names])[F.col("definition")].alias("definition"),
        "person_id",
        F.date_from_unix_date("start").alias("start_date"),
        F.date_from_unix_date("end").alias("end_date"),
    )


def sum_incidence(packed: DataFrame, names: list[str]) -> pd.DataFrame:
    """Rows of `incidence`."""
    sums = packed.select(F.inline("tallies")).groupBy("cell").agg(*(F.sum(name).alias(name) for name in COUNTS))
    return incidence_table(sums.toPandas(), names)


def is_atlas(finder: form.Finder) -> bool:
    """Whether a definition is an ATLAS cohort and no more, and so needs no timelines."""
    return isinstance(finder, form.Imported) and not isinstance(finder.events, form.Rows)


def _find(people: TimelinePeople, finders: Sequence[form.Finder]) -> Iterator[tuple[People, Events]]:
    """Each definition's periods, with the view of the people whose coverage they are judged against."""
    for finder in finders:
        if isinstance(finder, form.Imported) and is_atlas(finder):
            yield people.imported, people.imported.find(finder.events)
        else:
            found = people.find(finder)
            yield people, found.at(~np.isnan(people.birth_years[found.person]))  # Ingest has left the others out.


def _structs(columns: Sequence[np.ndarray] | np.ndarray, names: list[str]) -> pa.StructArray:
    return pa.StructArray.from_arrays([pa.array(column) for column in columns], names)
