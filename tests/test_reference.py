import re
from pathlib import Path

import pandas as pd
import pytest
import yaml

from rxcohort.cli.commands import check
from rxcohort.settings import load_settings, parse_settings
from rxcohort.settings.definitions import form
from rxcohort.simulator import NULLS, Scenario, build_world
from rxcohort.stats.calibration import MIN_NEGATIVE_CONTROLS
from scripts.write_reference import pages

ROOT = Path(__file__).parents[1]
#: What the examples of the docs take for granted.
STUDY = {"target": "celecoxib", "comparator": "diclofenac", "outcomes": {"bleed": "578*"}}
EXAMPLES = {
    f"{page.name} {number}": block
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, block in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL), 1)
}


def test_the_generated_pages_are_current():
    assert [page.name for page, text in pages().items() if page.read_text() != text] == [], "run `make docs`"


@pytest.mark.parametrize("conf", sorted((ROOT / "conf").glob("*.yaml")), ids=lambda path: path.name)
def test_the_example_settings_are_valid(conf):
    assert load_settings(conf).source.path


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_settings_in_the_docs_are_valid(name, tmp_path):
    for file in re.findall(r"(?:file|atlas): ([\w./-]+)", EXAMPLES[name]):
        write_example(tmp_path / file)
    shown = yaml.safe_load(EXAMPLES[name])
    if "codes" in shown:
        shown = {"outcomes": {"bleed": shown}}
    if "outcomes" in shown:
        shown = {"studies": {"bleed": shown}}
    studies = {study: STUDY | settings for study, settings in shown.get("studies", {}).items()}
    source = {"layout": "omop", "path": "data"}
    parse_settings({"warehouse": "warehouse", "source": source, **shown, "studies": studies}, tmp_path)


def test_the_first_example_is_a_sound_study_of_the_demo(tmp_path, capsys):
    (conf := tmp_path / "study.yaml").write_text(EXAMPLES["README.md 1"])
    check(str(conf))
    assert "the settings are valid" in capsys.readouterr().out
    (study,) = load_settings(conf).studies.values()
    assert study.washout_days >= 365 and study.require and study.outcomes
    assert len(study.negative_controls) >= MIN_NEGATIVE_CONTROLS
    assert {code for control in study.negative_controls.values() for code in control.codes} <= {*NULLS}
    entries = {entry for codes in form.nodes(study.every_form(), form.Codes) for entry in codes.entries}
    assert entries <= {*build_world(Scenario(), 0).codes["code"]}


def write_example(file):
    file.parent.mkdir(exist_ok=True)
    codes = pd.DataFrame({"code": ["K92.2"]})
    if file.suffix == ".json":
        file.write_text('{"ConceptSets": [], "PrimaryCriteria": {"CriteriaList": [{"Death": {}}]}}')
    elif file.suffix == ".xlsx":
        codes.assign(reviewed="yes").to_excel(file, sheet_name="ICD-10", index=False)
    else:
        codes.to_csv(file, index=False)
