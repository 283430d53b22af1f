"""Settings of the screen of every drug against every outcome."""

from typing import Annotated

from pydantic import Field

from rxcohort.settings.definitions.language import Days
from rxcohort.settings.section import CodeList, Location, OneOrMore, Section
from rxcohort.settings.study import StudySettings


class ScreenSettings(Section):
    drugs: CodeList = ["*"]
    """The drugs to screen. Each ingredient is screened by itself."""
    comparators: CodeList | None = None
    """Compare each drug with all of these, up to its 20 nearest. By default, with the 3 nearest of all drugs."""
    outcomes: CodeList | None = None
    """Rank only the diagnoses and groups that lie wholly within this list. The others still calibrate them."""
    min_starts: int = Field(200, ge=20)
    """A drug with fewer starts is neither screened nor a comparator."""
    most_starts: int = Field(20_000, ge=1_000, le=50_000)
    """A drug with more starts than this is sampled at random, down to about this many."""
    washout_days: Days = 365
    """Days of the same coverage spell that must precede the first fill."""
    grace_days: Days = 30
    """Days after the supply runs out for which a person still counts as treated."""
    known: Location | None = None
    """A file of known harms and non-harms to [score the screen by](screen-checks.md): `drug`, `outcome`, `harm`."""
    inject: Annotated[OneOrMore[Annotated[float, Field(ge=1, le=10)]], Field(max_length=6)] | None = None
    """Hazard ratios, such as `[1.5, 2, 4]`, at which to [inject harms](screen-checks.md#injected-harms) as a test."""

    def study(self, target: str, comparator: str, **more: object) -> StudySettings:
        """The settings of the study that compares two drugs as the screen does."""
        shared = self.model_dump(include={"washout_days", "grace_days"}, exclude_defaults=True)
        return StudySettings.model_validate({"target": [target], "comparator": [comparator], **shared, **more})
