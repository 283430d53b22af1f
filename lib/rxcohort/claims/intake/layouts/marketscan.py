"""MarketScan: tables named like `ccaed151`, for database, table letter, year and version."""

import re
from collections.abc import Iterable
from itertools import product
from typing import Any

from rxcohort.claims.intake.feeds import Feed, Layout
from rxcohort.claims.intake.files.listing import Shelf
from rxcohort.claims.intake.references import red_book
from rxcohort.errors import UserError
from rxcohort.settings.source import CoverageMapping, EventMapping, PersonMapping, SourceSettings

_NAME = re.compile(r"(?:.*/)?(ccae|mdcr)_?([dosift])_?(?:(\d\d)(\d)|(?:19|20)(\d\d))?", re.IGNORECASE)
_REQUIRED = {"D": "drugs", "O": "outpatient services", "T": "enrolment"}

_ICD = {"column": "DXVER?", "map": {"9": "icd9", "0": "icd10"}, "value": "icd"}
_PROCEDURE_TYPE = {"column": "PROCTYP?", "map": {"*": "icd", "1": "hcpcs", "7": "hcpcs"}, "value": "icd or hcpcs"}
_PLACE = {"column": "STDPLAC?", "map": {"21": "inpatient", "51": "inpatient", "23": "emergency"}, "value": "outpatient"}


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
_EVENTS: dict[str, dict[str, Any]] = {
    "D": _codes("drug", "NDCNUM", system={"value": "ndc"}, days_supply="DAYSUPP"),
    "O": _codes("diagnosis", "DX1", principal=_FIRST, setting=_PLACE, also=_SERVICE),
    "S": {**_SERVICE[0], "setting": {"value": "inpatient"}, "also": [_SERVICE[1], *_OF_THE_STAY]},
    "I": _codes("diagnosis", "DX#?", date="ADMDATE", setting={"value": "inpatient"}, also=[_PROCEDURES, *_OF_THE_STAY]),
    "F": _codes("diagnosis", "DX#", setting={**_PLACE, "value": None}, also=[_PROCEDURES]),
}


def marketscan(settings: SourceSettings, shelf: Shelf) -> Layout:
    top = shelf.names()
    nested = [f"{folder}/{name}" for folder in top if not _NAME.fullmatch(folder) for name in shelf.names(folder)]
    tables, notes = latest_versions([*top, *nested], settings.path)
    person = {"table": tables["T"], "person_id": "ENROLID"}
    cover = {"start_date": "DTSTART", "end_date": "DTEND", "where": {"RX": "1"}}
    feeds = [
        Feed("T", PersonMapping.model_validate({**person, "birth_year": "DOBYR", "sex": "SEX"})),
        Feed("T", CoverageMapping.model_validate(person | cover)),
    ]
    for letter, mapping in _EVENTS.items():
        if letter in tables:
            common = {"table": tables[letter], "person_id": "ENROLID", "date": "SVCDATE"}
            feeds.append(Feed(letter, EventMapping.model_validate(common | mapping)))
        else:
            notes.append((letter, "table not supplied", 0))
    if settings.redbook or settings.names:
        return Layout(feeds, notes=notes, sas_dates=True)
    books = [name for name in (*top, *nested) if re.match(r"(.*/)?red[ _-]?book", name, re.IGNORECASE)]
    if not books:
        raise UserError(f"{settings.path} has no table redbook, which names the drugs. Add it, or set source.redbook.")
    return Layout(feeds, [red_book(books[0]).model_copy(update={"table": books})], notes=notes, sas_dates=True)


def latest_versions(names: Iterable[str], path: str) -> tuple[dict[str, list[str]], list[tuple[str, str, int]]]:
    """The tables to read for each letter, and a note for each older version. Every year must have every letter."""
    versions: dict[tuple[str, str, str], list[tuple[str, str]]] = {}
    for name in names:
        if parts := _NAME.fullmatch(name):
            key = parts[2].upper(), parts[1].lower(), parts[3] or parts[5] or ""
            versions.setdefault(key, []).append((parts[4] or "", name))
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
    for (database, year), letter in product(sorted({key[1:] for key in versions}), tables):
        predates_f = letter == "F" and _with_century(year) < min(
            _with_century(key[2]) for key in versions if key[0] == "F"
        )
        if (letter, database, year) not in versions and not predates_f:
            raise UserError(f"{path} has tables of {database}{year}, but not {database}{letter.lower()}{year}*.")
    return tables, notes


def _with_century(year: str) -> str:
    return year and ("19" if year >= "80" else "20") + year
