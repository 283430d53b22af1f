"""Who enters a cohort, on which day, and why the others do not."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rxcohort.claims.timelines import list_array
from rxcohort.cohorts.batches import empty_batch, users_of, values
from rxcohort.cohorts.covariates import describe_history
from rxcohort.cohorts.design import Design, is_plain, without_limits
from rxcohort.cohorts.history import history_of
from rxcohort.cohorts.rows import Rows
from rxcohort.cohorts.treatment import from_days, of_first, on_days, switches, treatment
from rxcohort.days import day_number, year_of
from rxcohort.definitions import events as ops
from rxcohort.definitions.events import NEVER, Events
from rxcohort.definitions.timeline_people import TimelinePeople
from rxcohort.errors import UserError
from rxcohort.settings.definitions import form
from rxcohort.tables.arrow import arrow_type
from rxcohort.tables.study import ARMS, MEMBERS, USERS

ALL_TIME = (-NEVER, NEVER)
_ONE_DRUG = "Did not fill both drugs on the index date"
_MONOTHERAPY = "Started a single drug, and not in a combination"
_COMMON_PERIOD = "Index date in the period in which both drugs had starts"


class Screening(NamedTuple):
    """One entry a person."""

    in_arm: np.ndarray
    """[arm, person]: whether the fill of their index date was of that arm's. It can be of both."""
    index_days: np.ndarray
    is_start: np.ndarray
    rules: dict[str, np.ndarray]
    """Who meets each rule but the common period, which is known only once everybody is screened."""


class Enrolment(NamedTuple):
    steps: pd.DataFrame
    """The people left in each arm after each rule."""
    period: tuple[int, int]
    """The first and the last index day allowed by `common_period`."""


def screen(timelines: pa.RecordBatch, design: Design) -> Screening:
    settings, people, count = design.settings, design.people(timelines), len(timelines)
    starts = [people.find(arm) for arm in design.arms]
    entry = _entry(ops.union(starts), people, design, count)
    index_days = entry.start
    in_arm = np.array([_has_event_on(events, index_days) for events in starts])
    looks_from = entry.since if settings.drug_free_days else np.full(count, -NEVER)
    fills = [of_first(from_days(people.find(each), looks_from), count) for each in switches(design.arms)]
    other_drug_days = np.max(fills, axis=0)
    ages = year_of(index_days) - values(timelines, "birth_year")

    is_new, dates = {}, _date_rules(entry, design)
    if settings.drug_free_days or not all(map(is_plain, design.arms)):
        is_new = {name: met & (other_drug_days > index_days) for name, met in _drug_rule(entry, people, design).items()}
    rules = {_ONE_DRUG: ~(in_arm[0] & in_arm[1])}
    covered = _coverage_rule(entry, people, design)
    is_start = np.all([*(rules | is_new | covered).values()], axis=0)
    # Anybody's first fill on record is drug-free, so a finite washout tells only after the rules that pass over it.
    rules |= covered | dates | is_new if settings.drug_free_days else is_new | covered | dates
    if settings.monotherapy:
        rules[_MONOTHERAPY] = _count_ingredients(people, index_days, design) <= 1
    if settings.min_age is not None:
        rules[f"Aged {settings.min_age} or more"] = ages >= settings.min_age
    if settings.max_age is not None:
        rules[f"Aged {settings.max_age} or less"] = ages <= settings.max_age
    known = design.people_on(timelines, index_days)
    rules |= {f"History of {name}": known.meet(each, index_days) for name, each in design.criteria["require"].items()}
    rules |= {f"No history of {n}": ~known.meet(each, index_days) for n, each in design.criteria["exclude"].items()}
    if settings.later_use_of_other_drug == "exclude":
        rules["Never filled the other drug"] = other_drug_days == NEVER
    return Screening(in_arm, index_days, is_start, rules)


