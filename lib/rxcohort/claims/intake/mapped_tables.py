"""A layout: the source's tables, each with its mapping, and the reference tables that explain their codes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import pandas as pd
from pyspark.sql import SparkSession

from rxcohort.claims.intake.columns import Computed, map_entry
from rxcohort.settings.source import MappingSection, NameMapping, TableMapping, Value

Mapping = TypeVar("Mapping", bound=MappingSection)


@dataclass(frozen=True)
class MappedTable:
    """A source table, with the mapping that says what its columns mean."""

    label: str
    """Its name in `quality`. Tables of one role may share it."""
    mapping: TableMapping
    only: Computed | None = None
    """Selects this mapping's rows, where several mappings share one source table."""
    rejects: dict[str, Computed] = field(default_factory=dict)
    """Further reasons to leave a row out."""
    is_users_own: bool = False

    @property
    def expected_columns(self) -> list[str]:
        return [value for _, value in self.mapping if isinstance(value, str)]

    @property
    def map_entries(self) -> set[str]:
        """The entries of the maps that the user wrote. One that no row falls under is likely a mistake."""
        return {map_entry(value, key) for value in _values(self.mapping) for key in value.map if self.is_users_own}


@dataclass(frozen=True)
class Layout:
    tables: Sequence[MappedTable]
    names: Sequence[NameMapping] = ()
    describe: Callable[[SparkSession, pd.DataFrame], pd.DataFrame] | None = None
    """Rewrites the distinct spellings of codes, as `vocabulary.clean` takes them, by the layout's own vocabulary."""
    references: Sequence[str] = ()
    """The tables that `describe` reads."""
    notes: Sequence[tuple[str, str, int]] = ()
    """Rows for `quality`."""
    cautions: Callable[[], list[str]] = list
    """Gives sentences for every study's answer."""
    sas_dates: bool = False


def computed(mapping: Mapping, **columns: Computed) -> Mapping:
    """`mapping`, with computed columns in the place of named ones."""
    return mapping.model_copy(update=columns)


def _values(setting: object) -> Iterator[Value]:
    if isinstance(setting, Value):
        yield setting
    elif isinstance(setting, MappingSection | list):
        for part in setting if isinstance(setting, list) else vars(setting).values():
            yield from _values(part)
