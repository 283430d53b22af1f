import re

import pandas as pd
import pytest

from rxcohort.claims.code_index import OUTCOMES, Kinds
from rxcohort.claims.code_lists import CodeList, diagnosis_groups, drug_classes, require_every_system
from rxcohort.claims.timelines import KINDS
from rxcohort.errors import UserError

ICD10_DAY = 16709


def table(*rows):
    """Rows of `kind system code`, each perhaps with further columns."""
    codes = []
    for code_id, row in enumerate(rows):
        text, more = row if isinstance(row, tuple) else (row, {})
        kind, system, code = text.split(" ", 2)
        days = {"icd9": (14000, ICD10_DAY - 1), "icd10": (ICD10_DAY, 18000)}.get(system, (14000, 18000))
        base = {"code_id": code_id, "kind": kind, "system": system, "code": code, "name": code, "group": None}
        codes.append(
            base | {"people": 1, "first_day": days[0], "last_day": days[1], "classes": [], "translations": []} | more
        )
    return pd.DataFrame(codes)


CODES = table(
    *(f"diagnosis icd9 {code}" for code in ["0031", "031", "4019", "41001", "41071", "41072"]),
    *(f"diagnosis icd9 {code}" for code in ["4149", "4150", "5780", "5789", "E8801", "V1271"]),
    *(f"diagnosis icd10 {code}" for code in ["E119", "E8801", "I214", "I2510", "I260", "V1271XA"]),
    ("diagnosis icd10 K922", {"name": "Gastrointestinal hemorrhage", "group": "GI bleed", "classes": ["ccs 153"]}),
    *("procedure icd9 4019", "procedure icd9 9921", "procedure hcpcs 99213"),
    *(f"drug local {name}" for name in ["bupropion hydrochloride", "bupropion hydrobromide", "escitalopram oxalate"]),
    *(
        f"drug local {name}"
        for name in ["citalopram", "canagliflozin", "dapagliflozin propanediol", "sodium valproate"]
    ),
    ("drug local atorvastatin calcium", {"group": "Cardiovascular", "classes": ["Statins, oral", "Cardiovascular"]}),
    ("drug rxnorm 1049221", {"name": "12 HR Acetaminophen 325 MG / Oxycodone Hydrochloride 5 MG/ML"}),
    "drug ndc 01234567890",
)


def matched(entries, kinds=KINDS, codes=CODES):
    return sorted(set(codes["code"][CodeList("the list", entries, Kinds(kinds, kinds)).mask(codes)]))


@pytest.mark.parametrize(
    ("entry", "codes"),
    [
        ("003.1", "0031"),
        ("031", "031"),
        ("578*", "5780 5789"),
        ("578.x", "5780 5789"),
        ("578%", "5780 5789"),
        ("410.x1", "41001 41071"),
        ("410-414", "41001 41071 41072 4149"),
        ("410.71 \u2013 414.9", "41071 41072 4149"),
        ("i20-I25", "I214 I2510"),
        ("k92.2", "K922"),
        ("GASTROINTESTINAL hem*", "K922"),
        ("ccs:153", "K922"),
        ("diagnosis:401.9", "4019"),
        ("ICD-9-CM: V12*", "V1271"),
        ("hcpcs:99201-99215", "99213"),
        ("1234-5678-90", "01234567890"),
        ("oxycodone", "1049221"),
        ("acetaminophen", "1049221"),
    ],
)
def test_an_entry_finds_its_codes(entry, codes):
    assert matched([entry]) == codes.split()


@pytest.mark.parametrize(
    ("entry", "drugs"),
    [
        ("Bupropion", ["bupropion hydrobromide", "bupropion hydrochloride"]),
        ("bupropion_hydrochloride", ["bupropion hydrochloride"]),
        ("citalopram", ["citalopram"]),
        ("valproate", ["sodium valproate"]),
        ("*gliflozin", ["canagliflozin", "dapagliflozin propanediol"]),
        ("cardiovascular", ["atorvastatin calcium"]),
        ("class:statin*", ["atorvastatin calcium"]),
    ],
)
def test_a_drug_is_found_with_its_salts_and_by_its_class(entry, drugs):
    assert matched([entry], ["drug"]) == drugs


