"""All that the census settles before packing: the codes, the type of the ids and the end of the data."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import pandas as pd

from rxcohort.claims.intake.census import end_of_data, refuse_unreadable, with_cleaned_codes
from rxcohort.claims.intake.records import CODE
from rxcohort.claims.intake.source import Source
from rxcohort.claims.intake.vocabulary import number


class Survey(NamedTuple):
    census: pd.DataFrame
    """With cleaned codes."""
    codes: pd.DataFrame
    lookup: pd.DataFrame
    """These two as in `Vocabulary`."""
    id_type: str
    records: int
    last_day: int | None
    """Where open-ended coverage ends; None if coverage is derived."""

    @classmethod
    def of(cls, source: Source, census: pd.DataFrame, known_codes: pd.DataFrame | None = None) -> Self:
        """Raises if too much is unreadable."""
        refuse_unreadable(census, source.labels, source.settings.max_unreadable)
        spellings = source.clean_codes(census)
        census = with_cleaned_codes(census, spellings)
        refuse_unreadable(census, source.labels, source.settings.max_unreadable)
        kept = census[census["reason"].isna()]
        id_type = "string" if kept["text_ids"].any() else "bigint"
        last_day = None if source.settings.derive_coverage else end_of_data(kept)
        return cls(census, *number(spellings, known_codes), id_type, int(kept["records"].sum()), last_day)

    def meanings(self, keys: Iterable[int]) -> str:
        """A digest of the codes that some spellings stand for."""
        lookup = self.lookup[self.lookup["key"].isin(keys)]
        lookup = lookup.assign(unmapped=self.codes["unmapped"].to_numpy(bool)[CODE.read(lookup["bits"].to_numpy())])
        return f"{pd.util.hash_pandas_object(lookup, index=False).sum():x}"
