"""The study stage: the steps of the pipeline, on the tables of the warehouse."""

import logging
import posixpath
from datetime import date
from functools import partial

import pandas as pd

from rxcohort.days import date_of
from rxcohort.settings import Settings
from rxcohort.settings.conflicts import searches_of
from rxcohort.settings.definitions import form
from rxcohort.settings.source import SourceSettings
from rxcohort.settings.study import StudySettings
from rxcohort.stages.fingerprint import Fingerprint, digest
from rxcohort.stages.imports import IMPORTS, has_imports, import_needs, imports_version, write_imports
from rxcohort.stages.step import Step, Workspace
from rxcohort.stages.study_store import StudyStore
from rxcohort.study.adjustments import METHODS
from rxcohort.study.looks import with_look
from rxcohort.study.pipeline import STEPS, StudyStep
from rxcohort.study.store import Study
from rxcohort.tables.cautions import numbered
from rxcohort.tables.claims import CODES
from rxcohort.tables.definitions import CONCEPT_SETS, IMPORT_QUALITY
from rxcohort.tables.effects import ESTIMATES, LOOKS
from rxcohort.tables.refresh import INTAKE
from rxcohort.tables.study import ARMS, IMPORT_CAUTIONS

log = logging.getLogger(__name__)

_BEFORE_TRAINING = ("imports", "cohort", "follow_up")
#: The defaults of format 2 that have changed since. A registered study's settings are told apart as they were then.
_FORMER_DEFAULTS = {"ratio": 1, "min_pair_share": 0.8}
_OTHER_STAGES = {"cohort": ("ingest",), "scores": ("train",)}


def steps(settings: Settings) -> tuple[list[Step], list[Step]]:
    """The steps that use no embeddings, and so can fail before any training; and the rest."""
    every = []
    for name, study in settings.studies.items():
        forms = study.every_form()
        every += [_imports_step(name, study, forms, settings.source)] if has_imports(forms) else []
        every += [_step(step, name, study, forms, settings.seed) for step in STEPS]
    return [s for s in every if s.name in _BEFORE_TRAINING], [s for s in every if s.name not in _BEFORE_TRAINING]


def _imports_step(name: str, settings: StudySettings, forms: tuple, source: SourceSettings) -> Step:
    return Step(
        "imports",
        "study",
        partial(_import, forms, source),
        ("ingest",),
        settings=import_needs(forms),
        outside=partial(imports_version, forms, source),
        scope=name,
        is_registered=settings.data_through is not None,
        rows_read=IMPORT_QUALITY,
        copy=_share_imports,
    )


def _import(forms: tuple, source: SourceSettings, space: Workspace) -> None:
    space.write(IMPORT_CAUTIONS, numbered(write_imports(forms, source, space)))


def _share_imports(other: Workspace, space: Workspace) -> None:
    for table in *IMPORTS, IMPORT_CAUTIONS:
        space.share(table, other)


def _step(step: StudyStep, name: str, settings: StudySettings, forms: tuple, seed: int) -> Step:
    # The members carry what any of the study's definitions will look at.
    is_cohort = step.name == "cohort"
    imports, details = (
        ["imports"] * (is_cohort and has_imports(forms)),
        ["details"] * (is_cohort and form.needs_details(forms)),
    )
    searches = [("subgroups", by) for by in searches_of(settings)] * (step.name == "balance")
    changed = step.reads & _FORMER_DEFAULTS.keys()
    given = {key for key in changed & settings.model_fields_set if getattr(settings, key) != _FORMER_DEFAULTS[key]}
    reads = settings.model_dump(include=step.reads - changed, exclude_defaults=True)
    if given:
        reads = settings.model_dump(include={*reads, *given})
    also_reads = settings.model_dump(include={*step.also_reads, *changed})
    if is_cohort and settings.recurrent:  # Their earlier events are covariates.
        also_reads |= settings.model_dump(include={"recurrent": True, "outcomes": {*settings.recurrent}})
    return Step(
        step.name,
        "study",
        partial(_build, step, name, settings, forms, seed),
        (*step.needs, *_OTHER_STAGES.get(step.name, ()), *imports, *searches),
        settings=[seed, reads, *details],
        also_reads=(also_reads,),
        scope=name,
        is_registered=settings.data_through is not None,
        can_do_without=() if METHODS[settings.method].needs_embeddings and not settings.data_through else ("train",),
        needs_spark=False,
        # Each study keeps its own looks.
        copy=None if ESTIMATES in step.writes else partial(_copy, step, name),
    )


def _build(step: StudyStep, name: str, settings: StudySettings, forms: tuple, seed: int, space: Workspace) -> None:
    study = space.reuse(partial(_study, settings, forms, seed, space), INTAKE, CODES, IMPORT_CAUTIONS, CONCEPT_SETS)
    step.run(study, StudyStore(space, name, forms))
    if ESTIMATES in step.writes:
        _add_look(name, settings, forms, space)


def _study(settings: StudySettings, forms: tuple, seed: int, space: Workspace) -> Study:
    if settings.claims_lag_days:
        settings = settings.model_copy(update={"data_through": _last_date(settings, space)})
    cautions, concept_sets = [*space.collect(INTAKE)["cautions"].item()], None
    if has_imports(forms):
        cautions, concept_sets = [*space.collect(IMPORT_CAUTIONS)["caution"], *cautions], space.collect(CONCEPT_SETS)
    return Study(settings, space.collect(CODES), seed, cautions, concept_sets)


def _last_date(settings: StudySettings, space: Workspace) -> date:
    """The last day of claims that a study uses."""
    complete = date_of(int(space.collect(INTAKE)["last_claim_day"].item()) - settings.claims_lag_days)
    return min(complete, settings.data_through or date.max)


def _add_look(name: str, settings: StudySettings, forms: tuple, space: Workspace) -> None:
    earlier = space.collect(LOOKS) if space.has(LOOKS) else pd.DataFrame(columns=LOOKS.names)
    version, arms = space.collect(INTAKE)["source_version"].item(), arms_digest(settings)
    if has_imports(forms):
        version = digest([version, Fingerprint.parse(space.fingerprint(IMPORT_QUALITY)).outside])
    if {*earlier["arms"].dropna().tail(1)} - {arms}:
        log.warning(
            "Warning: %s compared other arms before. Those estimates stay in `looks`, but not in reports.", name
        )
    estimates = space.collect(ESTIMATES).assign(arms=arms)
    space.write(LOOKS, with_look(earlier, estimates, _last_date(settings, space), version))


def arms_digest(settings: StudySettings) -> str:
    """A digest of what a study compares: the entries, concept sets and tables of each arm, in any order."""

    def names(source: object) -> list[str]:
        match source:
            case form.Codes(entries=entries):
                return [entry.lower() for entry in entries]
            case form.Imported(events):
                return [name for inner in form.sources(events) for name in names(inner)]
            case form.Rows(table, concepts, source_concepts):
                # A user's table may move, or come in a new folder with each delivery.
                return [posixpath.basename(table), *(form.name_of(s) for s in (concepts, source_concepts) if s)]
        return []

    return digest([sorted({n for source in form.sources(settings.arm(arm)) for n in names(source)}) for arm in ARMS])


def _copy(step: StudyStep, name: str, other: Workspace, space: Workspace) -> None:
    for table in filter(other.has, step.writes):
        StudyStore(space, name).copy(table, other)
