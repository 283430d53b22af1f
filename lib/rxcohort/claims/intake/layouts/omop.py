"""The OMOP common data model, 5.3 and 5.4. A code is a standard concept id; drugs are rolled up to ingredients."""

from functools import partial

import pandas as pd
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from rxcohort.claims.frames import stack
from rxcohort.claims.intake.columns import Columns, Computed
from rxcohort.claims.intake.feeds import Feed, Layout, computed
from rxcohort.claims.intake.files.listing import Shelf
from rxcohort.claims.intake.files.reading import open_sheets
from rxcohort.claims.intake.values import is_one_of
from rxcohort.settings.source import CoverageMapping, EventMapping, Join, PersonMapping, SourceSettings, Value

_SEXES = {"8507": "M", "8532": "F"}
_SETTINGS = {
    **dict.fromkeys(["9201", "262", "8717"], "inpatient"),
    **dict.fromkeys(["9202", "8756", "581477"], "outpatient"),
    **dict.fromkeys(["9203", "8870"], "emergency"),
}
# Version 5.3.1 moved the principal position from the type concept to the status concept.
_PRINCIPAL_STATUSES = ["32901", "32902", "32903"]
_PRINCIPAL_TYPES = ["38000183", "38000184", "38000199", "38000200", "38000215", "38000230", "44786627"]
_OPTIONAL = ("death", "procedure_occurrence", "visit_occurrence")


def omop(settings: SourceSettings, shelf: Shelf) -> Layout:
    def events(table: str, kind: str, prefix: str, date: str) -> EventMapping:
        mapping = EventMapping(
            table=[table], kind=Value(value=kind), system=Value(value="omop"), code=[f"{prefix}_concept_id"], date=date
        )
        if kind == "drug":
            return mapping.model_copy(update={"end_date": "drug_exposure_end_date?"})
        if "visit_occurrence" in absent:
            return mapping
        visits = Join(table=["visit_occurrence"], by=["person_id", "visit_occurrence_id"])
        return mapping.model_copy(update={"join": visits, "setting": Value(column="visit_concept_id", map=_SETTINGS)})

    def is_principal(columns: Columns) -> Column:
        status, sort = (columns.one(f"condition_{name}_concept_id?").word() for name in ("status", "type"))
        return is_one_of(status, _PRINCIPAL_STATUSES) | is_one_of(sort, _PRINCIPAL_TYPES)

    absent = [table for table in _OPTIONAL if not shelf.has(table)]
    conditions = events("condition_occurrence", "diagnosis", "condition", "condition_start_date")
    mappings = [
        PersonMapping(table=["person"], birth_year="year_of_birth", sex=Value(column="gender_concept_id", map=_SEXES)),
        PersonMapping(table=["death"], birth_year="year_of_birth?", sex=Value(), death_date="death_date"),
        CoverageMapping(
            table=["observation_period"],
            start_date="observation_period_start_date",
            end_date="observation_period_end_date",
        ),
        events("drug_exposure", "drug", "drug", "drug_exposure_start_date"),
        conditions.model_copy(update={"principal": computed(Value(), column=Computed("boolean", is_principal))}),
        events("procedure_occurrence", "procedure", "procedure", "procedure_date"),
    ]
    return Layout(
        [Feed(mapping.table[0], mapping) for mapping in mappings if mapping.table[0] not in absent],
        describe=partial(_describe, shelf),
        references=["concept", "concept_ancestor"],
        notes=[(table, "table not supplied", 0) for table in absent],
    )


def _describe(shelf: Shelf, spark: SparkSession, spellings: pd.DataFrame) -> pd.DataFrame:
    ids = pd.to_numeric(spellings["code"], errors="coerce").fillna(-1).astype("int64")
    used = spark.createDataFrame(pd.DataFrame({"id": ids.unique()}), "id bigint")
    concepts = _table(
        spark, shelf, "concept", {"concept_id": "above"}, {"concept_name": "name", "concept_class_id": "level"}
    )
    ancestry = _table(
        spark, shelf, "concept_ancestor", {"descendant_concept_id": "id", "ancestor_concept_id": "above"}, {}
    )
    # An ingredient that is never recorded itself needs its own ancestors too.
    ingredients = concepts.where(F.col("level") == "Ingredient").select(F.col("above").alias("id"))
    wanted = used.union(ingredients).distinct()
    pairs = ancestry.join(F.broadcast(wanted), "id", "left_semi").union(wanted.select("id", F.col("id").alias("above")))
    return roll_up(spellings.assign(id=ids), pairs.dropna().join(concepts, "above", "left").toPandas())


def roll_up(spellings: pd.DataFrame, ancestry: pd.DataFrame) -> pd.DataFrame:
    """`ancestry` has a row (id, above, name, level) for each concept and each of its ancestors, itself included."""
    ancestry = ancestry.sort_values(["id", "above", "name"]).drop_duplicates(["id", "above"])
    is_self = ancestry["id"] == ancestry["above"]
    names, above = ancestry[is_self].set_index("id")["name"], ancestry[~is_self]
    ingredients = ancestry.loc[ancestry["level"] == "Ingredient", ["id", "above"]].astype("Int64").assign(kind="drug")
    rows = spellings.merge(ingredients, on=["kind", "id"], how="left")
    concept = rows["above"].fillna(rows["id"]).astype("int64")

    above = above[above["id"].isin(concept)]
    labels = pd.concat([above["above"].astype(str), above["name"].dropna()])
    classes = labels.groupby(above["id"].reindex(labels.index).to_numpy()).agg(tuple)
    groups = above[above["level"] == "ATC 2nd"].drop_duplicates("id").set_index("id")["name"]
    return rows.assign(
        code=concept.astype(str),
        name=concept.map(names).astype(object),
        group=concept.map(groups).astype(object),
        classes=[classes.get(each, ()) for each in concept],
        unmapped=(rows["kind"] == "drug") & rows["above"].isna(),
        reason=concept.map({0: "not mapped to a standard concept", -1: "unreadable concept id"}).astype(object),
    ).drop(columns=["id", "above"])


def _table(spark: SparkSession, shelf: Shelf, table: str, ids: dict[str, str], texts: dict[str, str]) -> DataFrame:
    frames = []
    for sheet in open_sheets(spark, shelf.find([table]), ids):
        columns = Columns(sheet)
        selected = [columns.one(name).integer().alias(alias) for name, alias in ids.items()]
        selected += [columns.one(name).text().alias(alias) for name, alias in texts.items()]
        frames.append(columns.read(spark).select(selected))
    return stack(frames)
