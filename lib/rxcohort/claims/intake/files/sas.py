"""Reads sas7bdat files in ranges of rows. Needs no JVM."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rxcohort.claims.intake.files.listing import File
from rxcohort.claims.intake.files.sas_pages import PageIndex, Pages, index_pages
from rxcohort.errors import UserError

PIECE_ROWS = 1_000_000
PIECE_BYTES = 64 << 20


@dataclass(frozen=True)
class SasPiece:
    """Rows from number `start` of an excerpt of a file. ReadStat goes through all it is given to find any row."""

    file: File
    types: dict[str, str]
    """`string` or `double`, by column."""
    start: int
    rows: int
    runs: tuple[range, ...] = ()
    """The pages of the excerpt. Without any, it is the whole file."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.types)

    @property
    def size(self) -> int:
        return self.rows * 8 * len(self.types)

    def read(self, columns: Sequence[str]) -> Iterator[list[pa.Array]]:
        """One batch: the arrays of `columns`, then `BROKEN`, which is all false. Dates stay days since 1960."""
        values, facts = _read(self.file, self.runs, usecols=list(columns), row_offset=self.start, row_limit=self.rows)
        if len(values[columns[0]]) != self.rows:
            raise UserError(f"{self.file.location} is cut short: it has fewer rows than its header says.")
        arrays = []
        for name in columns:
            if self.types[name] == "string":
                text = pc.utf8_trim_whitespace(pa.array(values[name], pa.string()))
                arrays.append(pc.if_else(pc.equal(text, ""), pa.scalar(None, pa.string()), text))
            else:
                in_seconds = re.match(
                    r"DATETIME|DATEAMPM|[EB]8601D[TN]|DTDATE", facts.original_variable_types[name] or ""
                )
                numbers = np.asarray(values[name], float)
                arrays.append(pa.array(numbers // 86_400 if in_seconds else numbers, from_pandas=True))
        yield [*arrays, pa.repeat(False, self.rows)]


def sas_pieces(file: File) -> list[SasPiece]:
    """Splits a file into one or more pieces that can be read apart."""
    with _explained(file), file.open() as opened:
        pages = Pages.of(opened)
        index = index_pages(opened, pages)
    _, facts = _read(file, _with_metadata(index, range(0)) if index else (), metadataonly=True)
    types, rows = dict(facts.readstat_variable_types), facts.number_rows
    if index is None or sum(index.rows) != rows or not rows:  # Slow for a large file, but ReadStat does the counting.
        return [
            SasPiece(file, types, start, min(PIECE_ROWS, rows - start)) for start in range(0, rows or 1, PIECE_ROWS)
        ]
    pieces = []
    for run, count in _runs(index.rows, PIECE_BYTES // pages.size):
        before = sum(index.rows[page] for page in index.metadata if page < run.start)
        pieces.append(SasPiece(file, types, before, count, _with_metadata(index, run)))
    return pieces


def _runs(rows: Sequence[int], most_pages: int) -> Iterator[tuple[range, int]]:
    """The pages of each piece, and how many rows they hold."""
    first = count = 0
    for end, on_page in enumerate(rows, 1):
        count += on_page
        if count >= PIECE_ROWS or end - first >= most_pages or end == len(rows):
            if count:
                yield range(first, end), count
            first, count = end, 0


def _with_metadata(index: PageIndex, run: range) -> tuple[range, ...]:
    others = (range(page, page + 1) for page in index.metadata if page not in run)
    return tuple(sorted([run, *others], key=lambda pages: pages.start))


def _read(file: File, runs: Sequence[range], **options: Any) -> tuple[Any, Any]:
    import pyreadstat

    with _explained(file), file.open() as opened:
        source = io.BytesIO(Pages.of(opened).excerpt(opened, runs)) if runs else opened
        return pyreadstat.read_sas7bdat(source, disable_datetime_conversion=True, output_format="dict", **options)


@contextmanager
def _explained(file: File) -> Iterator[None]:
    import pyreadstat

    try:
        yield
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OSError, ValueError) as error:
        raise UserError(f"{file.location} is cut short, or is no SAS data set: {error}.") from None
