"""Results made by hand, and from other results."""

from pathlib import Path

from rxcohort.report import Results
from rxcohort.settings import parse_settings


def made_up(tables, **settings):
    """`tables` are by (name, scope)."""
    settings = parse_settings({"warehouse": "warehouse", "source": {"path": "data"}, **settings}, Path())
    return Results(settings, {key: lambda _, rows=rows: rows.copy() for key, rows in tables.items()})


def altered(results, change=lambda name, rows: rows, **study):
    """With `change` applied to every table that is read, and other settings for every study."""
    studies = {name: settings.model_copy(update=study) for name, settings in results.settings.studies.items()}
    readers = {key: lambda table, read=read: change(table.name, read(table)) for key, read in results.readers.items()}
    return Results(results.settings.model_copy(update={"studies": studies}), readers)
