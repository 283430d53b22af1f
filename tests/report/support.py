"""Results made by hand, and from other results."""

from pathlib import Path

import pandas as pd

from rxcohort.report import Results
from rxcohort.settings import parse_settings
from rxcohort.study.pipeline import STEPS
from rxcohort.tables.effects import ESTIMATES
from rxcohort.tables.study import ARMS


def made_up(tables, **settings):
    """`tables` are by (name, scope)."""
    settings = parse_settings({"warehouse": "warehouse", "source": {"path": "data"}, **settings}, Path())
    return Results(settings, {key: lambda _, rows=rows: rows.copy() for key, rows in tables.items()})


def in_memory(run):
    """The results of an `InMemoryStudy`, as the study `study`. Its tallies are made up."""
    run.table(ESTIMATES)
    tables = [table for step in STEPS for table in step.writes if run._store.has(table)]
    bins = {"figure": "preference", "label": "", "arm": ARMS, "x": 50, "y": 0, "people": 500}
    made = made_up({("tallies", "study"): pd.DataFrame(bins)})
    settings = made.settings.model_copy(update={"studies": {"study": run.study.settings}})
    return Results(settings, {**made.readers, **{(table.name, "study"): run.table for table in tables}})


def altered(results, change=lambda name, rows: rows, **study):
    """With `change` applied to every table that is read, and other settings for every study."""
    studies = {name: settings.model_copy(update=study) for name, settings in results.settings.studies.items()}
    readers = {key: lambda table, read=read: change(table.name, read(table)) for key, read in results.readers.items()}
    return Results(results.settings.model_copy(update={"studies": studies}), readers)
