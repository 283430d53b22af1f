"""Cleans each distinct spelling of a code once. Needs no JVM."""

import re

import pandas as pd

from rxcohort.claims.spelling import CONCEPT_SYSTEMS, LOCAL, hyphenated_ndc, system_name
from rxcohort.claims.timelines import KINDS
from rxcohort.errors import UserError

_UPPER_CASE = ("icd9", "icd10", "hcpcs")
_KINDS = {kind + plural: kind for kind in KINDS for plural in ("", "s")} | {"diagnoses": "diagnosis"}


def clean(spellings: pd.DataFrame, icd: bool) -> pd.DataFrame:
    """`spellings`, with `kind`, `system` and `code` in their standard form, and a `reason` if they are no code.

    With `icd`, diagnoses without a system take one from their date.
    """
    kind = spellings["kind"].str.strip().str.lower().map(_KINDS).astype(object)
    stated = spellings["system"].fillna("")
    system = stated.map({text: system_name(text) or LOCAL for text in stated.unique()}).astype(object)
    code = spellings["code"].str.split().str.join(" ").astype(object)
    # Where one column holds both, length tells them apart: ICD procedures have 3, 4 or 7 characters, and HCPCS has 5.
    is_hcpcs = code.str.fullmatch(r"\w{5}")
    system = system.mask(system == "icdorhcpcs", is_hcpcs.map({True: "hcpcs", False: "icd"}))
    by_date = (system == "icd") | (icd & (kind == "diagnosis") & (stated.str.strip() == ""))
    system = system.mask(by_date, spellings["late"].map({False: "icd9", True: "icd10"}))
    system = system.mask((kind == "drug") & system.isin(["icd9", "icd10"]), LOCAL)
    _refuse_lost_zeros(spellings.assign(kind=kind, system=system, code=code))

    _refuse_undeclared_icd(spellings[(kind == "diagnosis") & (system == LOCAL) & (stated.str.strip() == "")])

    is_drug = kind == "drug"
    code = code.mask(is_drug | system.isin(CONCEPT_SYSTEMS), code.str.replace(r"^(\d+)\.0$", r"\1", regex=True))
    code = code.mask(kind.isin(["diagnosis", "procedure"]), code.str.replace(".", "", regex=False).str.strip())
    code = code.mask(system.isin(_UPPER_CASE), code.str.upper())
    maybe_ndc = is_drug & system.isin(["ndc", LOCAL])
    code = code.mask(maybe_ndc, standard_ndcs(code[maybe_ndc], system[maybe_ndc] == "ndc"))

    reason = pd.Series(None, spellings.index, object).mask(code.str.strip(".") == "", "no code")
    reason = reason.mask(kind.isna(), f"unknown kind: not {', '.join(KINDS[:-1])} or {KINDS[-1]}")
    defaults = {
        **dict.fromkeys(["group", "route", "listed_route", "form", "strength"]),
        **{name: [()] * len(code) for name in ("ingredients", "ancestors", "translations")},
        "unmapped": (system == "ndc") | ((system == "rxnorm") & spellings["name"].isna()),
    }
    added = {name: values for name, values in defaults.items() if name not in spellings}
    reason = spellings["reason"].where(spellings["reason"].notna(), reason)
    return spellings.assign(kind=kind, system=system, code=code, reason=reason, **added)


def standard_ndcs(codes: pd.Series, declared: pd.Series | bool) -> pd.Series:
    """NDCs as 11 digits. Undeclared numbers are taken for NDCs that lost their zeros only beside whole ones."""
    codes = codes.map(lambda code: hyphenated_ndc(code) or code).astype(object)
    among_ndcs = codes.str.fullmatch(r"\d{11}").any() & codes.str.fullmatch(r"\d{7,10}")
    return codes.mask(codes.str.fullmatch(r"\d+") & (among_ndcs | declared), codes.str.zfill(11))


def _refuse_undeclared_icd(diagnoses: pd.DataFrame) -> None:
    """Refuses ICD codes without a system, since an ICD-9 list would silently stop matching in October 2015."""

    def are_mostly(shape: str, late: bool) -> bool:
        rows = diagnoses[diagnoses["late"] == late]
        return 2 * rows.loc[rows["code"].str.strip().str.fullmatch(shape), "records"].sum() > rows["records"].sum()

    if are_mostly(r"\d{3}\.?\d{0,2}", late=False) and are_mostly(r"[A-Za-z]\d[\w.]{1,6}", late=True):
        raise UserError(
            "Diagnoses look like ICD-9 until September 2015 and like ICD-10 after, but have no system. "
            "Set source.icd to true, or map their `system`."
        )


def _refuse_lost_zeros(spellings: pd.DataFrame) -> None:
    """Refuses codes that were stored as numbers: 003.1 and 031 are different diagnoses, but both become 31."""
    at_risk = spellings[spellings["kind"].isin(["diagnosis", "procedure"])]
    at_risk = at_risk[~at_risk["system"].isin(CONCEPT_SYSTEMS) & at_risk["reason"].isna()]
    advice = "so their leading and trailing zeros are lost. Export them again as text."
    for row in at_risk[at_risk["number_column"] != ""].head(1).itertuples():
        raise UserError(f"The column {row.number_column} of {row.label} holds {row.kind} codes as numbers, {advice}")
    icd9 = at_risk[(at_risk["kind"] == "diagnosis") & (at_risk["system"] == "icd9")]
    for label, codes in icd9.groupby("label")["code"]:
        spoilt = sorted({code for code in codes if re.fullmatch(r"[1-9]\d?(\.\d+)?|\d{4,5}\.0", code)})
        if len(spoilt) >= 3 and not codes.str.match(r"0\d\d").any():
            raise UserError(f"The ICD-9 diagnoses of {label}, such as {spoilt[0]}, were saved as numbers, {advice}")
