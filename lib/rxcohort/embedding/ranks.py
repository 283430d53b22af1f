"""Runs the training loop inside Spark tasks, so that the driver never holds the counts or loads TensorFlow."""

import io
from collections.abc import Iterable, Iterator
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from rxcohort.embedding import horovod
from rxcohort.embedding.shard import Layout, Shard
from rxcohort.settings.embedding import EmbeddingSettings

_SCHEMA = "role string, code_id int, vector array<float>, fits string"
_ARROW_SCHEMA = pa.schema(
    {"role": pa.string(), "code_id": pa.int32(), "vector": pa.list_(pa.float32()), "fits": pa.string()}
)


def train_on_spark(
    skipgrams: DataFrame, vocabulary: pd.DataFrame, settings: EmbeddingSettings, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The `embeddings` and `training` tables."""
    layout = Layout.of(vocabulary, settings)
    ring = horovod.Ring.on(skipgrams.sparkSession, settings.workers) if settings.workers > 1 else None

    def train_rank(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from rxcohort.embedding.training import train

        shard = Shard.load(batches, layout)
        with ring.joined() if ring else nullcontext((0, np.asarray)) as (rank, all_sum):
            vectors, fits = train(shard, settings, seed, all_sum)
        rows = vectors.assign(fits=None)
        if rank == 0:
            rows = pd.concat([rows, pd.DataFrame({"code_id": [-1], "fits": [fits.to_csv(index=False)]})])
        yield pa.RecordBatch.from_pandas(rows, _ARROW_SCHEMA, preserve_index=False)

    rows: pd.DataFrame
    if ring:
        with horovod.explained_failures():
            rows = skipgrams.repartition(ring.size, "code_id").mapInArrow(train_rank, _SCHEMA, barrier=True).toPandas()
    else:
        rows = skipgrams.repartition(1).mapInArrow(train_rank, _SCHEMA).toPandas()
    # Every rank has the same new-drug vectors.
    vectors = rows.dropna(subset="role").drop_duplicates(["role", "code_id"]).drop(columns="fits")
    return vectors.merge(vocabulary, on="code_id"), pd.read_csv(io.StringIO(rows["fits"].dropna().item()))
