"""Chooses which counts of people and events to show for one outcome, among all its methods and follow-ups."""

from collections.abc import Callable
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np
import pandas as pd

from rxcohort.report.privacy import is_small
from rxcohort.report.shareable import SHOWN_ARMS
from rxcohort.study.adjustments import CRUDE, METHODS

PEOPLE, EVENTS = ([f"{side}_{name}" for side in SHOWN_ARMS] for name in ("people", "events"))
#: A method, and `people` or the follow-up whose events are meant.
Key = tuple[str, str]
#: Each is [arm].
Counts = dict[Key, np.ndarray]
_OTHERS = "people of another outcome"


class Elsewhere(NamedTuple):
    """What the rest of the page shows."""

    clashes: Callable[[str, np.ndarray], bool]
    """Whether a method's counts lie too near a count that may hold them, or be part of them."""
    counts: list[Counts]
    """Those shown of the same drugs, under outcomes that share a code with this one."""
    nested: list[Counts]
    """Those shown of the study's outcomes whose people hold this outcome's, or are part of them."""


def counts_of(rows: pd.DataFrame) -> Counts:
    """All that are not null in rows like those of `estimates`. A method's people are those of its first row."""
    people, events = (rows[columns].to_numpy(float, na_value=np.nan) for columns in (PEOPLE, EVENTS))
    found = {(method, "people"): counts for method in rows["method"] for counts in people[rows["method"] == method][:1]}
    found |= zip(zip(rows["method"], rows["follow_up"], strict=True), events, strict=True)
    return {key: counts for key, counts in found.items() if not np.isnan(counts).any()}


def choose_counts(rows: pd.DataFrame, elsewhere: Elsewhere) -> set[Key]:
    """Offers each count in turn, and keeps it if no small one then follows. `rows` have `withheld` and `few`."""
    exact = counts_of(rows)
    weighted = [people for (method, level), people in exact.items() if level == "people" and keeps_everybody(method)]
    is_everybody = {method: (exact[method, "people"] == weighted).any(axis=0) for method in rows["method"]}
    # Another study of the same people shows some of the same counts, and a reader can put the two together.
    known = {key for counts in elsewhere.counts for key in counts.keys() & exact if (counts[key] == exact[key]).all()}
    others = [
        {(method, _OTHERS): people for (method, level), people in counts.items() if level == "people"}
        for counts in elsewhere.nested
    ]
    primary = rows["method"][rows["is_primary"]].iloc[0]
    shown: set[Key] = set()
    for key in _offers(rows, primary):
        # The cohort's size can stand in for a hidden number of people, so other methods' events wait for theirs.
        if key[0] != primary and not {(key[0], "people"), (primary, "people")} - {key} <= shown:
            continue
        tried = known | {key}
        counts = {
            each: exact[each] for each in tried | {implied for each in tried for implied in _implied(each, exact)}
        }
        tells = any(is_small(_cells(counts | other, is_everybody)).any() for other in others or [{}])
        if not tells and not elsewhere.clashes(key[0], exact[key]):
            known.add(key)
            shown.add(key)
    return shown


def keeps_everybody(method: str) -> bool:
    """Whether a method leaves out only those whom trimming does, so that its people hold those of any match."""
    return not METHODS[method].is_matching


def _offers(rows: pd.DataFrame, primary: str) -> list[Key]:
    """The counts that blinding allows, those of the primary method and of the attrition first."""
    is_other = rows["method"] != primary
    # The counts of a method that keeps everybody are the crude ones.
    is_crude_withheld = rows["follow_up"].isin(rows["follow_up"][(rows["method"] == CRUDE) & rows["withheld"]])
    is_blind = rows["withheld"] | (is_other & rows["method"].map(keeps_everybody) & is_crude_withheld)
    # Beside an estimate with few events, the counts of other methods would narrow those down.
    offered = rows[~is_blind & ~(is_other & rows["few"].any()) & ~rows["few"]]
    own, others = (
        [
            (row.method, level)
            for row in offered[is_chosen[offered.index]].itertuples()
            for level in ("people", row.follow_up)
        ]
        for is_chosen in (~is_other, is_other)
    )
    return [(primary, "people"), (CRUDE, "people"), *own, *others]


def _implied(key: Key, exact: Counts) -> list[Key]:
    """As-treated events are part of the intention-to-treat ones: none of those, or all of these, gives the other."""
    method, level = key
    if level == "intention_to_treat" and (exact[key] == 0).any():
        return [(method, "as_treated")]
    if level == "as_treated" and (exact[key] == exact[method, "people"]).any():
        return [(method, "intention_to_treat")]
    return []


def _cells(known: Counts, is_everybody: dict[str, np.ndarray]) -> np.ndarray:
    """The counts of people that follow from those `known`.

    A method's people hold its intention-to-treat events, which hold its as-treated ones. In an arm where a method
    keeps everybody, each of these also holds its like under every other method.
    """
    cells = [*known.values()]
    for ((method, _), one), ((other, _), another) in combinations(known.items(), 2):
        cells.append((one - another)[(method == other) | is_everybody[method] | is_everybody[other]])
    for method, other in permutations(is_everybody, 2):
        levels = [level for each, level in known if each == method and (other, level) in known]
        left_out = [(known[method, level] - known[other, level])[is_everybody[method]] for level in levels]
        cells += [one - another for one, another in combinations(left_out, 2)]
    return np.concatenate(cells)
