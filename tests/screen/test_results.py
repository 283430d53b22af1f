"""What users do with a screen, on Spark, in a small world of ICD-10 claims where alphamab triples heart attacks."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import rxcohort
from rxcohort.cli import main
from rxcohort.stages import published_screen

pytestmark = pytest.mark.slow

ATTACKS = ["I21.0", "I21.1", "I21.4"]
OTHERS = """A09 B07.9 B35.1 D17.9 E04.1 G43.9 G56.0 H00.0 H10.9 H25.9 H60.9 H61.2 I20.0 J02.9 J20.9 J33.9 K04.7 K40.9
K64.9 K80.2 L02.9 L60.0 L72.0 M20.1 M54.5 M67.4 M77.1 N20.0 N39.0 S93.4"""


def write_claims(folder, people=4000, days=1400):
    rng, first_day = np.random.default_rng(1), np.datetime64("2016-01-01")
    ids, starts, drug = np.arange(people), rng.integers(450, 800, people), rng.integers(0, 3, people)
    names = np.array(["alphamab", "betamab", "gammamab"])[drug]

    def events(who, day, kind, code):
        system = "icd10" if kind == "diagnosis" else "local"
        columns = {"person_id": who, "date": first_day + day, "kind": kind, "system": system, "code": code}
        return pd.DataFrame(columns).assign(days_supply=90)

    parts = [events(ids, starts + lag, "drug", names) for lag in (0, 90, 180)]
    parts += [events(ids, starts - 10, "diagnosis", "M06.9"), events(ids[:3], starts[:3], "drug", "raremab")]
    for code in OTHERS.split() + ATTACKS:
        who = ids[rng.random(people) < (0.06 if code in ATTACKS else 0.15)]
        parts.append(events(who, rng.integers(0, days, len(who)), "diagnosis", code))
    for code in ATTACKS:
        who = ids[(drug == 0) & (rng.random(people) < 0.026)]
        parts.append(events(who, starts[who] + rng.integers(1, 300, len(who)), "diagnosis", code))
    folder.mkdir()
    pd.concat(parts).to_csv(folder / "events.csv", index=False)
    persons = pd.DataFrame({"person_id": ids, "birth_year": rng.integers(1940, 1980, people), "sex": "F"})
    persons.to_csv(folder / "persons.csv", index=False)
    spells = {"person_id": ids, "start_date": first_day, "end_date": first_day + days}
    pd.DataFrame(spells).to_csv(folder / "coverage.csv", index=False)


@pytest.fixture(scope="module")
def conf(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    write_claims(folder / "data")
    source = {"path": "data", "first_date": "2016-01-01", "last_date": "2019-10-31"}
    settings = {"warehouse": "warehouse", "source": source, "seed": 5, "screen": {"grace_days": 45}}
    (folder / "conf.yaml").write_text(yaml.safe_dump(settings))
    main(["screen", str(folder / "conf.yaml")])
    return folder / "conf.yaml"


def page_of(conf):
    return conf.parent / "warehouse/report/screen.html"


def test_the_command_prints_the_signals_and_keeps_a_current_page(conf, capsys):
    written = page_of(conf).stat().st_mtime_ns
    main(["screen", str(conf)])
    printed = capsys.readouterr().out
    assert "Screened 3 of 4 drugs" in printed and "fewer than 200 starts" in printed
    assert "alphamab" in printed and "Acute myocardial infarction" in printed and "betamab" not in printed
    assert page_of(conf).stat().st_mtime_ns == written
    assert "alphamab" in page_of(conf).read_text() and "raremab" not in page_of(conf).read_text()


@pytest.mark.parametrize(
    ("typed", "outcome", "entries", "options"),
    [("i21.4", "I214", ["icd10:I214"], ["--comparator", "Gammamab"]), ("I21", "icd10:I21", ["class:I21"], [])],
    ids=["leaf", "group"],
)
def test_the_written_study_gives_the_screens_estimate(conf, tmp_path, capsys, typed, outcome, entries, options):
    page, project, file = page_of(conf).read_bytes(), rxcohort.open(conf), tmp_path / "study.yaml"
    command = [sys.executable, "-m", "rxcohort", "write-study", conf, "ALPHAMAB", typed, "--to", file, *options]
    without_java = {"PYTHONPATH": str(Path(rxcohort.__file__).parents[1]), "JAVA_HOME": "/nowhere"}
    subprocess.run(command, check=True, env=without_java)
    main(["run", str(file)])
    assert "No clinician has vetted" in capsys.readouterr().out

    written = rxcohort.open(file)
    ((name, study),) = written.settings.studies.items()
    assert [*yaml.safe_load(file.read_text())["studies"][name]["outcomes"].values()] == [entries]
    pair = {"drug": "alphamab", "outcome": outcome}
    leading = project.table("screen").toPandas().merge(pd.DataFrame([pair]))["comparator"].item()
    assert study.labels["comparator"] == ("gammamab" if options else leading)
    key = pd.DataFrame([pair | {"comparator": study.labels["comparator"]}])
    screened = project.table("screen_estimates").toPandas().merge(key)
    studied = written.table("estimates").where("is_primary and not negative_control").toPandas()
    same = ["hazard_ratio", "ci_low", "ci_high", "target_events", "comparator_events", "target_people"]
    pd.testing.assert_frame_equal(studied[same], screened[same], rtol=1e-9)
    assert studied["ci_low"].item() > 1 and studied["calibrated_hazard_ratio"].notna().all()
    assert "self_controlled" in written.tables()
    # The screen, what it rests on and its page are as they were.
    assert project.table("runs").where("stage in ('ingest', 'train', 'screen')").count() == 3
    assert page_of(conf).read_bytes() == page and project.write_study(rank=1, to=tmp_path / "first.yaml")
    assert "confirms nothing independently" in Path(written.settings.report, "report.html").read_text()


def test_a_screen_made_in_python_leaves_the_settings_own_alone(conf, tmp_path):
    project, page = rxcohort.open(conf), page_of(conf).read_bytes()
    screen = project.screen("one", drugs="alphamab", outcomes="class:I21")
    assert "Screened 1 of 3 drugs" in repr(screen) and "<table" in screen._repr_html_()
    warehouse = project._workflow._warehouse()
    warehouse.publish(warehouse.entries()[::-1])  # As when the settings' screen is published after it.
    assert set(screen.pairs()["code"]) == {"I210", "I211", "I214", "icd10:I21"}
    assert screen.table("screen").count() == 4 < project.table("screen").count()
    assert set(project.screen().pairs(outcome="I21")["drug"]) == {"alphamab", "betamab", "gammamab"}
    assert '"in_python": true' in Path(screen.page(tmp_path)).read_text() and page_of(conf).read_bytes() == page
    with pytest.raises(rxcohort.UserError, match="Give another folder"):
        screen.page(project.settings.report)
    with pytest.raises(rxcohort.UserError, match="both a name and its settings"):
        project.screen("alphamab")


def test_an_excerpt_is_bounded_and_shared_between_the_drugs(conf, monkeypatch):
    monkeypatch.setattr(published_screen, "MOST_PAIRS", 2)
    project = rxcohort.open(conf)
    found, whole = published_screen.excerpt(project._workflow.screen_workspace()), project.table("screen").toPandas()
    assert whole["signal"].sum() > 2 and found.pairs["rank"][found.pairs["signal"]].tolist() == [1, 2]
    assert 4 <= len(found.pairs) <= 6 and len(found.estimates) == found.pairs["comparators"].sum()
    assert found.drugs["tested"].sum() == found.outcomes["tested"].sum() == len(whole)


def test_an_outdated_screen_loses_its_page_and_writes_no_study(conf, tmp_path):
    shutil.copytree(page_of(conf).parent, tmp_path / "report")
    changed = yaml.safe_load(conf.read_text()) | {"screen": {"grace_days": 1}, "report": str(tmp_path / "report")}
    (other := conf.with_name("other.yaml")).write_text(yaml.safe_dump(changed))
    with pytest.raises(rxcohort.UserError, match="Run it first"):
        rxcohort.open(other).write_study(rank=1, to=tmp_path / "study.yaml")
    rxcohort.open(other)._workflow.report_as_published()
    assert not (tmp_path / "report/screen.html").exists()


def test_a_refresh_writes_the_page(conf):
    page_of(conf).unlink()
    rxcohort.open(conf).refresh()
    assert page_of(conf).exists()
