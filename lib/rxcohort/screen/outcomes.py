"""The outcomes of a screen: each diagnosis, and each group of diagnoses at every level above it."""

import numpy as np
import pandas as pd
from scipy import sparse

from rxcohort.claims.code_index import OUTCOMES
from rxcohort.claims.code_lists import CodeList, diagnosis_groups
from rxcohort.claims.spelling import ICD_SYSTEMS
from rxcohort.cohorts.outcomes import Outcomes
from rxcohort.errors import UserError

MOST_OUTCOMES = 200_000
_FINEST_FIRST = ["code", "category", "group", "ccsr", "ccs", "block", "chapter"]


def outcome_groups(codes: pd.DataFrame, hierarchy: pd.DataFrame | None, chosen: list[str] | None) -> pd.DataFrame:
    """The rows of `screen_outcomes`. Of groups that hold the same diagnoses, the finest stands for all."""
    leaves = codes[codes["kind"] == "diagnosis"]
    if leaves.empty:
        raise UserError("screen: the source has no diagnoses.")
    usual, is_shared = diagnosis_groups(leaves), leaves["code"].duplicated(keep=False)
    own = leaves["code"].mask(is_shared, leaves["system"] + ":" + leaves["code"])
    parts = [leaves.assign(level="code", outcome=own), leaves.assign(level="group", outcome=usual, name=usual)]
    if hierarchy is not None:
        above = hierarchy[hierarchy["code_id"].isin(leaves["code_id"]) & ~hierarchy["level"].isin(["code", "concept"])]
        parts.append(above.assign(outcome=above["ancestor"], name=above["name"].fillna(above["ancestor"])))
    pairs = pd.concat([part[["level", "outcome", "name", "code_id"]] for part in parts]).sort_values("code_id")
    pairs = pairs.drop_duplicates(["level", "outcome", "code_id"]).sort_values(["level", "outcome"], kind="stable")
    is_first = ~pairs.duplicated(["level", "outcome"]).to_numpy()
    held = np.split(pairs["code_id"].to_numpy(), np.flatnonzero(is_first)[1:])
    groups = pairs[is_first].rename(columns={"name": "outcome_name"}).reset_index(drop=True)
    groups["code_ids"] = [tuple(ids.tolist()) for ids in held]
    groups["calibrates"] = groups["code_ids"].isin(set(groups["code_ids"][groups["level"] == "group"]))
    order = groups["level"].map({level: n for n, level in enumerate(_FINEST_FIRST)}).fillna(len(_FINEST_FIRST))
    groups = groups.iloc[np.argsort(order.to_numpy(), kind="stable")].drop_duplicates("code_ids")
    is_sound = _sees_throughout(groups, leaves)
    groups["calibrates"] &= is_sound
    # A name that two levels use for different diagnoses stays with the finer.
    groups["outcome"] = groups["outcome"].mask(
        groups["outcome"].duplicated(), groups["level"] + ":" + groups["outcome"]
    )
    if len(groups) > MOST_OUTCOMES:
        raise UserError(f"screen: there are {len(groups):,} diagnoses and groups, and it takes {MOST_OUTCOMES:,}.")

    listed = CodeList("screen.outcomes", chosen, OUTCOMES).ids(codes) if chosen else set(leaves["code_id"])
    if not (is_ranked := is_sound & groups["code_ids"].map(listed.issuperset)).any():
        raise UserError("screen.outcomes holds no whole group. Across the change of ICD, write class:I50 for both.")
    return groups.assign(is_ranked=is_ranked, code_ids=groups["code_ids"].map(list), outcome_id=range(len(groups)))


def as_outcomes(groups: pd.DataFrame, code_count: int) -> Outcomes:
    """The rows of `screen_outcomes` as the scanned outcomes of a study. One that is of no use holds no code."""
    used: list[list[int]] = [
        ids if is_used else []
        for ids, is_used in zip(groups["code_ids"], groups.eval("is_ranked | calibrates"), strict=True)
    ]
    ids, offsets = np.concatenate(used).astype(int), np.cumsum([0, *map(len, used)])
    holds = sparse.csc_array((np.ones(len(ids), bool), ids, offsets), (code_count, len(groups))).tocsr()
    return Outcomes(groups["outcome"].tolist(), np.repeat("scan", len(groups)), (), holds)


def _sees_throughout(groups: pd.DataFrame, leaves: pd.DataFrame) -> pd.Series:
    """Where both ICD revisions are in use, a group of only one would take old cases for new ones after the change."""
    of_system = [leaves[leaves["system"] == system] for system in ICD_SYSTEMS]
    is_mixed = min(each["people"].sum() for each in of_system) > 0.01 * leaves["people"].sum()
    revisions = [set(each["code_id"]) for each in of_system] * int(is_mixed)
    return groups["code_ids"].map(lambda ids: sum(not each.isdisjoint(ids) for each in revisions) != 1)
