"""Numbers the cleaned spellings of codes, and gathers what is known of each code. Needs no JVM."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rxcohort.claims.icd import Ancestor
from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.products import describe_products, folded_codes, with_drugs
from rxcohort.claims.intake.totals import Claim
from rxcohort.claims.spelling import with_route, without_route
from rxcohort.errors import UserError
from rxcohort.tables.claims import HIERARCHY

_IDENTITY = ["kind", "system", "folded", "variant"]
_CLAIMS = {"drug": Claim.FILL, "product": Claim.FILL, "diagnosis": Claim.DIAGNOSIS, "procedure": Claim.PROCEDURE}


class Vocabulary(NamedTuple):
    codes: pd.DataFrame
    """The `codes` table without its counts, with each code's `claim` and the id of its spelling `without_route`."""
    hierarchy: pd.DataFrame
    lookup: pd.DataFrame
    """A record of the spelling `key` becomes `record & keep | bits`."""


def number(cleaned: pd.DataFrame, known: pd.DataFrame | None = None) -> Vocabulary:
    """Gives each code an id. The `known` codes keep theirs, and new ones follow in order of kind, system and code.

    A code's name is the one that most rows give it.
    """
    rows = cleaned[cleaned["reason"].isna()].reset_index(drop=True)
    rows = rows.assign(
        folded=rows["code"].str.casefold(), variant="", is_split=False, unmapped=rows["unmapped"].astype(bool)
    )
    is_fill = (rows["kind"] == "drug") | rows["ingredients"].map(bool).astype(bool)
    others = (
        rows[~is_fill].assign(route=None, acts_locally=False, product=None).astype({"key": "Int64", "product": "Int64"})
    )
    fills = [with_drugs(describe_products(rows[is_fill]))] if is_fill.any() else []
    rows = pd.concat([*fills, *[others] * bool(len(others))], ignore_index=True)
    rows["code_id"] = rows.groupby(_IDENTITY).ngroup().astype(np.int32)
    if known is not None:
        rows["code_id"] = _after(known, rows)
    codes = _describe(rows)
    if known is not None:
        unused = known.set_index("code_id").drop(codes.index, errors="ignore")
        unused = unused.assign(
            claim=Claim.OTHER,
            without_route=unused.index,
            acts_locally=unused["acts_locally"].astype(bool),
            ancestors=_empty(unused),
            ingredients=_empty(unused),
        )
        codes = pd.concat([codes, unused[codes.columns]]).sort_index() if len(unused) else codes
    if len(codes) > bits.MOST_CODES:
        raise UserError(f"The source has more than {bits.MOST_CODES:,} codes, with the ingredients of its products.")

    spelt = rows.dropna(subset="key").drop_duplicates("key").sort_values("key", ignore_index=True)
    is_fill = (spelt["kind"] == "drug") | spelt["product"].notna()
    dropped = np.where(is_fill, 0, bits.SUPPLY.mask | np.where(spelt["kind"] == "procedure", 0, bits.REVERSAL.mask))
    ids = bits.CODE.write(spelt["code_id"].astype(np.int64))
    lookup = pd.DataFrame({"key": spelt["key"].astype(np.int64), "keep": ~dropped, "bits": ids})
    return Vocabulary(codes.drop(columns="ancestors").rename_axis("code_id").reset_index(), _hierarchy(codes), lookup)


