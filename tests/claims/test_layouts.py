"""The built-in layouts, on made-up deliveries."""

import re
from datetime import date

import pandas as pd
import pyreadstat
import pytest

from rxcohort.claims.intake.files.listing import TableFinder
from rxcohort.claims.intake.layouts.marketscan import delivered, latest_versions
from rxcohort.claims.intake.layouts.meds import meanings, split_code
from rxcohort.claims.intake.losses import source_cautions
from rxcohort.claims.timelines import Care
from rxcohort.errors import UserError
from rxcohort.simulator import Scenario, build_world, draw_population, simulate, to_tables
from tests.claims.support import Ingested, write


def sas_day(*day):
    return (date(*day) - date(1960, 1, 1)).days


def visits(ingested):
    return ingested.rows("records", "date", "end_date", "setting", kind="visit")


def results(ingested):
    return ingested.rows("records", "code", "value", "unit", "result", kind="measurement")


def care_by_day(ingested, code):
    """All the settings of each of the first person's events of a code, where `events` shows only one."""
    [(code_id,)] = ingested.rows("codes", "code_id", code=code)
    person = ingested.project.table("timelines").first()
    settings = Care.INPATIENT | Care.OUTPATIENT | Care.EMERGENCY
    return [care & settings for each, care in zip(person.codes, person.care, strict=True) if each == code_id]


@pytest.mark.slow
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


@pytest.mark.slow
def test_marketscan_medicaid(spark, tmp_path):
    tables = {
        "t": """
            ENROLID,DTSTART,DTEND,DRUGCOVG,MEDICARE,DOBYR,SEX
            1,2016-01-01,2016-01-31,0,0,1950,1
            1,2016-02-01,2016-02-29,1,0,1950,1
            1,2016-03-01,2016-03-31,1,1,1950,1
        """,
        "d": "ENROLID,SVCDATE,NDCNUM,DAYSUPP,METQTY\n1,2016-02-01,00093100101,30,60\n",
        "o": """
            ENROLID,SVCDATE,DX1,STDPLAC,REVCODE,SVCSCAT
            1,2016-02-01,I10,22,0450,12210
            1,2016-02-02,I10,22,981,
            1,2016-02-03,I10,22,,12220
            1,2016-02-04,I10,22,0460,12201
        """,
        "s": "ENROLID,SVCDATE,DX1,REVCODE\n1,2016-02-10,K922,0459\n1,2016-02-11,D62,0120\n",
        "i": "ENROLID,ADMDATE,DISDATE,PDX\n1,2016-02-10,2016-02-14,K250\n",
        "r": """
            ENROLID,SVCDATE,LOINCCD,RESULT,RESUNIT,RESLTCAT
            1,2016-02-05,2160-0,1.2,mg/dL,
            1,2016-02-05,2106-3,0,,NEG
            1,2016-02-05,,7,,
        """,
    }
    write(tmp_path / "data", redbook="NDCNUM,GENNME\n00093100101,Metformin\n")
    write(tmp_path / "data", **{f"medicaid_{letter}_2016_v1": text for letter, text in tables.items()})
    ingested = Ingested(spark, tmp_path / "warehouse", layout="marketscan", path=tmp_path / "data")
    assert ingested.rows("coverage", "start_date", "end_date") == [("2016-02-01", "2016-02-29")]
    assert ingested.quality("T (coverage)")["rejected: also in Medicare, whose claims are not seen"] == 1
    assert ingested.rows("events", "code", "quantity", kind="drug") == [("metformin", 60)]
    assert care_by_day(ingested, "I10") == [Care.EMERGENCY] * 3 + [Care.OUTPATIENT]
    assert care_by_day(ingested, "K922") == [Care.INPATIENT | Care.EMERGENCY]
    assert care_by_day(ingested, "D62") == [Care.INPATIENT]
    assert visits(ingested) == [("2016-02-10", "2016-02-14", "inpatient")]
    assert results(ingested) == [("2106-3", None, None, "NEG"), ("2160-0", 1.2, "mg/dL", None)]
    ingested.assert_every_row_is_accounted_for()


