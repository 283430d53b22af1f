"""Times the skip-gram counts against a Spark SQL range join that writes the same ones, and `disproportionality`.

    python -m benchmarks.skipgrams [--people 200000] [--only skipgrams | disproportionality]

Every one of 30,000 codes is in the vocabulary. Each side reads Parquet in the shape that suits it, which is prepared
untimed, and writes Delta. Both run once on a few people first, so that neither pays for a cold JVM or a compiler.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks.results import store_times
from benchmarks.worlds import Sample, sample
from rxcohort.claims.blobs import to_blobs, with_arrays
from rxcohort.claims.timelines import person_hash
from rxcohort.embedding.disproportionality import prior_of_counts
from rxcohort.embedding.history import HISTORY_COLUMNS, Histories
from rxcohort.embedding.pair_counts import count_pairs
from rxcohort.embedding.skipgrams import ONE, Skipgrams, count_skipgrams
from rxcohort.embedding.vocabulary import choose_vocabulary
from rxcohort.session import spark_session
from rxcohort.settings.embedding import EmbeddingSettings
from rxcohort.simulator import Scenario
from rxcohort.stages.step import Workspace
from rxcohort.stages.views import VIEWS
from rxcohort.tables.evaluation import DISPROPORTIONALITY, HISTORY_CODES, HISTORY_COUNTS, SHRINKER
from rxcohort.warehouse import Warehouse

FEW = 2_000
# One shuffle by person serves the starts, the join and the window; the small tables are broadcast.
RANGE_JOIN = """
WITH coded AS (
    SELECT /*+ BROADCAST(vocabulary), REPARTITION(person_id) */ person_id, day, code_id, is_drug, is_diagnosis, weight
    FROM events JOIN vocabulary USING (code_id)
), starts AS (
    SELECT person_id, drug, start_day, fold
    FROM (SELECT person_id, code_id AS drug, min(day) AS start_day FROM coded WHERE is_drug GROUP BY ALL)
    JOIN spells USING (person_id)
    WHERE start_day BETWEEN first_day + 365 AND last_day
), history AS (
    SELECT /*+ SHUFFLE_HASH(starts) */ person_id, fold, drug, code_id, weight, start_day - day AS gap
    FROM starts JOIN coded USING (person_id)
    WHERE day > start_day - {horizon} AND (day < start_day OR (day = start_day AND is_diagnosis))
), shares AS (
    SELECT fold, drug, code_id, gap, weight / sum(weight) OVER (PARTITION BY person_id, drug, gap DIV 61) AS share
    FROM history
)
SELECT /*+ BROADCAST(reach) */ fold, code_id, drug, sum(CAST(rint({one} * share * chance) AS bigint)) AS count
FROM shares JOIN reach USING (gap)
GROUP BY ALL
HAVING count > 0
"""


def write_timelines(timelines: pa.RecordBatch, folder: Path) -> None:
    (folder / "timelines").mkdir(parents=True)
    for half, rows in enumerate(np.array_split(np.arange(timelines.num_rows), 2)):
        pq.write_table(pa.table(to_blobs(timelines.take(rows))), folder / f"timelines/{half}.parquet")


def prepare_range_join(spark: SparkSession, folder: Path) -> None:
    people = with_arrays(spark.read.parquet(str(folder / "timelines")))
    events = people.select("person_id", F.inline(F.arrays_zip("days", "codes"))).toDF("person_id", "day", "code_id")
    fold = F.least(F.pmod(person_hash(0, "skipgrams"), 5), F.lit(1))
    spells = people.select("person_id", fold, F.inline(F.arrays_zip("spell_starts", "spell_ends")))
    events.write.parquet(str(folder / "events"))
    spells.toDF("person_id", "fold", "first_day", "last_day").write.parquet(str(folder / "spells"))


def kernel(spark: SparkSession, folder: Path, codes: pd.DataFrame, settings: EmbeddingSettings) -> DataFrame:
    skipgrams = Skipgrams(codes, choose_vocabulary(codes, settings), settings)
    return count_skipgrams(spark.read.parquet(str(folder / "timelines")), skipgrams, seed=0)


def range_join(spark: SparkSession, folder: Path, codes: pd.DataFrame, settings: EmbeddingSettings) -> DataFrame:
    vocabulary = choose_vocabulary(codes, settings)
    reach = Skipgrams(codes, vocabulary, settings).reach
    kinds = {f"is_{kind}": vocabulary["kind"] == kind for kind in ("drug", "diagnosis")}
    small = {
        "vocabulary": vocabulary[["code_id"]].astype("int32").assign(weight=vocabulary["people"] ** -0.5, **kinds),
        "reach": pd.DataFrame({"gap": np.arange(len(reach), dtype="int32"), "chance": reach}),
    }
    for name, rows in small.items():
        spark.createDataFrame(rows).createOrReplaceTempView(name)
    for name in ("events", "spells"):
        spark.read.parquet(str(folder / name)).createOrReplaceTempView(name)
    return spark.sql(RANGE_JOIN.format(horizon=len(reach), one=ONE))


def digest(cells: DataFrame) -> tuple[int, int]:
    """The number of cells, and a hash of them all that does not depend on their order."""
    hashed = F.xxhash64(*(F.col(name).cast("bigint") for name in ("fold", "code_id", "drug", "count")))
    return tuple(cells.select(F.count("*"), F.bit_xor(hashed)).head())


def against_range_join(spark: SparkSession, root: Path, drawn: Sample) -> None:
    settings, sides = EmbeddingSettings(min_people=0), {"kernel": kernel, "range join": range_join}
    seconds = {}
    for folder, people in (root / "few", FEW), (root / "all", drawn.timelines.num_rows):
        prepare_range_join(spark, folder)
        for name, count in sides.items():
            began = time.perf_counter()
            count(spark, folder, drawn.codes, settings).write.format("delta").save(str(folder / name))
            seconds[name] = time.perf_counter() - began
            print(f"{people:,} people, {name}: {seconds[name]:.1f} s", flush=True)
    task = f"skip-grams of {drawn.timelines.num_rows:,} people"
    store_times("skipgrams", task, seconds["kernel"], {"a Spark SQL range join": seconds["range join"]})
    ours, theirs = (spark.read.format("delta").load(f"{root}/all/{name}") for name in sides)
    cells = with_arrays(ours).select("fold", "code_id", F.inline(F.arrays_zip("labels", "counts")))
    found = digest(cells.withColumnsRenamed({"labels": "drug", "counts": "count"}))
    print(f"{found[0]:,} cells; the two sides are {'identical' if found == digest(theirs) else 'DIFFERENT'}")


def processor_seconds() -> float:
    """The processor time so far of this process, its JVM and Spark's Python workers."""
    return sum(sum(each.cpu_times()[:4]) for each in [psutil.Process(), *psutil.Process().children(recursive=True)])


