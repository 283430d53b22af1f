"""A screen in a few lines, for a terminal or a notebook."""

from typing import NamedTuple

import pandas as pd

from rxcohort.report.screen import shown
from rxcohort.report.small_counts import SmallCounts
from rxcohort.study.scan import FALSE_DISCOVERY_RATE

LEADING_SIGNALS, _MOST_REASONS = 10, 8


class Summary(NamedTuple):
    headline: str
    signals: pd.DataFrame
    caption: str
    unscreened: pd.DataFrame
    """The commonest reasons for which drugs were not screened."""


def summarise(signals: pd.DataFrame, drugs: pd.DataFrame, small: SmallCounts) -> Summary:
    """`signals` are the leading rows of `screen` that are signals, and `drugs` are as in an `Excerpt`."""
    table, reasons = pair_table(signals, small).drop(columns="finding"), shown.reasons(drugs)
    counts = reasons[reasons != ""].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    if len(counts) > _MOST_REASONS:
        counts = pd.concat([counts[:_MOST_REASONS], pd.Series({"Other reasons.": counts[_MOST_REASONS:].sum()})])
    has_hidden = any(shown.HIDDEN in text for text in table["q"])
    caption = "Ratios are calibrated. " + f"{shown.HIDDEN_MEANS} " * has_hidden + "A signal is a lead, and no proof."
    return Summary(headline(drugs), table, caption, pd.DataFrame({"drugs": counts.array, "reason": counts.index}))


def as_text(summary: Summary) -> str:
    parts = [summary.headline]
    if len(summary.signals):
        parts.append(f"{_aligned(summary.signals)}\n{summary.caption}")
    if len(summary.unscreened):
        parts.append(f"Not screened:\n{_aligned(summary.unscreened)}")
    return "\n\n".join(parts)


def headline(drugs: pd.DataFrame) -> str:
    tested, signals, labelled = drugs[shown.TOTALS].sum()
    return (
        f"Screened {drugs['reason'].isna().sum():,} of {_counted(len(drugs), 'drug')}. Of {_counted(tested, 'pair')} "
        f"of a drug and an outcome, {_counted(signals, 'is a signal', 'are signals')} at a false-discovery rate of "
        f"{FALSE_DISCOVERY_RATE:.0%}, and {_counted(labelled, 'has', 'have')} an excess that is labelled as doubtful."
    )


def pair_table(rows: pd.DataFrame, small: SmallCounts) -> pd.DataFrame:
    """Rows of `screen` to display."""
    table = shown.pairs(rows, small)
    findings = [
        "signal" if signal else label if pd.notna(label) else "" for signal, label in table[["signal", "label"]].values
    ]
    table = table.assign(
        drug=table["drug_name"], finding=findings, code=table["outcome"], outcome=table["outcome_name"]
    )
    columns = ["rank", "drug", "outcome", "code", "hazard_ratio", "self_controlled", "q", "finding"]
    return table[columns].reset_index(drop=True)


def _aligned(rows: pd.DataFrame) -> str:
    cells = [[*rows.columns], *([" ".join(str(cell).split()) for cell in row] for row in rows.to_numpy())]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
