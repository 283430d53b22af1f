"""The screen stage."""

from collections.abc import Callable
from functools import partial
from typing import cast

from rxcohort.cohorts.rows import Rows
from rxcohort.cohorts.spark_rows import SparkRows
from rxcohort.screen.pipeline import prepare, run_screen
from rxcohort.settings import Settings
from rxcohort.settings.screen import ScreenSettings
from rxcohort.stages.step import Step, Workspace
from rxcohort.stages.study_store import ScreenStore
from rxcohort.tables.claims import CODES
from rxcohort.tables.screen import SCREEN_PARTS


def steps(settings: Settings) -> list[Step]:
    if (screen := settings.screen) is None:
        return []
    screen = screen.model_copy(update={"known": None, "inject": None})  # Those belong to the checks.
    build = partial(_screen, screen, settings.seed)
    return [Step("screen", "screen", build, ("ingest", "train"), [settings.seed, screen])]


def _screen(settings: ScreenSettings, seed: int, space: Workspace) -> None:
    store = ScreenStore(space)
    run_screen(prepare(settings, space.collect(CODES), seed, store), store, partial(_checkpoint, space))


def _checkpoint(space: Workspace, number: int, run: Callable[[], Rows]) -> Rows:
    return SparkRows(space.checkpoint(SCREEN_PARTS, number, lambda: cast(SparkRows, run()).frame))
