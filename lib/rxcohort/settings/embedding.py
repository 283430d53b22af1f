"""Settings for learning and judging the embeddings."""

from pydantic import NonNegativeInt

from rxcohort.settings.section import CodeList, Location, Section


class EmbeddingSettings(Section):
    min_people: NonNegativeInt = 100
    """A code is embedded if more people than this have it."""


class EvaluationSettings(Section):
    indications: Location
    """A list of true (drug, diagnosis) pairs."""


class ComparatorSettings(Section):
    drugs: CodeList
    """The drugs to propose comparators for."""
