"""Servers on loopback, the two lines of Spark, and the comparison of a run with the local one."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml
from uv import find_uv_bin

import rxcohort
from rxcohort.session import SHORT_JOB

ROOT = Path(__file__).parents[2]
#: An environment with Spark 3.5 and the oldest libraries that pyproject.toml allows.
OLDEST = Path(sys.prefix) / "oldest"
QUICK_JVM = SHORT_JOB["spark.driver.extraJavaOptions"]
#: Spark's defaults suit big data; here they would be most of the time.
SMALL_DATA = {
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.driver.extraJavaOptions": f"{QUICK_JVM} -XX:+UseSerialGC",
    "spark.executor.extraJavaOptions": f"{QUICK_JVM} -XX:+UseSerialGC",
    "spark.sql.shuffle.partitions": "3",
    "spark.sql.codegen.cache.maxEntries": "2000",
    "spark.locality.wait": "0",
    "spark.databricks.delta.snapshotPartitions": "1",
}
#: What does not depend on the embeddings, which differ with the number of ranks.
EXACT = {
    "quality": ["source", "check"],
    "codes": ["code_id"],
    "skipgrams": ["task", "fold", "code_id"],
    "cohort": ["person_id"],
    "estimates": ["method", "follow_up", "outcome"],
}


def spark_lines(in_ci=None):
    """Each kind of run takes minutes on each line of Spark."""
    lines = [pytest.param(line, marks=[pytest.mark.cluster_path] * (line == in_ci)) for line in ("3.5", "4.1")]
    return [pytest.mark.slow, pytest.mark.parametrize("line", lines, scope="module")]


def require(is_there, what):
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def environment(line, wheel, site):
    """For processes on one line of Spark, with `wheel` installed into `site`. It names no JVM and no real AWS."""
    python = OLDEST / "bin" / "python" if line == "3.5" else Path(sys.executable)
    require(python.exists(), "Spark 3.5, which `make test-all` installs")
    output([find_uv_bin(), "pip", "install", "--no-deps", "--no-cache", "--python", python, "--target", site, wheel])
    if line == "4.1":
        _copy_compiled_kernels(site / "rxcohort")
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SPARK_", "PYSPARK_", "AWS_"))}
    env |= {
        "PATH": f"{python.parent}{os.pathsep}{env['PATH']}",
        "PYTHONPATH": str(site),
        "PYSPARK_PYTHON": str(python),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_DAEMON_JAVA_OPTS": QUICK_JVM,
    }
    assert output(["python", "-c", "import rxcohort; print(*rxcohort.__path__)"], env) == str(site / "rxcohort")
    return env


def output(command, env=None):
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stdout.strip()


def options(properties):
    return [f"--conf={name}={value}" for name, value in properties.items()]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def started(command, env, log, port=None):
    """A process that works in the folder of its `log`, and ends with the block, as do all that it starts."""
    log.parent.mkdir(exist_ok=True)
    with log.open("w") as file:
        process = psutil.Popen([*map(str, command)], env=env, cwd=log.parent, stdout=file, stderr=file)
    try:
        if port:
            wait_for(lambda: _is_open(port), process, log)
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.send_signal(signal.SIGKILL)
        process.wait()


def wait_for(condition, process, log, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-5000:]
        time.sleep(0.2)
    return found


def finish(process, log):
    assert process.wait(900) == 0, log.read_text()[-8000:]


def quick_settings(simulated):
    """The local run's settings, with every stage, and less patience in those whose results are not compared."""
    settings = yaml.safe_load((simulated / "conf.yaml").read_text())
    settings["embedding"]["max_epochs"] = 10
    settings["evaluation"] = {"indications": str(simulated / "indications.csv")}
    settings["subgroups"]["reasons"]["resample_size"] = 200
    settings["screen"] = {"drugs": ["bupropion"], "min_starts": 100}
    return settings


def assert_same_results(read, read_local, tables=EXACT):
    """Both functions give a table by name, as pandas."""
    for name in tables:
        found, expected = (_comparable(name, reader(name)) for reader in (read, read_local))
        assert len(expected), name
        pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-9, atol=0, obj=name)


def assert_whole(runs, report):
    assert set(runs["status"]) == {"published"}
    assert {"ingest", "train", "evaluate", "comparators", "study", "subgroups", "screen", "report"} <= set(
        runs["stage"]
    )
    page = (report / "report.html").read_text()
    assert "bupropion" in page and "<svg" in page


def _copy_compiled_kernels(installed):
    """Saves a minute. Numba accepts its cache beside a source file of the same size and time."""
    package = Path(rxcohort.__file__).parent
    for source in package.rglob("*.py"):
        copy = installed / source.relative_to(package)
        shutil.copystat(source, copy)
        for kernel in source.parent.glob(f"__pycache__/{source.stem}.*.nb[ci]"):
            (copy.parent / "__pycache__").mkdir(exist_ok=True)
            shutil.copy(kernel, copy.parent / "__pycache__")


def _comparable(name, rows):
    if name == "estimates":
        rows = rows.query("method == 'crude'")
    if name == "quality":  # A source is named after its file or table.
        rows = rows.assign(source=rows["source"].str.extract("(persons|coverage|events)", expand=False))
    if name == "skipgrams":
        rows = rows.assign(**{column: rows[column].map(tuple) for column in ("labels", "counts")})
    return rows.sort_values(EXACT[name], ignore_index=True)


def _is_open(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
