"""Runs the training loop inside Spark tasks, so that the driver never holds the counts or loads TensorFlow."""

import io
from collections.abc import Iterable, Iterator
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from rxcohort.claims.blobs import map_lists
from rxcohort.embedding import horovod
from rxcohort.embedding.shard import Layout, Shard, Trained
from rxcohort.settings.embedding import EmbeddingSettings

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
    skipgrams: DataFrame, vocabulary: pd.DataFrame, settings: EmbeddingSettings, seed: int, start: Trained | None = None
) -> Trained:
    layout = Layout.of(vocabulary, settings)
    ring = horovod.Ring.on(skipgrams.sparkSession, settings.workers) if settings.workers > 1 else None

    def train_rank(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from rxcohort.embedding.training import train

        shard = Shard.load(batches, layout)
        with ring.joined() if ring else nullcontext((0, np.asarray)) as (rank, all_sum):
            vectors, fits, weights = train(shard, settings, seed, all_sum, start)
        rows = pd.concat([vectors, weights]).assign(fits=None)
        if rank == 0:
            rows = pd.concat([rows, pd.DataFrame({"code_id": [-1], "fits": [fits.to_csv(index=False)]})])
        yield pa.RecordBatch.from_pandas(rows, _ARROW_SCHEMA, preserve_index=False)

    rows: pd.DataFrame
    if ring:
        with horovod.explained_failures():
            rows = map_lists(skipgrams.repartition(ring.size, "code_id"), train_rank, _SCHEMA, barrier=True).toPandas()
    else:
        rows = map_lists(skipgrams.coalesce(1), train_rank, _SCHEMA).toPandas()
    rows = rows.drop_duplicates(["role", "layer", "code_id"])  # Every rank has the same output layers.
    vectors = rows.dropna(subset="role")[["role", "code_id", "vector"]].merge(vocabulary, on="code_id")
    fits = pd.read_csv(io.StringIO(rows["fits"].dropna().item()), float_precision="round_trip")
    return Trained(vectors, fits, rows.dropna(subset="layer").astype({"layer": np.int32}))
