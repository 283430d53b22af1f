"""Reaches the file that a path or URI names without the JVM, so from executors and over Spark Connect too."""

import os
import posixpath
import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlencode

from rxcohort.errors import UserError

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(?=/)(?://([^/]*))?(.*)", re.DOTALL)


def is_uri(location: str) -> bool:
    return _URI.match(location) is not None


def is_catalog_schema(location: str) -> bool:
    return re.fullmatch(r"\w+\.\w+", location, re.ASCII) is not None


def resolve(location: str, folder: str | Path) -> str:
    """`location` as an absolute path or a URI. A relative one starts from `folder`."""
    if is_uri(location):
        return location
    path = Path(location).expanduser()
    if (uri := _URI.match(str(folder))) and not path.is_absolute():
        return str(folder)[: uri.start(3)] + posixpath.normpath(posixpath.join(uri[3] or "/", location))
    return str((Path(folder) / path).resolve())


def read_bytes(location: str, most: int) -> bytes:
    """The whole of a small file."""
    system, path = file_system(location)
    try:
        with system.open_input_stream(path, compression=None) as file:
            content = file.read(most + 1)
    except OSError as error:
        raise UserError(f"Cannot read {location}: {os.strerror(error.errno) if error.errno else error}.") from None
    if len(content) > most:
        raise UserError(f"{location} is larger than {most >> 20} MB, the limit for a file of settings or codes.")
    return content


def without_wildcards(location: str) -> str:
    """For Spark's file readers, which take a path for a pattern."""
    return re.sub(r"([\[\]{}*?\\])", r"\\\1", location)


def file_system(location: str) -> tuple["FileSystem", str]:
    """The file system that holds `location`, and its path there. AWS_ENDPOINT_URL names an S3-compatible server."""
    from pyarrow import ArrowException
    from pyarrow.fs import LocalFileSystem

    if (uri := _URI.match(location)) is None:
        return LocalFileSystem(), location
    scheme, host, path = uri[1].lower(), uri[2] or "", uri[3]
    if scheme == "file":
        return LocalFileSystem(), unquote(path)
    if scheme == "dbfs":
        return LocalFileSystem(), path if path.startswith("/Volumes/") else f"/dbfs{path}"
    root = f"{scheme}://{host}/"
    if scheme in ("s3", "s3a", "s3n"):
        endpoint = os.environ.get("AWS_ENDPOINT_URL")
        root = f"s3://{host}/" + (f"?{urlencode({'endpoint_override': endpoint})}" if endpoint else "")
    try:
        system, top = _connect(root)
    except (ArrowException, OSError) as error:
        raise UserError(f"Cannot reach {location}: {error}") from None
    # As in Spark, the path is plain text: a space or a % in it means itself.
    return system, top.rstrip("/") + path.rstrip("/")


@cache  # Connecting to a bucket asks for its region, which is too slow to do for every file.
def _connect(root: str) -> tuple["FileSystem", str]:
    from pyarrow.fs import FileSystem

    return FileSystem.from_uri(root)
