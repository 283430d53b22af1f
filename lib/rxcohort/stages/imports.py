"""Reads what `atlas` and `table` definitions need into a step's workspace."""

import pandas as pd
from pyspark.sql import DataFrame

from rxcohort.claims.blobs import map_lists
from rxcohort.claims.intake.files.reading import explained_file_errors
from rxcohort.claims.intake.source import Source
from rxcohort.claims.timelines import UNSCANNED
from rxcohort.cohorts.batches import bounded
from rxcohort.definitions.bindings import Bindings, imported_columns
from rxcohort.definitions.concept_sets import VOCABULARY, resolve_concept_sets
from rxcohort.definitions.gathering import gather
from rxcohort.definitions.importing import describe_losses, import_rows, with_imported
from rxcohort.definitions.source_tables import SourceTables
from rxcohort.errors import UserError
from rxcohort.session import LazySession
from rxcohort.settings.definitions import form
from rxcohort.settings.definitions.omop import is_omop
from rxcohort.settings.source import SourceSettings
from rxcohort.stages.fingerprint import digest
from rxcohort.stages.ingest import covered_timelines
from rxcohort.stages.step import Workspace
from rxcohort.tables.claims import TIMELINES
from rxcohort.tables.definitions import CONCEPT_SETS, IMPORT_QUALITY, IMPORTED_ROWS
from rxcohort.tables.refresh import INTAKE

IMPORTS = CONCEPT_SETS, IMPORTED_ROWS, IMPORT_QUALITY


def has_imports(forms: tuple) -> bool:
    return bool(form.nodes(forms, form.Rows))


def import_needs(forms: tuple) -> list:
    """All that `write_imports` depends on in some definitions, in a form for a fingerprint."""
    tables = [rows for rows in form.nodes(forms, form.Rows) if is_omop(rows.table)]  # The user's are in the version.
    names = [[r.table, *(s is not None and form.name_of(s) for s in (r.concepts, r.source_concepts))] for r in tables]
    return [sorted(map(str, names)), [pair for pair in imported_columns(forms).items() if is_omop(pair[0])]]


def imports_version(forms: tuple, source: SourceSettings, spark: LazySession) -> list[str]:
    """Changes whenever a table that `write_imports` reads does."""
    names, tables = [*imported_columns(forms)], SourceTables(spark, source)
    names += VOCABULARY * any(map(is_omop, names))
    return [f"{name} {part.version(spark)}" for name in names for part in tables.parts(name)]


@explained_file_errors()
def write_imports(forms: tuple, source: SourceSettings, space: Workspace) -> list[str]:
    """Write the `IMPORTS`, and return sentences on what is missing from them."""
    imported = tuple(form.nodes(forms, form.Imported))
    if any(map(is_omop, imported_columns(imported))):
        _refuse_newer_source(source, space)
    tables = SourceTables(space.spark, source)
    concept_sets = resolve_concept_sets(form.nodes(imported, frozenset), tables)
    space.write(CONCEPT_SETS, concept_sets)
    rows = import_rows(imported, Bindings.of(imported, None, concept_sets), tables, space.read(TIMELINES))
    schema = IMPORTED_ROWS.schema(dict(rows.dtypes)["person_id"])
    space.write(IMPORTED_ROWS, map_lists(rows, lambda batches: gather(bounded(batches)), schema))
    space.write(IMPORT_QUALITY, as_quality(tables.rows_read))
    return [*dict.fromkeys(tables.cautions), *describe_losses(space.read(IMPORTED_ROWS), source.max_unreadable)]


def as_quality(rows_read: dict[str, int]) -> pd.DataFrame:
    """The number of rows of each table, in the form of `quality`."""
    return pd.DataFrame(rows_read.items(), columns=["source", "rows"]).assign(check="read")


def timelines_for(forms: tuple, space: Workspace) -> DataFrame:
    """The covered timelines, with the details and the imported rows that some definitions need."""
    timelines = covered_timelines(space).drop(*unused_columns(forms))
    return with_imported(timelines, space.read(IMPORTED_ROWS)) if has_imports(forms) else timelines


def unused_columns(forms: tuple) -> set[str]:
    """The columns of `timelines` that a scan for some definitions does not read."""
    return {*UNSCANNED} - ({"details"} if form.needs_details(forms) else set())


def _refuse_newer_source(source: SourceSettings, space: Workspace) -> None:
    if digest(Source(space.spark, source).inventory.lines) != space.collect(INTAKE)["source_version"].item():
        raise UserError("The source has changed since it was ingested, and an ATLAS cohort reads it. Refresh first.")
