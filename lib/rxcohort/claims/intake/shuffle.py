"""The second pass over the source: one shuffle of records by person, into the packing kernel."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.blobs import map_lists
from rxcohort.claims.frames import stack
from rxcohort.claims.intake import totals
from rxcohort.claims.intake.details import DETAILS
from rxcohort.claims.intake.packed_events import Ingredients
from rxcohort.claims.intake.packing import pack
from rxcohort.claims.intake.packing_plan import PackingPlan
from rxcohort.claims.intake.parts import pack_in_parts
from rxcohort.claims.intake.row import spelling_key
from rxcohort.claims.timelines import list_offsets, list_values
from rxcohort.tables.claims import TIMELINES
from rxcohort.tables.refresh import TOTALS

#: A task holds its records in memory, at 24 bytes each, or about 60 with details.
TASK_RECORDS = 4_000_000


def person_id(plan: PackingPlan) -> Column:
    return F.col("id_number" if plan.id_type == "bigint" else "id_text")


def records_of(rows: DataFrame, plan: PackingPlan) -> DataFrame:
    """`person_id`, the finished `record` and any `DETAILS`, for the rows that have no `reason`."""
    no_code = pd.DataFrame({"key": [0], "keep": [-1], "bits": [0]})
    lookup = pd.concat([plan.lookup, no_code])
    codes = rows.sparkSession.createDataFrame(lookup, "key bigint, keep bigint, bits bigint")
    details = DETAILS.names if plan.has_details else ()
    # The join drops rejected rows. Spark would push a filter down, and parse each date once for every rule in it.
    return (
        rows.withColumn("key", F.when(F.col("reason").isNull(), spelling_key()).otherwise(-1))
        .join(F.broadcast(codes), "key", "inner")
        .select(person_id(plan).alias("person_id"), F.expr("record & keep | bits").alias("record"), *details)
    )


def digests(records: DataFrame) -> DataFrame:
    """Each person's `digest`: the sum of the hashes of their records, wrapped to 64 bits, as packing also takes it."""
    # An ANSI sum must not overflow, so the halves are added apart, and only shifts drop bits.
    high, low = f"sum(shiftright({_hash(records)}, 32))", f"sum({_hash(records)} & {2**32 - 1})"
    digest = f"shiftleft({high} + shiftright({low}, 32), 32) | {low} & {2**32 - 1}"
    return records.groupBy("person_id").agg(F.expr(digest).alias("digest"))


def pack_timelines(rows: DataFrame, plan: PackingPlan) -> DataFrame:
    """Timelines of all the ids in the rows that have no `reason`. See `packing.pack`."""
    pack_part = partial(
        pack,
        last_day=plan.last_day,
        ingredients=_ingredients(plan.codes),
        without_route=plan.codes["without_route"].to_numpy(np.int64),
    )
    shuffled = records_of(rows, plan).repartition(_tasks(plan.records), "person_id")
    hashed = shuffled.withColumn("hash", F.expr(_hash(shuffled)))
    return map_lists(hashed, partial(pack_in_parts, pack=pack_part), TIMELINES.schema(plan.id_type))


def count_timelines(timelines: DataFrame, claims: np.ndarray) -> pd.DataFrame:
    """The `totals` of all timelines."""
    return _totals(timelines, claims).toPandas()


def count_changes(changes: DataFrame, claims: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The `totals` of the old timelines in the table `changes`, and of the new ones."""
    sides = (_totals(changes.where(F.col("sign") == sign), claims).withColumn("sign", F.lit(sign)) for sign in (-1, 1))
    both = stack(sides).toPandas()
    return both.loc[both["sign"] < 0, TOTALS.names], both.loc[both["sign"] > 0, TOTALS.names]


def ends_of_codes(timelines: DataFrame, codes: np.ndarray) -> pd.DataFrame:
    """The `first_day` and `last_day` of some codes, by their ids."""
    schema = ", ".join(f"{name} int" for name in totals.ENDS)
    found = map_lists(timelines.select("days", "codes"), partial(totals.days_of_codes, codes=codes), schema)
    ends = F.min("first_day").alias("first_day"), F.max("last_day").alias("last_day")
    return found.groupBy("code_id").agg(*ends).toPandas().set_index("code_id")


def _totals(timelines: DataFrame, claims: np.ndarray) -> DataFrame:
    def count_task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield from pa.Table.from_pandas(totals.totals(batches, claims), preserve_index=False).to_batches()

    counted = map_lists(timelines.select(*totals.COLUMNS), count_task, TOTALS.schema())
    sums = F.sum("count").alias("count"), F.min("first_day").alias("first_day"), F.max("last_day").alias("last_day")
    return counted.groupBy(*TOTALS.key).agg(*sums)


def _hash(records: DataFrame) -> str:
    """SQL for a record's hash. Spark skips nulls, so a source that gains details keeps the hashes of older records."""
    return f"xxhash64({', '.join(name for name in records.columns if name != 'person_id')})"


def _ingredients(codes: pd.DataFrame) -> Ingredients | None:
    lists = pa.array(codes["ingredients"], pa.list_(pa.int32()))
    return Ingredients(list_offsets(lists), list_values(lists)) if len(lists.values) else None


def _tasks(records: int) -> int:
    """A power of two, to keep the usual numbers of cores busy; up to 8 even for little data, unless it is tiny."""
    needed = max(records / TASK_RECORDS, min(8, records / 1_000_000), min(2, records / 100_000), 1)
    return 2 ** math.ceil(math.log2(needed))