@pytest.mark.parametrize(
    ("entries", "kinds", "message"),
    [
        (
            ["bupropion", "escitalopam"],
            ["drug"],
            "no drug matches 'escitalopam'. Did you mean escitalopram",
        ),
        (["metformin/sitagliptin"], ["drug"], "all of its ingredients"),
        (["5789", "diagnosis:41.49"], KINDS, "leading zeros"),
        (["bupropion", "citalopam"], KINDS, "Did you mean citalopram"),
        *((["5789", bad], KINDS, "matches") for bad in ("410x", "410*, 411*", "410 to 414", "414-410", "dx:410*")),
        (["0000-9999"], ["drug"], "no drug matches"),
        (["250*", "E10*"], ["diagnosis"], "the list: no diagnosis in the data matches"),
        (["4019"], KINDS, "diagnosis:4019 or procedure:4019"),
        (["E8801"], ["diagnosis"], "icd10:E8801 or icd9:E8801"),
        (["99201-99215"], ["procedure"], "hcpcs:99201-99215 or icd9:"),
        (["4019", "410"], ["diagnosis"], r"Write 410\*"),
    ],
)
def test_a_list_that_could_mislead_is_refused(entries, kinds, message):
    with pytest.raises(UserError, match=message):
        matched(entries, kinds)


def test_each_entry_is_shown_with_what_it_matched():
    found = CodeList("", ["578*", "5780", "250*"]).matches(CODES)
    assert [(entry, id_ is not None) for entry, id_ in found] == [("578*", 1), ("578*", 1), ("5780", 1), ("250*", 0)]


def test_a_concept_includes_its_descendants_unless_told_not_to():
    codes = table(
        "diagnosis omop 10", ("diagnosis omop 21", {"classes": ["10", "5", "Bleeding"]}), "diagnosis omop 101"
    )
    assert matched(["10"], codes=codes) == ["10", "21"]
    assert matched(["only:10"], codes=codes) == ["10"]
    assert matched(["5"], codes=codes) == matched(["bleeding"], codes=codes) == ["21"]


def test_a_list_must_cover_every_system_in_use():
    with pytest.raises(UserError, match="the list has no icd10 code"):
        require_every_system(["578*", "V12.71"], CODES, 15000, 17000, "the list")
    require_every_system(["578*"], CODES, 15000, 16000, "the list")
    require_every_system(["578*", "K25*"], CODES, 15000, 17000, "the list")  # spelt out, though it never occurs


def test_a_miscoded_claim_does_not_cover_a_system():
    codes = table("diagnosis icd9 5780", "diagnosis icd10 5780", "diagnosis icd10 K922")
    with pytest.raises(UserError, match="no icd10 code"):
        require_every_system(["578*"], codes, 15000, 17000, "the list")


def test_translations_fill_in_only_a_system_that_the_list_lacks():
    codes = table(
        "diagnosis icd9 5780", ("diagnosis icd10 K920", {"translations": ["icd9:5780"]}), "diagnosis icd10 K922"
    )
    assert matched(["578*"], codes=codes) == ["5780", "K920"]
    assert matched(["578*", "K92.2"], codes=codes) == ["5780", "K922"]
    require_every_system(["578*"], codes, 15000, 17000, "the list")


def test_a_stray_code_does_not_hide_that_an_entry_is_a_category():
    codes = table("diagnosis icd9 410", *((f"diagnosis icd9 {code}", {"people": 50}) for code in ("41001", "5789")))
    codes = pd.concat([codes, table("diagnosis icd9 57890").assign(code_id=3)], ignore_index=True)
    with pytest.raises(UserError, match=r"Write 410\*"):
        matched(["410"], codes=codes)
    assert matched(["only:410", "578.9"], codes=codes) == ["410", "5789"]
    assert matched(["410", "410.01"], codes=codes) == ["410", "41001"]


def test_prefixes_and_ranges_never_match_concept_ids():
    for entry in ("410*", "400-438"):
        with pytest.raises(UserError, match="concept ids"):
            matched(["4109685", entry], codes=table("diagnosis omop 4109685"))


def test_a_drug_does_not_hide_diagnoses_of_the_same_name():
    codes = table("drug local hepatitis b vaccine", ("diagnosis icd9 07030", {"name": "Hepatitis B"}))
    with pytest.raises(UserError, match="more than one meaning"):
        matched(["hepatitis*"], codes=codes)


def test_a_procedure_does_not_cover_a_system():
    codes = table("diagnosis icd9 3051", "diagnosis icd10 F17200", "procedure hcpcs G0436")
    with pytest.raises(UserError, match="no icd10 code"):
        require_every_system(["305.1", "G0436"], codes, 15000, 17000, "the list")


@pytest.mark.parametrize(
    "name", ["Sacubitril-Valsartan", "Amlodipine and Valsartan", "HCTZ & Valsartan", "X w/Valsartan"]
)
def test_a_drug_is_found_in_any_combination(name):
    assert matched(["valsartan"], ["drug"], table(f"drug local {name}")) == [name]


