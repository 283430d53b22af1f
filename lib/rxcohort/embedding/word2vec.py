"""Reads and writes vectors in word2vec's text format, and matches them to the source's codes.

A key is `role|kind|system|code`, with white space, `|` and `%` percent-encoded. Vectors published by others may have
`kind|system|code`, `kind|code` or a bare code or drug name instead; those are indication vectors.
"""

import io
import re
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
import pandas as pd

from rxcohort.claims.intake.files.listing import File
from rxcohort.claims.spelling import LOCAL, system_name, words
from rxcohort.claims.timelines import EMBEDDED_KINDS
from rxcohort.embedding.vectors import vector_rows
from rxcohort.errors import UserError
from rxcohort.tables.arrow import matrix
from rxcohort.tables.embedding import INDICATION, NEW_DRUG

MOST_NUMBERS = 200_000_000
_KEY = ["role", "kind", "system", "code"]
_FIELDS = {1: ["code"], 2: ["kind", "code"], 3: _KEY[1:], 4: _KEY}


def write_word2vec(embeddings: pd.DataFrame, path: Path) -> None:
    """Write the rows of the `embeddings` table."""
    rows = embeddings.sort_values(_KEY)
    vectors = matrix(rows)
    keys = ["|".join(map(_encode, parts)) for parts in rows[_KEY].itertuples(index=False)]
    with path.open("w", encoding="utf-8", newline="\n") as file:
        print(*vectors.shape, file=file)
        np.savetxt(file, np.column_stack([np.array(keys, object), vectors]), ["%s"] + ["%.9g"] * vectors.shape[1])


def read_word2vec(file: File) -> pd.DataFrame:
    """A row of numbers for each key. The first line, which gives the rows and their length, may be left out."""
    vectors: dict[str, np.ndarray] = {}
    rows = size = None
    try:
        with io.TextIOWrapper(file.stream(), "utf-8-sig") as text:
            for number, (key, *values) in ((n, line.split()) for n, line in enumerate(text, 1) if line.strip()):
                if size is None and len(values) == 1 and (key + values[0]).isdigit():
                    rows, size = int(key), int(values[0])
                    _refuse_too_many(rows * size, file)
                    continue
                size = size or len(values)
                if key in vectors:
                    raise UserError(f"{file.location} has {key!r} twice.")
                vectors[key] = _vector(values, size, f"{file.location}, line {number:,}")
                _refuse_too_many(len(vectors) * size, file)
    except (UnicodeDecodeError, OSError):
        raise UserError(f"{file.location} cannot be read as UTF-8 text. Save it in word2vec's text format.") from None
    if not vectors or len(vectors) != (rows or len(vectors)):
        raise UserError(f"{file.location} has {len(vectors):,} vectors, where it should have {rows or 'some'}.")
    return pd.DataFrame(np.stack([*vectors.values()]), [*vectors])


def match_vectors(vectors: pd.DataFrame, codes: pd.DataFrame, file: str) -> pd.DataFrame:
    """Rows of the `embeddings` table. A key that fits several codes equally well, or the reverse, is not used."""
    local = codes.loc[codes["kind"].isin(EMBEDDED_KINDS), ["code_id", *_KEY[1:], "name"]]
    by_spelling = defaultdict(list)
    for code in local.itertuples():
        for spelling in {words(code.code), words(code.name if code.kind == "drug" else code.code)}:
            by_spelling[spelling].append(code)
    fits = []
    for row, key in enumerate(vectors.index):
        parts = [unquote(part) for part in key.split("|")]
        given = {"role": INDICATION, "system": LOCAL} | dict(zip(_FIELDS.get(len(parts), []), parts, strict=False))
        role, system, spelling = given["role"].lower(), system_name(given["system"]), given.get("code", key)
        for code in by_spelling.get(words(spelling), ()):
            if given.get("kind", code.kind).lower() == code.kind and (
                system == code.system or LOCAL in (system, code.system)
            ):
                # Dots mean nothing, so they must not decide between a diagnosis and a procedure.
                closeness = 2 * (system == code.system != LOCAL) + ("kind" in given and spelling == code.code)
                fits.append((role, row, code.code_id, closeness))
    found = pd.DataFrame(fits, columns=["role", "row", "code_id", "closeness"])
    for side in (["row"], ["role", "code_id"]):
        found = found[found["closeness"] == found.groupby(side)["closeness"].transform("max")]
        found = found.drop_duplicates(side, keep=False)
    if INDICATION not in set(found["role"]):
        raise UserError(
            f"{file} has an indication vector for none of the codes. Its first key is {vectors.index[0]!r}."
        )
    roles = [(role, rows) for role, rows in found.groupby("role") if role in (INDICATION, NEW_DRUG)]
    tables = [vector_rows(role, rows["code_id"].to_numpy(), vectors.to_numpy()[rows["row"]]) for role, rows in roles]
    return pd.concat(tables).merge(local, on="code_id")


def _refuse_too_many(numbers: int, file: File) -> None:
    if numbers > MOST_NUMBERS:
        raise UserError(f"{file.location} has more than {MOST_NUMBERS:,} numbers. Leave out codes that the data lack.")


def _vector(values: list[str], size: int, where: str) -> np.ndarray:
    try:
        vector = np.array(values, float)
    except ValueError:
        vector = np.zeros(0)
    if len(vector) != size or not 0 < np.linalg.norm(vector) < np.inf:
        raise UserError(f"{where}: expected a key without spaces, then {size or 'its'} finite numbers, not all zero.")
    return vector


def _encode(text: str) -> str:
    return re.sub(r"[\s|%]", lambda found: quote(found[0]), text)
