"""Counts a study's people into the bins of its figures, so that the report never reads a person's row."""

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from rxcohort.cohorts.batches import matrix, sample_arms, values
from rxcohort.cohorts.new_users import arm_sizes
from rxcohort.embedding.vectors import cosine_similarity
from rxcohort.report.privacy import LEAST
from rxcohort.settings.study import StudySettings
from rxcohort.stages.fingerprint import Fingerprint
from rxcohort.stages.step import Workspace
from rxcohort.stats.umap import umap
from rxcohort.study import analyses
from rxcohort.tables.claims import CODES
from rxcohort.tables.embedding import EMBEDDINGS, INDICATION
from rxcohort.tables.report import PREFERENCE_BINS, TALLIES
from rxcohort.tables.study import ARMS, ENROLMENT, FOLLOW_UP, PROFILES, SCORES

_MAPPED_PER_ARM, _PEOPLE_A_CELL = 2_500, 8


def tallies(name: str, settings: StudySettings, seed: int, space: Workspace) -> None:
    sizes, scores = arm_sizes(space.collect(ENROLMENT)), space.read(SCORES)
    parts = {"preference": _preference(scores, sizes[1] / sum(sizes)), "map": _map(space, sizes, seed)}
    if settings.outcomes:
        parts["exits"] = _exits(space.read(FOLLOW_UP), scores, settings)
    rows = pd.concat([part.assign(figure=figure) for figure, part in parts.items() if len(part)])
    rows = rows.assign(study=name, arm=np.array(ARMS)[rows["treated"].astype(int)]).reindex(columns=TALLIES.names)
    space.write(TALLIES, rows.fillna({"label": "", "y": 0}).astype({"x": "int32", "y": "int32", "people": "int64"}))


def _preference(scores: DataFrame, target_share: float) -> pd.DataFrame:
    for_target, for_comparator = F.col("propensity") / target_share, (1 - F.col("propensity")) / (1 - target_share)
    bar = F.least(F.floor(PREFERENCE_BINS * for_target / (for_target + for_comparator)), F.lit(PREFERENCE_BINS - 1))
    return scores.groupBy("treated", bar.alias("x")).agg(F.count("*").alias("people")).toPandas()


def _exits(follow_up: DataFrame, scores: DataFrame, settings: StudySettings) -> pd.DataFrame:
    primary = [analyses.Analysis(n, settings.method, settings.follow_up) for n in range(len(settings.outcomes))]

    def tally(chunk: pd.DataFrame) -> pd.DataFrame:
        people = pd.concat(
            pd.DataFrame({"outcome": number, "treated": observed.arm.astype(int), "x": observed.days})
            for number, observed in enumerate(analyses.observe(chunk, primary))
        )
        return people.value_counts().astype(float).rename("people").reset_index()

    rows = analyses.in_spark(follow_up, scores)(tally, ["outcome", "treated", "x"], ["people"])
    return rows.assign(label=rows["outcome"].map(dict(enumerate(settings.outcomes))))


def _map(space: Workspace, sizes: tuple[int, int], seed: int) -> pd.DataFrame:
    profiles = space.read(PROFILES).where("has_vector").select("person_id", "treated", "vector")
    sample = sample_arms(profiles, sizes, _MAPPED_PER_ARM, seed)
    if len(sample) < LEAST:
        return pd.DataFrame()
    vectors = matrix(sample.to_pandas())
    width = max(int((min(*sizes, _MAPPED_PER_ARM) / _PEOPLE_A_CELL) ** 0.5), 2)
    x, y = np.minimum(umap(vectors, seed) * width, width - 1).astype(int).T
    people = pd.DataFrame({"treated": values(sample, "treated"), "x": x, "y": y})
    cells = people.value_counts().rename("people").reset_index()

    codes, embeddings = space.collect(CODES), space.collect(EMBEDDINGS)
    common = codes["code_id"][(codes["kind"] == "diagnosis") & (codes["people"] >= LEAST)]
    diagnoses = embeddings[(embeddings["role"] == INDICATION) & embeddings["code_id"].isin(common)]
    # A study that a refresh kept as published may have the vectors of an older model.
    if diagnoses.empty or Fingerprint.parse(space.fingerprint(PROFILES)).carried:
        return cells
    # What all the people share would name every cell alike.
    centres = pd.DataFrame(vectors - vectors.mean(axis=0)).groupby([people["x"], people["y"]]).mean()
    with np.errstate(invalid="ignore"):
        nearest = cosine_similarity(centres.to_numpy(), matrix(diagnoses)).argmax(axis=1)
    return cells.join(pd.Series(diagnoses["name"].to_numpy()[nearest], centres.index, name="label"), on=["x", "y"])
