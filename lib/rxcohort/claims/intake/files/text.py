"""Reads CSV, plain or compressed, as trimmed text. Needs no JVM."""

import re
import zlib
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import count
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from rxcohort.claims.intake.files.listing import File
from rxcohort.claims.intake.files.names import CODECS, extension
from rxcohort.errors import UserError
from rxcohort.settings.headers import Header, NotUtf8Error, find_header, known_encoding, plain_name, split_line

PIECE_BYTES = 64 << 20
_HEAD_BYTES = 256 << 10
_BLOCK_BYTES = 4 << 20
BLANKS = frozenset(["", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "NULL", "null", "None", "\\N"])
#: The columns of free text in the OMOP vocabulary, which Athena writes between tabs and never quotes.
_ATHENA_NAMES = frozenset(
    f"{table}name" for table in ("concept", "conceptsynonym", "conceptclass", "domain", "relationship", "vocabulary")
)


@dataclass(frozen=True)
class TextPiece:
    """The rows of a file that begin from byte `start` up to `end`."""

    file: File
    header: Header
    start: int
    end: int
    encoding: str = "utf-8"

    @property
    def names(self) -> tuple[str, ...]:
        return self.header.names

    @property
    def size(self) -> int:
        return (self.end - self.start) * (5 if self.file.is_compressed else 1)

    @property
    def _has_stray_quotes(self) -> bool:
        return self.header.separator == "\t" and not _ATHENA_NAMES.isdisjoint(map(plain_name, self.header.names))

    def read(self, columns: Sequence[str]) -> Iterator[list[pa.Array]]:
        """Batches of `columns` and of `BROKEN`: whether a row has the wrong number of fields. Skips empty rows."""
        with _explained(self.file, self.encoding):
            for rows in self._streams():
                yield from self._parse(rows, columns)

    def _parse(self, rows: pa.NativeFile, columns: Sequence[str]) -> Iterator[list[pa.Array]]:
        positions = [self.header.names.index(name) for name in columns]
        names = [str(position) for position in range(len(self.header.names))]
        # Each odd row's lines wait here, with the number of sound rows before them.
        odd_lines: deque[tuple[int, str]] = deque()
        odd_rows, sound_rows, stray_quotes = count(1), 0, self._has_stray_quotes

        def set_aside(row: csv.InvalidRow) -> str:
            place = row.number - next(odd_rows)
            if stray_quotes and odd_lines and odd_lines[-1][0] == place and self._is_unfinished(odd_lines[-1][1]):
                odd_lines[-1] = place, f"{odd_lines[-1][1]}\n{row.text}"
            else:
                odd_lines.extend((place, line) for line in row.text.splitlines())
            return "skip"

        # The last column shows a quotation mark that is never closed.
        types = {names[-1]: pa.binary()} | {names[position]: pa.string() for position in positions}
        with _explained(self.file, self.encoding), rows:
            for batch in csv.open_csv(
                rows,
                csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=False),
                csv.ParseOptions(
                    delimiter=self.header.separator,
                    quote_char=False if stray_quotes else '"',
                    newlines_in_values=True,
                    invalid_row_handler=set_aside,
                ),
                csv.ConvertOptions(column_types=types, include_columns=list(types)),
            ):
                self._refuse_open_quotes(batch)
                found = [*(batch[names[position]] for position in positions), pa.repeat(False, batch.num_rows)]
                first, sound_rows = sound_rows, sound_rows + batch.num_rows
                due = [odd_lines.popleft() for place, _ in list(odd_lines) if place <= sound_rows]
                if due:  # Back in their places, since a table without ids is numbered by row.
                    places, lines = zip(*due, strict=True)
                    order = np.argsort([*places, *range(first, sound_rows)], kind="stable")
                    found = [
                        pa.concat_arrays(pair).take(order)
                        for pair in zip(self._mend(lines, positions), found, strict=True)
                    ]
                yield _tidy(found, stray_quotes)
        if odd_lines:
            yield _tidy(self._mend([line for _, line in odd_lines], positions), stray_quotes)

    def _streams(self) -> Iterator[pa.NativeFile]:
        """The piece's rows, in UTF-8."""
        if _is_splittable(self.file, self.encoding):
            with self.file.open() as file:
                start, end = (_next_line(file, position) for position in (self.start, self.end))
                rows = file.read_at(end - start, start)
            yield self._whole_rows(rows)
            return
        with _as_utf8(self.file, self.encoding) as stream:
            stream.read(self.header.size)
            if self.encoding == "utf-8" and extension(self.file.location) in CODECS:
                yield stream
                return
            # Arrow reads ahead on a thread of its own. If that calls Python, a failure leaves the process hanging.
            rest = b""
            while block := stream.read(PIECE_BYTES):
                end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
                if end:
                    yield pa.BufferReader(rest + block[:end])
                rest = block[end:] if end else rest + block
            yield self._whole_rows(rest)

    def _whole_rows(self, rows: bytes) -> pa.NativeFile:
        last_line = rows[max(rows.rfind(b"\n"), rows.rfind(b"\r")) + 1 :].decode(errors="replace")
        if last_line.strip() and len(self._split(last_line)) < len(self.header.names):
            raise UserError(f"{self.file.location} is cut short: it ends in the middle of a row.")
        return pa.BufferReader(rows)

    def _is_unfinished(self, line: str) -> bool:
        """Whether a line stops at a quoted line break, as when another program has saved Athena's file again."""
        return line.count('"') % 2 == 1 and line.count("\t") + 1 < len(self.names)

    def _split(self, line: str) -> list[str]:
        fields = split_line(line, self.header.separator)
        return line.split("\t") if len(fields) < len(self.header.names) and self._has_stray_quotes else fields

    def _mend(self, lines: Sequence[str], positions: Sequence[int]) -> list[pa.Array]:
        """Parses the lines that Arrow refused. Spare separators at the end, or spaces before a quote, do no harm."""
        rows = [self._split(line) for line in lines]
        width = len(self.header.names)
        named = max(position for position, name in enumerate(self.header.names) if name) + 1
        broken = [any(row) and (len(row) < named or any(row[width:])) for row in rows]
        values = [[row[position] if position < len(row) else "" for row in rows] for position in positions]
        return [*(pa.array(column, pa.string()) for column in values), pa.array(broken, pa.bool_())]

    def _refuse_open_quotes(self, batch: pa.RecordBatch) -> None:
        whole_row = rf"\n([^\n]*{re.escape(self.header.separator)}){{{min(len(self.header.names) - 1, 999)}}}"
        for column in batch.columns:
            if b"\n" in (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes():  # noqa: SIM102
                if pc.any(pc.match_substring_regex(column, whole_row)).as_py():
                    raise UserError(f"{self.file.location} has a quotation mark that is not closed in its row.")


def text_pieces(file: File, expected: Collection[str], encoding: str = "utf-8") -> list[TextPiece]:
    """Splits a file into one or more pieces. `expected` columns tell the header from a title above it."""
    encoding = known_encoding(encoding)
    with _explained(file, encoding), _as_utf8(file, encoding) as stream:
        header = find_header(stream.read(_HEAD_BYTES), expected, file.location)
    if not _is_splittable(file, encoding):
        return [TextPiece(file, header, 0, file.size, encoding)]
    starts = range(header.size, max(file.size, header.size + 1), PIECE_BYTES)
    return [TextPiece(file, header, start, min(start + PIECE_BYTES, file.size)) for start in starts]


def _is_splittable(file: File, encoding: str) -> bool:
    return encoding == "utf-8" and not file.is_compressed


def _as_utf8(file: File, encoding: str) -> pa.NativeFile:
    return pa.transcoding_input_stream(file.stream(), encoding, "utf-8")


def _next_line(file: pa.NativeFile, position: int) -> int:
    """The first start of a line at or after `position`."""
    while block := file.read_at(1 << 16, position - 1):
        if line_end := re.search(rb"[\r\n]", block):
            return position + line_end.start()
        position += len(block)
    return file.size()


def _tidy(found: Sequence[pa.Array], stray_quotes: bool) -> list[pa.Array]:
    *columns, broken = found
    trimmed = [
        pc.utf8_trim(_unquoted(column), " \u00a0") if stray_quotes else pc.utf8_trim(column, ' \t\u00a0"')
        for column in columns
    ]
    blanks = pa.array(list(BLANKS))
    values = [pc.if_else(pc.is_in(column, blanks), pa.scalar(None, pa.string()), column) for column in trimmed]
    is_filled = reduce(pc.or_, map(pc.is_valid, values), broken)
    return [column.filter(is_filled) for column in (*values, broken)]


def _unquoted(column: pa.Array) -> pa.Array:
    """Undoes the quoting of values that are quoted as CSV would have it, and leaves other quotation marks alone."""
    if not pc.any(pc.starts_with(column, '"')).as_py():
        return column
    inside = pc.replace_substring(pc.utf8_slice_codeunits(column, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(column, '^"([^"]|"")*"$'), inside, column)


@contextmanager
def _explained(file: File, encoding: str) -> Iterator[None]:
    """Arrow's own messages can quote rows."""
    try:
        yield
    except (pa.ArrowInvalid, UnicodeError, NotUtf8Error) as error:
        if not isinstance(error, pa.ArrowInvalid) or re.search(r"utf-?8", str(error), re.IGNORECASE):
            raise UserError(
                f"{file.location} is not {encoding.upper()} text. Set source.encoding to its encoding, such as "
                "windows-1252, utf-16 or utf-8. If it is no table of the source, save it as UTF-8."
            ) from None
        if "Empty CSV file" not in str(error):
            raise UserError(f"{file.location} is not CSV, or has a quotation mark that is not closed.") from None
    except (OSError, EOFError, BadZipFile, zlib.error) as error:
        raise UserError(f"{file.location} is cut short or cannot be read: {error}.") from None
