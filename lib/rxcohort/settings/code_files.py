"""Spells out a code list that is given by code system, or as a file."""

import codecs
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationInfo

from rxcohort.errors import UserError
from rxcohort.locations import read_bytes, resolve
from rxcohort.settings.headers import find_header, plain_name, split_line

MOST_BYTES = 20 << 20
#: A file's entries are in the first of these columns that it has.
_COLUMNS = ("code", "codes", "icd_code", "concept_id", "ndc", "drug", "diagnosis", "procedure", "name")
_SYSTEM_COLUMNS = ("system", "code_system", "icd_version")
#: A header may begin with a column called `#`.
_COMMENT = re.compile(rb"#(?![,;\t|].*\w)")


def spell_out(given: Any, info: ValidationInfo) -> Any:
    """`{icd9: [578*], file: more.csv}` becomes `["icd9:578*", ...]`. Mappings may also stand inside a list."""
    try:
        return list(_entries(given, (info.context or {}).get("folder", Path())))
    except UserError as error:
        raise ValueError(str(error).rstrip(".")) from None


def read_code_file(path: str | Path) -> list[str]:
    """The entries of a CSV file with a column `code`, and perhaps `system` and `kind`; or of a file of one a line."""
    # Comments go first: `# Procedure` would pass for a header, and the entries above it for a title.
    saved = read_bytes(str(path), MOST_BYTES).removeprefix(codecs.BOM_UTF8)
    content = b"\n".join(line for line in saved.splitlines() if not _COMMENT.match(line))
    # A row such as `0002-3227-30,ndc,drug` has more of the other column names than its header does.
    header = find_header(content, ["code"], str(path))
    if "code" not in map(plain_name, header.names):
        header = find_header(content, _COLUMNS, str(path))
    names = [plain_name(name) for name in header.names]

    def position(*columns: str) -> int | None:
        return next((names.index(plain_name(name)) for name in columns if plain_name(name) in names), None)

    code = position(*_COLUMNS)
    # Only descriptions have letters beyond ASCII, so a Windows file reads as well as a UTF-8 one.
    lines = content[0 if code is None else header.size :].decode("utf-8", "replace").splitlines()
    rows = [row for line in lines if any(row := split_line(line, header.separator))]
    if any(any(row[1 if code is None else len(names) :]) for row in rows):
        raise UserError(f"{path} should have one entry a line, or a header that names every column, `code` among them.")
    entries = []
    for row in rows:
        places = position("kind"), position(*_SYSTEM_COLUMNS), code or 0
        *qualifiers, entry = (row[place] if place is not None and place < len(row) else "" for place in places)
        if entry:
            entries.append(":".join([*filter(None, qualifiers), entry]))
    if not entries:
        raise UserError(f"{path} lists no codes.")
    return entries


def _entries(given: Any, folder: str | Path) -> Iterator[Any]:
    if isinstance(given, list | tuple):
        for item in given:
            yield from _entries(item, folder)
    elif isinstance(given, Mapping):
        for key, value in given.items():
            for entry in _entries(value, folder):
                if str(key).lower() == "file":
                    yield from read_code_file(resolve(str(entry), folder))
                else:  # What is not text goes on as it is, to be refused.
                    yield f"{key}:{entry}" if isinstance(entry, str) else entry
    else:
        yield given
