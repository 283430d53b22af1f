"""Tells the user what is running, in plain log lines that suit a terminal, a notebook and a scheduler alike."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rxcohort.session import running_session

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_REPORTS = 15


@contextmanager
def progress(title: str) -> Iterator[None]:
    began = time.perf_counter()
    finished = threading.Event()

    def report() -> None:
        while not finished.wait(_SECONDS_BETWEEN_REPORTS):
            log.info("%s: %.0f s%s", title, time.perf_counter() - began, _tasks_done())

    log.info("%s ...", title)
    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
    log.info("%s: done in %.1f s", title, time.perf_counter() - began)


def _tasks_done() -> str:
    if not (spark := running_session()):
        return ""
    with suppress(Exception):  # Spark Connect and shared clusters have no status tracker.
        tracker = spark.sparkContext.statusTracker()
        if stages := [stage for stage in map(tracker.getStageInfo, tracker.getActiveStageIds()) if stage]:
            done, total = sum(s.numCompletedTasks for s in stages), sum(s.numTasks for s in stages)
            return f", {done} of {total} running Spark tasks done"
    return ""
