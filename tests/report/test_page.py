"""The page of the shared simulated warehouse, and of its tables altered."""

import datetime
import re
import shutil
import stat
from dataclasses import replace
from inspect import getmembers, isfunction
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml

import rxcohort
from rxcohort import figures
from rxcohort.cli import main
from rxcohort.report.answers import answer_of
from rxcohort.report.folder import Folder
from rxcohort.report.protocol import protocol
from rxcohort.report.shown.findings import Findings
from rxcohort.settings import parse_settings
from rxcohort.tables.effects import ESTIMATES
from tests.report.support import altered, written

#: The simulated study has none of these. test_truth.py draws them.
FURTHER = ("strata_and_variants", "risks", "self_controlled", "surveillance")
FIGURES = [
    make
    for name, make in getmembers(figures, isfunction)
    if make.__module__ == figures.__name__ and name[0] != "_" and name not in FURTHER
]
SCRIPT, FORMULA, MARKUP = "<script>alert(1)</script>", "=1+1", r"_$\frac{$ <b>&amp;"


def primary_of(results):
    return results.read(ESTIMATES, "bupropion").query("is_primary and outcome == 'seizure'").iloc[0]


def study_alone(results):
    return replace(results, readers={key: read for key, read in results.readers.items() if key[1] == "bupropion"})


def with_verdict(verdict):
    return lambda name, rows: (
        rows.assign(verdict=verdict) if name in ("estimates", "diagnostics", "scan", "looks") else rows
    )


def test_the_page_opens_with_the_answer_asks_for_nothing(simulated, results, visit):
    page = visit(simulated / "report/report.html")
    first, primary = page.locator("section").first.inner_text(), primary_of(results)
    assert "hazard of seizure differ between new users of bupropion and of escitalopram" in first
    assert f"was {primary.calibrated_hazard_ratio:.2f} times" in first
    assert page.locator("figure").count() == len(FIGURES)
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    assert "These data are simulated" in page.inner_text("header")
    assert "escitalopram (study bupropion)" in page.inner_text("#embeddings")


def test_the_saved_tables_hold_no_small_count_and_the_tallies_count_the_right_people(simulated, results):
    tables = {path.stem: pd.read_csv(path) for path in (simulated / "report").glob("*.csv")}
    assert {"report_attrition", "report_estimates", "report_table_one", "report_scan", "report_subgroups"} < set(tables)
    for rows in tables.values():
        counts = rows.filter(regex="people$|events$|dropped$|^rows$")
        assert not ((counts > 0) & (counts < 11)).any(axis=None)
        assert not rows.filter(regex="_id$").columns.size

    project, primary = rxcohort.open(simulated / "conf.yaml"), primary_of(results)
    tallies, scores = (project.table(name).toPandas() for name in ("tallies", "scores"))
    assert tallies.query("figure == 'everybody'")["people"].tolist() == [12_000] * 2
    exits = tallies.query("figure == 'exits' and arm == 'target'")
    assert (exits["people"].sum(), exits["people"] @ exits["x"]) == (primary.target_people, primary.target_days)
    odds = scores["propensity"] / (1 - scores["propensity"]) * (~scores["treated"]).sum() / scores["treated"].sum()
    expected = np.histogram((odds / (1 + odds))[scores["treated"]], 100, (0, 1))[0]
    bars = tallies.query("figure == 'preference' and arm == 'target'")
    assert np.bincount(bars["x"], bars["people"], 100).tolist() == expected.tolist()


