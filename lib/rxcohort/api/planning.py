"""The power of a plan of surveillance. Needs neither data nor Spark."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, PositiveFloat, ValidationError

from rxcohort.errors import UserError
from rxcohort.settings.section import OneOrMore
from rxcohort.settings.surveillance import Events, SurveillancePlan

if TYPE_CHECKING:
    import pandas as pd

HAZARD_RATIOS = (1, 1.1, 1.25, 1.5, 2, 3)
ALPHA, SPENDING = (SurveillancePlan.model_fields[name].default for name in ("alpha", "spending"))


class _Question(SurveillancePlan):
    events: Events
    hazard_ratios: OneOrMore[Annotated[float, Field(ge=0.01, le=100)]]
    looks: int = Field(ge=1, le=1_000)
    ratio: float = Field(ge=0.01, le=100)
    outcomes: int = Field(ge=1, le=1_000)
    systematic_error: float = Field(ge=0, le=1)
    events_per_year: PositiveFloat | None = None


def power(
    events: int,
    hazard_ratios: float | Sequence[float] = HAZARD_RATIOS,
    *,
    looks: int = 12,
    ratio: float = 1,
    alpha: float = ALPHA,
    spending: float = SPENDING,
    outcomes: int = 1,
    systematic_error: float = 0,
    events_per_year: float | None = None,
) -> "pd.DataFrame":
    """The chance of a signal under each hazard ratio, and the mean events and looks until it, if it comes.

    `events`, `alpha` and `spending` are as under `surveillance`, and so many `outcomes` share the alpha. The events
    come in so many equal `looks`. With `ratio` comparators at risk for each target, it takes more of them to make up
    the planned effective events. `systematic_error` is the SD of the negative controls' true log ratios. With
    `events_per_year`, the table also has the years to a signal.
    """
    try:
        asked = _Question(**locals())
    except ValidationError as error:
        raise UserError("; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors())) from None
    from rxcohort.stats.sequential import Spending
    from rxcohort.study.surveillance.planning import power_of

    plan = Spending(asked.events, asked.alpha / asked.outcomes, asked.spending)
    rows = power_of(plan, asked.hazard_ratios, asked.looks, 1 / (1 + asked.ratio), asked.systematic_error)
    if asked.events_per_year:
        rows["years_to_signal"] = rows["events_to_signal"] / asked.events_per_year
    return rows
