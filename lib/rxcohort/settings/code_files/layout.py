"""Decides which columns of a block are read, and refuses any other that could change what a row means."""

from collections.abc import Collection
from typing import NamedTuple

from rxcohort.settings.code_files.blocks import Block
from rxcohort.settings.code_files.cells import KINDS, MISSING, NO, YES, holds_codes
from rxcohort.settings.code_files.columns import Column, Role, columns_of, system_of
from rxcohort.settings.code_files.rows import Row, Unreadable
from rxcohort.settings.headers import plain_name

_HONOURED = (Role.SYSTEM, Role.KIND, Role.EXCLUDE, Role.INCLUDE, Role.DESCENDANTS, Role.PREFIX, Role.MATCH, Role.ROUTE)
_ATLAS_TABLE = {"id", "code", "name", "class", "domain", "vocabulary"}
#: Beside a concept id, these only describe the concept.
_OF_A_CONCEPT = {"conceptcode", "domain", "domainid", "validstartdate", "validenddate"}
_PRODUCT_NDCS = ("productndc", "ndc9")
_NO_LIMIT = MISSING | {"any", "all", "both", "*", "**", "***"}
_VERDICTS = {"exclude", "excluded", "exclusion", "omit", "drop", "remove"}
_SWITCHES = YES | NO | {"*", "?", "active", "inactive", "retired", "exact", "prefix", "keep", "include", "included"}


class Layout(NamedTuple):
    codes: list[Column]
    modifiers: dict[Role, Column]
    """The columns that qualify or exclude a row's codes."""
    ignored: list[Column]
    is_atlas: bool
    is_resolved: bool
    """Whether ATLAS has already listed every descendant that belongs, so that no others may be added."""


def find_layout(block: Block, ignore: Collection[str]) -> Layout:
    every = columns_of(block.header.cells)
    names = {each.plain for each in every}
    ignored = [each for each in every if is_named(each, ignore)]
    columns = [each for each in every if each not in ignored]
    is_atlas_table = names >= _ATLAS_TABLE and any(each.plain == "id" for each in columns)
    columns = _without_repeats(columns, block.rows, is_atlas_table)
    codes = _code_columns(columns, block.header)
    modifiers: dict[Role, Column] = {}
    for each in columns:
        if each.role in _HONOURED and not (each.role is Role.SYSTEM and codes[0].system):
            if (first := modifiers.setdefault(each.role, each)) != each:
                raise refusal(each, f"says the same kind of thing as {first.label!r}", block.header)
        elif each not in codes:
            _check_unread(each, codes, block)
    has_concepts = codes[0].system == "omop"
    has_descendants = any(each.role is Role.DESCENDANTS for each in every)
    is_export = has_concepts and (is_atlas_table or "conceptsetid" in names)
    is_atlas = is_export or (has_concepts and has_descendants)
    return Layout(codes, modifiers, ignored, is_atlas, is_resolved=is_export and not has_descendants)


def is_named(column: Column, names: Collection[str]) -> bool:
    return any((plain_name(name) or name) == (plain_name(column.label) or column.label) for name in names)


def is_product_ndc(column: Column) -> bool:
    """Whether a column has NDCs without their package, which stand for all the packages of a product."""
    return column.plain.startswith(_PRODUCT_NDCS)


def refusal(column: Column, problem: str, row: Row) -> Unreadable:
    advice = f'To read the file without that column, put `ignore: ["{column.label}"]` beside `file`'
    return Unreadable(f"the column {column.label!r} {problem}. {advice}", row.line)


def _without_repeats(columns: list[Column], rows: list[Row], is_atlas_table: bool) -> list[Column]:
    """`columns`, less any that only describe a concept id or a package's NDC."""
    if is_atlas_table:
        columns = [each for each in columns if each.plain != "code"]
        columns = [
            each._replace(role=Role.SYSTEM_CODE, system="omop") if each.plain == "id" else each for each in columns
        ]
    if any(each.plain == "code" for each in columns):
        # The HDR UK library calls its lists concepts, with ids such as C714.
        return [
            each._replace(role=Role.LIST) if each.system == "omop" and rows[0].at(each.position)[:1] == "C" else each
            for each in columns
        ]
    if any(each.system == "omop" for each in columns):
        columns = [each for each in columns if each.plain not in _OF_A_CONCEPT and each.role is not Role.SYSTEM]
    if any(each.system == "ndc" and not is_product_ndc(each) for each in columns):
        columns = [each for each in columns if not is_product_ndc(each)]
    return columns