def disproportionality(spark: SparkSession, root: Path, drawn: Sample) -> None:
    """The stage's count and prior, and then a reading of every row of its table."""
    histories = Histories(drawn.codes, EmbeddingSettings().days, strata=())
    for folder in root / "few", root / "all":
        space, began = Workspace(Warehouse(spark, str(folder / "warehouse")), []), processor_seconds()
        timelines = spark.read.parquet(str(folder / "timelines"))
        space.write(HISTORY_COUNTS, count_pairs(timelines, HISTORY_COLUMNS, histories))
        space.write(HISTORY_CODES, drawn.codes)
        space.write(SHRINKER, pd.DataFrame([prior_of_counts(space.read(HISTORY_COUNTS), drawn.codes)]))
        counted = processor_seconds()
        rows = VIEWS[DISPROPORTIONALITY.name].read(space).count()
        read = processor_seconds() - counted
        print(f"{folder.name}: {counted - began:.1f} core-seconds to count, and {read:.1f} to read {rows:,} rows")


def main() -> None:
    parts = {"skipgrams": against_range_join, "disproportionality": disproportionality}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=200_000)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    drawn = sample(Scenario(codes=30_000), 1000, 1000, options.people)
    print(f"{len(drawn.timelines['codes'].flatten()):,} events, {(drawn.codes['people'] > 0).sum():,} codes")
    with spark_session({}) as spark, tempfile.TemporaryDirectory() as root:
        write_timelines(drawn.timelines[:FEW], Path(root, "few"))
        write_timelines(drawn.timelines, Path(root, "all"))
        for name in [options.only] if options.only else parts:
            parts[name](spark, Path(root), drawn)


if __name__ == "__main__":
    main()
