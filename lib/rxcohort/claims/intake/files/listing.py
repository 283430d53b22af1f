"""Finds tables by name in a folder or a catalog schema, and tells whether they have changed."""

import fnmatch
import hashlib
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs
from pyspark.sql import DataFrame, SparkSession

from rxcohort.catalog_names import is_catalog_schema, name_parts, quoted
from rxcohort.claims.intake.files.catalog import table_names, table_state
from rxcohort.claims.intake.files.names import CODECS, COMPRESSED, extension, format_of, is_hidden, is_note, table_name
from rxcohort.errors import UserError, did_you_mean
from rxcohort.locations import file_system, is_uri, names_below, spark_path
from rxcohort.session import LazySession

#: How many files the driver looks into at once.
THREADS = 16
#: Files and tables are hashed into so many buckets. When a file goes, a refresh counts its bucket's rows again.
BUCKETS = 251


class File(NamedTuple):
    location: str
    size: int
    modified: int

    @property
    def bucket(self) -> int:
        """The file's bucket. It follows from the size, which Spark gives with each row at no cost."""
        return self.size % BUCKETS

    def open(self) -> pa.NativeFile:
        system, path = file_system(self.location)
        return system.open_input_file(path)

    def stream(self) -> pa.NativeFile:
        """The file's bytes, decompressed."""
        if extension(self.location) == ".zip":
            return self._unzipped()
        system, path = file_system(self.location)
        return system.open_input_stream(path, CODECS.get(extension(self.location)))

    @property
    def is_compressed(self) -> bool:
        return extension(self.location) in COMPRESSED

    def _unzipped(self) -> pa.NativeFile:
        try:
            archive = zipfile.ZipFile(self.open())
            names = [
                name for name in archive.namelist() if not (name.endswith("/") or is_hidden(name) or is_note(name))
            ]
            if len(names) != 1 or format_of(names[0]) != "csv" or extension(names[0]) in COMPRESSED:
                raise UserError(f"{self.location} should hold one CSV file and no other data. Unpack it.")
            return pa.PythonFile(archive.open(names[0]), "r")
        except zipfile.BadZipFile:
            raise UserError(f"{self.location} is cut short, or is no zip file.") from None
        except RuntimeError:
            raise UserError(f"{self.location} has a password, or an unusual compression. Unpack it.") from None


class Version(NamedTuple):
    digest: str
    commit: int | None
    """The number of a Delta table's last commit."""


@dataclass(frozen=True)
class Part:
    """A file, a folder of files or a catalog table. `format` is csv, parquet, sas, workbook, delta or catalog."""

    location: str
    format: str
    files: tuple[File, ...] = ()
    whole: bool = True
    """False if `files` are only some of the folder's."""
    encoding: str = "utf-8"
    """The encoding of CSV files."""
    rows: DataFrame | None = field(default=None, compare=False)
    """Some rows of a table, to read in the place of all."""

    @property
    def is_table(self) -> bool:
        """Whether its files cannot be read one by one."""
        return self.format in ("delta", "catalog")

    @property
    def bucket(self) -> int:
        """The bucket of all the rows of a table."""
        return zlib.crc32(self.location.encode()) % BUCKETS

    def read(self, spark: SparkSession, **options: int) -> DataFrame:
        """The rows of a table."""
        reader = spark.read.options(**options)
        return (
            reader.table(self.location) if self.format == "catalog" else reader.load(spark_path(self.location), "delta")
        )

    @property
    def is_partitioned(self) -> bool:
        return any(map(self.partition, self.files))

    def partition(self, file: File) -> dict[str, str | None]:
        """The columns that the folders above `file` stand for, such as `year=2015`, with their values."""
        folders = file.location.removeprefix(self.location).split("/")[:-1]
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
        return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value.strip() or None for name, value in pairs}

    def version(self, spark: SparkSession | LazySession) -> str:
        return self.present_version(spark).digest

    def present_version(self, spark: SparkSession | LazySession) -> Version:
        is_in_catalog = self.format == "catalog"
        return self.version_at(table_state(LazySession.of(spark)(), self.location) if is_in_catalog else self.files)

    def version_at(self, state: object) -> Version:
        """`state` is its files, or what `table_state` gives."""
        commit = None
        match self.format, state:
            case "delta", [File(location=log)] if number := re.search(r"/(\d+)\.json$", log):
                commit = int(number[1])
            case "catalog", [(int(version), _)]:
                commit = version
        return Version(hashlib.sha256(repr((self.location, state)).encode()).hexdigest(), commit)


