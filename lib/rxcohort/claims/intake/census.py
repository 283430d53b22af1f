"""The first pass over the source: counts its rows by reason and by the spelling of their code."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema

from rxcohort.claims.frames import stream_batches
from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.mapped_tables import MappedTable
from rxcohort.claims.intake.row import AMBIGUOUS_DATE, SHORT_YEAR, Flag, spelling_key
from rxcohort.errors import UserError
from rxcohort.settings.source import EventMapping
from rxcohort.tables.refresh import SPELLING

#: The driver holds the census, which has a row for each spelling of a code.
MOST_SPELLINGS = 4_000_000
#: Up to this many unreadable rows are tolerated, unless they are most of the table.
FEW_ROWS = 10

_KEY = ["source", "reason", *SPELLING, "flags", "mapped"]


def count_rows(rows: DataFrame) -> DataFrame:
    """Counts rows that have the columns of `STAGED`, giving rows of the `census` table."""
    counts = {
        "rows": F.count_if("leads"),
        "records": F.count("*"),
        "text_ids": F.count_if(F.col("id_number").isNull()),
        "first_day": F.min("day"),
        "last_day": F.max("day"),
    }
    groups = rows.groupBy(*_KEY, "bucket").agg(*(count.alias(name) for name, count in counts.items()))
    return groups.withColumn("key", spelling_key())


def add_counts(counted: DataFrame, *by: str) -> DataFrame:
    """Adds up the rows of the `census` table that differ only in their bucket, unless `by` is "bucket"."""
    sums = (F.sum(name).alias(name) for name in ("rows", "records", "text_ids"))
    ends = F.min("first_day").alias("first_day"), F.max("last_day").alias("last_day")
    return counted.groupBy(*_KEY, *by, "key").agg(*sums, *ends)


def collect_census(counted: DataFrame) -> pd.DataFrame:
    """One row for each source, reason, `SPELLING` and set of flags, with its `key` and its counts."""
    groups, batches, size = add_counts(counted), [], 0
    for batch in stream_batches(groups):
        batches.append(batch)
        _refuse_over(MOST_SPELLINGS, size := size + len(batch), "spellings of codes")
    census = pa.Table.from_batches(batches) if batches else to_arrow_schema(groups.schema).empty_table()
    return _within_limits(census.to_pandas())


def _within_limits(census: pd.DataFrame) -> pd.DataFrame:
    """Refuses before the spellings are cleaned, which for millions takes minutes."""
    codes = census.loc[census["reason"].isna() & census["code"].notna(), ["kind", "system", "code"]]
    _refuse_over(bits.MOST_CODES, len(codes.drop_duplicates()), "codes")
    return census


def _refuse_over(most: int, count: int, what: str) -> None:
    if count > most:
        raise UserError(
            f"The source has more than {most:,} {what}. "
            "Check that `code` and `name` are not mapped to ids or free text."
        )


def with_cleaned_codes(census: pd.DataFrame, spellings: pd.DataFrame) -> pd.DataFrame:
    """`census`, with each spelling's standard `kind`, and a `reason` (and `by_code`) where it is no valid code."""
    by_key = spellings.drop_duplicates("key").set_index("key")
    reason = census["key"].map(by_key["reason"]).where(census["reason"].isna())
    return census.assign(
        kind=census["key"].map(by_key["kind"]),
        reason=census["reason"].where(reason.isna(), reason),
        by_code=reason.notna(),
    )


def flagged(census: pd.DataFrame, flag: Flag) -> pd.Series:
    """The `rows` column of a census, with 0 wherever `flag` is not set."""
    return census["rows"].where(census["flags"] & int(flag) != 0, 0)


def is_unreadable(reason: str) -> bool:
    """Whether a reason for rejection is a fault in the row. Sound rows are rejected too, such as reversed fills."""
    return reason.startswith(("unreadable", "no ", "unknown kind"))


def refuse_unreadable(census: pd.DataFrame, labels: Sequence[str], share: float) -> None:
    for source, counts in census.fillna({"reason": ""}).groupby("source"):
        rows = counts.groupby("reason")["rows"].sum()
        if AMBIGUOUS_DATE in rows:
            raise UserError(
                f"{labels[source]} has dates written like 01/02/2015, and day and month are never guessed. "
                "Set source.dates to day_first or month_first."
            )
        if flagged(counts, Flag.SEX_0).any() and not flagged(counts, Flag.FEMALE).any():
            raise UserError(
                f"{labels[source]} codes sex as 0 and 1, which could be either way round. Say which, as in "
                "source.persons: {sex: {column: sex, map: {0: F, 1: M}}}."
            )
        faults = rows[[is_unreadable(reason) for reason in rows.index]].copy()
        faults["unreadable death date"] = flagged(counts, Flag.BAD_DEATH).sum()
        faults = faults[faults > 0].sort_values(ascending=False)
        bad, total = faults.sum(), rows.sum()
        if bad > share * total and (bad > FEW_ROWS or 2 * bad > total):
            causes = "; ".join(f"{reason} ({count:,})" for reason, count in faults.head(3).items())
            dates = " Write dates as 2015-01-31, or set source.dates." if "date" in faults.index[0] else ""
            dates = " Write years in full, since a century is never guessed." if SHORT_YEAR in causes else dates
            raise UserError(
                f"{bad:,} of the {total:,} rows of {labels[source]} are unreadable, which is more than "
                f"source.max_unreadable ({share:g}) allows: {causes}.{dates}"
            )


def refuse_ambiguous_supplies(census: pd.DataFrame, labels: Sequence[str], tables: Sequence[MappedTable]) -> None:
    """Refuses a supply such as `1.200`, unless most supplies of its table have three decimals."""
    fills = census[(census["kind"] == "drug") & (census["flags"] & int(Flag.NO_SUPPLY) == 0)]
    for source, counts in fills.groupby("source"):
        if 0 < flagged(counts, Flag.THREE_DECIMALS).sum() < counts["rows"].sum() / 2:
            mappings = (table.mapping for table in tables if table.label == labels[source])
            column = next(mapping.days_supply for mapping in mappings if isinstance(mapping, EventMapping))
            raise UserError(
                f"The column {column.rstrip('?')} of {labels[source]} has a supply written like 1.200 or 1,200, which "
                "could be 1200 days or 1.2. Write whole days without a separator."
            )


def lost_shares(census: pd.DataFrame, lookup: pd.DataFrame) -> pd.Series:
    """The share of each code's rows that could not be read, by code id."""
    ids = census["key"].map(pd.Series(bits.CODE.read(lookup["bits"].to_numpy()), lookup["key"].to_numpy()))
    is_lost = census["reason"].fillna("").map(is_unreadable).astype(bool)
    return census["records"].where(is_lost, 0).groupby(ids).sum() / census["records"].groupby(ids).sum()


def end_of_data(kept: pd.DataFrame) -> int:
    """The last day of any event or stated coverage. The far future counts only where most of the data lies there."""
    dated = kept.dropna(subset="last_day")
    near = dated[dated["last_day"] < bits.FAR_FUTURE]
    dated = near if 2 * near["records"].sum() > dated["records"].sum() else dated
    # The data ends where many codes do: a code that alone goes on for years longer has a mistyped date.
    is_event = dated["code"].notna()
    is_stray = is_event & (dated["last_day"] > dated.loc[is_event, "last_day"].quantile(0.9, "higher") + 366)
    return int(dated.loc[~is_stray, "last_day"].max())