def test_names_stay_text(results, tmp_path, visit):
    names = {"bupropion": SCRIPT, "escitalopram": MARKUP, "seizure": FORMULA, "major_depression": f"</script>{SCRIPT}"}

    def rename(_, rows):
        text = rows.select_dtypes(object).columns.drop(["vector", "classes", "translations"], errors="ignore")
        for column in text:
            for old, new in names.items():
                rows[column] = rows[column].map(
                    lambda v, old=old, new=new: v.replace(old, new) if isinstance(v, str) else v
                )
        return rows

    outcomes = {FORMULA: results.settings.studies["bupropion"].outcomes["seizure"]}
    path, tables = written(altered(results, rename, outcomes=outcomes, unblind=True), tmp_path)
    page = visit(path)
    assert f"hazard of {FORMULA} differ between new users of {SCRIPT} and of {MARKUP}" in page.inner_text("#answers")
    assert {SCRIPT, MARKUP} <= set(page.locator("th").all_text_contents()) and MARKUP in page.locator(
        "svg text"
    ).all_text_contents()
    page.get_by_role("searchbox").fill("</script><script>")
    assert page.locator(".map .found").inner_text() == names["major_depression"]
    assert page.locator("script").count() == 3 and not page.locator("b").count()
    assert set(tables["estimates"]["outcome"]) == {f"'{FORMULA}"}
    assert not any(rows.astype(str).stack().str.startswith("=").any() for rows in tables.values())


