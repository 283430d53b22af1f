"""Keeps the latest measurements, from which docs/performance.md is written."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import psutil

FOLDER = Path(__file__).with_name("results")


def load(name: str) -> pd.DataFrame:
    return pd.read_csv(FOLDER / f"{name}.csv")


def store(name: str, rows: pd.DataFrame, key: Sequence[str]) -> None:
    """Put `rows` in the place of the stored ones with the same `key`."""
    path, rows = FOLDER / f"{name}.csv", rows.assign(hardware=hardware())
    if path.exists():
        earlier = load(name)
        is_replaced = pd.MultiIndex.from_frame(earlier[list(key)]).isin(pd.MultiIndex.from_frame(rows[list(key)]))
        rows = pd.concat([earlier[~is_replaced], rows])
    rows.to_csv(path, index=False)


def store_times(part: str, task: str, ours: float, peers: dict[str, float]) -> None:
    """The seconds that rxcohort and some peers took for one task, side by side. `part` is its name in the suite."""
    rows = [{"part": part, "task": task, "peer": peer, "ours": ours, "theirs": took} for peer, took in peers.items()]
    store("peers", pd.DataFrame(rows).round(3), ["part", "task", "peer"])


def hardware() -> str:
    """Of a Linux machine."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(": ")[1] for line in lines if line.startswith("model name")), "an unnamed processor")
    return f"{psutil.cpu_count()} cores of {model}, {psutil.virtual_memory().total / 2**30:.0f} GB"
