"""The groups of codes that are covariates beside the codes themselves: ancestors, conditions, learned and rare ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from rxcohort.claims.timelines import EMBEDDED_KINDS

#: The `kind` of a group among the covariates. Its `system` is a level of the hierarchy, `rare`, or one of the next two.
GROUP, CONDITION, LEARNED = "group", "condition", "learned"
#: A code is rare if fewer than this share of the members have it.
RARE_SHARE = 0.005
_LABELS = ["system", "code", "name"]


class CodeGroups(NamedTuple):
    labels: pd.DataFrame
    """One row a group: its `kind`, `system`, `code` and `name`, and the `least` of its codes that a person needs."""
    members: sparse.csr_array
    """[code id, group]: whether the group holds the code."""


class SourceGroups:
    """The groups of the codes that are covariates, in any cohort. One that repeats a code or another is left out."""

    def __init__(
        self,
        codes: pd.DataFrame,
        is_covariate: np.ndarray,
        conditions: pd.DataFrame,
        hierarchy: pd.DataFrame | None,
        learned: pd.DataFrame | None,
    ) -> None:
        self._codes = codes[["kind", *_LABELS]]
        self._by_name = np.lexsort([codes["code"], codes["system"], codes["kind"]])
        self._kinds = {kind: is_covariate[: len(codes)] & (codes["kind"] == kind).to_numpy() for kind in EMBEDDED_KINDS}
        parts = [conditions.assign(system=CONDITION, code=conditions["name"])]
        parts += [] if hierarchy is None else [_ancestors(codes, hierarchy)]
        parts += [] if learned is None else [_learned(learned[is_covariate[learned["code_id"]]], self._by_name)]
        pairs = pd.concat([part[["code_id", *_LABELS]].astype({"code_id": int}) for part in parts], ignore_index=True)
        pairs = pairs[is_covariate[pairs["code_id"]]].drop_duplicates(["code_id", "system", "code"])

        # Sets of codes are equal just when the sums of their random tags are.
        self._tags = np.random.default_rng(0).integers(2**40, size=len(codes))
        tagged = pairs.assign(tag=self._tags[pairs["code_id"]]).sort_values("name")
        groups = tagged.groupby(["system", "code"], as_index=False).agg(
            name=("name", "first"), size=("tag", "size"), tag=("tag", "sum")
        )
        groups = groups.sort_values(
            "system", key=lambda system: system.map({CONDITION: 0, LEARNED: 2}).fillna(1), kind="stable"
        )
        groups = groups[(groups["system"] == CONDITION) | (groups["size"] > 1) & ~groups["tag"].duplicated()]
        # One stray claim is enough to be in a group. Those who have its condition tend to collect several of its codes.
        several = groups[groups["system"] == LEARNED].assign(least=2)
        self._groups = pd.concat([groups.assign(least=1), several], ignore_index=True)
        cells = pairs.merge(self._groups[["system", "code"]].reset_index(names="group"))
        self._members = _membership(cells["code_id"], cells["group"], (len(is_covariate), len(self._groups)))

    def in_cohort(self, shares: np.ndarray) -> CodeGroups:
        """The groups of a cohort in which these `shares` of the members have each code in their history.

        The counts of the whole source would let what happens after an index date decide a covariate.
        """
        labels, parts = [self._named(shares)], [self._members]
        # No model could weigh the rare codes one by one, even if nothing else ties them together.
        for kind, is_of_kind in sorted(self._kinds.items()):
            ids = np.flatnonzero(is_of_kind & (shares > 0) & (shares < RARE_SHARE))
            if len(ids) > 1 and self._tags[ids].sum() not in self._groups["tag"].to_numpy():
                labels.append(pd.DataFrame([{"system": "rare", "code": kind, "name": f"Any rare {kind}", "least": 1}]))
                parts.append(_membership(ids, 0 * ids, (self._members.shape[0], 1)))
        members = sparse.csr_array(sparse.hstack(parts, format="csc"))
        return CodeGroups(pd.concat(labels, ignore_index=True).assign(kind=GROUP), members)

    def _named(self, shares: np.ndarray) -> pd.DataFrame:
        """The labels of the groups. A learned one is named after its commonest code."""
        labels = self._groups[[*_LABELS, "least"]].copy()
        if len(learned := np.flatnonzero(labels["system"] == LEARNED)):
            order, held = self._by_name[np.argsort(-shares[self._by_name], kind="stable")], self._members[:, learned]
            commonest = self._codes.iloc[order[np.minimum.reduceat(np.argsort(order)[held.indices], held.indptr[:-1])]]
            rows = zip(labels["name"][learned], labels["least"][learned], commonest.to_numpy(), strict=True)
            labels.loc[learned, ["code", "name"]] = [
                (f"{level}:{kind}:{system}:{code}", f"Codes like {name}" + " (two or more)" * (least > 1))
                for level, least, (kind, system, code, name) in rows
            ]
        return labels


def _membership(ids: ArrayLike, groups: ArrayLike, shape: tuple[int, int]) -> sparse.csc_array:
    return sparse.csc_array((np.ones(np.size(ids), np.float32), (ids, groups)), shape)


def _ancestors(codes: pd.DataFrame, hierarchy: pd.DataFrame) -> pd.DataFrame:
    """Covariates know a product by its ingredient, which therefore takes the classes of a product that has just one."""
    rows, ingredients = hierarchy[hierarchy["level"] != "ingredient"], codes["ingredients"][codes["kind"] == "product"]
    sole = ingredients[ingredients.map(len) == 1].str[0]
    return pd.DataFrame(
        {
            "code_id": rows["code_id"].map(sole).fillna(rows["code_id"]),
            "system": rows["level"],
            "code": rows["ancestor"],
            "name": rows["name"].fillna(rows["ancestor"]),
        }
    )


def _learned(learned: pd.DataFrame, by_name: np.ndarray) -> pd.DataFrame:
    """The `name` is the level. The `code` follows the names of a group's codes, since their ids depend on refreshes."""
    ranks = pd.Series(np.argsort(by_name)[learned["code_id"]], learned.index)
    first, levels = ranks.groupby([learned["level"], learned["group"]]).transform("min"), learned["level"].astype(str)
    code = levels + ":" + first.astype(str).str.zfill(8)
    return learned[["code_id"]].assign(system=LEARNED, code=code, name=levels)
