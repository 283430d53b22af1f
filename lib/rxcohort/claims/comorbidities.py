"""The Charlson, Elixhauser and frailty scores, and the conditions of Table 1, from ICD diagnoses. Needs no JVM."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from rxcohort.claims import icd
from rxcohort.claims.code_index import CodeIndex, code_index
from rxcohort.claims.comorbidity_lists import QUAN, SEVERE_FORMS, TABLE_ONE, WEIGHTS
from rxcohort.claims.spelling import ICD_SYSTEMS

_SCORES = {
    score: {condition: weight for weight, conditions in by_weight.items() for condition in conditions.split()}
    for score, by_weight in WEIGHTS.items()
}
#: A row for each condition, and a column for each score.
_WEIGHTS = pd.DataFrame(_SCORES, index=[*QUAN, *_SCORES["frailty"]]).fillna(0)
_POSITIONS = {condition: position for position, condition in enumerate(_WEIGHTS.index)}


@dataclass(frozen=True, eq=False)
class Comorbidities:
    """Which of a source's codes show which conditions: the two arrays hold one entry for each such pair."""

    code_ids: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, codes: pd.DataFrame) -> Self:
        """`codes` has `code_id`, `kind`, `system` and `code`. Only diagnoses in ICD-9-CM or ICD-10 are read."""
        return cls._of_index(code_index(codes))

    @classmethod
    @lru_cache(maxsize=2)
    def _of_index(cls, index: CodeIndex) -> Self:
        pairs = [
            (code_id, _POSITIONS[condition])
            for code_id, code in index.column("code")
            if index.kind[code_id] == "diagnosis" and index.system[code_id] in ICD_SYSTEMS
            for condition in _conditions_of(index.system[code_id], code)
        ]
        code_ids, positions = np.array(sorted(pairs), np.int32).reshape(-1, 2).T
        return cls(code_ids.copy(), positions.astype(np.int16))

    def scores(self, has: sparse.csr_array) -> dict[str, np.ndarray]:
        """Each person's `charlson`, `elixhauser` and `frailty`, from a 0/1 matrix of person x `code_id`."""
        shows = sparse.csr_array(
            (np.ones(len(self.code_ids), np.float32), (self.code_ids, self.positions)), (has.shape[1], len(_POSITIONS))
        )
        present = (has @ shows > 0).toarray()
        for mild, severe in SEVERE_FORMS.items():
            present[:, _POSITIONS[mild]] &= ~present[:, _POSITIONS[severe]]
        totals = sparse.csr_array(present) @ _WEIGHTS.to_numpy()
        return dict(zip(_WEIGHTS.columns, totals.T.astype(np.float32, order="C"), strict=True))

    @property
    def conditions(self) -> pd.DataFrame:
        """A row (`code_id`, `name`) for each code of each condition in Table 1, in the order of that table."""
        rows = [(name, _POSITIONS[condition]) for name, joined in TABLE_ONE.items() for condition in joined.split()]
        pairs = pd.DataFrame({"position": self.positions, "code_id": self.code_ids})
        found = pd.DataFrame(rows, columns=["name", "position"]).merge(pairs, on="position", how="left").dropna()
        return found[["code_id", "name"]].astype({"code_id": np.int32}).drop_duplicates(ignore_index=True)


def _conditions_of(system: str, code: str) -> set[str]:
    """The lists of `QUAN` that hold a diagnosis, and its ICD-10 category if that counts towards frailty."""
    by_prefix = _conditions_by_prefix(system)
    found = {condition for length in range(3, 6) for condition in by_prefix.get(code[:length], ())}
    if system == "icd10":
        categories = {code[:3]}
    else:
        categories = {ancestor.code.removeprefix("icd10:") for ancestor in icd.ancestors(system, code)}
    return found | (categories & _SCORES["frailty"].keys())


@cache
def _conditions_by_prefix(system: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for condition, codes in QUAN.items():
        for letter, first, last in re.findall(r"([A-Z]?)(\d+)(?:-\1(\d+))?", getattr(codes, system)):
            for number in range(int(first), int(last or first) + 1):
                found.setdefault(f"{letter}{number:0{len(first)}}", []).append(condition)
    return found
