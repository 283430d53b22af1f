"""Answers questions about a code or a name, on the driver, from tables of codes. No answer has a small count."""

from collections.abc import Callable
from functools import cache, cached_property

import pandas as pd

from rxcohort.claims.code_checks import hint
from rxcohort.claims.code_index import ANY_KIND, DRUGS, CodeIndex
from rxcohort.claims.timelines import EMBEDDED_KINDS
from rxcohort.embedding.shortlist import shortlist
from rxcohort.embedding.vectors import nearest
from rxcohort.errors import UserError
from rxcohort.report.small_counts import SmallCounts
from rxcohort.shares import LEAST
from rxcohort.tables.claims import CODES
from rxcohort.tables.embedding import EMBEDDINGS, INDICATION, NEW_DRUG
from rxcohort.tables.evaluation import INDICATIONS
from rxcohort.tables.table import Table

MOST_MATCHES = 200
_CODE = ["kind", "system", "code"]
is_small = SmallCounts(LEAST).is_small


class Lookup:
    """Loads each table once. They are joined by code and not by id, as they may date from different ingests."""

    def __init__(self, collect: Callable[[Table, str], pd.DataFrame]) -> None:
        """`collect` is given a table and the stage that writes it."""
        self._collect = cache(collect)

    @property
    def codes(self) -> pd.DataFrame:
        """The `codes` table, whose row numbers are its ids."""
        return self._collect(CODES, "ingest")

    def search(self, text: str) -> pd.DataFrame:
        """The codes that `text` matches in a code list (`listed`), then the codes that only resemble it."""
        listed = self._matches(text)
        found = pd.concat([listed.assign(listed=True), self._resembling(text).assign(listed=False)])
        if found.empty:
            raise self._no_match(text, "code")
        found = found.drop_duplicates("code_id").assign(people=lambda rows: _hidden(rows["people"]))
        found = found.sort_values(["listed", "people", *_CODE], ascending=[False, False, True, True, True])
        return found[["name", *_CODE, "people", "listed"]].reset_index(drop=True)

    def similar(self, text: str, count: int, kind: str | None) -> pd.DataFrame:
        """For each code that `text` matches, the codes with the nearest indication vectors."""
        if kind and kind.lower() not in EMBEDDED_KINDS:
            raise UserError(f"kind must be one of {', '.join(EMBEDDED_KINDS)}; not {kind!r}.")
        rows, own = self._embedded(INDICATION, text, "code")
        others = rows[rows["kind"] == kind.lower()] if kind else rows
        if others.empty:
            raise UserError(f"No {kind} has a vector.")
        pairs = nearest(rows, own["code_id"], _positive(count), others)
        found = pairs.join(others.set_index("code_id")[["name", *_CODE]], on="other_id")
        found["to"] = found["code_id"].map(_labels(own))
        return self._with_people(found)[["to", "rank", "name", *_CODE, "similarity", "people"]]

    def indications(self, text: str, count: int) -> pd.DataFrame:
        """The leading rows of the `indications` table for each drug that `text` matches."""
        drugs, indications = self._wanted(text, "drug"), self._collect(INDICATIONS, "indications")
        rows = indications[indications["drug"].isin(drugs["code"]) & (indications["rank"] <= _positive(count))]
        if rows.empty:
            raise UserError(
                f"{text!r} has no indications: too few people have it for a vector (see embedding.min_people), "
                "or no diagnosis comes before its starts more often than by chance."
            )
        # The score and the similarity together give the ratio of the two counts.
        numbers = {name: rows[name].mask(is_small(rows["observed"])) for name in ("score", "expected")}
        rows = rows.assign(**numbers, drug=rows["drug_name"], observed=_hidden(rows["observed"]))
        columns = ["drug", "rank", "name", "system", "code", "score", "similarity", "observed", "expected"]
        return rows[columns].reset_index(drop=True)

    def candidates(self, text: str, count: int) -> pd.DataFrame:
        """The `shortlist` of each drug that `text` matches."""
        rows, own = self._embedded(NEW_DRUG, text, "drug")
        pairs = shortlist(rows, own.assign(entry=text), _positive(count))
        if pairs.empty:
            raise UserError(f"No drug but {text!r} has a new-drug vector.")
        return pairs.join(rows.set_index("code_id")[_CODE], on="comparator_id")

    def comparators(self, candidates: pd.DataFrame) -> pd.DataFrame:
        """`candidates` to show, with what `propose_comparators` has added to them, if anything."""
        rows = self._with_people(candidates).assign(drug=lambda r: r["drug_name"], name=lambda r: r["comparator_name"])
        shown = ["drug", "rank", "name", "code", "similarity", "people"]
        if "new_users" not in rows:
            return rows[shown]
        both = (rows["co_use"] * rows["drug_users"]).round()
        few = is_small(rows["new_users"]) | is_small(rows["drug_users"])
        rows = rows.assign(
            new_users=_hidden(rows["new_users"]),
            calendar_overlap=rows["calendar_overlap"].mask(few),
            co_use=rows["co_use"].mask(few | is_small(both) | is_small(rows["drug_users"] - both)),
        )
        return rows[[*shown, "new_users", "calendar_overlap", "co_use", "propensity_auc", "equipoise"]]

    def _embedded(self, role: str, text: str, noun: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """All the embeddings of a role, and the ones that `text` matches."""
        wanted, embeddings = self._wanted(text, noun), self._collect(EMBEDDINGS, "train")
        rows = embeddings[embeddings["role"] == role]
        own = rows.merge(wanted[_CODE])
        if own.empty:
            vector = "new-drug vector: too few people start it" if noun == "drug" else "vector: too few people have it"
            raise UserError(f"{text!r} is in the data but has no {vector}. See embedding.min_people.")
        if len(own) > MOST_MATCHES:
            raise UserError(f"{text!r} matches {len(own):,} {noun}s with a vector; the limit is {MOST_MATCHES}.")
        return rows, own

    def _wanted(self, text: str, noun: str) -> pd.DataFrame:
        """The matches of `text`; `noun` is `drug` for drugs alone, or `code`."""
        found = self._matches(text)
        alone = found[~found["code_id"].isin(self._index.ingredients)]
        found = alone if len(alone) else self.codes.loc[sorted(self._index.drugs(found["code_id"]))]
        if found.empty:
            raise self._no_match(text, noun)
        if noun == "drug" and "drug" not in set(found["kind"]):
            raise UserError(f"{text!r} is a {found['kind'].iloc[0]}, and a drug is needed here.")
        return found[found["kind"] == "drug"] if noun == "drug" else found

    def _matches(self, text: str) -> pd.DataFrame:
        if not isinstance(text, str) or not text.strip():
            raise UserError(f'Give a code or a name as text, such as "401.9" or "ibuprofen"; not {text!r}.')
        entry = self._index.parse(text)
        (ids,) = self._index.translate({entry: self._index.find(entry, ANY_KIND)}).values()
        return self.codes.loc[sorted(ids)]

    def _resembling(self, text: str) -> pd.DataFrame:
        """Codes whose name contains `text`, or that begin with it."""
        (name,), (code,) = _plain(pd.Series([text])), _plain(pd.Series([text.replace(".", "")]))
        names, codes = self._plain_spellings
        return self.codes[(names.str.contains(name, regex=False) | codes.str.startswith(code)) & bool(code)]

    def _no_match(self, text: str, noun: str) -> UserError:
        near = self._resembling(text)
        near = (near[near["kind"] == "drug"] if noun == "drug" else near).nlargest(5, "people")
        if len(near):
            return UserError(f"No {noun} matches {text!r}. These resemble it: {'; '.join(_labels(near))}.")
        why = hint(self._index, self._index.parse(text), DRUGS if noun == "drug" else ANY_KIND)
        return UserError(f"No {noun} matches {text!r}.{why}")

    def _with_people(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.merge(self.codes[[*_CODE, "people"]], on=_CODE, how="left")
        return rows.assign(people=_hidden(rows["people"]))

    @cached_property
    def _index(self) -> CodeIndex:
        return CodeIndex(self.codes)

    @cached_property
    def _plain_spellings(self) -> tuple[pd.Series, pd.Series]:
        return _plain(self.codes["name"]), _plain(self.codes["code"].str.replace(".", "", regex=False))


def _plain(texts: pd.Series) -> pd.Series:
    return texts.str.casefold().str.replace("_", " ", regex=False).str.strip(" *")


def _labels(codes: pd.DataFrame) -> pd.Series:
    """The name of each code, by id, followed by the code itself unless the two are alike."""
    rows = codes.set_index("code_id")
    return rows["name"].where(_plain(rows["name"]) == _plain(rows["code"]), rows["name"] + " (" + rows["code"] + ")")


def _hidden(counts: pd.Series) -> pd.Series:
    return counts.astype("Int64").mask(is_small(counts))


def _positive(count: int) -> int:
    if count < 1:
        raise UserError(f"count must be 1 or more, not {count}.")
    return count
