"""screen.html: one file that needs no network. Its script lays out rows that are text already."""

import shlex
from datetime import datetime
from typing import Any

import pandas as pd

from rxcohort.report.screen import shown
from rxcohort.report.screen.shown import TOTALS, Excerpt
from rxcohort.report.screen.summary import headline
from rxcohort.report.small_counts import SmallCounts
from rxcohort.report.templating import render
from rxcohort.settings import Settings

SCREEN_PAGE = "screen.html"
#: Beyond these, an outcome is listed only if one of its pairs is on the page.
MOST_OUTCOMES = 20_000


def page(excerpt: Excerpt, settings: Settings, digest: str, made: datetime, in_python: bool = False) -> str:
    """A screen that was made `in_python` is in no settings file, so its pairs show a call in place of a command."""
    small = SmallCounts(settings.min_cell_count)
    drugs = shown.drugs(excerpt.drugs, excerpt.comparisons, small).sort_values("drug_name", ignore_index=True)
    outcomes = excerpt.outcomes.sort_values(["tested", "outcome"], ascending=[False, True], ignore_index=True)
    outcomes = outcomes[(outcomes.index < MOST_OUTCOMES) | outcomes["outcome"].isin(excerpt.pairs["outcome"])]
    outcomes = outcomes.sort_values(["outcome_name", "outcome"], ignore_index=True)
    pairs = shown.pairs(excerpt.pairs, small).drop(columns=["drug_name", "outcome_name", "level"])
    labels = [*dict.fromkeys([*shown.LABELS, *pairs["label"].dropna()])]
    drug_codes = pd.Index(drugs["drug"])
    known = {"drug": drug_codes, "comparator": drug_codes, "outcome": pd.Index(outcomes["outcome"])}
    known["label"] = pd.Index(labels)

    def numbered(rows: pd.DataFrame) -> dict[str, list[Any]]:
        """The columns of `rows` as lists, with positions in place of codes, and -1 for none."""
        return _columns(rows.assign(**{n: index.get_indexer(rows[n]) for n, index in known.items() if n in rows}))

    typed = repr if in_python else shlex.quote
    data = {
        "drugs": _columns(drugs.assign(typed=drugs["drug"].map(typed))),
        "outcomes": _columns(outcomes.assign(typed=outcomes["outcome"].map(typed))),
        "pairs": numbered(pairs),
        "estimates": numbered(shown.estimates(excerpt.estimates, small)),
        "comparisons": numbered(shown.comparisons(excerpt.comparisons, excerpt.drugs, small)),
        "labels": [shown.LABELS.get(label, (shown.label_title(label), "")) for label in labels],
        "totals": {name: int(excerpt.drugs[name].sum()) for name in TOTALS},
        "unnamed_drugs": len(excerpt.drugs) - len(drugs),
        "unlisted_outcomes": len(excerpt.outcomes) - len(outcomes),
        "threshold": small.threshold,
        "in_python": in_python,
    }
    words = {"headline": headline(excerpt.drugs), "about": settings.about, "hidden_means": shown.HIDDEN_MEANS}
    return render(SCREEN_PAGE, data=data, digest=digest, made=made, small=small, on_page=len(pairs), **words)


def _columns(rows: pd.DataFrame) -> dict[str, list[Any]]:
    return {name: rows[name].tolist() for name in rows}
