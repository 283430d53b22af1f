"""Finds the header of a CSV file. Code lists in the settings and the claims themselves are read alike."""

import codecs
import csv
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from rxcohort.errors import UserError

SEPARATORS = ",;\t|"
TITLE_LINES = 50


class NotUtf8Error(UserError):
    """A reader that has a setting for the encoding can catch this, and name the setting."""


class Header(NamedTuple):
    names: tuple[str, ...]
    separator: str
    size: int
    """Bytes from the start of the file to the first row."""


def known_encoding(name: str) -> str:
    """Python's own name for a text encoding."""
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is no encoding; the usual ones are utf-8, windows-1252 and utf-16") from None
    return codecs.lookup(name).name


def plain_name(column: str) -> str:
    """What is the same in `person_id`, `PersonID` and `Person ID`."""
    return re.sub(r"[\W_]", "", column.casefold())


def split_line(line: str, separator: str) -> list[str]:
    return [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def header_merit(names: Sequence[str], expected: Collection[str]) -> tuple[int, int, int]:
    """How many of a row's fields are `expected` columns, are words, and are filled. The header has the most."""
    found = len({*map(plain_name, expected)} & {*map(plain_name, names)})
    return found, sum(bool(re.search(r"[^\W\d]", name)) for name in names), sum(map(bool, names))


def find_header(head: bytes, expected: Collection[str], file: str) -> Header:
    """The first line of `head` with the most `expected` columns; failing that, with the most fields that are words."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in head[:20]:
        raise NotUtf8Error(f"{file} is not UTF-8 text. Save it as CSV UTF-8.")
    size, candidates = 0, []
    for line in head.splitlines(keepends=True)[:TITLE_LINES]:
        size += len(line)
        text = line.decode("utf-8-sig", "replace").strip("\r\n")[: csv.field_size_limit()]
        candidates += [Header(tuple(split_line(text, separator)), separator, size) for separator in SEPARATORS]
    header = max(candidates, key=lambda header: header_merit(header.names, expected), default=Header((), ",", 0))
    if not any(header.names):
        raise UserError(f"{file} is empty.")
    return header
