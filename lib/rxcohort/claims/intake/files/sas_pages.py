"""Counts the rows on each page of a sas7bdat file, and makes a smaller file of some of its pages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

_BLOCK_BYTES = 16 << 20
# Bits of a page's type.
_KIND, _DATA, _MIXED, _HAS_DELETIONS, _INDEX = 0x0F00, 0x0100, 0x0200, 0x0080, 0x9000
# What a pointer on a page leads to.
_PLAIN, _MOVED_ROW, _COMPRESSED_ROW = 0, 3, 4
_SIZES_SIGNATURE = b"\xf7" * 4
_LOWEST_SIGNATURE = -1026


@dataclass(frozen=True)
class Pages:
    """Where the pages of a file lie. A `word` is 4 or 8 bytes."""

    order: Literal["little", "big"]
    word: int
    start: int
    size: int
    count: int
    count_at: int

    @classmethod
    def of(cls, file: pa.NativeFile) -> "Pages":
        head = file.read_at(256, 0).ljust(256, b"\0")
        order: Literal["little", "big"] = "little" if head[37] else "big"
        word, at = 8 if head[32] == 0x33 else 4, 200 if head[35] == 0x33 else 196
        spans = (at, at + 4), (at + 4, at + 8), (at + 8, at + 8 + word)
        start, size, count = (int.from_bytes(head[first:end], order) for first, end in spans)
        if not (size >= 1024 and count and start + size * count <= file.size()):
            raise OSError("it has fewer pages than its header says")
        return cls(order, word, start, size, count, at + 8)

    def read(self, file: pa.NativeFile, numbers: range) -> bytes:
        return file.read_at(len(numbers) * self.size, self.start + numbers.start * self.size)

    def each(self, file: pa.NativeFile) -> Iterator[memoryview]:
        step = max(1, _BLOCK_BYTES // self.size)
        for first in range(0, self.count, step):
            block = memoryview(self.read(file, range(self.count)[first : first + step]))
            yield from (block[at : at + self.size] for at in range(0, len(block), self.size))

    def excerpt(self, file: pa.NativeFile, runs: Sequence[range]) -> bytes:
        """A SAS file of these runs of pages alone. Its count of rows stays that of the whole file."""
        header = bytearray(file.read_at(self.start, 0))
        header[self.count_at : self.count_at + self.word] = sum(map(len, runs)).to_bytes(self.word, self.order)
        return b"".join([header, *(self.read(file, run) for run in runs)])

    def number(self, page: memoryview, at: int, size: int = 0) -> int:
        return int.from_bytes(page[at : at + (size or self.word)], self.order)


class PageIndex(NamedTuple):
    rows: list[int]
    """The rows on each page, without the deleted ones."""
    metadata: list[int]
    """The pages that describe the columns, which every excerpt needs."""


class _Sizes(NamedTuple):
    row_bytes: int
    mixed_rows: int
    """The rows on the page that has both metadata and uncompressed rows."""


def index_pages(file: pa.NativeFile, pages: Pages) -> PageIndex | None:
    """Indexes the pages in one pass over the file. None if they cannot be read apart from each other."""
    if (sizes := _sizes(pages, memoryview(pages.read(file, range(1))))) is None:
        return None
    rows, metadata, is_past_data = [], set(), False
    for number, page in enumerate(pages.each(file)):
        kind, count, rows_at = pages.number(page, 4 * pages.word, 2), 0, 4 * pages.word + 8
        if kind & _KIND == _DATA:
            count, is_past_data = pages.number(page, 4 * pages.word + 2, 2), True
        elif not kind & _INDEX:
            pointers = _pointers(pages, page)
            used = pointers[pointers["length"] > 0]
            is_mixed = kind & _KIND == _MIXED
            # An update in place can move a compressed row to another page, which is then named by its number.
            if (used["form"] == _MOVED_ROW).any() or (is_mixed and is_past_data):
                return None
            plain = used[used["form"] == _PLAIN]
            plain_rows = _count_plain_rows(pages, page, plain, sizes.row_bytes)
            if plain_rows < len(plain):
                # ReadStat looks for metadata from both ends of a file, each time as far as a page of rows.
                metadata |= {number, min(number + 1, pages.count - 1)}
            count = sizes.mixed_rows if is_mixed else plain_rows + int((used["form"] == _COMPRESSED_ROW).sum())
            rows_at += pointers.nbytes + pointers.nbytes % 8
        if kind & _HAS_DELETIONS and kind & _KIND in (_DATA, _MIXED):
            flags_at = rows_at + count * sizes.row_bytes + pages.number(page, 3 * pages.word)
            count -= int(np.unpackbits(np.frombuffer(page[flags_at:], np.uint8))[:count].sum())
        rows.append(count)
    return PageIndex(rows, sorted(metadata))


def _sizes(pages: Pages, first: memoryview) -> _Sizes | None:
    for at in _pointers(pages, first)["offset"].tolist():
        if _SIZES_SIGNATURE in bytes(first[at : at + pages.word]):
            row_bytes, rows, room = (pages.number(first, at + words * pages.word) for words in (5, 6, 15))
            return _Sizes(row_bytes, min(rows, room))
    return None


def _pointers(pages: Pages, page: memoryview) -> np.ndarray:
    word = np.dtype(f"u{pages.word}").newbyteorder(pages.order)
    pointer = np.dtype([("offset", word), ("length", word), ("form", "u1"), ("flag", "u1"), ("", f"V{pages.word - 2}")])
    return np.frombuffer(page, pointer, pages.number(page, 4 * pages.word + 4, 2), 4 * pages.word + 8)


def _count_plain_rows(pages: Pages, page: memoryview, pointers: np.ndarray, row_bytes: int) -> int:
    """Counts the rows that were left uncompressed. They are stored like metadata, but begin with no signature."""
    starts = pointers["offset"][(pointers["flag"] > 0) & (pointers["length"] == row_bytes)].astype(int)
    first_bytes = np.frombuffer(page, np.uint8).take(starts[:, None] + np.arange(pages.word), mode="clip")
    words = first_bytes.view(np.dtype(f"i{pages.word}").newbyteorder(pages.order))
    return int(((words >= 0) | (words < _LOWEST_SIGNATURE)).sum())
