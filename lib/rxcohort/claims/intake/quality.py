"""Accounts for every source row: the `quality` counts, and the `rejected` rows themselves."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.census import FEW_ROWS, flagged, is_unreadable
from rxcohort.claims.intake.mapped_tables import Layout, MappedTable
from rxcohort.claims.intake.records import WORDING, Issue
from rxcohort.claims.intake.row import Flag, spelling_key
from rxcohort.claims.intake.span import Span
from rxcohort.claims.intake.totals import Claim
from rxcohort.days import date_of, year_of
from rxcohort.errors import UserError
from rxcohort.settings.source import CoverageMapping, EventMapping, PersonMapping

REJECTED, UNMAPPED, UNUSED_ENTRY = "rejected: ", "fills of unmapped drugs in ", "map entry never used: "
NO_CONCEPT, NO_KIND = "not mapped to a standard concept", "code of no known kind"
_OF_DRUGS = {Flag.NO_SUPPLY: "supply of 0 or none, set to 30 days", Flag.LONG_SUPPLY: "supply over 365 days, capped"}
_DOUBTS = {
    Flag.ODD_SETTING: "setting not inpatient, outpatient or emergency",
    Flag.VAGUE_DEATH: "death known by month or year, set to its last day",
    Flag.BAD_DEATH: "death date that cannot be read, ignored",
    Flag.BAD_DATE: "second date that cannot be read or comes too early, ignored",
    Flag.BAD_QUANTITY: "quantity that cannot be read, ignored",
    Flag.NO_PARTNER: "key that the joined table lacks",
}
#: The checks on rows that were kept which could move an estimate.
DOUBTS = (*_DOUBTS.values(), _OF_DRUGS[Flag.LONG_SUPPLY])
_LOSSES = Issue.UNKNOWN_PERSON, Issue.NO_BIRTH_YEAR, Issue.LONE_REVERSAL
#: If more than this share of ids match known ones but for their spelling, it is no coincidence.
_MISSPELT_SHARE = 0.01


def is_loss(reason: str) -> bool:
    """Whether a reason for rejection means lost data. A reversed fill, or a row that `where` excludes, is no loss."""
    return is_unreadable(reason) or reason in (NO_CONCEPT, NO_KIND, *(WORDING[issue] for issue in _LOSSES))


def quality_table(census: pd.DataFrame, totals: pd.DataFrame, labels: Sequence[str], layout: Layout) -> pd.DataFrame:
    """The `quality` table. `census` has the cleaned `kind` of each spelling, and every reason known before packing."""
    census = census.assign(source=[labels[source] for source in census["source"]])
    kept = census[census["reason"].isna()]
    drugs = kept[kept["kind"] == "drug"]
    issues = totals[totals["total"] == "remark"]
    unmapped = totals[(totals["total"] == "day") & (totals["part"] == Claim.UNMAPPED_FILL)]
    years = pd.Series(year_of(unmapped["key"].to_numpy(np.int64)), unmapped.index).astype(str)
    used = {
        (source, entry)
        for source, text in set(census[["source", "mapped"]].itertuples(index=False))
        for entry in text.split("\n")
    }
    unused = {(table.label, entry) for table in layout.tables for entry in table.map_entries} - used
    notes = [*layout.notes, *((label, UNUSED_ENTRY + entry, 0) for label, entry in unused)]
    checks = {int(issue): REJECTED * issue.rejects + WORDING[issue] for issue in Issue}

    def counts(source: object, check: object, rows: pd.Series) -> pd.DataFrame:
        return pd.DataFrame({"source": source, "check": check, "rows": rows}).dropna().query("rows != 0")

    of_drugs = " and ".join(sorted(set(drugs["source"])))
    table = pd.concat(
        [
            counts(census["source"], "read", census["rows"]),
            counts(census["source"], REJECTED + census["reason"].astype("string"), census["rows"]),
            counts(issues["key"].map(dict(enumerate(labels))), issues["part"].map(checks), issues["count"]),
            counts(of_drugs, UNMAPPED + years, unmapped["count"]),
            *(counts(drugs["source"], check, flagged(drugs, flag)) for flag, check in _OF_DRUGS.items()),
            *(counts(kept["source"], check, flagged(kept, flag)) for flag, check in _DOUBTS.items()),
            pd.DataFrame([*notes, *((label, "read", 0) for label in labels)], columns=["source", "check", "rows"]),
        ]
    )
    read, rejected = table[table["check"] == "read"], table[table["check"].str.startswith(REJECTED)]
    table = pd.concat([table, read.assign(check="kept"), rejected.assign(check="kept", rows=-rejected["rows"])])
    return table.astype({"check": object}).groupby(["source", "check"], as_index=False)["rows"].sum()


def with_cuts(counts: pd.DataFrame, totals: pd.DataFrame, span: Span) -> pd.DataFrame:
    """`quality`, with the spells that reach beyond the span of the claims."""
    spells, cuts = totals[totals["total"] == "spell"], []
    for part, (side, day, sign) in enumerate([("before", span.first_day, -1), ("after", span.last_day, 1)]):
        if day is not None:
            beyond = spells.loc[(spells["part"] == part) & (sign * (spells["key"] - day) > 0), "count"].sum()
            cuts.append(("span of the claims", f"spells of coverage {side} {date_of(day)}, cut", beyond))
    return pd.DataFrame([*counts.itertuples(index=False), *cuts], columns=counts.columns)


def refuse_lost_tables(counts: pd.DataFrame, tables: Sequence[MappedTable]) -> None:
    """Refuse a source without people or coverage, or with a table none of whose people are known."""
    rows = counts.set_index(["source", "check"])["rows"]
    for role, sort in {"people": PersonMapping, "coverage": CoverageMapping, "events": EventMapping}.items():
        labels = sorted({table.label for table in tables if isinstance(table.mapping, sort)})
        lost = [label for label in labels if rows[label, "kept"] == 0]
        for label in lost:
            if rows.get((label, REJECTED + WORDING[Issue.UNKNOWN_PERSON]), 0) > FEW_ROWS:
                raise UserError(f"No person id in {label} is that of a known person. Check that ids are spelt alike.")
        if lost and lost == labels:
            reasons = [check for check in rows[lost[0]].index if check.startswith(REJECTED)] or ["it is empty"]
            hint = " To count other periods, map source.coverage." * (sort is CoverageMapping)
            raise UserError(f"The source has no usable {role} in {' or '.join(lost)}: {'; '.join(reasons)}.{hint}")


def refuse_misspelt_ids(everyone: DataFrame, labels: Sequence[str]) -> None:
    """Refuse ids that differ from others only in their leading zeros, padding, letter case or a final `.0`."""
    ids = everyone.withColumn("plain", F.regexp_replace(F.lower(F.trim("person_id")), r"^0+|\.0+$", ""))
    known = ids.where(is_usable()).groupBy("plain").agg(F.count("*").alias("people"))
    spelling = (
        "only in leading zeros, padding or letter case, as 0001 does from 1. Spell them alike everywhere, as text."
    )
    people, twins = known.agg(F.count("*"), F.count_if(F.col("people") > 1)).collect()[0]
    if twins > max(FEW_ROWS, _MISSPELT_SHARE * people):
        raise UserError(f"The ids of {twins:,} people differ from other people's {spelling}")
    unusable = ids.where(~is_usable()).select("plain", F.inline("remarks")).join(known, "plain", "left")
    for source, rows, misspelt in sorted(unusable.groupBy("source").agg(F.count("*"), F.count("people")).collect()):
        if misspelt > _MISSPELT_SHARE * rows:
            raise UserError(f"Person ids in {labels[source]} differ from those of the known people {spelling}")


def is_usable() -> Column:
    """Whether a packed id is a person."""
    return F.col("birth_year").isNotNull()


def rejects_on_packing(totals: pd.DataFrame) -> bool:
    return any(issue.rejects for issue in _issues(totals))


def has_unusable_ids(totals: pd.DataFrame) -> bool:
    return bool(_issues(totals) & {Issue.UNKNOWN_PERSON, Issue.NO_BIRTH_YEAR})


def rejected_on_reading(rows: DataFrame, faults: pd.DataFrame, labels: Sequence[str]) -> DataFrame:
    """The `rows` that have a reason of their own, or whose code has one among the census's `faults`."""
    no_codes = faults.loc[faults["by_code"], ["key", "reason"]].drop_duplicates()
    if len(no_codes):
        reasons = rows.sparkSession.createDataFrame(no_codes.set_axis(["key", "why"], axis=1), "key bigint, why string")
        rows = rows.join(F.broadcast(reasons), spelling_key() == F.col("key"), "left")
        rows = rows.withColumn("reason", F.coalesce("reason", "why"))
    leads = rows.where(F.col("reason").isNotNull() & F.col("leads"))
    source = _nth(labels, F.col("source")).alias("source")
    return leads.select(source, "reason", F.col("id_text").alias("person_id"), "date", "detail")


