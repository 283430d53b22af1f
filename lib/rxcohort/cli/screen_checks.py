"""Prints how the screen did on the list of known harms and on injected ones. It counts pairs, never people."""

import pandas as pd

from rxcohort.cli.printing import print_table
from rxcohort.report import Results
from rxcohort.tables.screen_checks import SCREEN_INJECTED, SCREEN_INJECTED_SUMMARY, SCREEN_KNOWN, SCREEN_KNOWN_SUMMARY

_LIKE_ENOUGH = 0.5


def print_screen_checks(results: Results) -> None:
    if results.has(SCREEN_KNOWN):
        caption = "In `all`, a harm that the screen could not test is missed. The table `screen_known` has each row."
        print_table("The screen against the known pairs", _as_text(results.read(SCREEN_KNOWN_SUMMARY)), caption)
        pairs = results.read(SCREEN_KNOWN)
        for reason, count in pairs["reason"].dropna().str.replace(r"(?s):.*", ".", regex=True).value_counts().items():
            print(f"{count:>5,}  {reason}")
        if unlike := (pairs["reason"].isna() & (pairs["overlap"] < _LIKE_ENOUGH)).sum():
            print(f"{unlike:>5,}  It was tested by an outcome with an `overlap` below {_LIKE_ENOUGH}.")
    if results.has(SCREEN_INJECTED) and len(pairs := results.read(SCREEN_INJECTED)):
        subject = "the list's non-harms" if pairs["is_listed"].all() else "random pairs"
        caption = "Bias is the median error of the log ratio. The table `screen_injected` has each pair."
        print_table(f"Harms injected into {subject}", _as_text(results.read(SCREEN_INJECTED_SUMMARY)), caption)


def _as_text(rows: pd.DataFrame) -> pd.DataFrame:
    shares = rows.select_dtypes(float).items()
    return rows.assign(**{name: each.map("{:.2f}".format).mask(each.isna(), "-") for name, each in shares})
