"""The stages that learn and judge the embeddings."""

from rxcohort.settings import Settings
from rxcohort.stages.step import Step


def steps(settings: Settings) -> list[Step]:
    return []
