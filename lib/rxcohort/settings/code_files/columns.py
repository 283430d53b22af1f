"""What the name of a column in a code list says about it."""

import re
from collections.abc import Sequence
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from rxcohort.settings.code_files.cells import KINDS, holds_codes
from rxcohort.settings.headers import plain_name


class Role(Enum):
    """What a column is for. Each value is a pattern of column names, and the first that fits counts."""

    CODE = r"(icd|concept|clinical|medical|diagnosis|diag|dx|procedure|proc|px|drug)?codes?|codevalue|icd|dx|px"
    SYSTEM_CODE = (
        r"(?P<system>icd0?9|icd10|cpt4?(hcpcs)?|hcpcs(cpt)?|(product|package)?ndc(9|10|11)?|rxnorm|rxcui"
        r"|snomed(ct)?|loinc|atc|omop|concept(?=id))(cm)?(?P<kind>pcs|dx|diag|diagnosis|px|proc|procedure)?"
        r"(package|concept)?(codes?|ids?|cui)?"
    )
    #: Holds the entries only where no column holds codes.
    NAME = r"drug|diagnosis|procedure|name|drugname|genericname|ingredient"
    SYSTEM = (
        r"(code|coding)?(system|scheme)(name)?|(code|coding|icd|dx|px|diagnosis|procedure)(code)?(type|ver|version)"
        r"|(vocabulary|vocab|terminology)(id|name)?|icdrevision"
    )
    KIND = r"kind|domain(id)?|codecat(egory)?"
    EXCLUDE = r"(is)?exclu(ded?|sion)"
    INCLUDE = r"(is)?inclu(ded?|sion)|keep"
    DESCENDANTS = r"(include|with)?(descendants?|children)"
    PREFIX = r"(is)?(wildcard|prefix)|(starts|begins)with"
    MATCH = r"match(type|ing|mode)?"
    ROUTE = r"route(name|ofadministration)?"
    ACTIVE = r"(is)?(active|valid)"
    #: Narrows a drug's name, but only describes a product's code.
    PRODUCT = r"(dose|dosage)?form(ulation)?|strength|dose"
    LIST = (
        r"(list|codelist|codeset|conceptset|valueset|medicationlist|phenotype|condition|cohort|outcome|group"
        r"|category|variable|comorbidity|disease|arm|exposure|definition|status|sign|role)(name|id|oid)?"
    )
    DESCRIPTION = r".*(description|desc|descr|descriptor)|label|term|title|display|text|meaning|conceptname|notes?"
    #: Published beside codes, and of no effect on them, though it may look like a flag or like codes.
    DETAIL = (
        r"(include)?mapped|standardconcept(caption)?|invalidreason(caption)?|d?[rp]c|ancestors|n|year|row|index"
        r"|(record|person|patient|claim|event)?(counts?|freq|frequency)|billable|.*oid"
        r"|(n|num|numberof)?(patients|people|persons|events|records|claims)"
        r"|(codesystem|valueset|medicationlist)version|(concept|phenotype)versionid|ndcexcludeflag|samplepackage"
        r"|productid|drugid|(start|end)marketingdate|listingrecordcertifiedthrough|applicationnumber|packagesize"
        r"|activenumeratorstrength|strengthperunit|mmeconversionfactor|deaclasscode"
    )
    #: Limits when or for whom a row counts, which an entry cannot say.
    LIMIT = (
        r".*(exclu|except|inclu|descendant|wildcard|setting|position|principal).*"
        r"|primary(only)?|inpatient(only)?|pdx|enctype|sex|gender|modifier"
        r"|(min|max)(age|count)|age(min|max)?|(valid|effective)?(from|to|start|end|thru|through|until)(date|dt)?"
        r"|(effective|expiration|expiry|termination)date|(index|fup)criteria|t\d(index|fup)|omit|remove|drop"
    )
    UNKNOWN = r".*"


class Column(NamedTuple):
    position: int
    name: str
    role: Role
    kind: str = ""
    system: str = ""

    @property
    def plain(self) -> str:
        return plain_name(self.name)

    @property
    def label(self) -> str:
        """What messages and `ignore` call the column."""
        return self.name or f"column {self.position + 1}"


ENTRY_ROLES = (Role.NAME, Role.SYSTEM_CODE, Role.CODE)
_SYSTEMS = {
    "icd9": r"icd(cm)?0?9|^0?9$",
    "icd10": r"icd(cm)?10|^1?0$",
    "hcpcs": r"cpt|hcpcs|^(c4|hc|ch)$",
    "ndc": r"^(product|package)?ndc|^(nd|11)$",
    "rxnorm": r"rxnorm|rxcui|^rn$",
    "snomed": r"snomed",
    "loinc": r"loinc",
    "atc": r"^atc",
    "omop": r"omop|^concept$",
}


@lru_cache(maxsize=256)
def system_of(spelling: str) -> str:
    """The system that a spelling such as `ICD-10-CM` or `C4` stands for; empty if it is unknown."""
    return next((system for system, pattern in _SYSTEMS.items() if re.search(pattern, plain_name(spelling))), "")


@lru_cache(maxsize=1024)
def column(position: int, name: str) -> Column:
    plain = plain_name(name)
    role, parts = next((role, parts) for role in Role if (parts := re.fullmatch(role.value, plain)))
    if role is Role.SYSTEM_CODE:
        kind = "procedure" if parts["kind"] == "pcs" else KINDS.get(parts["kind"], "")
        return Column(position, name, role, kind, system_of(parts["system"]))
    kind = KINDS.get(re.sub(r"codes?$", "", plain), "") if role in ENTRY_ROLES else ""
    return Column(position, name, role, kind)


def columns_of(names: Sequence[str]) -> list[Column]:
    return [column(position, name) for position, name in enumerate(names)]


def header_rank(cells: Sequence[str]) -> int:
    """How surely a row is a header: 0 if it cannot be one, and otherwise by the best of its `ENTRY_ROLES`."""
    if any(plain_name(cell) == "code" for cell in cells):
        is_row = any(holds_codes(cell) and not re.fullmatch(r"(19|20)\d\d", cell) for cell in cells)
        return 0 if is_row else len(ENTRY_ROLES) + 1
    if any(map(holds_codes, cells)):
        return 0
    found = [found for found in columns_of(cells) if found.name]
    if [each.role for each in found] == [Role.SYSTEM, Role.SYSTEM_CODE] and found[1].system != "omop":
        return 0  # A title such as `Code System: ICD10CM`.
    return max((ENTRY_ROLES.index(each.role) + 1 for each in found if each.role in ENTRY_ROLES), default=0)
