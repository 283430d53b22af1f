"""Vectors as the rows of a table, and their similarity."""

import numpy as np
import pandas as pd


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def cosine_similarity(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each row of `left` x each row of `right`."""
    return unit(left) @ unit(right).T


def vector_rows(role: str, code_ids: np.ndarray, vectors: np.ndarray) -> pd.DataFrame:
    rows = pd.Series(list(unit(vectors).astype(np.float32)), dtype=object)
    return pd.DataFrame({"role": role, "code_id": code_ids, "vector": rows})


def matrix(rows: pd.DataFrame) -> np.ndarray:
    """The `vector` column as rows x size."""
    return np.array(rows["vector"].tolist(), np.float32)


def vectors_of(rows: pd.DataFrame) -> pd.DataFrame:
    """The vectors of rows with distinct codes, a row each, by code id."""
    return pd.DataFrame(matrix(rows), rows["code_id"]).sort_index()


def nearest(embeddings: pd.DataFrame, role: str, code_id: int) -> pd.DataFrame:
    """The other rows of a role, with their `similarity` to a code that has a vector in it, the most similar first."""
    rows = embeddings[embeddings["role"] == role]
    is_own = (rows["code_id"] == code_id).to_numpy()
    vectors = matrix(rows)
    rows = rows.drop(columns="vector").assign(similarity=cosine_similarity(vectors[is_own], vectors)[0])
    return rows[~is_own].sort_values(["similarity", "code_id"], ascending=[False, True], ignore_index=True)
