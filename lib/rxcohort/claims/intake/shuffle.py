"""The second pass over the source: one shuffle of records by person, into the packing kernel."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.intake import totals
from rxcohort.claims.intake.packing import Rows, pack
from rxcohort.claims.intake.row import spelling_key
from rxcohort.errors import UserError
from rxcohort.tables.claims import TIMELINES

#: A task holds its records in memory, at about 150 bytes each.
TASK_RECORDS = 4_000_000
MOST_TASK_RECORDS = 20_000_000
_PEOPLE_A_BATCH = 10_000


def pack_timelines(
    rows: DataFrame, lookup: pd.DataFrame, id_type: str, records: int, last_day: int | None
) -> DataFrame:
    """Timelines of all the ids in the `records` rows that have no `reason`. See `packing.pack`."""
    spark = rows.sparkSession
    no_code = pd.DataFrame({"key": [0], "keep": [-1], "bits": [0]})
    codes = spark.createDataFrame(pd.concat([lookup, no_code]), "key bigint, keep bigint, bits bigint")
    # The join drops rejected rows. Spark would push a filter down, and parse each date once for every rule in it.
    packed = (
        rows.withColumn("key", F.when(F.col("reason").isNull(), spelling_key()).otherwise(-1))
        .join(F.broadcast(codes), "key", "inner")
        .select(
            F.col("id_number" if id_type == "bigint" else "id_text").alias("person_id"),
            F.expr("record & keep | bits").alias("record"),
        )
    )

    def pack_task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        gathered, size = [], 0
        for batch in batches:
            gathered.append(batch)
            if (size := size + batch.num_rows) > MOST_TASK_RECORDS:
                raise UserError("One person id has over 15 million rows. Leave out ids that stand for unknown people.")
        if gathered:
            table = pa.Table.from_batches(gathered)
            ids = table["person_id"].combine_chunks().dictionary_encode()
            people = ids.indices.to_numpy().astype(np.int64)
            timelines = pack(ids.dictionary, Rows(people, table["record"].to_numpy()), last_day)
            yield from pa.Table.from_batches([timelines]).to_batches(_PEOPLE_A_BATCH)

    return packed.repartition(_tasks(records), "person_id").mapInArrow(pack_task, TIMELINES.schema(id_type))


def count_timelines(timelines: DataFrame, unmapped: np.ndarray) -> pd.DataFrame:
    """The `totals` of all timelines."""

    def count_task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield from pa.Table.from_pandas(totals.totals(batches, unmapped), preserve_index=False).to_batches()

    partial = timelines.select(*totals.COLUMNS).mapInArrow(count_task, totals.SCHEMA)
    sums = F.sum("count").alias("count"), F.min("first_day").alias("first_day"), F.max("last_day").alias("last_day")
    return partial.groupBy("total", "key", "part").agg(*sums).toPandas()


def _tasks(records: int) -> int:
    """A power of two, to keep the usual numbers of cores busy; up to 8 even for little data, unless it is tiny."""
    needed = max(records / TASK_RECORDS, min(8, records / 1_000_000), min(2, records / 100_000), 1)
    return 2 ** math.ceil(math.log2(needed))
