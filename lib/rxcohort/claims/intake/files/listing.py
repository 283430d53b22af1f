"""Finds tables by name in a folder or a catalog schema, and tells whether they have changed."""

import fnmatch
import hashlib
import re
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from rxcohort.errors import UserError, did_you_mean
from rxcohort.locations import file_system, is_uri

_EXTENSION = re.compile(r"(\.(snappy|zstd|gzip))?\.(parquet|pq|sas7bdat|delta|(csv|tsv|txt)(\.gz)?)$", re.IGNORECASE)
_FORMATS = {"parquet": "parquet", "pq": "parquet", "sas7bdat": "sas", "delta": "delta"}


class File(NamedTuple):
    location: str
    size: int
    modified: int

    def open(self) -> pa.NativeFile:
        system, path = file_system(self.location)
        return system.open_input_file(path)

    def stream(self) -> pa.NativeFile:
        """Its bytes, decompressed."""
        system, path = file_system(self.location)
        return system.open_input_stream(path, "gzip" if self.is_gzipped else None)

    @property
    def is_gzipped(self) -> bool:
        return self.location.lower().endswith(".gz")


@dataclass(frozen=True)
class Part:
    """A file, a folder of files or a catalog table. `format` is csv, parquet, sas, delta or catalog."""

    location: str
    format: str
    files: tuple[File, ...] = ()
    whole: bool = True
    """False if `files` are only some of the folder's."""

    @property
    def is_partitioned(self) -> bool:
        return any("=" in file.location.removeprefix(self.location) for file in self.files)

    def version(self, spark: SparkSession) -> str:
        state: object = self.files
        if self.format == "catalog":
            facts = {row[0]: row[1] for row in spark.sql(f"DESCRIBE EXTENDED {self.location}").collect()}
            if facts.get("Provider", "").lower() == "delta":
                state = spark.sql(f"DESCRIBE HISTORY {self.location} LIMIT 1").select("version", "timestamp").collect()
            else:  # Nothing tells when a view or a foreign table has changed, so it is always read again.
                files = [] if "VIEW" in facts.get("Type", "VIEW") else sorted(spark.table(self.location).inputFiles())
                state = [file_at(unquote(location)) for location in files] or uuid.uuid4()
        return hashlib.sha256(repr((self.location, state)).encode()).hexdigest()


class Shelf:
    """The tables under one location. A name is relative to it, or a location of its own."""

    def __init__(self, location: str, spark: SparkSession | None = None) -> None:
        self.location = location
        self._catalog = None if "/" in location else spark

    def names(self, folder: str = "") -> list[str]:
        """The tables and folders in `folder`, without extensions."""
        return sorted({_stem(name) for name in self._list(folder)})

    def has(self, pattern: str) -> bool:
        return bool(self._matches(pattern))

    def find(self, patterns: Sequence[str]) -> list[Part]:
        """The tables named, in any letter case. Each pattern must match."""
        parts = []
        for pattern in patterns:
            matches = self._matches(pattern)
            if not matches:
                folder, _, name = pattern.rpartition("/")
                raise UserError(
                    f"{self._locate(folder)} has no table {name}: no Parquet, CSV, SAS or Delta table has that name."
                    + did_you_mean(name, self.names(folder))
                )
            uses = Counter(_stem(match).casefold() for match in matches)
            if twice := [match for match in matches if uses[_stem(match).casefold()] > 1]:
                raise UserError(f"{' and '.join(twice)} are the same table in {self.location}. Remove or rename one.")
            parts += [part for match in matches for part in self._parts(match)]
        return list(dict.fromkeys(parts))

    def _matches(self, pattern: str) -> list[str]:
        folder, slash, wanted = pattern.rstrip("/").rpartition("/")
        fits = re.compile(fnmatch.translate(wanted.replace("[", "[[]")), re.IGNORECASE).match
        return [folder + slash + name for name in self._list(folder) if fits(name) or fits(_stem(name))]

    def _list(self, folder: str) -> list[str]:
        if self._catalog and "/" not in folder:
            if folder:
                return []
            try:
                rows = self._catalog.sql(f"SHOW TABLES IN {_quoted(*self.location.split('.'))}").collect()
            except AnalysisException:
                raise UserError(f"{self.location} is neither a folder nor a schema that can be read.") from None
            return sorted(row.tableName for row in rows if not row.isTemporary)
        found = [info for info in _children(self._locate(folder)) if not info.base_name.startswith((".", "_"))]
        return sorted(info.base_name for info in found if not info.is_file or _EXTENSION.search(info.base_name))

    def _locate(self, name: str) -> str:
        return name if name.startswith("/") or is_uri(name) else f"{self.location}/{name}".rstrip("/")

    def _parts(self, name: str) -> list[Part]:
        if self._catalog and "/" not in name:
            return [Part(_quoted(*self.location.split("."), name), "catalog")]
        location = self._locate(name)
        if (file := file_at(location)) is not None:
            return [Part(location, _format(location), (file,))]
        if log := [file for file in _files(f"{location}/_delta_log") if file.location.endswith(".json")]:
            return [Part(location, "delta", (max(log),))]
        files = _files(location)
        formats = sorted({_format(file.location) for file in files})
        if len(formats) != 1:
            raise UserError(f"{location} should hold files of one format, but has {' and '.join(formats) or 'none'}.")
        return [Part(location, formats[0], tuple(files))]


def file_at(location: str) -> File | None:
    system, path = file_system(location)
    info = system.get_file_info(path)
    return File(location, info.size, info.mtime_ns) if info.is_file else None


def named_file(location: str) -> Part:
    """A text file, whatever its extension."""
    if (file := file_at(location)) is None:
        raise UserError(f"There is no file {location}.")
    return Part(location, "csv", (file,))


def _children(location: str, recursive: bool = False) -> Iterable[fs.FileInfo]:
    system, path = file_system(location)
    try:
        if system.get_file_info(path).type != fs.FileType.Directory:
            return []
        return system.get_file_info(fs.FileSelector(path, recursive=recursive))
    except OSError as error:
        raise UserError(f"Cannot list {location}: {error}") from None


def _files(folder: str) -> list[File]:
    """The files below a folder, but for hidden ones and notes."""
    root, files = file_system(folder)[1], []
    for info in _children(folder, recursive=True):
        inside = PurePosixPath(info.path).relative_to(root)
        is_hidden = any(name.startswith((".", "_")) for name in inside.parts)
        if info.is_file and not is_hidden and not re.match(r"readme|licen[cs]e", info.base_name, re.IGNORECASE):
            files.append(File(f"{folder}/{inside}", info.size, info.mtime_ns))
    return sorted(files)


def _stem(name: str) -> str:
    return _EXTENSION.sub("", name)


def _format(location: str) -> str:
    if extension := _EXTENSION.search(location):
        return _FORMATS.get(extension[3].lower(), "csv")
    # Warehouses unload Parquet without an extension.
    suffix = PurePosixPath(location).suffix
    return suffix if suffix else "parquet"


def _quoted(*names: str) -> str:
    return ".".join("`" + name.replace("`", "``") + "`" for name in names)
