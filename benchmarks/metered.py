"""Runs a command, and measures each step that it logs: time, Spark's work, and the memory of its processes."""

import json
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

WHOLE = "whole command"
SUMS = ["jobs", "tasks", "shuffle_mb", "to_driver_mb"]
PEAKS = ["driver_mb", "jvm_mb", "worker_mb"]
_SECONDS_A_SAMPLE = 0.25
_MB = 10**6


def event_log_properties(folder: Path) -> dict[str, str]:
    """The command's Spark session must be started with these."""
    names = {"enabled": "true", "dir": folder.as_uri(), "compress": "false", "rolling.enabled": "false"}
    return {f"spark.eventLog.{name}": value for name, value in names.items()}


def meter(command: Sequence[str | Path], event_logs: Path, env: Mapping[str, str] | None = None) -> pd.DataFrame:
    """One row for each `step`, and one for the `WHOLE`, with its `seconds`, `SUMS` and `PEAKS`."""
    shutil.rmtree(event_logs, ignore_errors=True)
    event_logs.mkdir()
    spans, starts, samples, began = {}, {}, [], time.time()
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env) as process:
        sampler = threading.Thread(target=lambda: samples.extend(_sample_memory(process)))
        sampler.start()
        for line in process.stdout:
            print(line, end="", file=sys.stderr)
            if found := re.fullmatch(r"(.+) \.\.\.\n", line):
                starts[found[1]] = time.time()
            elif found := re.match(r"(.+): done in ", line):
                spans[found[1]] = starts[found[1]], time.time()
    spans[WHOLE] = began, time.time()
    sampler.join()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)

    records = pd.DataFrame([*samples, *_spark_work(event_logs)], columns=["time", *SUMS, *PEAKS]).fillna(0)
    rows = []
    for step, (start, end) in spans.items():
        within = records[records["time"].between(start, end)]
        rows.append({"step": step, "seconds": end - start, **within[SUMS].sum(), **within[PEAKS].max()})
    return pd.DataFrame(rows).fillna(0).round(1)


def _sample_memory(root: psutil.Process) -> Iterator[dict[str, float]]:
    """Resident sizes. A local JVM is both Spark's driver and its executors; workers are forks of Spark's daemon."""
    while root.is_running():
        with suppress(psutil.Error):
            yield from filter(None, map(_resident, [root, *root.children(recursive=True)]))
        time.sleep(_SECONDS_A_SAMPLE)


def _resident(process: psutil.Process) -> dict[str, float] | None:
    with suppress(psutil.Error, OSError):  # It has just ended.
        # Told by the present program: spark-submit becomes a JVM, and a JVM that starts a process is briefly two.
        is_jvm = Path(f"/proc/{process.pid}/exe").readlink().name == "java"
        kind = "jvm_mb" if is_jvm else "worker_mb" if "pyspark.daemon" in process.cmdline() else "driver_mb"
        return {"time": time.time(), kind: process.memory_info().rss / _MB}
    return None


def _spark_work(event_logs: Path) -> Iterator[dict[str, float]]:
    for log in event_logs.glob("[!.]*"):
        for line in log.read_text().splitlines():
            if line.startswith('{"Event":"SparkListenerJobStart"'):
                yield {"time": json.loads(line)["Submission Time"] / 1000, "jobs": 1}
            elif line.startswith('{"Event":"SparkListenerTaskEnd"') and "Task Metrics" in (event := json.loads(line)):
                yield {
                    "time": event["Task Info"]["Launch Time"] / 1000,
                    "tasks": 1,
                    "shuffle_mb": event["Task Metrics"]["Shuffle Write Metrics"]["Shuffle Bytes Written"] / _MB,
                    "to_driver_mb": event["Task Metrics"]["Result Size"] / _MB,
                }
