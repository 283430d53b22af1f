"""Tables for a terminal or a log."""

import pandas as pd
from rich.console import Console
from rich.table import Table


def print_lookup(rows: pd.DataFrame) -> None:
    """One table for each code that was looked up. A missing count is one that is hidden."""
    rows = rows.assign(**{name: _as_text(rows[name]) for name in rows.select_dtypes("number")})
    subject = rows.columns[0]
    if subject not in ("to", "drug"):
        print_table("", rows)
        return
    for name, own in rows.groupby(subject, sort=False):
        print_table(str(name), own.drop(columns=subject))


def print_table(title: str, rows: pd.DataFrame, caption: str = "") -> None:
    table = Table(*rows.columns, box=None, pad_edge=False)
    for row in rows.astype(str).itertuples(index=False):
        table.add_row(*row)
    # Names come from users, so they are not read as markup; and a narrow log must not cut a number short.
    console = Console(markup=False, emoji=False, highlight=False, color_system=None, width=160)
    with console.capture() as captured:
        console.print(table)
    print("", *filter(None, [title, *map(str.rstrip, captured.get().splitlines()), caption]), sep="\n")


def _as_text(numbers: pd.Series) -> list[str]:
    missing, style = ("<11", ",") if pd.api.types.is_integer_dtype(numbers) else ("-", ",.2f")
    return [missing if pd.isna(number) else format(number, style) for number in numbers]
