"""The embedding stages without a JVM, on one batch of timelines."""

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.embedding import evaluation
from rxcohort.embedding.disproportionality import bin_cells, prior_of
from rxcohort.embedding.history import Histories, Margins
from rxcohort.embedding.pair_counts import FindContexts, merge_counts, partial_counts
from rxcohort.embedding.reference import Reference
from rxcohort.embedding.shard import Layout, Shard
from rxcohort.embedding.skipgrams import TASKS, Skipgrams
from rxcohort.embedding.training import train
from rxcohort.embedding.vocabulary import choose_vocabulary
from rxcohort.settings.embedding import EmbeddingSettings
from rxcohort.stats.hashing import mix

DEFAULTS = EmbeddingSettings()


def embed(
    timelines: pa.RecordBatch, codes: pd.DataFrame, settings: EmbeddingSettings = DEFAULTS, seed: int = 0
) -> pd.DataFrame:
    """The `embeddings` table. Folds go by row, where Spark would hash each id."""
    vocabulary = choose_vocabulary(codes, settings)
    hashes = mix(np.arange(timelines.num_rows), seed).view(np.int64)
    counts = _count(timelines.append_column("hash", pa.array(hashes)), Skipgrams(codes, vocabulary, settings))
    rows = []
    for batch in counts:
        folds, tasks = np.divmod(batch["part"].to_numpy(), len(TASKS))
        rows.append(batch.append_column("fold", pa.array(folds)).append_column("task", pa.array(tasks)))
    vectors, *_ = train(Shard.load(rows, Layout.of(vocabulary, settings)), settings, seed)
    return vectors.merge(vocabulary, on="code_id")


def score_pairs(
    timelines: pa.RecordBatch, codes: pd.DataFrame, embeddings: pd.DataFrame, reference: Reference
) -> dict[str, np.ndarray]:
    """The scores that `evaluate` judges."""
    history = _count(timelines, Histories(codes, DEFAULTS.days, strata=()))
    margins = Margins.of(pa.concat_batches(history), codes)
    bins = pa.Table.from_batches(bin_cells(history, margins)).to_pandas()
    prior = prior_of(bins.groupby(["observed", "expected"], as_index=False).sum())
    return evaluation.score_pairs(embeddings, history, margins, prior, reference)


def _count(timelines: pa.RecordBatch, find_contexts: FindContexts) -> list[pa.RecordBatch]:
    return list(merge_counts(partial_counts([timelines], find_contexts), find_contexts.ids))
