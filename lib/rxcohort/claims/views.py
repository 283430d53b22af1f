"""Timelines unpacked into the three tables of the `tables` layout."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.blobs import with_arrays
from rxcohort.claims.timelines import PRINCIPAL_SHIFT, Care


def persons(timelines: DataFrame) -> DataFrame:
    return timelines.select("person_id", "birth_year", "sex", F.date_from_unix_date("death_day").alias("death_date"))


def coverage(timelines: DataFrame) -> DataFrame:
    return timelines.select("person_id", F.inline(F.arrays_zip("spell_starts", "spell_ends"))).select(
        "person_id",
        F.date_from_unix_date("spell_starts").alias("start_date"),
        F.date_from_unix_date("spell_ends").alias("end_date"),
    )


def events(timelines: DataFrame, codes: DataFrame) -> DataFrame:
    rows = with_arrays(timelines).select("person_id", F.inline(F.arrays_zip("days", "codes", "supplies", "care")))
    has = {care: F.col("care").bitwiseAND(int(care)) != 0 for care in (Care.INPATIENT, Care.EMERGENCY, Care.OUTPATIENT)}
    first = F.coalesce(*(F.when(coded, int(care)) for care, coded in has.items()), F.lit(int(Care.UNKNOWN)))
    return rows.join(F.broadcast(codes), F.col("codes") == F.col("code_id"), "inner").select(
        "person_id",
        F.date_from_unix_date("days").alias("date"),
        "kind",
        "code",
        "system",
        F.when(F.col("supplies") > 0, F.col("supplies").cast("int")).alias("days_supply"),
        F.coalesce(*(F.when(coded, care.name.lower()) for care, coded in has.items())).alias("setting"),
        (F.shiftright("care", PRINCIPAL_SHIFT).bitwiseAND(first) != 0).alias("principal"),
    )
