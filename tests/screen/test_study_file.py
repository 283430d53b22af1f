"""The settings file that is written for a pair, from small made-up tables of a screen."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rxcohort.claims.code_index import OUTCOMES
from rxcohort.claims.code_lists import CodeList
from rxcohort.errors import UserError
from rxcohort.outputs import write_new_file
from rxcohort.screen.naming import outcome_entries
from rxcohort.screen.outcomes import outcome_groups
from rxcohort.screen.signals import COHORT_ONLY, REASON
from rxcohort.screen.study_file import MOST_CONTROLS, study_file
from rxcohort.settings import load_settings, parse_settings
from rxcohort.settings.screen import ScreenSettings

ODD = 'it\'s "odd": #1\n\u2028- [x]'
QUIET = [f"K{number}0" for number in range(20, 60)]
SETTINGS = {"warehouse": "warehouse", "source": {"path": "data"}, "screen": {"washout_days": 180}}


def codes_of(diagnoses, **columns):
    rows = [("diagnosis", *code.split(":"), name) for code, name in diagnoses.items()]
    rows += [("drug", "local", f"d{n}", name) for n, name in enumerate(["alpha", "beta", ODD, "delta", "epsilon"])]
    codes = pd.DataFrame(rows, columns=["kind", "system", "code", "name"])
    lists = {name: [items.get(code, []) for code in codes["code"]] for name, items in columns.items()}
    return codes.assign(code_id=codes.index, people=100, first_day=0, last_day=1000, **lists)


class Tables:
    """Alpha has beta and the odd drug as sound comparators, of which the odd one leads. Delta has none."""

    def __init__(self):
        named = {"I210": "Anterior infarct", "I214": ODD, "I200": "Angina", "J100": "Twin", "J110": "Twin"}
        codes = codes_of({f"icd10:{code}": name for code, name in (named | {code: code for code in QUIET}).items()})
        block = pd.DataFrame({"code_id": [0, 1, 2], "level": "block", "ancestor": "I20-I25", "name": "Ischemic"})
        outcomes = outcome_groups(codes, block, None)
        drugs = codes[codes["kind"] == "drug"][:4]
        tests = outcomes[["outcome"]].assign(drug="d0", comparator="d2", label=None, rank=outcomes["outcome_id"] + 1)
        tests["signal"] = tests["outcome"].isin(["I214", "K200"])
        tests["label"] = tests["outcome"].map({"K210": REASON, "K220": COHORT_ONLY})
        # The commoner an outcome is, the further its ratio is from 1.
        events = 1000 - np.arange(len(tests)) * 10
        estimates = tests[["drug", "outcome"]].assign(target_events=events, comparator_events=500)
        people = np.where(tests["outcome"] == "K230", 3000, 5000)
        estimates = estimates.assign(target_people=people, comparator_people=people)
        self.tables = {
            "codes": codes,
            "hierarchy": block,
            "screen": tests,
            "screen_outcomes": outcomes,
            "screen_estimates": pd.concat([estimates.assign(comparator=each) for each in ("d1", "d2")]),
            "screen_drugs": pd.DataFrame(
                {"drug": drugs["code"], "drug_name": drugs["name"], "entry": "drug:local:" + drugs["code"]}
            ).assign(sampled=[1, 0.5, 1, 1], reason=[None, None, None, "It has few starts."]),
            "screen_comparisons": pd.DataFrame(
                {"drug": "d0", "comparator": ["d3", "d1", "d2"], "rank": [1, 2, 3], "reason": ["Unlike.", None, None]}
            ),
        }

    def has(self, table):
        return table.name in self.tables

    def collect(self, table):
        return self.tables[table.name]

    def select(self, table, **values):
        return self.collect(table).merge(pd.DataFrame([values]))


@pytest.fixture(scope="module")
def tables():
    return Tables()


@pytest.fixture
def write(tables, tmp_path):
    """Gives the text of a study's file, its settings as they are read from another folder, and the study's own."""

    def write(*pair, settings=None, **options):
        name, text = study_file(tables, settings or parse_settings(SETTINGS, "/project"), *pair, **options)
        (tmp_path / "study.yaml").write_text(text)
        read = load_settings(tmp_path / "study.yaml")
        return text, read, read.studies[name]

    return write


def test_the_file_is_a_whole_study_in_which_names_stay_text(write):
    text, settings, study = write("Alpha", "i21.4")
    assert (study.target, study.comparator) == (["drug:local:d0"], ["drug:local:d2"])
    assert study.labels == {"target": "alpha", "comparator": ODD} and [*study.outcomes] == [f"{ODD} (I214)"]
    assert study.self_controlled and study.washout_days == 180 and settings.screen is None
    assert settings.warehouse == "/project/warehouse" and settings.report.startswith("/project/warehouse/report/alpha")
    assert "confirms nothing independently" in settings.about and "rank 3, and is a signal" in text
    assert write(rank=np.int32(3))[0] == text


@pytest.mark.parametrize("name", ["eunomia", "marketscan", "mimic4", "synthea"])
def test_the_file_keeps_the_settings_that_the_warehouse_was_made_with(write, name):
    given = load_settings(Path(__file__).parents[2] / f"conf/{name}.yaml")
    _, read, _ = write(rank=3, settings=given.model_copy(update={"screen": ScreenSettings()}))
    kept = {"warehouse", "source", "embedding", "seed", "spark", "min_cell_count"}
    assert read.model_dump_json(include=kept) == given.model_dump_json(include=kept)


def test_the_study_never_takes_the_name_of_one_in_the_settings(write):
    (name,) = write(rank=3)[1].studies
    taken = parse_settings(SETTINGS | {"studies": {name: {"target": "a", "comparator": "b"}}}, "/project")
    assert name not in write(rank=3, settings=taken)[1].studies


def test_controls_are_the_commonest_quiet_outcomes_whatever_their_ratio(write):
    names = [*write("alpha", "I214")[2].negative_controls]
    # Not the outcome's own block, the signal K200, the reason K210 or K230, which many had before.
    assert names[:4] == ["unvetted: Twin (J100)", "unvetted: Twin (J110)", "unvetted: K220", "unvetted: K240"]
    assert len(names) == MOST_CONTROLS


def test_chosen_outcomes_are_never_proposed_as_controls(write):
    text, _, study = write(rank=3, settings=parse_settings(SETTINGS | {"screen": {"outcomes": "*"}}, "/project"))
    assert not study.negative_controls and "control_candidates" in text


@pytest.mark.parametrize(
    ("comparator", "entry", "caution"),
    [
        ("BETA", "drug:local:d1", "used a sample"),
        ("delta", "drug:local:d3", "rejected this comparator"),
        ("epsilon", "epsilon", "did not try"),
    ],
)
def test_a_named_comparator_comes_with_what_the_screen_knows_of_it(write, comparator, entry, caution):
    text, _, study = write(rank=3, comparator=comparator)
    assert study.comparator == [entry] and caution in text


@pytest.mark.parametrize(
    ("pair", "options", "message"),
    [
        (["alpha"], {}, "Give a drug and an outcome"),
        (["alpha", "I214"], {"rank": 1}, "Give a drug and an outcome"),
        ([], {"rank": 10**20}, "No pair"),
        (["alpho", "I214"], {}, "Did you mean alpha"),
        (["alpha", "infarct"], {}, r"resemble it: I210 \(Anterior infarct\)"),
        (["alpha", "twin"], {}, "more than one outcome.*J100.*J110"),
        (["alpha", 410], {}, "as text"),
        (["delta", "I214"], {}, "It has few starts. Name a comparator"),
        (["alpha", "I214"], {"comparator": "alpha"}, "its own comparator"),
        (["alpha", "I214"], {"comparator": "zeta"}, "comparator: no drug matches"),
    ],
)
def test_a_pair_that_is_not_clear_is_refused(write, pair, options, message):
    with pytest.raises(UserError, match=message):
        write(*pair, **options)


GEM = {"translations": {"4100": ["icd10:I210"], "I210": ["icd9:4100"]}}


@pytest.mark.parametrize(
    ("held", "level", "columns", "entries"),
    [
        ([0, 1, 2], "category", {"classes": dict.fromkeys(["I21", "I210", "4100"], ("icd10:I21",))}, ["class:I21"]),
        ([0, 1], "category", {}, ["icd10:I21*"]),
        ([1, 2], "category", {}, ["icd10:I210", "icd9:4100"]),
        ([1], "code", GEM, ["only:diagnosis:icd10:I210", "!only:diagnosis:icd9:4100"]),
        ([3], "code", {}, []),
    ],
)
def test_an_outcome_has_the_plainest_list_of_exactly_its_codes(held, level, columns, entries):
    codes = codes_of(dict.fromkeys(["icd10:I21", "icd10:I210", "icd9:4100", "local:a-b", "local:a_b"], "x"), **columns)
    outcome = pd.Series({"outcome": "icd10:I21", "outcome_name": "Infarct", "level": level, "code_ids": held})
    assert [*outcome_entries(outcome, codes)] == entries
    assert not entries or CodeList("", entries, OUTCOMES).ids(codes) == set(held)


def test_a_file_is_private_and_never_replaced(tmp_path):
    write_new_file(str(file := tmp_path / "new/study.yaml"), "first")
    with pytest.raises(UserError, match="exists already"):
        write_new_file(str(file), "second")
    assert file.read_text() == "first" and file.stat().st_mode & 0o777 == 0o600 and [*file.parent.iterdir()] == [file]
