"""A project that stays open while its files are edited. No stage is run, so no JVM is needed."""

from types import SimpleNamespace

import pytest
import yaml

import rxcohort
from rxcohort.api.workflow import Workflow

STUDY = {"target": {"file": "drugs.csv"}, "comparator": "diclofenac"}
SETTINGS = {"warehouse": "warehouse", "source": {"path": "data"}, "studies": {"bleed": STUDY}}


@pytest.fixture
def drugs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conf.yaml").write_text(yaml.safe_dump(SETTINGS))
    (tmp_path / "drugs.csv").write_text("code\ncelecoxib\n")
    return tmp_path / "drugs.csv"


@pytest.fixture
def targets(monkeypatch):
    """The target of each study that work is asked for."""
    seen = []
    for method in "run", "refresh", "report", "run_scope":
        monkeypatch.setattr(
            Workflow, method, lambda self, *_, **__: seen.extend(s.target for s in self.settings.studies.values())
        )
    monkeypatch.setattr(Workflow, "published", lambda self: SimpleNamespace(entries=[]))
    return seen


@pytest.fixture
def warnings(monkeypatch):
    said = []
    for module in "api.analyses", "settings.load":
        monkeypatch.setattr(f"rxcohort.{module}.log.warning", lambda text, *parts: said.append(text % parts))
    return said


@pytest.mark.parametrize("conf", ["conf.yaml", SETTINGS])
def test_each_call_sees_an_edited_list(drugs, targets, conf, monkeypatch):
    project = rxcohort.open(conf).run()
    monkeypatch.chdir("/")
    drugs.write_text("code\nrofecoxib\n")
    project.run().refresh().report()
    project.study("bleed")
    assert targets == [["celecoxib"], *[["rofecoxib"]] * 4]
    drugs.unlink()
    with pytest.raises(rxcohort.UserError, match="Cannot read"):
        project.run()


@pytest.mark.parametrize(("name", "options"), [("bleed", {}), ("made", STUDY)])
def test_a_study_says_when_its_list_has_changed(drugs, targets, warnings, name, options):
    project = rxcohort.open("conf.yaml")
    study = project.study(name, **options)
    study.tables()
    drugs.write_text("code\nrofecoxib\n")
    study.tables()
    project.study(name, **options).tables()
    assert targets == [["celecoxib"], ["rofecoxib"]]
    assert warnings == [f"Warning: a code list of {name!r} has changed since it was run. Run it again."]


def test_the_settings_themselves_stay_as_opened(drugs, targets, warnings):
    values = yaml.safe_load(yaml.safe_dump(SETTINGS))
    projects = rxcohort.open(values), rxcohort.open("conf.yaml")
    values["studies"]["bleed"]["target"] = "rofecoxib"
    drugs.with_name("conf.yaml").write_text(yaml.safe_dump(values))
    for project in projects:
        project.run()
    assert targets == [["celecoxib"]] * 2
    assert warnings == ["Warning: conf.yaml has changed. Open it again to use the new settings."]
