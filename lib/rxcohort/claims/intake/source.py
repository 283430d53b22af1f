"""A source as ingest sees it: its layout, the state of its files, its rows and its cleaned codes."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from rxcohort.claims.frames import stack
from rxcohort.claims.intake import ccs, diagnoses, references, vocabulary
from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.columns import Columns
from rxcohort.claims.intake.files.listing import Part, TableFinder, named_file
from rxcohort.claims.intake.files.reading import open_sheets
from rxcohort.claims.intake.inventory import Inventory
from rxcohort.claims.intake.layouts import layout_of
from rxcohort.claims.intake.mapped_tables import MappedTable
from rxcohort.claims.intake.row import Row
from rxcohort.claims.intake.staging import read_rows
from rxcohort.errors import UserError
from rxcohort.platforms import require_shared
from rxcohort.session import LazySession
from rxcohort.settings.source import Join, NameMapping, SourceSettings
from rxcohort.tables.refresh import SPELLING


class Source:
    def __init__(self, spark: SparkSession | LazySession, settings: SourceSettings) -> None:
        self._spark, self.settings = LazySession.of(spark), settings
        self._finder = TableFinder(settings.path, spark, settings.encoding)
        self.layout = layout_of(settings, self._finder, self._spark)
        #: The label of each source number.
        self.labels = list(dict.fromkeys(table.label for table in self.layout.tables))
        if len(self.labels) > bits.SOURCE.limit:
            raise UserError(f"At most {bits.SOURCE.limit} tables can be mapped. Let one mapping name several files.")

    def version(self) -> list[str]:
        """Changes whenever anything that ingest reads does."""
        return [*(part.version(self._spark) for part in self._parts), *map(repr, self.layout.notes)]

    @cached_property
    def inventory(self) -> Inventory:
        """The files and tables of claims, as they are now."""
        rest = [self.labels, *(part.version(self._spark) for part in self._other_parts)]
        return Inventory(self._spark(), self._claim_parts, rest)

    def would_read(self, file: str) -> bool:
        """Whether a file at this location, if it were written, would be read as part of the source."""
        return any(self._finder.would_find(name, file) for name in {*self._claim_names, *self._other_names})

    def rows_about(self, people: DataFrame) -> DataFrame:
        """All the rows of some people, and perhaps others', with the columns of `STAGED`."""
        self._require_shared()
        return stack(rows for table in self.layout.tables for rows in self._read(table, lambda part: [part], people))

    def rows_of(self, some: Iterable[Part]) -> list[DataFrame]:
        """The rows of `some` of the files or rows of its parts, with the columns of `STAGED`."""
        self._require_shared()
        chosen = {part.location: [part] for part in some}
        return [
            rows for table in self.layout.tables for rows in self._read(table, lambda p: chosen.get(p.location, []))
        ]

    @property
    def is_slow_to_read(self) -> bool:
        return any(part.format == "sas" for part in self._parts)

    @cached_property
    def rows(self) -> dict[int, DataFrame]:
        """The rows of each source number, with the columns of `STAGED`."""
        self._require_shared()
        frames: dict[int, list[DataFrame]] = {}
        for table in self.layout.tables:
            frames.setdefault(self.labels.index(table.label), []).extend(self._read(table, lambda part: [part]))
        return {source: stack(parts) for source, parts in frames.items()}

    def clean_codes(self, census: pd.DataFrame) -> pd.DataFrame:
        """The census's spellings, as `numbering.number` takes them."""
        events = census[census["reason"].isna() & census["code"].notna()]
        if events.empty:
            raise UserError(f"{self.settings.path} has no usable events.")
        keys = ["source", *SPELLING, "key"]
        spellings = events.groupby(keys, dropna=False, as_index=False)["records"].sum().assign(reason=None)
        spellings = spellings.astype(dict.fromkeys(["kind", "system", "name", "route"], object))
        spellings["label"] = [self.labels[source] for source in spellings.pop("source")]
        if self.layout.describe:
            spellings = self.layout.describe(self._spark(), spellings)
        spellings = vocabulary.clean(spellings.reset_index(drop=True), self.settings.icd)
        for names in self.layout.names:
            table = references.read_reference(
                self._spark(), self._finder.find(names.table), references.name_columns(names)
            )
            spellings = references.apply_names(spellings, table, names)
        groups = [ccs.read_groups(self._spark(), part) for part in self._finder.find(self.settings.ccs or ())]
        spellings = diagnoses.describe_icd(spellings, pd.concat(groups, ignore_index=True) if groups else None)
        if self.settings.gem:
            spellings = diagnoses.apply_gem(spellings, [named_file(gem) for gem in self.settings.gem])
        return spellings

    def _require_shared(self) -> None:
        require_shared(self._spark(), [part.location for part in self._claim_parts])

    def _read(
        self, table: MappedTable, choose: Callable[[Part], Sequence[Part]], people: DataFrame | None = None
    ) -> list[DataFrame]:
        mapping, join, source = table.mapping, table.mapping.join, self.labels.index(table.label)
        parts = [chosen for part in self._finder.find(mapping.table) for chosen in choose(part)]
        if not parts:
            return []
        joined = open_sheets(self._spark(), self._finder.find(join.table), join.by) if join else []
        sheets = open_sheets(self._spark(), parts, table.expected_columns)
        columns = (Columns(sheet, joined, join.by if join else ()) for sheet in sheets)
        rows = (Row(each, self.settings.dates, self.layout.sas_dates) for each in columns)
        return [read_rows(self._spark(), row, table, source, people) for row in rows]

    @property
    def _parts(self) -> list[Part]:
        return [*self._claim_parts, *self._other_parts]

    @cached_property
    def _claim_parts(self) -> list[Part]:
        return self._finder.find(self._claim_names)

    @cached_property
    def _other_parts(self) -> list[Part]:
        return [*self._finder.find(self._other_names), *map(named_file, self.settings.gem or ())]

    @property
    def _claim_names(self) -> list[str]:
        return [name for table in self.layout.tables for name in table.mapping.table]

    @property
    def _other_names(self) -> list[str]:
        """The names of the joined and reference tables."""
        joins = (table.mapping.join for table in self.layout.tables if table.mapping.join)
        tables: list[Join | NameMapping] = [*joins, *self.layout.names]
        return [
            *(name for table in tables for name in table.table),
            *self.layout.references,
            *(self.settings.ccs or ()),
        ]
