"""Time the map of codes against umap-learn, and a page of 30,000 codes and ten studies.

    python -m benchmarks.report map out/demo/conf.yaml     # the demo's 3,000 codes
    python -m benchmarks.report page out/demo/conf.yaml    # needs Chromium on the PATH

For `page`, the demo's tables are multiplied: its codes and covariates ten times over, with long names and scattered
vectors, and its study ten times.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.manifold import trustworthiness

import rxcohort
from rxcohort.report import Results
from rxcohort.report.folder import Folder
from rxcohort.stages.report import publish
from rxcohort.stats.umap import umap
from rxcohort.tables.arrow import matrix
from rxcohort.tables.claims import CODES
from rxcohort.tables.embedding import EMBEDDINGS
from rxcohort.tables.table import Table

COPIES = 10
LONG_NAME = ", with other specified manifestations, not stated as uncontrolled, type "


@contextmanager
def timed(title: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    print(f"{title}: {time.perf_counter() - began:.2f} s")


def compare_maps(results: Results) -> None:
    vectors = matrix(results.read(EMBEDDINGS).query("role == 'indication'"))

    def peer() -> np.ndarray:
        from umap import UMAP

        return UMAP(metric="cosine", random_state=0).fit_transform(vectors)

    for name, draw in {"rxcohort": lambda: umap(vectors, 0), "umap-learn": peer}.items():
        for call in "first", "second":
            with timed(f"{name}, {call} call"):
                places = draw()
        print(f"{name}, trustworthiness: {trustworthiness(vectors, places, n_neighbors=15, metric='cosine'):.3f}")


def multiplied(results: Results) -> Results:
    def copies(rows: pd.DataFrame) -> pd.DataFrame:
        return pd.concat(
            rows.assign(
                code_id=rows["code_id"] + n * len(results.read(CODES)),
                code=rows["code"] + f".{n}" * bool(n),
                name=rows["name"] + f"{LONG_NAME}{n}",
            )
            for n in range(COPIES)
        ).reset_index(drop=True)

    def read_study(read: Callable[[Table], pd.DataFrame], table: Table) -> pd.DataFrame:
        rows = read(table)
        if table.name != "balance":
            return rows
        renamed = (rows.assign(covariate=rows["covariate"].str.replace(", ", f"{n or ''}, ")) for n in range(COPIES))
        return pd.concat(renamed).drop_duplicates(["method", "covariate"], ignore_index=True)

    embeddings = copies(results.read(EMBEDDINGS).query("role == 'indication'"))
    vectors = matrix(embeddings) + np.random.default_rng(0).normal(0, 0.07, matrix(embeddings).shape)
    with timed(f"map of {len(vectors):,} codes"):
        x, y = umap(vectors, 0).T
    tables = {"codes": copies(results.read(CODES)), "embeddings": embeddings.assign(vector=list(vectors))}
    tables["code_map"] = embeddings[["code_id"]].assign(x=x, y=y)
    readers = {**results.readers, **{(name, ""): lambda _, rows=rows: rows.copy() for name, rows in tables.items()}}
    (name, study), studies = next(iter(results.settings.studies.items())), {}
    for n in range(COPIES):
        studies[f"study {n}"] = study
        readers |= {
            (t, f"study {n}"): partial(read_study, read)
            for (t, scope), read in results.readers.items()
            if scope == name
        }
    return Results(results.settings.model_copy(update={"studies": studies}), readers)


def large_page(results: Results, folder: Path) -> None:
    from playwright.sync_api import sync_playwright

    large = multiplied(results)
    with timed("page and CSV files"):
        publish(large, Folder(str(folder)), "", "")
    print(f"report.html: {(folder / 'report.html').stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        with timed("opening it"):
            page.goto((folder / "report.html").as_uri())
        page.locator("canvas").scroll_into_view_if_needed()
        for text in "t", "depression":
            with timed(f"searching for {text!r}"):
                page.get_by_role("searchbox").fill(text)
                page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
            print(page.locator(".map output").inner_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["map", "page"])
    parser.add_argument("conf", help="settings that have been run")
    arguments = parser.parse_args()
    demo = rxcohort.open(arguments.conf)._results()
    if arguments.what == "map":
        compare_maps(demo)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            large_page(demo, Path(scratch))
