"""The steps that a settings file calls for, in the order in which they run."""

from collections.abc import Sequence

from rxcohort.settings import Settings
from rxcohort.stages import (
    comparators,
    definitions,
    embedding,
    ingest,
    report,
    screen,
    screen_checks,
    study,
    subgroups,
    surveillance,
)
from rxcohort.stages.step import Step


def plan(settings: Settings) -> list[Step]:
    before_training, after_training = study.steps(settings)
    return [
        *ingest.steps(settings),
        *definitions.steps(settings),
        *before_training,
        *embedding.steps(settings),
        *comparators.steps(settings),
        *subgroups.steps(settings),
        *after_training,
        *surveillance.steps(settings),
        *screen.steps(settings),
        *screen_checks.steps(settings),
        *report.steps(settings),
    ]


def usual_stages(steps: Sequence[Step]) -> set[str]:
    """The stages that are run when none is named."""
    return {step.stage for step in steps if step.by_default}
