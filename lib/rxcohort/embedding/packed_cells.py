"""The cells of a sparse matrix of counts, packed into two or three bytes each to cross a shuffle.

A blob holds cells of one block of `BLOCK` columns. A cell is its distance from the one before, and then its count
unless that is 1. Both are variable-length integers: seven bits to a byte, whose top bit says that more follow.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit

SCHEMA = "block int, cells binary"
BLOCK = 64
#: Spark bounds a batch by its rows alone, so blobs are short.
CELLS_A_BLOB = 2_048
_MOST_BYTES_A_CELL = 20
_BYTES_AT_ONCE = 2**17


class Cells(NamedTuple):
    """Cells of a matrix, which may repeat. They pack best when sorted by row and then column."""

    rows: np.ndarray
    columns: np.ndarray
    counts: np.ndarray


class Block(NamedTuple):
    """The totals of `BLOCK` columns from `first_column` on. Row `rows[i]` is `totals[places[i]]`; rows ascend."""

    first_column: int
    rows: np.ndarray
    places: np.ndarray
    totals: np.ndarray


def pack(cells: Cells) -> pa.RecordBatch:
    """Rows of `SCHEMA`."""
    blocks, offsets, data = _encoded(*_by_block(cells), CELLS_A_BLOB)
    blobs = pa.Array.from_buffers(pa.binary(), len(blocks), [None, pa.py_buffer(offsets), pa.py_buffer(data)])
    return pa.RecordBatch.from_pydict({"block": blocks, "cells": blobs})


def add_up(batches: Iterable[pa.RecordBatch], height: int) -> Iterator[Block]:
    """The totals of each block, from rows of `SCHEMA` that are sorted by block. The matrix has `height` rows.

    The next block takes the place of the last in memory.
    """
    places, totals = np.zeros(height, np.int32), np.zeros((1, BLOCK), np.int64)
    for block, runs in groupby(_runs_of_blobs(batches), itemgetter(0)):
        used = 1
        for _, offsets, data in runs:
            positions, counts = _decoded(offsets, data)
            if (used := _place_rows(positions, places, used)) > len(totals):
                totals = np.pad(totals, [(0, used), (0, 0)])
            _add(positions, counts, places, totals)
        rows = np.flatnonzero(places)
        yield Block(block * BLOCK, rows, places[rows], totals)
        places[rows], totals[:used] = 0, 0


def _runs_of_blobs(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """A few blobs of one block at a time: the block, the offsets of the blobs, and the bytes of their batch."""
    for batch in filter(len, batches):
        blocks, blobs = batch["block"].to_numpy(), batch["cells"].cast(pa.binary())
        offsets = np.frombuffer(blobs.buffers()[1], np.int32, len(blobs) + 1, 4 * blobs.offset).copy()
        data = np.frombuffer(blobs.buffers()[2], np.uint8)
        data.flags.writeable = False  # Numba would compile a second time for the other kind.
        firsts = np.flatnonzero(
            np.diff(blocks, prepend=-1) | np.diff(offsets[:-1] // _BYTES_AT_ONCE, prepend=0)
        ).tolist()
        for first, stop in zip(firsts, [*firsts[1:], len(blocks)], strict=True):
            yield int(blocks[first]), offsets[first : stop + 1], data


@njit(cache=True)
def _by_block(cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A counting sort: the offsets of the blocks, and each cell's position within its block and its count."""
    offsets = np.zeros((cells.columns.max() // BLOCK if len(cells.columns) else 0) + 2, np.int64)
    for column in cells.columns:
        offsets[column // BLOCK + 1] += 1
    offsets = offsets.cumsum()
    ends, positions, counts = offsets.copy(), np.empty_like(cells.counts), np.empty_like(cells.counts)
    for cell, column in enumerate(cells.columns):
        end = ends[column // BLOCK]
        positions[end], counts[end] = cells.rows[cell] * BLOCK + column % BLOCK, cells.counts[cell]
        ends[column // BLOCK] = end + 1
    return offsets, positions, counts


@njit(cache=True)
def _encoded(
    offsets: np.ndarray, positions: np.ndarray, counts: np.ndarray, cells_a_blob: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each blob's block, the offsets of the blobs, and their bytes."""
    most = len(offsets) + len(counts) // cells_a_blob
    blocks, ends = np.empty(most, np.int32), np.zeros(most + 1, np.int32)
    data = np.empty(_MOST_BYTES_A_CELL * len(counts), np.uint8)
    blobs = size = 0
    for block in range(len(offsets) - 1):
        for first in range(offsets[block], offsets[block + 1], cells_a_blob):
            previous = 0
            for cell in range(first, min(first + cells_a_blob, offsets[block + 1])):
                size = _write(data, size, (positions[cell] - previous) * 2 + (counts[cell] == 1))
                if counts[cell] != 1:
                    size = _write(data, size, counts[cell])
                previous = positions[cell]
            blocks[blobs], ends[blobs + 1] = block, size
            blobs += 1
    return blocks[:blobs], ends[: blobs + 1], data[:size].copy()


@njit(cache=True)
def _decoded(offsets: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions and counts of the cells of some blobs."""
    positions, counts = np.empty(offsets[-1] - offsets[0], np.int64), np.empty(offsets[-1] - offsets[0], np.int64)
    cells = 0
    for blob in range(len(offsets) - 1):
        at, position = int(offsets[blob]), 0
        while at < offsets[blob + 1]:
            step, at = _read(data, at)
            count = 1
            if not step & 1:
                count, at = _read(data, at)
            position += step >> 1
            positions[cells], counts[cells] = position, count
            cells += 1
    return positions[:cells], counts[:cells]


@njit(cache=True)
def _place_rows(positions: np.ndarray, places: np.ndarray, used: int) -> int:
    """Give each row that has no place the next one. Place 0 stands for none."""
    for position in positions:
        if not places[position // BLOCK]:
            places[position // BLOCK] = used
            used += 1
    return used


@njit(cache=True)
def _add(positions: np.ndarray, counts: np.ndarray, places: np.ndarray, totals: np.ndarray) -> None:
    for cell, position in enumerate(positions):
        totals[places[position // BLOCK], position % BLOCK] += counts[cell]


@njit(cache=True)
def _write(data: np.ndarray, at: int, number: int) -> int:
    """Write a number at `at`, and return the position after it. A negative number takes ten bytes."""
    bits = np.uint64(number)
    while bits > np.uint64(127):
        data[at] = bits | np.uint64(128)
        bits >>= np.uint64(7)
        at += 1
    data[at] = bits
    return at + 1


@njit(cache=True)
def _read(data: np.ndarray, at: int) -> tuple[int, int]:
    number = shift = 0
    while data[at] > 127:
        number |= (data[at] & 127) << shift
        shift += 7
        at += 1
    return number | (data[at] & 127) << shift, at + 1
