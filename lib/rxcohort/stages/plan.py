"""The steps that a settings file calls for, in the order in which they run."""

from rxcohort.settings import Settings
from rxcohort.stages import embedding, ingest
from rxcohort.stages.step import Step


def plan(settings: Settings) -> list[Step]:
    return [*ingest.steps(settings), *embedding.steps(settings)]
