"""The stages that learn the embeddings."""

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from rxcohort.claims.code_counts import count_codes
from rxcohort.claims.intake.files.listing import named_file
from rxcohort.claims.starts import WASHOUT_DAYS
from rxcohort.embedding.code_groups import groups_of_vectors
from rxcohort.embedding.ranks import train_on_spark
from rxcohort.embedding.shard import Layout, Trained
from rxcohort.embedding.skipgrams import Skipgrams, count_skipgrams, stored_folds
from rxcohort.embedding.vocabulary import choose_vocabulary, drift, vector_coverage
from rxcohort.embedding.word2vec import match_vectors, read_word2vec
from rxcohort.errors import TooFewPeople
from rxcohort.settings import Settings
from rxcohort.settings.embedding import EmbeddingSettings
from rxcohort.stages import evaluation
from rxcohort.stages.companions import codes_in_training, companions_of
from rxcohort.stages.ingest import what_to_count
from rxcohort.stages.step import Step, Workspace
from rxcohort.tables.claims import CODES, TIMELINES
from rxcohort.tables.embedding import CODE_GROUPS, EMBEDDINGS, SKIPGRAMS, TRAINING, VECTOR_COVERAGE, VOCABULARY, WEIGHTS
from rxcohort.tables.refresh import DRIFT

log = logging.getLogger(__name__)

_COUNTING = {
    "min_people",
    "first_date",
    "last_date",
    "skipgrams",
    "window_weeks",
    "period_days",
    "downsampling",
    "folds",
}


def steps(settings: Settings) -> list[Step]:
    embedding, seed = settings.embedding, settings.seed
    counting = [embedding.model_dump(include=_COUNTING), stored_folds(embedding)]
    skipgrams = Step(
        "skipgrams",
        "skipgrams",
        partial(_skipgrams, embedding, seed),
        needs=("ingest",),
        settings=[seed, *counting],
        by_default=False,
        is_dispensable=True,
        update=partial(_update_skipgrams, embedding, seed),
    )
    if file := embedding.vectors:
        train = Step(
            "train",
            "train",
            partial(_import, file),
            needs=("ingest",),
            outside=lambda spark: named_file(file).version(spark),
        )
    else:
        build, update = partial(_train, embedding, seed), partial(_train_on, embedding, seed)
        train = Step("train", "train", build, ("ingest", "skipgrams"), embedding, update=update, is_dispensable=True)
    return [skipgrams, train, *evaluation.steps(settings)]


def _skipgrams(settings: EmbeddingSettings, seed: int, workspace: Workspace) -> None:
    vocabulary = choose_vocabulary(codes_in_training(settings, workspace), settings)
    Layout.of(vocabulary, settings)  # Refuses what is too large to train, before the long count.
    workspace.write(VOCABULARY, vocabulary)
    _count(settings, seed, False, workspace)


def _update_skipgrams(settings: EmbeddingSettings, seed: int, is_intact: bool, workspace: Workspace) -> None:
    workspace.keep(VOCABULARY)
    workspace.write(DRIFT, drift(workspace.collect(VOCABULARY), codes_in_training(settings, workspace), settings))
    _count(settings, seed, is_intact, workspace)


def _count(settings: EmbeddingSettings, seed: int, is_intact: bool, workspace: Workspace) -> None:
    skipgrams = Skipgrams(workspace.collect(CODES), workspace.collect(VOCABULARY), settings)
    timelines, earlier = what_to_count(workspace, SKIPGRAMS, is_intact)
    workspace.write(SKIPGRAMS, count_skipgrams(timelines, skipgrams, seed, earlier))
    if not workspace.count(SKIPGRAMS):
        raise TooFewPeople(
            "There are no starts to learn from: no first fill of a drug in the vocabulary has both "
            f"{WASHOUT_DAYS} days of coverage and a code of the vocabulary before it. Check the coverage, "
            "the training dates and embedding.min_people."
        )


def _train(settings: EmbeddingSettings, seed: int, workspace: Workspace) -> None:
    companions = companions_of(settings, workspace)
    # The driver would be idle while a task imports TensorFlow and trains.
    with ThreadPoolExecutor(1) as background:
        groups = background.submit(lambda: companions.groups)
        _fit(settings, seed, workspace, companions.anchors(workspace.collect(VOCABULARY)))
    workspace.write(CODE_GROUPS, groups.result())


def _train_on(settings: EmbeddingSettings, seed: int, is_intact: bool, workspace: Workspace) -> None:
    """What was learned from companions stays frozen, as the vocabulary does. Version 0.3 learned none of it."""
    if not workspace.has(CODE_GROUPS):
        _train(settings, seed, workspace)
        return
    workspace.keep(CODE_GROUPS)
    _fit(settings, seed, workspace, Trained(*map(workspace.collect, (EMBEDDINGS, TRAINING, WEIGHTS))))


def _fit(settings: EmbeddingSettings, seed: int, workspace: Workspace, start: np.ndarray | Trained) -> None:
    trained = train_on_spark(workspace.read(SKIPGRAMS), workspace.collect(VOCABULARY), settings, seed, start)
    for table, rows in zip((EMBEDDINGS, TRAINING, WEIGHTS), trained, strict=True):
        workspace.write(table, rows)


def _import(file: str, workspace: Workspace) -> None:
    codes = workspace.collect(CODES)
    embeddings = match_vectors(read_word2vec(named_file(file).files[0]), codes, file)
    coverage = vector_coverage(codes, count_codes(workspace.read(TIMELINES), len(codes))["events"], embeddings)
    workspace.write(EMBEDDINGS, embeddings)
    workspace.write(CODE_GROUPS, groups_of_vectors(embeddings))
    workspace.write(VECTOR_COVERAGE, coverage)
    share = coverage["covered_events"].sum() / max(coverage["events"].sum(), 1)
    log.info("train: the imported vectors cover %.1f%% of the events; see the table vector_coverage", 100 * share)
