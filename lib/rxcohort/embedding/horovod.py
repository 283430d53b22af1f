"""Joins the tasks of a Spark barrier stage into a Horovod ring."""

import os
import re
import socket
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import numpy as np
from pyspark import BarrierTaskContext
from pyspark.sql import SparkSession

from rxcohort.errors import UserError

#: How long a rank waits for another that has stopped answering.
PATIENCE_SECONDS = 300
_ONE_WORKER = "or set embedding.workers to 1."


class Ring(NamedTuple):
    size: int
    on_one_machine: bool

    @classmethod
    def on(cls, spark: SparkSession, workers: int) -> Self:
        """Refuse at once what Spark would refuse obscurely, or only after ten minutes."""
        if type(spark).__module__.startswith("pyspark.sql.connect"):
            raise UserError(f"Several workers cannot train over Spark Connect: use a classic session, {_ONE_WORKER}")
        context = spark.sparkContext
        is_local = re.fullmatch(r"local(\[.*)?", str(context.master)) is not None
        if not is_local and context.getConf().get("spark.dynamicAllocation.enabled", "false").lower() == "true":
            raise UserError(
                f"Several workers need fixed executors: turn spark.dynamicAllocation.enabled off, {_ONE_WORKER}"
            )
        scala = context._jsc.sc()  # Python has no other way to count slots.
        slots = scala.maxNumConcurrentTasks(scala.resourceProfileManager().defaultResourceProfile())
        if slots < workers:
            raise UserError(
                f"embedding.workers is {workers}, but Spark can run only {slots} at once: add executors, or lower it."
            )
        return cls(workers, is_local)

    @contextmanager
    def joined(self) -> Iterator[tuple[int, Callable[[np.ndarray], np.ndarray]]]:
        """Inside a barrier task: its rank, and a function that adds an array over all ranks."""
        try:
            import horovod.tensorflow as hvd
        except ImportError:
            raise UserError(
                f"Horovod is not built for the executors' Python: run scripts/build-horovod there, {_ONE_WORKER}"
            ) from None
        import psutil

        task = BarrierTaskContext.get()
        rank = task.partitionId()
        host = task.getTaskInfos()[rank].address.rpartition(":")[0]
        address = "127.0.0.1" if self.on_one_machine else socket.gethostbyname(host)
        owners = {entry.address: name for name, entries in psutil.net_if_addrs().items() for entry in entries}
        with _rendezvous(address, self.size) as own_port:
            leader, port = task.allGather(f"{address} {own_port}")[0].split()
            # Each rank passes for a machine of its own: only GPUs need to know who shares one.
            variables = {
                "RANK": rank, "SIZE": self.size, "LOCAL_RANK": 0, "LOCAL_SIZE": 1, "CROSS_RANK": rank,
                "CROSS_SIZE": self.size, "HOSTNAME": f"rank{rank}", "CONTROLLER": "gloo", "CPU_OPERATIONS": "gloo",
                "GLOO_RENDEZVOUS_ADDR": leader, "GLOO_RENDEZVOUS_PORT": port, "GLOO_IFACE": owners[address],
                "GLOO_TIMEOUT_SECONDS": PATIENCE_SECONDS, "STALL_SHUTDOWN_TIME_SECONDS": PATIENCE_SECONDS,
            }  # fmt: skip
            os.environ.update({f"HOROVOD_{name}": str(value) for name, value in variables.items()})
            hvd.init()
            try:
                yield rank, lambda array: hvd.allreduce(array, op=hvd.Sum).numpy()
                task.barrier()  # The first rank to shut down would cut off another's last sum.
            finally:
                hvd.shutdown()


@contextmanager
def explained_failures() -> Iterator[None]:
    """On the driver: turn a failed barrier stage into one message."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "toPandas attempted Arrow")  # It repeats the whole exception.
            yield
    except Exception as error:
        if refusal := re.search(r"errors\.UserError: (.+)", str(error)):
            raise UserError(refusal[1]) from error
        causes = re.findall(r"^\S*(?:Error|Exception): .+|Python worker exited unexpectedly", str(error), re.MULTILINE)
        cause = f" ({causes[-1][:200]})" if causes else ""
        raise UserError(
            f"A training worker failed or was lost, so all were stopped{cause}. "
            "Check the executors' logs and memory, and run again."
        ) from error


@contextmanager
def _rendezvous(address: str, size: int) -> Iterator[int]:
    """Serve the store through which ranks find each other. Horovod's own launcher listens on every interface."""
    from horovod.runner.common.util.hosts import HostInfo, get_host_assignments
    from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer

    with RendezvousHTTPServer((address, 0), RendezvousHandler, verbose=0) as server:
        server.init(get_host_assignments([HostInfo(f"rank{rank}", 1) for rank in range(size)], size))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
