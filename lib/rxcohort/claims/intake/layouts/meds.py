"""The Medical Event Data Standard: one table of (subject_id, time, code), whose prefixes tell what each code is."""

from collections.abc import Mapping
from functools import partial

import pandas as pd
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from rxcohort.claims.intake.columns import Columns, Computed
from rxcohort.claims.intake.feeds import Feed, Layout, computed
from rxcohort.claims.intake.files.listing import Shelf
from rxcohort.claims.intake.references import read_reference
from rxcohort.claims.spelling import STANDARD_SYSTEMS, system_name
from rxcohort.settings.source import EventMapping, PersonMapping, SourceSettings, Value

_DESCRIPTIONS = "metadata/codes"
_PREFIXES = {
    **dict.fromkeys(["DIAGNOSIS", "CONDITION", "DX"], "diagnosis"),
    **dict.fromkeys(["MEDICATION", "MEDICATION//START", "DRUG", "PRESCRIPTION", "RX"], "drug"),
    **dict.fromkeys(["PROCEDURE", "PROCEDURE//START"], "procedure"),
    **dict.fromkeys(["MEDICATION//STOP", "PROCEDURE//END"], "none"),
    **{prefix: f"diagnosis:{prefix}" for prefix in ("ICD9CM", "ICD10CM", "ICD9", "ICD10")},
    **{prefix: f"procedure:{prefix}" for prefix in ("ICD9Proc", "ICD10PCS", "CPT", "CPT4", "HCPCS")},
    **{prefix: f"drug:{prefix}" for prefix in ("NDC", "RxNorm")},
}
_SEX = r"(?i)^(?:gender|sex)[/_:]+(\w+)$"


def meds(settings: SourceSettings, shelf: Shelf) -> Layout:
    def time_of(code: str) -> Computed:
        def compute(columns: Columns) -> Column:
            day = F.date_from_unix_date(columns.one("time").day(settings.dates, sas=False))
            return F.when(columns.one("code").raw == code, day)

        return Computed("date", compute)

    def is_about_person(columns: Columns) -> Column:
        code = F.coalesce(columns.one("code").raw, F.lit(""))
        return code.isin("MEDS_BIRTH", "MEDS_DEATH") | code.rlike(_SEX) | ~columns.one("time").is_given

    sex = Computed("string", lambda columns: F.regexp_extract(columns.one("code").raw, _SEX, 1))
    persons = PersonMapping(table=["data"], person_id="subject_id", sex=computed(Value(), column=sex))
    persons = computed(persons, birth_date=time_of("MEDS_BIRTH"), death_date=time_of("MEDS_DEATH"))
    events = EventMapping(table=["data"], person_id="subject_id", date="time", kind=Value(), system=Value())
    references = [_DESCRIPTIONS] if shelf.has(_DESCRIPTIONS) else []
    return Layout(
        [
            Feed("data", persons, only=Computed("boolean", is_about_person)),
            Feed("data", events, only=Computed("boolean", lambda columns: ~is_about_person(columns))),
        ],
        describe=partial(_describe, shelf, _PREFIXES | settings.prefixes),
        references=references,
    )


def split_code(text: str, prefixes: Mapping[str, str]) -> tuple[str, str, str]:
    """Kind, system and code of `DIAGNOSIS//ICD//9//4019`, by its longest prefix. The kind is empty if it has none."""
    parts = text.split("//") if "//" in text else text.split("/", 1)
    for length in range(len(parts) - 1, 0, -1):
        if meaning := prefixes.get("//".join(parts[:length]).casefold()):
            kind, _, system = meaning.partition(":")
            rest = parts[length:]
            stated = system_name("".join(rest[:-1]))
            if stated in (*STANDARD_SYSTEMS, "icd"):
                return kind, stated, rest[-1]
            # What follows a drug's name is its route or status.
            return kind, system, rest[0] if kind == "drug" else "//".join(rest)
    return "", "", text


def _describe(shelf: Shelf, prefixes: Mapping[str, str], spark: SparkSession, spellings: pd.DataFrame) -> pd.DataFrame:
    folded = {prefix.casefold().rstrip("/"): meaning.casefold() for prefix, meaning in prefixes.items()}
    kind, system, code = zip(*(split_code(text, folded) for text in spellings["code"]), strict=True)
    if shelf.has(_DESCRIPTIONS):
        table = read_reference(spark, shelf.find([_DESCRIPTIONS]), ["code", "description?"]).dropna()
        spellings = spellings.assign(
            name=spellings["code"].map(table.groupby("code")["description?"].min()).astype(object)
        )
    reason = ["not a drug, diagnosis or procedure" if each in ("", "none") else None for each in kind]
    return spellings.assign(kind=kind, system=system, code=code, reason=reason)
