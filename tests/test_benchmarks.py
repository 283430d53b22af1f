"""The tools that measure, and the page that they write."""

import sys
from pathlib import Path

from benchmarks import results
from benchmarks.metered import WHOLE, meter
from benchmarks.page import page

#: Logs two steps as a run does. The second takes 200 MB, and has a Spark job.
COMMAND = """
import json, sys, time
print("small ...", flush=True); time.sleep(0.4); print("small: done in 0.4 s", flush=True)
print("large ...", flush=True); time.sleep(0.2)
now, held = time.time() * 1000, b"x" * 200_000_000
metrics = {"Result Size": 10**6, "Shuffle Write Metrics": {"Shuffle Bytes Written": 5 * 10**6}}
events = [{"Event": "SparkListenerJobStart", "Submission Time": now}]
events += [{"Event": "SparkListenerTaskEnd", "Task Info": {"Launch Time": now}, "Task Metrics": metrics}] * 2
with open(sys.argv[1], "w") as log:
    log.writelines(json.dumps(event, separators=",:") + "\\n" for event in events)
time.sleep(0.7); print("large: done in 0.9 s", flush=True)
"""


def test_work_and_memory_go_to_the_step_that_was_running(tmp_path):
    steps = meter([sys.executable, "-c", COMMAND, tmp_path / "logs/app"], tmp_path / "logs").set_index("step")
    work = steps.loc[["small", "large", WHOLE], ["jobs", "tasks", "shuffle_mb", "to_driver_mb"]]
    assert work.to_numpy().tolist() == [[0, 0, 0, 0], [1, 2, 10, 2], [1, 2, 10, 2]]
    assert steps["driver_mb"]["large"] > 200


def test_a_measurement_replaces_only_its_own_earlier_one(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "FOLDER", tmp_path)
    results.store_times("part", "task", 1, {"a": 2, "b": 3})
    results.store_times("part", "task", 4, {"a": 5})
    assert results.load("peers")[["peer", "ours", "theirs"]].to_numpy().tolist() == [["b", 1, 3], ["a", 4, 5]]


def test_the_page_is_that_of_the_stored_results():
    written = (Path(__file__).parents[1] / "docs/performance.md").read_text()
    assert written == page(), "run: python -m benchmarks --page-only"