def rejected_on_packing(timelines: DataFrame, codes: DataFrame, labels: Sequence[str]) -> DataFrame:
    """The rows that packing rejected, decoded from the records in the `remarks` column."""

    def field(place: bits.Bits) -> Column:
        return F.shiftright("record", place.shift).bitwiseAND(place.limit - 1).cast("int")

    def date(place: bits.Bits) -> Column:
        return F.when(field(place) > 0, F.date_from_unix_date(field(place) + bits.DAY_ZERO).cast("string"))

    issues = timelines.select("person_id", F.inline("remarks")).where(F.col("remark") <= int(Issue.LONE_REVERSAL))
    is_code = (field(bits.ROLE) == bits.EVENT) & (field(bits.CODE) == F.col("code_id"))
    return issues.join(F.broadcast(codes.select("code_id", "code")), is_code, "left").select(
        _nth(labels, F.col("source")).alias("source"),
        _nth([WORDING[issue] for issue in Issue], F.col("remark")).alias("reason"),
        F.col("person_id").cast("string"),
        date(bits.DAY).alias("date"),
        F.when(field(bits.ROLE) == bits.COVERAGE, date(bits.END_DAY)).otherwise(F.col("code")).alias("detail"),
    )


def without_packing_rejects(rejected: DataFrame) -> DataFrame:
    return rejected.where(~F.col("reason").isin([WORDING[issue] for issue in Issue if issue.rejects]))


def _nth(texts: Sequence[str], position: Column) -> Column:
    return F.array(*map(F.lit, texts))[position]


def _issues(totals: pd.DataFrame) -> set[Issue]:
    return set(map(Issue, totals.loc[totals["total"] == "remark", "part"]))