def _describe(rows: pd.DataFrame) -> pd.DataFrame:
    """One row for each code id of `rows`."""

    def best(column: str) -> pd.Series:
        """Each code's commonest value. An ingredient takes it from a combination only if nothing else gives one."""
        votes = rows.groupby(["code_id", "is_split", column], as_index=False)["records"].sum()
        votes = votes.sort_values(["is_split", "records", column], ascending=[True, False, True])
        chosen = votes.drop_duplicates("code_id").set_index("code_id")[column].reindex(codes.index).astype(object)
        return chosen.where(chosen.notna(), None)

    codes = rows.groupby("code_id")[_IDENTITY].first()
    codes = codes.assign(**{column: best(column) for column in ("code", "name", "group", "route", "form", "strength")})
    codes["acts_locally"] = rows.groupby("code_id")["acts_locally"].all()
    codes["name"] = codes["name"].where(codes["name"].notna(), codes["code"])
    has_other_forms = codes.duplicated(["kind", "system", "folded"], keep=False)
    local = codes[(codes["kind"] == "drug") & (codes["variant"] != "") & has_other_forms]
    for column in "code", "name":
        codes.loc[local.index, column] = list(
            map(with_route, map(without_route, local[column], local["variant"]), local["variant"])
        )

    is_spelt = rows["key"].notna()
    spelt, derived = rows[is_spelt], rows[~is_spelt]
    products = spelt.dropna(subset="product").set_index("product")["code_id"]
    ingredients = _gathered(codes.index, derived["product"].map(products), [[id_] for id_ in derived["code_id"]])
    ancestors = _gathered(codes.index, spelt["code_id"], spelt["ancestors"])
    # An ingredient is in a class only if all the products that hold it alone are.
    for code_id, each in derived[~derived["is_split"]].groupby("code_id")["ancestors"]:
        ancestors[code_id] = sorted(set.intersection(*map(set, each)), key=str)
    claims = spelt["kind"].map(_CLAIMS).fillna(Claim.OTHER).astype(int).set_axis(spelt["code_id"])
    claims[(claims == Claim.FILL) & spelt["unmapped"].to_numpy(bool)] = Claim.UNMAPPED_FILL
    fills = codes[codes.index.isin(claims.index) & codes["kind"].isin(["drug", "product"])]
    without = fills.index.to_series().where(fills["route"].isna()).groupby([fills["system"], fills["folded"]])
    codes["without_route"] = without.transform("min").reindex(codes.index).fillna(codes.index.to_series()).astype(int)
    return codes.drop(columns=["folded", "variant"]).assign(
        claim=claims.groupby(level=0).min().reindex(codes.index, fill_value=Claim.OTHER),
        ingredients=pd.Series({code_id: sorted(ids) for code_id, ids in ingredients.items()}),
        ancestors=pd.Series(ancestors),
        classes=[_classes(found) for found in ancestors.values()],
        translations=pd.Series(_gathered(codes.index, spelt["code_id"], spelt["translations"])),
    )


def _classes(ancestors: list[Ancestor]) -> list[str]:
    """The ids and names by which a code list may ask for `ancestors`. The built-in CCSR is incomplete, so left out."""
    return sorted({text for each in ancestors if each.name or each.level != "ccsr" for text in each[1:] if text})


def _gathered(ids: pd.Index, owners: pd.Series, lists: pd.Series | list) -> dict[int, list]:
    found: dict[int, set] = {code_id: set() for code_id in ids}
    for code_id, items in zip(owners, lists, strict=True):
        found[code_id].update(items)
    return {code_id: sorted(items, key=str) for code_id, items in found.items()}


def _hierarchy(codes: pd.DataFrame) -> pd.DataFrame:
    drugs = dict(zip(codes.index, zip(codes["code"], codes["name"], strict=True), strict=True))
    rows = [
        (code_id, *ancestor)
        for code_id, ids, ancestors in zip(codes.index, codes["ingredients"], codes["ancestors"], strict=True)
        for ancestor in (*(Ancestor("ingredient", *drugs[id_]) for id_ in ids), *ancestors)
    ]
    return pd.DataFrame(rows, columns=HIERARCHY.names).drop_duplicates(list(HIERARCHY.key))


def _after(known: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """The code id of each of `rows`, if the `known` codes keep theirs."""
    is_varied = (known["kind"] != "drug") | known["acts_locally"].astype(bool)
    folded = folded_codes(known["code"], known["route"].where(known["acts_locally"].astype(bool)))
    earlier = known.assign(folded=folded, variant=known["route"].where(is_varied).fillna(""))
    present = rows.groupby("code_id")[_IDENTITY].first()
    ids = pd.MultiIndex.from_frame(earlier[_IDENTITY]).get_indexer(pd.MultiIndex.from_frame(present)).astype(np.int32)
    ids[ids < 0] = len(known) + np.arange((ids < 0).sum())
    return ids[rows["code_id"]]


def _empty(rows: pd.DataFrame) -> list[list]:
    return [[] for _ in range(len(rows))]
