"""The definitions stage: the periods of every named definition, from one scan, and their counts."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from rxcohort.claims.blobs import map_lists
from rxcohort.claims.intake.files.reading import explained_file_errors
from rxcohort.cohorts.batches import bounded, map_batches
from rxcohort.cohorts.cautions import definition_cautions, list_cautions
from rxcohort.cohorts.spark_rows import SparkRows
from rxcohort.definitions.bindings import Bindings, code_list
from rxcohort.definitions.concept_sets import resolve_concept_sets
from rxcohort.definitions.gathering import gather
from rxcohort.definitions.importing import describe_losses, import_rows, with_imported
from rxcohort.definitions.periods import is_atlas, pack_periods, sum_incidence, unpack_periods
from rxcohort.definitions.source_tables import SourceTables
from rxcohort.settings import Settings
from rxcohort.settings.definitions import form
from rxcohort.settings.definitions.compiler import Undated, events_of
from rxcohort.settings.source import SourceSettings
from rxcohort.stages.imports import IMPORTS, as_quality, has_imports, imports_version, write_imports
from rxcohort.stages.ingest import covered_timelines
from rxcohort.stages.step import Step, Workspace
from rxcohort.tables import definitions as tables
from rxcohort.tables.cautions import numbered
from rxcohort.tables.claims import CODES

#: Writes `packed_periods`, and returns cautions.
_Packer = Callable[[tuple, SourceSettings, Workspace], list[str]]


def steps(settings: Settings) -> list[Step]:
    dated = {}
    for name, definition in settings.definitions.items():
        with suppress(Undated):
            dated[name] = events_of(definition, name)
    if not dated:
        return []
    undated = [name for name in settings.definitions if name not in dated]
    forms, source = tuple(dated.values()), settings.source
    is_all_atlas = all(map(is_atlas, forms))
    return [
        Step(
            "definitions",
            "definitions",
            partial(_find_periods, _pack_from_source if is_all_atlas else _pack_from_timelines, dated, undated, source),
            needs=() if is_all_atlas else ("ingest",),
            settings=[{n: d.model_dump(exclude_defaults=True) for n, d in settings.definitions.items()}, source],
            outside=partial(imports_version, forms, source) if has_imports(forms) else None,
            rows_read=tables.DEFINITION_QUALITY if is_all_atlas else None,
        )
    ]


def _find_periods(
    pack: _Packer, dated: dict[str, form.Finder], undated: list[str], source: SourceSettings, space: Workspace
) -> None:
    cautions = [f"{name} is met or not on a given day, and has no periods of its own." for name in undated]
    cautions += pack(tuple(dated.values()), source, space)
    packed = space.read(tables.PACKED_PERIODS)
    space.write(tables.PERIODS, unpack_periods(packed, [*dated]))
    space.write(tables.INCIDENCE, sum_incidence(packed, [*dated]))
    space.write(tables.DEFINITION_CAUTIONS, numbered(cautions))
    for table in tables.PACKED_PERIODS, *IMPORTS:
        space.discard(table)


def _pack_from_timelines(forms: tuple, source: SourceSettings, space: Workspace) -> list[str]:
    codes, cautions, concept_sets = space.collect(CODES), [], None
    if has_imports(forms):
        cautions, concept_sets = write_imports(forms, source, space), space.collect(tables.CONCEPT_SETS)
    bindings = Bindings.of(forms, codes, concept_sets)
    # Unlike a study, this needs `details` for plain lists too: a period ends on its event's recorded end date.
    people = covered_timelines(space).drop("remarks", "digest", "source_rows")
    cautions += list_cautions(map(code_list, bindings.code_ids), codes)
    cautions += definition_cautions(forms, SparkRows(people), bindings, codes)
    if has_imports(forms):  # ATLAS cohorts also hold people whom ingest has left out.
        people = with_imported(people, space.read(tables.IMPORTED_ROWS), "full")
    schema = tables.PACKED_PERIODS.schema(dict(people.dtypes)["person_id"])
    pack = partial(pack_periods, finders=forms, bindings=bindings)
    space.write(tables.PACKED_PERIODS, map_batches(people, pack, schema))
    return cautions


@explained_file_errors()
def _pack_from_source(forms: tuple, source: SourceSettings, space: Workspace) -> list[str]:
    """ATLAS cohorts alone are found in the task that gathers their rows, so the rows are never stored."""
    omop = SourceTables(space.spark, source)
    bindings = Bindings.of(forms, None, resolve_concept_sets(form.nodes(forms, frozenset), omop))
    rows, pack = import_rows(forms, bindings, omop, None), partial(pack_periods, finders=forms, bindings=bindings)
    schema = tables.PACKED_PERIODS.schema(dict(rows.dtypes)["person_id"])
    space.write(tables.PACKED_PERIODS, map_lists(rows, lambda batches: map(pack, gather(bounded(batches))), schema))
    space.write(tables.DEFINITION_QUALITY, as_quality(omop.count(bindings.columns)))
    return [*dict.fromkeys(omop.cautions), *describe_losses(space.read(tables.PACKED_PERIODS), source.max_unreadable)]
