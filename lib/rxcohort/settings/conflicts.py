"""The combinations of a study's settings that make no sense, each with its reason."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from rxcohort.errors import did_you_mean
from rxcohort.settings.definitions.language import Definition

if TYPE_CHECKING:
    from rxcohort.settings.study import StudySettings
    from rxcohort.settings.subgroups import SubgroupSettings

#: The age at which `effects_by: age` divides people.
OLDER_FROM = 65
_TRAITS = ("sex", "age")
_MATCHING_METHODS = ("embedding_caliper", "embedding", "propensity")


def conflicts(study: "StudySettings") -> list[str]:
    """All that is wrong with a study and its variants."""
    # The other settings that the primary analysis ignores still bear on the estimates beside it.
    problems = [*_contradictions(study), *_ignored(study, ("censoring_weights", "score_strata"))]
    for name in study.variants:
        problems += [f"variants.{name}: {each}" for each in _about_variant(study, name) if each not in problems]
    return problems


def searches_of(study: "StudySettings") -> list[str]:
    """The entries of `effects_by` that are neither traits nor covariates, and so must be searches for subgroups."""
    return [by for by in study.effects_by if by not in (*_TRAITS, *study.covariates)]


def stratum_conflicts(study: "StudySettings", searches: Mapping[str, "SubgroupSettings"]) -> Iterator[str]:
    for by in searches_of(study):
        if by not in searches:
            hint = did_you_mean(by, [*_TRAITS, *study.covariates, *searches])
            yield f"{by} is not sex, age, or a name under `covariates` or `subgroups`.{hint}".rstrip(".")
        elif (drugs := searches[by].drugs) is not None:
            own = {entry.casefold() for side in ("target", "comparator") for entry in study.drugs(side)}
            # Its history then ends by the study's index date, so nothing that the drugs do can decide a cluster.
            if not own <= {entry.casefold() for entry in drugs}:
                yield f"the `drugs` of the search {by} must list those of both arms, so that both have clusters"


def _about_variant(study: "StudySettings", name: str) -> Iterator[str]:
    given, variant = study.variants[name].model_fields_set, study.variant(name)
    changed = sorted(each for each in given if getattr(variant, each) != getattr(study, each))
    if not given:
        yield "it changes nothing"
    # The study is tied to its own data, and these decide which data those are.
    for each in sorted(given & {"data_through", "claims_lag_days"}):
        yield f"{each} is the same for a study and all its variants"
    if study.outcomes and not variant.outcomes:
        yield "it leaves no outcome to estimate"
    yield from _contradictions(variant)
    # The study's own estimate under another name would pass for a sign that it is robust.
    unused = _unused(variant)
    yield from [unused[each] for each in changed] if unused.keys() >= {*changed} else _ignored(variant, changed)


def _unused(study: "StudySettings") -> dict[str, str]:
    """The settings that have no bearing on the primary analysis, each with the reason."""
    unused = {}
    if study.follow_up != "as_treated":
        unused["censoring_weights"] = "censoring_weights make up for stopping, which ends only as-treated follow-up"
        unused |= {each: f"{each} is for as-treated follow-up" for each in ("grace_days", "gap_days", "stockpiling")}
    if study.method != "stratified":
        unused["score_strata"] = "score_strata is for `method: stratified`"
    if study.method not in _MATCHING_METHODS:
        for each in "ratio", "caliper", "exact", "min_pair_share", "half_life_days":
            unused[each] = f"{each} is for matching, which `method: {study.method}` does not do"
    return unused


def _ignored(study: "StudySettings", names: Iterable[str]) -> list[str]:
    """A reason for each setting of `names` that was changed from its default, but has no effect."""
    unused, fields = _unused(study), type(study).model_fields
    return [unused[each] for each in names if each in unused and getattr(study, each) != fields[each].default]


def _contradictions(study: "StudySettings") -> Iterator[str]:
    yield from _about_entry(study)
    yield from _about_outcomes(study)
    yield from _about_time_at_risk(study)


def _about_entry(study: "StudySettings") -> Iterator[str]:
    for low, high in (
        ("min_age", "max_age"),
        ("first_index_date", "last_index_date"),
        ("first_index_date", "data_through"),
    ):
        if None not in (getattr(study, low), getattr(study, high)) and getattr(study, low) > getattr(study, high):
            yield f"{low} is after {high}" if "date" in low else f"{low} is above {high}"
    if study.drug_free_days and study.drug_free_days > study.washout_days:
        yield "drug_free_days is above washout_days, so a fill in those days could go unseen"
    for side in "target", "comparator":
        yield from _about_arm(study, side)
    for name, definition in study.require.items():
        if definition in study.exclude.values():
            yield f"{name} is required and excluded"


def _about_arm(study: "StudySettings", side: str) -> Iterator[str]:
    given = getattr(study, side)
    if study.monotherapy and _has(given, "all"):
        yield f"monotherapy leaves nobody in the {side} arm, which needs `all` of several drugs"
    for name in ("monotherapy", "stockpiling") if _has(given, "atlas") or _has(given, "table") else ():
        if getattr(study, name):
            yield f"{name} needs fills and their ingredients, which the imported {side} arm does not have"
    if study.drug_free_days and _has(given, "first"):
        yield f"drug_free_days admits those who start again, which `first` forbids in the {side} arm"


def _about_outcomes(study: "StudySettings") -> Iterator[str]:
    for name, definition in study.outcomes.items():
        if name in study.negative_controls or definition in study.negative_controls.values():
            yield f"{name} is an outcome and a negative control"
    for name, definition in (study.outcomes | study.negative_controls).items():
        if name in study.recurrent and (_has(definition, "first", all) or _has(definition, "death", all)):
            yield f"recurrent: {name} can happen only once"
        if study.earlier_outcome_days is not None and _has(definition, "first"):
            yield f"earlier_outcome_days would keep old cases of {name} at risk, though only its `first` event counts"
    for name in study.recurrent:
        if name not in study.outcomes:
            yield f"recurrent: {name} is no outcome.{did_you_mean(name, study.outcomes)}".rstrip(".")
    for name in study.surveillance.planned_events(()) if study.surveillance else ():
        if name not in study.outcomes:
            yield f"surveillance.events: {name} is no outcome.{did_you_mean(name, study.outcomes)}".rstrip(".")
    for name in "risk_at_days", "split_at_days", "effects_by", "variants", "self_controlled", "surveillance":
        if getattr(study, name) and not study.outcomes:
            yield f"{name} needs `outcomes`"
    if study.surveillance and study.censoring_weights:
        yield "surveillance counts each event once, and so cannot use censoring_weights"
    if len(set(study.effects_by)) < len(study.effects_by):
        yield "effects_by: an entry stands twice"
    has_both_ages = (study.min_age or 0) < OLDER_FROM and (study.max_age is None or study.max_age >= OLDER_FROM)
    if "age" in study.effects_by and "age" not in study.covariates and not has_both_ages:
        yield f"effects_by: age divides people at {OLDER_FROM}, and min_age or max_age leaves nobody on one side"


def _has(definition: object, setting: str, of_parts: Callable[[Iterable[bool]], bool] = any) -> bool:
    """Whether a definition has a setting, itself or in the parts that give it its events."""
    if not isinstance(definition, Definition):
        return False
    parts = definition.any or [definition.definition]
    return bool(getattr(definition, setting)) or of_parts(_has(part, setting, of_parts) for part in parts)


def _about_time_at_risk(study: "StudySettings") -> Iterator[str]:
    if study.index_day_at_risk and study.lag_days:
        yield "index_day_at_risk and lag_days contradict each other"
    if study.risk_at_days and study.outcomes and study.outcomes.keys() <= study.recurrent.keys():
        yield "risk_at_days needs an outcome that is not recurrent"
    last = study.risk_window_days or float("inf")
    if study.lag_days >= last:
        yield "lag_days leaves no day of risk_window_days at risk"
    if any(not study.lag_days < day <= last for day in study.risk_at_days):
        yield "risk_at_days must lie after lag_days and within risk_window_days"
    if any(not study.lag_days < day < last for day in study.split_at_days):
        yield "split_at_days must lie after lag_days and before the end of risk_window_days"
