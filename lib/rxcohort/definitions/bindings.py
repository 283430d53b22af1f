"""What the code lists, concept sets and columns of some definitions stand for in one warehouse."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from rxcohort.claims.code_index import ANY_KIND, EXPOSURES, OUTCOMES, code_index
from rxcohort.claims.code_lists import CodeList
from rxcohort.settings.definitions import form, omop

_KINDS = {"any": ANY_KIND, "exposure": EXPOSURES, "outcome": OUTCOMES}
_MILLIGRAMS = {"mg": 1, "g": 1000, "gm": 1000, "mcg": 0.001, "ug": 0.001, "microgram": 0.001, "micrograms": 0.001}
_STRENGTH = rf"^((?:[1-9]\d{{0,2}}(?:,\d{{3}})+|\d*)\.?\d*)(?<=\d) ?({'|'.join(_MILLIGRAMS)})$"
BIRTH_YEAR, GENDER = (form.Column(omop.PERSON, name) for name in ("year_of_birth", "gender_concept_id"))


@dataclass(frozen=True)
class Bindings:
    code_ids: dict[form.Codes, np.ndarray]
    strengths: np.ndarray = field(default_factory=lambda: np.empty(0))
    """For each code id, the milligrams in one unit, or NaN. Empty unless a definition asks for a dose."""
    concept_ids: dict[form.ConceptSet, np.ndarray] = field(default_factory=dict)
    columns: dict[str, list[str]] = field(default_factory=dict)
    """The imported tables in the order of their numbers, each with the columns that are kept as `attributes`."""
    ingredients: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """The code ids of the ingredients of each product in a list of exposures."""

    @cached_property
    def lists_of_code(self) -> sparse.csr_array:
        """[code id, position in `code_ids`]: whether the list has the code. The last row stands for all higher ids."""
        ids = np.concatenate([*self.code_ids.values()])
        offsets = np.cumsum([0, *map(len, self.code_ids.values())])
        shape = ids.max(initial=0) + 2, len(self.code_ids)
        return sparse.csc_array((np.ones(len(ids), bool), ids, offsets), shape).tocsr()

    @classmethod
    def of(cls, forms: Iterable, codes: pd.DataFrame | None, concept_sets: pd.DataFrame | None = None) -> "Bindings":
        """Binds `forms` to the tables `codes` and `concept_sets`. A table may be None if no form uses it."""
        forms = tuple(forms)
        lists = form.nodes(forms, form.Codes)
        code_ids = {each: np.array(sorted(code_list(each).ids(codes)), np.int32) for each in lists}
        has_doses = any(name.endswith("_mg") for each in lists for name, _ in each.limits)
        members = {} if concept_sets is None else dict(concept_sets[["concept_set", "concept_ids"]].to_numpy())
        concept_ids = {each: np.array(members.get(form.name_of(each), ())) for each in form.nodes(forms, frozenset)}
        exposures = {id_ for each in lists if each.role == "exposure" for id_ in code_ids[each].tolist()}
        products = code_index(codes).ingredients if exposures else {}
        ingredients = {id_: tuple(sorted(products[id_])) for id_ in exposures & products.keys()}
        milligrams = strengths(codes) if has_doses else np.empty(0)
        return cls(code_ids, milligrams, concept_ids, imported_columns(forms), ingredients)


def code_list(codes: form.Codes) -> CodeList:
    return CodeList(codes.label, codes.entries, _KINDS[codes.role])


def strengths(codes: pd.DataFrame) -> np.ndarray:
    """For each code id, the milligrams in one unit; NaN for combinations, concentrations and unknown strengths."""
    parts = codes["strength"].fillna("").astype(str).str.strip().str.extract(_STRENGTH, re.IGNORECASE).astype(object)
    amounts = parts[0].fillna("nan").str.replace(",", "").astype(float)
    milligrams = (amounts * parts[1].fillna("").str.lower().map(_MILLIGRAMS)).round(9)
    return milligrams.where(codes["ingredients"].map(len) < 2).to_numpy(float)


def imported_columns(forms: tuple) -> dict[str, list[str]]:
    tables, columns = {rows.table for rows in form.nodes(forms, form.Rows)}, set(form.nodes(forms, form.Column))
    if any(map(omop.is_omop, tables)):
        tables, columns = tables | {omop.PERSON, omop.OBSERVATION_PERIODS}, columns | {BIRTH_YEAR, GENDER}
    return {table: sorted(column.name for column in columns if column.table == table) for table in sorted(tables)}
