"""Finds the Spark session of a cluster or notebook, or starts one that can write Delta."""

import atexit
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from rxcohort.errors import SparkUnavailable, UserError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

#: For minutes of work on small data, in which the JVM's optimising compiler costs more than it saves.
SHORT_JOB = {"spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m"}

_JVM_OPTIONS = [
    "+UseParallelGC",
    "+ExitOnOutOfMemoryError",  # A JVM that lives on after losing a thread to a lack of memory may never answer.
    "MetaspaceSize=256m",  # Or loading Spark's classes sets off one full collection after another.
    # By default, compiling Spark's planner is half of a small run. A loop over data passes these counts at once.
    "Tier3InvocationThreshold=1000",
    "Tier3MinInvocationThreshold=500",
    "Tier3CompileThreshold=8000",
    "Tier4InvocationThreshold=100000",
    "Tier4MinInvocationThreshold=12000",
    "Tier4CompileThreshold=300000",
    "Tier4BackEdgeThreshold=400000",
]
_LONGEST_SOCKET_FOLDER = 60  # A socket's path has at most 103 bytes, and Spark adds 43.
_MAY_NAME_A_CLUSTER = {"MASTER", "PYSPARK_SUBMIT_ARGS", "SPARK_CONF_DIR", "SPARK_HOME"}
_DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
_DELTA_CATALOG = {"spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog"}
# Serverless compute refuses these. There Arrow is always on, and without the second a read fails outright.
_WHERE_ALLOWED = {
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # pandas writes dates as nanoseconds.
    "spark.sql.files.ignoreMissingFiles": "false",  # A vacuumed change feed would pass for a short one.
    "spark.sql.parquet.compression.codec": "zstd",  # Timelines take a third less space than with Snappy.
    "parquet.compression.codec.zstd.level": "1",
}
_DURING_A_RUN = {"spark.sql.session.timeZone": "UTC", **_WHERE_ALLOWED}
# Python, Java and Rust all quote the system's words, in errors of any type.
_FULL_DISK = re.compile("No space left on device|Disk quota exceeded")
_OUT_OF_MEMORY = "Spark ran out of memory. Raise spark.driver.memory under `spark`, or on a cluster the executors' too."
#: What an error's text says of memory, and what to tell the user. Databricks names its cap MEMORY_LIMIT.
_SHORTAGES = {
    "OutOfMemoryError": _OUT_OF_MEMORY,
    "spark.driver.maxResultSize": "Spark would not hand the driver so much. Raise spark.driver.maxResultSize.",
    r"\.MEMORY_LIMIT": "A task needed more memory than this compute allows user code. Run on a dedicated cluster.",
    "MemoryError": "Python ran out of memory. Give it more, and run again.",
}
#: What the JVM's exit status means. 3 is from ExitOnOutOfMemoryError, and 52 is Spark's own.
_JVM_ENDINGS = {
    3: _OUT_OF_MEMORY,
    52: _OUT_OF_MEMORY,
    -9: "Spark's JVM was killed, most likely because the machine ran out of memory. Free some, and run again.",
}

#: The JVMs that this process has launched.
_launched: list[subprocess.Popen] = []


class LazySession:
    """Gives a Spark session when it is called: the given one, else the running one, else a new one."""

    def __init__(self, spark: "SparkSession | None" = None, properties: Mapping[str, str] | None = None) -> None:
        """`properties` apply only to a session that this object starts."""
        self._given, self._properties = spark, properties or {}
        self._started: SparkSession | None = None
        self._waiting: list[Callable[[SparkSession], object]] = []

    @classmethod
    def of(cls, spark: "SparkSession | LazySession") -> "LazySession":
        return spark if isinstance(spark, LazySession) else cls(spark)

    def __call__(self) -> "SparkSession":
        try:
            if not (spark := self._given or running_session()):
                spark = self._started = start_session(self._properties)
            while self._waiting:
                self._waiting[0](spark)
                del self._waiting[0]
        except UserError as error:
            raise SparkUnavailable(str(error)) from None
        return spark

    @property
    def is_deferred(self) -> bool:
        """Whether there is no session yet, and a new one would be a local one. Only Spark can describe any other."""
        is_remote = os.environ.get("SPARK_REMOTE") or "spark.remote" in self._properties
        may_be_a_cluster = is_remote or os.environ.keys() & {*_MAY_NAME_A_CLUSTER, "PYSPARK_GATEWAY_PORT"}
        is_local_master = _is_local_master(self._properties.get("spark.master", "local"))
        return is_local_master and not (may_be_a_cluster or self._given or running_session())

    @property
    def is_local(self) -> bool:
        return self.is_deferred or is_local(self())

    @property
    def version(self) -> str:
        import pyspark

        return pyspark.__version__ if self.is_deferred else self().version

    @contextmanager
    def before_use(self, action: Callable[["SparkSession"], object]) -> Iterator[None]:
        """Apply `action` to the session now or, if the session is deferred, when the block first calls for it."""
        if self.is_deferred:
            self._waiting.append(action)
        else:
            action(self())
        try:
            yield
        finally:
            self._waiting = [other for other in self._waiting if other is not action]

    @contextmanager
    def run_properties(self) -> Iterator[None]:
        """Set the properties that a run depends on, for the block, without starting Spark."""
        with ExitStack() as undo, self.before_use(lambda spark: undo.enter_context(run_properties(spark))):
            yield

    def close(self) -> None:
        """Stop the session if this object started it."""
        if self._started and _jvm_ending() is None:
            self._started.stop()