class TableFinder:
    """The tables under one location. A name is relative to it, or a location of its own.

    Under a schema, a name may also be a `catalog.schema.table`.
    """

    def __init__(self, location: str, spark: SparkSession | LazySession | None = None, encoding: str = "utf-8") -> None:
        self.location, self.encoding = location, encoding
        self._catalog = LazySession.of(spark)() if spark and is_catalog_schema(location) else None

    def names(self, folder: str = "") -> list[str]:
        """The tables and folders in `folder`, without extensions, even if `find` would refuse them."""
        return sorted(set(self._list(folder).values()))

    def entries(self, folder: str = "") -> dict[str, str]:
        """The full name of each entry of `folder`, with the name of the table that it is."""
        return self._list(folder)

    def has(self, pattern: str) -> bool:
        return bool(self._matches(pattern))

    def find(self, patterns: Sequence[str]) -> list[Part]:
        """The tables named, in any letter case. Each pattern must match."""
        parts = []
        for pattern in patterns:
            matches = self._matches(pattern)
            if not matches:
                folder, name = self._split(pattern)
                raise UserError(
                    f"{self._locate(folder)} has no table {name}: no file, folder or table has that name."
                    + did_you_mean(name, self.names(folder))
                )
            parts += [self._part(match) for match in matches]
            uses = Counter(table.casefold() for table in matches.values())
            if twice := [match for match, table in matches.items() if uses[table.casefold()] > 1]:
                raise UserError(f"{' and '.join(twice)} are the same table in {self.location}. Remove or rename one.")
        return list(dict.fromkeys(parts))

    def would_find(self, pattern: str, file: str) -> bool:
        """Whether a file at this location, if it were written, would be part of a table that `pattern` names."""
        if self._in_catalog(pattern):
            return False
        folder, wanted = self._split(pattern)
        names = names_below(self._locate(folder), file)
        if names and not is_hidden(names[0]) and _fits(wanted, names[0], table_name(names[0], len(names) > 1)):
            return True
        # A table may be a link to a folder elsewhere.
        return any(names_below(self._locate(match), file) is not None for match in self._matches(pattern))

    def _matches(self, pattern: str) -> dict[str, str]:
        folder, wanted = self._split(pattern)
        entries = [(name, table) for name, table in self._list(folder).items() if _fits(wanted, name, table)]
        if is_catalog_schema(folder) and self._catalog:
            return {f"{folder}.{quoted(name)}": table for name, table in entries}
        return {folder + name: table for name, table in entries}

    def _split(self, pattern: str) -> tuple[str, str]:
        """The folder of a pattern, with its final slash, or else its schema; and the name that it wants there."""
        if self._catalog and len(names := name_parts(pattern)) in (1, 3):
            return quoted(*names[:-1]), names[-1]
        folder, slash, wanted = pattern.rstrip("/").rpartition("/")
        return folder + slash, wanted

    def _in_catalog(self, name: str) -> bool:
        return self._catalog is not None and not _stands_alone(name)

    def _list(self, folder: str) -> dict[str, str]:
        """The name of each entry of `folder`, and of the table that it is."""
        if self._catalog and self._in_catalog(folder):
            schema = folder or self.location
            return {name: name for name in table_names(self._catalog, schema)} if is_catalog_schema(schema) else {}
        entries = sorted(
            (info.base_name, info.type == fs.FileType.Directory) for info in _children(self._locate(folder))
        )
        return {
            name: table_name(name, is_folder)
            for name, is_folder in entries
            if not is_hidden(name) and (is_folder or not is_note(name))
        }

    def _locate(self, name: str) -> str:
        if self._in_catalog(name):
            return name or self.location
        location = name if _stands_alone(name) else f"{self.location.rstrip('/')}/{name}"
        return re.sub(r"(?<=[^:/])/+$", "", location)

    def _part(self, name: str) -> Part:
        if self._in_catalog(name):
            names = name_parts(name)
            return Part(quoted(*names) if len(names) == 3 else quoted(*name_parts(self.location), name), "catalog")
        location = self._locate(name)
        if (file := file_at(location)) is not None:
            return Part(location, _format(file), (file,), encoding=self.encoding)
        if log := [file for file in _files(f"{location}/_delta_log") if file.location.endswith(".json")]:
            return Part(location, "delta", (max(log),))
        found = _files(location)
        files = tuple(file for file in found if not is_note(file.location))
        examples = {_format(file): file.location for file in files}
        if len(examples) != 1:
            held = " and ".join(example.removeprefix(f"{location}/") for example in examples.values())
            raise UserError(f"{location} should hold files of one format, but has {held or 'none'}.")
        return Part(location, next(iter(examples)), files, len(files) == len(found), self.encoding)


