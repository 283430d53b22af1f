"""Matches code lists, as users write them, to the `codes` table. Every `codes` here is that table in id order."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import pandas as pd

from rxcohort.claims.code_entries import Entry, Spellings, parse_entry
from rxcohort.claims.spelling import drug_terms, ingredients, words
from rxcohort.errors import UserError, did_you_mean


def match_codes(entries: Sequence[str], codes: pd.DataFrame, kinds: Sequence[str], label: str) -> pd.DataFrame:
    """One row (`entry`, `code_id`) for each code of `kinds` that an entry matches. `label` names the setting.

    Refuses a list that matches nothing, a drug that matches nothing, and a spelling with two meanings.
    """
    index = _Index(codes[codes["kind"].isin(kinds)])
    found = index.find_all(entries)
    for entry, ids in found.items():
        index.refuse_two_meanings(entry, ids, label)
    found = index.translate(found)
    for entry, ids in found.items():
        if not ids and (entry.kind == "drug" or set(kinds) == {"drug"}):
            raise UserError(f"{label}: no drug matches {entry.text!r}.{index.hint(entry)}")
        if not ids and index.is_category(entry):
            raise UserError(f"{label}: {entry.text!r} is no code, but longer codes begin so. Write {entry.text}*.")
    if not any(found.values()):
        listed = ", ".join(map(repr, entries[:5])) + (" or the rest" if len(entries) > 5 else "")
        hint = "".join(index.hint(entry) for entry in list(found)[:1])
        raise UserError(f"{label}: no {' or '.join(kinds)} in the data matches {listed}.{hint}")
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
    index = _Index(diagnoses)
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


class _Index:
    def __init__(self, codes: pd.DataFrame) -> None:
        self._codes = codes
        self.kind = dict(self._column("kind"))
        self.system = dict(self._column("system"))
        self._by_code = Spellings((words(code), code_id) for code_id, code in self._column("code"))

    def find_all(self, entries: Sequence[str]) -> dict[Entry, set[int]]:
        systems = set(self.system.values())
        return {entry: self._find(entry) for entry in (parse_entry(text, systems) for text in entries)}

    def translate(self, found: dict[Entry, set[int]]) -> dict[Entry, set[int]]:
        """`found`, with the equivalent diagnoses of each system of which the list itself has no code."""
        listed, widened = self.systems_listed(found), dict(found)
        for source in listed:
            equivalents = Spellings(
                (words(code), code_id)
                for system, code, code_id in self.translations
                if system == source and self.system[code_id] not in listed
            )
            for entry, ids in found.items():
                if entry.kind in ("", "diagnosis") and source in self.systems_listed({entry: ids}):
                    widened[entry] = widened[entry] | equivalents.find_code(entry)
        return widened

    def systems_listed(self, found: dict[Entry, set[int]]) -> set[str]:
        """The systems of which the entries spell out diagnoses, whether or not those occur."""
        listed = set()
        for entry, ids in found.items():
            matched = {self.system[code_id] for code_id in ids if self.kind[code_id] == "diagnosis"}
            # An ICD-9 code on a claim wrongly marked ICD-10 does not make a list cover ICD-10.
            listed |= matched - {"icd9", "icd10"} | {entry.stated_system} if entry.stated_system else matched
        return listed

    def refuse_two_meanings(self, entry: Entry, ids: set[int], label: str) -> None:
        meanings = {self.kind[code_id] for code_id in ids}
        if meanings == {"procedure"} or (meanings == {"diagnosis"} and len(entry.revisions) > 1):
            meanings = {self.system[code_id] for code_id in ids & self._by_code.find_code(entry)}
        if len(meanings) > 1:
            choices = " or ".join(f"{meaning}:{entry.text}" for meaning in sorted(meanings))
            raise UserError(f"{label}: {entry.text!r} has more than one meaning in the data. Write {choices}.")

    def is_category(self, entry: Entry) -> bool:
        """Whether an ICD entry without a `*` is the beginning of longer diagnoses."""
        if not entry.revisions or entry.span or not entry.pattern.isalnum():
            return False
        longer = self._qualified(entry, self._by_code.find(entry.pattern + "*"))
        return any(self.kind[code_id] == "diagnosis" and self.system[code_id] != "omop" for code_id in longer)

    def hint(self, entry: Entry) -> str:
        if "drug" in self.kind.values() and len(ingredients(entry.text)) > 1:
            return " A combination counts as a fill of each of its ingredients: name one of them."
        names = {*self._codes["name"], *self._codes["code"]}
        first_words = {name.split()[0] for _, name in self._column("name") if " " in name.strip()}
        return did_you_mean(entry.text.split(":")[-1].strip("* "), sorted(names | first_words))

    @cached_property
    def translations(self) -> list[tuple[str, str, int]]:
        """(system, code) that is equivalent to a code id of another system."""
        return [(*text.split(":", 1), code_id) for code_id, text in self._items("translations")]  # type: ignore[misc]

    def _find(self, entry: Entry) -> set[int]:
        if entry.reach == "class":
            return self._qualified(entry, self._by_class.find(entry.pattern))
        ids = self._qualified(entry, self._by_code.find_code(entry))
        if not ids and not entry.revisions:
            ids = self._by_name.find(entry.pattern)
        if not entry.pattern.strip("*").isdigit():
            ids |= self._by_drug_term.find(entry.pattern)
        elif len(entry.pattern) == 11:  # an NDC whose zeros the data has lost
            ids |= {
                code_id for code_id in self._by_code.find(entry.pattern.lstrip("0")) if self.kind[code_id] == "drug"
            }
        if entry.reach != "only" and not {"*", "?"} & set(entry.pattern):
            ids |= self._by_class.find(entry.pattern)
        return self._qualified(entry, ids)

    def _qualified(self, entry: Entry, ids: set[int]) -> set[int]:
        return {id_ for id_ in ids if entry.kind in ("", self.kind[id_]) and entry.system in ("", self.system[id_])}

    @cached_property
    def _by_name(self) -> Spellings:
        return Spellings((words(name), code_id) for code_id, name in self._column("name"))

    @cached_property
    def _by_drug_term(self) -> Spellings:
        drugs = [(id_, name) for id_, name in self._column("name") if self.kind[id_] == "drug" and not name.isdigit()]
        return Spellings((term, code_id) for code_id, name in drugs for term in drug_terms(name))

    @cached_property
    def _by_class(self) -> Spellings:
        return Spellings((words(name), code_id) for code_id, name in self._items("classes"))

    def _column(self, name: str) -> Iterator[tuple[int, str]]:
        return zip(self._codes["code_id"].tolist(), self._codes[name], strict=True)

    def _items(self, name: str) -> list[tuple[int, str]]:
        lists = self._column(name) if name in self._codes else ()
        return [(code_id, item) for code_id, items in lists if items is not None for item in items]
