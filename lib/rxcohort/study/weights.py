"""The tables that are read off `member_weights`. Everywhere, `methods` names the entries of its lists, in order."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.cohorts.batches import list_matrix, values
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.study.adjustments import METHODS
from rxcohort.tables.study import PAIRS, SCORES, without_study


def scores_of(members: Rows, methods: Sequence[str]) -> Rows:
    """The rows of `scores`, which has columns for each method where `member_weights` has lists."""

    def widen(batch: pa.RecordBatch) -> Columns:
        columns = {name: pa.nulls(len(batch)) for name in SCORES.names}
        columns |= zip(batch.schema.names, batch.columns, strict=True)
        for method, sets, weights in zip(methods, *(list_matrix(batch[n]).T for n in ("sets", "weights")), strict=True):
            columns |= {f"{method}_set": sets, f"{method}_weight": weights}
        return columns

    return members.map(widen, without_study(SCORES))


def matched_pairs(members: pa.RecordBatch, methods: Sequence[str]) -> pd.DataFrame:
    """The `method`, `target_id` and `comparator_id` of each pair whose comparator is among these members."""
    is_matching = np.array([METHODS[method].is_matching for method in methods])
    is_paired = (list_matrix(members["weights"]) > 0) & is_matching & ~values(members, "treated")[:, None]
    comparators, columns = np.nonzero(is_paired)
    return pd.DataFrame(
        {
            "method": np.array(methods, object)[columns],
            "target_id": list_matrix(members["sets"])[is_paired],
            "comparator_id": values(members, "person_id")[comparators],
        }
    )


def pairs_of(members: Rows, methods: Sequence[str]) -> Rows:
    """The rows of `pairs`."""
    return members.map(lambda batch: matched_pairs(batch, methods), without_study(PAIRS))


def count_matched(members: Rows, methods: Sequence[str]) -> pd.DataFrame:
    """For each matching method, the people of each arm and how many of them it matched."""

    def tally(batch: pa.RecordBatch) -> Columns:
        kept = pd.DataFrame(list_matrix(batch["weights"]) > 0, columns=methods)
        return kept.assign(people=1, treated=values(batch, "treated")).groupby("treated", as_index=False).sum()

    columns = {"treated": "boolean"} | dict.fromkeys(["people", *methods], "bigint")
    arms = members.select("treated", "weights").map(tally, columns).sum_by("treated").set_index("treated")
    table = pd.DataFrame({"method": [method for method in methods if METHODS[method].is_matching]})
    for arm, treated in ("targets", True), ("comparators", False):
        table[arm], table[f"matched_{arm}"] = arms["people"][treated], arms.loc[treated, table["method"]].to_numpy()
    return table.assign(share_of_targets=table["matched_targets"] / table["targets"])
