"""Vectors as the rows of a table, and their similarity."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from rxcohort.tables.arrow import matrix


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def cosine_similarity(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each row of `left` x each row of `right`."""
    return unit(left) @ unit(right).T


def vector_rows(role: str, code_ids: np.ndarray, vectors: np.ndarray) -> pd.DataFrame:
    """Rows of `embeddings`. A vector of zeros has no direction, and gets no row."""
    kept = vectors.any(axis=1)
    rows = pd.Series(list(unit(vectors[kept]).astype(np.float32)), dtype=object)
    return pd.DataFrame({"role": role, "code_id": code_ids[kept], "vector": rows})


def vectors_of(rows: pd.DataFrame) -> pd.DataFrame:
    """The vectors of rows with distinct codes, a row each, by code id."""
    return pd.DataFrame(matrix(rows), rows["code_id"]).sort_index()


def nearest(rows: pd.DataFrame, code_ids: Iterable[int], count: int, among: pd.DataFrame | None = None) -> pd.DataFrame:
    """For each of `code_ids` in `rows`, up to `count` other codes: `code_id`, `other_id`, `rank` and `similarity`.

    `rows` are embeddings of one role. The others come from `among`, by default from `rows`; ties go to the lower id.
    """
    own, others = vectors_of(rows[rows["code_id"].isin(code_ids)]), vectors_of(rows if among is None else among)
    cosines = cosine_similarity(own.to_numpy(), others.to_numpy()) if len(own) and len(others) else np.nan
    similarity = pd.DataFrame(cosines, own.index, others.index, float)
    pairs = [
        (code_id, other_id, rank, float(value))
        for code_id, row in similarity.iterrows()
        for rank, (other_id, value) in enumerate(row[row.index != code_id].nlargest(count).items(), 1)
    ]
    return pd.DataFrame(pairs, columns=["code_id", "other_id", "rank", "similarity"])
