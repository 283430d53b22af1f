from datetime import date

import pytest

from rxcohort import UserError
from rxcohort.settings import load_settings, parse_settings

BASE = "warehouse: out/warehouse\nsource: {layout: tables, path: data}\n"
STUDY = BASE + "studies:\n  bleed:\n    target: celecoxib\n    comparator: [diclofenac]\n"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "conf.yaml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "conf.yaml")

    return load


def test_paths_start_from_the_files_folder(load, tmp_path):
    assert load(BASE).warehouse == str(tmp_path / "out/warehouse")


@pytest.mark.parametrize("warehouse", ["s3://bucket/rx", "dbfs:/rx", "main.rx"])
def test_uris_and_catalog_schemas_stay_as_they_are(load, warehouse):
    assert load(BASE.replace("out/warehouse", warehouse)).warehouse == warehouse


def test_unquoted_codes_keep_their_spelling(load):
    study = load(STUDY + "    outcomes: {no: [401.90, 0031, 1e3, 1_0, on, 578*]}").studies["bleed"]
    assert study.outcomes["no"].codes == ["401.90", "0031", "1e3", "1_0", "on", "578*"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (STUDY.replace("\n", "\r\n"), "utf-8-sig"),
        (STUDY, "utf-16"),
        ("# My study\n\n---\n" + STUDY.replace("\n", "  \n\n"), "utf-8"),
        (STUDY.replace("tables", "Tables").replace("celecoxib", "' celecoxib '") + "embedding:\n", "utf-8"),
        (STUDY.replace("warehouse:", "Warehouse:").replace("target", "TARGET"), "utf-8"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, text, encoding):
    assert load(text, encoding) == load(STUDY)


@pytest.mark.parametrize("spelling", ["2015-09-03", "2015/9/3", "20150903"])
def test_dates_with_the_year_first_are_read(load, spelling):
    assert load(STUDY + f"    data_through: {spelling}").studies["bleed"].data_through == date(2015, 9, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STUDY + "    data_through: 03/09/2015", "data_through.*never guessed"),
        (STUDY + "    washout_dayz: 30", "studies.bleed.washout_dayz: unknown setting; did you mean washout_days"),
        (STUDY + "washout_days: 30", "washout_days: this setting belongs elsewhere"),
        (STUDY + "    target: other", "line 7: 'target' is set twice"),
        (STUDY + "    Target: other", "'target' is set twice"),
        (STUDY + "    outcomes: {a: [*gliflozin]}", "line 7.*in quotes"),
        (STUDY + "\tmin_age: 18", "line 7.*Indent with spaces"),
        (STUDY + "    outcomes:\n      bleed:\n", "outcomes.bleed"),
        (STUDY + "    min_age: 60\n    max_age: 50", "min_age is above max_age"),
        (STUDY + "\tseed: 1", "line 7"),
        ("warehouse: !!python/object/apply:os.getcwd []", "line 1"),
        ("", "top level"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text)


def test_all_mistakes_come_at_once(load):
    with pytest.raises(UserError) as caught:
        load("sede: 1\nsource: {path: data}\nstudies: {a: {target: [], comparator: b, ratio: x}}")
    assert len(str(caught.value).splitlines()) == 1 + 4


@pytest.mark.parametrize(
    ("content", "entries"),
    [
        ("\ufeff# ICD-9\n578.0\n578.1\n# Procedure\n44.43\n", ["578.0", "578.1", "44.43"]),
        ("code,system,kind\n578.0,icd9,diagnosis\n0002-30,ndc,drug\n", ["diagnosis:icd9:578.0", "drug:ndc:0002-30"]),
        ("Bleeds\n#,code\n1,578.0\n#,\n2,578.1\n", ["578.0", "578.1"]),
        ("Statins\nlabel,ndc\nlipitor,0071-0155\n", ["ndc:0071-0155"]),
    ],
)
def test_no_comment_or_row_of_a_code_file_passes_for_its_header(load, tmp_path, content, entries):
    (tmp_path / "list.csv").write_text(content, "utf-8")
    assert load(STUDY + "    require: {it: {file: list.csv}}").studies["bleed"].require["it"].codes == entries


def test_a_system_given_as_a_number_in_python_reads_as_in_a_file(load, tmp_path):
    study = {"target": "celecoxib", "comparator": "diclofenac", "outcomes": {"it": {9: "578*"}}}
    given = parse_settings({"warehouse": "w", "source": {"path": "data"}, "studies": {"bleed": study}}, tmp_path)
    assert given.studies == load(STUDY + "    outcomes: {it: {9: 578*}}").studies
