"""Counts a study's people into the bins of its figures, so that the report never reads a person's row."""

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.cohorts.batches import list_matrix, values
from rxcohort.cohorts.new_users import arm_sizes
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.cohorts.sampling import sample_arms
from rxcohort.embedding.vectors import cosine_similarity
from rxcohort.settings.study import StudySettings
from rxcohort.shares import LEAST
from rxcohort.stages.fingerprint import Fingerprint
from rxcohort.stages.step import Workspace
from rxcohort.stages.study_store import StudyStore
from rxcohort.stats.balance import preference_score
from rxcohort.stats.umap import umap
from rxcohort.study.analyses import risk_tables
from rxcohort.study.chunks import NO_OUTCOME
from rxcohort.study.estimation import primary_analysis
from rxcohort.study.store import Store, cohort_of
from rxcohort.tables.arrow import matrix
from rxcohort.tables.claims import CODES, TIMELINES
from rxcohort.tables.embedding import EMBEDDINGS, INDICATION
from rxcohort.tables.report import PREFERENCE_BINS, TALLIES
from rxcohort.tables.study import ARMS, COHORT, ENROLMENT, MEMBER_WEIGHTS, PROFILES, SCORES

_MAPPED_PER_ARM, _PEOPLE_A_CELL = 2_500, 8
_BINNED = {"treated": "boolean", "x": "int", "people": "bigint"}


def tallies(name: str, settings: StudySettings, seed: int, space: Workspace) -> None:
    store = StudyStore(space, name)
    parts = cohort_tallies(store, settings) | {"map": _map(space, store, arm_sizes(space.collect(ENROLMENT)), seed)}
    # A study that was kept as published may be of an earlier delivery.
    if not (settings.data_through and Fingerprint.parse(space.fingerprint(ENROLMENT)).carried):
        parts["everybody"] = pd.DataFrame({"treated": [False, True], "x": 0, "people": space.count(TIMELINES)})
    if settings.outcomes and "exits" not in parts and space.has(TALLIES):  # A study of format 2 stands as it was.
        earlier = space.collect(TALLIES).query("figure == 'exits'")
        parts["exits"] = earlier.assign(treated=earlier["arm"] == "target")
    space.write(TALLIES, stacked(parts).assign(study=name))


def cohort_tallies(store: Store, settings: StudySettings) -> dict[str, pd.DataFrame]:
    """The tallies that need only the study's own tables, by the name of their figure."""
    sizes = arm_sizes(store.collect(ENROLMENT))
    parts = {"entry": _entry(store.rows(COHORT)), "preference": _preference(store.rows(SCORES), sizes[1] / sum(sizes))}
    return parts | ({"exits": _exits(store, settings)} if settings.outcomes and store.has(MEMBER_WEIGHTS) else {})


def stacked(parts: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """The rows of `tallies`, without the study's name."""
    rows = pd.concat([part.assign(figure=figure) for figure, part in parts.items() if len(part)], ignore_index=True)
    rows = rows.assign(arm=np.array(ARMS)[rows["treated"].astype(int)]).reindex(columns=TALLIES.names)
    return rows.fillna({"label": "", "y": 0}).astype({"x": "int32", "y": "int32", "people": "int64"})


def _entry(cohort: Rows) -> pd.DataFrame:
    def tally(batch: pa.RecordBatch) -> Columns:
        months = values(batch, "index_date").astype("datetime64[M]").astype(int)
        people = pd.DataFrame({"treated": values(batch, "arm") == "target", "x": months})
        return people.value_counts().rename("people").reset_index()

    return cohort.select("arm", "index_date").map(tally, _BINNED).sum_by("treated", "x")


def _preference(scores: Rows, target_share: float) -> pd.DataFrame:
    def tally(batch: pa.RecordBatch) -> Columns:
        preferences = preference_score(values(batch, "propensity"), target_share)
        bars = np.minimum(PREFERENCE_BINS * preferences, PREFERENCE_BINS - 1).astype(int)
        return (
            pd.DataFrame({"treated": values(batch, "treated"), "x": bars}).value_counts().rename("people").reset_index()
        )

    return scores.select("treated", "propensity").map(tally, _BINNED).sum_by("treated", "x")


def _exits(store: Store, settings: StudySettings) -> pd.DataFrame:
    primary = [primary_analysis(settings, number, name) for number, name in enumerate(settings.outcomes)]
    # Follow-up goes on through a recurrent outcome.
    primary = [each._replace(outcome=NO_OUTCOME, is_recurrent=False) if each.is_recurrent else each for each in primary]
    cohort = cohort_of(settings, store)
    rows = pd.concat(
        pd.DataFrame({"label": outcome, "treated": arm, "x": table.days, "people": exits})
        for outcome, table in zip(settings.outcomes, risk_tables(cohort, primary), strict=True)
        for arm, exits in enumerate(table.exits)
    )
    return rows[rows["people"] > 0]


def _map(space: Workspace, store: StudyStore, sizes: tuple[int, int], seed: int) -> pd.DataFrame:
    profiles = store.rows(PROFILES).select("person_id", "treated", "has_vector", "vector")
    sample = sample_arms(profiles, sizes, _MAPPED_PER_ARM, seed)
    sample = sample.filter(sample["has_vector"])
    if len(sample) < LEAST or not (vectors := list_matrix(sample["vector"])).size:
        return pd.DataFrame()
    width = max(int((min(*sizes, _MAPPED_PER_ARM) / _PEOPLE_A_CELL) ** 0.5), 2)
    x, y = np.minimum(umap(vectors, seed) * width, width - 1).astype(int).T
    people = pd.DataFrame({"treated": values(sample, "treated"), "x": x, "y": y})
    cells = people.value_counts().rename("people").reset_index()

    # A study that was kept as published may have the vectors of an older model.
    if Fingerprint.parse(space.fingerprint(PROFILES)).carried:
        return cells
    codes, embeddings = space.collect(CODES), space.collect(EMBEDDINGS)
    common = codes["code_id"][(codes["kind"] == "diagnosis") & (codes["people"] >= LEAST)]
    diagnoses = embeddings[(embeddings["role"] == INDICATION) & embeddings["code_id"].isin(common)]
    if diagnoses.empty:
        return cells
    # What all the people share would name every cell alike.
    centres = pd.DataFrame(vectors - vectors.mean(axis=0)).groupby([people["x"], people["y"]]).mean()
    with np.errstate(invalid="ignore"):
        nearest = cosine_similarity(centres.to_numpy(), matrix(diagnoses)).argmax(axis=1)
    return cells.join(pd.Series(diagnoses["name"].to_numpy()[nearest], centres.index, name="label"), on=["x", "y"])
