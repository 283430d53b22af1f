"""Reads the reference tables that a user supplies, and applies those that name codes to cleaned spellings."""

from bisect import bisect_left
from collections.abc import Sequence

import pandas as pd
from pyspark.sql import SparkSession

from rxcohort.claims.drug_names import ingredients, spelt_out
from rxcohort.claims.icd import Ancestor
from rxcohort.claims.intake.columns import matching_columns
from rxcohort.claims.intake.files.listing import Part
from rxcohort.claims.intake.files.reading import open_sheets
from rxcohort.claims.intake.products import Ingredient
from rxcohort.claims.intake.vocabulary import standard_ndcs
from rxcohort.claims.spelling import CONCEPT_SYSTEMS, LOCAL, system_name
from rxcohort.errors import UserError
from rxcohort.settings.source import NameMapping

RED_BOOK_NAME_LENGTH = 50
_DRUG_PROCEDURE = r"(?i)[CJQS]\d{4}"


def red_book(table: str) -> NameMapping:
    return NameMapping(
        table=[table],
        code="NDCNUM",
        name="GENNME",
        classes=["THRGRDS?", "THRCLDS?", "THRDTDS?"],
        route="ROADS?",
        form="MSTFMDS?",
        strength="STRNGTH?",
    )


def name_columns(mapping: NameMapping) -> list[str]:
    return list(
        dict.fromkeys([mapping.code, mapping.name, *mapping.classes, mapping.route, mapping.form, mapping.strength])
    )


def read_reference(
    spark: SparkSession,
    parts: Sequence[Part],
    columns: Sequence[str],
    keep_broken: bool = False,
    diagnoses: Sequence[str] = (),
) -> pd.DataFrame:
    """The columns of a table that does not grow with the population, as trimmed text, under the names given.

    A row with the wrong number of fields is left out, or with `keep_broken` is empty. The columns `diagnoses`
    are refused if they hold ICD codes as numbers.
    """
    frames = []
    for sheet in open_sheets(spark, parts, columns):
        found = {column: matches[0][1] for column in columns if (matches := matching_columns([sheet], column))}
        rows = sheet.collect(list(dict.fromkeys(found.values())), keep_broken)
        for column in found.keys() & diagnoses:
            _refuse_short_numbers(rows[found[column]], sheet.location)
        frames.append(pd.DataFrame({column: _as_text(rows[name]) for column, name in found.items()}))
    return pd.concat(frames, ignore_index=True).reindex(columns=columns).astype(object)


def apply_names(spellings: pd.DataFrame, names: pd.DataFrame, mapping: NameMapping) -> pd.DataFrame:
    """Names the spellings from a reference table. A drug also gets the ingredients of its generic name.

    An NDC that is not listed takes the name of another package of its product, which has the same first 9 digits.
    """
    names = names.dropna(subset=[mapping.code, mapping.name]).sort_values(list(names.columns))
    is_kind = spellings["kind"] == mapping.kind
    if mapping.kind == "drug":  # An injection may be billed as a procedure.
        is_kind |= (spellings["kind"] == "procedure") & (
            (spellings["system"] == "hcpcs") | spellings["code"].str.fullmatch(_DRUG_PROCEDURE)
        )
    is_kind &= spellings["reason"].isna()
    if mapping.system:
        is_kind &= spellings["system"].isin(
            [system_name(mapping.system), *[LOCAL] * (system_name(mapping.system) == "hcpcs")]
        )
    codes, known = spellings.loc[is_kind, "code"].str.casefold(), names[mapping.code].str.casefold()
    as_spelt = codes.map(_first_rows(known.str.removesuffix(".0")))
    if mapping.kind == "drug":
        are_ndcs = bool(codes.str.fullmatch(r"\d{11}").any() or known.str.fullmatch(r"\d{11}").any())
        codes, known = (standard_ndcs(each.str.removesuffix(".0"), are_ndcs) for each in (codes, known))
    elif mapping.kind in ("diagnosis", "procedure"):
        known = known.str.replace(".", "", regex=False)
    rows = codes.map(_first_rows(known))
    if mapping.kind == "drug" and are_ndcs:
        rows = rows.fillna(codes.str[:9].map(_first_rows(known.str[:9])).where(codes.str.fullmatch(r"\d{11}")))
    if mapping.kind == "drug":  # With zeros before it, an RxNorm id could pass for another drug's NDC.
        rows = rows.mask(spellings.loc[is_kind, "system"].isin(CONCEPT_SYSTEMS), as_spelt)
    if rows.isna().all() and (mapping.system or (spellings.loc[is_kind, "kind"] == mapping.kind).any()) and len(codes):
        raise UserError(f"{mapping.table[0]} names none of the {mapping.kind} codes in the source.")
    named = names.loc[rows.dropna().astype(int)].set_index(rows.dropna().index)
    classes = names[mapping.classes]
    changes = {
        "name": named[mapping.name],
        "group": named[mapping.classes[0]],
        "ancestors": spellings.loc[named.index, "ancestors"]
        + known[rows.dropna().astype(int)].map(_classes(known, classes)).set_axis(named.index),
    }
    if mapping.kind == "drug":
        # A table may give a combination one row for each ingredient.
        each = pd.DataFrame(
            {"code": known, "name": names[mapping.name].map(generic_names(names[mapping.name].unique()))}
        )
        each = each.drop_duplicates()
        several = each[each.duplicated("code", keep=False)].groupby("code")["name"].transform(" / ".join)
        generic = rows.dropna().astype(int).map(each["name"].mask(each.index.isin(several.index), several))
        changes |= {
            "name": generic,
            "ingredients": [tuple(Ingredient(LOCAL, part, None) for part in ingredients(name)) for name in generic],
            "listed_route": named[mapping.route],
            "form": named[mapping.form],
            "strength": named[mapping.strength],
            "unmapped": False,
        }
        is_unnamed = is_kind & (spellings["kind"] == "drug") & ~spellings["ingredients"].map(bool).astype(bool)
        spellings = spellings.assign(unmapped=spellings["unmapped"] | (is_unnamed & spellings["code"].str.isdigit()))
    return _updated(spellings, named.index, changes)


