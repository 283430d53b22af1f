"""The ingest stage: from the source to timelines, whole or by what has changed."""

from functools import partial

import pandas as pd
from pyspark.sql import DataFrame

from rxcohort.claims.intake import quality
from rxcohort.claims.intake.files.reading import explained_file_errors
from rxcohort.claims.intake.source import Source
from rxcohort.claims.views import cut_coverage
from rxcohort.settings import Settings
from rxcohort.settings.source import SourceSettings
from rxcohort.stages.intake import Intake
from rxcohort.stages.step import Step, Workspace
from rxcohort.tables.claims import CODES, QUALITY, TIMELINES
from rxcohort.tables.refresh import CHANGES, INTAKE
from rxcohort.tables.table import Table


def steps(settings: Settings) -> list[Step]:
    source = settings.source
    return [
        Step(
            "ingest",
            "ingest",
            partial(_ingest, source),
            settings=source,
            outside=lambda spark: Source(spark, source).version(),
            update=partial(_update, source),
            rows_read=QUALITY,
        )
    ]


def changed_timelines(space: Workspace) -> DataFrame | None:
    """The old and new timelines that a refresh has just exchanged, or None if it packed everyone."""
    return space.read(CHANGES).where(quality.is_usable()) if space.has(CHANGES) else None


def span_of(space: Workspace) -> tuple[int | None, int | None]:
    """The first and the last day to which coverage is cut; None where it is not."""
    state = space.collect(INTAKE).iloc[0]
    return _day(state["first_day"]), _day(state["last_day"])


def covered_timelines(space: Workspace) -> DataFrame:
    """The timelines, with coverage cut to the span of the claims."""
    return cut_coverage(space.read(TIMELINES), *span_of(space))


def training_timelines(space: Workspace) -> DataFrame:
    """The timelines, cut at the start of the span alone. A later fill is still a start, and the end moves too often."""
    return cut_coverage(space.read(TIMELINES), span_of(space)[0], None)


def what_to_count(space: Workspace, counts: Table, is_intact: bool) -> tuple[DataFrame, DataFrame | None]:
    """The changed timelines and the earlier `counts`; or all timelines and None if `counts` cannot be updated."""
    changed = changed_timelines(space) if is_intact else None
    if changed is None:
        return training_timelines(space), None
    return cut_coverage(changed, span_of(space)[0], None), space.read(counts)


def _day(stored: float | None) -> int | None:
    return None if stored is None or pd.isna(stored) else int(stored)


@explained_file_errors()
def _ingest(settings: SourceSettings, space: Workspace, known_codes: pd.DataFrame | None = None) -> None:
    intake = Intake(settings, space)
    intake.count_all(known_codes)
    intake.pack_everyone()


@explained_file_errors()
def _update(settings: SourceSettings, is_intact: bool, space: Workspace) -> None:
    codes = space.collect(CODES)
    if not is_intact:
        _ingest(settings, space, codes)
        return
    intake, before = Intake(settings, space), space.collect(INTAKE).iloc[0]
    if not intake.count_changed(codes, before["files"]):
        intake.count_all(codes)
    if not intake.pack_changed(codes, _day(before["coverage_end_day"])):
        intake.pack_everyone()
    elif span_of(space)[0] != _day(before["first_day"]):  # Then anybody's first fills may have become starts.
        space.discard(CHANGES)
