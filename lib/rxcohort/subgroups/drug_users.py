"""The new users of some drugs, with features from the history of their first fill and outcomes from the time after."""

import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from rxcohort.claims.code_counts import people_by_code
from rxcohort.claims.code_index import EXPOSURES
from rxcohort.claims.code_lists import CodeList
from rxcohort.claims.timelines import VISIT, list_offsets, list_values, owners_of, person_hash
from rxcohort.cohorts.batches import as_lists, map_batches, sum_by, values
from rxcohort.cohorts.cautions import definition_cautions
from rxcohort.cohorts.design import Design, plain_design, require_systems, with_unseen
from rxcohort.cohorts.follow_up import follow
from rxcohort.cohorts.history import History, history_of
from rxcohort.cohorts.new_users import ALL_TIME, enrol, tally
from rxcohort.cohorts.outcomes import Outcomes, resolve_outcomes
from rxcohort.cohorts.spark_rows import SparkRows
from rxcohort.cohorts.summary_vectors import CodeVectors, code_vectors, require_embedded_systems, summary_vectors
from rxcohort.definitions.bindings import Bindings
from rxcohort.errors import UserError
from rxcohort.settings.definitions import form
from rxcohort.settings.study import StudySettings
from rxcohort.settings.subgroups import DEMOGRAPHICS, SubgroupSettings
from rxcohort.subgroups.users import Users, Variables, attrition
from rxcohort.tables.arrow import matrix
from rxcohort.tables.embedding import NEW_DRUG

log = logging.getLogger(__name__)

#: Automatic features look this many days back. Over a whole history they would mostly tell how long it is.
RECENT_DAYS = 365
_DAYS_IN_YEAR = 365.25


def drug_users(
    people: DataFrame,
    codes: pd.DataFrame,
    embeddings: pd.DataFrame | None,
    settings: SubgroupSettings,
    seed: int,
    concept_sets: pd.DataFrame | None = None,
) -> Users:
    """The new users among `people`, which are timelines with any imported rows."""
    design = design_of(settings, codes, concept_sets)
    for caution in definition_cautions((*settings.forms().values(),), SparkRows(people), design.bindings, codes):
        log.warning("Warning: %s", caution)
    schema = "failed string, day bigint, code_id bigint, people bigint"
    counts = map_batches(people, lambda batch: count_users(batch, design), schema, design.drugs)
    reader = Reader.of(settings, design, codes, embeddings, sum_by(counts, "failed", "day", "code_id"))
    schema = f"person_id {dict(people.dtypes)['person_id']}, values array<double>, vector array<double>"
    rows = map_batches(people, reader.read, schema, design.drugs).withColumn("draw", person_hash(seed, "subgroups"))
    return Users(rows, reader.variables, reader.attrition)


def design_of(settings: SubgroupSettings, codes: pd.DataFrame, concept_sets: pd.DataFrame | None = None) -> Design:
    design = plain_design(codes, sorted(_drugs(settings).ids(codes)), washout_days=settings.washout_days)
    bindings = Bindings.of(settings.forms().values(), codes, concept_sets)
    bindings = replace(bindings, code_ids=bindings.code_ids | design.bindings.code_ids)
    return with_unseen(replace(design, bindings=bindings), codes)


def count_users(timelines: pa.RecordBatch, design: Design) -> pa.RecordBatch:
    """Users by the rule that they fail and their index day (code -1); then new users by each recent code (day 0)."""
    history = _history(enrol(timelines, design, ALL_TIME), design)
    recent = history.keep((history.lags <= RECENT_DAYS) & (design.kinds[history.codes] < VISIT))
    people = people_by_code(recent.owners.astype(np.int64), recent.codes, len(design.kinds))
    ids = np.flatnonzero(people)
    by_code = pd.DataFrame({"failed": "", "day": 0, "code_id": ids, "people": people[ids]})
    schema = pa.schema({"failed": "string", "day": "int64", "code_id": "int64", "people": "int64"})
    rows = pd.concat([tally(timelines, design).assign(code_id=-1), by_code])
    return pa.RecordBatch.from_pandas(rows, schema, preserve_index=False)


def reason_vectors(embeddings: pd.DataFrame, design: Design, drug_ids: pd.Series) -> CodeVectors:
    """Indication vectors, each weighted by how strongly its code leads to one of the drugs.

    Unweighted, a summary vector is mostly routine care and other illness, and its clusters do not show the reason.
    """
    drugs = embeddings[(embeddings["role"] == NEW_DRUG) & embeddings["code_id"].isin(drug_ids)]
    if drugs.empty:
        raise UserError(
            "drugs: none of them has a new-drug vector. Lower embedding.min_people, or set cluster_on: features."
        )
    embedded = code_vectors(embeddings, design.is_covariate)
    cosines = embedded.vectors @ matrix(drugs).T
    return CodeVectors(embedded.row_of_code, embedded.vectors * cosines.max(axis=1, keepdims=True).clip(0) ** 2)