def generic_names(names: Sequence[str]) -> dict[str, str]:
    """Each name in lower case, with abbreviations spelt out and an ingredient that was cut short made whole."""

    parts = {name: ingredients(spelt_out(name)) for name in names}
    cut = {name for name in names if RED_BOOK_NAME_LENGTH - 1 <= len(name) <= RED_BOOK_NAME_LENGTH and parts[name][1:]}
    whole = sorted({part for name, each in parts.items() for part in (each[:-1] if name in cut else each)})
    for name in cut:
        stub = parts[name][-1].rstrip("/;")
        longer = whole[bisect_left(whole, stub) : bisect_left(whole, stub + "\U0010ffff")]
        if len({part.split()[0] for part in longer}) == 1:
            parts[name][-1] = longer[0]
    return {name: " / ".join(each) for name, each in parts.items()}


def _classes(codes: pd.Series, classes: pd.DataFrame) -> dict[str, tuple[Ancestor, ...]]:
    """The classes of each code, from all its rows."""
    found: dict[str, dict[Ancestor, None]] = {}
    for code, row in zip(codes, classes.to_numpy(), strict=True):
        found.setdefault(code, {}).update(
            (Ancestor("class", name, name), None) for name in row if isinstance(name, str)
        )
    return {code: tuple(ancestors) for code, ancestors in found.items()}


def _first_rows(keys: pd.Series) -> pd.Series:
    first = keys.drop_duplicates()
    return pd.Series(first.index, first.to_numpy())


def _updated(frame: pd.DataFrame, rows: pd.Index, changes: dict[str, object]) -> pd.DataFrame:
    changed = frame.loc[rows].assign(**changes)
    return pd.concat([part for part in (frame.drop(rows), changed) if len(part)]).sort_index()


def _refuse_short_numbers(codes: pd.Series, location: str) -> None:
    """0389 is sepsis, and 389 hearing loss. A whole number of five digits or more has lost no zeros."""
    if pd.api.types.is_numeric_dtype(codes) and len(short := codes[(codes < 10_000) | (codes % 1 > 0)]):
        raise UserError(
            f"The column {codes.name} of {location} holds codes such as {short.iloc[0]:g} as numbers, so they may have "
            "lost zeros. Format the column as text, and enter the codes again."
        )


def _as_text(column: pd.Series) -> pd.Series:
    text = column.astype("string").str.strip()
    if pd.api.types.is_float_dtype(column):
        text = text.str.removesuffix(".0")
    return text.astype(object).where(text.fillna("") != "", None)
