"""Finds a screen's drug or outcome from what a user types, and spells an outcome as a code list."""

from collections.abc import Iterator

import pandas as pd

from rxcohort.claims.code_index import EXPOSURES, OUTCOMES
from rxcohort.claims.code_lists import CodeList
from rxcohort.claims.spelling import ICD_SYSTEMS, LOCAL, words
from rxcohort.errors import UserError, did_you_mean

_MOST_NAMED = 8


def find_drug(text: str, drugs: pd.DataFrame, codes: pd.DataFrame) -> pd.Series:
    """The row of `screen_drugs` that has this code or name, or else that it matches as the entry of a code list."""
    found = _spelt(text, drugs, "drug")
    if found.empty and _matched(CodeList("", [text], EXPOSURES), codes):
        found = _drugs_of(CodeList("", [text], EXPOSURES), drugs, codes)
    return _only(found, text, drugs, "drug")


def find_comparator(text: str, drugs: pd.DataFrame, codes: pd.DataFrame) -> pd.Series:
    """The row of `screen_drugs` that holds just what `text` does; or the like for a class, a route or another drug."""
    if (found := drugs[drugs["drug"] == text]).empty:
        given = CodeList("comparator", [text], EXPOSURES)
        found = _drugs_of(given, drugs, codes)
        if len(found) != 1 or _matched(given._replace(entries=[*found["entry"]]), codes) != given.ids(codes):
            return pd.Series({"drug": None, "drug_name": text, "entry": text, "sampled": 1})
    return found.iloc[0]


def find_outcome(text: str, outcomes: pd.DataFrame, codes: pd.DataFrame) -> pd.Series:
    """The row of `screen_outcomes` that has this code or name, or else just the diagnoses that it matches."""
    found = _spelt(text, outcomes, "outcome")
    for entry in text, f"class:{text}":
        if found.empty and (ids := _matched(CodeList("", [entry], OUTCOMES), codes)):
            found = outcomes[outcomes["code_ids"].map(lambda held, ids=ids: len(held) == len(ids) and set(held) == ids)]
    return _only(found, text, outcomes, "outcome")


def outcome_entries(outcome: pd.Series, codes: pd.DataFrame) -> dict[str, str]:
    """The plainest code list that holds exactly the diagnoses of a row of `screen_outcomes`: each entry, with its name.

    It is empty if there is none, as when two codes differ only in their punctuation.
    """
    wanted = set(outcome["code_ids"])
    for entries in _spellings(outcome, codes.loc[sorted(wanted)]):
        held = _matched(CodeList("", [*entries], OUTCOMES), codes)
        if held > wanted and "only:" in next(iter(entries)):  # `source.gem` adds the other revision's equivalents.
            entries |= _one_by_one(codes.loc[sorted(held - wanted)], "!only:diagnosis:")
            held = _matched(CodeList("", [*entries], OUTCOMES), codes)
        if held == wanted:
            return entries
    return {}


def _drugs_of(entries: CodeList, drugs: pd.DataFrame, codes: pd.DataFrame) -> pd.DataFrame:
    meant = codes.loc[entries.drugs(codes)["code_id"]]
    return drugs[drugs["entry"].isin("drug:" + meant["system"] + ":" + meant["code"])]


def _spellings(outcome: pd.Series, leaves: pd.DataFrame) -> Iterator[dict[str, str]]:
    if outcome["level"] != "code":
        group = outcome["outcome"].removeprefix(outcome["level"] + ":")
        for entry in f"class:{group.removeprefix('icd10:')}", f"class:{outcome['outcome']}":
            yield {entry: outcome["outcome_name"]}
        if group.partition(":")[0] in ICD_SYSTEMS:
            yield {f"{group}*": outcome["outcome_name"]}
    yield _one_by_one(leaves, "")
    yield _one_by_one(leaves, "only:diagnosis:")


def _one_by_one(leaves: pd.DataFrame, qualifiers: str) -> dict[str, str]:
    systems = (leaves["system"] + ":").mask((leaves["system"] == LOCAL) & (not qualifiers), "")
    return dict(zip(qualifiers + systems + leaves["code"], leaves["name"], strict=True))


def _matched(entries: CodeList, codes: pd.DataFrame) -> set[int]:
    try:
        return entries.ids(codes)
    except UserError:
        return set()


def _spelt(text: str, rows: pd.DataFrame, key: str) -> pd.DataFrame:
    """The rows with exactly this code; else with this code or name, but for case, dots and other punctuation."""
    if not isinstance(text, str) or not words(text):
        raise UserError(f"Give the {key} as text, by its code or name; not {text!r}.")
    if (is_exact := rows[key] == text).any():
        return rows[is_exact]
    is_coded = rows[key].map(words) == words(text)
    return rows[is_coded if is_coded.any() else rows[f"{key}_name"].map(words) == words(text)]


def _only(found: pd.DataFrame, text: str, rows: pd.DataFrame, key: str) -> pd.Series:
    if len(found) == 1:
        return found.iloc[0]
    if len(found):
        raise UserError(f"{text!r} is more than one {key} of the screen. Give one's code: {_listed(found, key)}.")
    near = rows[rows[f"{key}_name"].map(words).str.contains(words(text), regex=False)]
    hint = f" These resemble it: {_listed(near, key)}." if len(near) else did_you_mean(text, rows[f"{key}_name"])
    raise UserError(f"The screen has no {key} {text!r}.{hint}")


def _listed(rows: pd.DataFrame, key: str) -> str:
    pairs = rows[[key, f"{key}_name"]][:_MOST_NAMED].to_numpy()
    texts = [code if words(code) == words(name) else f"{code} ({name})" for code, name in pairs]
    return "; ".join(texts) + "; and more" * (len(rows) > _MOST_NAMED)
