"""The tables that are worked out when they are read, since they would be many times the size of what is stored."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pyspark.sql import DataFrame

from rxcohort.claims import views
from rxcohort.claims.blobs import map_lists
from rxcohort.embedding.disproportionality import disproportionality
from rxcohort.embedding.history import margins_of
from rxcohort.stages.ingest import covered_timelines
from rxcohort.stages.step import Workspace
from rxcohort.stats.shrinker import Prior
from rxcohort.tables.claims import CODES, COVERAGE, EVENTS, PERSONS, RECORDS, TIMELINES
from rxcohort.tables.evaluation import DISPROPORTIONALITY, HISTORY_CODES, HISTORY_COUNTS, SHRINKER
from rxcohort.tables.table import Table

#: A code has a row for each drug, and `export` holds one partition on the driver.
_CODES_A_PARTITION = 500


class View(NamedTuple):
    base: Table
    """The stored table behind the view. The view exists, and is current, whenever this table does and is."""
    read: Callable[[Workspace], DataFrame]


def _disproportionality(space: Workspace) -> DataFrame:
    codes, history = space.collect(HISTORY_CODES), space.read(HISTORY_COUNTS)
    prior = Prior(**space.collect(SHRINKER).iloc[0])
    rows = partial(disproportionality, margins=margins_of(history, codes), prior=prior, codes=codes)
    spread = history.repartition(len(codes) // _CODES_A_PARTITION + 1, "code_id")
    return map_lists(spread, rows, DISPROPORTIONALITY.schema())


VIEWS = {
    PERSONS.name: View(TIMELINES, lambda space: views.persons(space.read(TIMELINES))),
    COVERAGE.name: View(TIMELINES, lambda space: views.coverage(covered_timelines(space))),
    EVENTS.name: View(TIMELINES, lambda space: views.events(space.read(TIMELINES), space.read(CODES))),
    RECORDS.name: View(TIMELINES, lambda space: views.records(space.read(TIMELINES), space.read(CODES))),
    DISPROPORTIONALITY.name: View(HISTORY_CODES, _disproportionality),
}
