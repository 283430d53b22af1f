"""Reads CSV, plain or gzipped, as trimmed text. Needs no JVM."""

import re
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from rxcohort.claims.intake.files.listing import File
from rxcohort.errors import UserError
from rxcohort.settings.headers import Header, find_header, split_line

PIECE_BYTES = 64 << 20
_HEAD_BYTES = 256 << 10
_BLOCK_BYTES = 4 << 20
_BLANKS = pa.array(["", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "NULL", "null", "None", "\\N"])


@dataclass(frozen=True)
class TextPiece:
    """The rows of a file that begin from byte `start` up to `end`."""

    file: File
    header: Header
    start: int
    end: int

    @property
    def size(self) -> int:
        return (self.end - self.start) * (5 if self.file.is_gzipped else 1)

    def read(self, columns: Sequence[str]) -> Iterator[list[pa.Array]]:
        """Batches of `columns`, then one more: whether the row has the wrong number of fields. Skips empty rows."""
        positions = [self.header.names.index(name) for name in columns]
        names = [str(position) for position in range(len(self.header.names))]
        # Each odd row's lines wait here, with the number of sound rows before them.
        odd_lines: deque[tuple[int, str]] = deque()
        odd_rows, sound_rows = count(1), 0

        def set_aside(row: csv.InvalidRow) -> str:
            place = row.number - next(odd_rows)
            odd_lines.extend((place, line) for line in row.text.splitlines())
            return "skip"

        # The last column shows a quotation mark that is never closed.
        types = {names[-1]: pa.binary()} | {names[position]: pa.string() for position in positions}
        with _explained(self.file), self._rows() as rows:
            for batch in csv.open_csv(
                rows,
                csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=False),
                csv.ParseOptions(
                    delimiter=self.header.separator, newlines_in_values=True, invalid_row_handler=set_aside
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
                yield _tidy(*found)
        if odd_lines:
            yield _tidy(*self._mend([line for _, line in odd_lines], positions))

    def _rows(self) -> pa.NativeFile:
        if self.file.is_gzipped:
            stream = self.file.stream()
            stream.read(self.header.size)
            return stream
        with self.file.open() as file:
            start, end = (_next_line(file, position) for position in (self.start, self.end))
            rows = file.read_at(end - start, start)
        last_line = rows[max(rows.rfind(b"\n"), rows.rfind(b"\r")) + 1 :].decode(errors="replace")
        if last_line.strip() and len(split_line(last_line, self.header.separator)) < len(self.header.names):
            raise UserError(f"{self.file.location} is cut short: it ends in the middle of a row.")
        return pa.BufferReader(rows)

    def _mend(self, lines: Sequence[str], positions: Sequence[int]) -> list[pa.Array]:
        """Columns as `read` gives them. Spare separators at the end, or spaces before a quote, do no harm."""
        rows = [split_line(line, self.header.separator) for line in lines]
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


def text_pieces(file: File, expected: Collection[str]) -> list[TextPiece]:
    """At least one piece. `expected` columns tell the header from a title above it."""
    with _explained(file), file.stream() as stream:
        head = stream.read(_HEAD_BYTES)
    header = find_header(head, expected, file.location)
    if file.is_gzipped:
        return [TextPiece(file, header, 0, file.size)]
    starts = range(header.size, max(file.size, header.size + 1), PIECE_BYTES)
    return [TextPiece(file, header, start, min(start + PIECE_BYTES, file.size)) for start in starts]


def _next_line(file: pa.NativeFile, position: int) -> int:
    """The first start of a line at or after `position`."""
    while block := file.read_at(1 << 16, position - 1):
        if line_end := re.search(rb"[\r\n]", block):
            return position + line_end.start()
        position += len(block)
    return file.size()


def _tidy(*found: pa.Array) -> list[pa.Array]:
    *columns, broken = found
    trimmed = [pc.utf8_trim(column, ' \t\u00a0"') for column in columns]
    values = [pc.if_else(pc.is_in(column, _BLANKS), pa.scalar(None, pa.string()), column) for column in trimmed]
    is_filled = reduce(pc.or_, map(pc.is_valid, values), broken)
    return [column.filter(is_filled) for column in (*values, broken)]


@contextmanager
def _explained(file: File) -> Iterator[None]:
    """Arrow's own messages can quote rows."""
    try:
        yield
    except (pa.ArrowInvalid, UnicodeDecodeError) as error:
        if re.search(r"utf-?8", str(error), re.IGNORECASE):
            raise UserError(f"{file.location} is not UTF-8 text. Save it as CSV UTF-8.") from None
        if "Empty CSV file" not in str(error):
            raise UserError(f"{file.location} is not CSV, or has a quotation mark that is not closed.") from None
    except OSError as error:
        raise UserError(f"{file.location} is cut short or cannot be read: {error}.") from None
