"""What is this drug given for? Ranks diagnoses by the embeddings and the counts together, with no reference list."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.embedding.disproportionality import name_columns, name_pairs
from rxcohort.embedding.history import RECENT, Cells, Margins
from rxcohort.embedding.vectors import vectors_of
from rxcohort.tables.embedding import INDICATION, NEW_DRUG
from rxcohort.tables.evaluation import INDICATIONS

LEADING = 20
#: The new-drug vector's share in a drug's similarity to a diagnosis. Its indication vector has the rest.
NEW_DRUG_SHARE = 0.25
#: Added to observed and expected starts, so that a chance pair or two count for little.
PRIOR_STARTS = 2


def best_score(similarity: np.ndarray, recent: Cells) -> np.ndarray:
    """The similarity of diagnoses to drugs, raised where a diagnosis precedes more starts than chance gives.

    The vectors find all that goes with a drug, and the counts single out its reasons. Counts below chance say
    nothing, since a drug may be started long after its reason is coded.
    """
    excess = np.log((recent.observed + PRIOR_STARTS) / (recent.expected + PRIOR_STARTS))
    return similarity + np.maximum(excess, 0) * (0.03 + 2 * np.maximum(similarity, 0))


def blended_drug_vectors(embeddings: pd.DataFrame) -> pd.DataFrame:
    """A weighted mean of each drug's two vectors, or the one that it has."""
    new = drug_vectors(embeddings)
    as_history = vectors_of(embeddings[(embeddings["role"] == INDICATION) & (embeddings["kind"] == "drug")])
    return (NEW_DRUG_SHARE * new + (1 - NEW_DRUG_SHARE) * as_history.reindex_like(new)).fillna(new)


def drug_vectors(embeddings: pd.DataFrame) -> pd.DataFrame:
    """Each drug's new-drug vector or, where it has none, its indication vector."""
    drugs = embeddings[embeddings["kind"] == "drug"]
    chosen = drugs["code_id"].isin(drugs["code_id"][drugs["role"] == NEW_DRUG]) == (drugs["role"] == NEW_DRUG)
    return vectors_of(drugs[chosen])


def diagnosis_vectors(embeddings: pd.DataFrame) -> pd.DataFrame:
    return vectors_of(embeddings[(embeddings["role"] == INDICATION) & (embeddings["kind"] == "diagnosis")])


def rank_indications(
    history: Iterable[pa.RecordBatch], margins: Margins, embeddings: pd.DataFrame, codes: pd.DataFrame
) -> pd.DataFrame:
    """The `indications` table, from rows of `history_counts`.

    Each embedded drug has its leading diagnoses among those coded shortly before more of its starts than chance gives.
    """
    diagnoses, drugs = diagnosis_vectors(embeddings), blended_drug_vectors(embeddings)
    leading = pd.DataFrame(dict.fromkeys(["drug_id", "code_id", "observed"], np.zeros(0, int)))
    leading = leading.assign(expected=0.0, similarity=0.0, score=0.0)
    embedded = (batch.filter(np.isin(batch["code_id"], diagnoses.index)) for batch in history if len(drugs))
    for cells in margins.cells(embedded, RECENT, drugs.index.to_numpy()):
        similarity = diagnoses.loc[cells.codes].to_numpy(float) @ drugs.loc[cells.drugs].to_numpy(float).T
        rows, columns = where = np.nonzero(cells.observed > cells.expected)
        numbers = cells.observed, cells.expected, similarity, best_score(similarity, cells)
        values = cells.drugs[columns], cells.codes[rows], *(each[where] for each in numbers)
        found = pd.concat([leading, pd.DataFrame(dict(zip(leading, values, strict=True)))])
        found = found.sort_values(["drug_id", "score", "code_id"], ascending=[True, False, True])
        leading = found.groupby("drug_id").head(LEADING).reset_index(drop=True)
    names = name_pairs(name_columns(codes), leading["drug_id"].to_numpy(), leading["code_id"].to_numpy())
    ranks = leading.groupby("drug_id").cumcount().astype(np.int32) + 1
    return leading.assign(rank=ranks, **pa.table(names).to_pandas())[INDICATIONS.names]
