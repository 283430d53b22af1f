"""Timelines unpacked into tables with a row for each person, spell or event."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.blobs import with_arrays
from rxcohort.claims.timelines import PRINCIPAL_SHIFT, Care, list_array, list_offsets, list_values
from rxcohort.tables.claims import EVENTS, RECORDS


def cut_coverage(timelines: DataFrame, first_day: int | None, last_day: int | None) -> DataFrame:
    """The timelines, without their coverage before `first_day` and after `last_day`."""
    if first_day is None and last_day is None:
        return timelines
    first, last = (F.lit(day).cast("int") for day in (first_day, last_day))
    cut = F.zip_with(
        "spell_starts",
        "spell_ends",
        lambda start, end: F.struct(F.greatest(start, first).alias("start"), F.least(end, last).alias("end")),
    )
    spells = F.filter(cut, lambda spell: spell["start"] <= spell["end"])
    return timelines.withColumns({"spell_starts": spells["start"], "spell_ends": spells["end"]})


def cut_coverage_in_memory(timelines: pa.RecordBatch, first_day: int | None, last_day: int | None) -> pa.RecordBatch:
    """As `cut_coverage`, for a batch."""
    starts, ends = list_values(timelines["spell_starts"]), list_values(timelines["spell_ends"])
    starts = starts if first_day is None else starts.clip(min=first_day)
    ends = ends if last_day is None else ends.clip(max=last_day)
    is_left = starts <= ends
    offsets = np.append(0, is_left.cumsum())[list_offsets(timelines["spell_starts"])]
    cut = {"spell_starts": list_array(offsets, starts[is_left]), "spell_ends": list_array(offsets, ends[is_left])}
    return pa.RecordBatch.from_pydict({name: timelines[name] for name in timelines.schema.names} | cut)


def persons(timelines: DataFrame) -> DataFrame:
    return timelines.select("person_id", "birth_year", "sex", F.date_from_unix_date("death_day").alias("death_date"))


def coverage(timelines: DataFrame) -> DataFrame:
    return timelines.select("person_id", F.inline(F.arrays_zip("spell_starts", "spell_ends"))).select(
        "person_id",
        F.date_from_unix_date("spell_starts").alias("start_date"),
        F.date_from_unix_date("spell_ends").alias("end_date"),
    )


def events(timelines: DataFrame, codes: DataFrame) -> DataFrame:
    """The `events` table. A local form appears under its ingredient's code, with its route."""
    plain = F.when(F.col("acts_locally"), F.expr("replace(code, concat(' (', route, ')'))")).otherwise(F.col("code"))
    named = codes.where(~F.col("kind").isin("product", "visit")).select(
        "code_id", "kind", "system", plain.alias("code")
    )
    given = records(timelines, codes.where(F.col("kind") != "visit"))
    given = given.where("route IS NOT NULL OR value IS NOT NULL OR quantity IS NOT NULL OR end_date IS NOT NULL")
    rows = _with_codes(timelines, named).join(_by_day(given, codes), ["person_id", "date", "code_id"], "left")
    return rows.select(EVENTS.names)


def records(timelines: DataFrame, codes: DataFrame) -> DataFrame:
    derived = codes.select(F.explode("ingredients").alias("code_id"))
    details = timelines.select("person_id", F.inline("details"))
    rows = _with_codes(timelines, codes.join(derived, "code_id", "anti")).join(details, ["person_id", "event"], "left")
    return rows.withColumn("end_date", F.date_from_unix_date("end_day")).select(RECORDS.names)


def _by_day(records: DataFrame, codes: DataFrame) -> DataFrame:
    """What the records of a day say of each code, and of each ingredient of a product."""
    above = codes.select("code_id", F.explode(F.array_append("ingredients", F.col("code_id"))).alias("above"))
    days = records.join(F.broadcast(above), "code_id").groupBy("person_id", "date", F.col("above").alias("code_id"))
    return days.agg(
        F.when(F.min("route") == F.max("route"), F.min("route")).alias("route"),
        F.sum("quantity").alias("quantity"),
        F.max("value").alias("value"),
        F.max(F.struct("value", "unit"))["unit"].alias("unit"),
        F.max("end_date").alias("end_date"),
    )


def _with_codes(timelines: DataFrame, codes: DataFrame) -> DataFrame:
    """A row for each event that has one of `codes`, with its position as `event`."""
    zipped = F.posexplode(F.arrays_zip("days", "codes", "supplies", "care")).alias("event", "each")
    rows = with_arrays(timelines).select("person_id", zipped).select("person_id", "event", "each.*")
    has = {care: F.col("care").bitwiseAND(int(care)) != 0 for care in (Care.INPATIENT, Care.EMERGENCY, Care.OUTPATIENT)}
    first = F.coalesce(*(F.when(coded, int(care)) for care, coded in has.items()), F.lit(int(Care.UNKNOWN)))
    return rows.join(F.broadcast(codes), F.col("codes") == F.col("code_id"), "inner").withColumns(
        {
            "date": F.date_from_unix_date("days"),
            "days_supply": F.when(F.col("supplies") > 0, F.col("supplies").cast("int")),
            "setting": F.coalesce(*(F.when(coded, care.name.lower()) for care, coded in has.items())),
            "principal": F.shiftright("care", PRINCIPAL_SHIFT).bitwiseAND(first) != 0,
        }
    )
