"""Small timelines written by hand or drawn by Hypothesis, and the plain-Python rules to check kernels against."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from hypothesis import strategies as st

from rxcohort.embedding.history import Margins

KINDS = ["drug", "drug", "drug", "diagnosis", "diagnosis", "diagnosis", "procedure", "procedure"]
DRUG_A, DRUG_B, DRUG_C, COUGH, FEVER, RASH, SCAN, SWAB = range(8)


class Person(NamedTuple):
    events: list  # (day, code)
    spells: tuple = ((0, 5000),)
    birth_year: int = 1950
    sex: str = "F"


def codes_table(people=(400, 900, 150, 100, 400, 2500, 300, 7)):
    names = ["drug_a", "drug_b", "drug_c", "cough", "fever", "rash", "scan", "swab"]
    return pd.DataFrame(
        {"code_id": range(8), "kind": KINDS, "system": "local", "code": names, "name": names, "people": people}
    )


# Days cluster, so that same-day events and the edges of periods and of the washout all occur.
days = st.one_of(st.integers(0, 3000), st.sampled_from([364, 365, 400, 460, 461, 462, 522, 900]))
persons = st.builds(
    Person,
    st.lists(st.tuples(days, st.integers(0, 7)), max_size=25),
    st.sampled_from([((0, 5000),), ((0, 380), (470, 5000)), ((35, 700),), ()]),
    st.sampled_from([1930, 1960, 1970]),
    st.sampled_from("FMU"),
)
populations = st.lists(persons, max_size=6)


def to_batch(people, hashes=None):
    events = [sorted(set(person.events)) for person in people]
    lists = {
        "days": [[day for day, _ in each] for each in events],
        "codes": [[code for _, code in each] for each in events],
        "spell_starts": [[first for first, _ in person.spells] for person in people],
        "spell_ends": [[last for _, last in person.spells] for person in people],
    }
    return pa.RecordBatch.from_pydict(
        {name: pa.array(values, pa.list_(pa.int32())) for name, values in lists.items()}
        | {
            "birth_year": pa.array([person.birth_year for person in people], pa.int32()),
            "sex": pa.array([person.sex for person in people], pa.string()),
            "hash": pa.array(np.arange(len(people)) if hashes is None else hashes, pa.int64()),
        }
    )


def starts(person):
    """(day, drug, history) of each start."""
    events = set(person.events)
    for drug in {code for _, code in events if KINDS[code] == "drug"}:
        day = min(when for when, code in events if code == drug)
        if any(first + 365 <= day <= last for first, last in person.spells):
            yield day, drug, [(when, code) for when, code in events if when < day + (KINDS[code] == "diagnosis")]


def cells(rows):
    """{(part, code, label): count}"""
    found = Counter()
    for row in (row for batch in rows for row in batch.to_pylist()):
        assert row["labels"] == sorted(set(row["labels"]))
        found.update(
            {(row["part"], row["code_id"], label): n for label, n in zip(row["labels"], row["counts"], strict=True)}
        )
    return found


def margins_of(rows, codes):
    return Margins.of(
        as_batch(pd.DataFrame([row for batch in rows for row in batch.to_pylist()], columns=[*_COUNTS])), codes
    )


def as_batch(rows):
    return pa.RecordBatch.from_pandas(rows, pa.schema(_COUNTS), preserve_index=False)


_COUNTS = {"part": pa.int32(), "code_id": pa.int32(), "labels": pa.list_(pa.int32()), "counts": pa.list_(pa.int64())}
