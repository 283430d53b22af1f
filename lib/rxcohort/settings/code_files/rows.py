"""Turns a text file or a workbook into numbered rows of cells, without comments and empty rows."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from rxcohort.settings.code_files.cells import Number
from rxcohort.settings.code_files.columns import header_rank
from rxcohort.settings.headers import SEPARATORS, TITLE_LINES, split_line

#: How zip archives (xlsx, ods) and compound files (xls) begin.
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SET_ENCODING = "Put `encoding: windows-1252`, `encoding: utf-16` or whichever it has beside `file`"
#: Markdown's fences count too. A header may begin with a column called `#`, and a row with an error such as `#N/A`.
_COMMENT = re.compile(r" *```| *#(?![,;\t|].*\w|N/A|(REF|VALUE|NUM|NULL|DIV/0)!|NAME\?)")
_AS_TEXT = re.compile(r"""="(.*)"|'(.*?)'?""", re.DOTALL)


class Unreadable(Exception):
    """Why a code list is refused, as a clause that follows the file's name and the line."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


class Row(NamedTuple):
    line: int
    cells: list[str]

    def at(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def decode(content: bytes, encoding: str | None) -> str:
    """The text of a file. Without an `encoding`, bytes that are not UTF-8 are marked, as descriptions may have them."""
    try:
        text = content.decode(encoding or "utf-8", "strict" if encoding else "replace")
    except UnicodeError:
        raise Unreadable(f"it is not {encoding} text. {SET_ENCODING}") from None
    if "\0" in text:
        raise Unreadable(f"it is not {encoding or 'UTF-8'} text. {SET_ENCODING}")
    return re.sub("[\ufeff\u200b\x1a]", "", text)


def text_rows(text: str) -> list[Row]:
    """The rows of delimited text. A row with a quoted line break has the number of its first line."""
    lines = io.StringIO(text, newline=None).readlines()
    return _kept(_records(lines, _separator(lines)))


def sheet_rows(content: bytes, sheet: str | None) -> list[Row]:
    """The rows of the sheet so named, or of the only sheet that has any."""
    from python_calamine import CalamineError, CalamineWorkbook

    is_ods = b"opendocument.spreadsheet" in content[:200]
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [name for name in book.sheet_names if not sheet or name.strip().lower() == sheet.strip().lower()]
        sheets = {name: rows for name in names if (rows := _kept(_cells(book, name, is_ods)))}
    except CalamineError as error:
        raise Unreadable(f"it cannot be read as a workbook ({error})") from None
    if is_ods and _has_merged_rows(content):  # Calamine reports merged cells only for Excel's formats.
        raise Unreadable("it has cells that are merged across rows. Split them, or save it as xlsx")
    if not names:
        raise Unreadable(f"it has no sheet {sheet!r}, only {', '.join(map(repr, book.sheet_names))}")
    if len(sheets) > 1:
        raise Unreadable(f"it has the sheets {', '.join(map(repr, sheets))}. Name one with `sheet:` beside `file`")
    return next(iter(sheets.values()), [])


def _separator(lines: list[str]) -> str:
    """The separator that gives the best header; failing that, the most cells."""
    head = list(islice((line for line in lines if line.strip() and not _COMMENT.match(line)), TITLE_LINES))

    def merit(separator: str) -> tuple[bool, int, int]:
        rows = [split_line(line[: csv.field_size_limit()], separator) for line in head]
        widths = [len(cells) for cells in rows if header_rank(cells)]
        return bool(widths), max(widths, default=0), sum(map(len, rows))

    return max(SEPARATORS, key=merit)


def _records(lines: list[str], separator: str) -> Iterator[Row]:
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if _COMMENT.match(line):
            continue
        try:
            cells = next(csv.reader([line.rstrip("\n") + "\n"], delimiter=separator, skipinitialspace=True))
            if cells and cells[-1].endswith("\n"):
                # A stray quote or a ditto mark would swallow the rows below, so only well-formed quoting spans lines.
                rest = chain([line], (later for _, later in numbered))
                cells = next(csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True))
                if any(cell.startswith("\n") and separator in cell for cell in cells):
                    raise csv.Error
        except csv.Error:
            raise Unreadable("a quote is not closed, or a cell is far too long", number) from None
        yield Row(number, [_text(cell) for cell in cells])


def _has_merged_rows(ods: bytes) -> bool:
    with zipfile.ZipFile(io.BytesIO(ods)) as archive:
        return re.search(rb'number-rows-spanned="(?!1")', archive.read("content.xml")) is not None


def _cells(book: Any, name: str, is_ods: bool) -> Iterator[Row]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
    grid = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    # A cell that is merged down several rows speaks for each of them.
    for (top, left), (bottom, _) in [] if is_ods else sheet.merged_cell_ranges:
        for values in grid[top + 1 : bottom + 1]:
            values[left : left + 1] = grid[top][left : left + 1]
    for number, values in enumerate(grid, 1):
        yield Row(number, [_cell(value) for value in values])


def _cell(value: Any) -> str:
    if isinstance(value, str | bool):
        return _text(str(value))
    if isinstance(value, int | float):
        return Number(f"{value:.15g}")
    return str(getattr(value, "value", value))  # An error such as #N/A, or a date.


def _text(cell: str) -> str:
    """A cell without the quoting that keeps a spreadsheet from taking it for a number: `="0031"` and `'0031`."""
    marked = _AS_TEXT.fullmatch(cell := cell.strip())
    return (marked[1] or marked[2] or "").strip() if marked else cell


def _kept(rows: Iterator[Row]) -> list[Row]:
    return [row for row in rows if row.filled and not _is_comment(row)]


def _is_comment(row: Row) -> bool:
    """Whether a row is a comment that a spreadsheet holds, or has saved in quotes."""
    if not _COMMENT.match(first := row.cells[0]):
        return False
    if len(row.filled) > 1 and first != "#":
        raise Unreadable(f"{first!r} could begin a comment or a row. Delete the row, or its #", row.line)
    return len(row.filled) == 1
