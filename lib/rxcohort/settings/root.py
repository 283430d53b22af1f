"""The top level of the settings file."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from rxcohort.settings.conflicts import conflicts, stratum_conflicts
from rxcohort.settings.definitions.compiler import condition_of
from rxcohort.settings.definitions.form import Rows, nodes
from rxcohort.settings.definitions.language import Defined, Definition
from rxcohort.settings.definitions.names import with_definitions
from rxcohort.settings.definitions.omop import is_omop
from rxcohort.settings.embedding import (
    ComparatorSettings,
    DisproportionalitySettings,
    EmbeddingSettings,
    EvaluationSettings,
    SweepSettings,
)
from rxcohort.settings.screen import ScreenSettings
from rxcohort.settings.section import OutputLocation, Section, TablesLocation, Text
from rxcohort.settings.source import SourceSettings
from rxcohort.settings.study import StudySettings
from rxcohort.settings.subgroups import SubgroupSettings


def _or_usual_report(report: Any, info: ValidationInfo) -> Any:
    if report != "":
        return report
    warehouse = info.data.get("warehouse", "")
    return f"{warehouse}/report" if warehouse.startswith("/") else "report"


def _as_spark_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _whole_definitions(definitions: dict[str, Definition], info: ValidationInfo) -> dict[str, Definition]:
    return _made_whole(definitions, definitions, lambda name, each: [condition_of(each, name, True)], info)


def _whole_studies(studies: dict, info: ValidationInfo) -> dict:
    if "definitions" not in info.data:  # They have mistakes of their own.
        return studies
    return _made_whole(studies, info.data["definitions"], lambda _, study: [*study.every_form()], info)


def _made_whole(named: dict, definitions: dict, compile_: Callable[[str, Any], list], info: ValidationInfo) -> dict:
    """`named`, with each name of a definition replaced by the definition. Raises unless all then compile."""
    whole, problems, source = {}, [], info.data.get("source")
    for name, each in named.items():
        try:
            whole[name] = with_definitions(each, definitions, name)
            tables = {rows.table for rows in nodes(tuple(compile_(name, whole[name])), Rows)}
            if source and source.layout != "omop" and any(map(is_omop, tables)):
                raise ValueError("an `atlas` cohort needs a source in the omop layout")
        except ValueError as error:
            problems.append(str(error) if str(error).startswith(name) else f"{name}: {error}")
    if problems:
        raise ValueError("\n    ".join(problems))
    return whole


class Settings(Section):
    warehouse: TablesLocation
    """Where results are kept: a folder, a cloud URI, or `catalog.schema`. Write `./a.b` for a folder named so."""
    source: SourceSettings
    """The claims."""
    report: Annotated[OutputLocation, BeforeValidator(_or_usual_report)] = Field(default="", validate_default=True)
    """The folder or URI for report.html. By default `report` in a local warehouse, or else beside the settings."""
    min_cell_count: int = Field(11, ge=5, le=1000)
    """The least count that a report shows. [The others are rounded](report.md#small-counts) to at least this."""
    about: Text | None = None
    """A few sentences that head the report, such as what the data are."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Fixes every random choice."""
    spark: dict[Text, Annotated[str, BeforeValidator(_as_spark_text)]] = {}
    """Spark properties, for a session that rxcohort starts itself."""
    embedding: EmbeddingSettings = EmbeddingSettings()
    """How the embeddings are learned."""
    disproportionality: DisproportionalitySettings = DisproportionalitySettings()
    """How RRR and the Gamma-Poisson Shrinker are counted."""
    sweep: SweepSettings = SweepSettings()
    """The skip-gram settings that `sweep` tries."""
    evaluation: EvaluationSettings | None = None
    """A reference list to judge the embeddings by."""
    comparators: ComparatorSettings | None = None
    """Drugs to propose comparators for."""
    definitions: Annotated[dict[Text, Defined], AfterValidator(_whole_definitions)] = {}
    """Definitions, by name. Studies can use them, and the table `periods` has their dates."""
    studies: Annotated[dict[Text, StudySettings], AfterValidator(_whole_studies)] = {}
    """Cohort studies, by name."""
    screen: ScreenSettings | None = None
    """A screen of many drugs against every outcome."""
    subgroups: Annotated[dict[Text, SubgroupSettings], AfterValidator(_whole_studies)] = {}
    """Searches for subgroups of a drug's users, by name."""

    @model_validator(mode="after")
    def _has_sound_studies(self) -> Self:
        problems = [
            f"studies.{name}.effects_by: {problem}"
            for name, study in self.studies.items()
            for problem in stratum_conflicts(study, self.subgroups)
        ]
        # Only now do the studies have their named definitions.
        problems += [f"studies.{name}: {each}" for name, study in self.studies.items() for each in conflicts(study)]
        if problems:
            raise ValueError("\n    ".join(problems))
        return self

    def own_tables(self) -> list[str]:
        """The locations of the user's tables that definitions and searches for subgroups read."""
        forms = [condition_of(each, name, True) for name, each in self.definitions.items()]
        forms += [*(f for each in self.studies.values() for f in each.every_form())]
        searched = [(*each.forms().values(),) for each in self.subgroups.values()]
        defined = [rows.table for rows in nodes((*forms, *searched), Rows) if not is_omop(rows.table)]
        return defined + [each.table for each in self.subgroups.values() if each.table]
