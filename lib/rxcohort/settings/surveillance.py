"""The plan of a study's sequential test."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from rxcohort.settings.section import Section, Text

Events = Annotated[int, Field(ge=1, le=100_000)]


class SurveillancePlan(Section):
    """A sequential test for harm, with one look at each delivery of data. A change to it starts a new series."""

    events: Events | Annotated[dict[Text, Events], Field(min_length=1)]
    """The effective events after which an outcome's test ends. A number for each outcome tests only those named."""
    alpha: float = Field(0.05, ge=0.0001, le=0.2)
    """The chance of any false signal in the whole series, one-sided. The outcomes share it equally."""
    spending: float = Field(0.5, ge=0.1, le=5)
    """By a share t of the events, alpha times t to this power may be spent. More gives later signals and more power."""
    series: Text | None = None
    """The name of the series. By default they are numbered from 1."""

    def planned_events(self, outcomes: Iterable[str]) -> dict[str, int]:
        """The planned events of each outcome that is tested."""
        return self.events if isinstance(self.events, dict) else dict.fromkeys(outcomes, self.events)