@contextmanager
def spark_session(properties: Mapping[str, str]) -> Iterator["SparkSession"]:
    """The running session, else a new one with `properties`, which is stopped afterwards."""
    with closing(LazySession(properties=properties)) as spark:
        yield spark()


@contextmanager
def explained_crashes() -> Iterator[None]:
    """Turn what follows from a full disk, a lack of memory or the JVM's death into a UserError that names the cause."""
    try:
        yield
    except Exception as error:
        raise_if_interrupted(error)
        if isinstance(error, UserError):
            raise
        # A JVM closes its sockets a moment before its status can be read.
        is_cut_off = any(isinstance(e, ConnectionError | EOFError) or _is_py4j_silence(e) for e in _chain(error))
        if cause := _jvm_ending(2 if is_cut_off else 0) or _shortage(error):
            raise UserError(cause) from None
        raise


@contextmanager
def user_errors_from_workers() -> Iterator[None]:
    """Raise a UserError that a worker raised as itself, and not as a line deep in Spark's exception."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "toPandas attempted Arrow")  # It repeats the exception, at length.
            yield
    except Exception as error:
        if ours := re.search(r"rxcohort\.errors\.UserError: (.+)", str(error)):
            raise UserError(ours[1]) from None
        raise


def raise_if_interrupted(error: Exception) -> None:
    """Raise the Ctrl-C that led to `error`, if one did. PySpark hides it behind the failure of the cancelled job."""
    if any(isinstance(earlier, KeyboardInterrupt) for earlier in _chain(error)):
        raise KeyboardInterrupt from None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__context__


def _is_py4j_silence(error: BaseException) -> bool:
    return type(error).__name__ in ("Py4JError", "Py4JNetworkError")


def _jvm_ending(patience: float = 0) -> str | None:
    """Why a JVM that rxcohort launched has ended, waiting `patience` seconds for it; None while it lives."""
    for jvm in _launched:
        with suppress(subprocess.TimeoutExpired):
            status = jvm.wait(patience)
            return _JVM_ENDINGS.get(
                status, f"Spark's JVM ended with status {status}. Add `spark.log.level: WARN` under `spark` to see why."
            )
    return None


def _shortage(error: BaseException) -> str | None:
    text = " ".join(f"{type(each).__name__}: {each}" for each in _chain(error))
    if full := _FULL_DISK.search(text):
        return f"{full[0]}. Free some space for the output and in the temporary folder, and run again."
    return next((cause for sign, cause in _SHORTAGES.items() if re.search(sign, text)), None)


def running_session() -> "SparkSession | None":
    if importlib.util.find_spec("pyspark") is None:
        raise UserError("PySpark is not installed. Off a cluster, install rxcohort with its extra: rxcohort[local].")
    from pyspark.sql import SparkSession

    try:
        return SparkSession.active()
    except Exception:  # PySpark's versions disagree on the type.
        return None


def is_connect(spark: "SparkSession") -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def is_local(spark: "SparkSession") -> bool:
    """Whether all of Spark runs on this machine, and so sees this process's files."""
    return not is_connect(spark) and _is_local_master(spark.conf.get("spark.master"))


def tasks_may_be_capped(spark: "SparkSession") -> bool:
    """Whether Python's memory in a task may have a cap. Serverless compute has one, and is reached only by Connect."""
    return is_connect(spark) or spark.conf.get("spark.executor.pyspark.memory", None) is not None


