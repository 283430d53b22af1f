"""Runs the command line in a process group of its own, and kills it at a chosen point."""

import os
import random
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

import pytest

import rxcohort
from rxcohort.stages.plan import plan
from tests.faults.support import manifest


class Point(NamedTuple):
    """So many seconds after a step begins or is done; at the latest, when the next one begins."""

    step: str
    is_done: bool
    seconds: float


def random_points(steps, count, seed):
    """In different steps, and in their order. Half fall in the moments in which a step is published."""
    chance = random.Random(seed)
    chosen = sorted(chance.sample(steps, count), key=steps.index)
    return [Point(step, bool(n % 2), chance.uniform(0, 0.03 if n % 2 else 4)) for n, step in enumerate(chosen)]


def titles(conf, warehouse):
    """What the log calls the steps that have published something, in their order."""
    done = set(manifest(warehouse).reset_index()[["step", "scope"]].itertuples(index=False, name=None))
    steps = [step for step in plan(rxcohort.open(conf).settings) if step.key in done]
    return [f"{step.scope}: {step.name}" if step.scope else step.name for step in steps]


@contextmanager
def running(command, conf, variables):
    """Yields the process and its log, and sends SIGKILL to its whole group afterwards."""
    log = conf.with_name("log")
    with log.open("w") as file:
        arguments = [sys.executable, "-m", "rxcohort", command, str(conf)]
        process = subprocess.Popen(arguments, env=os.environ | variables, stdout=file, stderr=file, process_group=0)
    try:
        yield process, log
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def finish(command, conf, variables):
    """Returns the titles of the steps that it did."""
    with running(command, conf, variables) as (process, log):
        assert process.wait(900) == 0, log.read_text()[-5000:]
    return re.findall(r"^(.+): done in ", log.read_text(), re.MULTILINE)


def kill(spark, command, conf, variables, point, steps):
    """Just before the kill, with the run frozen at `point`, a second one must be refused."""
    later = "|".join(map(re.escape, steps[steps.index(point.step) + 1 :])) or "$^"
    passed = re.compile(rf"^({later}) \.\.\.$", re.MULTILINE)
    reached = f"{point.step}: done in" if point.is_done else f"{point.step} ..."
    with running(command, conf, variables) as (process, log):
        deadline = float("inf")
        while time.monotonic() < deadline and not passed.search(text := log.read_text()):
            assert process.poll() is None, f"The run ended before {point}:\n{text[-5000:]}"
            if reached in text:
                deadline = min(deadline, time.monotonic() + point.seconds)
            time.sleep(0.002)
        os.killpg(process.pid, signal.SIGSTOP)
        if point.step != steps[-1]:  # After the last, the run may have let go of the warehouse.
            with pytest.raises(rxcohort.UserError, match="Another run is writing"):
                rxcohort.open(conf, spark).run("ingest")
    assert process.returncode == -signal.SIGKILL


def half_published(conf, before, after):
    """The stages of which one manifest has replaced some of another's tables, but not all."""
    stages = {step.key: step.stage for step in plan(rxcohort.open(conf).settings)}
    # By fingerprint, since a refresh keeps some generations, such as the vocabulary's.
    rows = after.assign(is_new=after["fingerprint"] != before["fingerprint"].reindex(after.index)).reset_index()
    rows["stage"] = [stages[key] for key in zip(rows["step"], rows["scope"], strict=True)]
    kinds = rows.groupby(["stage", "scope"])["is_new"].nunique()
    return kinds.index[kinds > 1].tolist()
