"""The subgroups stage."""

from rxcohort.settings import Settings
from rxcohort.stages.step import Step


def steps(settings: Settings) -> list[Step]:
    return []
