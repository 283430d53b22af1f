"""Divides the rows of a code list into blocks, each under its own header."""

import re
from typing import NamedTuple

from rxcohort.settings.code_files.cells import holds_codes
from rxcohort.settings.code_files.columns import ENTRY_ROLES, Role, columns_of, header_rank
from rxcohort.settings.code_files.rows import Row, Unreadable
from rxcohort.settings.headers import TITLE_LINES

_HEADER_NEEDED = "it should have one entry a line, or a header that names every column, `code` among them"
_IN_OR_OUT = re.compile(r"((in|ex)clu(ded?|ding|sions?)|except)( codes)?:?", re.IGNORECASE)
_YEAR_OR_DAY = re.compile(r"(19|20)\d\d(\d{4})?")
#: A name that its `!`, `*` or qualifier shows to be an entry.
_MARKED_NAME = re.compile(r"[!*]\w+|\w+\*|(\w+:)+\w+\*?")


class Block(NamedTuple):
    header: Row
    rows: list[Row]


def find_blocks(rows: list[Row]) -> list[Block]:
    """The blocks of a file, without its title. One entry a line is a block with the header `code`."""
    for row in rows[1:]:
        if len(row.filled) == 1 and _IN_OR_OUT.fullmatch(row.filled[0]):
            problem = f"{row.filled[0]!r} is a heading among entries. Put ! before each entry to be left out instead"
            raise Unreadable(problem, row.line)
    start = _first_header(rows)
    if start is None:
        return [Block(Row(0, ["code"]), [_lone_entry(row) for row in rows])] if rows else []
    _check_title(rows[:start], rows[start])
    blocks = [Block(rows[start], [])]
    for row in rows[start + 1 :]:
        header = blocks[-1].header
        if _is_next_header(row, header):
            if _is_heading(row, header) and (blocks[-1].rows or len(header.filled) > 1):
                raise _heading(row)
            blocks.append(Block(row, []))
        elif any(row.cells[len(header.cells) :]):
            raise Unreadable(f"{_HEADER_NEEDED}. Put quotes around a cell that has a separator in it", row.line)
        else:
            blocks[-1].rows.append(row)
    return [block for block in blocks if block.rows]


def _first_header(rows: list[Row]) -> int | None:
    """The position of the surest header that comes before any header's codes."""
    best = None
    for position, row in enumerate(rows[:TITLE_LINES]):
        rank = header_rank(row.cells)
        if best is None:
            best = position if rank else None
        elif rank > header_rank(rows[best].cells) and _is_next_header(row, rows[best]):
            best = position
        elif any(holds_codes(cell) and not _YEAR_OR_DAY.fullmatch(cell) for cell in row.cells):
            break
    return best


def _is_next_header(row: Row, header: Row) -> bool:
    """Whether `row` begins a block. Cells such as `ndc` and `drug` can also be a row's system and kind."""
    if not header_rank(row.cells):
        return False
    found = [each for each in columns_of(row.cells) if each.name]
    if any(each.role is Role.CODE and not each.kind for each in found):
        return True
    above = columns_of(header.cells)
    role = max((each.role for each in above if each.role in ENTRY_ROLES), key=ENTRY_ROLES.index)
    places = {each.position for each in above if each.role is role}
    known = {each.plain for each in above}
    under = [each for each in found if each.position in places]
    return any(each.role in ENTRY_ROLES for each in under) or (
        bool(under) and all(each.role is not Role.UNKNOWN or each.plain in known for each in found)
    )


def _is_heading(row: Row, header: Row) -> bool:
    """Whether `row` is a lone word among codes, such as `Diagnosis`, whose reach is unclear."""
    return len(row.filled) == 1 and (len(header.filled) > 1 or header_rank(row.cells) == 1)


def _heading(row: Row) -> Unreadable:
    problem = f"{row.filled[0]!r} is a heading among entries. Put # before it, or use a column `kind` or `system`"
    return Unreadable(problem, row.line)


def _check_title(title: list[Row], header: Row) -> None:
    if title and len(header.filled) == 1 and header_rank(header.cells) == 1:
        raise _heading(header)
    places = {0, *(each.position for each in columns_of(header.cells) if each.role in ENTRY_ROLES)}
    above = f"is above the header on line {header.line}. Move it below, or put # before a title"
    for number, row in enumerate(title):
        for position, cell in enumerate(row.cells):
            is_year = position not in places and _YEAR_OR_DAY.fullmatch(cell)
            if (holds_codes(cell) and not is_year) or _MARKED_NAME.fullmatch(cell):
                raise Unreadable(f"{cell!r} {above}", row.line)
        # Names under a header such as `drug` are entries too, though nothing in their spelling shows it.
        if number and any(each.kind for each in columns_of(title[number - 1].cells)):
            raise Unreadable(f"{row.filled[0]!r} {above}", row.line)


def _lone_entry(row: Row) -> Row:
    if len(row.filled) > 1:
        raise Unreadable(_HEADER_NEEDED, row.line)
    if header_rank(row.cells):
        raise _heading(row)
    return Row(row.line, row.filled)
