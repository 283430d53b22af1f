"""The codes that a study's lists matched, from the rows of `code_matches`."""

import pandas as pd

from rxcohort.report.shown import SHOWN_ARMS
from rxcohort.report.small_counts import SmallCounts

_EXAMPLES = 4


def described(matches: pd.DataFrame, small: SmallCounts) -> pd.DataFrame:
    """Each list's entries, how many codes they match, the commonest of those, and the entries that match none."""
    rows = matches.sort_values("people", ascending=False, kind="stable")
    lists = [
        {
            "list": name,
            "entries": ", ".join(sorted(set(found["entry"]))),
            "codes_matched": len(held.dropna(subset="code").drop_duplicates(["kind", "system", "code"])),
            "entries_absent": int(found["code"].isna().sum()),
            "absent": ", ".join(sorted(found["entry"][found["code"].isna()])),
            "commonest": "; ".join(held["name"][held["people"] >= small.threshold].unique()[:_EXAMPLES]),
        }
        for name, found in rows.groupby("list")
        for held in [found[~found["entry"].str.startswith("!")]]
    ]
    return _arms_first(pd.DataFrame(lists))


def matched(matches: pd.DataFrame, small: SmallCounts) -> pd.DataFrame:
    """Every code that an entry matched, with the people in the whole source who have it."""
    rows = matches.dropna(subset="code").sort_values(["list", "kind", "system", "code", "entry"])
    return _arms_first(rows[["list", "entry", "kind", "system", "code", "name"]].join(small.counts(rows[["people"]])))


def _arms_first(rows: pd.DataFrame) -> pd.DataFrame:
    order = rows["list"].map(lambda name: (not name.startswith(SHOWN_ARMS), name.startswith("neg"), name[0] != "t"))
    return rows.loc[order.sort_values(kind="stable").index].reset_index(drop=True)
