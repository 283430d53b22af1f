"""Times the look-ups on a warehouse with 30,000 embedded codes and 70,000 rarer ones.

    python -m benchmarks.lookups

The tables are random, since only their sizes bear on the time.
"""

import logging
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

import rxcohort
from rxcohort.embedding.indications import LEADING
from rxcohort.embedding.vectors import vector_rows
from rxcohort.session import LazySession
from rxcohort.tables.claims import CODES
from rxcohort.tables.embedding import EMBEDDINGS, INDICATION, NEW_DRUG
from rxcohort.tables.evaluation import INDICATIONS
from rxcohort.tables.table import Table
from rxcohort.tables.warehouse import MANIFEST
from rxcohort.warehouse import FORMAT_VERSION, Entry
from rxcohort.warehouse.local_folder import LocalFolder

ALL_CODES, EMBEDDED, DRUGS, SIZE = 100_000, 30_000, 3_000, 50


def random_tables() -> dict[Table, pd.DataFrame]:
    generator = np.random.default_rng(0)
    words = ["".join(letters) for letters in generator.choice([*"aeioulmnprstcd"], (20_000, 9))]
    ids = np.arange(ALL_CODES)
    names = [" ".join(words[n] for n in row) for row in generator.integers(DRUGS, len(words), (ALL_CODES, 4))]
    codes = pd.DataFrame(
        {
            "code_id": ids,
            "kind": np.where(ids < DRUGS, "drug", np.where(ids % 2, "diagnosis", "procedure")),
            "system": "local",
            "code": [f"{number:05}" for number in ids],
            "name": ["bupropion hydrochloride", *words[1:DRUGS], *names[DRUGS:]],
            "people": np.where(ids < EMBEDDED, 1_000, 50),
        }
    ).assign(first_day=0, last_day=0, group=None, classes=None, translations=None)
    roles = (INDICATION, EMBEDDED), (NEW_DRUG, DRUGS)
    vectors = pd.concat([vector_rows(role, ids[:rows], generator.normal(size=(rows, SIZE))) for role, rows in roles])
    drugs = codes[:DRUGS][["code_id", "code", "name"]].set_axis(["drug_id", "drug", "drug_name"], axis=1)
    reasons = codes[DRUGS + 1 :: 2][:LEADING].assign(rank=np.arange(LEADING) + 1)
    indications = drugs.merge(reasons, how="cross").assign(score=1.0, similarity=0.5, observed=100, expected=9.0)
    return {CODES: codes, EMBEDDINGS: vectors.merge(codes), INDICATIONS: indications}


def write_warehouse(folder: Path) -> Path:
    store, entries = LocalFolder(LazySession(), str(folder / "warehouse")), []
    for (table, rows), step in zip(random_tables().items(), ["ingest", "train", "indications"], strict=True):
        store.put(table.name, rows, table)
        entries.append(Entry(table.name, "", table.name, step, ""))
    store.put(MANIFEST.name, pd.DataFrame(entries).assign(format_version=FORMAT_VERSION), MANIFEST)
    (folder / "conf.yaml").write_text("warehouse: warehouse\nsource: {path: data}\n")
    return folder / "conf.yaml"


def seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    with suppress(rxcohort.UserError):  # The answer to a mistyped name.
        call()
    return time.perf_counter() - began


def main() -> None:
    logging.disable(logging.WARNING)  # No run published these tables.
    with tempfile.TemporaryDirectory() as folder:
        conf = write_warehouse(Path(folder))
        project = rxcohort.open(conf)
        print("| look-up | first call, s | slowest of the next five, s |\n|---|---:|---:|")
        for method, text in [
            ("similar", "bupropion"),
            ("similar", "03001"),
            ("similar", "031*"),
            ("indications", "bupropion"),
            ("comparators", "bupropion"),
            ("codes", "bupro"),
            ("comparators", "buproprion"),
            ("similar", "buproprion"),
        ]:
            first, *later = (seconds(lambda: getattr(project, method)(text)) for _ in range(6))  # noqa: B023
            print(f'| `{method}("{text}")` | {first:.2f} | {max(later):.2f} |')


if __name__ == "__main__":
    main()
