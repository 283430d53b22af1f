"""Runs the training loop inside Spark tasks, or on the driver where a task's memory is capped."""

import io
import logging
from collections.abc import Iterable, Iterator
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from rxcohort.claims.blobs import map_lists, to_lists
from rxcohort.claims.frames import stream_batches
from rxcohort.embedding import horovod
from rxcohort.embedding.shard import Layout, Shard, Trained
from rxcohort.session import tasks_may_be_capped
from rxcohort.settings.embedding import EmbeddingSettings

log = logging.getLogger(__name__)

#: Spark Connect cannot stream a result past `spark.driver.maxResultSize`, so the driver asks for the counts in parts.
CELLS_A_QUERY = 50_000_000
#: A row is a vector with its `role`, weights with their `layer`, or the `fits`.
_SCHEMA = "role string, layer int, code_id int, vector array<float>, fits string"
_ARROW_SCHEMA = pa.schema(
    {
        "role": pa.string(),
        "layer": pa.int32(),
        "code_id": pa.int32(),
        "vector": pa.list_(pa.float32()),
        "fits": pa.string(),
    }
)


def train_on_spark(
    skipgrams: DataFrame, vocabulary: pd.DataFrame, settings: EmbeddingSettings, seed: int, start: np.ndarray | Trained
) -> Trained:
    layout = Layout.of(vocabulary, settings)
    ring = horovod.Ring.on(skipgrams.sparkSession, settings.workers) if settings.workers > 1 else None

    def train_rank(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from rxcohort.embedding.training import train

        shard = Shard.load(batches, layout)
        with ring.joined() if ring else nullcontext((0, np.asarray)) as (rank, all_sum):
            vectors, fits, weights = train(shard, settings, seed, start, all_sum)
        rows = pd.concat([vectors, weights]).assign(fits=None)
        if rank == 0:
            rows = pd.concat([rows, pd.DataFrame({"code_id": [-1], "fits": [fits.to_csv(index=False)]})])
        yield pa.RecordBatch.from_pandas(rows, _ARROW_SCHEMA, preserve_index=False)

    gigabytes = layout.bytes_needed(settings.workers) / 10**9
    on_driver = not ring and tasks_may_be_capped(skipgrams.sparkSession)
    if gigabytes > 1:
        log.info("train: needs about %.1f GB %s", gigabytes, "on the driver" if on_driver else "in each Python task")
    rows: pd.DataFrame
    if ring:
        with horovod.explained_worker_failures():
            rows = map_lists(skipgrams.repartition(ring.size, "code_id"), train_rank, _SCHEMA, barrier=True).toPandas()
    elif on_driver:
        rows = pa.Table.from_batches(train_rank(_fetched(skipgrams, layout))).to_pandas()
    else:
        rows = map_lists(skipgrams.coalesce(1), train_rank, _SCHEMA).toPandas()
    rows = rows.drop_duplicates(["role", "layer", "code_id"])  # Every rank has the same output layer and anchors.
    vectors = rows.dropna(subset="role")[["role", "code_id", "vector"]].merge(vocabulary, on="code_id")
    fits = pd.read_csv(io.StringIO(rows["fits"].dropna().item()), float_precision="round_trip")
    return Trained(vectors, fits, rows.dropna(subset="layer").astype({"layer": np.int32}))


def _fetched(skipgrams: DataFrame, layout: Layout) -> Iterator[pa.RecordBatch]:
    queries = layout.cells * layout.folds // CELLS_A_QUERY + 1
    for remainder in range(queries):
        yield from map(to_lists, stream_batches(skipgrams.where(f"code_id % {queries} = {remainder}")))
