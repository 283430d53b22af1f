"""The version of each file and table of claims, and what has changed since an earlier list of them."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from pyspark.sql import SparkSession

from rxcohort.claims.intake.files.delta import row_changes
from rxcohort.claims.intake.files.listing import File, Part, Version


class Change(NamedTuple):
    buckets: set[int]
    """The buckets of the files and tables that have come, gone or changed."""
    added: list[Part]
    removed: list[Part]
    """`added` and `removed` hold every row that has come or gone. Both are empty if the rows cannot be told."""

    @property
    def only_adds(self) -> bool:
        return bool(self.added) and not self.removed


class _Item(NamedTuple):
    """A file or a table. Its `name` is a digest of its location."""

    name: str
    bucket: int
    version: Version

    @classmethod
    def parse(cls, line: str) -> Self:
        name, bucket, digest, commit = line.split()
        return cls(name, int(bucket), Version(digest, int(commit) if commit.isdigit() else None))

    def __str__(self) -> str:
        return " ".join(map(str, (self.name, self.bucket, *self.version)))


class Inventory:
    def __init__(self, spark: SparkSession, parts: Sequence[Part], rest: object) -> None:
        """`rest` describes all else that decides how the rows of `parts` are read."""
        self._spark, self._parts = spark, parts
        self._tables = {
            part: _Item(_digest(part.location), part.bucket, part.present_version(spark))
            for part in parts
            if part.is_table
        }
        self._items = {
            *self._tables.values(),
            *(_item(file) for part in parts if not part.is_table for file in part.files),
        }
        #: What to keep for `since`.
        self.lines = [_digest(rest), *sorted(map(str, self._items))]

    def since(self, lines: Collection[str]) -> Change | None:
        """What has changed since the source had these `lines`; None if any row may now be read otherwise."""
        rest, *listed = [*lines] or [""]
        if rest != self.lines[0] or (earlier := set(map(_Item.parse, listed))) == self._items:
            return None
        gone = {item.name: item for item in earlier - self._items}
        change = Change({item.bucket for item in earlier ^ self._items}, [], [])
        untold = Change(change.buckets, [], [])
        if gone.keys() - {item.name for item in self._tables.values()}:
            return untold
        for part in self._parts:
            if not part.is_table:
                change.added.extend(_with_files(part, [file for file in part.files if _item(file) not in earlier]))
            elif (now := self._tables[part]).name in gone:
                if (rows := row_changes(self._spark, part, gone[now.name].version, now.version)) is None:
                    return untold
                change.added.append(replace(part, rows=rows.added))
                change.removed.extend([] if rows.removed is None else [replace(part, rows=rows.removed)])
            elif now not in earlier:
                change.added.append(part)
        return change

    def parts_in(self, buckets: Collection[int]) -> Iterator[Part]:
        for part in self._parts:
            if not part.is_table:
                yield from _with_files(part, [file for file in part.files if file.bucket in buckets])
            elif part.bucket in buckets:
                yield part


def _item(file: File) -> _Item:
    return _Item(_digest(file.location), file.bucket, Version(_digest(file), None))


def _with_files(part: Part, files: Sequence[File]) -> list[Part]:
    return [replace(part, files=tuple(files), whole=False)] if files else []


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]
