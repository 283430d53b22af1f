"""What Spark's DataFrame lacks."""

from collections.abc import Iterable
from functools import reduce

from pyspark.sql import DataFrame


def stack(frames: Iterable[DataFrame], fill_missing: bool = False) -> DataFrame:
    # Over Spark 3.5's Connect, frames are of another class, so the method cannot be taken from this one.
    return reduce(lambda upper, lower: upper.unionByName(lower, fill_missing), frames)
