"""The stage that measures the screen on the site's own data."""

from functools import partial

from rxcohort.claims.intake.files.listing import named_file
from rxcohort.claims.intake.references import read_reference
from rxcohort.screen.injection import inject
from rxcohort.screen.known import COLUMNS, score_known
from rxcohort.session import LazySession
from rxcohort.settings import Settings
from rxcohort.settings.screen import ScreenSettings
from rxcohort.stages.step import Step, Workspace
from rxcohort.stages.study_store import ScreenStore
from rxcohort.tables.claims import CODES

STAGE = "screen-checks"


def steps(settings: Settings) -> list[Step]:
    screen, planned = settings.screen, list[Step]()
    if screen and (file := screen.known):

        def file_version(spark: LazySession) -> str:
            return named_file(file).version(spark)

        planned.append(Step("known", STAGE, partial(_score, file), ("ingest", "screen"), file, file_version))
    if screen and screen.inject:
        needs = "ingest", "train", "screen", *(step.name for step in planned)
        planned.append(Step("inject", STAGE, partial(_inject, screen, settings.seed), needs, sorted({*screen.inject})))
    return planned


def _score(file: str, space: Workspace) -> None:
    listed = read_reference(space.spark, [named_file(file)], COLUMNS, keep_broken=True, diagnoses=["outcome"])
    score_known(listed, space.collect(CODES), ScreenStore(space))


def _inject(settings: ScreenSettings, seed: int, space: Workspace) -> None:
    inject(settings, space.collect(CODES), seed, ScreenStore(space))
