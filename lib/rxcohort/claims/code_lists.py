"""Matches code lists, as users write them, to the `codes` table. Every `codes` here is that table in id order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rxcohort.claims import code_checks
from rxcohort.claims.code_entries import Entry
from rxcohort.claims.code_index import ANY_KIND, OUTCOMES, CodeIndex, Kinds, code_index
from rxcohort.claims.spelling import ICD_SYSTEMS
from rxcohort.errors import UserError


class CodeList(NamedTuple):
    label: str
    """The setting that gives it."""
    entries: Sequence[str]
    kinds: Kinds = ANY_KIND

    def find(self, codes: pd.DataFrame) -> dict[Entry, set[int]]:
        """The code ids of each entry, less what the exclusions take. Only a well-formed code may match nothing."""
        try:
            return _find(code_index(codes), self.entries, self.kinds)
        except UserError as error:
            raise UserError(f"{self.label}: {error}") from None

    def ids(self, codes: pd.DataFrame) -> set[int]:
        """The codes that the list holds, as the source gave them."""
        found = self.find(codes)
        return code_index(codes).leaves(id_ for entry, ids in found.items() if not entry.is_excluded for id_ in ids)

    def mask(self, codes: pd.DataFrame, as_drugs: bool = False) -> np.ndarray:
        """For each code id, whether the list holds it. `as_drugs` adds the drugs that stand for its products."""
        ids = self.ids(codes)
        return np.isin(codes["code_id"], [*ids, *(self.drugs(codes)["code_id"] if as_drugs else ())])

    def drugs(self, codes: pd.DataFrame) -> pd.DataFrame:
        """A row (`entry`, `code_id`) for each code that covariates and embeddings know the list's codes by.

        A combination stands for its ingredients only where its entry matches nothing else.
        """
        index, pairs = code_index(codes), list[tuple[str, int]]()
        for entry, ids in self.find(codes).items():
            alone = {id_ for id_ in ids if len(index.ingredients.get(id_, ())) < 2}
            pairs += [(entry.text, id_) for id_ in sorted(index.drugs(alone or ids)) if not entry.is_excluded]
        return pd.DataFrame(pairs, columns=["entry", "code_id"])

    def matches(self, codes: pd.DataFrame) -> list[tuple[str, int | None]]:
        """Each entry with each code id that it matches, or with None if it matches nothing."""
        return [(entry.text, id_) for entry, ids in self.find(codes).items() for id_ in sorted(ids) or [None]]  # type: ignore[list-item]


def _find(index: CodeIndex, entries: Sequence[str], kinds: Kinds) -> dict[Entry, set[int]]:
    found = {entry: index.find(entry, kinds) for entry in map(index.parse, entries)}
    stated = {entry.stated_system for entry in found}
    for entry, ids in found.items():
        code_checks.refuse_two_meanings(index, entry, ids, kinds)
        code_checks.refuse_other_revision(index, entry, ids, stated)
    found = index.translate(found)
    included, excluded = (
        index.leaves(id_ for entry, ids in found.items() if entry.is_excluded == side for id_ in ids)
        for side in (False, True)
    )
    if found and all(entry.is_excluded for entry in found):
        raise UserError("every entry is an exclusion. List what they are excluded from.")
    for entry, ids in found.items() if "diagnosis" in kinds.usual else ():
        code_checks.refuse_category(index, entry, ids, excluded if entry.is_excluded else included | excluded)
    absent = [entry for entry, ids in found.items() if not ids]
    malformed = [entry for entry in absent if not code_checks.may_be_absent(index, entry, kinds)]
    if unsound := malformed or ([] if included else absent):
        texts = ", ".join(repr(entry.text) for entry in unsound[:5]) + (" or the rest" if len(unsound) > 5 else "")
        what = (
            "drug"
            if [*kinds.usual] == ["drug"]
            else f"{'code' if len(kinds.usual) > 2 else kinds.usual[0]} in the data"
        )
        raise UserError(f"no {what} matches {texts}.{code_checks.hint(index, unsound[0], kinds)}")
    if included and included <= excluded:
        raise UserError("its exclusions leave nothing.")
    kept = included - excluded
    return {entry: ids if entry.is_excluded else index.narrowed(ids, kept) for entry, ids in found.items()}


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
    index = code_index(codes)
    found = {entry: index.of_kinds(index.find(entry, OUTCOMES), ["diagnosis"]) for entry in map(index.parse, entries)}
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
    """Each diagnosis's `group`, else its ICD category, else its name, by code id. Other kinds get null."""
    is_external_cause = (codes["system"] == "icd9") & codes["code"].str.startswith("E")
    category = codes["system"] + ":" + codes["code"].str[:3].mask(is_external_cause, codes["code"].str[:4])
    fallback = category.where(codes["system"].isin(ICD_SYSTEMS), codes["name"])
    return _groups(codes).where(_groups(codes).notna(), fallback).where(codes["kind"] == "diagnosis", None)


def drug_classes(codes: pd.DataFrame) -> pd.Series:
    """The therapeutic group of each drug, by code id. It is null if unknown, and for other kinds."""
    return _groups(codes).where(codes["kind"] == "drug", None)


def _groups(codes: pd.DataFrame) -> pd.Series:
    return codes["group"].astype(object) if "group" in codes else pd.Series(None, codes.index, object)