@pytest.mark.parametrize("is_exact", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_withheld_estimate_changes_nothing_that_is_written(results, tmp_path, is_exact):
    results = replace(results, is_exact=is_exact)

    def swap_arms(name, rows):
        """Another result of the same design: the events change arms."""
        rows = with_verdict("fail")(name, rows)
        if name in ("estimates", "scan", "looks"):
            swapped = rows.assign(target_events=rows["comparator_events"], comparator_events=rows["target_events"])
            swapped[swapped.filter(regex="ratio|ci_|_rate|^rate|_days|^q$|p$").select_dtypes(float).columns] *= 1.7
            return swapped.mask(rows.get("negative_control", rows["outcome"] == ""), rows, axis=0)
        if name == "censoring":
            return rows.assign(people=99)
        return rows.assign(survival=0.5, events=99) if name == "survival" else rows

    one, tables = written(altered(study_alone(results), with_verdict("fail")), tmp_path / "one")
    other, other_tables = written(altered(study_alone(results), swap_arms), tmp_path / "other")
    assert re.sub(r"\d\d:\d\d", "", one.read_text()) == re.sub(r"\d\d:\d\d", "", other.read_text())
    assert all(rows.equals(other_tables[name]) for name, rows in tables.items())
    assert "Equipoise fails" in one.read_text() and "Try another comparator" in one.read_text()

    unblinded = answer_of(Findings(altered(results, with_verdict("fail"), unblind=True)), "bupropion")
    assert (
        f"{primary_of(results).calibrated_hazard_ratio:.2f}" in unblinded.text and "Do not rely on it" in unblinded.html
    )


def test_each_figure_is_a_function_that_displays_and_saves(results, tmp_path, visit):
    project = SimpleNamespace(_results=lambda: results)
    made = {make.__name__: make(project) for make in FIGURES}
    assert all(isinstance(figure.data, pd.DataFrame) for figure in made.values())
    assert made["forest"].save(tmp_path / "new/forest.PNG").read_bytes().startswith(b"\x89PNG")
    assert made["attrition"].save(tmp_path / "attrition.pdf").read_bytes().startswith(b"%PDF")
    (tmp_path / "cells.html").write_text(
        "<meta charset=utf-8>" + made["forest"]._repr_html_() + made["code_map"]._repr_html_()
    )
    frame = visit(tmp_path / "cells.html").frame_locator("iframe")
    frame.get_by_role("searchbox").fill("bupropion")
    assert frame.locator("output").inner_text() == "1 found"

    for call, message in [
        (lambda: figures.forest(project, "buproprion"), "Did you mean bupropion"),
        (lambda: figures.forest(project, outcome="fits"), "no outcome 'fits'"),
        (lambda: figures.scan(SimpleNamespace(_results=lambda: altered(results, scan=False))), "scan: true"),
        (lambda: made["forest"].save(tmp_path / "forest.doc"), "must end in"),
    ]:
        with pytest.raises(rxcohort.UserError, match=message):
            call()


def test_a_failed_study_shows_no_earlier_result_and_each_report_is_kept(simulated, results, tmp_path):
    for name in "warehouse", "report":
        shutil.copytree(simulated / name, tmp_path / name)
    settings = yaml.safe_load((simulated / "conf.yaml").read_text())
    settings |= {"warehouse": tmp_path / "warehouse", "report": tmp_path / "report"}
    page, first = tmp_path / "report/report.html", (simulated / "report/report.html").read_text()
    assert rxcohort.Project(parse_settings(settings, simulated)).report() == str(page)
    assert [path.read_text() for path in tmp_path.glob("report/*/report.html")] == [first]

    settings["studies"]["bupropion"]["min_age"] = 200
    with pytest.raises(rxcohort.UserError, match="An arm is empty"):
        rxcohort.Project(parse_settings(settings, simulated)).run()
    assert "The study bupropion has no current result" in page.read_text() and "Map of codes" in page.read_text()
    assert "Table 1" not in page.read_text() and not (tmp_path / "report/report_estimates.csv").exists()
    assert {path.read_text() for path in tmp_path.glob("report/*/report.html")} == {first, page.read_text()}


@pytest.mark.slow
def test_the_exact_edition_is_made_on_request_and_never_in_the_shared_folder(simulated, results, tmp_path):
    shared = {path: path.read_bytes() for path in (simulated / "report").rglob("*.*") if path.is_file()}
    main(["report", str(simulated / "conf.yaml"), "--exact", str(tmp_path)])
    saved = pd.read_csv(tmp_path / "exact_estimates.csv").query("is_primary")
    assert saved["target_people"].item() == primary_of(results).target_people
    assert stat.S_IMODE((tmp_path / "exact.html").stat().st_mode) == 0o600
    (tmp_path / "link").symlink_to(simulated / "report")
    for folder in simulated / "report", simulated / "report/exact", tmp_path / "link/new":
        with pytest.raises(rxcohort.UserError, match="is for sharing"):
            rxcohort.open(simulated / "conf.yaml").exact_report(folder)
    assert shared == {path: path.read_bytes() for path in (simulated / "report").rglob("*.*") if path.is_file()}


def test_the_two_editions_never_share_a_folder(tmp_path):
    shared, exact, now = Folder(str(tmp_path / "shared")), Folder(str(tmp_path / "exact")), datetime.datetime.now()
    shared.write("page", {}, now)
    exact.write_exact("page", {})
    with pytest.raises(rxcohort.UserError, match="holds a report for sharing"):
        shared.write_exact("page", {})
    with pytest.raises(rxcohort.UserError, match="holds an exact edition"):
        exact.write("page", {}, now)


def test_the_settings_on_the_page_repeat_the_study(tmp_path):
    (tmp_path / "drugs.txt").write_text("celecoxib\nrofecoxib\n")
    study = {"target": {"file": "drugs.txt"}, "comparator": {"codes": "naproxen", "daily_mg": {"min": 500}}}
    study |= {
        "outcomes": {"bleed": {"definition": "bleed"}},
        "require": {"well": {"not": {"codes": "C*", "window": [-365, -1]}}},
    }
    study |= {"first_index_date": "2015-10-01", "max_age": 80, "variants": {"all": {"max_age": None}}}
    study |= {"surveillance": {"events": 100}, "claims_lag_days": 0, "effects_by": "reasons"}
    definitions = {"ulcer": ["K25*"], "unused": ["I21*"], "bleed": {"codes": "K92*", "with": {"definition": "ulcer"}}}
    place = {"warehouse": "warehouse", "source": {"path": "secret"}}
    others = {
        "seed": 7,
        "embedding": {"min_people": 9},
        "subgroups": {"reasons": {"drugs": ["celecoxib", "rofecoxib", "naproxen"]}},
    }
    settings = parse_settings(place | others | {"definitions": definitions, "studies": {"s": study}}, tmp_path)
    text = protocol(settings, "s")
    again = parse_settings(place | yaml.safe_load(text), tmp_path / "elsewhere")
    assert all(getattr(again, name) == getattr(settings, name) for name in ("studies", *others))
    assert "secret" not in text and "unused" not in text


def test_a_write_that_fails_leaves_the_earlier_page(tmp_path):
    folder, now = Folder(str(tmp_path)), datetime.datetime.now()
    folder.write("first", {}, now)
    (tmp_path / "report_quality.csv").mkdir()
    with pytest.raises(rxcohort.UserError, match="has report_quality"):
        folder.write("second", {"report_quality.csv": b"rows"}, now)
    assert (tmp_path / "report.html").read_text() == "first"