def test_medicaid_is_not_merged_with_other_people():
    with pytest.raises(UserError, match="both mdcdt151 and ccaet151"):
        latest_versions([f"{database}{letter}151" for database in ("ccae", "mdcd") for letter in "dot"], "here")


@pytest.mark.parametrize("name", ["mdcdd15", "MDCDD151", "mdcd_d_2015", "2015/medicaid_d_2015_v2"])
def test_marketscan_names_give_their_year(name):
    others = [name.lower().replace("dd15", f"d{letter}15").replace("_d_", f"_{letter}_") for letter in "ot"]
    assert latest_versions([name, *others], "here")[0]["D"] == [name]
    with pytest.raises(UserError, match=r"tables of \w+15, but not"):
        latest_versions([name, *others, others[0].replace("o15", "i16").replace("o_2015", "i_2016")], "here")


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return TableFinder(str(folder))


@pytest.mark.parametrize(
    "name", ["2016.zip", "ccae_2016.tar.gz", "2016/part1.7z", "ccaed161 (1).csv", "2016/sas/ccaeo161_b.sas7bdat"]
)
def test_a_part_of_a_marketscan_delivery_that_is_not_read_is_refused(tmp_path, name):
    with pytest.raises(UserError, match=re.escape(name)):
        list(delivered(touch(tmp_path, "ccaed151.csv", name)))


def test_other_files_may_lie_beside_a_marketscan_delivery(tmp_path):
    others = "2015.zip", "manuals.zip", "2015/ccaea151.zip", "cohort_2015.csv.zip"
    assert list(delivered(touch(tmp_path, "2015/sas/ccaed151.csv", *others))) == ["2015/sas/ccaed151"]


@pytest.mark.slow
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


@pytest.mark.slow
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
        (None, "RACE//WHITE"),
        ("1950-03-01", "MEDS_BIRTH"),
        ("1950-03-01", "MIMIC_IV_Gender/F"),
        ("1950-03-01", "Ethnicity/Hispanic"),
        ("2015-01-01", "DIAGNOSIS//ICD//9//4019"),
        ("2015-01-02", "SNOMED/123"),
        ("2015-02-01", "HOSPITAL_ADMISSION//URGENT//UNK"),
        ("2015-02-01", "MEDICATION//START//Heparin"),
        ("2015-02-02", "MEDICATION//STOP//Heparin"),
        ("2015-02-02", "MEDICATION//Warfarin//Not Given"),
        ("2015-02-03", "LAB//50912//mg/dL", 1.2, "1.2"),
        ("2015-02-03", "LOINC/2106-3", None, "negative"),
        ("2015-02-04", "SURPRISE//1"),
        ("2015-03-01", "OPS//5-470"),
        ("2015-04-01", "MEDS_DEATH"),
    ]
    data = pd.DataFrame(rows, columns=["time", "code", "numeric_value", "text_value"]).assign(subject_id=1)
    for path in ("data/train", "metadata"):
        (tmp_path / path).mkdir(parents=True)
    data.astype({"time": "datetime64[us]", "numeric_value": "float32"}).to_parquet(tmp_path / "data/train/0.parquet")
    pd.DataFrame({"code": [rows[4][1]], "description": ["Hypertension"]}).to_parquet(
        tmp_path / "metadata/codes.parquet"
    )
    source = {"layout": "meds", "path": tmp_path, "derive_coverage": True, "prefixes": {"OPS": "procedure:ops"}}
    ingested = Ingested(spark, tmp_path / "warehouse", **source)
    assert ingested.rows("persons", "person_id", "birth_year", "sex", "death_date") == [(1, 1950, "F", "2015-04-01")]
    assert ingested.rows("coverage", "start_date", "end_date") == [("2015-01-01", "2015-03-01")]
    assert ingested.rows("events", "kind", "system", "code") == [
        ("diagnosis", "icd9", "4019"),
        ("diagnosis", "snomed", "123"),
        ("drug", "local", "Heparin"),
        ("measurement", "local", "50912"),
        ("measurement", "loinc", "2106-3"),
        ("procedure", "ops", "5-470"),
    ]
    assert ingested.rows("codes", "name", code="4019") == [("Hypertension",)]
    assert results(ingested) == [("2106-3", None, None, "negative"), ("50912", 1.2, "mg/dL", None)]
    assert visits(ingested) == [("2015-02-01", None, "inpatient")]
    [caution] = source_cautions(ingested["quality"])
    assert caution.endswith("left out: code of no known kind.")
    assert ingested.quality("data (persons)")["read"] + ingested.quality("data (events)")["read"] == len(rows)
    ingested.assert_every_row_is_accounted_for()


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("DIAGNOSIS//ICD//10//E119", ("diagnosis", "icd10", "E119")),
        ("DIAGNOSIS//ICD//11//BA00", ("diagnosis", "", "ICD//11//BA00")),
        ("MEDICATION//START//Heparin", ("drug", "", "Heparin")),
        ("MEDICATION//END//Heparin", ("end", "", "Heparin")),
        ("DRUG//STOP//Heparin", ("end", "", "Heparin")),
        ("MEDICATION//Codeine/Guaifenesin//Administered", ("drug", "", "Codeine/Guaifenesin")),
        ("MEDICATION//NDC//00093100101//Refused", ("withheld", "ndc", "00093100101")),
        ("ICD9CM/401.9", ("diagnosis", "icd9cm", "401.9")),
        ("SNOMED/80146002", ("procedure", "snomed", "80146002")),
        ("LAB//RESULT//50912//mg/dL", ("measurement", "", "50912")),
        ("LAB//10//mg/dL", ("measurement", "", "10")),
        ("LAB//LOINC//2160-0//mg/dL", ("measurement", "loinc", "2160-0")),
        ("LAB//CHEMISTRY//Sodium", ("measurement", "", "CHEMISTRY//Sodium")),
        ("BMI (kg/m2)", ("measurement", "", "BMI (kg/m2)")),
        ("ED_REGISTRATION", ("visit", "", "ED_REGISTRATION")),
        ("OTHER//1", ("", "", "OTHER//1")),
    ],
)
def test_meds_codes_are_split_by_their_longest_prefix(text, parts):
    assert split_code(text, meanings({"SNOMED/80146002": "procedure:snomed"})) == parts