@dataclass(frozen=True)
class Reader:
    """Turns timelines into rows of `subgroup_users`."""

    design: Design
    criteria: dict[str, form.Condition]
    commonest: dict[str, int]
    """The code id of each feature, where the settings name none."""
    outcomes: Outcomes
    embedded: CodeVectors | None
    half_life_days: float
    attrition: pd.DataFrame

    @classmethod
    def of(
        cls,
        settings: SubgroupSettings,
        design: Design,
        codes: pd.DataFrame,
        embeddings: pd.DataFrame | None,
        counts: pd.DataFrame,
    ) -> Self:
        """`counts` are the rows of `count_users`, summed over everybody."""
        users = counts[counts["code_id"] < 0]
        dropped = users[users["failed"] != ""].groupby("failed")["people"].sum().to_dict()
        steps = attrition("Filled one of the drugs", users["people"].sum(), dropped)
        index_days = tuple(users["day"][users["failed"] == ""].agg(["min", "max"]))
        forms = settings.forms()
        require_systems([*forms.values()], codes, settings.washout_days, index_days, int(codes["last_day"].max()))
        criteria = {
            name: each for name in settings.features if isinstance(each := forms[f"features.{name}"], form.Condition)
        }
        study = StudySettings.model_construct(target=[], comparator=[], outcomes=settings.outcomes)
        embedded = (
            None if embeddings is None else reason_vectors(embeddings, design, _drugs(settings).drugs(codes)["code_id"])
        )
        if embedded:
            require_embedded_systems(codes, embedded, index_days)
        commonest = {} if criteria else _commonest(counts[counts["code_id"] >= 0], codes, settings.commonest)
        return cls(
            design, criteria, commonest, resolve_outcomes(study, codes), embedded, settings.half_life_days, steps
        )

    @property
    def variables(self) -> Variables:
        return Variables([*DEMOGRAPHICS, *self.criteria, *self.commonest], [], self.outcomes.names)

    def read(self, timelines: pa.RecordBatch) -> pa.RecordBatch:
        members = enrol(timelines, self.design, ALL_TIME)
        history, sex = _history(members, self.design), values(members, "sex")
        features = [values(members, "age"), np.where(sex == "U", np.nan, sex == "F")]
        index_days, recent = values(members, "index_day"), history.keep(history.lags <= RECENT_DAYS)
        known = self.design.people_on(members, index_days)
        features += [known.meet(criterion, index_days) for criterion in self.criteria.values()]
        features += [recent.keep(recent.codes == code_id).sizes() > 0 for code_id in self.commonest.values()]
        vectors = np.empty((len(members), 0))
        if self.embedded:
            vectors = summary_vectors(history, self.embedded, self.half_life_days)[0].astype(float)
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(np.finfo(float).tiny)
        columns = np.column_stack([*features, *self._follow(members)])
        return pa.record_batch(
            [members["person_id"], as_lists(columns), as_lists(vectors)], ["person_id", "values", "vector"]
        )

    def _follow(self, members: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """[person, outcome]: the event and the years to it, on or off treatment; NaN after an earlier one."""
        followed = follow(members, self.design, self.outcomes)
        onsets = np.full((len(members), len(self.outcomes.names)), np.inf)
        owners = owners_of(list_offsets(followed["outcomes"]))
        onsets[owners, list_values(followed["outcomes"])] = list_values(followed["onsets"])
        days = values(followed, "intention_to_treat_days")[:, None]
        events, years = onsets <= days, np.minimum(onsets, days) / _DAYS_IN_YEAR
        return np.where(onsets > 0, events, np.nan), np.where(onsets > 0, years, np.nan)


def _commonest(counts: pd.DataFrame, codes: pd.DataFrame, number: int) -> dict[str, int]:
    """A feature for each of the commonest codes, under its name, with the code itself if that is not distinct."""
    ranked = codes.assign(users=counts.groupby("code_id")["people"].sum()).dropna(subset="users")
    chosen = ranked.sort_values(["users", "kind", "system", "code"], ascending=[False, True, True, True])[:number]
    in_full = chosen["name"] + " (" + chosen["kind"] + " " + chosen["system"] + " " + chosen["code"] + ")"
    names = chosen["name"].mask(chosen["name"].duplicated(keep=False) | chosen["name"].isin(DEMOGRAPHICS), in_full)
    return {name: code_id for code_id, name in names.items()}


def _drugs(settings: SubgroupSettings) -> CodeList:
    return CodeList("drugs", settings.drugs or [], EXPOSURES)


def _history(members: pa.RecordBatch, design: Design) -> History:
    return history_of(members, values(members, "index_day"), design)
