"""Times cohorts of OHDSI's library beside Circe's SQL on DuckDB and on the same Spark, on simulated claims as OMOP.

python -m benchmarks.definitions [--people 200000] [--cohorts 100] [--on-spark 5]
"""

import argparse
import json
import os
import random
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
from duckcdm.sqlrender import split_sql
from pyspark.sql import SparkSession

import rxcohort
from benchmarks import circe
from rxcohort.session import spark_session
from rxcohort.simulator import simulate

_KINDS = {"diagnosis": "condition_occurrence", "drug": "drug_exposure", "procedure": "procedure_occurrence"}
_EVENTS = """SELECT id AS {table}_id, person_id, concept AS {stem}_concept_id, concept AS {stem}_source_concept_id,
    visit AS visit_occurrence_id, {dates} FROM events WHERE kind = '{kind}'"""
_DATES = {
    "diagnosis": "date AS condition_start_date",
    "drug": "date AS drug_exposure_start_date, days_supply",
    "procedure": "date AS procedure_date",
}
_TABLES = {
    "person": """SELECT person_id, birth_year AS year_of_birth, if(sex = 'F', 8532, 8507) AS gender_concept_id
        FROM persons""",
    "observation_period": """SELECT row_number() OVER () AS observation_period_id, person_id,
        start_date AS observation_period_start_date, end_date AS observation_period_end_date FROM coverage""",
    "visit_occurrence": """SELECT DISTINCT visit AS visit_occurrence_id, person_id, date AS visit_start_date,
        date + 3 * (visit % 20 = 0)::INT AS visit_end_date,
        CASE visit % 20 WHEN 0 THEN 9201 WHEN 1 THEN 9203 ELSE 9202 END AS visit_concept_id
        FROM events WHERE kind <> 'drug'""",
    **{
        table: _EVENTS.format(table=table, stem=table.split("_")[0], dates=_DATES[kind], kind=kind)
        for kind, table in _KINDS.items()
    },
}


def as_omop(claims: Path, cohorts: dict[str, str], out: Path) -> Path:
    """Simulated claims, in which random codes have become the first three concepts of each of the cohorts' sets."""
    wanted: dict[str, set[int]] = {table: set() for table in _KINDS.values()}
    for cohort in map(json.loads, cohorts.values()):
        sets = {each["id"]: each["expression"]["items"][:3] for each in cohort["ConceptSets"]}
        for table, criterion in circe.criteria_of(cohort):
            ids = (item["concept"]["CONCEPT_ID"] for item in sets.get(criterion.get("CodesetId"), ()))
            wanted.get(table, set()).update(ids)
    circe.write_omop(circe.exercising(cohorts, 0), out)
    with duckdb.connect() as db:
        for name in "persons", "coverage", "events":
            db.sql(f"FROM '{claims}/{name}.parquet/*.parquet'").create_view("claims" if name == "events" else name)
        codes = db.sql("SELECT DISTINCT kind, code FROM claims ORDER BY ALL").df().sample(frac=1, random_state=0)
        codes["concept"] = 2_000_000_000 + codes.index
        for kind, table in _KINDS.items():
            chosen = codes.index[codes["kind"] == kind][: len(wanted[table])]
            codes.loc[chosen, "concept"] = sorted(wanted[table])[: len(chosen)]
        db.execute(
            "CREATE TABLE events AS SELECT row_number() OVER () AS id, (hash(person_id, date) >> 2)::BIGINT AS visit, "
            "* FROM claims JOIN codes USING (kind, code)"
        )
        for table, query in _TABLES.items():
            columns = ", ".join(f"{name} {kind}" for name, kind in circe.column_types(table).items())
            db.execute(f"CREATE TABLE omop ({columns}); INSERT INTO omop BY NAME {query}")
            db.table("omop").write_parquet(str(out / f"{table}.parquet"))
            db.execute("DROP TABLE omop")
    return out


def circe_on_spark(spark: SparkSession, source: Path, cohorts: list[str], scratch: str) -> float:
    """The mean seconds of a cohort. Statements that open-source Delta lacks, which only tidy up, are left out."""
    spark.sql(f"CREATE SCHEMA cdm LOCATION '{scratch}/cdm'")
    spark.sql("USE cdm")
    for file in source.glob("*.parquet"):
        spark.catalog.createTable(file.stem, str(file), "parquet")
    spark.sql(f"CREATE TABLE cohort ({circe.COHORT}) USING DELTA")
    seconds = []
    for text in [cohorts[0], *cohorts]:  # The first warms up.
        statements = [
            s for s in split_sql(circe.circe_sql(text, "spark", "cdm")) if not re.search("TRUNCATE|ANALYZE", s)
        ]
        seconds.append(timed(lambda statements=statements: [spark.sql(each) for each in statements]))
    return sum(seconds[1:]) / len(cohorts)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=200_000)
    parser.add_argument("--cohorts", type=int, default=100)
    parser.add_argument("--on-spark", type=int, default=5, help="how many of them Circe's SQL is timed on, on Spark")
    options, library = parser.parse_args(), circe.compilable(circe.library(Path(os.environ["RXCOHORT_DATA"])))
    cohorts = dict(random.Random(0).sample(sorted(library.items()), options.cohorts))
    with tempfile.TemporaryDirectory() as scratch, spark_session({}) as spark:
        source = as_omop(
            simulate(spark, options.people, 0, Path(scratch, "claims")).parent, cohorts, Path(scratch, "omop")
        )
        definitions, names = circe.as_definitions(cohorts, Path(scratch, "cohorts")), [*cohorts]

        def ours(chosen: list[str]) -> rxcohort.Project:
            settings = {"warehouse": tempfile.mkdtemp(dir=scratch), "source": {"layout": "omop", "path": source}}
            return rxcohort.open(settings | {"definitions": {n: definitions[n] for n in chosen}}, spark)

        print(f"one, first in the JVM: {timed(lambda: ours(names[:1]).run('definitions')):.1f} s", flush=True)
        one = sum(timed(lambda name=name: ours([name]).run("definitions")) for name in names[1:4]) / 3
        project = ours(names)
        every = timed(lambda: project.run("definitions"))
        print(f"one: {one:.1f} s; {len(names)}: {every:.1f} s, {every / one:.1f} times as long", flush=True)
        found = dict(project.table("periods").groupBy("definition").count().collect())

        began = time.perf_counter()
        database, counts = circe.database(source), {}
        loading = time.perf_counter() - began
        queries = {name: circe.circe_sql(text, "duckdb", "main") for name, text in cohorts.items()}
        count = "SELECT count(*) FROM cohort"
        duck = timed(
            lambda: counts.update({n: database.execute(q).execute(count).fetchone()[0] for n, q in queries.items()})
        )
        agree = sum(found.get(name, 0) == number for name, number in counts.items())
        print(f"DuckDB, loaded: {duck:.1f} s, {duck / every:.1f} times; {agree} agree; {sum(counts.values()):,} rows")
        print(f"DuckDB, with loading: {duck + loading:.1f} s, {(duck + loading) / every:.1f} times", flush=True)
        if not options.on_spark:
            return
        on_spark = len(names) * circe_on_spark(spark, source, [*cohorts.values()][: options.on_spark], scratch)
        print(f"Spark, scaled from {options.on_spark}: {on_spark:.0f} s, {on_spark / every:.1f} times", flush=True)


if __name__ == "__main__":
    main()