@pytest.mark.parametrize(
    ("kind", "statuses"),
    [
        ("drug", ["Administered", "Delayed Administered", "Restarted", "Removed Existing / Applied New", "PO", "UNK"]),
        ("withheld", ["Not Given per Sliding Scale", "Delayed Not Started", "Hold Dose", "Delayed ", "MISSED"]),
        ("end", ["Stopped", "Stopped - Unscheduled", "Delayed Stopped", "Removed", "END"]),
    ],
)
def test_only_a_meds_dose_that_was_given_is_a_fill(kind, statuses):
    assert {split_code(f"MEDICATION//Heparin//{status}", meanings({}))[0] for status in statuses} == {kind}


@pytest.mark.slow
def test_sentinel_from_sas(spark, tmp_path):
    day = sas_day(2016, 2, 1)
    tables = {
        "demographic": ("Birth_Date Sex", [(sas_day(1950, 5, 1), "F")]),
        "enrollment": (
            "Enr_Start Enr_End MedCov DrugCov",
            [(day - 400, day - 201, "Y", "N"), (day - 200, day - 1, "A", "Y"), (day, day + 400, "Y", "Y")],
        ),
        "death": ("DeathDt DtImpute Confidence", [(day + 5, "N", "P"), (sas_day(2016, 6, 15), "D", "E")]),
        "dispensing": (
            "RxDate Rx Rx_CodeType RxSup RxAmt",
            [(day, "00002123401", "ND", 30, 60), (day, "2123401", "RN", 10, 20)],
        ),
        "diagnosis": (
            "ADate EncType DX Dx_Codetype PDX",
            [
                (day, "IP", "K92.2", 10, "P"),
                (day, "ED", "5789", 9, ""),
                (day, "IS", "BA00", 11, "S"),
                (day, "AV", "E119", None, ""),
            ],
        ),
        "procedure": ("ADate EncType PX PX_CodeType", [(day, "AV", "99213", "C4"), (day, "OA", "0450", "RE")]),
        "encounter": ("ADate DDate EncType", [(day, day + 3, "IP"), (day + 9, None, "AV")]),
        "lab_result": (
            "MS_Test_Name LOINC Lab_dt Result_dt MS_Result_N MS_Result_unit MS_Result_C",
            [("CREATININE", "2160-0", day, day + 1, 1.2, "MG/DL", ""), ("PG", "", None, day, None, "", "NEGATIVE")],
        ),
    }
    folder = write(tmp_path / "data", redbook="NDCNUM,GENNME\n00002123401,Duloxetine\n")
    for name, (columns, rows) in tables.items():
        frame = pd.DataFrame(rows, columns=columns.split()).assign(PatID=7)
        pyreadstat.write_sas7bdat(frame, str(folder / f"{name}.sas7bdat"))
    ingested = Ingested(spark, tmp_path / "warehouse", layout="sentinel", path=folder, redbook=folder / "redbook.csv")
    assert ingested.rows("persons", "person_id", "birth_year", "sex", "death_date") == [(7, 1950, "F", "2016-06-30")]
    assert ingested.rows("coverage", "start_date", "end_date") == [("2016-02-01", "2016-06-30")]
    assert ingested.rows("events", "system", "code", "days_supply", "quantity", kind="drug") == [
        ("local", "duloxetine", 30, 60),
        ("rxnorm", "2123401", 10, 20),
    ]
    assert ingested.rows("events", "system", "code", "setting", "principal", kind="diagnosis") == [
        ("icd10", "K922", "inpatient", True),
        ("icd11", "BA00", None, False),
        ("icd9", "5789", "emergency", False),
    ]
    assert ingested.quality("diagnosis")["rejected: no code type"] == 1
    assert ingested.rows("events", "system", "code", kind="procedure") == [("hcpcs", "99213"), ("revenue", "0450")]
    assert visits(ingested) == [("2016-02-01", "2016-02-04", "inpatient"), ("2016-02-10", None, "outpatient")]
    assert results(ingested) == [
        ("2160-0", 1.2, "MG/DL", None),
        ("CREATININE", 1.2, "MG/DL", None),
        ("PG", None, None, "NEGATIVE"),
    ]
    ingested.assert_every_row_is_accounted_for()


