"""What the steps of a study work with: its settings and codes, and the place where its tables are."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, TypeVar

import pandas as pd

from rxcohort.cohorts.code_groups import SourceGroups
from rxcohort.cohorts.covariates import LABELS, Covariates, code_shares
from rxcohort.cohorts.design import Design, resolve_design, with_named_covariates
from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.cohorts.outcomes import Outcomes, first_day_at_risk, resolve_outcomes
from rxcohort.cohorts.rows import Rows
from rxcohort.cohorts.summary_vectors import CodeVectors, code_vectors
from rxcohort.errors import UserError
from rxcohort.settings.conflicts import searches_of
from rxcohort.settings.definitions import form
from rxcohort.settings.study import StudySettings
from rxcohort.study.adjustments import CRUDE, METHODS
from rxcohort.study.chunks import Cohort
from rxcohort.study.strata import Clusters, Stratum, member_strata, stratum_names
from rxcohort.tables.censoring import STAYING
from rxcohort.tables.claims import HIERARCHY
from rxcohort.tables.embedding import CODE_GROUPS, EMBEDDINGS
from rxcohort.tables.study import ADJUSTMENTS, COHORT, FOLLOW_UP, MEMBER_WEIGHTS, MEMBERS, without_study
from rxcohort.tables.table import Table

_Made = TypeVar("_Made")


class Store(Protocol):
    """Where the tables of one study are kept, beside `timelines` and any `embeddings`. No row names the study."""

    def has(self, table: Table) -> bool: ...

    def rows(self, table: Table) -> Rows:
        """A table that grows with the cohort, in the hands of the executor that suits its size."""

    def collect(self, table: Table) -> pd.DataFrame:
        """A table that does not grow with the cohort, in the order of its key."""

    def clusters(self, search: str) -> Clusters:
        """The result of one of the settings' `subgroups`."""

    def write(self, table: Table, rows: Rows | pd.DataFrame) -> None: ...

    def discard(self, table: Table) -> None: ...

    def scratch(self) -> AbstractContextManager["Store"]:
        """A store with the same tables. What is written to it is gone afterwards."""


class MemoryStore:
    """A `Store` that is a dictionary of tables by name."""

    def __init__(self, tables: Mapping[Table, Rows | pd.DataFrame | None] = {}) -> None:
        self.tables: dict[str, Any] = {table.name: rows for table, rows in tables.items() if rows is not None}

    def has(self, table: Table) -> bool:
        return table.name in self.tables

    def rows(self, table: Table) -> Rows:
        return self.tables[table.name]

    def collect(self, table: Table) -> pd.DataFrame:
        rows = self.tables[table.name]
        rows = rows.collect().to_pandas() if isinstance(rows, Rows) else rows
        return rows.sort_values(list(without_study(table).key), ignore_index=True)

    def clusters(self, search: str) -> Clusters:
        raise UserError(f"effects_by: {search} is no covariate, and a search for subgroups needs a warehouse.")

    def write(self, table: Table, rows: Rows | pd.DataFrame) -> None:
        self.tables[table.name] = rows if isinstance(rows, Rows) else rows[without_study(table).names]

    def discard(self, table: Table) -> None:
        del self.tables[table.name]

    @contextmanager
    def scratch(self) -> Iterator["MemoryStore"]:
        other = MemoryStore()
        other.tables = dict(self.tables)
        yield other


class VariantStore(MemoryStore):
    """Keeps in memory what is there already, and leaves the rest to a `scratch` store."""

    def __init__(self, scratch: Store) -> None:
        super().__init__()
        self._scratch = scratch

    def has(self, table: Table) -> bool:
        return super().has(table) or self._scratch.has(table)

    def rows(self, table: Table) -> Rows:
        return super().rows(table) if super().has(table) else self._scratch.rows(table)

    def collect(self, table: Table) -> pd.DataFrame:
        return super().collect(table) if super().has(table) else self._scratch.collect(table)

    def write(self, table: Table, rows: Rows | pd.DataFrame) -> None:
        if isinstance(rows, LocalRows | pd.DataFrame):
            super().write(table, rows)
        elif table is not COHORT:  # No later step reads it.
            self._scratch.write(table, rows)

    def discard(self, table: Table) -> None:
        if self.tables.pop(table.name, None) is None:
            self._scratch.discard(table)


