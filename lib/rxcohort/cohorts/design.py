"""A study's settings, with its definitions compiled and their code lists resolved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.code_index import CodeIndex, code_index
from rxcohort.claims.code_lists import CodeList
from rxcohort.claims.comorbidities import Comorbidities
from rxcohort.claims.drug_names import may_be_combination
from rxcohort.claims.starts import WASHOUT_DAYS
from rxcohort.claims.timelines import code_kinds
from rxcohort.cohorts.traits import TRAITS
from rxcohort.days import day_number
from rxcohort.definitions import checks
from rxcohort.definitions.bindings import Bindings, code_list
from rxcohort.definitions.timeline_people import TimelinePeople, Unseen
from rxcohort.errors import UserError
from rxcohort.settings.definitions import form
from rxcohort.settings.study import CRITERIA, StudySettings
from rxcohort.tables.study import ARMS


@dataclass(frozen=True)
class Design:
    settings: StudySettings
    kinds: np.ndarray
    """The kind of each code id, and then -1 for each named covariate."""
    is_covariate: np.ndarray
    """For each of those, whether scores, vectors and balance may use it."""
    arms: tuple[form.Finder, ...]
    """The events that start each of `ARMS`."""
    bindings: Bindings
    criteria: dict[str, dict[str, form.Condition]] = field(default_factory=lambda: {group: {} for group in CRITERIA})
    censors: tuple[form.Finder, ...] = ()
    comorbidities: Comorbidities | None = None
    unseen: Unseen | None = None
    """What `with_unseen` has found to be part of the treatment, besides `drugs` themselves."""

    @cached_property
    def drugs(self) -> np.ndarray:
        """The code ids of both arms."""
        lists = [each for arm in self.arms for each in form.entry_lists(arm)]
        return np.unique(np.concatenate([np.empty(0, int), *(self.bindings.code_ids[each] for each in lists)]))

    @property
    def hidden_on_index_day(self) -> Unseen:
        """The events of the index day that criteria and covariates do not see."""
        return self.unseen or Unseen(self.drugs, self.drugs[:0])

    @property
    def users_have_drugs(self) -> bool:
        """Whether everybody in an arm has one of `drugs`, as they need not if an arm is imported."""
        return all(isinstance(source, form.Codes) for arm in self.arms for source in form.sources(arm))

    @property
    def last_day(self) -> int:
        """Later data are ignored."""
        return day_number(self.settings.data_through or date.max)

    def people(self, timelines: pa.RecordBatch) -> TimelinePeople:
        """The people with all that is known of them by `last_day`."""
        last_days = np.full(len(timelines), self.last_day) if self.settings.data_through else None
        return TimelinePeople(timelines, self.bindings, last_days)

    def people_on(self, timelines: pa.RecordBatch, index_days: np.ndarray) -> TimelinePeople:
        """The people as they were known on their index date, but for that day's fills of the study's drugs."""
        return TimelinePeople(timelines, self.bindings, index_days, self.hidden_on_index_day)


def resolve_design(
    settings: StudySettings, codes: pd.DataFrame, concept_sets: pd.DataFrame | None = None, imported: Sequence = ()
) -> Design:
    """`imported` are further forms whose rows the people carry, as those of a study's variants are."""
    arms = tuple(map(settings.arm, ARMS))
    every_fill = [without_limits(each) for arm in arms for each in form.entry_lists(arm)]
    bindings = Bindings.of([*settings.forms().values(), *every_fill, *imported], codes, concept_sets)
    if all(map(is_plain, arms)):
        _refuse_shared_drugs([code_list(each) for each in reversed(every_fill)], codes)
    criteria = {group: settings.criteria(group) for group in CRITERIA}
    criteria["covariates"] |= settings.earlier_events()
    named = len(criteria["covariates"])
    design = Design(
        settings,
        kinds=np.append(code_kinds(codes), np.full(named, -1, np.int8)),
        is_covariate=np.append(~_excluded_covariates(settings).mask(codes, as_drugs=True), np.ones(named, bool)),
        arms=arms,
        bindings=bindings,
        criteria=criteria,
        censors=tuple(settings.events("censor").values()),
        comorbidities=Comorbidities.of(codes),
    )
    if any(run.count > 1 for run in form.nodes(arms, form.Repeated)):  # The first fills then precede the index date.
        design.is_covariate[[*code_index(codes).drugs(design.drugs.tolist())]] = False
    return with_unseen(design, codes)


def with_unseen(design: Design, codes: pd.DataFrame) -> Design:
    """The design, knowing its drugs as ingredients and OMOP concepts. An arm from a table could be any treatment."""
    index, ids = code_index(codes), set(design.drugs.tolist())
    of_omop = codes["code"][codes["system"] == "omop"]
    concepts = pd.to_numeric(of_omop.str.split().str[0], errors="coerce").reindex(codes.index)
    is_treatment, listed = codes["kind"].isin(["drug", "product", "procedure"]), [np.empty(0)]
    imported = [source for arm in design.arms for source in form.sources(arm) if isinstance(source, form.Imported)]
    for rows in (rows for source in imported for rows in form.sources(source.events)):
        if isinstance(rows, form.Rows) and rows.concepts is not None:
            listed.append(design.bindings.concept_ids[rows.concepts])
            ids |= index.leaves(codes["code_id"][is_treatment & concepts.isin(listed[-1])])
        else:
            ids |= set(codes["code_id"][is_treatment])
    of_arms = [{id_ for each in form.entry_lists(arm) for id_ in design.bindings.code_ids[each]} for arm in design.arms]
    own = set().union(*(_own_ingredients(leaves, index) for leaves in (*of_arms, ids.difference(*of_arms))))
    partners = {}
    for each, held in design.bindings.code_ids.items():
        others = index.drugs(set(held.tolist()) - ids) - own
        partners[each] = np.array([id_ for id_ in ids & index.ingredients.keys() if index.ingredients[id_] & others])
    ids |= own
    if design.settings.index_day_at_risk:  # Any of these could be the outcome, or follow from it.
        ids |= set(codes["code_id"][~codes["kind"].isin(["drug", "product"])])
    concept_ids = np.concatenate([*listed, concepts[sorted(ids)].dropna()]).astype(np.int64)
    return replace(design, unseen=Unseen(np.array(sorted(ids), int), concept_ids, partners))


