"""A source as ingest sees it: its layout, the state of its files, its rows and its cleaned codes."""

from functools import cached_property, reduce

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake import references, vocabulary
from rxcohort.claims.intake.census import SPELLING
from rxcohort.claims.intake.columns import Columns
from rxcohort.claims.intake.feeds import Feed
from rxcohort.claims.intake.files.listing import Part, Shelf, named_file
from rxcohort.claims.intake.files.reading import open_sheets
from rxcohort.claims.intake.layouts import layout_of
from rxcohort.claims.intake.row import Row
from rxcohort.claims.intake.rows import read_rows
from rxcohort.errors import UserError
from rxcohort.settings.source import Join, NameMapping, SourceSettings, TableMapping


class Source:
    def __init__(self, spark: SparkSession, settings: SourceSettings) -> None:
        self._spark, self._settings = spark, settings
        self._shelf = Shelf(settings.path, spark)
        self.layout = layout_of(settings, self._shelf)
        #: The label of each source number.
        self.labels = list(dict.fromkeys(feed.label for feed in self.layout.feeds))
        if len(self.labels) > bits.SOURCE.limit:
            raise UserError(f"At most {bits.SOURCE.limit} tables can be mapped. Let one mapping name several files.")

    def version(self) -> list[str]:
        """Changes whenever anything that ingest reads does."""
        return [*(part.version(self._spark) for part in self._parts), *map(repr, self.layout.notes)]

    @property
    def is_slow_to_read(self) -> bool:
        return any(part.format == "sas" for part in self._parts)

    @cached_property
    def rows(self) -> dict[int, DataFrame]:
        """The rows of each source number, with the columns of `STAGED`."""
        frames: dict[int, list[DataFrame]] = {}
        for feed in self.layout.feeds:
            source = self.labels.index(feed.label)
            frames.setdefault(source, []).extend(self._read(feed, source))
        return {source: reduce(DataFrame.unionByName, parts) for source, parts in frames.items()}

    def clean_codes(self, census: pd.DataFrame) -> pd.DataFrame:
        """The census's spellings, as `vocabulary.number` takes them."""
        events = census[census["reason"].isna() & census["code"].notna()]
        if events.empty:
            raise UserError(f"{self._settings.path} has no usable events.")
        spellings = events[[*SPELLING, "key", "reason", "records"]].assign(
            label=[self.labels[n] for n in events["source"]]
        )
        if self.layout.describe:
            spellings = self.layout.describe(self._spark, spellings)
        spellings = vocabulary.clean(spellings.reset_index(drop=True), self._settings.icd)
        for names in self.layout.names:
            columns = [names.code, names.name, *names.classes]
            table = references.read_reference(self._spark, self._shelf.find(names.table), list(dict.fromkeys(columns)))
            spellings = references.apply_names(spellings, table, names)
        for part in self._shelf.find(self._settings.ccs or ()):
            spellings = references.apply_ccs(spellings, self._spark, part)
        if self._settings.gem:
            spellings = references.apply_gem(spellings, [named_file(gem) for gem in self._settings.gem])
        return spellings

    def _read(self, feed: Feed, source: int) -> list[DataFrame]:
        mapping, join = feed.mapping, feed.mapping.join
        joined = open_sheets(self._spark, self._shelf.find(join.table), join.by) if join else []
        sheets = open_sheets(self._spark, self._shelf.find(mapping.table), feed.expected_columns)
        columns = (Columns(sheet, joined, join.by if join else ()) for sheet in sheets)
        rows = (Row(each, self._settings.dates, self.layout.sas_dates) for each in columns)
        return [read_rows(self._spark, row, feed, source) for row in rows]

    @cached_property
    def _parts(self) -> list[Part]:
        mappings = [feed.mapping for feed in self.layout.feeds]
        tables: list[TableMapping | Join | NameMapping] = [
            *mappings,
            *(mapping.join for mapping in mappings if mapping.join),
            *self.layout.names,
        ]
        names = [
            *(name for table in tables for name in table.table),
            *self.layout.references,
            *(self._settings.ccs or ()),
        ]
        return [*self._shelf.find(names), *map(named_file, self._settings.gem or ())]
