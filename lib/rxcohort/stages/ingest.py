"""The ingest stage: from the source to timelines, whole or by what has changed."""

from functools import partial

import pandas as pd
from pyspark.sql import DataFrame

from rxcohort.claims.intake import quality
from rxcohort.claims.intake.files.reading import explained_failures
from rxcohort.claims.intake.source import Source
from rxcohort.settings import Settings
from rxcohort.settings.source import SourceSettings
from rxcohort.stages.intake import Intake
from rxcohort.stages.step import Step, Workspace
from rxcohort.tables.claims import CODES, TIMELINES
from rxcohort.tables.refresh import CHANGES, INTAKE
from rxcohort.tables.table import Table

_CLAIMS = "claims.blobs", "claims.code_counts", "claims.intake", "claims.spelling"
_CODE = *_CLAIMS, "days", "settings.headers", "stages.ingest", "stages.intake", "tables.table"


def steps(settings: Settings) -> list[Step]:
    source = settings.source
    return [
        Step(
            "ingest",
            "ingest",
            partial(_ingest, source),
            settings=source,
            code=_CODE,
            outside=lambda spark: Source(spark, source).version(),
            update=partial(_update, source),
        )
    ]


def changed_timelines(space: Workspace) -> DataFrame | None:
    """The old and new timelines that a refresh has just exchanged, or None if it packed everyone."""
    return space.read(CHANGES).where(quality.is_usable()) if space.has(CHANGES) else None


def what_to_count(space: Workspace, counts: Table, is_intact: bool) -> tuple[DataFrame, DataFrame | None]:
    """The changed timelines and the earlier `counts`, where those can be moved on; else all timelines and None."""
    changed = changed_timelines(space) if is_intact else None
    return (space.read(TIMELINES), None) if changed is None else (changed, space.read(counts))


@explained_failures()
def _ingest(settings: SourceSettings, space: Workspace, known_codes: pd.DataFrame | None = None) -> None:
    intake = Intake(settings, space)
    intake.survey_all(known_codes)
    intake.pack_everyone()


@explained_failures()
def _update(settings: SourceSettings, is_intact: bool, space: Workspace) -> None:
    codes = space.collect(CODES)
    if not is_intact:
        _ingest(settings, space, codes)
        return
    intake, before = Intake(settings, space), space.collect(INTAKE).iloc[0]
    if not intake.survey_added(codes, before):
        intake.survey_all(codes)
    if not intake.pack_changed(None if pd.isna(before["coverage_end_day"]) else int(before["coverage_end_day"])):
        intake.pack_everyone()
