"""Counts each code's events and people."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.blobs import map_lists
from rxcohort.claims.timelines import list_offsets, list_values, owners_of, sliced


def people_by_code(owners: np.ndarray, codes: np.ndarray, code_count: int) -> np.ndarray:
    """The number of people with each code id, given the person and the code of each event."""
    pairs = np.sort(owners << 32 | codes)
    return np.bincount(pairs[np.diff(pairs, prepend=-1) > 0].astype(np.int32), minlength=code_count)


def count_codes(timelines: DataFrame, code_count: int, days: range = range(-(2**30), 2**30)) -> pd.DataFrame:
    """For each code id, the number of its `events` within `days`, and of the `people` who have them."""

    def count(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        events, people = np.zeros((2, code_count), np.int64)
        for batch in sliced(batches):
            when, owners = list_values(batch["days"]), owners_of(list_offsets(batch["days"]))
            counts = (when >= days.start) & (when < days.stop)
            codes = list_values(batch["codes"])[counts]
            events += np.bincount(codes, minlength=code_count)
            people += people_by_code(owners[counts], codes, code_count)
        yield pa.RecordBatch.from_pydict({"code_id": np.arange(code_count), "events": events, "people": people})

    counted = map_lists(timelines.select("days", "codes"), count, "code_id bigint, events bigint, people bigint")
    totals = counted.groupBy("code_id").agg(*(F.sum(name).alias(name) for name in ("events", "people")))
    return totals.toPandas().set_index("code_id").reindex(range(code_count), fill_value=0)
