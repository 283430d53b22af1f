"""Reads the one sheet of an Excel or OpenDocument workbook, whole. Needs no JVM."""

import io
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from rxcohort.claims.intake.files.listing import File
from rxcohort.claims.intake.files.text import BLANKS
from rxcohort.errors import UserError
from rxcohort.settings.headers import TITLE_LINES, header_merit

MOST_BYTES = 64 << 20
_TYPES = {bool: "boolean", float: "double", date: "date", str: "string"}
_ARROW_TYPES = {"boolean": pa.bool_(), "double": pa.float64(), "date": pa.date32(), "string": pa.string()}
# A spreadsheet keeps 15 digits of a number, so longer ids run together.
_ROUNDED = 1e15

_Cell = bool | float | date | str | None


@dataclass(frozen=True)
class WorkbookPiece:
    file: File
    names: tuple[str, ...]
    types: tuple[str, ...]
    first_row: int

    @property
    def size(self) -> int:
        return self.file.size * 5

    def read(self, columns: Sequence[str]) -> Iterator[list[pa.Array]]:
        """One batch: the arrays of `columns`, then `BROKEN`, which is all false. Skips empty rows."""
        positions = [self.names.index(name) for name in columns]
        rows = ([_cell(row[position]) for position in positions] for row in _rows(self.file)[self.first_row :])
        filled = [row for row in rows if any(cell is not None for cell in row)]
        arrays = [self._array(position, [row[at] for row in filled]) for at, position in enumerate(positions)]
        yield [*arrays, pa.repeat(False, len(filled))]

    def _array(self, position: int, cells: list[_Cell]) -> pa.Array:
        column, type = f"{self.file.location}: the column {self.names[position]}", self.types[position]
        numbers = [cell for cell in cells if isinstance(cell, float)]
        if numbers and type == "string":
            raise UserError(
                f"{column} has numbers among other values, and a number has lost its leading and trailing zeros. "
                "Export the table again with that column all text or all numbers."
            )
        if any(abs(number) >= _ROUNDED for number in numbers):
            raise UserError(f"{column} has numbers of over 15 digits, which a workbook rounds. Export it as text.")
        if type == "string":
            cells = [None if cell is None else str(cell) for cell in cells]
        return pa.array(cells, _ARROW_TYPES[type])


def workbook_piece(file: File, expected: Collection[str]) -> WorkbookPiece:
    """The whole sheet as one piece. `expected` columns tell the header from a title above it."""
    rows = _rows(file)
    headers = [tuple(str(cell).strip() for cell in row) for row in rows[:TITLE_LINES]]
    names = max(headers, key=lambda names: header_merit(names, expected))
    first_row = headers.index(names) + 1
    types = (_type([_cell(row[position]) for row in rows[first_row:]]) for position in range(len(names)))
    return WorkbookPiece(file, names, tuple(types), first_row)


def _rows(file: File) -> list[list[Any]]:
    if file.size > MOST_BYTES:
        raise UserError(f"{file.location} is larger than {MOST_BYTES >> 20} MB, the limit for a workbook. Use CSV.")
    try:
        with file.open() as opened:
            book = CalamineWorkbook.from_filelike(io.BytesIO(opened.read()))
        every = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
        sheets = [sheet for sheet in every if sheet.height]
    except (CalamineError, OSError):
        raise UserError(f"{file.location} is cut short, has a password, or is no workbook.") from None
    if len(sheets) > 1:
        names = ", ".join(sheet.name for sheet in sheets)
        raise UserError(f"{file.location} has several sheets: {names}. Save each table as a workbook of its own.")
    if not sheets:
        raise UserError(f"{file.location} is empty.")
    return sheets[0].to_python()


def _cell(value: object) -> _Cell:
    if isinstance(value, datetime):
        return value.date()
    if isinstance(value, bool | float | date):
        return value
    if isinstance(value, int):
        return float(value)
    return None if (text := str(value).strip()) in BLANKS else text


def _type(cells: Sequence[_Cell]) -> str:
    types = {_TYPES[type(cell)] for cell in cells if cell is not None}
    return types.pop() if len(types) == 1 else "string"
