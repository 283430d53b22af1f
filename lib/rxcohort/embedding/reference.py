"""Matches a list of known indications, MEDI or a plain one, to the embedded drugs and diagnoses."""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from rxcohort.claims.code_entries import Spellings, parse_entry
from rxcohort.claims.drug_names import drug_terms
from rxcohort.claims.spelling import LOCAL, icd_revisions, words
from rxcohort.errors import UserError

#: The columns to read, of which a file has either the first two or MEDI's.
COLUMNS = ("drug?", "diagnosis?", "RXCUI_IN?", "DRUG_DESC?", "ICD9?", "HIGHPRECISIONSUBSET?")
_ONLY_HIGH_PRECISION = (
    "The list lacks MEDI's other pairs, which the paper leaves out and which count as false here, "
    "so the AUC is not comparable with the paper's."
)


class Reference(NamedTuple):
    """The codes with a true pair, and diagnoses x drugs. A pair that is not true but is listed is not `judged`."""

    diagnoses: np.ndarray
    drugs: np.ndarray
    is_true: np.ndarray
    judged: np.ndarray
    note: str | None


def match_reference(rows: pd.DataFrame, codes: pd.DataFrame, file: str) -> Reference:
    """`rows` has `COLUMNS` as text, empty where the file lacks them. `codes` are those with indication vectors."""
    drug, diagnosis, rxcui, ingredient, icd9, precise = (rows[name] for name in COLUMNS)
    find_drugs, diagnoses = _finder(codes[codes["kind"] == "drug"], drug_terms), codes[codes["kind"] == "diagnosis"]
    is_true, note = pd.to_numeric(precise, errors="coerce") != 0, None
    if ingredient.notna().any() and icd9.notna().any():
        drugs = [
            find_drugs(name) or find_drugs(f"rxnorm:{id_}")
            for name, id_ in zip(ingredient.fillna(""), rxcui, strict=True)
        ]
        found = icd9.fillna("").map(_medi_finder(diagnoses))
        note = _ONLY_HIGH_PRECISION if is_true.all() else None
    elif drug.notna().any() and diagnosis.notna().any():
        drugs = drug.fillna("").map(find_drugs)
        found = diagnosis.fillna("").map(_finder(diagnoses, lambda name: {words(name)}))
    else:
        raise UserError(f"{file} needs rows under the columns drug and diagnosis, or MEDI's DRUG_DESC and ICD9.")
    listed = pd.DataFrame({"drug": drugs, "diagnosis": found, "is_true": is_true})
    pairs = listed.explode("drug").explode("diagnosis").dropna().astype({"drug": int, "diagnosis": int})
    true = pairs[pairs["is_true"]]
    if true.empty:
        with_drug, with_diagnosis = (listed[name].map(bool).sum() for name in ("drug", "diagnosis"))
        raise UserError(
            f"{file} has no pair of an embedded drug and diagnosis: of its {len(rows):,} rows, {with_drug:,} name "
            f"such a drug and {with_diagnosis:,} such a diagnosis. Check the codes and embedding.min_people."
        )
    ids = np.unique(true["diagnosis"]), np.unique(true["drug"])
    is_marked = _marked(true, *ids)
    return Reference(*ids, is_marked, is_marked | ~_marked(pairs, *ids), note)


def _marked(pairs: pd.DataFrame, diagnoses: np.ndarray, drugs: np.ndarray) -> np.ndarray:
    inside = pairs[pairs["diagnosis"].isin(diagnoses) & pairs["drug"].isin(drugs)]
    is_marked = np.zeros((len(diagnoses), len(drugs)), bool)
    is_marked[diagnoses.searchsorted(inside["diagnosis"]), drugs.searchsorted(inside["drug"])] = True
    return is_marked


def _finder(codes: pd.DataFrame, terms: Callable[[str], set[str]]) -> Callable[[str], list[int]]:
    """Finds the codes that an entry of a code list spells, or whose names have it among their `terms`."""
    by_code = Spellings(zip(codes["code"], codes["code_id"], strict=True))
    by_name = Spellings(zip(codes["name"], codes["code_id"], strict=True), terms)
    systems = dict(zip(codes["code_id"], codes["system"], strict=True))
    known = set(systems.values())

    @cache
    def find(text: str) -> list[int]:
        entry = parse_entry(text, known)
        ids = by_code.find_code(entry) | by_name.find(entry.pattern)
        return sorted(id_ for id_ in ids if entry.system in ("", systems[id_]))

    return find


def _medi_finder(diagnoses: pd.DataFrame) -> Callable[[str], list[int]]:
    """MEDI has ICD-9 prefixes and ranges, some joined by `|`. Those with two digits before the dot are procedures."""
    may_be_icd9 = (
        diagnoses["code"].map(lambda code: "icd9" in icd_revisions(code) and len(words(code)) <= 5).astype(bool)
    )
    find = _finder(diagnoses[diagnoses["system"].isin(["icd9", LOCAL]) & may_be_icd9], lambda name: set())

    def find_all(text: str) -> list[int]:
        parts = [part.strip() for part in text.split("|") if re.match(r"\s*(\d{3}|[EV]\d)", part, re.IGNORECASE)]
        return [id_ for part in parts for id_ in find(part if "-" in part else part + "*")]

    return find_all