@dataclass(frozen=True)
class Study:
    """What the steps of a study know besides its tables."""

    settings: StudySettings
    """A `claims_lag_days` must have been turned into `data_through`."""
    codes: pd.DataFrame
    seed: int
    source_cautions: Sequence[str] = ()
    concept_sets: pd.DataFrame | None = None
    is_variant: bool = False
    """Whether only its primary estimates are wanted."""
    imported: Sequence[form.Imported] = field(default=())
    """For a variant, the `imported_forms` of its study."""
    shared: dict[tuple, Any] = field(default_factory=dict)
    """What has been made from the source's codes and embeddings, which all studies of that source can use."""

    @cached_property
    def imported_forms(self) -> Sequence[form.Imported]:
        """The imported parts of all the definitions whose rows the members carry."""
        return self.imported or form.nodes(self.settings.every_form(), form.Imported)

    @cached_property
    def design(self) -> Design:
        return resolve_design(self.settings, self.codes, self.concept_sets, self.imported_forms)

    @cached_property
    def outcomes(self) -> Outcomes:
        return resolve_outcomes(self.settings, self.codes)

    def covariates(self, store: Store) -> tuple[Covariates, pd.DataFrame]:
        """The covariates, and the `LABELS` of each of their numbers."""
        design = self.design

        def source_groups() -> SourceGroups:
            known = (store.collect(table) if store.has(table) else None for table in (HIERARCHY, CODE_GROUPS))
            assert design.comorbidities
            return SourceGroups(self.codes, design.is_covariate, design.comorbidities.conditions, *known)

        groups = self._once(source_groups).in_cohort(code_shares(store.rows(MEMBERS), len(self.codes)))
        labels = [with_named_covariates(self.codes[LABELS], design), groups.labels[LABELS]]
        return Covariates.of(design, groups), pd.concat(labels, ignore_index=True)

    def vectors(self, store: Store) -> CodeVectors:
        """The indication vectors of the covariates."""

        def vectors() -> CodeVectors:
            return code_vectors(store.collect(EMBEDDINGS), self.design.is_covariate)

        return self._once(vectors)

    def _once(self, make: Callable[[], _Made]) -> _Made:
        if (key := (make.__name__, self.design.is_covariate.tobytes())) not in self.shared:
            self.shared[key] = make()
        return self.shared[key]

    def shown_methods(self, store: Store) -> list[str]:
        """The methods that get estimates, the crude one first."""
        if (primary := self.settings.method) not in (methods := methods_of(store)):
            raise UserError(f"method: {primary} needs embeddings, and there are none.")
        return [m for m in methods if m in (CRUDE, primary) or (METHODS[m].is_always_run and not self.is_variant)]


def methods_of(store: Store) -> list[str]:
    """The methods that have weighed the members, in the order of the lists of `member_weights`."""
    return store.collect(ADJUSTMENTS)["method"].tolist()


def cohort_of(settings: StudySettings, store: Store) -> Cohort:
    """The members, once they are followed and weighed."""
    weights = store.rows(MEMBER_WEIGHTS).select("person_id", "treated", "propensity", "chunk", "sets", "weights")
    members = store.rows(FOLLOW_UP).join(weights)
    members = members.join(store.rows(STAYING)) if settings.censoring_weights else members
    return Cohort(members, methods_of(store), first_day_at_risk(settings))


def strata_of(study: Study, store: Store) -> dict[Stratum, tuple[str, str]]:
    return stratum_names(study.design, _clusters(study, store))


def with_strata(people: Rows, study: Study, store: Store) -> Rows:
    """The same members, with the column `strata` if the study has any."""
    if not study.settings.effects_by:
        return people
    return people.join(member_strata(store.rows(MEMBERS), study.design, _clusters(study, store)))


def _clusters(study: Study, store: Store) -> dict[str, Clusters]:
    return {name: store.clusters(name) for name in searches_of(study.settings)}
