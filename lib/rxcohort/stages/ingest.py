"""The ingest stage: from the source to timelines."""

from collections.abc import Callable
from functools import partial, reduce

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rxcohort.claims import views
from rxcohort.claims.intake import quality
from rxcohort.claims.intake.census import end_of_data, refuse_unreadable, take_census, with_cleaned_codes
from rxcohort.claims.intake.files.reading import explained_failures
from rxcohort.claims.intake.shuffle import count_timelines, pack_timelines
from rxcohort.claims.intake.source import Source
from rxcohort.claims.intake.totals import with_counts
from rxcohort.claims.intake.vocabulary import number
from rxcohort.settings import Settings
from rxcohort.settings.source import SourceSettings
from rxcohort.stages.step import Step, Workspace
from rxcohort.tables.claims import CODES, COVERAGE, EVENTS, PERSONS, QUALITY, REJECTED, STAGED, TIMELINES
from rxcohort.tables.table import Table

#: Tables that are derived on reading.
VIEWS: dict[Table, Callable[[Workspace], DataFrame]] = {
    PERSONS: lambda workspace: views.persons(workspace.read(TIMELINES)),
    COVERAGE: lambda workspace: views.coverage(workspace.read(TIMELINES)),
    EVENTS: lambda workspace: views.events(workspace.read(TIMELINES), workspace.read(CODES)),
}


def steps(settings: Settings) -> list[Step]:
    source = settings.source
    return [
        Step(
            "ingest",
            "ingest",
            partial(_ingest, source),
            settings=source,
            code=("claims.intake", "claims.spelling", "settings.headers", "stages.ingest"),
            outside=lambda spark: Source(spark, source).version(),
        )
    ]


@explained_failures()
def _ingest(settings: SourceSettings, workspace: Workspace) -> None:
    source = Source(workspace.spark, settings)
    rows = reduce(DataFrame.unionByName, source.rows.values())
    if source.is_slow_to_read:
        workspace.write(STAGED, rows)
        rows = workspace.read(STAGED)

    census = take_census(rows)
    refuse_unreadable(census, source.labels, settings.max_unreadable)
    spellings = source.clean_codes(census)
    census = with_cleaned_codes(census, spellings)
    refuse_unreadable(census, source.labels, settings.max_unreadable)
    codes, lookup = number(spellings)

    kept = census[census["reason"].isna()]
    id_type = "string" if kept["text_ids"].any() else "bigint"
    last_day = None if settings.derive_coverage else end_of_data(kept)
    workspace.write(TIMELINES, pack_timelines(rows, lookup, id_type, kept["records"].sum(), last_day))
    timelines = workspace.read(TIMELINES)
    totals = count_timelines(timelines, codes["unmapped"].to_numpy(bool))
    counts = quality.quality_table(census, totals, source.labels, source.layout.notes)
    quality.refuse_lost_tables(counts, source.layout.feeds)

    workspace.write(CODES, with_counts(codes, totals))
    workspace.write(QUALITY, counts)
    _write_rejected(workspace, source, rows, census, totals)
    if quality.has_unusable_ids(totals):
        workspace.write(TIMELINES, timelines.where(F.col("birth_year").isNotNull()))
    workspace.discard(STAGED)


def _write_rejected(
    workspace: Workspace, source: Source, rows: DataFrame, census: pd.DataFrame, totals: pd.DataFrame
) -> None:
    """Reads again only the tables that have rejected rows."""
    parts = []
    if len(faults := census.dropna(subset="reason")):
        tables = [rows] if source.is_slow_to_read else [source.rows[number] for number in faults["source"].unique()]
        parts.append(quality.rejected_on_reading(reduce(DataFrame.unionByName, tables), faults, source.labels))
    if quality.rejects_on_packing(totals):
        parts.append(quality.rejected_on_packing(workspace.read(TIMELINES), workspace.read(CODES), source.labels))
    nothing = workspace.spark.range(0, numPartitions=1).select(*(F.lit("").alias(name) for name in REJECTED.names))
    workspace.write(REJECTED, reduce(DataFrame.unionByName, parts) if parts else nothing)
