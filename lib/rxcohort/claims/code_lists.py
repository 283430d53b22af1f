"""Matches code lists, as users write them, to the `codes` table. Every `codes` here is that table in id order."""

from collections.abc import Sequence

import pandas as pd

from rxcohort.claims.code_index import code_index
from rxcohort.errors import UserError


def match_codes(entries: Sequence[str], codes: pd.DataFrame, kinds: Sequence[str], label: str) -> pd.DataFrame:
    """One row (`entry`, `code_id`) for each code of `kinds` that an entry matches. `label` names the setting.

    Refuses a list that matches nothing, a name or malformed entry that does, and a spelling with two meanings.
    """
    index = code_index(codes, kinds)
    found = index.find_all(entries)
    for entry, ids in found.items():
        index.refuse_two_meanings(entry, ids, label)
    found = index.translate(found)
    listed = set().union(*found.values())
    for entry, ids in found.items():
        if not ids and (entry.kind == "drug" or set(kinds) == {"drug"}):
            raise UserError(f"{label}: no drug matches {entry.text!r}.{index.hint(entry)}")
        if index.is_category(entry, ids, listed):
            raise UserError(
                f"{label}: longer codes begin with {entry.text!r}. "
                f"Write {entry.text}* for them all, or only:{entry.text} for that very code."
            )
    unsound = [entry for entry, ids in found.items() if not ids and not (listed and index.is_sound(entry))]
    if unsound:
        texts = ", ".join(repr(entry.text) for entry in unsound[:5]) + (" or the rest" if len(unsound) > 5 else "")
        raise UserError(f"{label}: no {' or '.join(kinds)} in the data matches {texts}.{index.hint(unsound[0])}")
    pairs = [(entry.text, code_id) for entry, ids in found.items() for code_id in sorted(ids)]
    return pd.DataFrame(pairs, columns=["entry", "code_id"])


def require_every_system(
    entries: Sequence[str], codes: pd.DataFrame, first_day: int, last_day: int, label: str
) -> None:
    """Refuse a list of diagnoses that has no code of a system in use from `first_day` to `last_day`, both included.

    A list of drugs or procedures passes.
    """
    diagnoses = codes[codes["kind"] == "diagnosis"]
    in_use = set(diagnoses["system"][(diagnoses["first_day"] <= last_day) & (diagnoses["last_day"] >= first_day)])
    if diagnoses["system"].nunique() < 2:
        return
    index = code_index(codes, ["diagnosis"])
    found = {entry: ids for entry, ids in index.find_all(entries).items() if entry.kind in ("", "diagnosis")}
    if not any(index.translate(found).values()):
        return
    listed = index.systems_listed(found)
    translated = {index.system[code_id] for source, _, code_id in index.translations if source in listed}
    if missing := sorted(in_use - listed - translated):
        raise UserError(
            f"{label} has no {' or '.join(missing)} code, though diagnoses are coded so during the study, and its "
            f"events would be missed. Add them, as in {missing[0]}:CODE, end the study earlier, or set source.gem."
        )


def diagnosis_groups(codes: pd.DataFrame) -> pd.Series:
    """By code id: the CCS group if supplied, else the ICD category, else the name. Null for other kinds."""
    is_external_cause = (codes["system"] == "icd9") & codes["code"].str.startswith("E")
    category = codes["system"] + ":" + codes["code"].str[:3].mask(is_external_cause, codes["code"].str[:4])
    fallback = category.where(codes["system"].isin(["icd9", "icd10"]), codes["name"])
    return _groups(codes).where(_groups(codes).notna(), fallback).where(codes["kind"] == "diagnosis", None)


def drug_classes(codes: pd.DataFrame) -> pd.Series:
    """By code id: the therapeutic group. Null if unknown, and for other kinds."""
    return _groups(codes).where(codes["kind"] == "drug", None)


def _groups(codes: pd.DataFrame) -> pd.Series:
    return codes["group"].astype(object) if "group" in codes else pd.Series(None, codes.index, object)
