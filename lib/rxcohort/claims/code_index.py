"""Finds the codes that an entry of a code list stands for: by code, name, ingredient, class or translation."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rxcohort.claims.code_entries import ANY_ROUTE, Entry, Spellings, parse_entry
from rxcohort.claims.drug_names import drug_terms, ingredients
from rxcohort.claims.spelling import CONCEPT_SYSTEMS, ICD_SYSTEMS, LOCAL, without_route, words
from rxcohort.claims.timelines import KINDS

_INDEXED = "code_id", "kind", "system", "code", "name", "people", "classes", "translations"
_OF_PRODUCTS = "ingredients", "route", "acts_locally"
#: A drug has systemic forms if they have this share of its users; or the second share, if their route is unknown.
_STRAY_SHARE, _UNKNOWN_SHARE = 0.01, 0.1


class Kinds(NamedTuple):
    """The kinds of code that a list may hold, and the kinds that an entry without a qualifier means."""

    allowed: Sequence[str]
    usual: Sequence[str]


ANY_KIND = Kinds(KINDS, ("drug", "diagnosis", "procedure", "observation"))
DRUGS = Kinds(("drug",), ("drug",))
EXPOSURES = Kinds(("drug", "procedure"), ("drug",))
# ICD-9 spells diagnoses and procedures alike, and 578* is meant to find bleeds, not bladder repairs.
OUTCOMES = Kinds(KINDS, ("diagnosis", "observation"))


def code_index(codes: pd.DataFrame) -> "CodeIndex":
    """The index of a `codes` table. It is cached, since a study matches dozens of lists."""
    # The bytes of a column of objects are their addresses. Copies share the objects, and the cache keeps those alive.
    columns = {name: codes[name].to_numpy(copy=True) for name in (*_INDEXED, *_OF_PRODUCTS) if name in codes}
    return _cached_index(_Table(tuple((name, column.tobytes()) for name, column in columns.items()), columns))


@dataclass(frozen=True)
class _Table:
    content: tuple[tuple, ...]
    columns: dict[str, np.ndarray] = field(compare=False)


@lru_cache(maxsize=2)
def _cached_index(table: _Table) -> "CodeIndex":
    return CodeIndex(pd.DataFrame(table.columns))


class CodeIndex:
    """Searches the `codes` table. A product counts as a drug here.

    A *leaf* is a code as the source gave it, and not an ingredient that was derived from a product.
    """

    def __init__(self, codes: pd.DataFrame) -> None:
        self._codes = codes
        self.kind = {id_: "drug" if kind == "product" else kind for id_, kind in self.column("kind")}
        self.system, self.people, self.route = (dict(self.column(name)) for name in ("system", "people", "route"))
        self.systems = set(self.system.values())
        self.local_forms = {id_ for id_, acts_locally in self.column("acts_locally") if acts_locally}
        self.ingredients: dict[int, set[int]] = {}
        self._products: dict[int, set[int]] = {}
        for product, drug in self._items("ingredients"):
            self.ingredients.setdefault(product, set()).add(drug)
            self._products.setdefault(drug, set()).add(product)
        bare = [
            (without_route(code, self.route[id_]), id_) for id_, code in self.column("code") if id_ in self.local_forms
        ]
        self.by_code = Spellings([*((code, id_) for id_, code in self.column("code")), *bare])

    def parse(self, text: str) -> Entry:
        return parse_entry(text, self.systems)

    def find(self, entry: Entry, kinds: Kinds) -> set[int]:
        """The code ids of an entry. A drug's name means its systemic forms, except in an exclusion or after a route."""
        ids, is_named = self._in_any_form(entry, kinds)
        leaves = self.leaves(ids)
        if entry.route and entry.route != ANY_ROUTE:
            leaves = {id_ for id_ in leaves if self.route.get(id_) == entry.route}
        elif is_named and not (entry.route or entry.is_excluded) and self._has_systemic_forms(leaves):
            leaves -= self.local_forms
        return self.narrowed(ids, leaves)

    def leaves(self, ids: Iterable[int]) -> set[int]:
        return {leaf for id_ in ids for leaf in self._products.get(id_, (id_,))}

    def drugs(self, ids: Iterable[int]) -> set[int]:
        """`ids`, with each product's ingredients in its place."""
        return {drug for id_ in ids for drug in self.ingredients.get(id_, (id_,))}

    def narrowed(self, ids: set[int], leaves: set[int]) -> set[int]:
        """`ids`, restricted to `leaves`. An ingredient stays if all its products do, or else gives way to them."""
        whole = {id_ for id_ in ids if id_ in self._products and self._products[id_] <= leaves}
        return whole | (self.leaves(ids) & leaves) - self.leaves(whole)

    def translate(self, found: dict[Entry, set[int]]) -> dict[Entry, set[int]]:
        """`found`, with the equivalent diagnoses of each system of which the list itself has no code."""
        listed, widened = self.systems_listed(found), dict(found)
        for source in listed if self.translations else ():
            equivalents = Spellings(
                (code, code_id)
                for system, code, code_id in self.translations
                if system == source and self.system[code_id] not in listed
            )
            for entry, ids in found.items():
                if entry.kind in ("", "diagnosis") and source in self._systems_of(entry, ids):
                    widened[entry] = widened[entry] | equivalents.find_code(entry)
        return widened

    def systems_listed(self, found: dict[Entry, set[int]]) -> set[str]:
        """The systems of which the entries spell out diagnoses to include, whether or not those occur."""
        return {name for entry, ids in found.items() if not entry.is_excluded for name in self._systems_of(entry, ids)}

    def of_kinds(self, ids: set[int], kinds: Collection[str]) -> set[int]:
        """The `ids` that are of one of `kinds`. A procedure that gives a drug is of both kinds."""
        return {id_ for id_ in ids if self.kind[id_] in kinds or ("drug" in kinds and id_ in self.ingredients)}

    def of_system(self, ids: set[int], entry: Entry) -> set[int]:
        """The `ids` of the entry's system. Local codes stand for any other system but ICD, whose revisions clash."""
        systems = {entry.system} if entry.system in (*self.systems, *ICD_SYSTEMS) else {entry.system, LOCAL}
        return {id_ for id_ in ids if self.system[id_] in systems} if entry.system else ids

    def ndcs(self, pattern: str) -> set[int]:
        return {
            id_ for id_ in self.of_kinds(self.by_code.find(pattern), ["drug"]) if self.system[id_] in ("ndc", LOCAL)
        }

    def column(self, name: str) -> Iterator[tuple[int, Any]]:
        return zip(self._codes["code_id"].tolist(), self._codes.get(name, ()), strict=False)

    @cached_property
    def translations(self) -> list[tuple[str, str, int]]:
        """Each (system, code, code id) in which the code is equivalent to that id's code of another system."""
        return [(*text.split(":", 1), code_id) for code_id, text in self._items("translations")]  # type: ignore[misc]

    @cached_property
    def by_class(self) -> Spellings:
        """The members of each class: its own products, and not the other products of their ingredients."""
        pairs = ((name, id_) for id_, name in self._items("classes") if id_ not in self._products)
        return Spellings(pairs, lambda name: [words(name.removeprefix("icd9:").removeprefix("icd10:"))])

    def _in_any_form(self, entry: Entry, kinds: Kinds) -> tuple[set[int], bool]:
        """The codes that an entry matches, and whether it is the name or code of a drug and not only of products."""
        is_plain = entry.system in ("", *ICD_SYSTEMS, LOCAL)
        wanted = {entry.kind} & set(kinds.allowed) if entry.kind else set(kinds.usual if is_plain else kinds.allowed)
        if entry.reach == "class":
            return self.of_system(self.of_kinds(self.by_class.find(entry.pattern), wanted), entry), False
        spelt, members = self._by_own_code(entry), self._by_ancestor(entry)
        ids = self.of_kinds(spelt, wanted)
        if not entry.kind and entry.pattern[:2].isalnum():  # The code itself may show its kind.
            concepts = {id_ for id_ in spelt | members if self.system[id_] == "omop" and entry.pattern.isdigit()}
            is_distinct = not ids and not (entry.revisions and "diagnosis" in wanted)
            ids |= self.of_kinds(concepts | spelt if is_distinct else concepts, kinds.allowed)
        named = self._by_name(entry, wanted, may_be_any=all(self.kind[id_] == "drug" for id_ in ids))
        if entry.reach == "only":  # For an ingredient, only the fills that name no product count.
            ids = {id_ for id_ in ids if id_ not in self._products}
        is_named = bool(named) or any(self.kind[id_] == "drug" and id_ not in self.ingredients for id_ in ids)
        return ids | named | self.of_kinds(members, wanted), is_named

    def _by_own_code(self, entry: Entry) -> set[int]:
        ids = self.by_code.find_code(entry)
        if entry.span:  # Part of an NDC looks like a range.
            ids = {id_ for id_ in ids if self.kind[id_] != "drug" or self.system[id_] == "hcpcs"}
            ids |= self.by_code.find(entry.pattern)
        if entry.span or entry.has_wildcard:
            ids = {id_ for id_ in ids if self.system[id_] not in CONCEPT_SYSTEMS}
        if entry.body.startswith("e") and len(entry.revisions) == 1:
            ids = {id_ for id_ in ids if self.system[id_] not in set(ICD_SYSTEMS) - entry.revisions}
        if entry.lacks_zeros:
            ids = {id_ for id_ in ids if self.kind[id_] != "diagnosis"}
        if entry.is_ndc and len(entry.pattern) == 11:  # The data may have lost its zeros.
            ids |= self.ndcs(entry.pattern.lstrip("0"))
        elif not ids and entry.ndc_readings:
            ids = self.ndcs(entry.ndc_readings[0])
        return self.of_system(ids, entry)

    def _by_ancestor(self, entry: Entry) -> set[int]:
        if entry.reach == "only":
            return set()
        if entry.has_wildcard:  # `heart failure*` must find no less than `heart failure`.
            ids = set() if entry.revisions else self.by_class.find(entry.pattern.removesuffix("*").replace("*", "\0"))
            return {id_ for id_ in self.of_system(ids, entry) if self.system[id_] in ICD_SYSTEMS}
        if entry.system not in ("", "omop", *self.systems):  # OMOP knows its concepts' own codes.
            return self.by_class.find(f"{entry.system} {entry.pattern}")
        ids = self.of_system(self.by_class.find(entry.pattern), entry)
        # I50 and I20-I25 are written as codes. They reach the other revision only as class:I50.
        return {id_ for id_ in ids if self.system[id_] not in ICD_SYSTEMS} if entry.revisions else ids

    def _by_name(self, entry: Entry, kinds: set[str], may_be_any: bool) -> set[int]:
        # A drug's code is often its name, and must not hide the diagnoses that are named alike.
        ids = self._names.find(entry.pattern) if may_be_any and not entry.revisions else set()
        if "drug" in kinds and not entry.pattern.strip("*?").isdigit():
            ids |= self._drug_terms.find(entry.pattern)
            if len(parts := ingredients(entry.body)) > 1:  # The products that hold them all, in any order.
                ids |= set.intersection(*(self.leaves(self._drug_terms.find(words(part))) for part in parts))
        return self.of_system(self.of_kinds(ids, kinds), entry)

    def _has_systemic_forms(self, leaves: set[int]) -> bool:
        systemic = {id_ for id_ in leaves - self.local_forms if self.kind[id_] == "drug" or id_ in self.ingredients}
        known = {id_ for id_ in systemic if self.route.get(id_)}
        of_known, of_systemic, of_all = (sum(self.people[id_] for id_ in ids) for ids in (known, systemic, leaves))
        return of_known > _STRAY_SHARE * of_all or of_systemic > _UNKNOWN_SHARE * of_all

    def _systems_of(self, entry: Entry, ids: set[int]) -> set[str]:
        matched = {self.system[code_id] for code_id in ids if self.kind[code_id] == "diagnosis"}
        if not matched and (ids or entry.kind not in ("", "diagnosis") or self._is_procedure(entry)):
            return set()
        # An ICD-9 code on a claim wrongly marked ICD-10 does not make a list cover ICD-10.
        if entry.stated_system and entry.reach != "class" and (matched & set(ICD_SYSTEMS) or not matched):
            return matched - set(ICD_SYSTEMS) | {entry.stated_system}
        return matched

    def _is_procedure(self, entry: Entry) -> bool:
        return bool(self.of_kinds(self.by_code.find_code(entry), ["procedure"]))

    @cached_property
    def _names(self) -> Spellings:
        return Spellings((name, id_) for id_, name in self.column("name"))

    @cached_property
    def _drug_terms(self) -> Spellings:
        drugs = ((name, id_) for id_, name in self.column("name") if self.kind[id_] == "drug" and not name.isdigit())
        return Spellings(drugs, drug_terms)

    def _items(self, name: str) -> list[tuple[int, Any]]:
        return [(code_id, item) for code_id, items in self.column(name) if items is not None for item in items]
