"""The screen stage."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from pyspark.sql import DataFrame

from rxcohort.claims.frames import stack
from rxcohort.cohorts.rows import Rows
from rxcohort.cohorts.spark_rows import SparkRows
from rxcohort.screen.pipeline import prepare, run_screen
from rxcohort.settings import Settings
from rxcohort.settings.screen import ScreenSettings
from rxcohort.stages.step import Step, Workspace
from rxcohort.stages.study_store import StudyStore
from rxcohort.tables.claims import CODES
from rxcohort.tables.screen import SCREEN_PARTS

log = logging.getLogger(__name__)


def steps(settings: Settings) -> list[Step]:
    if (screen := settings.screen) is None:
        return []
    screen = screen.model_copy(update={"known": None, "inject": None})  # Those belong to the checks.
    build = partial(_screen, screen, settings.seed)
    return [Step("screen", "screen", build, ("ingest", "train"), [settings.seed, screen])]


def _screen(settings: ScreenSettings, seed: int, space: Workspace) -> None:
    store = StudyStore(space, "")
    run_screen(prepare(settings, space.collect(CODES), seed, store), store, partial(_in_rounds, space))


def _in_rounds(space: Workspace, rounds: Sequence[Callable[[], Rows]]) -> Rows:
    def run(number: int) -> DataFrame:
        log.info("screen: round %d of %d", number + 1, len(rounds))
        rows = rounds[number]()
        assert isinstance(rows, SparkRows)
        return rows.frame

    return SparkRows(stack([space.checkpoint(SCREEN_PARTS, n, partial(run, n)) for n in range(len(rounds))]))
