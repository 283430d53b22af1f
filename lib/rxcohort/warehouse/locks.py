"""Lets one run at a time write to a warehouse. Neither kind of lock outlives a run that is killed."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pyspark.errors import PySparkException

from rxcohort.errors import UserError
from rxcohort.warehouse.stores import Store

log = logging.getLogger(__name__)

#: Raises unless the lock is still held.
Confirm = Callable[[], None]

RENEWAL_SECONDS = 10
#: A run that has not renewed its lease for so long counts as dead.
SILENCE_SECONDS = 60

_MARKER = "rxcohort_lease_"


@contextmanager
def file_lock(folder: Path) -> Iterator[Confirm]:
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)  # It will hold patient-level tables.
        lock.acquire()
    except Timeout:
        raise _in_use(str(folder)) from None
    except OSError as error:
        raise UserError(f"Cannot write to the warehouse {folder}: {error.strerror}.") from None
    try:
        yield lambda: None
    finally:
        lock.release()


@contextmanager
def lease(store: Store) -> Iterator[Confirm]:
    """Hold a store that has no locks. Listings must show every earlier write; clocks need not agree."""
    held, finished = _Lease(store), threading.Event()

    def renew_until_finished() -> None:
        while not finished.wait(RENEWAL_SECONDS):
            with suppress(Exception):  # The run learns of a lost lease when it next publishes.
                held.renew()

    renewer = threading.Thread(target=renew_until_finished, daemon=True)
    try:
        held.acquire()
        renewer.start()
        yield held.renew
    finally:
        finished.set()
        held.release()


class _Lease:
    """A marker that its holder keeps replacing with a new one."""

    def __init__(self, store: Store) -> None:
        self._store, self._turn = store, threading.Lock()
        self._owner, self._renewals, self._is_held = f"{_MARKER}{uuid.uuid4().hex}_", 0, False

    def acquire(self) -> None:
        try:
            self._outwait(self._markers())
            self._store.add_marker(self._current)
        except (OSError, PySparkException) as error:
            raise UserError(f"Cannot write to the warehouse {self._store.location}: {_first_line(error)}") from None
        self._is_held = True
        # Of two runs that get here together, at least one sees the other.
        if self._markers() != {self._current}:
            raise _in_use(self._store.location)

    def renew(self) -> None:
        with self._turn:
            if self._is_held:
                self._renewals += 1
                self._store.add_marker(self._current)
                own = {marker for marker in self._markers() if marker.startswith(self._owner)} - {self._current}
                self._is_held = bool(own)
                for marker in own or {self._current}:
                    self._store.remove_marker(marker)
            if not self._is_held:
                raise UserError(f"This run stalled, and another took over the warehouse {self._store.location}.")

    def release(self) -> None:
        with self._turn, suppress(Exception):  # What cannot be released expires.
            self._is_held = False
            self._store.remove_marker(self._current)

    def _outwait(self, others: set[str]) -> None:
        if others:
            log.info("Waiting up to %d s to see whether another run is still writing", SILENCE_SECONDS)
        deadline = time.monotonic() + SILENCE_SECONDS
        while others and time.monotonic() < deadline:
            time.sleep(RENEWAL_SECONDS / 5)
            if (markers := self._markers()) - others:
                raise _in_use(self._store.location)
            others = markers
        for marker in others:
            try:  # Losing its marker is what stops a stalled run from publishing, so this cannot be skipped.
                self._store.remove_marker(marker)
            except PySparkException as error:
                raise UserError(
                    f"A run that died left the view {marker} in {self._store.location}. Have its owner drop it, or ask "
                    f"for MANAGE on the schema. Dropping it failed with: {_first_line(error)}"
                ) from None

    @property
    def _current(self) -> str:
        return f"{self._owner}{self._renewals}"

    def _markers(self) -> set[str]:
        return {name for name in self._store.names() if name.startswith(_MARKER)}


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _in_use(location: str) -> UserError:
    return UserError(f"Another run is writing to the warehouse {location}.")