def _code_columns(columns: list[Column], header: Row) -> list[Column]:
    general, by_system, names = (
        [each for each in columns if each.role is role] for role in (Role.CODE, Role.SYSTEM_CODE, Role.NAME)
    )
    if plain := [each for each in general if not each.kind]:
        return [min(plain, key=lambda each: each.plain != "code")]
    if general or by_system:
        return sorted(general + by_system, key=lambda each: each.position)
    if not names:
        raise Unreadable("`ignore` leaves no column of codes", header.line)
    first, *others = [each for each in names if each.kind] or sorted(names, key=lambda each: each.plain == "name")[:1]
    if others:
        raise refusal(others[0], f"could hold the entries, and so could {first.label!r}", header)
    return [first]


def _check_unread(column: Column, codes: list[Column], block: Block) -> None:
    filled = [(row, cell) for row in block.rows if (cell := row.at(column.position).lower()) not in MISSING]
    if column.role is Role.DETAIL or not filled:
        return
    values = {cell for _, cell in filled}

    def refuse_any(problem: str, rows: list[Row]) -> None:
        if rows:
            raise refusal(column, f"has {rows[0].at(column.position)!r}, {problem}", rows[0])

    def is_other_code(row: Row, cell: str) -> bool:
        own = {plain_name(row.at(each.position)).lstrip("0") for each in codes}
        return holds_codes(cell) and plain_name(cell).lstrip("0") not in own

    refuse_any("but only a column `exclude` leaves rows out", [row for row, cell in filled if cell in _VERDICTS])
    if column.role is Role.LIMIT:
        is_off = values <= NO - {"f"} and "inclu" not in column.plain  # F is also a sex.
        unlimited = _NO_LIMIT | (NO if is_off else set())
        refuse_any("which may change what the row means", [row for row, cell in filled if cell not in unlimited])
    elif column.role is Role.ACTIVE:
        refuse_any("though old claims may have the code", [row for row, cell in filled if cell not in YES])
    elif column.role is Role.PRODUCT:
        named = [row for row, _ in filled if not any(holds_codes(row.at(each.position)) for each in codes)]
        refuse_any("but a drug's name matches all its products", named)
    elif codes[0].role is Role.NAME and column.plain.endswith(("code", "codes")):
        refuse_any("which would not be read. If it has the entries, name it `code`", [row for row, _ in filled])
    elif column.role is Role.LIST and len(values) > 1:
        other = [row for row, cell in filled if cell != filled[0][1]]
        refuse_any(f"after {filled[0][0].at(column.position)!r}, so the file holds several lists", other)
    elif column.role is not Role.LIST and not _numbers_rows(column, block.rows):
        with_codes = [row for row, cell in filled if is_other_code(row, cell)]
        # Amounts of three digits look like codes, so among other numbers a few of them prove nothing.
        if 2 * len(with_codes) >= len(filled) or not all(cell.replace(".", "").isdigit() for cell in values):
            refuse_any("which looks like a code that would not be read", with_codes)
        _check_not_a_switch(column, values, len(filled) < len(block.rows), block.header)


def _check_not_a_switch(column: Column, values: set[str], has_blanks: bool, header: Row) -> None:
    """Refuse a column whose values divide the rows as a flag, a kind or a system would."""
    has_both_answers = {"yes", "no"} <= values or {"y", "n"} <= values or {"true", "false"} <= values
    if has_both_answers or (values <= _SWITCHES and len(values) + has_blanks > 1):
        raise refusal(column, "looks like a flag. If it leaves rows out, name it `exclude` or `include`", header)
    for name, meanings in (("kind", set(map(KINDS.get, values))), ("system", set(map(_short_system, values)))):
        if len(meanings) > 1 and all(meanings):
            raise refusal(column, f"looks like each code's {name}. If it is, name it `{name}`", header)


def _short_system(cell: str) -> str:
    return system_of(cell) if len(cell) < 20 else ""


def _numbers_rows(column: Column, rows: list[Row]) -> bool:
    cells = [row.at(column.position) for row in rows]
    starts = (0, 1) if len(rows) > 2 or not column.plain else (1,)
    return any(cells == [str(number) for number in range(start, start + len(rows))] for start in starts)
