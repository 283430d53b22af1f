"""The built-in layouts, on made-up deliveries."""

from datetime import date

import pandas as pd
import pyreadstat

from rxcohort.claims.simulator import Scenario, build_world, draw_population, simulate, to_tables
from tests.claims.support import Ingested, write


def sas_day(*day):
    return (date(*day) - date(1960, 1, 1)).days


def test_marketscan_from_sas(spark, tmp_path):
    person, day = {"ENROLID": 30012345601.0}, sas_day(2015, 11, 2)
    months = [(sas_day(2015, month, 1), sas_day(2015, month, 30)) for month in (9, 10, 11)]
    fill = person | {"SVCDATE": day, "NDCNUM": "00093100199", "DAYSUPP": 30}
    stay = person | {"ADMDATE": day, "PDX": "K922 ", "PPROC": "0DJ08ZZ", "DXVER": "0"}
    visit = person | {"SVCDATE": sas_day(2015, 9, 30), "DX1": "E8801", "DX2": "0031", "PROC1": "99285", "PROCTYP": "1"}
    tables = {
        "ccaet151": [
            person | {"DTSTART": first, "DTEND": last, "RX": rx, "DOBYR": 1950, "SEX": "2"}
            for (first, last), rx in zip(months, "011", strict=True)
        ],
        "ccaed151": [fill | {"DAYSUPP": 10}],
        "ccaed152": [fill, fill | {"NDCNUM": "55555000101"}, fill | {"ENROLID": None}],
        "ccaeo151": [visit | {"STDPLAC": 23}, visit | {"STDPLAC": 11, "DX1": "", "DX2": "", "PROC1": ""}],
        "ccaes151": [stay | {"SVCDATE": day + 1, "DX1": "D62", "PROC1": "", "PROCTYP": ""}],
        "ccaei151": [stay | {"DX1": "K922", "DX15": "I10", "PROC1": "0DJ08ZZ"}],
        "redbook": [{"NDCNUM": "00093100101", "GENNME": "Metformin HCl/Sitagliptin Phosphate", "THRGRDS": "Hormones"}],
    }
    (tmp_path / "2015").mkdir()
    for name, rows in tables.items():
        pyreadstat.write_sas7bdat(pd.DataFrame(rows), str(tmp_path / "2015" / f"{name}.sas7bdat"))
    ingested = Ingested(spark, tmp_path / "warehouse", layout="marketscan", path=tmp_path)

    assert ingested.rows("persons", "person_id", "birth_year", "sex") == [(30012345601, 1950, "F")]
    assert ingested.rows("coverage", "start_date", "end_date") == [("2015-10-01", "2015-11-30")]
    assert ingested.rows("events", "date", "system", "code", "days_supply", "setting", "principal") == [
        ("2015-09-30", "hcpcs", "99285", None, "emergency", False),
        ("2015-09-30", "icd9", "0031", None, "emergency", False),
        ("2015-09-30", "icd9", "E8801", None, "emergency", True),
        ("2015-11-02", "icd10", "0DJ08ZZ", None, "inpatient", True),
        ("2015-11-02", "icd10", "I10", None, "inpatient", False),
        ("2015-11-02", "icd10", "K922", None, "inpatient", True),
        ("2015-11-02", "local", "metformin hydrochloride", 30, None, False),
        ("2015-11-02", "local", "sitagliptin phosphate", 30, None, False),
        ("2015-11-02", "ndc", "55555000101", 30, None, False),
        ("2015-11-03", "icd10", "D62", None, "inpatient", False),
    ]
    assert ingested.quality("D") == {
        "read": 3,
        "kept": 2,
        "rejected: no person id": 1,
        "fills of unmapped drugs in 2015": 1,
        "2015/ccaed151 not read: 2015/ccaed152 is a later version": 0,
    }
    assert ingested.quality("T (coverage)") == {"read": 3, "kept": 2, "rejected: RX is not 1": 1}
    ingested.assert_every_row_is_accounted_for()
    assert not list((tmp_path / "warehouse").glob("staged*"))


def test_a_simulation_written_as_marketscan_has_the_same_events(spark, tmp_path):
    simulate(spark, 300, 1, tmp_path, layout="marketscan")
    ingested = Ingested(spark, tmp_path / "warehouse", layout="marketscan", path=tmp_path / "marketscan")
    world = build_world(Scenario(), 1)
    expected = to_tables(world, draw_population(world, 1, 300))["events"].to_pandas()

    def distinct(events):
        plain = events.assign(date=events["date"].astype(str), code=events["code"].str.lower()).fillna(
            {"days_supply": 0}
        )
        return sorted(map(tuple, plain[["person_id", "date", "kind", "code", "days_supply"]].to_numpy()))

    assert distinct(ingested["events"]) == distinct(expected)
    assert not [check for check in ingested["quality"]["check"] if "outside" in check or "rejected" in check]


