"""Dated events of a batch of people, and what can be done with them whatever they are events of. Needs no JVM."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from rxcohort.claims.timelines import owners_of
from rxcohort.settings.definitions.form import Range

#: Later than any day, yet safe to add days to in 32 bits. Its negative stands for an unknown end.
NEVER = 2**30


class Events(NamedTuple):
    """One entry an event, in the order of person, start and row. A period includes both its ends."""

    person: np.ndarray
    start: np.ndarray
    end: np.ndarray
    since: np.ndarray
    """The day of the first of the claims that make up a repeated event."""
    row: np.ndarray
    """The position of the imported row that the event came from."""
    spell_start: np.ndarray
    spell_end: np.ndarray
    """The spell of coverage that the event starts in, once that has been looked up."""

    @classmethod
    def of(cls, person: np.ndarray, start: np.ndarray, end: np.ndarray, row: np.ndarray | None = None) -> Self:
        person, start, end = (np.asarray(each, np.int32) for each in (person, start, end))
        never = np.full(len(start), NEVER, np.int32)
        return cls(person, start, end, start, never if row is None else row.astype(np.int32), -never, never)

    @property
    def size(self) -> int:
        return len(self.person)

    @property
    def keys(self) -> np.ndarray:
        return key(self.person, self.start)

    def at(self, chosen: np.ndarray) -> "Events":
        positions = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return Events(*(column[positions] for column in self))


def key(people: np.ndarray, days: np.ndarray) -> np.ndarray:
    """One number that sorts by person and then by day."""
    return (people.astype(np.int64) << 32) + np.clip(days, -NEVER - 1, NEVER + 1)


def within(values: np.ndarray, *ranges: Range) -> np.ndarray:
    """Whether each value is in any of `ranges`, or outside all of them if they ask for that. NaN is neither."""
    inside = np.zeros(len(values), bool)
    for low, high, _ in ranges:
        inside |= (values >= np.float64(low)) & (values <= np.float64(high))
    return ~inside & ~np.isnan(values) if ranges[0].is_outside else inside


def union(parts: Sequence[Events]) -> Events:
    if len(filled := [part for part in parts if part.size] or parts[:1]) == 1:
        return filled[0]
    events = Events(*map(np.concatenate, zip(*filled, strict=True)))
    return events.at(np.lexsort([events.row, events.keys]))


def first(events: Events, from_the_end: bool = False) -> Events:
    """Each person's first event; with `from_the_end`, their first event on the last day that has any."""
    if not from_the_end:
        return events.at(_run_starts(events.person))
    keys = events.keys
    return events.at(np.searchsorted(keys, keys[np.flatnonzero(np.diff(events.person, append=-1))]))


def covered(events: Events, spells: Events, days_before: int, days_after: int) -> Events:
    """An event for each spell that an event starts in, with so many days to spare."""
    low, high = (np.searchsorted(spells.person, events.person, side) for side in ("left", "right"))
    offsets = np.append(0, np.cumsum(high - low))
    owners = owners_of(offsets)
    spell = low[owners] + np.arange(len(owners)) - offsets[owners]
    starts = events.start[owners]
    fits = (spells.start[spell] + max(days_before, 0) <= starts) & (starts + max(days_after, 0) <= spells.end[spell])
    return events.at(owners[fits])._replace(spell_start=spells.start[spell[fits]], spell_end=spells.end[spell[fits]])


def repeated(events: Events, count: int, apart: Range) -> Events:
    """One event for each day that ends a run of `count` days, with the first day of its shortest run as `since`."""
    days = _joined(events, _run_starts(events.keys))
    if count == 1:
        return days
    runs = days._replace(since=days.start)
    for _ in range(count - 1):
        earlier = np.searchsorted(runs.keys, days.keys - int(apart.low), "right") - 1
        candidates = np.flatnonzero(earlier >= 0)
        ends, before = days.at(candidates), runs.at(earlier[candidates])
        runs = ends._replace(since=before.since).at(
            (before.person == ends.person) & (ends.start - before.start <= apart.high)
        )
    return runs


def merged(events: Events, gap_days: int) -> Events:
    reach = np.maximum.accumulate(key(events.person, events.end))
    is_new = np.diff(events.person, prepend=-1) != 0
    is_new[1:] |= events.keys[1:] > reach[:-1] + gap_days
    starts = np.flatnonzero(is_new)
    return _joined(events, starts)._replace(since=events.since[starts])


def next_start(anchors: Events, events: Events) -> np.ndarray:
    """For each anchor, the start of the person's first event on or after it; -NEVER if none is in its spell."""
    found = np.searchsorted(events.keys, anchors.keys)
    person, start = np.append(events.person, -1)[found], np.append(events.start, 0)[found]
    return np.where((person == anchors.person) & (start <= anchors.spell_end), start, -NEVER)


def last_end(anchors: Events, periods: Events) -> np.ndarray:
    """For each anchor, the end of the person's last period to start on or before it, or -NEVER."""
    found = np.searchsorted(periods.keys, anchors.keys, "right") - 1
    return np.where(np.append(periods.person, -1)[found] == anchors.person, np.append(periods.end, 0)[found], -NEVER)


def _run_starts(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(values, prepend=values[:1] - 1))


def _joined(events: Events, starts: np.ndarray) -> Events:
    """One event for each run of events that begins at one of `starts`."""
    if len(starts) == events.size:
        return events
    end, since = (np.maximum.reduceat(days, starts) for days in (events.end, events.since))
    return events.at(starts)._replace(end=end, since=since)
