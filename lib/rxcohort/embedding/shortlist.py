"""Shortlists comparators by their new-drug vectors."""

import numpy as np
import pandas as pd

from rxcohort.embedding.vectors import nearest
from rxcohort.errors import UserError
from rxcohort.tables.embedding import NEW_DRUG

SHORTLIST = 10
MAX_DRUGS = 200


def shortlist(embeddings: pd.DataFrame, drugs: pd.DataFrame, count: int = SHORTLIST) -> pd.DataFrame:
    """The nearest other drugs to each of `drugs`, which has `entry` and `code_id`."""
    known = embeddings[embeddings["role"] == NEW_DRUG]
    is_known = drugs["code_id"].isin(known["code_id"])
    if missing := sorted(set(drugs["entry"]) - set(drugs["entry"][is_known])):
        raise UserError(f"comparators.drugs: {', '.join(missing)} has too few new users to have a new-drug vector.")
    wanted = np.unique(drugs["code_id"][is_known])
    if len(wanted) > MAX_DRUGS:
        raise UserError(f"comparators.drugs matches {len(wanted):,} drugs; the limit is {MAX_DRUGS}.")
    pairs = nearest(known, wanted, count).rename(columns={"code_id": "drug_id", "other_id": "comparator_id"})
    names = known.set_index("code_id")
    for side in "drug", "comparator":
        pairs[side], pairs[f"{side}_name"] = (pairs[f"{side}_id"].map(names[column]) for column in ("code", "name"))
    return pairs
