"""The lock of cloud and catalog warehouses, on a folder and with short times."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rxcohort import UserError
from rxcohort.warehouse import locks
from rxcohort.warehouse.stores import Folder


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "RENEWAL_SECONDS", 0.05)
    monkeypatch.setattr(locks, "SILENCE_SECONDS", 1)
    return Folder(None, str(tmp_path))


def test_a_live_run_is_not_disturbed_and_leaves_nothing_behind(store):
    with locks.lease(store) as confirm:
        with pytest.raises(UserError, match="Another run is writing"), locks.lease(store):
            pass
        confirm()
    assert store.names() == []


def test_a_silent_run_is_taken_over_and_can_no_longer_publish(store):
    stalled = locks._Lease(store)
    stalled.acquire()
    with locks.lease(store) as confirm:
        with pytest.raises(UserError, match="another took over"):
            stalled.renew()
        confirm()


def test_of_runs_that_start_together_at_most_one_writes(store):
    start, writing, most = threading.Barrier(4), [], []

    def contend(_):
        start.wait()
        try:
            with locks.lease(store):
                writing.append(1)
                time.sleep(0.02)
                most.append(len(writing))
                writing.pop()
        except UserError:
            pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(contend, range(80)))
    assert set(most) == {1}
