"""Settings for reading the claims."""

from typing import Annotated, Literal

from rxcohort.settings.section import ANY_CASE, Location, Section


class SourceSettings(Section):
    layout: Annotated[Literal["tables", "omop"], ANY_CASE] = "tables"
    """How the claims are laid out."""
    path: Location
    """The folder that holds them."""
