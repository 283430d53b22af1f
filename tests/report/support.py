"""Results made by hand, and from other results."""

from dataclasses import replace
from datetime import date
from pathlib import Path

import pandas as pd

from rxcohort.report import Results
from rxcohort.report.folder import Folder
from rxcohort.settings import parse_settings
from rxcohort.settings.surveillance import SurveillancePlan
from rxcohort.stages.report import publish
from rxcohort.stages.report_tallies import cohort_tallies, stacked
from rxcohort.study.pipeline import STEPS
from rxcohort.tables.effects import ESTIMATES


def made_up(tables, **settings):
    """`tables` are by (name, scope)."""
    settings = parse_settings({"warehouse": "warehouse", "source": {"path": "data"}, **settings}, Path())
    return Results(settings, {key: lambda _, rows=rows: rows.copy() for key, rows in tables.items()})


def in_memory(**runs):
    """The results of some `InMemoryStudy`s, by their names, in data of 10,000 people."""
    readers = {}
    for name, run in runs.items():
        run.table(ESTIMATES)
        everybody = pd.DataFrame({"treated": [False, True], "x": 0, "people": 10_000})
        tallies = stacked(cohort_tallies(run._store, run.study.settings) | {"everybody": everybody})
        readers |= {(table.name, name): run.table for step in STEPS for table in step.writes if run._store.has(table)}
        readers["tallies", name] = lambda _, rows=tallies: rows.copy()
    studies = {name: run.study.settings for name, run in runs.items()}
    return Results(made_up({}).settings.model_copy(update={"studies": studies}), readers)


def with_tables(results, scope="study", **tables):
    readers = {(name, scope): lambda _, rows=rows: rows.copy() for name, rows in tables.items()}
    return replace(results, readers={**results.readers, **readers})


def changed(results, **columns_by_table):
    return altered(results, lambda name, rows: rows.assign(**columns_by_table.get(name, {})))


def written(results, folder):
    """The page's file, and the tables beside it by name."""
    publish(results, Folder(str(folder)), "digest", "4")
    return next(folder.glob("*.html")), {
        path.stem.partition("_")[2]: pd.read_csv(path) for path in folder.glob("*.csv")
    }


def refreshed(results, statuses=None, **columns):
    """The study `study` at its third delivery, with a sequential test of `bleed` if its looks have `statuses`."""
    days = [date(2020, month, 28) for month in (3, 6, 9)]
    rows = results.read(ESTIMATES, "study")
    looks = [rows.assign(look=n, data_through=day, source_version=str(n)) for n, day in enumerate(days, 1)]
    results = with_tables(results, looks=pd.concat(looks, ignore_index=True))
    if not statuses:
        return results
    test = {"series": "1", "outcome": "bleed", "look": [1, 2, 3], "data_through": days, "status": statuses}
    test |= {"events": [9, 64, 131], "target_events": [6, 35, 84], "llr": [0.51, 1.234, 5.678], "alpha": 0.05}
    test |= {"effective_events": [8, 55, 112]}
    test |= {"critical_value": [None, 2.9, 2.7], "planned_events": 400, "calibrated": True, "verdict": "pass"}
    rows = pd.DataFrame(test | columns).assign(signal=lambda rows: rows["status"] == "signal")
    series = pd.DataFrame({"series": ["1"], "is_current": True})
    results = with_tables(results, surveillance=rows, surveillance_series=series)
    return altered(results, surveillance=SurveillancePlan(events={"bleed": 400}))


def altered(results, change=lambda name, rows: rows, **study):
    """With `change` applied to every table that is read, and other settings for every study."""
    studies = {name: settings.model_copy(update=study) for name, settings in results.settings.studies.items()}
    readers = {key: lambda table, read=read: change(table.name, read(table)) for key, read in results.readers.items()}
    return replace(results, settings=results.settings.model_copy(update={"studies": studies}), readers=readers)
