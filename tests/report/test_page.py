"""The page of the shared simulated warehouse, and of its tables altered."""

import datetime
import re
import shutil
from dataclasses import replace
from inspect import getmembers, isfunction
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml

import rxcohort
from rxcohort import figures
from rxcohort.report.answers import answer_of
from rxcohort.report.folder import Folder
from rxcohort.report.shareable.findings import Findings
from rxcohort.settings import parse_settings
from rxcohort.stages.report import publish
from rxcohort.tables.effects import ESTIMATES
from tests.report.support import altered

#: The simulated study has no strata or variants. test_answers.py draws those.
FIGURES = [
    make
    for name, make in getmembers(figures, isfunction)
    if make.__module__ == figures.__name__ and name[0] != "_" and make is not figures.strata_and_variants
]
SCRIPT, FORMULA, MARKUP = "<script>alert(1)</script>", "=1+1", r"_$\frac{$ <b>&amp;"


def written(results, folder):
    """The page's file, and the tables beside it by name."""
    publish(results, Folder(str(folder)), "digest", "4")
    return folder / "report.html", {
        path.stem.removeprefix("report_"): pd.read_csv(path) for path in folder.glob("*.csv")
    }


def primary_of(results):
    return results.read(ESTIMATES, "bupropion").query("is_primary and outcome == 'seizure'").iloc[0]


def study_alone(results):
    return replace(results, readers={key: read for key, read in results.readers.items() if key[1] == "bupropion"})


def with_verdict(verdict):
    return lambda name, rows: (
        rows.assign(verdict=verdict) if name in ("estimates", "diagnostics", "scan", "looks") else rows
    )


def test_the_page_opens_with_the_answer_asks_for_nothing_and_can_be_searched(simulated, results, visit):
    page = visit(simulated / "report/report.html")
    first, primary = page.locator("section").first.inner_text(), primary_of(results)
    assert "hazard of seizure differ between new users of bupropion and of escitalopram" in first
    assert f"was {primary.calibrated_hazard_ratio:.2f} times" in first
    assert page.locator("figure").count() == len(FIGURES)
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280

    canvas = page.locator("canvas")
    before = canvas.screenshot()
    page.get_by_role("searchbox").fill("TOBACCO use")
    assert page.locator(".map output").inner_text() == "1 found"
    assert page.locator(".map .found").inner_text() == "tobacco_use_disorder"
    assert canvas.screenshot() != before
    place, box = Findings(results).codes.map.iloc[0], canvas.bounding_box()
    margin = box["width"] * 40 / 1800
    x, y = margin + place.x * (box["width"] - 2 * margin), margin + (1 - place.y) * (box["height"] - 2 * margin)
    canvas.hover(position={"x": x, "y": y})
    near = Findings(results).codes.map.query("(x - @place.x) ** 2 + (y - @place.y) ** 2 < 0.0001")
    assert page.locator(".tip").inner_text() in set(near["name"])


def test_the_saved_tables_hold_no_small_count_and_the_tallies_count_the_right_people(simulated, results):
    tables = {path.stem: pd.read_csv(path) for path in (simulated / "report").glob("*.csv")}
    assert {"report_attrition", "report_estimates", "report_table_one", "report_scan", "report_subgroups"} < set(tables)
    for rows in tables.values():
        counts = rows.filter(regex="people$|events$|dropped$|^rows$")
        assert not ((counts > 0) & (counts < 11)).any(axis=None)
        assert not rows.filter(regex="_id$").columns.size

    project, primary = rxcohort.open(simulated / "conf.yaml"), primary_of(results)
    tallies, scores = (project.table(name).toPandas() for name in ("tallies", "scores"))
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
    assert {SCRIPT, MARKUP} <= set(page.locator("svg text").all_text_contents())
    page.get_by_role("searchbox").fill("</script><script>")
    assert page.locator(".map .found").inner_text() == names["major_depression"]
    assert page.locator("script").count() == 2 and not page.locator("b").count()
    assert set(tables["estimates"]["outcome"]) == {f"'{FORMULA}"}
    assert not any(rows.astype(str).stack().str.startswith("=").any() for rows in tables.values())


def test_a_withheld_estimate_changes_nothing_that_is_written(results, tmp_path):
    def swap_arms(name, rows):
        """Another result of the same design: the events change arms."""
        rows = with_verdict("fail")(name, rows)
        if name in ("estimates", "scan", "looks"):
            swapped = rows.assign(target_events=rows["comparator_events"], comparator_events=rows["target_events"])
            swapped[swapped.filter(regex="ratio|ci_|_rate|^rate|_days|^q$|p$").select_dtypes(float).columns] *= 1.7
            return swapped.mask(rows.get("negative_control", rows["outcome"] == ""), rows, axis=0)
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


def test_a_repeated_look_says_so_and_blinds_the_earlier_ones(results, tmp_path):
    rows = results.read(ESTIMATES, "bupropion").assign(data_through=datetime.date(2014, 1, 1), verdict="pass")
    both = (
        rows.assign(look=1, source_version="a", hazard_ratio=7.77, verdict="fail"),
        rows.assign(look=2, source_version="b"),
    )
    looks = pd.concat(both, ignore_index=True)
    assert "repeated look" not in answer_of(Findings(results), "bupropion").text
    twice = replace(results, readers={**study_alone(results).readers, ("looks", "bupropion"): lambda _: looks})
    path, tables = written(twice, tmp_path)
    assert "repeated look: look 2" in path.read_text() and "<td>2014-01-01</td><td>withheld</td>" in path.read_text()
    shown = tables["looks"]
    assert shown["hazard_ratio"].isna().tolist() == [True, False] and not shown.filter(regex="events|people").size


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


def test_a_write_that_fails_leaves_the_earlier_page(tmp_path):
    folder, now = Folder(str(tmp_path)), datetime.datetime.now()
    folder.write("first", {}, now)
    (tmp_path / "report_quality.csv").mkdir()
    with pytest.raises(rxcohort.UserError, match="has report_quality"):
        folder.write("second", {"report_quality.csv": b"rows"}, now)
    assert (tmp_path / "report.html").read_text() == "first"