def _stands_alone(name: str) -> bool:
    return name.startswith("/") or is_uri(name)


def _fits(wanted: str, *names: str) -> bool:
    return any(re.match(fnmatch.translate(wanted.replace("[", "[[]")), name, re.IGNORECASE) for name in names)


def file_at(location: str) -> File | None:
    system, path = file_system(location)
    info = system.get_file_info(path)
    return File(location, info.size, info.mtime_ns) if info.is_file else None


def named_file(location: str, encoding: str = "utf-8") -> Part:
    """A workbook, or a text file of any extension."""
    if (file := file_at(location)) is None:
        raise UserError(f"There is no file {location}.")
    return Part(location, "workbook" if format_of(location) == "workbook" else "csv", (file,), encoding=encoding)


def _children(location: str, recursive: bool = False) -> list[fs.FileInfo]:
    """The entries of a folder. A link to nothing has the type `NotFound`."""
    system, path = file_system(location)
    is_local = isinstance(system, fs.LocalFileSystem)
    try:
        if is_local and _is_dangling(path):
            raise _dangling(location)
        if system.get_file_info(path).type != fs.FileType.Directory:
            return []
        found = system.get_file_info(fs.FileSelector(path, recursive=recursive))
        if is_local:  # PyArrow leaves such links out.
            folders = [path, *(info.path for info in found if recursive and info.type == fs.FileType.Directory)]
            links = [entry.path for folder in folders for entry in os.scandir(folder) if entry.is_symlink()]
            found += [fs.FileInfo(link, fs.FileType.NotFound) for link in links if _is_dangling(link)]
        return found
    except OSError as error:
        raise UserError(f"Cannot list {location}: {error}") from None


def _is_dangling(path: str) -> bool:
    return Path(path).is_symlink() and not Path(path).exists()


def _dangling(location: str) -> UserError:
    return UserError(f"{location} is a link to something that is not there.")


def _files(folder: str) -> list[File]:
    """The files below a folder, but for hidden ones."""
    root, files = file_system(folder)[1], []
    for info in _children(folder, recursive=True):
        inside = str(PurePosixPath(info.path).relative_to(root))
        if is_hidden(inside):
            continue
        if info.is_file:
            files.append(File(f"{folder}/{inside}", info.size, info.mtime_ns))
        elif info.type != fs.FileType.Directory and not is_note(inside):
            raise _dangling(f"{folder}/{inside}")
    return sorted(files)


def _format(file: File) -> str:
    if (format := format_of(file.location)) is None:
        raise UserError(
            f"{file.location} is in no format that can be read: Parquet, sas7bdat, a workbook, or CSV (plain, "
            f"{', '.join(COMPRESSED)}). Unpack or convert it, or move it away if it is no part of the table."
        )
    return format
