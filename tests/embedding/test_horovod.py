import os
import sys
import time
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from rxcohort.embedding.horovod import Ring, explained_worker_failures
from rxcohort.errors import UserError
from tests.embedding.marks import needs_horovod

pytestmark = pytest.mark.slow


def on_two_ranks(spark, work):
    """The text that `work(ring)` returns on each rank."""
    ring = Ring.on(spark, 2)

    def task(_):
        yield pa.RecordBatch.from_pydict({"text": [work(ring)]})

    with explained_worker_failures():
        return [
            row.text for row in spark.range(2, numPartitions=2).mapInArrow(task, "text string", barrier=True).collect()
        ]


@needs_horovod
def test_ranks_add_up_and_stay_on_loopback(spark):
    def work(ring):
        import psutil

        with ring.joined() as (rank, all_sum):
            total = all_sum(np.array([rank + 1.0]))
            listening = {each.laddr.ip for each in psutil.Process().net_connections() if each.status == "LISTEN"}
        return f"{total} {listening}"

    assert on_two_ranks(spark, work) == ["[3.] {'127.0.0.1'}"] * 2


@needs_horovod
def test_a_dead_rank_stops_the_other(spark):
    def work(ring):
        with ring.joined() as (rank, all_sum):
            all_sum(np.ones(1))
            if rank == 1:
                os._exit(1)
            return str(all_sum(np.ones(1)))

    began = time.monotonic()
    with pytest.raises(UserError, match="worker failed or was lost") as refusal:
        on_two_ranks(spark, work)
    assert time.monotonic() - began < 120 and "\n" not in str(refusal.value)


def test_horovod_missing_on_one_executor(spark):
    def work(ring):
        from pyspark import TaskContext

        with pytest.MonkeyPatch.context() as patch:
            if TaskContext.get().partitionId():
                patch.setitem(sys.modules, "horovod.tensorflow", None)
            with ring.joined():
                return ""

    with pytest.raises(UserError, match=r"^Horovod is not built.*build-horovod"):
        on_two_ranks(spark, work)


def test_too_few_slots(spark):
    with pytest.raises(UserError, match=r"workers is 5000, but Spark can run only \d+"):
        Ring.on(spark, 5000)


def cluster(context):
    return SimpleNamespace(sparkContext=context, conf={"spark.master": "yarn"})


def test_dynamic_allocation():
    context = SimpleNamespace(getConf=lambda: {"spark.dynamicAllocation.enabled": "TRUE"})
    with pytest.raises(UserError, match=r"spark\.dynamicAllocation\.enabled"):
        Ring.on(cluster(context), 2)


def test_a_cluster_has_time_to_start_its_executors(monkeypatch):
    context = SimpleNamespace(defaultParallelism=2, getConf=lambda: {"spark.task.cpus": "2"})
    monkeypatch.setattr(time, "sleep", lambda _: setattr(context, "defaultParallelism", context.defaultParallelism + 2))
    assert Ring.on(cluster(context), 3) == Ring(3, on_one_machine=False)
    assert context.defaultParallelism == 6
