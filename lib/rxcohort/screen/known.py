"""Scores a screen against a user's list of known harms and non-harms."""

import re
from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.code_entries import Spellings
from rxcohort.claims.code_index import DRUGS, OUTCOMES, code_index
from rxcohort.claims.code_lists import CodeList, diagnosis_groups
from rxcohort.claims.spelling import words
from rxcohort.cohorts.rows import Columns
from rxcohort.errors import UserError
from rxcohort.screen.outcomes import as_outcomes
from rxcohort.screen.planning import first_that_holds
from rxcohort.settings.code_files.cells import NO, YES, split_codes
from rxcohort.study.store import Store
from rxcohort.tables.screen import SCREEN, SCREEN_DRUGS, SCREEN_OUTCOMES
from rxcohort.tables.screen_checks import SCREEN_KNOWN, SCREEN_KNOWN_SUMMARY

COLUMNS = ("drug", "outcome", "harm")
MOST_PAIRS = 100_000
_HARM = dict.fromkeys([*YES, "positive"], True) | dict.fromkeys([*NO, "negative"], False)
_RESULT = ["rank", "hazard_ratio", "ci_low", "ci_high", "label", "signal"]


def score_known(listed: pd.DataFrame, codes: pd.DataFrame, store: Store) -> None:
    """Writes `screen_known` and its summary, for rows that have `COLUMNS` as text."""
    pairs = _matched(listed, codes, store.collect(SCREEN_DRUGS), store.collect(SCREEN_OUTCOMES))
    wanted = pairs[["drug", "outcome"]].dropna().drop_duplicates()

    def of_pairs(batch: pa.RecordBatch) -> Columns:
        return batch.to_pandas().merge(wanted)

    results = store.rows(SCREEN).select("drug", "outcome", *_RESULT)
    pairs = pairs.merge(results.map(of_pairs, results.schema).collect().to_pandas(), "left", ["drug", "outcome"])
    too_few = first_that_holds({"It has too few events.": pairs["hazard_ratio"].isna()})
    pairs["reason"] = pairs["reason"].where(pairs["reason"].notna(), too_few)
    pairs = pairs.assign(signal=pairs["signal"].eq(True)).astype({"rank": "Int32", "label": object})
    store.write(SCREEN_KNOWN, pairs)
    scored = pairs[pairs["is_scored"]]
    summary = [{"pairs": "all", **_scores(scored)}, {"pairs": "tested", **_scores(scored[scored["reason"].isna()])}]
    store.write(SCREEN_KNOWN_SUMMARY, pd.DataFrame(summary))


def _scores(pairs: pd.DataFrame) -> dict[str, float]:
    from sklearn.metrics import average_precision_score, roc_auc_score

    is_harm, merit = pairs["harm"].to_numpy(bool), -pairs["rank"].astype(float).fillna(2**31)
    intervals, has_both = pairs[~is_harm].dropna(subset=["ci_low", "ci_high"]), 0 < is_harm.sum() < len(pairs)
    return {
        "harms": is_harm.sum(),
        "non_harms": (~is_harm).sum(),
        "sensitivity": pairs["signal"][is_harm].mean(),
        "non_harms_signalled": pairs["signal"][~is_harm].mean(),
        "roc_auc": roc_auc_score(is_harm, merit) if has_both else np.nan,
        "average_precision": average_precision_score(is_harm, merit) if has_both else np.nan,
        "coverage": ((intervals["ci_low"] <= 1) & (intervals["ci_high"] >= 1)).mean(),
    }


def _matched(listed: pd.DataFrame, codes: pd.DataFrame, drugs: pd.DataFrame, groups: pd.DataFrame) -> pd.DataFrame:
    """Each row's `drug` and `outcome` in the screen. They are chosen without a look at any result."""
    find_drugs, find_outcome = cache(_drug_finder(codes, drugs)), cache(_outcome_finder(codes, groups))
    rows = []
    for row, (drug, outcome, harm) in enumerate(listed[[*COLUMNS]].fillna("").itertuples(index=False), 1):
        given = {"row": row, "listed_drug": drug, "listed_outcome": outcome, "harm": _HARM.get(harm.casefold())}
        rows += [given | each | find_outcome(outcome) for each in find_drugs(drug)]
        if len(rows) > MOST_PAIRS:
            raise UserError(f"screen.known stands for over {MOST_PAIRS:,} pairs of a drug and an outcome.")
    texts = dict.fromkeys(["drug", "outcome", "outcome_name", "drug_reason", "outcome_reason"], object)
    pairs = pd.DataFrame(rows, columns=["row", "listed_drug", "listed_outcome", "harm", "overlap", *texts])
    pairs = pairs.astype(texts | {"harm": "boolean", "overlap": float})

    is_whole = pairs["harm"].notna() & (pairs["listed_drug"] != "") & (pairs["listed_outcome"] != "")
    if not is_whole.any():
        raise UserError("screen.known has no row with a drug, an outcome, and yes or no under harm.")
    keys = [pairs[name].where(pairs[name].notna(), pairs[f"listed_{name}"].map(words)) for name in ("drug", "outcome")]
    same_pair = pairs["harm"][is_whole].groupby(keys)
    unscored = {
        "It needs a drug, an outcome, and yes or no under harm, each in a field of its own.": ~is_whole,
        "Another row says the opposite of the same pair.": same_pair.transform("nunique").reindex(pairs.index) > 1,
        "An earlier row has the same pair.": same_pair.cumcount().reindex(pairs.index) > 0,
    }
    reason = pd.Series(first_that_holds(unscored), dtype=object)
    pairs["is_scored"] = reason.isna()
    for other in "drug_reason", "outcome_reason":
        reason = reason.where(reason.notna(), pairs[other])
    return pairs.assign(reason=reason)


