"""Finds the people whose timelines no longer match the source, and packs them again."""

import math

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.intake.records import Remark
from rxcohort.claims.intake.shuffle import digests, pack_timelines, person_id, records_of
from rxcohort.claims.intake.survey import Survey

#: Their ids are broadcast. For more people, or for most, packing everyone is as quick.
MOST_CHANGED = 10_000_000
#: Those with new claims have more claims than others.
_RECORDS_AGAINST_AVERAGE = 4


def people_in(rows: DataFrame, survey: Survey) -> DataFrame:
    return records_of(rows, survey).select("person_id")


def people_who_differ(rows: DataFrame, survey: Survey, timelines: DataFrame) -> DataFrame:
    """Those who are new, gone, or have other records than they were packed from."""
    packed = timelines.select("person_id", F.col("digest").alias("packed"))
    both = digests(records_of(rows, survey)).join(packed, "person_id", "full")
    return both.where(~F.col("digest").eqNullSafe(F.col("packed"))).select("person_id")


def people_still_covered(timelines: DataFrame) -> DataFrame:
    """Those whose coverage ends with the data."""
    return timelines.where(F.array_contains("remarks.remark", int(Remark.OPEN_ENDED))).select("person_id")


def repack(rows: DataFrame, survey: Survey, timelines: DataFrame, people: DataFrame, share: float) -> DataFrame:
    """The rows of `changes` for `people`, who are a `share` of everyone."""
    ids = F.broadcast(people.select(F.col("person_id").alias("changed_id")))
    theirs = rows.join(ids, person_id(survey) == F.col("changed_id"), "semi")
    records = math.ceil(survey.records * min(1, _RECORDS_AGAINST_AVERAGE * share))
    old = timelines.join(F.broadcast(people), "person_id", "semi").withColumn("sign", F.lit(-1))
    return old.unionByName(pack_timelines(theirs, survey._replace(records=records)).withColumn("sign", F.lit(1)))


def splice(timelines: DataFrame, people: DataFrame, changes: DataFrame) -> DataFrame:
    others = timelines.join(F.broadcast(people), "person_id", "anti")
    return others.unionByName(changes.where(F.col("sign") > 0).drop("sign"))
