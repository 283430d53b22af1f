"""A folder that rxcohort shares with its user, on a disk or a cloud store. It changes only the files that it wrote."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from pyarrow import fs

from rxcohort.errors import UserError
from rxcohort.locations import file_system, why_failed

#: The hidden subfolder of receipts: empty files, each named after a file that was written and its SHA-256.
RECEIPTS = ".rxcohort"
PRIVATE, SHARED = 0o600, 0o666


class OutputFolder:
    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/")
        self._system, self._path = file_system(self.location)
        self._checksums: dict[tuple[str, int, int], str] = {}

    def is_foreign(self, name: str) -> bool:
        """Whether something of this name is there that rxcohort did not write, or that has been changed since."""
        with self._explained(name):
            found = self._find(name)
            return found.type != fs.FileType.NotFound and not (found.is_file and self._has_proof(name))

    def require_own(self, names: Iterable[str]) -> None:
        """Refuse unless each of these files is absent, or is as rxcohort wrote it."""
        if foreign := [name for name in names if self.is_foreign(name)]:
            listed = ", ".join(foreign[:10]) + (" and more" if len(foreign) > 10 else "")
            raise UserError(
                f"{self.location} has {listed}, which rxcohort did not write or which changed since. "
                "Move or delete what is in the way, or use another folder."
            )

    @contextmanager
    def writing(self, name: str, mode: int) -> Iterator[Path]:
        """Yield a local file to fill, which becomes `name` once it is complete. `mode` applies on a disk."""
        with self._explained(name):
            if not isinstance(self._system, fs.LocalFileSystem):
                # A store publishes whatever a stream held when it closed, and cannot rename a large object.
                with TemporaryDirectory() as scratch:
                    yield (draft := Path(scratch, "draft"))
                    self._admit(name, draft)
                    self._upload(draft, f"{self._path}/{name}")
                return
            path = Path(f"{self._path}/{name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
            try:
                draft.touch(mode, exist_ok=False)
                yield draft
                self.move_in(name, draft)
            finally:
                draft.unlink(missing_ok=True)

    def move_in(self, name: str, draft: Path) -> None:
        """Make a finished file on the same disk the file `name`."""
        with self._explained(name):
            self._admit(name, draft)
            path = Path(f"{self._path}/{name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(path)

    def remove(self, name: str) -> None:
        """Delete the file, if it is there and is as rxcohort wrote it."""
        with self._explained(name):
            if self._find(name).is_file and self._has_proof(name):
                self._system.delete_file(f"{self._path}/{name}")

    def _admit(self, name: str, draft: Path) -> None:
        # The receipt comes before the file, so that a run killed between the two can be repeated.
        self.require_own([name])
        if isinstance(self._system, fs.LocalFileSystem):
            self._system.create_dir(f"{self._path}/{RECEIPTS}")
        receipt = _receipt(name, _checksum(fs.LocalFileSystem(), str(draft)))
        self._system.open_output_stream(f"{self._path}/{receipt}").close()

    def _upload(self, draft: Path, path: str) -> None:
        fs.copy_files(str(draft), path, destination_filesystem=self._system)

    def _has_proof(self, name: str) -> bool:
        return self._find(_receipt(name, self._checksum_of(name))).is_file

    def _checksum_of(self, name: str) -> str:
        found = self._find(name)
        if (state := (name, found.size, found.mtime_ns)) not in self._checksums:
            self._checksums[state] = _checksum(self._system, found.path)
        return self._checksums[state]

    def _find(self, name: str) -> fs.FileInfo:
        return self._system.get_file_info(f"{self._path}/{name}")

    @contextmanager
    def _explained(self, name: str) -> Iterator[None]:
        try:
            yield
        except ConnectionError:  # Spark's, while it fills a file.
            raise
        except OSError as error:
            raise UserError(f"Cannot write {self.location}/{name}: {why_failed(error)}.") from None


class _NewFiles(OutputFolder):
    def _admit(self, name: str, draft: Path) -> None:
        if self._find(name).type != fs.FileType.NotFound:
            raise UserError(f"{self.location}/{name} exists already, and is left as it is. Give another file name.")


def write_new_file(location: str, text: str) -> None:
    """Write a private file that is the user's from then on. Nothing is replaced, not even an earlier file of ours."""
    folder, _, name = location.rpartition("/")
    with _NewFiles(folder).writing(name, PRIVATE) as draft:
        draft.write_bytes(text.encode())


def _receipt(name: str, checksum: str) -> str:
    return f"{RECEIPTS}/{PurePosixPath(name).name}.{checksum}"


def _checksum(system: fs.FileSystem, path: str) -> str:
    with system.open_input_stream(path, compression=None) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
