"""Sorts by person the rows that `atlas` and `table` definitions can use, in one reading of each table."""

import math
import posixpath
from functools import partial, reduce
from operator import or_

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.frames import stack
from rxcohort.claims.intake.columns import Columns
from rxcohort.claims.intake.files.reading import BROKEN
from rxcohort.claims.intake.values import ABSENT, Field
from rxcohort.definitions.bindings import Bindings
from rxcohort.definitions.source_tables import SourceTables
from rxcohort.errors import UserError
from rxcohort.settings.definitions import form, omop
from rxcohort.shares import share_of

_NUMBERS = dict.fromkeys(["id", "concept", "source", "visit"], ABSENT)


def import_rows(forms: tuple, bindings: Bindings, tables: SourceTables, people: DataFrame | None) -> DataFrame:
    """The rows for `gather`. `people` has the ids of the timelines, unless only ATLAS cohorts are wanted."""
    id_type = _id_type(tables) if people is None else dict(people.dtypes)["person_id"]
    frames, every = [], form.nodes(forms, form.Rows)
    for number, (table, attributes) in enumerate(bindings.columns.items()):
        wanted = [rows for rows in every if rows.table == table]
        select = partial(_select, table, attributes, wanted, id_type, tables)
        if (rows := tables.read(table, ["person_id"], select)) is None:
            if table in (omop.PERSON, omop.OBSERVATION_PERIODS):
                raise UserError(f"{tables.settings.path} has no table {table}, which an ATLAS cohort needs.")
            continue
        if omop.is_omop(table):
            rows = _of_concepts(rows, wanted, bindings)
        elif people is not None:
            rows = _of_known_people(rows, people, table, tables)
        frames.append(rows.withColumn("table", F.lit(number)))
    # Spark's own `collect_list` takes twice as long as this and `gather`.
    return stack(frames).repartition("person_id").sortWithinPartitions("person_id")


def describe_losses(imported: DataFrame, most_unreadable: float) -> list[str]:
    """A sentence about the OMOP rows that were left out, if any were. Refuses to lose many."""
    read, lost = (total or 0 for total in imported.agg(F.sum("read"), F.sum("unreadable")).collect()[0])
    return _about_unreadable(lost, read, "the rows that ATLAS cohorts read", most_unreadable)


def _about_unreadable(lost: int, read: int, what: str, most_unreadable: float) -> list[str]:
    why = "have an id or date that is missing or unreadable"
    if lost > math.ceil(most_unreadable * read) or 0 < lost == read:
        raise UserError(
            f"{lost:,} of {what} {why}, which is more than source.max_unreadable allows. "
            "Dates such as 01/02/2015 need source.dates."
        )
    return [f"Left out: {share_of(lost, read)} of {what} {why}."] if lost else []


def _of_known_people(rows: DataFrame, people: DataFrame, table: str, tables: SourceTables) -> DataFrame:
    """The readable rows of a user's table whose people are in the source. The others are counted, or refused."""
    marked = rows.join(people.select("person_id", F.lit(True).alias("is_known")), "person_id", "left")
    counts = F.count("*"), F.count_if(~F.col("is_read")), F.count_if(F.col("is_known").isNull())
    read, unreadable, strangers = marked.agg(*counts).collect()[0]
    tables.rows_read[table] = read
    what = f"the rows of {posixpath.basename(table)}"
    tables.cautions += _about_unreadable(unreadable, read, what, tables.settings.max_unreadable)
    if 2 * strangers >= read:
        raise UserError(f"{table} is empty, or most of its person ids are not in the source. Check their spelling.")
    if strangers:
        tables.cautions.append(f"Left out: {share_of(strangers, read)} of {what} are of people whom the source lacks.")
    return marked.where("is_read AND is_known").drop("is_known")


def with_imported(timelines: DataFrame, imported: DataFrame, how: str = "left") -> DataFrame:
    """The timelines, with each person's imported `rows`."""
    return timelines.join(imported.where(F.size("rows") > 0).select("person_id", "rows"), "person_id", how)


