"""CMS's Medicare files (DE-SynPUF), under CMS's own names or as `bene`, `carrier`, `inpatient`, `outpatient`, `pde`."""

import re
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F

from rxcohort.claims.intake.columns import Columns, Computed
from rxcohort.claims.intake.files.listing import TableFinder
from rxcohort.claims.intake.mapped_tables import Layout, MappedTable, computed
from rxcohort.errors import UserError
from rxcohort.settings.source import CoverageMapping, EventMapping, PersonMapping, SourceSettings, Value

_PERSON = "DESYNPUF_ID"
_NAMES = {
    "bene": "Beneficiary_Summary",
    "pde": "Prescription_Drug_Events",
    "carrier": "Carrier_Claims",
    "inpatient": "Inpatient_Claims",
    "outpatient": "Outpatient_Claims",
}
_PRINCIPAL = {"kind": "diagnosis", "system": "icd9", "code": "ICD9_DGNS_CD_1", "principal": "yes"}
_OTHER_CODES = [
    {"kind": "diagnosis", "system": "icd9", "code": ["ICD9_DGNS_CD_#", "ADMTNG_ICD9_DGNS_CD?", "LINE_ICD9_DGNS_CD_#?"]},
    {"kind": "procedure", "system": "icd9", "code": "ICD9_PRCDR_CD_#?"},
    {"kind": "procedure", "system": "hcpcs", "code": "HCPCS_CD_#?"},
]
_STAY = {"kind": "visit", "end_date": "NCH_BENE_DSCHRG_DT?"}
_CLAIM = {**_PRINCIPAL, "date": "CLM_FROM_DT", "also": _OTHER_CODES}


def _outpatient_setting(columns: Columns) -> Column:
    """The files have no revenue codes, so a visit to an emergency department is known by its HCPCS code."""
    codes = F.concat_ws(" ", *(field.text() for field in columns.all("HCPCS_CD_#?")))
    return F.when(codes.rlike(r"\b9928[1-5]\b"), "emergency").otherwise("outpatient")


_EVENTS: dict[str, dict[str, Any]] = {
    "pde": {
        "kind": "drug",
        "system": "ndc",
        "code": "PROD_SRVC_ID",
        "date": "SRVC_DT",
        "days_supply": "DAYS_SUPLY_NUM",
        "quantity": "QTY_DSPNSD_NUM?",
    },
    "carrier": _CLAIM,  # A physician's claim may come from any setting.
    "inpatient": {**_CLAIM, "date": "CLM_ADMSN_DT", "setting": "inpatient", "also": [*_OTHER_CODES, _STAY]},
    "outpatient": {**_CLAIM, "setting": computed(Value(), column=Computed("string", _outpatient_setting))},
}


def synpuf(settings: SourceSettings, finder: TableFinder) -> Layout:
    tables = {}
    for short, long in _NAMES.items():
        tables[short] = [name for name in finder.names() if re.fullmatch(f"{short}|.*{long}.*", name, re.IGNORECASE)]
        if not tables[short]:
            raise UserError(f"{settings.path} has no table {short}, nor one with {long} in its name.")
    persons = {"birth_date": "BENE_BIRTH_DT", "sex": "BENE_SEX_IDENT_CD", "death_date": "BENE_DEATH_DT"}
    mapped = [
        MappedTable("bene", PersonMapping.model_validate({"table": tables["bene"], "person_id": _PERSON, **persons}))
    ]
    mapped += [_coverage(table, settings.dates) for table in tables["bene"]]
    for short, mapping in _EVENTS.items():
        mapped.append(
            MappedTable(short, EventMapping.model_validate({"table": tables[short], "person_id": _PERSON, **mapping}))
        )
    return Layout(mapped)


def _coverage(table: str, dates: str | None) -> MappedTable:
    """The files give a count of covered months, not which. So a year counts only if all of it, until death, is."""
    in_name = re.search(r"(?<!\d)20\d\d(?!\d)", table)

    def year(columns: Columns) -> Column:
        return F.lit(int(in_name[0])) if in_name else columns.one("BENE_YEAR").integer()

    def day(month_and_day: str) -> Computed:
        return Computed("string", lambda columns: F.concat(year(columns).cast("string"), F.lit(month_and_day)))

    def is_partial(columns: Columns) -> Column:
        death = F.date_from_unix_date(columns.one("BENE_DEATH_DT").day(dates, sas=False))
        alive = F.when(F.year(death) == year(columns), F.month(death)).otherwise(12)
        parts = ("BENE_HI_CVRAGE_TOT_MONS", "BENE_SMI_CVRAGE_TOT_MONS", "PLAN_CVRG_MOS_NUM")
        return F.least(*(F.coalesce(columns.one(part).number(), F.lit(0)) for part in parts)) < alive

    rejects = {
        "Parts A, B and D not held all year": Computed("boolean", is_partial),
        "in an HMO, whose claims are not seen": Computed(
            "boolean", lambda columns: columns.one("BENE_HMO_CVRAGE_TOT_MONS").number() > 0
        ),
    }
    mapping = computed(
        CoverageMapping(table=[table], person_id=_PERSON), start_date=day("-01-01"), end_date=day("-12-31")
    )
    return MappedTable("bene", mapping, rejects=rejects)
