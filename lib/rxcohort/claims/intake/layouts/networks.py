"""What the data models of Sentinel and PCORnet share: their tables and their value sets."""

import re
from dataclasses import replace
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F

from rxcohort.claims.intake.columns import Columns, Computed
from rxcohort.claims.intake.files.listing import TableFinder
from rxcohort.claims.intake.layouts.derived import has_value, lacks
from rxcohort.claims.intake.mapped_tables import Layout, MappedTable, computed
from rxcohort.claims.intake.values import is_one_of
from rxcohort.settings.source import EventMapping, PersonMapping, SourceSettings, Value

PERSON = "patid"
_TABLES = {
    "demographic": "demographics?",
    "enrollment": "enroll?ments?",
    "dispensing": "dispensings?",
    "diagnosis": "diagnos[ie]s",
    "procedure": "procedures?",
    "encounter": "encounters?",
    "death": "deaths?",
    "lab_result": "lab(oratory)?s?(_?results?)?(_cm)?",
}
_REQUIRED = ("demographic", "dispensing", "diagnosis")
_SYSTEMS = {
    **dict.fromkeys(["09", "9"], "icd9"),
    **dict.fromkeys(["C2", "C3", "C4", "HC", "CH"], "hcpcs"),
    **dict.fromkeys(["SM", "SN", "SK"], "snomed"),
    **{"10": "icd10", "11": "icd11", "ND": "ndc", "RN": "rxnorm", "LC": "loinc", "RE": "revenue"},
    **{"AT": "atc", "DI": "din", "DM": "dmd", "CP": "ccp", "CX": "cci"},
}
# A non-acute stay (IS) is no hospital admission, and a consultation in an institution (IC) may be in any setting.
_SETTINGS = {
    **dict.fromkeys(["AV", "OA", "TH", "OS"], "outpatient"),
    **{"ED": "emergency", "IP": "inpatient", "EI": "inpatient and emergency"},
}


def layout_from(finder: TableFinder, tables: list[MappedTable]) -> Layout:
    """A layout of the `tables` that the source has, under any of their usual names, which may end in a number."""
    found, notes = [], []
    for table in tables:
        names = [name for name in finder.names() if re.fullmatch(rf"(?i)({_TABLES[table.label]})([_-]?\d+)*", name)]
        if names or table.label in _REQUIRED:
            mapping = table.mapping.model_copy(update={"table": names or [table.label], "person_id": PERSON})
            found.append(replace(table, mapping=mapping))
        else:
            notes.append((table.label, "table not supplied", 0))
    return Layout(found, notes=notes, sas_dates=True)


def events(kind: str, **columns: Any) -> EventMapping:
    """A mapping of events of one kind, any of whose columns may be computed."""
    named = {name: column for name, column in columns.items() if not isinstance(column, Computed)}
    mapping = EventMapping.model_validate({"kind": {"value": kind}, **named})
    return computed(mapping, **{name: column for name, column in columns.items() if name not in named})


def stated(name: str) -> Computed:
    """A column's text, or null where it says "no information" or "unknown"."""

    def compute(columns: Columns) -> Column:
        field = columns.one(name)
        return F.when(~is_one_of(field.word(), ["NI", "UN"]), field.text())

    return Computed("string", compute)


def setting(encounter_type: str) -> Value:
    return Value(column=encounter_type, map=_SETTINGS)


def typed(label: str, mapping: EventMapping, code_type: str, by_date: bool = False) -> MappedTable:
    """A table whose codes each have a type. A code without one is rejected, or is ICD `by_date`."""
    text = stated(code_type)
    system = computed(
        Value(map=_SYSTEMS | {"icd": "icd"}, value="other"),
        column=Computed("string", lambda columns: F.coalesce(text.compute(columns), F.lit("icd"))),
    )
    is_untyped = Computed("boolean", lambda columns: text.compute(columns).isNull())
    rejects = {} if by_date else {"no code type": is_untyped}
    return MappedTable(label, mapping.model_copy(update={"system": system}), rejects=rejects)


def diagnoses(settings: SourceSettings, date: str | Computed, code_type: str, encounter_type: str) -> MappedTable:
    principal = Value(column="pdx", map={"P": "yes"})
    mapping = events("diagnosis", date=date, code="dx", setting=setting(encounter_type), principal=principal)
    return typed("diagnosis", mapping, code_type, by_date=settings.icd)


def procedures(date: str | Computed, code_type: str, encounter_type: str) -> MappedTable:
    """A procedure that is coded as an NDC is a drug that was given."""
    mapping = events("procedure", date=date, code="px", setting=setting(encounter_type))
    kind = Value(column=code_type, map={"ND": "drug"}, value="procedure")
    return typed("procedure", mapping.model_copy(update={"kind": kind}), code_type)


def encounters(date: str, end_date: str, encounter_type: str) -> MappedTable:
    return MappedTable("encounter", events("visit", date=date, end_date=end_date, setting=setting(encounter_type)))


def demographics() -> MappedTable:
    return MappedTable("demographic", PersonMapping(birth_date="birth_date"))


def deaths(settings: SourceSettings, date: str, imputed: str, confidence: str) -> MappedTable:
    """An imputed date is cut back to its month, or to December of its year, which ingest takes for their last days."""

    def known_part(columns: Columns) -> Column:
        died, parts = columns.one(date), columns.one(imputed).word()
        day = F.date_from_unix_date(died.day(settings.dates, sas=True))
        month = F.when(parts == "d", F.month(day)).when(parts.isin("m", "b"), 12)
        return F.coalesce(F.concat(F.year(day).cast("string"), F.lit("-"), month.cast("string")), died.text())

    mapping = computed(PersonMapping(birth_year="birth_year?", sex=Value()), death_date=Computed("string", known_part))
    rejects = {"death of poor confidence": has_value(confidence, "P"), "death without a date": lacks(date)}
    return MappedTable("death", mapping, rejects=rejects)
