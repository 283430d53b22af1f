"""The definitions stage: the periods of every named definition, from one scan, and their counts."""

from contextlib import suppress
from functools import partial

from rxcohort.cohorts.batches import map_batches
from rxcohort.cohorts.cautions import definition_cautions, list_cautions
from rxcohort.cohorts.spark_rows import SparkRows
from rxcohort.definitions.bindings import Bindings, code_list
from rxcohort.definitions.importing import with_imported
from rxcohort.definitions.periods import is_atlas, pack_periods, sum_incidence, unpack_periods
from rxcohort.settings import Settings
from rxcohort.settings.definitions import form
from rxcohort.settings.definitions.compiler import Undated, events_of
from rxcohort.settings.source import SourceSettings
from rxcohort.stages.imports import IMPORTS, has_imports, imports_version, write_imports
from rxcohort.stages.ingest import covered_timelines
from rxcohort.stages.step import Step, Workspace
from rxcohort.tables import definitions as tables
from rxcohort.tables.cautions import numbered
from rxcohort.tables.claims import CODES


def steps(settings: Settings) -> list[Step]:
    dated = {}
    for name, definition in settings.definitions.items():
        with suppress(Undated):
            dated[name] = events_of(definition, name)
    if not dated:
        return []
    undated = [name for name in settings.definitions if name not in dated]
    forms, source = tuple(dated.values()), settings.source
    return [
        Step(
            "definitions",
            "definitions",
            partial(_find_periods, dated, undated, source),
            needs=() if all(map(is_atlas, forms)) else ("ingest",),
            settings=[{n: d.model_dump(exclude_defaults=True) for n, d in settings.definitions.items()}, source],
            outside=partial(imports_version, forms, source) if has_imports(forms) else None,
        )
    ]


def _find_periods(dated: dict[str, form.Finder], undated: list[str], source: SourceSettings, space: Workspace) -> None:
    forms, names = tuple(dated.values()), [*dated]
    cautions = [f"{name} is met or not on a given day, and has no periods of its own." for name in undated]
    uses_timelines = not all(map(is_atlas, forms))
    codes, concept_sets = space.collect(CODES) if uses_timelines else None, None
    if has_imports(forms):
        cautions += write_imports(forms, source, space, uses_timelines)
        concept_sets = space.collect(tables.CONCEPT_SETS)
    bindings = Bindings.of(forms, codes, concept_sets)
    if codes is None:
        people = space.read(tables.IMPORTED_ROWS).select("person_id", "rows")
    else:
        # Unlike a study, this needs `details` for plain lists too: a period ends on its event's recorded end date.
        people = covered_timelines(space).drop("remarks", "digest")
        cautions += list_cautions(map(code_list, bindings.code_ids), codes)
        cautions += definition_cautions(forms, SparkRows(people), bindings, codes)
        if has_imports(forms):  # ATLAS cohorts also hold people whom ingest has left out.
            people = with_imported(people, space.read(tables.IMPORTED_ROWS), "full")
    schema = tables.PACKED_PERIODS.schema(dict(people.dtypes)["person_id"])
    space.write(tables.PACKED_PERIODS, map_batches(people, lambda batch: pack_periods(batch, forms, bindings), schema))
    packed = space.read(tables.PACKED_PERIODS)
    space.write(tables.PERIODS, unpack_periods(packed, names))
    space.write(tables.INCIDENCE, sum_incidence(packed, names))
    space.write(tables.DEFINITION_CAUTIONS, numbered(cautions))
    for table in tables.PACKED_PERIODS, *IMPORTS:
        space.discard(table)