@pytest.mark.slow
def test_pcornet(spark, tmp_path):
    folder = write(
        tmp_path / "data",
        DEMOGRAPHIC="patid,birth_date,sex\na,1950-05-01,M\nb,1960-01-01,UN\nc,1970-01-01,F\n",
        ENROLMENT="""
            patid,enr_start_date,enr_end_date,enr_basis
            a,2014-01-01,2016-12-31,I
            a,2014-06-01,2014-09-30,D
            a,2016-01-01,,D
            a,2017-06-01,2017-06-30,I
            b,2014-01-01,2016-12-31,I
            b,2014-01-01,2016-12-31,E
            b,2015-01-01,soon,D
            c,2015-01-01,2015-12-31,D
            c,2015-01-01,2015-06-30,I
        """,
        DEATH="patid,death_date,death_date_impute,death_match_confidence\nb,2017-01-01,B,NI\nc,2017-03-04,N,\n",
        DEATH_CAUSE="patid,death_cause\nb,I21\n",
        DISPENSING="patid,dispense_date,ndc,dispense_sup,dispense_amt\na,2016-02-01,00093100101,30,60\n",
        DIAGNOSIS="""
            patid,admit_date,dx_date,enc_type,dx,dx_type,pdx
            a,2016-02-01,2016-02-03,EI,K92.2,10,P
            a,,2016-02-04,TH,E11.9,NI,NI
            a,2016-02-05,,AV,I10,OT,NI
        """,
        PROCEDURES="""
            patid,admit_date,px_date,enc_type,px,px_type
            a,2016-02-01,2016-02-02,IP,0DJ08ZZ,10
            a,2016-02-01,,IP,99223,CH
            a,2016-02-07,,AV,55513071001,ND
        """,
        LAB_RESULT_CM="""
            patid,lab_loinc,specimen_date,result_date,result_num,result_unit,result_qual
            a,2160-0,,2016-02-02,1.2,mg/dL,NI
            a,,,2016-02-02,3,NI,NI
        """,
    )
    ingested = Ingested(spark, tmp_path / "warehouse", layout="pcornet", path=folder, icd=True)
    assert ingested.rows("persons", "person_id", "death_date") == [
        ("a", None),
        ("b", "2017-12-31"),
        ("c", "2017-03-04"),
    ]
    assert ingested.rows("coverage", "person_id", "start_date", "end_date") == [
        ("a", "2014-06-01", "2014-09-30"),
        ("a", "2016-01-01", "2016-12-31"),
        ("a", "2017-06-01", "2017-06-30"),
        ("c", "2015-01-01", "2015-06-30"),
    ]
    assert ingested.quality("enrollment")["rejected: unreadable end date"] == 1
    assert ingested.rows("events", "date", "kind", "system", "code") == [
        ("2016-02-01", "diagnosis", "icd10", "K922"),
        ("2016-02-01", "drug", "ndc", "00093100101"),
        ("2016-02-01", "procedure", "hcpcs", "99223"),
        ("2016-02-02", "measurement", "loinc", "2160-0"),
        ("2016-02-02", "procedure", "icd10", "0DJ08ZZ"),
        ("2016-02-04", "diagnosis", "icd10", "E119"),
        ("2016-02-05", "diagnosis", "other", "I10"),
        ("2016-02-07", "drug", "ndc", "55513071001"),
    ]
    assert results(ingested) == [("2160-0", 1.2, "mg/dL", None)]
    assert ingested.quality("encounter") == {"table not supplied": 0}
    ingested.assert_every_row_is_accounted_for()


