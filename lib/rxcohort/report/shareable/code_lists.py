"""The codes that a study's lists matched, from the rows of `code_matches`."""

import pandas as pd

from rxcohort.report.privacy import LEAST
from rxcohort.report.results import Results
from rxcohort.report.shareable import SHOWN_ARMS
from rxcohort.tables.study import CODE_MATCHES

_EXAMPLES = 4


def described(matches: pd.DataFrame) -> pd.DataFrame:
    """Each list's entries, how many codes they match, the commonest of those, and the entries that match none."""
    rows = matches.sort_values("people", ascending=False, kind="stable")
    lists = [
        {
            "list": name,
            "entries": ", ".join(sorted(set(found["entry"]))),
            "codes_matched": len(held.dropna(subset="code").drop_duplicates(["kind", "system", "code"])),
            "entries_absent": int(found["code"].isna().sum()),
            "absent": ", ".join(sorted(found["entry"][found["code"].isna()])),
            "commonest": "; ".join(held["name"][held["people"] >= LEAST].unique()[:_EXAMPLES]),
        }
        for name, found in rows.groupby("list")
        for held in [found[~found["entry"].str.startswith("!")]]
    ]
    order = pd.DataFrame(lists, columns=["list"])["list"].map(
        lambda name: (name not in SHOWN_ARMS, name.startswith("neg"), name != "target")
    )
    return pd.DataFrame(lists).loc[order.sort_values(kind="stable").index]


def outcome_codes(results: Results, name: str) -> dict[str, set[str]]:
    """Each outcome's codes, spelt `kind system code`."""
    rows = results.read(CODE_MATCHES, name)
    return {outcome: spelt(listed(rows, f"outcomes.{outcome}")) for outcome in results.settings.studies[name].outcomes}


def listed(matches: pd.DataFrame, place: str) -> pd.DataFrame:
    """The rows of `code_matches` that hold a code of the definition at a place in the settings."""
    is_within = (matches["list"] + ".").str.startswith(f"{place}.")
    return matches[is_within & matches["code"].notna() & ~matches["entry"].str.startswith("!")]


def spelt(codes: pd.DataFrame) -> set[str]:
    return set(codes["kind"] + " " + codes["system"] + " " + codes["code"])
