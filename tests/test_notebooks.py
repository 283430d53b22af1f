"""Runs the notebooks on the shared simulated claims, and checks the study and subgroups that they make from Python."""

import shutil
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import nbformat
import pytest
import yaml
from IPython.core.formatters import DisplayFormatter
from IPython.core.interactiveshell import InteractiveShell

import rxcohort
from rxcohort.stages.plan import plan
from rxcohort.warehouse import Warehouse

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
EXPLORE, STUDY, SUBGROUPS, SCREEN = NOTEBOOKS


@pytest.fixture(scope="module")
def conf(simulated, tmp_path_factory):
    """Where the notebooks look for their settings, beside a copy of the warehouse."""
    folder = tmp_path_factory.mktemp("notebooks") / "out/simulated"
    shutil.copytree(simulated / "warehouse", folder / "warehouse")
    settings = yaml.safe_load((simulated / "conf.yaml").read_text())
    settings |= {"source": {"path": str(simulated)}, "evaluation": {"indications": str(simulated / "indications.csv")}}
    (folder / "conf.yaml").write_text(yaml.safe_dump(settings))
    return folder / "conf.yaml"


@pytest.fixture(scope="module")
def execute(conf):
    """Runs a notebook once, and gives its variables, and what each cell displays by media type."""

    @cache
    def execute(path):
        shell, shown = InteractiveShell(ipython_dir=str(conf.parent)), []
        for cell in nbformat.read(path, 4).cells:
            if cell.cell_type == "code":
                done = shell.run_cell(cell.source)
                done.raise_error()
                shown += [] if done.result is None else [DisplayFormatter().format(done.result)[0]]
        return shell.user_ns, shown

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(conf.parents[2])
        patch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython puts its own there.
        yield execute


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_valid_and_stores_no_output(path):
    notebook = nbformat.read(path, nbformat.NO_CONVERT)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.parametrize(("path", "figures"), [(EXPLORE, 1), (STUDY, 4), (SUBGROUPS, 3)], ids=["1", "2", "3"])
def test_a_notebook_runs_and_displays_its_results(execute, path, figures):
    _, shown = execute(path)
    assert all("text/plain" in each for each in shown)
    assert sum("<table" not in each.get("text/html", "<table") for each in shown) >= figures


def test_the_screen_notebook_goes_from_a_signal_to_a_study(execute, conf):
    names, shown = execute(SCREEN)
    assert "Screened 2 of" in shown[0]["text/plain"] and "sertraline" in shown[0]["text/html"]
    assert (conf.parent / "antidepressants/screen.html").exists() and "screen" not in names["project"].tables()
    assert "seizure" in shown[-1]["text/plain"]


def test_what_python_makes_leaves_the_settings_own_results_alone(execute, conf, simulated, spark):
    study, groups = execute(STUDY)[0]["study"], execute(SUBGROUPS)[0]["groups"]
    before, after = (set(Warehouse(spark, str(each / "warehouse")).entries()) for each in (simulated, conf.parent))
    assert before <= after and {study.name, groups.name} <= {entry.scope for entry in after}

    project = rxcohort.open(conf)
    assert {row.study for row in project.table("matching").collect()} == {"bupropion"}
    assert {row.study for row in study.table("matching").collect()} == {study.name}
    assert "clusters" in groups.tables() and "estimates" not in groups.tables()
    assert {row.analysis for row in groups.table("subgroups").collect()} == {groups.name}
    assert study.name not in Path(project.settings.report, "report.html").read_text()
    assert study.name in (conf.parent / "seizures-in-adults/report.html").read_text()
    with pytest.raises(rxcohort.UserError, match="Give another folder"):
        study.report(to=project.settings.report)


def test_a_changed_source_is_left_for_a_refresh(execute, conf, spark, monkeypatch):
    warehouse = Warehouse(spark, str(conf.parent / "warehouse"))
    study, before, warnings = execute(STUDY)[0]["study"], set(warehouse.entries()), []
    steps = [
        replace(step, outside=lambda _: "changed") if step.name == "ingest" else step
        for step in plan(study._workflow.settings)
    ]
    monkeypatch.setattr("rxcohort.api.workflow.plan", lambda _: steps)
    monkeypatch.setattr("rxcohort.api.workflow.log.warning", lambda *parts: warnings.append(parts))
    again = rxcohort.open(conf).study(study.name, **study.settings.model_dump(exclude_defaults=True))
    again.report(to=conf.parent / "again")
    assert set(warehouse.entries()) == before and str(again) == str(study) and len(warnings) == 1


def test_a_study_is_blinded_and_never_shows_another_of_its_name(execute, conf):
    first = execute(STUDY)[0]["study"]
    options = first.settings.model_dump(exclude_defaults=True) | {"method": "embedding"}
    project = rxcohort.open(conf)
    study = project.study(first.name, **options)
    estimate = study.table("estimates").where("is_primary and not negative_control").first()
    ratio = f"{estimate.calibrated_hazard_ratio:.2f}"
    assert estimate.verdict == "fail"
    assert "withheld" in str(study) and ratio not in str(study) and ratio not in study._repr_html_()
    assert ratio in str(project.study(first.name, **options, unblind=True))
    with pytest.raises(rxcohort.UserError, match="has since been run with other settings"):
        first.table("estimates")
