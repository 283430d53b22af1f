"""What the census decides before packing: the ids of the codes, the type of person ids and the end of the data."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from rxcohort.claims.intake import census as counting
from rxcohort.claims.intake.numbering import number
from rxcohort.claims.intake.records import CODE
from rxcohort.claims.intake.row import Flag
from rxcohort.claims.intake.source import Source
from rxcohort.claims.intake.totals import Claim


class PackingPlan(NamedTuple):
    census: pd.DataFrame
    """The collected census, with cleaned codes."""
    codes: pd.DataFrame
    hierarchy: pd.DataFrame
    lookup: pd.DataFrame
    """`codes`, `hierarchy` and `lookup` are the fields of `numbering.Vocabulary`."""
    id_type: str
    records: int
    last_day: int | None
    """Where open-ended coverage ends; None if coverage is derived."""
    has_details: bool

    @classmethod
    def of(cls, source: Source, census: pd.DataFrame, known_codes: pd.DataFrame | None = None) -> Self:
        """Raises if too much is unreadable."""
        counting.refuse_unreadable(census, source.labels, source.settings.max_unreadable)
        spellings = source.clean_codes(census)
        census = counting.with_cleaned_codes(census, spellings)
        counting.refuse_unreadable(census, source.labels, source.settings.max_unreadable)
        counting.refuse_ambiguous_supplies(census, source.labels, source.layout.tables)
        kept = census[census["reason"].isna()]
        id_type = "string" if kept["text_ids"].any() else "bigint"
        last_day = None if source.settings.derive_coverage else counting.end_of_data(kept)
        codes, hierarchy, lookup = number(spellings, known_codes)
        codes["lost"] = codes["code_id"].map(counting.lost_shares(census, lookup)).fillna(0.0)
        has_details = bool((kept["flags"] & int(Flag.HAS_DETAILS)).any())
        return cls(census, codes, hierarchy, lookup, id_type, int(kept["records"].sum()), last_day, has_details)

    def keeps_ingredients(self, known_codes: pd.DataFrame) -> bool:
        """Whether each known product still has the same ingredients. If not, the stored timelines are out of date."""
        rows = zip(known_codes["ingredients"], self.codes["ingredients"], self.codes["claim"], strict=False)
        return all(list(old) == new for old, new, claim in rows if claim != Claim.OTHER)

    def meanings(self) -> pd.DataFrame:
        """The `meanings` table."""
        lookup = self.lookup.assign(claim=self.codes["claim"].to_numpy(int)[CODE.read(self.lookup["bits"].to_numpy())])
        hashes = pd.util.hash_pandas_object(lookup, index=False).to_numpy().view(np.int64)
        keys = np.unique(self.census.loc[self.census["reason"].isna() | self.census["by_code"], "key"])
        meanings = pd.Series(hashes, lookup["key"].to_numpy()).reindex(keys, fill_value=0)
        return pd.DataFrame({"key": keys, "meaning": meanings.to_numpy()})