def _drug_finder(codes: pd.DataFrame, screened: pd.DataFrame) -> Callable[[str], list[dict[str, object]]]:
    """Finds the drugs that a cell stands for, each with any reason why it was not screened."""
    by_entry = screened.rename(columns={"reason": "drug_reason"}).set_index("entry")[["drug", "drug_reason"]]
    known, entries = by_entry.to_dict("index"), ("drug:" + codes["system"] + ":" + codes["code"]).to_numpy()

    def find(cell: str) -> list[dict[str, object]]:
        try:
            ids = np.unique(CodeList("Unknown drug", _entries(cell), DRUGS).drugs(codes)["code_id"])
        except UserError as error:
            return [{"drug_reason": str(error)}]
        left_out = {"drug_reason": "screen.drugs leaves it out."}
        found = [known.get(entries[id_], {"drug": entries[id_].removeprefix("drug:"), **left_out}) for id_ in ids]
        return found or [{"drug_reason": "Unknown drug."}]

    return find


def _outcome_finder(codes: pd.DataFrame, groups: pd.DataFrame) -> Callable[[str], dict[str, object]]:
    """Finds the one outcome of the screen that is most like a cell: by Jaccard's index, with codes weighed by use."""
    holds, use = as_outcomes(groups, len(codes)).groups, codes["people"].to_numpy().clip(1)
    assert holds is not None
    sizes, diagnoses_of = use @ holds, _diagnosis_finder(codes, groups)

    def find(cell: str) -> dict[str, object]:
        try:
            ids = np.array(sorted(diagnoses_of(cell)), int)
        except UserError as error:
            return {"outcome_reason": str(error)}
        if not (shared := use[ids] @ holds[ids]).any():
            return {"outcome_reason": "Unknown outcome: it holds no diagnosis that the screen looks at."}
        overlaps = shared / (use[ids].sum() + sizes - shared)
        group = groups.iloc[overlaps.argmax()]
        reason = None if group["is_ranked"] else "screen.outcomes leaves it out."
        return {**group[["outcome", "outcome_name"]], "overlap": overlaps.max(), "outcome_reason": reason}

    return find


def _diagnosis_finder(codes: pd.DataFrame, groups: pd.DataFrame) -> Callable[[str], set[int]]:
    """Finds the code ids of a cell. Unlike in a code list, a group's code or name stands for the whole group."""
    usual = codes["code_id"].groupby(diagnosis_groups(codes)).agg(list)  # Some are in `groups` under a finer name.
    held, names = [*groups["code_ids"], *usual], [*groups["outcome"], *usual.index]
    bare = [re.sub(r"^(category:)?(icd9:|icd10:)?", "", name) for name in names]
    spellings = Spellings((text, n) for texts in (names, bare, groups["outcome_name"]) for n, text in enumerate(texts))
    index = code_index(codes)

    def of_group(text: str) -> set[int]:
        if text.startswith("!") or (entry := index.parse(text)).has_wildcard or entry.lacks_zeros:
            return set()
        found = [set(held[n]) for n in spellings.find(words(text))]
        largest = max(found, key=len, default=set())
        return largest if all(map(largest.issuperset, found)) else set()  # V10 is in both revisions of ICD.

    def find(cell: str) -> set[int]:
        if whole := of_group(cell):
            return whole
        entries = _entries(cell)
        named = {} if "!" in cell else {entry: ids for entry in entries if (ids := of_group(entry))}
        # Beside a code that does occur, a well-formed entry may be absent from the data.
        exact = codes.loc[sorted(set().union(*named.values()))]
        others = [entry for entry in entries if entry not in named]
        spelt = [*("diagnosis:" + exact["system"] + ":" + exact["code"]).head(1)] if others else []
        return {*exact["code_id"], *CodeList("Unknown outcome", others + spelt, OUTCOMES).ids(codes)}

    return find


def _entries(cell: str) -> list[str]:
    """Commas part only codes, since names have them too."""
    return [entry for part in re.split(r"[;|\n]", cell) if part.strip() for entry in split_codes(part.strip())]
