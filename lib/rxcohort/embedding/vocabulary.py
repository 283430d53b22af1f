"""Chooses the codes to embed, and says when they should be chosen again."""

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rxcohort.errors import UserError
from rxcohort.settings.embedding import EmbeddingSettings

#: Past either of these, a frozen vocabulary should be chosen again.
MOST_SHIFT, MOST_GROWTH = 0.05, 2


def recount_people(codes: pd.DataFrame, timelines: DataFrame, days: range) -> pd.DataFrame:
    """`codes`, with `people` counting only those who have the code on one of `days`."""
    inside = F.filter("codes", lambda _, event: F.col("days")[event].between(days[0], days[-1]))
    counts = timelines.select(F.explode(F.array_distinct(inside)).alias("code_id")).groupBy("code_id").count()
    people = dict(map(tuple, counts.collect()))
    return codes.assign(people=[people.get(code_id, 0) for code_id in codes["code_id"]])


def choose_vocabulary(codes: pd.DataFrame, settings: EmbeddingSettings) -> pd.DataFrame:
    """The rows of `codes` that more than `min_people` have."""
    vocabulary = codes[codes["people"] > settings.min_people]
    for what, rows in (("code", codes), ("drug", codes[codes["kind"] == "drug"])):
        most = max(rows["people"], default=0)
        if most <= settings.min_people:
            when = " within the training dates" if settings.first_date or settings.last_date else ""
            raise UserError(
                f"The vocabulary {'is empty' if vocabulary.empty else 'has no drug'}: no {what} is seen in more than "
                f"{settings.min_people:,} people{when}; the commonest has {most:,}. "
                "Lower embedding.min_people, or import published vectors with embedding.vectors."
            )
    return vocabulary.reset_index(drop=True)


def drift(frozen: pd.DataFrame, codes: pd.DataFrame, settings: EmbeddingSettings) -> pd.DataFrame:
    """The `drift` table, from a vocabulary and the present `codes`."""
    is_embedded, is_common = codes["code_id"].isin(frozen["code_id"]), codes["people"] > settings.min_people
    then = codes["code_id"].map(frozen.set_index("code_id")["people"]).fillna(0)
    now, new = codes["people"] * (is_embedded | is_common), codes["kind"][is_common & ~is_embedded]
    shift, growth = (now / max(now.sum(), 1) - then / then.sum()).abs().sum() / 2, now.sum() / then.sum()
    row = {"new_codes": len(new), "new_drugs": (new == "drug").sum(), "shift": shift, "growth": growth}
    return pd.DataFrame([{**row, "run_is_due": shift > MOST_SHIFT or not 1 / MOST_GROWTH <= growth <= MOST_GROWTH}])
