"""The subgroups stage: one step for each analysis, from its users to their clusters."""

import logging
from collections.abc import Callable
from functools import partial

import pandas as pd
from pyspark.sql import functions as F

from rxcohort.claims.intake.files.reading import explained_file_errors
from rxcohort.session import LazySession
from rxcohort.settings import Settings
from rxcohort.settings.source import SourceSettings
from rxcohort.settings.subgroups import SubgroupSettings
from rxcohort.stages.imports import IMPORTS, has_imports, imports_version, timelines_for, write_imports
from rxcohort.stages.step import Step, Workspace
from rxcohort.subgroups.drug_users import drug_users
from rxcohort.subgroups.ready_table import table_parts, table_users
from rxcohort.subgroups.users import Users, draw_sample, refuse_unnamed_ids
from rxcohort.tables import subgroups as tables
from rxcohort.tables.claims import CODES
from rxcohort.tables.definitions import CONCEPT_SETS
from rxcohort.tables.embedding import EMBEDDINGS

log = logging.getLogger(__name__)


def steps(settings: Settings) -> list[Step]:
    return [
        Step(
            "subgroups",
            "subgroups",
            partial(_subgroups, name, analysis, settings.source, settings.seed),
            needs=() if analysis.table else ("ingest", "train") if analysis.uses_vectors else ("ingest",),
            settings=[settings.seed, analysis],
            outside=_version_of(analysis, settings.source),
            scope=name,
        )
        for name, analysis in settings.subgroups.items()
    ]


def _version_of(settings: SubgroupSettings, source: SourceSettings) -> Callable[[LazySession], object] | None:
    if settings.table:
        return partial(_table_version, settings.table)
    forms = settings.every_form()
    return partial(imports_version, forms, source) if has_imports(forms) else None


def _table_version(location: str, spark: LazySession) -> list[str]:
    return [part.version(spark) for part in table_parts(location)]


@explained_file_errors()
def _subgroups(name: str, settings: SubgroupSettings, source: SourceSettings, seed: int, space: Workspace) -> None:
    rows, variables, attrition, has_ids = _users(settings, source, seed, space)
    space.write(tables.SUBGROUP_USERS, rows)
    for table in IMPORTS:
        space.discard(table)
    rows, people = space.read(tables.SUBGROUP_USERS), int(attrition["people"].min())
    sample = draw_sample(rows, people)
    if not has_ids:
        refuse_unnamed_ids(sample, variables)

    from rxcohort.subgroups import assignment, search  # TensorFlow takes seconds to import.

    selection = search.select_features(sample, variables, settings, seed)
    found = search.find_clusters(sample, variables, selection.space, settings, seed)
    space.write(tables.CLUSTERS, assignment.assign_users(rows, found.model).withColumn("analysis", F.lit(name)))
    sums = assignment.sum_users(rows, found.model)
    space.discard(tables.SUBGROUP_USERS)

    sizes = sums.groupby("cluster")["members"].first().astype("int64").rename("people")
    results = {
        tables.SUBGROUP_ATTRITION: attrition,
        tables.SUBGROUP_SUMMARY: pd.DataFrame([{"people": people, **selection.summary, **found.summary}]),
        tables.FEATURES: selection.features.merge(assignment.prevalence(sums, variables), on="feature"),
        tables.FEATURE_CORRELATIONS: selection.correlations,
        tables.AUTOENCODER_GRID: selection.grid,
        tables.CLUSTER_CRITERIA: found.criteria,
        tables.CLUSTER_SPLITS: found.splits,
        tables.CLUSTER_COMPOSITION: found.composition,
        tables.SUBGROUPS: found.subgroups.join(sizes, on="cluster"),
        tables.CLUSTER_PROFILES: assignment.profiles(sums, variables),
        tables.CLUSTER_CHECKS: assignment.checks(sums, variables),
    }
    for table, result in results.items():
        space.write(table, result.assign(analysis=name))
    log.info("%s: %s", name, found.summary["finding"])


def _users(settings: SubgroupSettings, source: SourceSettings, seed: int, space: Workspace) -> Users:
    if settings.table:
        return table_users(space.spark, settings, seed)
    embeddings = space.collect(EMBEDDINGS) if settings.uses_vectors else None
    forms, concept_sets = settings.every_form(), None
    if has_imports(forms):
        for caution in write_imports(forms, source, space):
            log.warning("Warning: %s", caution)
        concept_sets = space.collect(CONCEPT_SETS)
    return drug_users(timelines_for(forms, space), space.collect(CODES), embeddings, settings, seed, concept_sets)
