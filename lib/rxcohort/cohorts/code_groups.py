"""The groups of codes that are covariates beside the codes themselves: ancestors, conditions, learned and rare ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd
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


def code_groups(
    codes: pd.DataFrame,
    is_covariate: np.ndarray,
    conditions: pd.DataFrame,
    hierarchy: pd.DataFrame | None,
    learned: pd.DataFrame | None,
) -> CodeGroups:
    """The groups of the codes that are covariates. One that repeats a code or an earlier group is left out.

    `codes` has the `share` of the members with each code in their history. The counts of the whole source would let
    what happens after an index date decide a covariate.
    """
    parts = [conditions.assign(system=CONDITION, code=conditions["name"]), _rare(codes)]
    parts += [] if hierarchy is None else [_ancestors(codes, hierarchy)]
    parts += [] if learned is None else [_learned(codes, learned[is_covariate[learned["code_id"]]])]
    pairs = pd.concat([part[["code_id", *_LABELS]].astype({"code_id": int}) for part in parts], ignore_index=True)
    pairs = pairs[is_covariate[pairs["code_id"]]].drop_duplicates(["code_id", "system", "code"])

    # Sets of codes are equal just when the sums of their random tags are.
    tags = np.random.default_rng(0).integers(2**40, size=len(codes))
    by_group = pairs.assign(tag=tags[pairs["code_id"]]).sort_values("name").groupby(["system", "code"], as_index=False)
    groups = by_group.agg(name=("name", "first"), size=("tag", "size"), tag=("tag", "sum"))
    groups = groups.sort_values(
        "system", key=lambda system: system.map({CONDITION: 0, LEARNED: 2, "rare": 3}).fillna(1), kind="stable"
    )
    groups = groups[(groups["system"] == CONDITION) | (groups["size"] > 1) & ~groups["tag"].duplicated()]
    # One stray claim is enough to be in a group. Those who have its condition tend to collect several of its codes.
    several = groups[groups["system"] == LEARNED].assign(least=2)
    labels = pd.concat([groups.assign(least=1), several], ignore_index=True)
    cells = pairs.merge(labels[["system", "code"]].reset_index(names="group"))
    members = sparse.csr_array(
        (np.ones(len(cells), np.float32), (cells["code_id"], cells["group"])), (len(is_covariate), len(labels))
    )
    labels["name"] = labels["name"].mask(labels["least"] > 1, labels["name"] + " (two or more)")
    return CodeGroups(labels[[*_LABELS, "least"]].assign(kind=GROUP), members)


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


def _rare(codes: pd.DataFrame) -> pd.DataFrame:
    """The rare codes of each kind, which no model could weigh one by one, even if nothing else ties them together."""
    rows = codes[codes["share"].between(0, RARE_SHARE, "neither") & codes["kind"].isin(EMBEDDED_KINDS)]
    return rows[["code_id"]].assign(system="rare", code=rows["kind"], name="Any rare " + rows["kind"])


def _learned(codes: pd.DataFrame, learned: pd.DataFrame) -> pd.DataFrame:
    """A learned group is named after its commonest code."""
    rows = learned.join(codes[["kind", "system", "code", "name", "share"]], on="code_id")
    rows = rows.sort_values(["share", "kind", "system", "code"], ascending=[False, True, True, True])
    first = rows.groupby(["level", "group"])[["kind", "system", "code", "name"]].transform("first")
    code = rows["level"].astype(str) + ":" + first["kind"] + ":" + first["system"] + ":" + first["code"]
    return rows[["code_id"]].assign(system=LEARNED, code=code, name="Codes like " + first["name"])
