"""The report's folder, on a disk or a cloud store: the latest report, and each run's in a dated subfolder."""

import logging
import re
from collections.abc import Collection, Mapping
from datetime import datetime
from pathlib import Path

from pyarrow.fs import FileSelector, FileType

from rxcohort.errors import UserError
from rxcohort.outputs import PRIVATE, SHARED, OutputFolder

log = logging.getLogger(__name__)

PAGE, EXACT_PAGE = "report.html", "exact.html"
_HEAD_BYTES = 512
_DATED = re.compile(r"\d{4}-\d\d-\d\dT\d{6}Z\+*")


class Folder(OutputFolder):
    def is_of(self, digest: str, name: str = PAGE) -> bool:
        """Whether the folder's page was made from the settings, data and code that have this digest."""
        with self._explained(name):
            if not (page := self._find(name)).is_file:
                return False
            with self._system.open_input_stream(page.path) as file:
                return digest.encode() in file.read(_HEAD_BYTES)

    def write(self, page: str, tables: Mapping[str, bytes | None], made: datetime) -> None:
        """Writes a report and its dated copy. The page comes last, so that a whole page means a whole report.

        `tables` has None for a file that this report lacks.
        """
        files = _present({**tables, PAGE: page.encode()})
        if self._has_proof_of(EXACT_PAGE):
            raise UserError(f"{self.location} holds an exact edition, which is not to be shared. Use another folder.")
        self.require_own(files)
        dated = f"{made:%Y-%m-%dT%H%M%S}Z"
        with self._explained(dated):
            while self._find(dated).type != FileType.NotFound:
                dated += "+"
        self._put({f"{dated}/{name}": content for name, content in files.items()}, SHARED)
        self._replace(files, tables.keys() - files.keys(), SHARED)

    def write_exact(self, page: str, tables: Mapping[str, bytes | None]) -> None:
        """As `write`, but private to the user and with no dated copy."""
        files = _present({**tables, EXACT_PAGE: page.encode()})
        if self._has_proof_of(PAGE):
            raise UserError(f"{self.location} holds a report for sharing. Give the exact edition another folder.")
        self.require_own(files)
        self._replace(files, tables.keys() - files.keys(), PRIVATE)

    def _has_proof_of(self, page: str) -> bool:
        with self._explained(page):
            return self._find(page).is_file and self._has_proof(page)

    def _replace(self, files: Mapping[str, bytes], absent: Collection[str], mode: int) -> None:
        for name in sorted(absent):
            self.remove(name)  # An earlier report's table may show what is now withheld.
            if self.is_foreign(name):
                log.warning("Warning: %s/%s is no part of this report, and is left as it is.", self.location, name)
        self._put(files, mode)

    def _put(self, files: Mapping[str, bytes], mode: int) -> None:
        for name, content in files.items():
            with self.writing(name, mode) as draft:
                draft.write_bytes(content)

    def _upload(self, draft: Path, path: str) -> None:
        content, kind = draft.read_bytes(), "text/html" if path.endswith(".html") else "text/csv"
        with self._system.open_output_stream(path, metadata={"Content-Type": f"{kind}; charset=utf-8"}) as file:
            file.write(content)

    def _has_proof(self, name: str) -> bool:
        return super()._has_proof(name) or self._has_dated_copy(name)

    def _has_dated_copy(self, name: str) -> bool:
        """Version 0.3 left no receipts, but it left an exact copy of each file."""
        folders = sorted(found.base_name for found in self._system.get_file_info(FileSelector(self._path)))
        copies = (f"{folder}/{name}" for folder in reversed(folders) if _DATED.fullmatch(folder))
        return any(self._find(copy).is_file and self._checksum_of(copy) == self._checksum_of(name) for copy in copies)


def _present(files: Mapping[str, bytes | None]) -> dict[str, bytes]:
    return {name: content for name, content in files.items() if content is not None}
