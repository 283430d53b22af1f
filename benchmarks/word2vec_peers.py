"""gensim and Spark ML Word2Vec on the same histories: a sentence is a person's vocabulary codes in order of date.

Both make 50-dimensional skip-gram vectors, with their own defaults otherwise, and return them by code id.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.timelines import list_array, list_offsets, list_values

SIZE = 50


def gensim_vectors(histories: pa.ListArray, vocabulary: np.ndarray, workers: int, window: int = 5) -> pd.DataFrame:
    """Trains from a file, which is gensim's fast path: it does not hold the GIL."""
    from gensim.models import Word2Vec

    codes = list_values(histories)
    kept = np.isin(codes, vocabulary)
    offsets = np.append(0, kept.cumsum())[list_offsets(histories)]
    sentences = pc.binary_join(list_array(offsets, codes[kept]).cast(pa.list_(pa.string())), " ")
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder) / "corpus.txt"
        corpus.write_text("\n".join(sentences.to_pylist()))
        model = Word2Vec(corpus_file=str(corpus), vector_size=SIZE, sg=1, window=window, min_count=1, workers=workers)
    return pd.DataFrame(model.wv.vectors, [*map(int, model.wv.index_to_key)])


def spark_ml_vectors(timelines: DataFrame, vocabulary: np.ndarray) -> pd.DataFrame:
    """One partition for each core, where its default of one would leave the others idle."""
    from pyspark.ml.feature import Word2Vec

    known = F.expr(f"filter(codes, code -> code IN ({', '.join(map(str, vocabulary))}))")
    sentences = timelines.select(known.cast("array<string>").alias("words"))
    model = Word2Vec(vectorSize=SIZE, minCount=1, numPartitions=os.cpu_count(), seed=0, inputCol="words").fit(sentences)
    rows = model.getVectors().collect()
    return pd.DataFrame([row.vector.toArray() for row in rows], [int(row.word) for row in rows])
