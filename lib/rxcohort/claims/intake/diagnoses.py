"""Gives ICD codes their names and ancestors: the built-in ones, and those of the user's CCS and GEM files."""

import re
from collections.abc import Sequence

import pandas as pd

from rxcohort.claims import icd
from rxcohort.claims.intake.files.listing import Part
from rxcohort.claims.spelling import ICD_SYSTEMS
from rxcohort.errors import UserError

#: A revision with a smaller share of the diagnoses is a few wrongly marked claims.
_IN_USE = 0.01


def describe_icd(spellings: pd.DataFrame, groups: pd.DataFrame | None) -> pd.DataFrame:
    """Adds names, groups and ancestors. The user's AHRQ `groups` replace the built-in ones of the codes they list."""
    rows = spellings[spellings["system"].isin(ICD_SYSTEMS) & spellings["reason"].isna()]
    diagnoses = rows[rows["kind"] == "diagnosis"]
    codes = list(zip(diagnoses["system"], diagnoses["code"], strict=True))
    found = {code: icd.ancestors(*code) for code in set(codes)}
    group: dict[tuple[str, str], str | None] = {}
    if groups is not None:
        if diagnoses.empty:
            raise UserError("source.ccs is for ICD diagnoses, and the source has none. Set source.icd to true.")
        group = _regroup(found, groups)
    elif (diagnoses.groupby("system")["records"].sum() > _IN_USE * diagnoses["records"].sum()).sum() > 1:
        group = {code: _of_level(ancestors, "category")[-1] for code, ancestors in found.items()}
    described = {} if groups is None else groups.groupby(["system", "code"])["description"].first().to_dict()
    names = [
        icd.name_of(kind, system, code) or (described.get((system, code)) if kind == "diagnosis" else None)
        for kind, system, code in zip(rows["kind"], rows["system"], rows["code"], strict=True)
    ]
    changes = {
        "name": pd.Series(names, rows.index, object)[rows["name"].isna()],
        "group": pd.Series([group.get(code) for code in codes], diagnoses.index, object)[diagnoses["group"].isna()],
        "ancestors": diagnoses["ancestors"]
        + pd.Series([tuple(found[code]) for code in codes], diagnoses.index, object),
    }
    return spellings.assign(
        **{name: spellings[name].mask(spellings.index.isin(new.index), new) for name, new in changes.items()}
    )


def _regroup(
    found: dict[tuple[str, str], list[icd.Ancestor]], groups: pd.DataFrame
) -> dict[tuple[str, str], str | None]:
    """Puts the files' groups into `found`, and returns the label of each code's one group.

    A group is identified by its number. A code list may name it by the label that any of the files gives it.
    """
    level = "ccs" if (groups["level"] == "ccs").any() else "ccsr"
    labels = groups.dropna(subset="name").groupby("ancestor")["name"].unique().to_dict()
    listed = groups[[code in found for code in zip(groups["system"], groups["code"], strict=True)]]
    listed = listed.sort_values("is_default", ascending=False, kind="stable")
    own: dict[tuple[str, str], list[icd.Ancestor]] = {}
    for row in listed.itertuples():
        own.setdefault((row.system, row.code), []).append(icd.Ancestor(row.level, row.ancestor, row.name))
    for code, built_in in found.items():
        replaced = {ancestor.level for ancestor in own.get(code, ())}
        kept = [ancestor for ancestor in built_in if ancestor.level not in replaced]
        found[code] = [
            each._replace(name=name)
            for each in (*own.get(code, ()), *kept)
            for name in [*filter(None, [icd.ccs_label(each.code), *labels.get(each.code, ())])] or [each.name]
        ]
    firsts = {code: _of_level(ancestors, level)[0] for code, ancestors in found.items()}
    return {code: first and (icd.ccs_label(first) or labels.get(first, [first])[0]) for code, first in firsts.items()}


def _of_level(ancestors: Sequence[icd.Ancestor], level: str) -> list[str | None]:
    return [ancestor.code for ancestor in ancestors if ancestor.level == level] or [None]


def apply_gem(spellings: pd.DataFrame, parts: Sequence[Part]) -> pd.DataFrame:
    """Adds each diagnosis's `translations` between ICD-9 and ICD-10, from General Equivalence Mappings.

    Each line of a GEM has two codes and five flags. The column with codes that begin with a digit is ICD-9.
    """
    equivalents: dict[str, set[str]] = {}
    for file in (file for part in parts for file in part.files):
        with file.stream() as stream:
            text = stream.read().decode("utf-8-sig", "replace").upper().replace(".", "")
        pairs = re.findall(r"(?:^|(?<=\r))\W*?([A-Z]?\d\w+)[^\w\r\n]+([A-Z]?\d\w+)[^\w\r\n]+\d", text, re.MULTILINE)
        numeric = [any(pair[side][0].isdigit() for pair in pairs) for side in (0, 1)]
        if numeric[0] == numeric[1]:
            raise UserError(f"{file.location} is no diagnosis GEM: each line should have two codes, then flags.")
        for pair in pairs:
            icd9, icd10 = (
                f"icd{9 if numeric[side] else 10}:{pair[side]}" for side in ((0, 1) if numeric[0] else (1, 0))
            )
            equivalents.setdefault(icd9, set()).add(icd10)
            equivalents.setdefault(icd10, set()).add(icd9)
    diagnoses = (spellings["system"] + ":" + spellings["code"]).where(spellings["kind"] == "diagnosis", "")
    if not diagnoses.str.startswith(("icd9:", "icd10:")).any():
        raise UserError("source.gem is for ICD diagnoses, and the source has none. Set source.icd to true.")
    return spellings.assign(translations=[equivalents.get(code, ()) for code in diagnoses])
