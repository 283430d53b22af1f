"""Reads and writes vectors in word2vec's text format.

A key is `role|kind|system|code`, with white space, `|` and `%` percent-encoded.
"""

import re
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd

from rxcohort.embedding.vectors import matrix

_KEY = ["role", "kind", "system", "code"]


def write_word2vec(embeddings: pd.DataFrame, path: Path) -> None:
    """Write the rows of the `embeddings` table."""
    rows = embeddings.sort_values(_KEY)
    vectors = matrix(rows)
    keys = ["|".join(map(_encode, parts)) for parts in rows[_KEY].itertuples(index=False)]
    with path.open("w", encoding="utf-8", newline="\n") as file:
        print(*vectors.shape, file=file)
        np.savetxt(file, np.column_stack([np.array(keys, object), vectors]), ["%s"] + ["%.9g"] * vectors.shape[1])


def _encode(text: str) -> str:
    return re.sub(r"[\s|%]", lambda found: quote(found[0]), text)
