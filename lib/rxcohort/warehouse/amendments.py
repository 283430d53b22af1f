"""A table of people that is an earlier one with some rows exchanged, so that everybody else's are not copied."""

from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

#: Every reader is sent the hidden ids, and reads the hidden rows for nothing. Past either bound, all is written anew.
MOST_PEOPLE, MOST_SHARE = 5_000_000, 0.1


class Amended(NamedTuple):
    """The names of three Delta tables: the rows of `base`, but for the ids in `hidden`, and the rows of `added`."""

    base: str
    hidden: str
    added: str

    @classmethod
    def parse(cls, generation: str) -> Self | None:
        names = stored_tables(generation)
        return cls(*names) if len(names) > 1 else None

    def __str__(self) -> str:
        return ",".join(self)


def stored_tables(generation: str) -> list[str]:
    """The names of the Delta tables that hold a generation."""
    return generation.split(",")


def without(rows: DataFrame, people: DataFrame) -> DataFrame:
    return rows.join(F.broadcast(people.select("person_id")), "person_id", "anti")


def exchanged(rows: DataFrame, removed: DataFrame, added: DataFrame) -> DataFrame:
    """`rows`, without the people of `removed`, and with the rows of `added`."""
    return without(rows, removed).unionByName(added)


def exchanged_in_memory(rows: pa.Table, removed: pa.Table, added: pa.Table) -> pa.Table:
    is_removed = pc.is_in(rows["person_id"], removed["person_id"].combine_chunks())
    return pa.concat_tables([rows.filter(pc.invert(is_removed)), added.cast(rows.schema)])
