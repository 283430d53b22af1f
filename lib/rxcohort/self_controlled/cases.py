"""When each user of either drug is observed, when they are treated, and when they first have each outcome."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rxcohort.claims.timelines import list_array, list_offsets, list_values, owners_of
from rxcohort.cohorts.batches import values
from rxcohort.cohorts.design import Design
from rxcohort.cohorts.new_users import find_users
from rxcohort.cohorts.outcomes import Outcomes
from rxcohort.cohorts.rows import Rows
from rxcohort.cohorts.treatment import episodes
from rxcohort.definitions import events as ops
from rxcohort.definitions.events import NEVER, Events
from rxcohort.stats.case_series import Spans
from rxcohort.tables.self_controlled import OBSERVED_USERS
from rxcohort.tables.study import ARMS


def find_cases(timelines: Rows, design: Design, outcomes: Outcomes, period: tuple[int, int]) -> Rows:
    """The rows of `observed_users`. No day outside `period` is observed: the code lists must hold throughout it."""
    return find_users(timelines, design).map(lambda users: _observe(users, design, outcomes, period), OBSERVED_USERS)


def _observe(users: pa.RecordBatch, design: Design, outcomes: Outcomes, period: tuple[int, int]) -> pa.RecordBatch:
    people, count = design.people(users), len(users)
    observed = _observed_time(users, people.spells, design, period)
    on_drugs = {name: episodes(arm, people, design.settings) for name, arm in zip(ARMS, design.arms, strict=True)}
    columns = {name: users[name] for name in ("person_id", "birth_year")}
    for name, found in {"observed": observed, **on_drugs}.items():
        columns[f"{name}_starts"], columns[f"{name}_ends"] = _lists(count, found.person, found.start, found.end)

    firsts = [ops.first(people.find(finder)) for finder in outcomes.finders]
    parts = [np.array([each.person, np.full(each.size, number), each.start]) for number, each in enumerate(firsts)]
    onsets = np.hstack([np.empty((3, 0), int), *parts])
    columns["outcomes"], columns["onsets"] = _lists(count, *onsets[:, np.argsort(onsets[0], kind="stable")])
    treated = np.concatenate([each.person for each in on_drugs.values()])
    return pa.RecordBatch.from_pydict(columns).take(np.intersect1d(observed.person, treated))


def _observed_time(users: pa.RecordBatch, spells: Events, design: Design, period: tuple[int, int]) -> Events:
    """Each spell of coverage after its washout, within the study's days and ages and the person's life."""
    settings, born = design.settings, values(users, "birth_year")[spells.person]
    deaths = users["death_day"].fill_null(NEVER).to_numpy()[spells.person]
    first = np.maximum(spells.start + settings.washout_days, period[0])
    last = np.minimum(np.minimum(spells.end, deaths), min(period[1], design.last_day))
    if settings.min_age is not None:
        first = np.maximum(first, _new_years_day(born + settings.min_age))
    if settings.max_age is not None:
        last = np.minimum(last, _new_years_day(born + settings.max_age + 1) - 1)
    return Events.of(spells.person, first, last).at(first <= last)


def _new_years_day(years: np.ndarray) -> np.ndarray:
    return (years - 1970).astype("datetime64[Y]").astype("datetime64[D]").astype(np.int64)


def _lists(people: int, owners: np.ndarray, *columns: np.ndarray) -> list[pa.ListArray]:
    offsets = np.searchsorted(owners, np.arange(people + 1))
    return [list_array(offsets, column.astype(np.int32)) for column in columns]


def spans_of(users: pa.RecordBatch, name: str) -> Spans:
    """The `observed`, `comparator` or `target` spans of some rows of `observed_users`."""
    starts, ends = users[f"{name}_starts"], users[f"{name}_ends"]
    return Spans(owners_of(list_offsets(starts)), list_values(starts), list_values(ends))


def observed_onsets(users: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the outcome and the day of each first event that falls in observed time, and so makes a case."""
    owners, days = owners_of(list_offsets(users["onsets"])), list_values(users["onsets"])
    is_observed = ops.last_end(Events.of(owners, days, days), Events.of(*spans_of(users, "observed"))) >= days
    return owners[is_observed], list_values(users["outcomes"])[is_observed], days[is_observed]


def cases_by_outcome(users: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each outcome that has cases, and their rows, with its day as `onset` in the place of the lists of outcomes."""
    owners, outcomes, days = observed_onsets(users)
    people = users.select([name for name in users.schema.names if name not in ("outcomes", "onsets")])
    for outcome in np.unique(outcomes).tolist():
        cases, onsets = people.take(owners[outcomes == outcome]), pa.array(days[outcomes == outcome])
        yield outcome, pa.RecordBatch.from_arrays([*cases.columns, onsets], [*cases.schema.names, "onset"])
