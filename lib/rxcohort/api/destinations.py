"""Keeps exports and reports out of any place that a project reads, or that its platform makes unsafe."""

from collections.abc import Sequence

from rxcohort.catalog_names import is_catalog_schema
from rxcohort.claims.intake.source import Source
from rxcohort.errors import SparkUnavailable, UserError
from rxcohort.locations import names_below
from rxcohort.platforms import require_safe_output
from rxcohort.report.folder import EXACT_PAGE, PAGE
from rxcohort.session import LazySession
from rxcohort.settings import Settings
from rxcohort.warehouse import is_table_name


def check_export(settings: Settings, spark: LazySession, folder: str, files: Sequence[str]) -> None:
    """Refuse an export into one of the warehouse's tables, or of `files` that the source would take for data."""
    below = None if is_catalog_schema(settings.warehouse) else names_below(settings.warehouse, folder)
    if below and is_table_name(below[0]):
        raise UserError(f"{folder} is a table of the warehouse. Export to another folder.")
    if _would_be_read(settings, spark, folder, files):
        raise UserError(f"{folder} is a folder that the source reads. Export to another folder.")
    require_safe_output(spark, folder, has_people=True)


def check_report(settings: Settings, spark: LazySession) -> None:
    """Refuse a report whose files the next run would take for data."""
    if _would_be_read(settings, spark, settings.report, [PAGE, "report_quality.csv"]):
        raise UserError(f"report: {settings.report} is a folder that the source reads. Give another folder.")
    require_safe_output(spark, settings.report, has_people=False)


def check_exact_report(settings: Settings, spark: LazySession, folder: str) -> None:
    """Refuse an exact edition in the folder that is shared, or where patient-level files may not be."""
    if names_below(settings.report, folder) is not None:
        raise UserError(f"{folder} is in the report's folder, which is for sharing. Give the exact edition another.")
    check_export(settings, spark, folder, [EXACT_PAGE, "exact_quality.csv"])


def _would_be_read(settings: Settings, spark: LazySession, folder: str, files: Sequence[str]) -> bool:
    if any(names_below(table, folder) is not None for table in settings.own_tables()):
        return True
    try:
        source = Source(spark, settings.source)
        return any(source.would_read(f"{folder}/{name}") for name in files)
    except SparkUnavailable:
        raise
    except UserError:  # What is published can be exported and reported when the source has gone.
        return False
