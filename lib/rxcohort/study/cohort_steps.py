"""The steps of a study that find its members and follow them."""

import pyarrow as pa

from rxcohort.claims.timelines import list_values
from rxcohort.cohorts.batches import values
from rxcohort.cohorts.cautions import definition_cautions, list_cautions
from rxcohort.cohorts.censoring_weights import weigh_staying
from rxcohort.cohorts.control_candidates import control_candidates
from rxcohort.cohorts.design import code_lists, matched_codes, require_systems
from rxcohort.cohorts.follow_up import follow_members
from rxcohort.cohorts.new_users import arm_sizes, find_users, new_users
from rxcohort.cohorts.outcome_months import outcome_months
from rxcohort.cohorts.rows import Columns, Rows
from rxcohort.settings.study import CRITERIA, EVENTS
from rxcohort.stats.calibration import MIN_NEGATIVE_CONTROLS
from rxcohort.study.store import Store, Study
from rxcohort.tables import study as tables
from rxcohort.tables.cautions import numbered
from rxcohort.tables.censoring import CENSORING_WEIGHTS, STAYING
from rxcohort.tables.claims import TIMELINES


def find_cohort(study: Study, store: Store) -> None:
    store.write(tables.USERS, find_users(store.rows(TIMELINES), study.design))
    users, eligibility = store.rows(tables.USERS), study.settings.forms(("target", "comparator", *CRITERIA))
    # Asked first, since a setting or dose that the source lacks would otherwise show as an empty arm.
    cautions = definition_cautions((*eligibility.values(),), users, study.design.bindings, study.codes)
    store.write(tables.COHORT_CAUTIONS, numbered(cautions))
    members, enrolment = new_users(users, study.design)
    store.write(tables.MEMBERS, members)
    store.write(tables.ENROLMENT, enrolment)
    store.discard(tables.USERS)
    starts = store.rows(tables.MEMBERS).select("person_id", "treated", "index_day")
    store.write(tables.COHORT, starts.map(_in_words, tables.without_study(tables.COHORT)))


def follow_cohort(study: Study, store: Store) -> None:
    settings, codes, members = study.settings, study.codes, store.rows(tables.MEMBERS)
    first_index, last_index, last_day = period_of(study, members)
    require_systems([*settings.forms().values()], codes, settings.washout_days, (first_index, last_index), last_day)
    cautions = definition_cautions((*settings.forms(EVENTS).values(),), members, study.design.bindings, codes)
    store.write(tables.FOLLOW_UP, follow_members(members, study.design, study.outcomes))
    if settings.censoring_weights:
        sizes = arm_sizes(store.collect(tables.ENROLMENT))
        staying, summary = weigh_staying(members, store.rows(tables.FOLLOW_UP), study.design, sizes, study.seed)
        store.write(STAYING, staying)
        store.write(CENSORING_WEIGHTS, summary)
    if study.is_variant:
        return
    earlier = [*list_cautions(code_lists(settings), codes), *store.collect(tables.COHORT_CAUTIONS)["caution"]]
    store.write(tables.CAUTIONS, numbered([*earlier, *cautions, *study.source_cautions]))
    store.write(tables.CODE_MATCHES, matched_codes(settings, codes))
    period = first_index - settings.washout_days, last_day
    store.write(tables.OUTCOME_MONTHS, outcome_months(members, study.design, study.outcomes.named(), period))
    if settings.outcomes and len(settings.negative_controls) < MIN_NEGATIVE_CONTROLS:
        store.write(tables.CONTROL_CANDIDATES, control_candidates(members, study.design, study.outcomes, codes))


def _in_words(members: pa.RecordBatch) -> Columns:
    arms = pa.array(tables.ARMS).take(members["treated"].cast(pa.int8()))
    return {"person_id": members["person_id"], "arm": arms, "index_date": members["index_day"]}


def period_of(study: Study, members: Rows) -> tuple[int, int, int]:
    """The first index day, the last index day, and the last day on which any member is observed."""

    def extremes(batch: pa.RecordBatch) -> Columns:
        index_days = values(batch, "index_day")
        days = [index_days.min(), index_days.max(), list_values(batch["spell_ends"]).max()]
        return {"is_index": [True, True, False], "day": days, "batches": [1, 1, 1]}

    columns = {"is_index": "boolean", "day": "int", "batches": "bigint"}
    days = members.select("index_day", "spell_ends").map(extremes, columns).sum_by("is_index", "day")
    index_days = days["day"][days["is_index"]]
    last_day = min(days["day"].max(), study.codes["last_day"].max(), study.design.last_day)
    return int(index_days.min()), int(index_days.max()), int(last_day)