def _entry(starts: Events, people: TimelinePeople, design: Design, count: int) -> Events:
    """The event at which each person is judged. Its `since` is the first fill of an arm that takes several.

    Under a finite washout it is their first that qualifies, or failing that, the first of those that come nearest.
    """
    if design.settings.drug_free_days:
        rules = (
            _coverage_rule(starts, people, design) | _date_rules(starts, design) | _drug_rule(starts, people, design)
        )
        passed, most = np.cumprod([*rules.values()], axis=0).sum(axis=0), np.zeros(count, int)
        np.maximum.at(most, starts.person, passed)
        starts = starts.at(passed == most[starts.person])
    return on_days(of_first(starts, count))._replace(since=of_first(starts, count, "since"))


def _coverage_rule(starts: Events, people: TimelinePeople, design: Design) -> dict[str, np.ndarray]:
    days = design.settings.washout_days
    spell_ends = ops.last_end(starts._replace(start=starts.since - days), people.spells)
    return {f"Covered on the index date and for {days} days before it": spell_ends >= starts.start}


def _date_rules(starts: Events, design: Design) -> dict[str, np.ndarray]:
    rules = {}
    if first := design.settings.first_index_date:
        rules[f"Index date on or after {first}"] = starts.start >= day_number(first)
    if last := design.settings.last_index_date:
        rules[f"Index date on or before {last}"] = starts.start <= day_number(last)
    return rules


def _drug_rule(starts: Events, people: TimelinePeople, design: Design) -> dict[str, np.ndarray]:
    def last_use(uses: list[form.Finder]) -> np.ndarray:
        periods = ops.merged(people.find(form.Union(tuple(uses))) if uses else on_days(starts.start[:0]), 0)
        return ops.last_end(starts._replace(start=starts.since - 1), periods)

    fills: list[form.Finder] = [without_limits(each) for arm in design.arms for each in form.entry_lists(arm)]
    if not (days := design.settings.drug_free_days):
        return {"No earlier fill of either drug, at any dose": last_use(fills) == -NEVER}
    imported = [each for arm in design.arms for each in form.sources(arm) if isinstance(each, form.Imported)]
    lasting = [each for each in form.nodes((*map(treatment, design.arms),), form.Ended) if form.entry_lists(each)]
    is_free = last_use([*fills, *imported, *lasting]) < starts.since - days
    return {f"No fill or supply of either drug in the {days} days before": is_free}


def _count_ingredients(people: TimelinePeople, index_days: np.ndarray, design: Design) -> np.ndarray:
    """The distinct ingredients of each person's fills of the study's drugs, at any dose, on their index date."""
    taken: dict[int, np.ndarray] = {}
    for listed in (each for arm in design.arms for each in form.entry_lists(arm)):
        for drug, fills in people.fills_by_drug(without_limits(listed)).items():
            is_filled = _has_event_on(fills, index_days)
            taken |= {ingredient: is_filled | taken.get(ingredient, False) for ingredient in drug}
    return sum(taken.values(), np.zeros(len(index_days), int))


def _has_event_on(events: Events, days: np.ndarray) -> np.ndarray:
    return np.bincount(events.person[events.start == days[events.person]], minlength=len(days)) > 0


def tally(timelines: pa.RecordBatch, design: Design) -> pd.DataFrame:
    """Users of either drug, counted by arm, index day, and the first rule that they fail (empty for none)."""
    screening = screen(timelines, design)
    arms, people = np.nonzero(screening.in_arm)
    failed = np.select([~met[people] for met in screening.rules.values()], [*screening.rules], "")
    users = {"arm": arms, "day": screening.index_days[people], "is_start": screening.is_start[people], "failed": failed}
    return pd.DataFrame(users).value_counts(sort=False).rename("people").reset_index()


