"""Keeps a study's estimates from each look at the data. Needs no JVM."""

from datetime import date

import pandas as pd

_COUNTS = [f"{arm}_{count}" for arm in ("target", "comparator") for count in ("people", "events", "days")]


def with_look(earlier: pd.DataFrame, estimates: pd.DataFrame, data_through: date, source_version: str) -> pd.DataFrame:
    """The `earlier` looks with these estimates as a new one, or in the place of the last if it saw the same."""
    look = max(earlier["look"], default=1)
    last = earlier[earlier["look"] == look]
    if len(last) and not (last["source_version"] == source_version).all() and _seen(last) != _seen(estimates):
        look += 1
    present = estimates.assign(look=look, data_through=data_through, source_version=source_version)
    parts = [part for part in (earlier[earlier["look"] < look], present) if len(part)]
    return pd.concat([part.astype(object) for part in parts], ignore_index=True).infer_objects() if parts else present


def _seen(estimates: pd.DataFrame) -> set[tuple]:
    ratios = estimates["hazard_ratio"].astype(float).round(9).fillna(0)
    rows = estimates[["method", "follow_up", "outcome", *_COUNTS]].assign(hazard_ratio=ratios)
    return set(rows.itertuples(index=False, name=None))