def test_groups_and_classes():
    groups = diagnosis_groups(CODES).groupby(CODES["system"] + " " + CODES["kind"] + " " + CODES["code"]).first()
    assert groups["icd9 diagnosis 41071"] == groups["icd9 diagnosis 41001"] == "icd9:410"
    assert (groups["icd9 diagnosis E8801"], groups["icd10 diagnosis E8801"]) == ("icd9:E880", "icd10:E88")
    assert groups["icd10 diagnosis K922"] == "GI bleed"
    assert groups["icd9 procedure 4019"] is None
    assert drug_classes(CODES).dropna().tolist() == ["Cardiovascular"]


HIPS = table(
    *(f"diagnosis icd10 {code}" for code in ["S72001A", "S72002A", "S72001D", "S72141A", "T360X1A", "T36011A"])
)


@pytest.mark.parametrize(
    ("entries", "codes"),
    [
        (["S72.0xxA"], "S72001A S72002A"),
        (["s720XXa"], "S72001A S72002A"),
        (["S72.00xx"], "S72001A S72001D S72002A"),
        (["T36.0X1A"], "T360X1A"),
        (["S72*", "!S72.0*"], "S72141A"),
        (["S72*", "! icd10:S72.0xxA", "!S72.9*"], "S72001D S72141A"),
        (["S72.141A", "S72.142A", "578.9", "J99*"], "S72141A"),
    ],
)
def test_wildcards_exclusions_and_absent_codes(entries, codes):
    assert matched(entries, codes=HIPS) == codes.split()


@pytest.mark.parametrize(
    "entry",
    [
        "-S72.001A",
        "~S72.001A",
        "^S72",
        "not S72.001A",
        "S72.OO1A",
        "S72.0[01]1A",
        "!fractur",
        "read:G30",
        "31",
        "S7",
        "428.0-9",
        "250.40-43",
        "410.0-.9",
        "250._0",
        "ccs:10.1",
        "!atc:C03AA03",
    ],
)
def test_an_entry_that_is_not_understood_is_refused_by_name(entry):
    with pytest.raises(UserError, match=re.escape(repr(entry))):
        CodeList("hip", ["S72.141A", entry], OUTCOMES).find(HIPS)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["!578*"], "every entry is an exclusion"),
        (["5780", "!578*"], "leave nothing"),
        (["578*", "!410"], r"Write !410\*"),
        (["icd10:icd9:578*"], "contradict"),
        (["578*", "99213"], "It is a procedure in these data; write procedure:99213"),
        (["578*", "99210-99215"], "It is a procedure"),
        (["578*", "omop:192671"], "no OMOP concept ids"),
    ],
)
def test_an_outcome_that_could_mislead_is_refused(entries, message):
    with pytest.raises(UserError, match=message):
        CodeList("bleed", entries, OUTCOMES).find(CODES)


def test_a_source_code_is_refused_among_concepts():
    for entry in "K92.2", "icd9:5789", "00002322730":
        with pytest.raises(UserError, match="standard concept ids"):
            matched(["192671", entry], codes=table("diagnosis omop 192671"))


@pytest.mark.parametrize(
    ("entry", "codes"),
    [("C43-C44", "C430 C4A0 C440"), ("C44-C49", "C440 C499"), ("M05-M10", "M080 M1A00 M100"), ("M10-M14", "M100")],
)
def test_a_range_follows_the_tabular_list(entry, codes):
    every = ["C430", "C4A0", "C440", "C499", "M080", "M1A00", "M100"]
    assert matched([entry], codes=table(*(f"diagnosis icd10 {code}" for code in every))) == sorted(codes.split())


def test_a_loinc_code_is_no_range():
    codes = table("measurement loinc 4548-4", "diagnosis icd9 4549")
    assert codes["code"][CodeList("", ["4548-4", "measurement:4549-2"]).mask(codes)].tolist() == ["4548-4"]


def test_an_icd9_e_code_never_finds_a_metabolic_disorder():
    codes = table(*(f"diagnosis icd10 {code}" for code in ["E860", "E8881", "T510X1A", "W19XXXA"]))
    assert matched(["E860.x", "E888.1", "T51*"], codes=codes) == ["T510X1A"]
    assert matched(["E86.0", "E8881", "T51.0X1-"], codes=codes) == ["E860", "E8881", "T510X1A"]
    for entries in ["E880-E888", "W00-W19"], ["E860", "980*"]:
        with pytest.raises(UserError, match="one meaning in ICD-9 and another in ICD-10"):
            matched(entries, codes=codes)