def enrolment(counts: pd.DataFrame, design: Design) -> Enrolment:
    """From the summed `tally`. Raises if an arm ends up empty."""
    users = "Filled" if design.settings.drug_free_days else "First fill of either drug was of"
    reasons = [f"{users} this arm's drug", *screen(_NOBODY, design).rules]
    failed, period = counts["failed"], ALL_TIME
    start_days = counts[counts["is_start"]].groupby("arm")["day"]
    if design.settings.common_period and start_days.ngroups == len(ARMS):
        period = start_days.min().max(), start_days.max().min()
        failed = failed.mask((failed == "") & ~counts["day"].between(*period), _COMMON_PERIOD)
        reasons.append(_COMMON_PERIOD)
    parts = []
    for arm, name in enumerate(ARMS):
        people = counts["people"][counts["arm"] == arm]
        dropped = people.groupby(failed).sum().reindex(reasons, fill_value=0).to_numpy()
        steps = {"step": range(len(reasons)), "reason": reasons, "people": people.sum() - dropped.cumsum()}
        parts.append(pd.DataFrame({**steps, "arm": name, "dropped": dropped, "outcome": None}))
    table = pd.concat(parts, ignore_index=True)
    if not (empty := table[table["people"] == 0].sort_values("step")).empty:
        comparators, targets = arm_sizes(table)
        raise UserError(
            f"An arm is empty: {targets:,} target and {comparators:,} comparator users are eligible. "
            f"Nobody in the {empty['arm'].iloc[0]} arm is left after the rule: {empty['reason'].iloc[0]}."
        )
    return Enrolment(table, period)


def arm_sizes(steps: pd.DataFrame) -> tuple[int, int]:
    """Comparators and targets after the last step."""
    sizes = steps.groupby("arm")["people"].min()
    return int(sizes["comparator"]), int(sizes["target"])


def enrol(timelines: pa.RecordBatch, design: Design, period: tuple[int, int]) -> pa.RecordBatch:
    """The eligible among `timelines`, as rows of `members`."""
    screening = screen(timelines, design)
    in_period = (screening.index_days >= period[0]) & (screening.index_days <= period[1])
    eligible = np.all([screening.in_arm.any(axis=0), in_period, *screening.rules.values()], axis=0)
    members, index_days = timelines.filter(pa.array(eligible)), screening.index_days[eligible]
    years, history = year_of(index_days), history_of(members, index_days, design)
    columns = {
        **_with_every_column(members),
        **describe_history(history, design.people_on(members, index_days), index_days, design),
        "treated": screening.in_arm[1, eligible],
        "index_day": index_days,
        "year": years,
        "age": years - values(members, "birth_year"),
    }
    return pa.RecordBatch.from_pydict({name: columns[name] for name in MEMBERS.names})


def find_users(timelines: Rows, design: Design) -> Rows:
    """The rows of `users`. This is a study's only scan of everybody."""

    def users(batch: pa.RecordBatch) -> pa.RecordBatch:
        batch = pa.RecordBatch.from_pydict(_with_every_column(batch))
        if design.users_have_drugs:
            return users_of(batch, design.drugs)
        people = design.people(batch)
        return batch.take(np.unique(np.concatenate([people.find(arm).person for arm in design.arms])))

    return timelines.select(*(name for name in USERS.names if name in timelines.schema.names)).map(users, USERS)


def new_users(users: Rows, design: Design) -> tuple[Rows, pd.DataFrame]:
    """The rows of `members`, and the attrition that leads to them."""
    keys = {"arm": "bigint", "day": "bigint", "is_start": "boolean", "failed": "string"}
    counts = users.map(lambda batch: tally(batch, design), keys | {"people": "bigint"}).sum_by(*keys)
    steps, period = enrolment(counts, design)
    return users.map(lambda batch: enrol(batch, design, period), MEMBERS), steps


def _with_every_column(timelines: pa.RecordBatch) -> dict[str, pa.Array]:
    """The columns of `users`. Those that no definition needs may be missing, and are then empty lists."""
    none, present = np.zeros(len(timelines) + 1, np.int32), timelines.schema.names
    return {
        name: timelines[name] if name in present else list_array(none, pa.array([], arrow_type(kind).value_type))
        for name, kind, _ in USERS.columns
    }


_NOBODY = empty_batch(pa.schema({name: arrow_type(kind) for name, kind, _ in USERS.columns if name != "person_id"}))
