"""All that may be shown of the embeddings. A code that few people have appears nowhere."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rxcohort.claims.code_lists import diagnosis_groups, drug_classes
from rxcohort.embedding.vectors import unit
from rxcohort.report.results import Missing, Results
from rxcohort.stats.neighbours import nearest_rows
from rxcohort.tables.arrow import matrix
from rxcohort.tables.claims import CODES
from rxcohort.tables.comparators import COMPARATORS
from rxcohort.tables.embedding import EMBEDDINGS, INDICATION
from rxcohort.tables.evaluation import EVALUATION, EVALUATION_DETAIL
from rxcohort.tables.report import CODE_MAP
from rxcohort.tables.study import CODE_MATCHES

_GROUPS_A_KIND, _HEAT_DRUGS, _HEAT_DIAGNOSES = 14, 14, 16
_NEIGHBOURS = 8


@dataclass
class Codes:
    _results: Results

    @property
    def exist(self) -> bool:
        return self._results.has(EMBEDDINGS)

    @cached_property
    def map(self) -> pd.DataFrame:
        """The commonest code first. `neighbours` are the rows of the codes with the highest cosine, nearest first."""
        places = self._results.read(CODE_MAP).set_index("code_id").round(4)
        codes = self._embedded.join(places, how="inner").sort_values("people", ascending=False, kind="stable")
        table = codes[["kind", "code", "name", "x", "y"]].reset_index(drop=True)
        if len(table) < 2:
            return table.assign(neighbours=[[]] * len(table))
        neighbours, _ = nearest_rows(unit(matrix(codes)), min(_NEIGHBOURS, len(table) - 1))
        return table.assign(neighbours=neighbours.tolist())

    @cached_property
    def group_similarity(self) -> pd.DataFrame:
        """The mean cosine between the codes of each two of the commonest groups of drugs and of diagnoses."""
        codes = self._embedded[self._embedded["kind"] != "procedure"]
        codes = codes.assign(group=codes["group"].fillna(codes["name"]))
        use = codes.groupby(["kind", "group"])["people"].sum().sort_values(ascending=False, kind="stable")
        chosen = use.groupby("kind").head(_GROUPS_A_KIND).index
        members = codes.groupby(["kind", "group"])
        means = np.array([matrix(members.get_group(key)).mean(axis=0) for key in chosen], ndmin=2)
        return pd.DataFrame(means @ means.T if len(chosen) else [], chosen, chosen).round(2)

    @cached_property
    def heat_map(self) -> pd.DataFrame:
        """The cosines [diagnosis, drug] of the studies' drugs and those like them with their nearest diagnoses."""
        drugs, diagnoses = (self._embedded[self._embedded["kind"] == kind] for kind in ("drug", "diagnosis"))
        if drugs.empty or diagnoses.empty:
            return pd.DataFrame()
        is_studied = drugs["code"].isin(self._studied_drugs()).to_numpy()
        interest = (matrix(drugs) @ matrix(drugs[is_studied]).T).max(axis=1) if is_studied.any() else drugs["people"]
        drugs = drugs.iloc[np.argsort(-np.asarray(interest), kind="stable")[:_HEAT_DRUGS]]
        cosines = pd.DataFrame(matrix(diagnoses) @ matrix(drugs).T, diagnoses["name"], drugs["name"])
        best_rank = cosines.rank(ascending=False).min(axis=1).to_numpy()
        return cosines.iloc[np.lexsort([-cosines.max(axis=1), best_rank])[:_HEAT_DIAGNOSES]].astype(float).round(2)

    @cached_property
    def evaluation(self) -> pd.DataFrame:
        self._require_evaluation()
        rows = self._results.read(EVALUATION).sort_values("roc_auc", ascending=False)
        return rows[["score", "roc_auc", "average_precision", "note"]].round(3)

    @cached_property
    def auc(self) -> pd.DataFrame:
        """The ROC AUC of the paper's score for each drug and diagnosis, with its group but not its name."""
        self._require_evaluation()
        rows = self._results.read(EVALUATION_DETAIL).dropna(subset=["roc_auc", "code"])
        rows = rows[rows["score"] == "embedding"].merge(self._embedded[["system", "code"]].drop_duplicates())
        return rows[["level", "group", "roc_auc"]].round(3)

    @cached_property
    def comparators(self) -> pd.DataFrame:
        if self._results.settings.comparators is None:
            raise Missing("No comparators were proposed. Name a drug under `comparators.drugs`.")
        small, rows = self._results.small_counts, self._results.read(COMPARATORS)
        rows = rows[rows["new_users"] >= small.threshold].sort_values(["drug_name", "rank"])
        table = rows[["drug", "drug_name", "rank", "comparator", "comparator_name", "similarity", "propensity_auc"]]
        return table.round(2).assign(new_users_about=small.counts(rows[["new_users"]])["new_users"])

    @cached_property
    def _embedded(self) -> pd.DataFrame:
        codes, rows = self._results.read(CODES), self._results.read(EMBEDDINGS)
        codes["group"] = diagnosis_groups(codes).where(codes["kind"] == "diagnosis", drug_classes(codes))
        vectors = rows[rows["role"] == INDICATION].set_index("code_id")["vector"]
        return (
            codes[codes["people"] >= self._results.small_counts.threshold]
            .set_index("code_id")
            .join(vectors, how="inner")
        )

    def _studied_drugs(self) -> set[str]:
        results = self._results
        lists = [
            results.read(CODE_MATCHES, name) for name in results.settings.studies if results.has(CODE_MATCHES, name)
        ]
        studied = {code for rows in lists for code in rows["code"][rows["list"].isin(["target", "comparator"])]}
        return studied | set(results.read(COMPARATORS)["drug"] if results.has(COMPARATORS) else ())

    def _require_evaluation(self) -> None:
        if self._results.settings.evaluation is None:
            raise Missing("The embeddings were not evaluated. Give a list of indications under `evaluation`.")
