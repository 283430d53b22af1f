"""MarketScan: tables named like `ccaed151`, for database, table letter, year and version."""

import re
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F

from rxcohort.claims.intake.columns import Columns, Computed
from rxcohort.claims.intake.files.listing import TableFinder
from rxcohort.claims.intake.layouts.derived import has_value, lacks
from rxcohort.claims.intake.mapped_tables import Layout, MappedTable, computed
from rxcohort.claims.intake.quality import NO_KIND
from rxcohort.claims.intake.references import red_book
from rxcohort.errors import UserError
from rxcohort.settings.source import CoverageMapping, EventMapping, PersonMapping, SourceSettings

_MEDICAID = ("mdcd", "medicaid")
_DATABASE = "|".join(("ccae", "mdcr", *_MEDICAID))
_NAME = re.compile(
    rf"(?i)(?:.*/)?(?P<database>{_DATABASE})_?(?P<letter>[dosiftr])_?"
    r"(?:(?:19|20)(?=\d\d(?!\d)))?(?:(?P<year>\d\d)(?:_?v?(?P<version>\d))?)?"
)
_ANY_TABLE = re.compile(rf"(?i)(?:{_DATABASE})_?([a-z])(?![a-z])")
_RED_BOOK = re.compile(r"(?i)(.*/)?red[ _-]?book")
_OF_THE_DELIVERY = re.compile(rf"(?i){_DATABASE}|commercial|medicare|marketscan|(?<!\d)(19|20)\d\d(?!\d)")
_ARCHIVE = re.compile(r"(?i)(?<!\.csv)\.(zip|7z|rar|tar|tgz)(\.\w+)*$")
_REQUIRED = {"D": "drugs", "O": "outpatient services", "T": "enrolment"}

_ICD = {"column": "DXVER?", "map": {"9": "icd9", "0": "icd10"}, "value": "icd"}
_PROCEDURE_TYPE = {"column": "PROCTYP?", "map": {"*": "icd", "1": "hcpcs", "7": "hcpcs"}, "value": "icd or hcpcs"}
_PLACE = {"column": "STDPLAC?", "map": {"21": "inpatient", "51": "inpatient", "23": "emergency"}, "value": "outpatient"}
_EMERGENCY_REVENUE = [f"{zero}{code}" for code in (*range(450, 460), 981) for zero in ("", "0")]
_EMERGENCY = [
    {"column": "STDPLAC?", "map": {"23": "emergency"}},
    {"column": "REVCODE?", "map": dict.fromkeys(_EMERGENCY_REVENUE, "emergency")},
    {"column": "SVCSCAT?", "map": dict.fromkeys(["*20", "*20.0"], "emergency")},
]
_INPATIENT = {"value": "inpatient"}


def _codes(kind: str, *columns: str, system: object = _ICD, **more: object) -> dict[str, Any]:
    return {"kind": {"value": kind}, "code": list(columns), "system": system, **more}


_FIRST = {"value": "yes"}
# The codes of a whole stay are dated by its admission wherever they are repeated, and so merge.
_OF_THE_STAY = [
    _codes("diagnosis", "PDX?", principal=_FIRST, date="ADMDATE?"),
    _codes("procedure", "PPROC?", principal=_FIRST, date="ADMDATE?", system={"value": "icd or hcpcs"}),
]
_SERVICE = [_codes("diagnosis", "DX#"), _codes("procedure", "PROC1?", system=_PROCEDURE_TYPE)]
_PROCEDURES = _codes("procedure", "PROC#?", system={"value": "icd or hcpcs"})
_STAY = {"kind": "visit", "end_date": "DISDATE?"}
_EVENTS: dict[str, dict[str, Any]] = {
    "D": _codes("drug", "NDCNUM", system={"value": "ndc"}, days_supply="DAYSUPP", quantity="METQTY?"),
    "O": _codes("diagnosis", "DX1", principal=_FIRST, setting=[_PLACE, *_EMERGENCY], also=_SERVICE),
    "S": {**_SERVICE[0], "setting": [_INPATIENT, *_EMERGENCY], "also": [_SERVICE[1], *_OF_THE_STAY]},
    "I": _codes("diagnosis", "DX#?", date="ADMDATE", setting=_INPATIENT, also=[_PROCEDURES, *_OF_THE_STAY, _STAY]),
    "F": _codes("diagnosis", "DX#", setting=[{**_PLACE, "value": None}, *_EMERGENCY], also=[_PROCEDURES]),
}