def test_omop_with_deaths_visits_and_combinations(spark, tmp_path):
    write(
        tmp_path,
        person="person_id,gender_concept_id,year_of_birth\n1,8532,1950\n",
        death="person_id,death_date\n1,2015-06-01\n",
        observation_period="person_id,observation_period_start_date,observation_period_end_date\n1,2014-01-01,2016-01-01\n",
        drug_exposure="""
            person_id,drug_concept_id,drug_exposure_start_date,days_supply
            1,30.0,2015-01-01,10
            1,33,2015-01-02,10
            1,0,2015-01-03,10
        """,
        condition_occurrence="""
            person_id,condition_concept_id,condition_start_date,visit_occurrence_id,condition_status_concept_id
            1,40,2015-01-04,5.0,32902
            1,40,2015-01-05,,
        """,
        visit_occurrence="visit_occurrence_id,person_id,visit_concept_id\n5,1,9203\n5,1,9203\n",
        concept="""
            concept_id\tconcept_name\tconcept_class_id
            30\tJanumet\tBranded Drug
            31\tmetformin\tIngredient
            32\tsitagliptin\tIngredient
            39\tDRUGS USED IN DIABETES\tATC 2nd
            41\tBleeding\tClinical Finding
        """,
        concept_ancestor="ancestor_concept_id,descendant_concept_id\n31,30\n32,30\n39,30\n39,31\n41,40\n",
    )
    ingested = Ingested(spark, tmp_path / "warehouse", layout="omop", path=tmp_path)
    assert ingested.rows("coverage", "person_id", "end_date") == [(1, "2015-06-01")]
    assert ingested.rows("events", "date", "code", "setting", "principal") == [
        ("2015-01-01", "31", None, False),
        ("2015-01-01", "32", None, False),
        ("2015-01-02", "33", None, False),
        ("2015-01-04", "40", "emergency", True),
        ("2015-01-05", "40", None, False),
    ]
    codes = ingested["codes"].set_index("code")
    assert codes.loc["31", ["name", "group"]].tolist() == ["metformin", "DRUGS USED IN DIABETES"]
    assert list(codes.loc["40", "classes"]) == ["41", "Bleeding"]
    assert ingested.quality("drug_exposure")["rejected: not mapped to a standard concept"] == 1
    ingested.assert_every_row_is_accounted_for()


def test_meds(spark, tmp_path):
    rows = [
        (None, "GENDER//F"),
        (None, "RACE//WHITE"),
        ("1950-03-01", "MEDS_BIRTH"),
        ("2015-01-01", "DIAGNOSIS//ICD//9//4019"),
        ("2015-02-01", "MEDICATION//START//Heparin"),
        ("2015-02-02", "MEDICATION//STOP//Heparin"),
        ("2015-02-03", "LAB//50912"),
        ("2015-03-01", "OPS//5-470"),
        ("2015-04-01", "MEDS_DEATH"),
    ]
    data = pd.DataFrame(rows, columns=["time", "code"]).astype({"time": "datetime64[us]"}).assign(subject_id=1)
    for path in ("data/train", "metadata"):
        (tmp_path / path).mkdir(parents=True)
    data.to_parquet(tmp_path / "data/train/0.parquet")
    pd.DataFrame({"code": [rows[3][1]], "description": ["Hypertension"]}).to_parquet(
        tmp_path / "metadata/codes.parquet"
    )
    source = {"layout": "meds", "path": tmp_path, "derive_coverage": True, "prefixes": {"OPS": "procedure:ops"}}
    ingested = Ingested(spark, tmp_path / "warehouse", **source)
    assert ingested.rows("persons", "person_id", "birth_year", "sex", "death_date") == [(1, 1950, "F", "2015-04-01")]
    assert ingested.rows("coverage", "start_date", "end_date") == [("2015-01-01", "2015-03-01")]
    assert ingested.rows("codes", "kind", "system", "code", "name") == [
        ("diagnosis", "icd9", "4019", "Hypertension"),
        ("drug", "local", "Heparin", "Heparin"),
        ("procedure", "ops", "5-470", "5-470"),
    ]
    assert ingested.quality("data (persons)")["read"] + ingested.quality("data (events)")["read"] == len(rows)
    ingested.assert_every_row_is_accounted_for()
