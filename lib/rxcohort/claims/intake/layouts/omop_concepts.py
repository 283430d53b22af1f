"""What OMOP's vocabulary says of the concepts in the data: names, ingredients and ancestors."""

from collections.abc import Collection

import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from rxcohort.claims.frames import stack
from rxcohort.claims.icd import Ancestor
from rxcohort.claims.intake.columns import Columns
from rxcohort.claims.intake.files.listing import TableFinder
from rxcohort.claims.intake.files.reading import open_sheets
from rxcohort.claims.intake.products import Ingredient
from rxcohort.claims.intake.quality import NO_CONCEPT
from rxcohort.claims.spelling import system_name

_CONCEPT = {
    "concept_name": "name",
    "concept_class_id": "level",
    "vocabulary_id?": "vocabulary",
    "concept_code?": "code",
}


def descendants(spark: SparkSession, finder: TableFinder, concepts: Collection[int]) -> dict[int, set[int]]:
    """For each of `concepts`, itself and all below it."""
    pairs = _ancestry(spark, finder).where(F.col("above").isin(*concepts)).dropna().collect()
    return {concept: {concept, *(row.id for row in pairs if row.above == concept)} for concept in concepts}


def describe(finder: TableFinder, spark: SparkSession, spellings: pd.DataFrame) -> pd.DataFrame:
    ids, routes = (
        pd.to_numeric(spellings[name], errors="coerce").fillna(-1).astype("int64") for name in ("code", "route")
    )
    used = spark.createDataFrame(pd.DataFrame({"id": pd.concat([ids, routes]).unique()}), "id bigint")
    concepts = _table(spark, finder, "concept", {"concept_id": "above"}, _CONCEPT)
    pairs = _ancestry(spark, finder).join(F.broadcast(used), "id", "left_semi").union(used.select("id", "id"))
    ancestry = pairs.dropna().join(concepts, "above", "left").toPandas()
    route_names = ancestry[(ancestry["id"] == ancestry["above"]) & (ancestry["id"] > 0)].groupby("id")["name"].first()
    route = routes.map(route_names).astype(object)
    return roll_up(spellings.assign(id=ids, route=route.where(route.notna(), spellings["route"])), ancestry)


def roll_up(spellings: pd.DataFrame, ancestry: pd.DataFrame) -> pd.DataFrame:
    """Gives each spelling the name, ingredients and ancestors of its concept.

    `ancestry` pairs each concept (`id`) with itself and each ancestor (`above`), and has the ancestor's `_CONCEPT`.
    """
    ancestry = ancestry.sort_values(["id", "above", "name"]).drop_duplicates(["id", "above"])
    ids, concepts = spellings["id"], ancestry.drop_duplicates("above").set_index("above")
    names = concepts["name"].astype(object).where(concepts["name"].notna(), None)
    is_ingredient = ancestry["level"] == "Ingredient"

    def by_id(rows: pd.DataFrame, items: dict) -> list[tuple]:
        found: dict[int, list] = {}
        for id_, above in zip(rows["id"].tolist(), rows["above"].tolist(), strict=True):
            found.setdefault(id_, []).append(items[above])
        return [tuple(found.get(id_, ())) for id_ in ids]

    ingredients = by_id(
        ancestry[is_ingredient], {id_: Ingredient("omop", str(id_), name) for id_, name in names.items()}
    )
    above = ancestry[~is_ingredient & (ancestry["id"] != ancestry["above"])]
    by_concept = by_id(above, {id_: Ancestor("concept", str(id_), name) for id_, name in names.items()})
    # So that a list may also say snomed:74474003 or atc:A10BK.
    coded = concepts.dropna(subset=["vocabulary", "code"])
    spelt = {
        row.Index: Ancestor("code", f"{system_name(row.vocabulary)}:{row.code}", None) for row in coded.itertuples()
    }
    by_code = by_id(ancestry[ancestry["above"].isin(coded.index)], spelt)
    groups = above[above["level"] == "ATC 2nd"].drop_duplicates("id").set_index("id")["name"]
    is_given = spellings["kind"].isin(["drug", "procedure"])
    return spellings.assign(
        code=ids.astype(str),
        name=ids.map(names).astype(object),
        group=ids.map(groups).astype(object),
        ancestors=[one + other for one, other in zip(by_concept, by_code, strict=True)],
        ingredients=[found if given else () for found, given in zip(ingredients, is_given, strict=True)],
        unmapped=(spellings["kind"] == "drug") & ~pd.Series(ingredients, ids.index).map(bool),
        reason=ids.map({0: NO_CONCEPT, -1: "unreadable concept id"}).astype(object),
    ).drop(columns="id")


def _ancestry(spark: SparkSession, finder: TableFinder) -> DataFrame:
    return _table(
        spark, finder, "concept_ancestor", {"descendant_concept_id": "id", "ancestor_concept_id": "above"}, {}
    )


def _table(
    spark: SparkSession, finder: TableFinder, table: str, ids: dict[str, str], texts: dict[str, str]
) -> DataFrame:
    frames = []
    for sheet in open_sheets(spark, finder.find([table]), ids):
        columns = Columns(sheet)
        selected = [columns.one(name).integer().alias(alias) for name, alias in ids.items()]
        selected += [columns.one(name).text().alias(alias) for name, alias in texts.items()]
        frames.append(columns.read(spark).select(selected))
    return stack(frames)
