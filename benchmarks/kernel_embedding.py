"""The embedding stages without a JVM, on one batch of timelines."""

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.embedding import evaluation
from rxcohort.embedding.code_sets import CodeSets, threshold
from rxcohort.embedding.companions import Companions
from rxcohort.embedding.disproportionality import bin_cells, prior_of
from rxcohort.embedding.history import Histories, Margins
from rxcohort.embedding.pair_counts import count_in_memory
from rxcohort.embedding.reference import Reference
from rxcohort.embedding.shard import Layout, Shard
from rxcohort.embedding.skipgrams import Skipgrams
from rxcohort.embedding.vectors import vector_rows
from rxcohort.embedding.vocabulary import choose_vocabulary
from rxcohort.settings.embedding import EmbeddingSettings
from rxcohort.stats.hashing import mix
from rxcohort.tables.embedding import INDICATION

DEFAULTS = EmbeddingSettings()


def embed(
    timelines: pa.RecordBatch, codes: pd.DataFrame, settings: EmbeddingSettings = DEFAULTS, seed: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The tables `embeddings` and `code_groups`."""
    from rxcohort.embedding.training import train

    vocabulary, companions = choose_vocabulary(codes, settings), companions_of(timelines, codes, settings)
    counts = count_in_memory([_hashed(timelines, seed)], Skipgrams(codes, vocabulary, settings))
    shard = Shard.load((batch.rename_columns({"part": "fold"}) for batch in counts), Layout.of(vocabulary, settings))
    vectors, *_ = train(shard, settings, seed, companions.anchors(vocabulary))
    return vectors.merge(vocabulary, on="code_id"), companions.groups


def embed_for_studies(timelines: pa.RecordBatch, codes: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """What `embed` gives with the default settings, less the new-drug vectors, which alone need the network."""
    vocabulary, companions = choose_vocabulary(codes, DEFAULTS), companions_of(timelines, codes)
    vectors = vector_rows(INDICATION, vocabulary["code_id"].to_numpy(), companions.anchors(vocabulary))
    return vectors.merge(vocabulary, on="code_id"), companions.groups


def companions_of(timelines: pa.RecordBatch, codes: pd.DataFrame, settings: EmbeddingSettings = DEFAULTS) -> Companions:
    code_sets, people = CodeSets(codes, settings.days), [_hashed(timelines, -1)]
    below = threshold(pa.Table.from_batches(code_sets.tally(people)).to_pandas()) if code_sets.are_many else np.inf
    return Companions.of(code_sets.matrix(pa.concat_batches(list(code_sets(people, below)))), settings.size)


def score_pairs(
    timelines: pa.RecordBatch, codes: pd.DataFrame, embeddings: pd.DataFrame, reference: Reference
) -> dict[str, np.ndarray]:
    """The scores that `evaluate` judges."""
    history = count_in_memory([timelines], Histories(codes, DEFAULTS.days, strata=()))
    margins = Margins.of(pa.concat_batches(history), codes)
    bins = pa.Table.from_batches(bin_cells(history, margins)).to_pandas()
    prior = prior_of(bins.groupby(["observed", "expected"], as_index=False).sum())
    return evaluation.score_pairs(embeddings, history, margins, prior, reference)


def _hashed(timelines: pa.RecordBatch, salt: int) -> pa.RecordBatch:
    """Hashes go by row, where Spark would hash each id."""
    return timelines.append_column("hash", pa.array(mix(np.arange(timelines.num_rows), salt % 2**32).view(np.int64)))
