"""The Medical Event Data Standard: one table of (subject_id, time, code), whose prefixes tell what each code is."""

import re
from collections.abc import Mapping
from functools import partial

import pandas as pd
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from rxcohort.claims.intake.columns import Columns, Computed
from rxcohort.claims.intake.files.listing import TableFinder
from rxcohort.claims.intake.layouts.derived import first_given
from rxcohort.claims.intake.mapped_tables import Layout, MappedTable, computed
from rxcohort.claims.intake.quality import NO_KIND
from rxcohort.claims.intake.references import read_reference
from rxcohort.claims.spelling import STANDARD_SYSTEMS, system_name
from rxcohort.settings.source import EventMapping, PersonMapping, SourceSettings, Value

_DESCRIPTIONS = "metadata/codes"
_VISITS = {
    **dict.fromkeys(["HOSPITAL_ADMISSION", "MIMIC_IV_Admission", "Visit/IP"], "inpatient"),
    **dict.fromkeys(["ED_REGISTRATION", "Visit/ER"], "emergency"),
    "Visit/OP": "outpatient",
    "Visit/ERIP": "inpatient and emergency",
}
_PREFIXES = {
    **dict.fromkeys(["DIAGNOSIS", "CONDITION", "DX"], "diagnosis"),
    **dict.fromkeys(["MEDICATION", "MEDICATION//START", "DRUG", "PRESCRIPTION", "RX"], "drug"),
    **dict.fromkeys(["INFUSION_START", "MIMIC_IV_Drug"], "drug"),
    **dict.fromkeys(["PROCEDURE", "PROCEDURE//START"], "procedure"),
    **dict.fromkeys(["LAB", "LAB//RESULT", "VITAL", "MEASUREMENT", "SUBJECT_FLUID_OUTPUT"], "measurement"),
    **dict.fromkeys(["MIMIC_IV_LABITEM", "MIMIC_IV_ITEM", "MIMIC_IV_OMR", "MIMIC_IV_MicrobiologyTest"], "measurement"),
    **dict.fromkeys(["Blood Pressure", "BMI (kg/m2)", "Height (Inches)", "Weight (Lbs)", "eGFR"], "measurement"),
    **dict.fromkeys(["OBSERVATION", "DRG", "ICU_ADMISSION", "SUBJECT_WEIGHT_AT_INFUSION"], "observation"),
    **dict.fromkeys([*_VISITS, "Visit", "CMS Place of Service"], "visit"),
    **dict.fromkeys(["HOSPITAL_DISCHARGE", "ICU_DISCHARGE", "ED_OUT", "INFUSION_END"], "end"),
    **dict.fromkeys(["TRANSFER_TO", "LAB//SPECIMEN_COLLECTED", "CARE_SITE"], "none"),
    **{f"MIMIC_IV_{name}": "none" for name in ("Transfer", "Service", "Admission_Location", "Discharge_Location")},
    # These may be dated at birth. As observations they would make derived coverage begin then.
    **{
        source + name: "none"
        for source in ("", "MIMIC_IV_")
        for name in ("Race", "Ethnicity", "Language", "Insurance", "Marital_Status")
    },
    **{prefix: f"diagnosis:{prefix}" for prefix in ("ICD9CM", "ICD10CM", "ICD9", "ICD10", "SNOMED")},
    **{prefix: f"procedure:{prefix}" for prefix in ("ICD9Proc", "ICD10PCS", "CPT", "CPT4", "HCPCS")},
    **{prefix: f"drug:{prefix}" for prefix in ("NDC", "RxNorm")},
    "LOINC": "measurement:loinc",
}
#: Why a code is no event, by what stands in the place of its kind.
_REASONS = {
    "": NO_KIND,
    "none": "administrative code",
    "end": "the end of an earlier event",
    "withheld": "dose not given",
}
_END = re.compile(r"(?i)(delayed )?(end|ended|stop|stopped|discontinued|removed)\b(?!.*applied)")
_WITHHELD = re.compile(r"(?i)\b(not|hold|held|withheld|refused|declined|missed|omitted|skipped|cancell?ed)\b|^delayed$")
#: What follows the id of a test is its unit. What follows a word may be part of the test's name.
_TEST_AND_UNIT = r"(\d+(?:-\d)?)//(.+)"
# Early versions of the standard spelt birth and death in SNOMED.
_BIRTH, _DEATH = ("MEDS_BIRTH", "SNOMED/184099003", "SNOMED/3950001"), ("MEDS_DEATH", "SNOMED/419620001")
_SEX = r"(?i)^(?:MIMIC_IV_)?(?:gender|sex)[/_:]+(\w+)$"


