"""Settings for learning and judging the embeddings."""

from datetime import date
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from rxcohort.days import day_number
from rxcohort.settings.section import ANY_CASE, ONE_OR_MORE, CodeList, Day, Location, OneOrMore, Section

# These bounds keep the count of a pair within 64 bits for up to 2^35 people.
WindowWeeks = Annotated[float, Field(gt=0, le=520)]
PeriodDays = Annotated[int, Field(ge=1, le=3650)]
Downsampling = Annotated[float, Field(ge=0, le=1)]


class EmbeddingSettings(Section):
    vectors: Location | None = None
    """Published vectors in word2vec text format, to use instead of training."""
    min_people: NonNegativeInt = 100
    """A code is embedded if more people than this have it."""
    first_date: Day | None = None
    """Events before this day are not learned from."""
    last_date: Day | None = None
    """Events after this day are not learned from."""
    skipgrams: Annotated[Literal["expected", "sampled"], ANY_CASE] = "expected"
    """Add up each pair's probability of being drawn, or draw pairs as the paper does."""
    window_weeks: WindowWeeks = 40
    """Standard deviation of the half-normal window before a start."""
    period_days: PeriodDays = 61
    """History is cut into periods of this length, and each gives one event."""
    downsampling: Downsampling = 0.5
    """Within a period, an event's weight is the number of people with its code to minus this power."""
    size: OneOrMore[Annotated[int, Field(ge=2, le=1000)]] | None = None
    """Length of the vectors, by default chosen from the data. A list is cross-validated, as in the next four."""
    l2: OneOrMore[NonNegativeFloat] = [5.0]
    """The L2 penalty, against the log-likelihood of all pairs, so that it fades as the data grow."""
    dropout: OneOrMore[Annotated[float, Field(ge=0, lt=1)]] = [0.2]
    """The share of an indication vector's entries that are dropped in training."""
    learning_rate: OneOrMore[Annotated[PositiveFloat, Field(le=10)]] = [0.1]
    """Adam's step size."""
    companion_weight: OneOrMore[NonNegativeFloat] = [1.0]
    """How far the indication vectors rest on the codes of the same people, from 0, the paper's model, to 1, wholly."""
    folds: int = Field(default=5, ge=2, le=10)
    """Folds of people. One is held out to stop training; a search holds out each in turn."""
    max_epochs: int = Field(default=200, ge=1)
    """Training stops here if the held-out loss is still falling."""
    workers: int = Field(default=1, ge=1)
    """Spark tasks that train together. More than one needs Horovod."""

    @model_validator(mode="after")
    def _check_dates(self) -> Self:
        if self.first_date and self.last_date and self.first_date > self.last_date:
            raise ValueError("first_date is after last_date")
        return self

    @property
    def days(self) -> range:
        """The days to learn from, counted from 1970-01-01."""
        return range(day_number(self.first_date or date.min), day_number(self.last_date or date.max) + 1)

    @property
    def searches(self) -> bool:
        lists = self.size or [], self.l2, self.dropout, self.learning_rate, self.companion_weight
        return any(len(values) > 1 for values in lists)


class DisproportionalitySettings(Section):
    strata: Annotated[list[Annotated[Literal["age", "sex", "year"], ANY_CASE]], ONE_OR_MORE] = []
    """Expected counts are worked out within these: any of `age` (by decade), `sex` and `year`."""


class SweepSettings(Section):
    window_weeks: OneOrMore[WindowWeeks] = [20, 40]
    """The windows to try. Each setting is varied alone, with the others as under `embedding`."""
    period_days: OneOrMore[PeriodDays] = [30, 61, 122]
    """The periods to try."""
    downsampling: OneOrMore[Downsampling] = [0.4, 0.5, 0.6]
    """The powers to try."""


class EvaluationSettings(Section):
    indications: Location
    """A list of true (drug, diagnosis) pairs."""


class ComparatorSettings(Section):
    drugs: CodeList
    """The drugs to propose comparators for."""
    checked: int = Field(default=3, ge=1, le=10)
    """How many of each drug's ten candidates, the most similar first, get a propensity model."""