def marketscan(settings: SourceSettings, finder: TableFinder) -> Layout:
    names = list(delivered(finder))
    tables, notes = latest_versions(names, settings.path)
    person = {"table": tables["T"], "person_id": "ENROLID"}
    is_medicaid = _is_medicaid(tables["T"][0])
    cover = {"start_date": "DTSTART", "end_date": "DTEND", "where": {"DRUGCOVG" if is_medicaid else "RX": "1"}}
    duals = {"also in Medicare, whose claims are not seen": has_value("MEDICARE", "1")} if is_medicaid else {}
    mapped = [
        MappedTable("T", PersonMapping.model_validate({**person, "birth_year": "DOBYR", "sex": "SEX"})),
        MappedTable("T", CoverageMapping.model_validate(person | cover), rejects=duals),
        *([_laboratory(tables["R"])] if "R" in tables else []),
    ]
    for letter, mapping in _EVENTS.items():
        if letter in tables:
            common = {"table": tables[letter], "person_id": "ENROLID", "date": "SVCDATE"}
            mapped.append(MappedTable(letter, EventMapping.model_validate(common | mapping)))
        else:
            notes.append((letter, "table not supplied", 0))
    if settings.redbook or settings.names:
        return Layout(mapped, notes=notes, sas_dates=True)
    books = list(filter(_RED_BOOK.match, names))
    if not books:
        raise UserError(f"{settings.path} has no table redbook, which names the drugs. Add it, or set source.redbook.")
    return Layout(mapped, [red_book(books[0]).model_copy(update={"table": books})], notes=notes, sas_dates=True)


def delivered(finder: TableFinder, folder: str = "") -> Iterator[str]:
    """The delivery's tables and RED BOOKs. A file that looks like one of them but cannot be read is refused."""
    entries = finder.entries(folder)
    for entry, table in entries.items():
        path, name = (f"{folder}/{each}".lstrip("/") for each in (entry, table))
        if _NAME.fullmatch(table) or _RED_BOOK.match(table):
            yield name
        elif like := _ANY_TABLE.match(table):
            if _NAME.fullmatch(like[0]):
                raise UserError(f"{path} in {finder.location} is not read. Name it like ccaed151, or move it away.")
        elif _ARCHIVE.search(entry):
            is_unpacked = table in entries and any(delivered(finder, name))
            if _OF_THE_DELIVERY.search(path) and not is_unpacked:
                raise UserError(f"{path} in {finder.location} is an archive. Unpack it, or move it away.")
        elif not folder or _OF_THE_DELIVERY.search(path):
            yield from delivered(finder, path)


def latest_versions(names: Iterable[str], path: str) -> tuple[dict[str, list[str]], list[tuple[str, str, int]]]:
    """The tables to read for each letter, and a note for each older version. Every year must have every letter."""
    versions: dict[tuple[str, str, str], list[tuple[str, str]]] = {}
    for name in dict.fromkeys(names):
        if parts := _NAME.fullmatch(name):
            key = parts["letter"].upper(), parts["database"].lower(), parts["year"] or ""
            versions.setdefault(key, []).append((parts["version"] or "", name))
    examples = {_is_medicaid(name): name for found in versions.values() for _, name in found}
    if len(examples) > 1:
        raise UserError(
            f"{path} has both {examples[True]} and {examples[False]}. An id in Medicaid is not the person with that "
            "id in the other databases, so make each a source of its own."
        )
    tables: dict[str, list[str]] = {}
    notes = []
    for (letter, _, _), found in sorted(versions.items()):
        *older, (version, latest) = sorted(found)
        if older and older[-1][0] == version:
            raise UserError(
                f"{older[-1][1]} and {latest} in {path} are named alike. Name each like ccaed151, by its year."
            )
        tables.setdefault(letter, []).append(latest)
        notes += [(letter, f"{name} not read: {latest} is a later version", 0) for _, name in older]
    for letter, meaning in _REQUIRED.items():
        if letter not in tables:
            raise UserError(f"{path} has no MarketScan table {letter} ({meaning}), named like ccae{letter.lower()}151.")
    # Without one of its tables, a year would look like covered time in which nothing happened.
    for (database, year), letter in product(sorted({key[1:] for key in versions}), sorted(tables.keys() - {"R"})):
        predates_f = letter == "F" and _with_century(year) < min(
            _with_century(key[2]) for key in versions if key[0] == "F"
        )
        if (letter, database, year) not in versions and not predates_f:
            raise UserError(f"{path} has tables of {database}{year}, but not {database}{letter.lower()}{year}*.")
    return tables, notes


def _is_medicaid(table: str) -> bool:
    return table.rpartition("/")[2].lower().startswith(_MEDICAID)


def _laboratory(tables: list[str]) -> MappedTable:
    def value(columns: Columns) -> Column:
        number = columns.one("RESULT").number()
        # RESULT holds 0 or a huge negative number where the result is a word.
        is_filler = (number <= -999_999) | ((number == 0) & columns.one("RESLTCAT?").is_given)
        return F.when(~is_filler, number)

    results = _codes("measurement", "LOINCCD", system={"value": "loinc"}, unit="RESUNIT?", result="RESLTCAT?")
    mapping = EventMapping(table=tables, person_id="ENROLID", date="SVCDATE", **results)
    return MappedTable("R", computed(mapping, value=Computed("double", value)), rejects={NO_KIND: lacks("LOINCCD")})


def _with_century(year: str) -> str:
    return year and ("19" if year >= "80" else "20") + year
