"""Counts of people along a chain of rules, and of source rows."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rxcohort.claims.intake.quality import REJECTED
from rxcohort.report.privacy import LEAST, Ledger, blur, is_small
from rxcohort.report.shareable import SHOWN_ARMS
from rxcohort.report.shareable.counts import PEOPLE

_READ, _KEPT, _REJECTED, _REMARK = range(4)
_WHOLE = object()


class Chain(NamedTuple):
    """One study's people."""

    drugs: tuple[frozenset[str], frozenset[str]]
    """The ledger's topic for each arm."""
    remaining: np.ndarray
    """[step, arm]: those left after each rule of the cohort, and last those of Table 1 before and after adjustment."""

    @property
    def cohort(self) -> np.ndarray:
        return self.remaining[-3]


def shown_steps(chains: Mapping[str, Chain], ledger: Ledger) -> dict[str, np.ndarray]:
    """For each study, whether each step's counts may be shown. Table 1 and the cohort have first claim."""
    shown = {name: np.zeros(len(chain.remaining), bool) for name, chain in chains.items()}
    turns = [(name, step) for step in (-1, -2, -3) for name in chains]
    turns += [(name, step) for name in chains for step in range(len(shown[name]) - 3)]
    for name, step in turns:
        drugs, remaining = chains[name]
        # Both arms or neither: people who fill both drugs on one day leave both arms.
        shown[name][step] = ledger.admit(*zip(drugs, remaining[step], strict=True))
    for name, (drugs, remaining) in chains.items():
        for total in remaining[shown[name]].sum(axis=1):
            ledger.record(drugs[0] | drugs[1], total)  # A search for subgroups may count the users of either drug.
    return shown


def attrition(common: pd.DataFrame, own: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The rules that all outcomes share, and then each outcome's `own`, with those `dropped` by them.

    Each row given has an `outcome`, a `reason`, and each arm's people or null. A rule whose counts are hidden shares
    the next row, so that every loss stands beside all the rules that it is due to.
    """
    steps = len(common)
    shared = _joined_rules(common)
    parts = [shared[shared[PEOPLE[0]].notna() | (not own)]]
    parts += [_joined_rules(pd.concat([common, rows], ignore_index=True)).query(f"step >= {steps}") for rows in own]
    return pd.concat(parts, ignore_index=True)


def _joined_rules(rules: pd.DataFrame) -> pd.DataFrame:
    is_shown = rules[PEOPLE[0]].notna()
    groups = rules.assign(step=range(len(rules))).groupby(is_shown.shift(fill_value=False).cumsum())
    table = groups.tail(1).assign(reason=groups["reason"].agg("\n".join).to_numpy())[["outcome", "step", "reason"]]
    for side, column in zip(SHOWN_ARMS, PEOPLE, strict=True):
        table[column] = rules[column].astype("Int64")
        table[f"{side}_dropped"] = -table[column].diff()
    return table


def share_kept(kept: int, eligible: int, shown: Collection[int]) -> float:
    """One count over another, from numbers that tell no more than the `shown` counts do. NaN if either is small."""

    def stand_in(count: int) -> float:
        nearest = min(shown, key=lambda each: abs(each - count), default=0)
        return nearest if abs(nearest - count) < LEAST else int(blur(count, 20))

    return np.nan if min(kept, eligible) < LEAST else min(stand_in(kept) / max(stand_in(eligible), 1), 1)


def quality(rows: pd.DataFrame, totals: Sequence[int]) -> pd.DataFrame:
    """The `quality` table, with a `note` for each hidden count. `totals` are counts of people shown elsewhere."""
    roles = [rows["check"] == "read", rows["check"] == "kept", rows["check"].str.startswith(REJECTED)]
    rows = rows.assign(role=np.select(roles, [_READ, _KEPT, _REJECTED], _REMARK))
    rows = rows.sort_values(["source", "role", "check"], ignore_index=True)
    # A source with a row for each person counts the same people as another, and as a cohort of nearly everybody.
    ledger, is_shown = Ledger(), (rows["role"] == _REJECTED) & ~is_small(rows["rows"])
    for total in totals:
        ledger.record(_WHOLE, total)
    for index, row in rows[rows["role"] == _KEPT].iterrows():
        is_shown[index] = ledger.admit((_WHOLE, row["rows"]))
    hides_part = (~is_shown & rows["role"].isin([_KEPT, _REJECTED])).groupby(rows["source"]).transform("any")
    is_shown |= (rows["role"] == _READ) & ~hides_part
    for index, row in rows[rows["role"] == _REMARK].iterrows():
        is_shown[index] = not ledger.clashes(_WHOLE, row["rows"]) and ledger.admit((row["source"], row["rows"]))
    note = np.select([is_shown, is_small(rows["rows"]) & (rows["role"] != _READ)], ["", "<11"], "hidden")
    return rows[["source", "check"]].assign(rows=rows["rows"].astype("Int64").where(is_shown), note=note)
