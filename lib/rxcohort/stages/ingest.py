"""The ingest stage: from the source to timelines."""

from collections.abc import Callable

from pyspark.sql import DataFrame

from rxcohort.settings import Settings
from rxcohort.stages.step import Step, Workspace
from rxcohort.tables.table import Table

#: Tables that are derived on reading.
VIEWS: dict[Table, Callable[[Workspace], DataFrame]] = {}


def steps(settings: Settings) -> list[Step]:
    return []
