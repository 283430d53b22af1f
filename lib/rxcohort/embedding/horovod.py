"""Joins the tasks of a Spark barrier stage into a Horovod ring."""

import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Self

import numpy as np
from pyspark import BarrierTaskContext, TaskContext
from pyspark.sql import SparkSession

from rxcohort.errors import UserError
from rxcohort.session import is_connect, is_local, user_errors_from_workers

#: How long a rank waits for another that has stopped answering.
PATIENCE_SECONDS = 300
#: How long the driver waits for executors that are starting, or being replaced.
JOINING_SECONDS = 120
_AT_ONCE = "at once: add executors, or lower it."
_ONE_WORKER = "or set embedding.workers to 1."


class Ring(NamedTuple):
    size: int
    on_one_machine: bool

    @classmethod
    def on(cls, spark: SparkSession, workers: int) -> Self:
        """Refuse at once what Spark would refuse obscurely, or only after ten minutes."""
        if is_connect(spark):
            raise UserError(f"Several workers cannot train over Spark Connect: use a classic session, {_ONE_WORKER}")
        context, local = spark.sparkContext, is_local(spark)
        conf = context.getConf()
        if not local and conf.get("spark.dynamicAllocation.enabled", "false").lower() == "true":
            raise UserError(
                f"Several workers need fixed executors: turn spark.dynamicAllocation.enabled off, {_ONE_WORKER}"
            )
        # Unless it is set, the default parallelism counts the executors' cores. Otherwise the check is left to Spark.
        if conf.get("spark.default.parallelism") is None:
            deadline = time.monotonic() + (0 if local else JOINING_SECONDS)
            while (slots := context.defaultParallelism // int(conf.get("spark.task.cpus", "1"))) < workers:
                if time.monotonic() >= deadline:
                    raise UserError(f"embedding.workers is {workers}, but Spark can run only {slots} {_AT_ONCE}")
                time.sleep(1)
        return cls(workers, local)

    @contextmanager
    def joined(self) -> Iterator[tuple[int, Callable[[np.ndarray], np.ndarray]]]:
        """Inside a barrier task: its rank, and a function that adds an array over all ranks."""
        try:
            import horovod.tensorflow as hvd
        except ImportError:
            raise UserError(
                "Horovod is not built for the executors' Python, and neither EMR nor Databricks after 15.4 ML has it: "
                f"run scripts/build-horovod there, {_ONE_WORKER}"
            ) from None
        import psutil

        task = BarrierTaskContext.get()
        rank = task.partitionId()
        pin_gpu(task)
        host = task.getTaskInfos()[rank].address.rpartition(":")[0]
        address = "127.0.0.1" if self.on_one_machine else socket.gethostbyname(host)
        owners = {entry.address: name for name, entries in psutil.net_if_addrs().items() for entry in entries}
        with _rendezvous(address, self.size) as own_port:
            leader, port = task.allGather(f"{address} {own_port}")[0].split()
            # Each rank passes for a machine of its own, since Spark has shared out the GPUs.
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


def pin_gpu(task: TaskContext) -> None:
    """Let TensorFlow see only the GPU that Spark gave this task, if any. Otherwise all ranks would fill the first."""
    import tensorflow as tf

    gpus, given = tf.config.list_physical_devices("GPU"), task.resources().get("gpu")
    # A platform may have hidden the other GPUs already.
    own = [gpus[int(given.addresses[0]) % len(gpus)]] if gpus and given else []
    with suppress(RuntimeError):  # A Python worker that has used TensorFlow before keeps the devices that it had.
        tf.config.set_visible_devices(own, "GPU")


@contextmanager
def explained_worker_failures() -> Iterator[None]:
    """On the driver: turn a failed barrier stage into one message."""
    try:
        with user_errors_from_workers():
            yield
    except UserError:
        raise
    except Exception as error:
        if "requires more slots" in str(error):
            raise UserError(f"embedding.workers is more than Spark can run {_AT_ONCE}") from error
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