def _own_ingredients(leaves: set[int], index: CodeIndex) -> set[int]:
    """The ingredients for whose sake an arm holds its products, as opposed to their partners in a combination."""
    parts = [index.drugs([leaf]) for leaf in leaves]
    own = {drug for part in parts for drug in part if len(part) == 1 or index.leaves([drug]) <= leaves}
    return own.union(*(part for part in parts if not part & own))


def is_plain(arm: form.Finder) -> bool:
    """Whether an arm is every fill of one code list."""
    return [arm] == [form.Repeated(without_limits(each)) for each in form.entry_lists(arm)]


def without_limits(codes: form.Codes) -> form.Codes:
    """The same list, in any setting and at any dose."""
    return replace(codes, settings=(), principal=False, limits=(), units=(), results=())


def with_named_covariates(codes: pd.DataFrame, design: Design) -> pd.DataFrame:
    """The `codes` table, and a row for each named covariate, which scores and balance treat as one more code."""
    names = [*design.criteria["covariates"]]
    named = pd.DataFrame({"kind": "covariate", "system": "named", "code": names, "name": names})
    return pd.concat([codes, named], ignore_index=True) if names else codes


def _refuse_shared_drugs(arms: Sequence[CodeList], codes: pd.DataFrame) -> None:
    """Only a combination may be in both arms, and it may not be all that an arm or a drug's name finds."""
    if not (shared := arms[0].ids(codes) & arms[1].ids(codes)):
        return
    index = code_index(codes)
    unsplit = {id_ for id_ in shared if len(index.drugs([id_])) == 1}
    wrong = {id_ for id_ in unsplit if not may_be_combination(codes["name"].iloc[id_])}
    for arm in arms:
        found = [index.leaves(ids) for entry, ids in arm.find(codes).items() if not entry.is_excluded]
        wrong.update(*(ids for ids in found if ids <= unsplit), shared if set().union(*found) <= shared else ())
    if wrong:
        names = codes["name"].iloc[sorted(wrong)].unique()
        raise UserError(f"target and comparator both hold {', '.join(names[:5])}{' and others' * (len(names) > 5)}.")


def plain_design(
    codes: pd.DataFrame, targets: Sequence[int], comparators: Sequence[int] = (), washout_days: int = WASHOUT_DAYS
) -> Design:
    """The new users of some drugs, given by code id, with every other setting at its default."""
    lists = {
        form.Codes(arm, (arm,), "exposure"): np.array(ids, np.int32)
        for arm, ids in zip(ARMS, (comparators, targets), strict=True)
    }
    settings = StudySettings.model_construct(target=[], comparator=[], washout_days=washout_days)
    arms = tuple(map(form.Repeated, lists))
    return Design(settings, code_kinds(codes), np.ones(len(codes), bool), arms, Bindings(lists))


def code_lists(settings: StudySettings) -> Iterator[CodeList]:
    """Every code list of a study, once for each place that gives it."""
    for definition in settings.forms().values():
        yield from map(code_list, form.nodes(definition, form.Codes))
    yield _excluded_covariates(settings)
    yield from (CodeList(f"match_check.{name}", entries) for name, entries in settings.match_check.items())


def matched_codes(settings: StudySettings, codes: pd.DataFrame) -> pd.DataFrame:
    """One row for each code that each entry of each list matched, and one for each entry that matched none."""
    pairs = [(*pair, found.label) for found in code_lists(settings) if found.entries for pair in found.matches(codes)]
    rows = pd.DataFrame(pairs, columns=["entry", "code_id", "list"]).astype({"code_id": "Int64"})
    rows = rows.drop_duplicates().merge(codes, how="left", on="code_id")
    return rows.fillna({"people": 0}).astype({"people": "int64"})


def require_systems(
    definitions: Sequence[form.Finder | form.Condition],
    codes: pd.DataFrame,
    washout_days: int,
    index_days: tuple[int, int],
    last_day: int,
) -> None:
    """Refuse a list that would go blind when the coding changes, between the first index date and `last_day`."""
    first_index, last_index = index_days
    for definition in definitions:
        if isinstance(definition, form.Condition):
            for count in form.nodes(definition, form.Count):
                limits = [bound.days for bound in count.bounds if bound.is_lower] or [-washout_days]
                checks.require_systems(count, codes, first_index + min(limits), last_index)
        else:
            # An earlier case that is coded in the other revision would pass for a new one.
            checks.require_systems(definition, codes, first_index - washout_days, last_day)


def _excluded_covariates(settings: StudySettings) -> CodeList:
    return CodeList("exclude_covariates", [e for e in settings.exclude_covariates if e.lower() not in TRAITS])
