"""The small tables that a report is made from."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import pandas as pd

from rxcohort.errors import UserError
from rxcohort.report.small_counts import EXACT, SmallCounts
from rxcohort.settings import Settings
from rxcohort.tables.table import Table


class Missing(UserError):
    """Something that the settings do not call for, or that has no current result."""


@dataclass(frozen=True)
class Results:
    """The published tables that are current against the settings. They are exact, so only `shown` reads them."""

    settings: Settings
    readers: Mapping[tuple[str, str], Callable[[Table], pd.DataFrame]]
    """The function that reads each table, by the table's name and scope."""
    carried: Collection[str] = ()
    """The studies whose tables were kept, and not made again, when the data, the embeddings or the code changed."""
    is_exact: bool = False
    """Whether the report is the analyst's own edition, which hides no count."""

    @property
    def small_counts(self) -> SmallCounts:
        return EXACT if self.is_exact else SmallCounts(self.settings.min_cell_count)

    def has(self, table: Table, scope: str = "") -> bool:
        return (table.name, scope) in self.readers

    def read(self, table: Table, scope: str = "") -> pd.DataFrame:
        if not self.has(table, scope):
            subject = f"{scope} has" if scope else "There is"
            raise Missing(f"{subject} no table {table.name} that is current against the settings. Run them first.")
        return self.readers[table.name, scope](table)
