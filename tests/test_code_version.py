"""Which steps an edit to a copy of the package outdates. Nothing here starts Spark."""

import gc
import os
import shutil
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import pytest

import rxcohort
from rxcohort.settings import parse_settings
from rxcohort.stages import code_version as module
from rxcohort.stages.code_version import code_version
from rxcohort.stages.fingerprint import Fingerprint
from rxcohort.stages.plan import plan
from rxcohort.stages.report import write_report
from rxcohort.stats.umap import umap

SETTINGS = {
    "warehouse": "warehouse",
    "source": {"path": "data"},
    "evaluation": {"indications": "indications.csv"},
    "comparators": {"drugs": "a"},
    "studies": {"study": {"target": "a", "comparator": "b"}},
    "subgroups": {"analysis": {"table": "users.csv"}},
}
PLAN = plan(parse_settings(SETTINGS, "."))
STUDY = {"cohort", "follow_up", "scores", "pairs", "balance", "estimates"}
parse_once = cache(module._parse)


def versions():
    steps = {step.name: Fingerprint.of(step, [], "").code for step in PLAN}
    return steps | {"page": code_version(write_report)}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy") / "rxcohort"
    return shutil.copytree(Path(rxcohort.__file__).parent, folder, ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture
def install(monkeypatch):
    """Makes fingerprints read the package from another folder."""
    monkeypatch.setattr(module, "_parse", parse_once)
    return lambda folder: monkeypatch.setattr(module, "_installed", cache(lambda: module._Package(folder)))


@pytest.fixture
def changed_by(copy, install):
    """The steps whose own code changes when `old` is replaced in a file. Steps that need them follow."""

    def changed(file, old, new):
        before, text = versions(), (copy / file).read_text()
        assert old in text
        (copy / file).write_text(text.replace(old, new, 1))
        try:
            install(copy)
            return {name for name, version in versions().items() if version != before[name]}
        finally:
            (copy / file).write_text(text)

    return changed


@pytest.mark.parametrize(
    ("file", "old", "new", "steps"),
    [
        ("stages/embedding.py", "seed, start)", "seed + 1, start)", {"train"}),
        ("stages/embedding.py", "workspace.keep(VOCABULARY)", "workspace.keep()", {"skipgrams"}),
        ("stages/ingest.py", "intake.count_all(known_codes)", "intake.count_all(None)", {"ingest"}),
        ("simulator/kernel.py", "\nimport ", "\n# A comment.\nimport ", set()),
        ("simulator/kernel.py", "\nimport ", "\nprint()\nimport ", set()),
        ("stats/survival.py", "\nimport ", "\nprint()\nimport ", {"balance", "estimates", "tallies"}),
        ("stats/umap.py", "def umap(", "@cache\ndef umap(", {"code_map", "tallies"}),
        ("embedding/model.py", "\nimport ", "\nprint()\nimport ", {"train", "sweep"}),
        ("subgroups/autoencoder.py", "\nimport ", "\nprint()\nimport ", {"subgroups"}),
        ("tables/embedding.py", '"weights",', '"weight",', {"train"}),
        ("tables/comparators.py", '"double"', '"float"', {"comparators", "page"}),
        ("report/templates/study.html", "<h", "<hr><h", {"page"}),
        ("report/words.py", "\ndef ", "\ndef for_a_template(): return 1\ndef ", {"page"}),
        ("claims/timelines.py", "\ndef ", "\ndef unused(): return 1\ndef ", set()),
        ("stages/intake.py", '"""Counts the rows, then packs them."""', "# No docstring.", set()),
        (
            "stages/intake.py",
            "self._space.write(CHANGED_PEOPLE, people)",
            "self._space.write(\n(CHANGED_PEOPLE),\n\n    people,\n)",
            set(),
        ),
        (
            "settings/study.py",
            "washout_days: Days = 365",
            "washout_days: Days = 180",
            {*STUDY, "tallies", "subgroups", "comparators", "sweep", "page"},
        ),
    ],
)
def test_an_edit_changes_the_steps_that_reach_it(changed_by, file, old, new, steps):
    assert changed_by(file, old, new) == steps


def test_the_costly_steps_reach_no_study_and_no_report(tmp_path, copy, install):
    before, absent = versions(), ("study", "cohorts", "report", "subgroups", "simulator", "study.py", "report.py")
    shutil.copytree(copy, tmp_path / "rxcohort", ignore=shutil.ignore_patterns(*absent))
    install(tmp_path / "rxcohort")
    costly = [step for step in PLAN if step.name in ("ingest", "skipgrams", "train")]
    assert [Fingerprint.of(step, [], "").code for step in costly] == [before[step.name] for step in costly]


def test_a_release_of_the_icd_data_changes_ingest(copy, install, monkeypatch):
    before = versions()
    assert all(module._release(name) for names in module._DATA_PACKAGES.values() for name in names)
    monkeypatch.setattr(module, "_release", lambda name: "99")
    install(copy)
    after = versions()
    assert after["ingest"] != before["ingest"] and after["train"] == before["train"]


def test_it_follows_what_a_callable_holds():
    def calling(function):
        return lambda: function()

    class Holder:
        method = umap

    holders = [partial(umap, 1), partial(map, umap), calling(umap), calling({"a": [umap]}), lambda f=umap: f]
    assert {code_version(held) for held in [*holders, Holder().method, cache(umap)]} == {code_version(umap)}
    assert code_version(calling(print)) == code_version(None) != code_version(umap)
    assert gc.isenabled()


@pytest.mark.parametrize(
    "user",
    [
        "from .kernel import f as g\ndef use(): return g()",
        "import rxcohort.kernel\ndef use(): return rxcohort.kernel.f()",
        "from rxcohort import f\ndef use(): return f()",
        "from rxcohort import kernel\ndef use(name): return getattr(kernel, name)",
        "from rxcohort.kernel import *\ndef use(): return f()",
        "def use(): return import_module('rxcohort.kernel').f()",
        "if TYPE_CHECKING:\n  from rxcohort.kernel import f\ndef use(x: 'list[f]'): return x",
        "try:\n  from rxcohort.kernel import f\nexcept ImportError:\n  f = None\ndef use(): return f()",
        "from rxcohort.kernel import f\nALL = {}\nALL['f'] = f\ndef use(): return ALL",
        "from rxcohort.kernel import f\nALL = []\nALL += [f]\ndef use(): return ALL",
    ],
)
def test_each_way_to_name_a_function_reaches_it(tmp_path, user):
    def version(result):
        (tmp_path / "kernel.py").write_text(f"def f(): return {result}")
        return module._Package(tmp_path).version(frozenset({"rxcohort.user.use"}))

    (tmp_path / "__init__.py").write_text("from rxcohort.kernel import f")
    (tmp_path / "user.py").write_text(user)
    assert version("1") == version("(1)  # one") != version("2")


def test_another_process_agrees_from_a_zip_and_imports_nothing_that_it_reads(copy, tmp_path):
    archive = shutil.make_archive(tmp_path / "package", "zip", copy.parent, copy.name)
    program = f"""
import sys
from rxcohort.stages import code_version as module
print(module._installed().version(frozenset(["rxcohort"])))
assert module.__file__.startswith({archive!r}) and not {{"tensorflow", "matplotlib", "numpy"}} & set(sys.modules)
"""
    environment = os.environ | {"PYTHONPATH": archive, "PYTHONHASHSEED": "7"}
    found = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert found.strip() == module._installed().version(frozenset(["rxcohort"]))
