"""Reads sas7bdat files in ranges of rows. Needs no JVM."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rxcohort.claims.intake.files.listing import File
from rxcohort.errors import UserError
from rxcohort.locations import is_uri

PIECE_ROWS = 1_000_000


@dataclass(frozen=True)
class SasPiece:
    file: File
    types: dict[str, str]
    """`string` or `double`, by column."""
    start: int
    rows: int

    @property
    def size(self) -> int:
        return self.rows * 8 * len(self.types)

    def read(self, columns: Sequence[str]) -> Iterator[list[pa.Array]]:
        """One batch of `columns`, then one more that marks no row as broken. Dates stay days since 1960."""
        values, facts = _read(self.file, usecols=list(columns), row_offset=self.start, row_limit=self.rows)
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
    """At least one piece."""
    _, facts = _read(file, metadataonly=True)
    types, rows = dict(facts.readstat_variable_types), facts.number_rows
    return [SasPiece(file, types, start, min(PIECE_ROWS, rows - start)) for start in range(0, rows or 1, PIECE_ROWS)]


def _read(file: File, **options: Any) -> tuple[Any, Any]:
    import pyreadstat

    try:
        with file.open() as opened:
            source = opened if is_uri(file.location) else file.location
            return pyreadstat.read_sas7bdat(source, disable_datetime_conversion=True, output_format="dict", **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OSError) as error:
        raise UserError(f"{file.location} is cut short, or is no SAS data set: {error}.") from None
