"""When each person starts either arm, and when they take its drugs."""

from dataclasses import replace

import numpy as np

from rxcohort.definitions import events as ops
from rxcohort.definitions.events import NEVER, Events
from rxcohort.definitions.timeline_people import TimelinePeople
from rxcohort.settings.definitions import form
from rxcohort.settings.study import StudySettings


def treatment(arm: form.Finder) -> form.Finder:
    """Every fill of an arm's drugs at its doses. The conditions on starting the arm do not bind later fills."""
    match arm:
        case form.Where(events) | form.First(events) | form.Repeated(events):
            return treatment(events)
        case form.Union(parts):
            return form.Union(tuple(map(treatment, parts)))
        case form.Ended(events) | form.Merged(events):
            return replace(arm, events=treatment(events))
    return arm


def switches(arms: tuple[form.Finder, ...]) -> list[form.Finder]:
    """For each arm, the events by which somebody goes over to it: its fills, unless the other arm has those too."""
    one, other = (set(form.sources(arm)) for arm in arms)
    return [*arms] if one & other else [*map(treatment, arms)]


def episodes(arm: form.Finder, people: TimelinePeople, settings: StudySettings) -> Events:
    """All of each person's periods on an arm's treatment, with their `grace_days`. They do not overlap.

    The conditions on starting the arm do not bind them, and they are not cut to coverage.
    """
    fills = people.find(treatment(arm))
    ends = _treated_until(arm, people, fills, settings, np.full(fills.person.max(initial=0) + 1, -NEVER))
    return ops.merged(fills._replace(end=ends).at(ends >= fills.start), 0)


def stop_days(arm: form.Finder, people: TimelinePeople, index_days: np.ndarray, settings: StudySettings) -> np.ndarray:
    """The last day of the episode of an arm's treatment that holds each index date, with its `grace_days`."""
    began = of_first(from_days(people.find(arm), index_days), len(index_days), "since")
    return np.maximum(_treated_until(arm, people, on_days(index_days), settings, began), index_days)


def _treated_until(
    arm: form.Finder, people: TimelinePeople, days: Events, settings: StudySettings, stocked_from: np.ndarray
) -> np.ndarray:
    """For each of `days`, the end of the last episode begun by then. Stockpiles begin on `stocked_from`."""

    def until(part: form.Finder, days: Events) -> np.ndarray:
        match part if _has_combination(part) else None:
            case form.Combination(form.Union(parts)):
                return np.min([until(each, days) for each in parts], axis=0)
            case form.Union(parts):
                # One way of taking the treatment may carry on from where another ends.
                ends = np.max([until(each, days) for each in parts], axis=0)
                is_extended = ends > days.start
                if not is_extended.any():
                    return ends
                return until(part, days._replace(start=np.where(is_extended, ends, days.start)))
            case form.Where(events) | form.First(events) | form.Repeated(events):
                return until(events, days)
        fills = (
            _stockpiled(treatment(part), people, stocked_from) if settings.stockpiling else people.find(treatment(part))
        )
        # A refill is due on the day after the supply's last, and both the gap and the grace count from then.
        runs = ops.merged(fills._replace(end=fills.end + 1), longest_gap(settings))
        return ops.last_end(days, runs._replace(end=runs.end + settings.grace_days))

    return until(arm, days)


def _has_combination(arm: form.Finder) -> bool:
    match arm:
        case form.Combination():
            return True
        case form.Union(parts):
            return any(map(_has_combination, parts))
        case form.Where(events) | form.First(events) | form.Repeated(events):
            return _has_combination(events)
    return False


def longest_gap(settings: StudySettings) -> int:
    """The most days without supply that a refill bridges."""
    return settings.grace_days if settings.gap_days is None else settings.gap_days


def _stockpiled(fills: form.Finder, people: TimelinePeople, first_days: np.ndarray) -> Events:
    """The fills, each ending when all the supply of its drug so far is used up. Periods that are no fills stay."""
    if isinstance(fills, form.Union):
        return ops.union([_stockpiled(part, people, first_days) for part in fills.parts])
    drugs = people.fills_by_drug(fills).values() if isinstance(fills, form.Codes) else ()
    return ops.union([_end_to_end(from_days(each, first_days)) for each in drugs] or [people.find(fills)])


def _end_to_end(fills: Events) -> Events:
    fills = ops.repeated(fills, 1, form.Range())  # Fills of one day, such as two strengths, are taken together.
    supplies = (fills.end - fills.start + 1).astype(np.int64)
    total = np.cumsum(supplies)
    # Supply runs out at the latest of: each fill's day plus all that was supplied from that fill on.
    apart = fills.person.astype(np.int64) * (total[-1:] + 2 * NEVER)
    ends = np.maximum.accumulate(apart + fills.start - (total - supplies)) - apart + total - 1
    return fills._replace(end=np.minimum(ends, NEVER // 2).astype(np.int32))


def on_days(days: np.ndarray) -> Events:
    """One event for each person, on their day."""
    return Events.of(np.arange(len(days)), days, days)


def from_days(events: Events, days: np.ndarray) -> Events:
    """The events that start on or after their person's day."""
    return events.at(events.start >= days[events.person])


def of_first(events: Events, people: int, column: str = "start") -> np.ndarray:
    """For each person, a day of their first event; NEVER if they have none."""
    days, firsts = np.full(people, NEVER, np.int32), ops.first(events)
    days[firsts.person] = getattr(firsts, column)
    return days


def first_after(events: Events, days: np.ndarray) -> np.ndarray:
    """For each person, the start of their first event after their day; NEVER if they have none."""
    return of_first(from_days(events, days + 1), len(days))
