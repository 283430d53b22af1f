"""The OMOP common data model, 5.3 and 5.4. A code is a standard concept id."""

from functools import cache, partial
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F

from rxcohort.claims.intake.columns import Columns, Computed
from rxcohort.claims.intake.files.listing import TableFinder
from rxcohort.claims.intake.files.reading import column_names
from rxcohort.claims.intake.layouts.omop_concepts import descendants, describe
from rxcohort.claims.intake.mapped_tables import Layout, MappedTable, computed
from rxcohort.claims.intake.values import is_one_of, translate
from rxcohort.errors import UserError
from rxcohort.session import LazySession
from rxcohort.settings.headers import plain_name
from rxcohort.settings.source import CoverageMapping, EventMapping, Join, PersonMapping, SourceSettings, Value

_SEXES = {"8507": "M", "8532": "F"}
_BOTH = "inpatient and emergency"
#: Each of these visit concepts stands for all below it. A later one overrides an earlier one.
_SETTINGS = {
    **dict.fromkeys([9202, 8756, 581477], "outpatient"),
    **dict.fromkeys([9203, 8870], "emergency"),
    **dict.fromkeys([9201, 8717], "inpatient"),
    262: _BOTH,
}
# Version 5.3.1 moved the principal position from the type concept to the status concept.
_PRINCIPAL_STATUSES = ["32901", "32902", "32903"]
_PRINCIPAL_TYPES = ["38000183", "38000184", "38000199", "38000200", "38000215", "38000230", "44786627"]
_VISITS = "visit_occurrence"
_OPTIONAL = ("death", "procedure_occurrence", "measurement", "observation", _VISITS)


def omop(settings: SourceSettings, finder: TableFinder, spark: LazySession) -> Layout:
    if finder.has("person") and not finder.has("concept_ancestor"):
        raise UserError(
            f"{settings.path} has no table concept_ancestor, without which no product has an ingredient and no "
            "concept has descendants. Add it from the same vocabulary as concept."
        )

    def has_column(table: str, name: str) -> bool:
        return plain_name(name) in column_names(spark, finder.find([table]), ["person_id", name])

    setting = computed(Value(), column=_setting(spark, finder))

    def events(table: str, kind: str, prefix: str, date: str, **more: Any) -> MappedTable:
        mapping = EventMapping(
            table=[table], kind=Value(value=kind), system=Value(value="omop"), code=[f"{prefix}_concept_id"], date=date
        )
        if kind == "visit":
            more["setting"] = [setting]
        elif kind != "drug" and _VISITS not in absent and has_column(table, "visit_occurrence_id"):
            more |= {"join": Join(table=[_VISITS], by=["person_id", "visit_occurrence_id"]), "setting": [setting]}
        return MappedTable(table, mapping.model_copy(update=more))

    absent = [table for table in _OPTIONAL if not finder.has(table)]
    undated = [_VISITS] if _VISITS not in absent and not has_column(_VISITS, "visit_start_date") else []
    people = [
        PersonMapping(table=["person"], birth_year="year_of_birth", sex=Value(column="gender_concept_id", map=_SEXES)),
        PersonMapping(table=["death"], birth_year="year_of_birth?", sex=Value(), death_date="death_date"),
        CoverageMapping(
            table=["observation_period"],
            start_date="observation_period_start_date",
            end_date="observation_period_end_date",
        ),
    ]
    measured = {"value": "value_as_number?", "unit": _concept("unit"), "result": _concept("value_as")}
    tables: dict[str, tuple[str, str, str, dict[str, Any]]] = {
        "drug_exposure": (
            "drug",
            "drug",
            "drug_exposure_start_date",
            {"end_date": "drug_exposure_end_date?", "route": Value(column="route_concept_id?")},
        ),
        "condition_occurrence": (
            "diagnosis",
            "condition",
            "condition_start_date",
            {
                "end_date": "condition_end_date?",
                "principal": computed(Value(), column=Computed("boolean", _is_principal)),
            },
        ),
        "procedure_occurrence": ("procedure", "procedure", "procedure_date", {"end_date": "procedure_end_date?"}),
        "measurement": ("measurement", "measurement", "measurement_date", measured),
        "observation": ("observation", "observation", "observation_date", measured),
        _VISITS: ("visit", "visit", "visit_start_date", {"end_date": "visit_end_date?"}),
    }
    mapped = [MappedTable(mapping.table[0], mapping) for mapping in people if mapping.table[0] not in absent]
    mapped += [
        events(table, *about, **more) for table, (*about, more) in tables.items() if table not in absent + undated
    ]
    notes = [(table, "table not supplied", 0) for table in absent]
    notes += [(table, "no visit_start_date, so it gives only the setting of other events", 0) for table in undated]
    return Layout(mapped, describe=partial(describe, finder), references=["concept", "concept_ancestor"], notes=notes)


def _setting(spark: LazySession, finder: TableFinder) -> Computed:
    @cache
    def settings() -> dict[str, str]:
        below = descendants(spark(), finder, _SETTINGS)
        # The vocabulary may put 9201 and 9203 below 262, which does not make them both settings.
        below[262] = {262} | (below[9201] & below[9203])
        return {str(id_): setting for concept, setting in _SETTINGS.items() for id_ in below[concept]}

    return Computed("string", lambda columns: translate(columns.one("visit_concept_id").word(), settings()))


def _concept(prefix: str) -> Computed:
    """A concept id as text; null for 0."""

    def compute(columns: Columns) -> Column:
        concept = columns.one(f"{prefix}_concept_id?").integer()
        return F.when(concept != 0, concept.cast("string"))

    return Computed("string", compute)


def _is_principal(columns: Columns) -> Column:
    status, sort = (columns.one(f"condition_{name}_concept_id?").word() for name in ("status", "type"))
    return is_one_of(status, _PRINCIPAL_STATUSES) | is_one_of(sort, _PRINCIPAL_TYPES)