def meds(settings: SourceSettings, finder: TableFinder) -> Layout:
    def time_of(codes: tuple[str, ...]) -> Computed:
        def compute(columns: Columns) -> Column:
            day = F.date_from_unix_date(columns.one("time").day(settings.dates, sas=False))
            return F.when(columns.one("code").raw.isin(*codes), day)

        return Computed("date", compute)

    def is_about_person(columns: Columns) -> Column:
        code = F.coalesce(columns.one("code").raw, F.lit(""))
        return code.isin(*_BIRTH, *_DEATH) | code.rlike(_SEX) | ~columns.one("time").is_given

    prefixes = meanings(settings.prefixes)
    sex = Computed("string", lambda columns: F.regexp_extract(columns.one("code").raw, _SEX, 1))
    persons = PersonMapping(table=["data"], person_id="subject_id", sex=computed(Value(), column=sex))
    persons = computed(persons, birth_date=time_of(_BIRTH), death_date=time_of(_DEATH))
    references = [_DESCRIPTIONS] if finder.has(_DESCRIPTIONS) else []
    return Layout(
        [
            MappedTable("data", persons, only=Computed("boolean", is_about_person)),
            MappedTable("data", _events(prefixes), only=Computed("boolean", lambda columns: ~is_about_person(columns))),
        ],
        describe=partial(_describe, finder, prefixes),
        references=references,
    )


def meanings(own: Mapping[str, str]) -> dict[str, str]:
    """The `kind` or `kind:system` of the built-in prefixes and the user's `own`, in lower case."""
    return {prefix.casefold().rstrip("/"): meaning.casefold() for prefix, meaning in {**_PREFIXES, **own}.items()}


def split_code(text: str, prefixes: Mapping[str, str]) -> tuple[str, str, str]:
    """Kind, system and code of `DIAGNOSIS//ICD//9//4019`, by its longest prefix.

    A code that is no event has a key of `_REASONS` for its kind.
    """
    parts = text.split("//") if "//" in text else text.split("/", 1)
    if meaning := prefixes.get(text.casefold()):
        kind, _, system = meaning.partition(":")
        return kind, system, parts[-1] if system else text
    for length in range(len(parts) - 1, 0, -1):
        if meaning := prefixes.get("//".join(parts[:length]).casefold()):
            kind, _, system = meaning.partition(":")
            if kind in ("observation", "visit") and not system:
                return kind, system, text
            return _split_rest(kind, system, parts[length:])
    return "", "", text


def _split_rest(kind: str, system: str, rest: list[str]) -> tuple[str, str, str]:
    """Kind, system and code, from the parts that follow a prefix."""
    if len(rest) > 1 and rest[0].upper() in ("END", "STOP"):
        return "end", system, "//".join(rest[1:])
    has_suffix = kind in ("drug", "measurement")
    stated = system_name("".join(rest[:-1][: 1 if has_suffix else None]))
    if stated in (*STANDARD_SYSTEMS, "icd") and not (has_suffix and rest[0].isdigit()):
        system, rest = stated, rest[1:] if has_suffix else rest[-1:]
    if kind == "drug":  # What follows a drug's name is its route or status.
        statuses = [part.strip() for part in rest[1:]]
        kind = "withheld" if any(map(_WITHHELD.search, statuses)) else "end" if any(map(_END.match, statuses)) else kind
        return kind, system, rest[0]
    code = "//".join(rest)
    test = re.fullmatch(_TEST_AND_UNIT, code) if kind == "measurement" else None
    return kind, system, test[1] if test else code


def _events(prefixes: Mapping[str, str]) -> EventMapping:
    tests = "|".join(re.escape(prefix) for prefix, meaning in prefixes.items() if meaning.startswith("measurement"))

    def unit(columns: Columns) -> Column:
        suffix = F.regexp_extract(columns.one("code").raw, rf"(?i)^(?:{tests})//(?:loinc//)?{_TEST_AND_UNIT}", 2)
        return F.coalesce(columns.one("unit?").text(), F.when(suffix != "UNK", suffix))

    def result(columns: Columns) -> Column:
        text = columns.one("text_value?")
        return F.when(text.decimal().isNull(), text.text())

    visits = {prefix + rest: setting for prefix, setting in _VISITS.items() for rest in ("", "/*")}
    settings = [Value(column="setting?"), Value(column="code", map=visits)]
    return computed(
        EventMapping(
            table=["data"], person_id="subject_id", date="time", kind=Value(), system=Value(), setting=settings
        ),
        # By way of text, a 32-bit 1.2 stays 1.2 and does not become 1.20000005.
        value=first_given("numeric_value?", "text_value?"),
        unit=Computed("string", unit),
        result=Computed("string", result),
    )


def _describe(
    finder: TableFinder, prefixes: Mapping[str, str], spark: SparkSession, spellings: pd.DataFrame
) -> pd.DataFrame:
    kind, system, code = zip(*(split_code(text, prefixes) for text in spellings["code"]), strict=True)
    if finder.has(_DESCRIPTIONS):
        table = read_reference(spark, finder.find([_DESCRIPTIONS]), ["code", "description?"]).dropna()
        spellings = spellings.assign(
            name=spellings["code"].map(table.groupby("code")["description?"].min()).astype(object)
        )
    return spellings.assign(kind=kind, system=system, code=code, reason=list(map(_REASONS.get, kind)))
