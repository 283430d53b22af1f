"""The combinations of a study's settings that make no sense, each with its reason."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from rxcohort.errors import did_you_mean

if TYPE_CHECKING:
    from rxcohort.settings.study import StudySettings
    from rxcohort.settings.subgroups import SubgroupSettings

_TRAITS = ("sex", "age")


def conflicts(study: "StudySettings") -> Iterator[str]:
    for low, high in (
        ("min_age", "max_age"),
        ("first_index_date", "last_index_date"),
        ("first_index_date", "data_through"),
    ):
        if None not in (getattr(study, low), getattr(study, high)) and getattr(study, low) > getattr(study, high):
            yield f"{low} is after {high}" if "date" in low else f"{low} is above {high}"
    for name in study.outcomes.keys() & study.negative_controls:
        yield f"{name} is an outcome and a negative control"
    for name in study.recurrent.keys() - study.outcomes.keys():
        yield f"recurrent: {name} is no outcome.{did_you_mean(name, study.outcomes)}".rstrip(".")
    for name in "risk_at_days", "split_at_days", "effects_by", "variants", "self_controlled":
        if getattr(study, name) and not study.outcomes:
            yield f"{name} needs `outcomes`"
    yield from _about_entry(study)
    yield from _about_time_at_risk(study)
    if study.score_strata != type(study).model_fields["score_strata"].default and study.method != "stratified":
        yield "score_strata is for `method: stratified`"


def searches_of(study: "StudySettings") -> list[str]:
    """The entries of `effects_by` that are neither traits nor covariates, and so must be searches for subgroups."""
    return [by for by in study.effects_by if by not in (*_TRAITS, *study.covariates)]


def stratum_conflicts(study: "StudySettings", searches: Mapping[str, "SubgroupSettings"]) -> Iterator[str]:
    if len(set(study.effects_by)) < len(study.effects_by):
        yield "an entry stands twice"
    for by in searches_of(study):
        if by not in searches:
            hint = did_you_mean(by, [*_TRAITS, *study.covariates, *searches])
            yield f"{by} is not sex, age, or a name under `covariates` or `subgroups`.{hint}".rstrip(".")
        elif (drugs := searches[by].drugs) is not None:
            own = {entry.casefold() for side in ("target", "comparator") for entry in study.drugs(side)}
            # Its history then ends by the study's index date, so nothing that the drugs do can decide a cluster.
            if not own <= {entry.casefold() for entry in drugs}:
                yield f"the `drugs` of the search {by} must list those of both arms, so that both have clusters"


def _about_entry(study: "StudySettings") -> Iterator[str]:
    if study.drug_free_days and study.drug_free_days > study.washout_days:
        yield "drug_free_days is above washout_days, so a fill in those days could go unseen"


def _about_time_at_risk(study: "StudySettings") -> Iterator[str]:
    if study.index_day_at_risk and study.lag_days:
        yield "index_day_at_risk and lag_days contradict each other"
    if study.censoring_weights and study.follow_up != "as_treated":
        yield "censoring_weights make up for stopping, which ends only as-treated follow-up"
    if study.risk_at_days and study.outcomes and study.outcomes.keys() <= study.recurrent.keys():
        yield "risk_at_days needs an outcome that is not recurrent"
    last = study.risk_window_days or float("inf")
    if study.lag_days >= last:
        yield "lag_days leaves no day of risk_window_days at risk"
    if any(not study.lag_days < day <= last for day in study.risk_at_days):
        yield "risk_at_days must lie after lag_days and within risk_window_days"
    if any(not study.lag_days < day < last for day in study.split_at_days):
        yield "split_at_days must lie after lag_days and before the end of risk_window_days"