def start_session(properties: Mapping[str, str]) -> "SparkSession":
    from pyspark import SparkConf, SparkContext
    from pyspark.errors import PySparkException
    from pyspark.java_gateway import launch_gateway
    from pyspark.sql import SparkSession

    if ending := _jvm_ending():
        raise UserError(f"{ending} Restart Python first: it cannot start a second JVM.")
    if remote := os.environ.get("SPARK_REMOTE") or properties.get("spark.remote"):
        return SparkSession.builder.remote(remote).getOrCreate()
    if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has started the JVM, and its options win.
        gateway = launch_gateway()
    else:
        _require_java()
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        launch = SparkConf(loadDefaults=False).setAll([*{**_local_jvm(), **properties}.items()])
        if "spark.master" not in properties and not os.environ.keys() & _MAY_NAME_A_CLUSTER:
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        # Spark's log buries our messages, and can quote rows.
        quiet = {} if "spark.log.level" in properties else {"stderr": subprocess.DEVNULL}
        try:
            gateway = launch_gateway(launch, quiet)
        except PySparkException:
            raise UserError(
                "Spark did not start. Check the properties under `spark`; add `spark.log.level: WARN` to see why."
            ) from None
        _launched.append(gateway.proc)
    # PySpark has no public way to adopt a JVM before its context. Only one that we launch can have its log hidden
    # and its exit status read, and Delta must be loaded before the context starts.
    SparkContext._ensure_initialized(gateway=gateway)
    conf = SparkConf()
    local = _is_local_master(conf.get("spark.master", "local"))
    defaults = {"spark.app.name": "rxcohort", **_DELTA_CATALOG, **_DURING_A_RUN, **(_local_tuning() if local else {})}
    for name, value in {**defaults, **properties}.items():
        conf.setIfMissing(name, value)
    if _DELTA_EXTENSION not in (extensions := conf.get("spark.sql.extensions", "")):
        conf.set("spark.sql.extensions", f"{extensions},{_DELTA_EXTENSION}".lstrip(","))

    from rxcohort.delta_jars import provide_delta

    provide_delta(gateway.jvm, conf, ship=not local)
    spark = SparkSession.builder.config(conf=conf).getOrCreate()
    if threading.current_thread() is threading.main_thread():
        _cancel_on_interrupt(spark)
    return spark


def _cancel_on_interrupt(spark: "SparkSession") -> None:
    """PySpark's own handler cancels over the connection that is busy, and so fails with an error of another kind."""

    def cancel() -> None:
        with suppress(Exception):  # The session may have stopped.
            spark.sparkContext.cancelAllJobs()

    def interrupt(*_: object) -> NoReturn:
        threading.Thread(target=cancel, daemon=True).start()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)


@contextmanager
def run_properties(spark: "SparkSession", properties: Mapping[str, str] = _DURING_A_RUN) -> Iterator[None]:
    """Set what a run depends on, and give a session that is not ours its own values back afterwards."""
    from pyspark.errors import PySparkException

    with ExitStack() as undo:
        for name, value in properties.items():
            try:
                if (before := spark.conf.get(name, None)) == value:
                    continue
                spark.conf.set(name, value)
            except PySparkException:
                if name in _WHERE_ALLOWED:
                    continue
                raise
            if before is None:
                undo.callback(spark.conf.unset, name)
            else:
                undo.callback(spark.conf.set, name, before)
        yield


def _is_local_master(master: str | None) -> bool:
    return re.fullmatch(r"local(\[.*)?", master or "") is not None


def _require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=str(Path(home) / "bin") if home else None)
    if java is None:
        where = f"under JAVA_HOME ({home})" if home else "on the PATH"
        raise UserError(f"Java was not found {where}. Spark needs Java 17 or later: install it, or set JAVA_HOME.")
    version = re.search(r'version "(\d+)', subprocess.run([java, "-version"], capture_output=True, text=True).stderr)
    if version is None or int(version[1]) < 17:
        raise UserError(f"{java} is not Java 17 or later, which Spark needs: install it, or set JAVA_HOME.")


def _local_jvm() -> dict[str, str]:
    memory_gb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 30
    return {
        "spark.driver.memory": f"{max(2, memory_gb // 4)}g",
        "spark.driver.defaultJavaOptions": " ".join(f"-XX:{option}" for option in _JVM_OPTIONS),
    }


def _local_tuning() -> dict[str, str]:
    """Spark's defaults suit a cluster; on one machine they are fixed costs."""
    return {
        "spark.master": "local[*]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.python.sql.dataFrameDebugging.enabled": "false",  # It adds calls to the JVM to each use of a Column.
        "spark.sql.shuffle.partitions": str(4 * (os.cpu_count() or 1)),
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.databricks.delta.stats.collect": "false",
        # Every Delta read and write generates the same few dozen classes; these two let Spark compile each once.
        "spark.sql.codegen.cache.maxEntries": "2000",
        "spark.sql.artifact.isolation.enabled": "false",
        **_unix_sockets(),
    }


def _unix_sockets() -> dict[str, str]:
    """Loopback TCP can stall for good when the JVM and a worker both fill their buffers. Spark 4.1 can do without."""
    folder = tempfile.mkdtemp()  # The sockets ask for no password, so only their owner may reach them.
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if len(os.fsencode(folder)) > _LONGEST_SOCKET_FOLDER:
        return {}
    return {"spark.python.unix.domain.socket.enabled": "true", "spark.python.unix.domain.socket.dir": folder}