@pytest.mark.slow
def test_medicare_stays_quantities_and_emergency_care(spark, tmp_path):
    months = "BENE_HI_CVRAGE_TOT_MONS,BENE_SMI_CVRAGE_TOT_MONS,PLAN_CVRG_MOS_NUM,BENE_HMO_CVRAGE_TOT_MONS"
    write(
        tmp_path,
        bene=f"DESYNPUF_ID,BENE_YEAR,BENE_BIRTH_DT,BENE_DEATH_DT,BENE_SEX_IDENT_CD,{months}\na,2009,19300101,,1,12,12,12,0",
        pde="DESYNPUF_ID,SRVC_DT,PROD_SRVC_ID,QTY_DSPNSD_NUM,DAYS_SUPLY_NUM\na,20090101,00093100101,60,30\n",
        carrier="DESYNPUF_ID,CLM_FROM_DT,ICD9_DGNS_CD_1\na,20090102,4019\n",
        inpatient="DESYNPUF_ID,CLM_ADMSN_DT,NCH_BENE_DSCHRG_DT,ICD9_DGNS_CD_1\na,20090208,20090210,5789\n",
        outpatient="""
            DESYNPUF_ID,CLM_FROM_DT,ICD9_DGNS_CD_1,HCPCS_CD_1,HCPCS_CD_2
            a,20090301,78039,36415,99284
            a,20090302,78039,99213,
        """,
    )
    ingested = Ingested(spark, tmp_path / "warehouse", layout="synpuf", path=tmp_path)
    assert ingested.rows("events", "quantity", kind="drug") == [(60,)]
    assert visits(ingested) == [("2009-02-08", "2009-02-10", "inpatient")]
    assert care_by_day(ingested, "78039") == [Care.EMERGENCY, Care.OUTPATIENT]


@pytest.mark.slow
def test_pcornet_without_periods_of_drug_cover_counts_insurance_and_says_so(spark, tmp_path):
    write(
        tmp_path,
        demographic="patid,birth_date,sex\na,1950-05-01,M\n",
        enrollment="patid,enr_start_date,enr_end_date,enr_basis\n"
        "a,2014-01-01,2016-12-31,I\na,2010-01-01,2013-12-31,E\n",
        dispensing="patid,dispense_date,ndc,dispense_sup\na,2016-02-01,00093100101,30\n",
        diagnosis="patid,admit_date,enc_type,dx,dx_type,pdx\na,2016-02-01,IP,K92.2,10,P\n",
    )
    ingested = Ingested(spark, tmp_path / "warehouse", layout="pcornet", path=tmp_path)
    assert ingested.rows("coverage", "start_date", "end_date") == [("2014-01-01", "2016-12-31")]
    assert "no periods of drug cover" in ingested["intake"]["cautions"].item()[-1]
