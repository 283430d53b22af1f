"""The report stage: the costly figures' tables, and then the page."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from rxcohort.export import defuse_formulas
from rxcohort.report import Results
from rxcohort.report.folder import EXACT_PAGE, PAGE, Folder
from rxcohort.settings import Settings
from rxcohort.stages.code_version import code_version
from rxcohort.stages.fingerprint import Fingerprint, digest, outdated_steps
from rxcohort.stages.report_tallies import tallies
from rxcohort.stages.step import Step, Workspace
from rxcohort.stats.umap import umap
from rxcohort.tables.arrow import matrix
from rxcohort.tables.effects import LOOKS
from rxcohort.tables.embedding import EMBEDDINGS, INDICATION
from rxcohort.tables.report import CODE_MAP
from rxcohort.tables.table import Table
from rxcohort.warehouse import Entry, Warehouse

log = logging.getLogger(__name__)


def steps(settings: Settings) -> list[Step]:
    seed = settings.seed
    return [
        Step("code_map", "report", partial(_code_map, seed), ("train",), seed, is_dispensable=True, needs_spark=False),
        *(
            Step(
                "tallies", "report", partial(tallies, name, study, seed), ("estimates",), scope=name, needs_spark=False
            )
            for name, study in settings.studies.items()
        ),
    ]


def _code_map(seed: int, space: Workspace) -> None:
    rows = space.collect(EMBEDDINGS).query(f"role == '{INDICATION}'")
    x, y = umap(matrix(rows), seed).T
    space.write(CODE_MAP, rows[["code_id"]].assign(x=x, y=y))


def current_results(warehouse: Warehouse, settings: Settings, plan: Sequence[Step]) -> Results:
    return _results(warehouse, settings, _current_entries(warehouse, plan))


def write_report(warehouse: Warehouse, settings: Settings, plan: Sequence[Step]) -> str | None:
    """Write the page and its tables unless they are up to date, and say where the page is.

    With nothing current to report, the page is left as it is and the answer is None.
    """
    if not (entries := _current_entries(warehouse, plan)):
        return None
    folder, made_from = Folder(settings.report), _made_from(settings, entries)
    if not folder.is_of(made_from):
        publish(_results(warehouse, settings, entries), folder, made_from, warehouse.session.version)
    log.info("Report: %s/%s", folder.location, PAGE)
    return f"{folder.location}/{PAGE}"


def write_exact_report(warehouse: Warehouse, settings: Settings, plan: Sequence[Step], location: str) -> str:
    """Write the edition that hides no count, and say where its page is."""
    entries, folder = _current_entries(warehouse, plan), Folder(location)
    results = replace(_results(warehouse, settings, entries), is_exact=True)
    publish(results, folder, _made_from(settings, entries), warehouse.session.version)
    log.info("Exact edition, not for sharing: %s/%s", folder.location, EXACT_PAGE)
    return f"{folder.location}/{EXACT_PAGE}"


def publish(results: Results, folder: Folder, made_from: str, spark_version: str) -> None:
    from rxcohort.report.page import page, tables  # matplotlib takes a second to import.
    from rxcohort.report.shown.findings import Findings

    findings, now, prefix = Findings(results), datetime.now(UTC), "exact" if results.is_exact else "report"
    files = {f"{prefix}_{name}.csv": None if rows is None else _as_csv(rows) for name, rows in tables(findings).items()}
    text = page(findings, made_from, now, spark_version)
    if results.is_exact:
        folder.write_exact(text, files)
    else:
        folder.write(text, files, now)


def _made_from(settings: Settings, entries: Sequence[Entry]) -> str:
    shown = settings.model_dump(exclude={"spark", "report", "warehouse"})
    return digest([sorted(entries), shown, code_version(write_report), version("rxcohort")])


def _current_entries(warehouse: Warehouse, plan: Sequence[Step]) -> list[Entry]:
    entries = warehouse.entries()
    current = {step.key for step in plan} - outdated_steps(plan, entries)
    return [entry for entry in entries if entry.key in current]


def _results(warehouse: Warehouse, settings: Settings, entries: Sequence[Entry]) -> Results:
    readers = {(e.table, e.scope): partial(_read, warehouse, e.generation) for e in entries}
    return Results(settings, readers, {e.scope for e in entries if Fingerprint.parse(e.fingerprint).carried})


def _read(warehouse: Warehouse, generation: str, table: Table) -> pd.DataFrame:
    rows = warehouse.collect(table, generation)
    if table is not LOOKS or rows.empty:
        return rows
    # A look at other arms was another study under the same name. Looks of format 2 do not name their arms.
    return rows[rows["arms"].isna() | (rows["arms"] == rows["arms"].iloc[-1])]


def _as_csv(rows: pd.DataFrame) -> bytes:
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(defuse_formulas(pa.Table.from_pandas(rows, preserve_index=False)), sink)
    return sink.getvalue().to_pybytes()