def _id_type(tables: SourceTables) -> str:
    def is_text(columns: Columns) -> list[Column]:
        ids = columns.one("person_id")
        return [(ids.is_given & ids.integer().isNull() & ~F.col(BROKEN)).alias("is_text")]

    people = tables.read(omop.PERSON, ["person_id"], is_text)
    return "bigint" if people is None or people.where("is_text").isEmpty() else "string"


def _select(
    table: str, attributes: list[str], wanted: list[form.Rows], id_type: str, tables: SourceTables, columns: Columns
) -> list[Column]:
    """`person_id`, the fields of an imported row but its table, and whether it `is_read` without fault."""

    def needed(name: str) -> Field:
        if (field := columns.one(f"{name}?")) is ABSENT:
            tables.cautions.append(f"{table} has no column {name}, so an ATLAS criterion on it is never met.")
        return field

    def day(field: Field) -> Column:
        return F.col(columns.keep(field.day(tables.settings.dates, False)))

    numbers, start, end, default_days = dict(_NUMBERS), ABSENT, ABSENT, F.lit(0)
    if domain := omop.TABLES.get(table):
        start, end = columns.one(domain.start), columns.one(domain.end and f"{domain.end}?")
        numbers["id"] = columns.one("person_id" if table == "death" else f"{table}_id?")
        numbers["visit"] = columns.one("visit_occurrence_id?")
        numbers["concept"] = columns.one(f"{domain.concept}?")
        if any(rows.concepts is not None for rows in wanted):
            numbers["concept"] = needed(domain.concept)
        if domain.source_concept and any(rows.source_concepts is not None for rows in wanted):
            numbers["source"] = needed(domain.source_concept)
        supply = columns.one("days_supply?" if table == "drug_exposure" else None).integer()
        default_days = F.coalesce(F.when(F.abs(supply) < 1e6, supply), F.lit(domain.days_without_end)).cast("int")
    elif table != omop.PERSON:
        start, end = columns.one("start_date?"), columns.one("end_date?")
        start = columns.one("date") if start is ABSENT else start
    first, last = day(start), day(end)
    is_read = ~F.col(BROKEN) & (first.isNotNull() | (table == omop.PERSON)) & (last.isNotNull() | ~end.is_given)
    if not omop.is_omop(table):
        is_read &= F.coalesce(last >= first, F.lit(True))
    values = F.array(*(needed(name).decimal() for name in attributes)) if attributes else F.lit(None)
    ids = columns.one("person_id")
    return [
        (ids.integer() if id_type == "bigint" else ids.text()).alias("person_id"),
        *(field.integer().alias(name) for name, field in numbers.items()),
        first.alias("start"),
        F.coalesce(last, first + default_days).alias("end"),
        values.cast("array<double>").alias("attributes"),
        is_read.alias("is_read"),
    ]


def _of_concepts(rows: DataFrame, wanted: list[form.Rows], bindings: Bindings) -> DataFrame:
    """Only the rows that one of `wanted` may match."""
    if not wanted or any(each.concepts is None and each.source_concepts is None for each in wanted):
        return rows
    sets = {
        "concept": [each.concepts for each in wanted if each.concepts is not None],
        "source": [
            each.source_concepts for each in wanted if each.concepts is None and each.source_concepts is not None
        ],
    }
    names, is_used = rows.columns, []
    for column, used in sets.items():
        if used:
            ids = np.unique(np.concatenate([[-1], *(bindings.concept_ids[each] for each in used)])).astype(np.int64)
            listed = rows.sparkSession.createDataFrame(pd.DataFrame({column: ids}), f"{column} bigint")
            rows = rows.join(F.broadcast(listed.withColumn(f"has_{column}", F.lit(True))), column, "left")
            is_used.append(F.col(f"has_{column}").isNotNull())
    return rows.where(reduce(or_, is_used)).select(names)
