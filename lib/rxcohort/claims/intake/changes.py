"""Finds the people whose timelines no longer match the source, and packs them again."""

import math
from collections.abc import Collection

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.intake.details import DETAILS
from rxcohort.claims.intake.packing_plan import PackingPlan
from rxcohort.claims.intake.records import Issue
from rxcohort.claims.intake.row import spelling_key
from rxcohort.claims.intake.shuffle import digests, pack_timelines, person_id, records_of
from rxcohort.claims.intake.values import Field

#: The ids of the changed people are broadcast. With more of them, packing everyone is as quick.
MOST_CHANGED = 10_000_000
#: People with new claims have more records than the average person: this many times, to size the tasks.
_RECORDS_AGAINST_AVERAGE = 4


def people_in(added: DataFrame, removed: DataFrame | None, plan: PackingPlan) -> DataFrame:
    """The people whose records change when source rows are added and removed. A row in both changes nobody."""

    def records(rows: DataFrame) -> DataFrame:  # Without their codes, since a removed row's spelling may be gone.
        kept = rows.where(F.col("reason").isNull())
        return kept.select(person_id(plan).alias("person_id"), "record", spelling_key().alias("key"), *DETAILS.names)

    if removed is None:
        return records(added).select("person_id")
    return _unequal(digests(records(added)), digests(records(removed)))


def people_who_differ(rows: DataFrame, plan: PackingPlan, timelines: DataFrame, among: DataFrame | None) -> DataFrame:
    """The people who are new, gone, or have other records than they were packed from. `among` limits the search."""
    if among is not None:
        rows, timelines = _theirs(rows, plan, timelines, among)
    return _unequal(digests(records_of(rows, plan)), timelines)


def people_who_may_differ(
    rows: DataFrame, plan: PackingPlan, timelines: DataFrame, rejected: DataFrame, buckets: Collection[int]
) -> DataFrame:
    """The people with a row in the changed `buckets`, or with another number of rows than were packed or `rejected`.

    Nobody else has gained a row, so an equal count shows that they have lost none. Only ids and buckets are read.
    """
    is_in_buckets = F.col("bucket").isin(*buckets)
    now = rows.where("leads").select(person_id(plan).alias("person_id"), F.lit(1).alias("rows"), is_in_buckets)
    rejected_id = Field("person_id", "string").integer() if plan.id_type == "bigint" else F.col("person_id")
    packed = timelines.select("person_id", -F.col("source_rows"), F.lit(False))
    both = now.union(packed).union(rejected.select(rejected_id, F.lit(-1), F.lit(False)))
    people = both.toDF("person_id", "rows", "is_in_buckets").groupBy("person_id")
    may_differ = (F.sum("rows") != 0) | F.max("is_in_buckets")
    return people.agg(may_differ.alias("may_differ")).where("may_differ").select("person_id")


def people_still_covered(timelines: DataFrame) -> DataFrame:
    """The people whose open-ended coverage was ended with the data."""
    return timelines.where(F.array_contains("remarks.remark", int(Issue.OPEN_ENDED))).select("person_id")


def repack(rows: DataFrame, plan: PackingPlan, timelines: DataFrame, people: DataFrame, share: float) -> DataFrame:
    """The rows of `changes` for `people`, who are a `share` of everyone."""
    theirs, old = _theirs(rows, plan, timelines, people)
    records = math.ceil(plan.records * min(1, _RECORDS_AGAINST_AVERAGE * share))
    new = pack_timelines(theirs, plan._replace(records=records))
    return old.withColumn("sign", F.lit(-1)).unionByName(new.withColumn("sign", F.lit(1)))


def _theirs(rows: DataFrame, plan: PackingPlan, timelines: DataFrame, people: DataFrame) -> tuple[DataFrame, DataFrame]:
    """The source rows and the timelines of some people."""
    ids = F.broadcast(people.select(F.col("person_id").alias("chosen_id")))
    chosen = F.col("chosen_id")
    return rows.join(ids, person_id(plan) == chosen, "semi"), timelines.join(ids, F.col("person_id") == chosen, "semi")


def _unequal(first: DataFrame, second: DataFrame) -> DataFrame:
    """The people who do not have the same `digest` in both."""
    other = second.select("person_id", F.col("digest").alias("other"))
    both = first.join(other, "person_id", "full")
    return both.where(~F.col("digest").eqNullSafe(F.col("other"))).select("person_id")
