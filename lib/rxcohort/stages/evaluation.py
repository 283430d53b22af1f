"""The stages that count the baselines, rank indications and judge the embeddings."""

import io
import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from rxcohort.claims.blobs import map_lists, to_lists
from rxcohort.claims.frames import stream_batches
from rxcohort.claims.intake.files.listing import named_file
from rxcohort.claims.intake.references import read_reference
from rxcohort.embedding import evaluation
from rxcohort.embedding.disproportionality import prior_of_counts
from rxcohort.embedding.history import HISTORY_COLUMNS, RECENT, Histories, margins_of
from rxcohort.embedding.indications import rank_indications
from rxcohort.embedding.pair_counts import count_pairs
from rxcohort.embedding.ranks import train_on_spark
from rxcohort.embedding.reference import COLUMNS, Reference, match_reference
from rxcohort.embedding.skipgrams import Skipgrams, count_skipgrams
from rxcohort.embedding.sweep import agreement, variations
from rxcohort.session import LazySession, tasks_may_be_capped
from rxcohort.settings import Settings
from rxcohort.stages.companions import companions_of
from rxcohort.stages.ingest import training_timelines, what_to_count
from rxcohort.stages.step import Step, Workspace
from rxcohort.stats.shrinker import Prior
from rxcohort.tables.claims import CODES
from rxcohort.tables.embedding import EMBEDDINGS, INDICATION, VOCABULARY
from rxcohort.tables.evaluation import (
    EVALUATION,
    EVALUATION_DETAIL,
    HISTORY_CODES,
    HISTORY_COUNTS,
    INDICATIONS,
    SHRINKER,
    SWEEP,
)
from rxcohort.tables.table import Table

log = logging.getLogger(__name__)


def steps(settings: Settings) -> list[Step]:
    days, strata = settings.embedding.days, sorted(set(settings.disproportionality.strata))
    file = settings.evaluation.indications if settings.evaluation else None

    def file_version(spark: LazySession) -> str | None:
        return file and named_file(file).version(spark)

    counted = "ingest", "disproportionality", "train"
    planned = [
        Step(
            "disproportionality",
            "disproportionality",
            partial(_disproportionality, days, strata, False),
            needs=("ingest",),
            settings=[days.start, days.stop, strata],
            update=partial(_disproportionality, days, strata),
        ),
        Step("indications", "indications", _indications, counted, is_dispensable=True),
        Step(
            "sweep",
            "sweep",
            partial(_sweep, settings),
            needs=("ingest", "skipgrams"),
            settings=[settings.embedding, settings.sweep, settings.seed],
            outside=file_version,
            by_default=False,
        ),
    ]
    if file:
        planned.append(Step("evaluate", "evaluate", partial(_evaluate, file), counted, outside=file_version))
    return planned


def _disproportionality(days: range, strata: Sequence[str], is_intact: bool, workspace: Workspace) -> None:
    """Write the counts and the prior from which the `disproportionality` table is worked out when it is read."""
    codes = workspace.collect(CODES)
    timelines, earlier = what_to_count(workspace, HISTORY_COUNTS, is_intact)
    workspace.write(HISTORY_COUNTS, count_pairs(timelines, HISTORY_COLUMNS, Histories(codes, days, strata), earlier))
    workspace.write(HISTORY_CODES, codes)
    workspace.write(SHRINKER, pd.DataFrame([prior_of_counts(workspace.read(HISTORY_COUNTS), codes)]))


def _for_a_task(workspace: Workspace, table: Table) -> pa.Table:
    """A small table in Arrow, which is pickled far faster than pandas's columns of many short arrays."""
    return pa.Table.from_pandas(workspace.collect(table))


def _indications(workspace: Workspace) -> None:
    codes, embeddings = _for_a_task(workspace, CODES), _for_a_task(workspace, EMBEDDINGS)
    history = workspace.read(HISTORY_COUNTS)
    margins = margins_of(history, workspace.collect(CODES))

    def rank(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if len(rows := rank_indications(batches, margins, embeddings.to_pandas(), codes.to_pandas())):
            yield pa.RecordBatch.from_pandas(rows, preserve_index=False)

    recent = history.where(F.col("part") == RECENT).coalesce(1)
    workspace.write(INDICATIONS, map_lists(recent, rank, INDICATIONS.schema()))


def _evaluate(file: str, workspace: Workspace) -> None:
    sent = _for_a_task(workspace, CODES), _for_a_task(workspace, EMBEDDINGS)
    reference, history = (
        _reference(workspace.spark, file, workspace.collect(EMBEDDINGS)),
        workspace.read(HISTORY_COUNTS),
    )
    margins, prior = margins_of(history, workspace.collect(CODES)), Prior(**workspace.collect(SHRINKER).iloc[0])

    def judge(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        codes, embeddings = (table.to_pandas() for table in sent)
        scores = evaluation.score_pairs(embeddings, batches, margins, prior, reference)
        tables = evaluation.summarise(scores, reference, embeddings), evaluation.detail(scores, reference, codes)
        yield pa.RecordBatch.from_pydict({"table": [rows.to_parquet() for rows in tables]})

    if tasks_may_be_capped(workspace.spark):  # The scores of a long list take over 1 GB.
        judged = next(judge(map(to_lists, stream_batches(history))))["table"].to_pylist()
    else:
        judged = [row.table for row in map_lists(history.coalesce(1), judge, "table binary").collect()]
    for table, content in zip((EVALUATION, EVALUATION_DETAIL), judged, strict=True):
        workspace.write(table, pd.read_parquet(io.BytesIO(content)))
    if reference.note:
        log.info("evaluate: %s", reference.note)


def _sweep(settings: Settings, workspace: Workspace) -> None:
    codes, vocabulary, timelines = (
        workspace.collect(CODES),
        workspace.collect(VOCABULARY),
        training_timelines(workspace),
    )
    anchors = companions_of(settings.embedding, workspace).anchors(vocabulary)
    first, rows = None, []
    for varied in variations(settings.embedding, settings.sweep):
        counts = count_skipgrams(timelines, Skipgrams(codes, vocabulary, varied), settings.seed)
        embeddings = train_on_spark(counts, vocabulary, varied, settings.seed, anchors).vectors
        first = embeddings if first is None else first
        areas = np.full(2, np.nan)
        if settings.evaluation:
            reference = _reference(workspace.spark, settings.evaluation.indications, embeddings)
            areas = evaluation.overall_areas(evaluation.paper_score(embeddings, reference), reference)
        rows.append(
            (varied.window_weeks, varied.period_days, varied.downsampling, agreement(first, embeddings), *areas)
        )
    workspace.write(
        SWEEP, pd.DataFrame(rows, columns=SWEEP.names).astype({"window_weeks": float, "downsampling": float})
    )


def _reference(spark: SparkSession, file: str, embeddings: pd.DataFrame) -> Reference:
    rows = read_reference(spark, [named_file(file)], COLUMNS, diagnoses=["diagnosis?", "ICD9?"])
    return match_reference(rows, embeddings[embeddings["role"] == INDICATION], file)
