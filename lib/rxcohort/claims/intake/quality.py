"""Accounts for every source row: the `quality` counts, and the `rejected` rows themselves."""

from collections.abc import Sequence

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.census import FEW_ROWS
from rxcohort.claims.intake.feeds import Feed
from rxcohort.claims.intake.records import WORDING, Remark
from rxcohort.claims.intake.row import Flag, spelling_key
from rxcohort.errors import UserError
from rxcohort.settings.source import CoverageMapping, EventMapping, PersonMapping

REJECTED = "rejected: "
_OF_DRUGS = {Flag.NO_SUPPLY: "supply of 0 or none, set to 30 days", Flag.LONG_SUPPLY: "supply over 365 days, capped"}
_OF_ALL = {Flag.ODD_SETTING: "setting not inpatient, outpatient or emergency"}


def quality_table(
    census: pd.DataFrame, totals: pd.DataFrame, labels: Sequence[str], notes: Sequence[tuple[str, str, int]]
) -> pd.DataFrame:
    """`census` has the cleaned `kind` of each spelling, and every reason known before packing."""
    census = census.assign(source=[labels[source] for source in census["source"]])
    kept = census[census["reason"].isna()]
    drugs = kept[kept["kind"] == "drug"]
    remarks, unmapped = (totals[totals["total"] == total] for total in ("remark", "unmapped"))
    checks = {int(remark): REJECTED * remark.rejects + WORDING[remark] for remark in Remark}

    def counts(source: object, check: object, rows: pd.Series) -> pd.DataFrame:
        return pd.DataFrame({"source": source, "check": check, "rows": rows}).dropna().query("rows != 0")

    of_drugs = " and ".join(sorted(set(drugs["source"])))
    table = pd.concat(
        [
            counts(census["source"], "read", census["rows"]),
            counts(census["source"], REJECTED + census["reason"].astype("string"), census["rows"]),
            counts(remarks["key"].map(dict(enumerate(labels))), remarks["part"].map(checks), remarks["count"]),
            counts(of_drugs, "fills of unmapped drugs in " + unmapped["key"].astype(str), unmapped["count"]),
            *(counts(drugs["source"], check, drugs[flag.column]) for flag, check in _OF_DRUGS.items()),
            *(counts(kept["source"], check, kept[flag.column]) for flag, check in _OF_ALL.items()),
            pd.DataFrame([*notes, *((label, "read", 0) for label in labels)], columns=["source", "check", "rows"]),
        ]
    )
    read, rejected = table[table["check"] == "read"], table[table["check"].str.startswith(REJECTED)]
    table = pd.concat([table, read.assign(check="kept"), rejected.assign(check="kept", rows=-rejected["rows"])])
    return table.astype({"check": object}).groupby(["source", "check"], as_index=False)["rows"].sum()


def refuse_lost_tables(counts: pd.DataFrame, feeds: Sequence[Feed]) -> None:
    """Refuse a source without people or coverage, or with a table none of whose people are known."""
    rows = counts.set_index(["source", "check"])["rows"]
    for role, sort in {"people": PersonMapping, "coverage": CoverageMapping, "events": EventMapping}.items():
        labels = sorted({feed.label for feed in feeds if isinstance(feed.mapping, sort)})
        lost = [label for label in labels if rows[label, "kept"] == 0]
        for label in lost:
            if rows.get((label, REJECTED + WORDING[Remark.UNKNOWN_PERSON]), 0) > FEW_ROWS:
                raise UserError(f"No person id in {label} is that of a known person. Check that ids are spelt alike.")
        if lost and lost == labels:
            reasons = [check for check in rows[lost[0]].index if check.startswith(REJECTED)] or ["it is empty"]
            raise UserError(f"The source has no usable {role} in {' or '.join(lost)}: {'; '.join(reasons)}.")


def is_usable() -> Column:
    """Whether a packed id is a person."""
    return F.col("birth_year").isNotNull()


def rejects_on_packing(totals: pd.DataFrame) -> bool:
    return any(remark.rejects for remark in _remarks(totals))


def has_unusable_ids(totals: pd.DataFrame) -> bool:
    return bool(_remarks(totals) & {Remark.UNKNOWN_PERSON, Remark.NO_BIRTH_YEAR})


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
    """The rows that the timelines' remarks reject, read back from their records."""

    def field(place: bits.Bits) -> Column:
        return F.shiftright("record", place.shift).bitwiseAND(place.limit - 1).cast("int")

    def date(place: bits.Bits) -> Column:
        return F.when(field(place) > 0, F.date_from_unix_date(field(place) + bits.DAY_ZERO).cast("string"))

    remarks = timelines.select("person_id", F.inline("remarks")).where(F.col("remark") <= int(Remark.LONE_REVERSAL))
    is_code = (field(bits.ROLE) == bits.EVENT) & (field(bits.CODE) == F.col("code_id"))
    return remarks.join(F.broadcast(codes.select("code_id", "code")), is_code, "left").select(
        _nth(labels, F.col("source")).alias("source"),
        _nth([WORDING[remark] for remark in Remark], F.col("remark")).alias("reason"),
        F.col("person_id").cast("string"),
        date(bits.DAY).alias("date"),
        F.when(field(bits.ROLE) == bits.COVERAGE, date(bits.END_DAY)).otherwise(F.col("code")).alias("detail"),
    )


def without_packing_rejects(rejected: DataFrame) -> DataFrame:
    return rejected.where(~F.col("reason").isin([WORDING[remark] for remark in Remark if remark.rejects]))


def _nth(texts: Sequence[str], position: Column) -> Column:
    return F.array(*map(F.lit, texts))[position]


def _remarks(totals: pd.DataFrame) -> set[Remark]:
    return set(map(Remark, totals.loc[totals["total"] == "remark", "part"]))
