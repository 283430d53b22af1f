"""The report's folder, on a disk or a cloud store: the latest report, and each run's in a dated subfolder."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime

from pyarrow.fs import FileType, LocalFileSystem

from rxcohort.errors import UserError
from rxcohort.locations import file_system

PAGE = "report.html"
_HEAD_BYTES = 512


class Folder:
    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/")
        self._system, self._path = file_system(self.location)

    def is_of(self, digest: str) -> bool:
        """Whether the page there was made from what has this digest."""
        with self._explained():
            if self._system.get_file_info(f"{self._path}/{PAGE}").type != FileType.File:
                return False
            with self._system.open_input_stream(f"{self._path}/{PAGE}") as file:
                return digest.encode() in file.read(_HEAD_BYTES)

    def write(self, page: str, tables: Mapping[str, bytes | None], made: datetime) -> None:
        """`tables` has None for a file that this report lacks. The page comes last, so it vouches for the rest."""
        files = {**tables, PAGE: page.encode()}
        with self._explained():
            dated = f"{self._path}/{made:%Y-%m-%dT%H%M%S}Z"
            while self._system.get_file_info(dated).type != FileType.NotFound:
                dated += "+"
            self._system.create_dir(dated)
            for folder in dated, self._path:
                for name, content in files.items():
                    if content is not None:
                        self._put(f"{folder}/{name}", content)
                    elif folder == self._path:  # An earlier report's table may show what is now withheld.
                        with suppress(FileNotFoundError):
                            self._system.delete_file(f"{folder}/{name}")

    def _put(self, path: str, content: bytes) -> None:
        # An object store shows a file only once it is whole; a disk needs a rename for that.
        partial = f"{path}.{uuid.uuid4().hex}.partial" if isinstance(self._system, LocalFileSystem) else path
        kind = "text/html" if path.endswith(PAGE) else "text/csv"
        with self._system.open_output_stream(partial, metadata={"Content-Type": f"{kind}; charset=utf-8"}) as file:
            file.write(content)
        if partial != path:
            self._system.move(partial, path)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(f"report: cannot write to {self.location}: {error}") from None
