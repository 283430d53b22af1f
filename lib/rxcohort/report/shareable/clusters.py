"""The clusters of one search for subgroups."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from rxcohort.report.privacy import blur, is_small, pool

#: Shares are blurred by up to 10 people, so those of a smaller cluster would mislead.
LEAST_PROFILED = 41


def sizes(subgroups: pd.DataFrame, is_total_shown: bool) -> pd.DataFrame:
    """One row a cluster, but a small one is joined to the next smallest, and neither is then described."""
    rows = subgroups.sort_values(["people", "cluster"], ascending=[True, False])
    groups = rows.groupby(pool(rows[["people"]].to_numpy()))
    table = groups.agg(
        cluster=("cluster", lambda numbers: " + ".join(map(str, sorted(numbers)))),
        label=("label", "first"),
        people=("people", "sum"),
        stability=("stability", "first"),
    )
    is_joined = (groups.size() > 1) | is_small(table["people"])
    table["label"] = table["label"].mask(is_joined, "too small to describe apart")
    table["stability"] = table["stability"].round(2).mask(is_joined)
    table["people"] = table["people"].astype("Int64").mask(is_small(table["people"]) | (not is_total_shown))
    return table.assign(is_joined=is_joined)[::-1].reset_index(drop=True)


def composition(rows: pd.DataFrame, binary: Collection[str]) -> pd.DataFrame:
    """The rows of `cluster_composition` with enough people. A share is that of blurred counts."""
    rows = rows[rows["people"] >= LEAST_PROFILED]
    is_share, mean = rows["feature"].isin(binary), rows["mean"]
    # Blurring the rarer answer keeps a share of everybody at exactly 1.
    rarer = blur(np.minimum(mean, 1 - mean).clip(0) * rows["people"]) / blur(rows["people"])
    share = np.where(mean > 0.5, 1 - rarer, rarer).round(4)
    measure = _three_digits(mean).mask(is_small(mean * rows["people"]))  # It may be a number of visits or fills.
    return rows[["k", "cluster", "feature"]].assign(is_share=is_share, mean=measure.mask(is_share, share))


def checks(rows: pd.DataFrame, described: Collection[str]) -> pd.DataFrame:
    """The rows of `cluster_checks` of the `described` clusters, with no counts."""
    rows = rows[rows["cluster"].astype(str).isin(described)]
    people, is_rate = rows["people"], rows["kind"] == "rate"
    may_be_share = ~is_rate & rows["estimate"].between(0, 1)
    having = rows["events"].astype(float).where(is_rate, (rows["estimate"] * people).where(may_be_share, 0))
    # The interval of a share tells how many people it is of.
    tells = is_small([people, having, people - having, rows["left_out"].where(may_be_share, 0)]).any(axis=0)
    values = {name: _three_digits(rows[name]).mask(tells) for name in ("estimate", "ci_low", "ci_high")}
    return rows[["check", "cluster", "kind"]].assign(**values)


def _three_digits(values: pd.Series) -> pd.Series:
    return values.astype(float).map(lambda value: float(f"{value:.3g}") if abs(value) < 100 else np.round(value))
