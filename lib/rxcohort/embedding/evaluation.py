"""Judges each score by how well it recovers a reference list of indications."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
from numba import njit

from rxcohort.claims.code_lists import diagnosis_groups, drug_classes
from rxcohort.embedding.disproportionality import ratios
from rxcohort.embedding.history import EVER, RECENT, Cells, Margins
from rxcohort.embedding.indications import best_score, blended_drug_vectors, diagnosis_vectors, drug_vectors
from rxcohort.embedding.reference import Reference
from rxcohort.embedding.vectors import vectors_of
from rxcohort.stats.shrinker import Prior
from rxcohort.tables.embedding import INDICATION

NEIGHBOURS = 20
AREAS = ["roc_auc", "average_precision"]


def paper_score(embeddings: pd.DataFrame, reference: Reference) -> np.ndarray:
    """The cosine of two indication vectors, as diagnoses x drugs."""
    vectors = vectors_of(embeddings[embeddings["role"] == INDICATION])
    return vectors.loc[reference.diagnoses].to_numpy() @ vectors.loc[reference.drugs].to_numpy().T


def score_pairs(
    embeddings: pd.DataFrame, history: Iterable[pa.RecordBatch], margins: Margins, prior: Prior, reference: Reference
) -> dict[str, np.ndarray]:
    """Each score, as diagnoses x drugs. `history` holds at least those diagnoses' rows of `history_counts`."""
    diagnoses = diagnosis_vectors(embeddings).loc[reference.diagnoses].to_numpy()
    new_drug, best = (
        diagnoses @ drugs(embeddings).loc[reference.drugs].to_numpy().T
        for drugs in (drug_vectors, blended_drug_vectors)
    )
    nothing = np.zeros((1, 1))
    rrr, gps = (np.full(best.shape, ratio.item()) for ratio in ratios(Cells(*[nothing] * 4), prior))
    for whole in history:
        batch = whole.filter(np.isin(whole["code_id"], reference.diagnoses))
        for part in EVER, RECENT:
            for cells in margins.cells([batch], part, reference.drugs):
                at = np.ix_(reference.diagnoses.searchsorted(cells.codes), reference.drugs.searchsorted(cells.drugs))
                if part == EVER:
                    rrr[at], gps[at] = ratios(cells, prior)
                else:
                    best[at] = best_score(best[at], cells)
    embedding = paper_score(embeddings, reference)
    return {"best": best, "embedding": embedding, "embedding_new_drug": new_drug, "rrr": rrr, "gps": gps}


def summarise(scores: dict[str, np.ndarray], reference: Reference, embeddings: pd.DataFrame) -> pd.DataFrame:
    """The `evaluation` table."""
    rows = pd.DataFrame([overall_areas(score, reference) for score in scores.values()], columns=AREAS)
    shares, positives = neighbour_shares(diagnosis_vectors(embeddings), reference), reference.is_true.sum()
    is_papers = [name == "embedding" and len(shares) > 0 for name in scores]
    return rows.assign(
        score=list(scores),
        positives=positives,
        negatives=reference.judged.sum() - positives,
        neighbour_share=np.where(is_papers, shares.sum() / positives, np.nan),
        neighbour_any=np.where(is_papers, np.count_nonzero(shares) / positives, np.nan),
        note=reference.note,
    )


def detail(scores: dict[str, np.ndarray], reference: Reference, codes: pd.DataFrame) -> pd.DataFrame:
    """The `evaluation_detail` table."""
    sides = {
        "diagnosis": (reference.diagnoses, diagnosis_groups(codes), (0, 1)),
        "drug": (reference.drugs, drug_classes(codes), (1, 0)),
    }
    tables = []
    for name, score in scores.items():
        for level, (ids, groups, axes) in sides.items():
            by_row, is_true, judged = (each.transpose(axes) for each in (score, reference.is_true, reference.judged))
            rows = codes.loc[ids, ["system", "code", "name"]].assign(group=groups, positives=is_true.sum(axis=1))
            rows[AREAS] = areas(by_row, is_true, judged)
            means = rows.groupby("group", as_index=False).agg({"positives": "sum"} | dict.fromkeys(AREAS, "mean"))
            means = means.assign(system=None, code=None, name=means["group"])
            tables += [rows.assign(score=name, level=level), means.assign(score=name, level=f"{level}_group")]
    return pd.concat([table for table in tables if len(table)], ignore_index=True)


def overall_areas(score: np.ndarray, reference: Reference) -> np.ndarray:
    return areas(*(array.reshape(1, -1) for array in (score, reference.is_true, reference.judged)))[0]


def areas(scores: np.ndarray, is_true: np.ndarray, judged: np.ndarray) -> np.ndarray:
    """ROC AUC and average precision within each row, as scikit-learn has them; NaN without both kinds of pair."""
    # scikit-learn ranks every pair. True pairs are rare, and only their ranks are needed.
    is_false = judged & ~is_true
    false = np.ascontiguousarray(np.where(is_false, -scores, np.inf))
    false.sort()
    return _areas(-scores[is_true], is_true.sum(axis=1), false, is_false.sum(axis=1))


@njit(cache=True)
def _areas(true: np.ndarray, true_counts: np.ndarray, false: np.ndarray, false_counts: np.ndarray) -> np.ndarray:
    """The `areas` of each row, from negated scores.

    `true` has the true pairs' scores, row after row. Each row of `false` begins with its false pairs' scores, sorted.
    """
    found, stop = np.full((len(false), 2), np.nan), 0
    for row, count in enumerate(true_counts):
        stop += count
        if count and false_counts[row]:
            own, others = np.sort(true[stop - count : stop]), false[row, : false_counts[row]]
            above, at_least = np.searchsorted(others, own, "left"), np.searchsorted(others, own, "right")
            true_at_least = np.searchsorted(own, own, "right")
            found[row, 0] = 1 - (above + at_least).mean() / 2 / len(others)
            found[row, 1] = (true_at_least / (true_at_least + at_least)).mean()
    return found


def neighbour_shares(diagnoses: pd.DataFrame, reference: Reference) -> np.ndarray:
    """For each true pair, the share of the diagnosis's nearest others that are true of the drug too."""
    from sklearn.neighbors import NearestNeighbors

    count = min(NEIGHBOURS, len(diagnoses) - 1)
    if not count:
        return np.zeros(0)
    rows = diagnoses.index.get_indexer(reference.diagnoses)
    neighbours = NearestNeighbors(n_neighbors=count).fit(diagnoses.to_numpy()).kneighbors(return_distance=False)[rows]
    is_true = np.zeros((len(diagnoses), len(reference.drugs)), bool)
    is_true[rows] = reference.is_true
    diagnosis, drug = np.nonzero(reference.is_true)
    return is_true[neighbours[diagnosis], drug[:, None]].mean(axis=1)
