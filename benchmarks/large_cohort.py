"""Matches 1 million against 1 million people in Spark by all three methods, with 90% of them in one bin.

python -m benchmarks.large_cohort [PEOPLE_PER_ARM]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from rxcohort.claims.timelines import list_array
from rxcohort.cohorts.batches import map_batches
from rxcohort.cohorts.sampling import sample_arms
from rxcohort.cohorts.spark_rows import SparkRows
from rxcohort.session import spark_session
from rxcohort.settings.study import StudySettings
from rxcohort.study import bins, matching, weights
from rxcohort.study.adjustments import METHODS
from rxcohort.tables.study import PROFILES


def profiles_of(batch):
    ids = batch["id"].to_numpy()
    people, treated, random = len(ids), ids % 2 == 1, np.random.default_rng(ids[0])
    vectors = random.standard_normal((people, 60), np.float32) + np.float32(0.1) * treated[:, None]
    same = {"age_band": 55, "year": 2012, "drugs": 3, "exact": 0}
    columns = {
        **{name: np.full(people, value, np.int32) for name, value in same.items()},
        "person_id": ids,
        "treated": treated,
        "sex": np.where(random.random(people) < 0.9, "F", "M"),
        "has_vector": np.ones(people, bool),
        "logit": 0.1 * vectors.sum(axis=1, dtype=np.float64) - 0.3,
        "leading": list_array(np.arange(people + 1) * 60, vectors.ravel()),
        "vector": list_array(np.arange(people + 1) * 50, vectors[:, :50].ravel()),
        "choice_vector": list_array(np.arange(people + 1) * 10, vectors[:, 50:].ravel()),
    }
    return pa.RecordBatch.from_pydict({name: columns[name] for name in PROFILES.names})


def peak_megabytes(process="self"):
    """The largest resident size that a Linux process has had, and then each of its descendants."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process}/status").read_text().splitlines())
    yield status["Name"].strip(), int(status.get("VmHWM", "0").split()[0]) // 1024
    for children in Path(f"/proc/{process}/task").glob("*/children"):
        for child in children.read_text().split():
            yield from peak_megabytes(child)


def main(per_arm):
    with spark_session({"spark.driver.memory": "3g"}) as spark, tempfile.TemporaryDirectory() as folder:
        map_batches(spark.range(2 * per_arm), profiles_of, PROFILES.schema("bigint")).write.parquet(
            f"{folder}/profiles"
        )
        profiles, settings = (
            SparkRows(spark.read.parquet(f"{folder}/profiles")),
            StudySettings(target="a", comparator="b"),
        )
        began = time.perf_counter()
        metric = matching.fit_metric(sample_arms(profiles, [per_arm] * 2, settings.sample_per_arm, 0), settings)
        cells = bins.count_cells(profiles, metric.caliper)
        layout = bins.lay_out_bins(cells, bins.choose_coarsening(cells, settings.min_pair_share, []), [])
        matching.weigh_members(profiles, layout, metric, [*METHODS], 0).frame.write.parquet(f"{folder}/scores")
        print(f"{per_arm:,} against {per_arm:,}: {time.perf_counter() - began:.0f} s")
        pairs = weights.pairs_of(SparkRows(spark.read.parquet(f"{folder}/scores")), [*METHODS]).frame
        pairs.groupBy("method").agg(F.count("*"), *map(F.count_distinct, ["target_id", "comparator_id"])).show()
        (_, driver), *others = peak_megabytes()
        jvm, worker = (max(size for name, size in others if name.startswith(kind)) for kind in ("java", "python"))
        print(f"peak MB: Python driver {driver}, JVM (driver and both executor threads) {jvm}, Python worker {worker}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
