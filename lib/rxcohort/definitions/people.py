"""Evaluates compiled definitions on one batch of people. Needs no JVM."""

import math
from abc import ABC, abstractmethod
from collections import OrderedDict

import numpy as np

from rxcohort.days import year_of
from rxcohort.definitions import events as ops
from rxcohort.definitions.counting import count_near
from rxcohort.definitions.events import NEVER, Events, within
from rxcohort.settings.definitions import form

_REMEMBERED = 16


class People(ABC):
    """A batch of people in whom definitions are found. With `last_days`, each record is cut at that person's day."""

    birth_years: np.ndarray
    """NaN where unknown."""
    sexes: np.ndarray
    """Positions in `form.SEXES`."""
    spells: Events

    def __init__(self, last_days: np.ndarray | None) -> None:
        self._last_days = last_days
        self._found: OrderedDict[form.Finder, Events] = OrderedDict()

    def find(self, finder: form.Finder) -> Events:
        found = self._found[finder] = self._found.pop(finder) if finder in self._found else self._find(finder)
        if len(self._found) > _REMEMBERED:
            self._found.popitem(last=False)
        return found

    def meet(self, condition: form.Condition, days: np.ndarray) -> np.ndarray:
        """Whether each person meets a condition on their day."""
        return self._holds(condition, Events.of(np.arange(len(days)), days, days))

    @abstractmethod
    def _read(self, source: form.Codes | form.Death | form.Rows | form.Imported) -> Events: ...

    def _column(self, column: form.Column, events: Events) -> np.ndarray:
        raise NotImplementedError

    def _labels(self, name: str, events: Events) -> np.ndarray:
        raise NotImplementedError

    def _so_far(self, events: Events) -> Events:
        if self._last_days is None:
            return events
        events = events.at(events.start <= self._last_days[events.person])
        return events._replace(end=np.minimum(events.end, self._last_days[events.person]).astype(np.int32))

    def _find(self, finder: form.Finder) -> Events:
        match finder:
            case form.Codes() | form.Death() | form.Rows() | form.Imported():
                return self._so_far(self._read(finder))
            case form.Union(parts):
                return ops.union([self.find(part) for part in parts])
        if not (events := self.find(finder.events)).size:
            return events
        match finder:
            case form.Where(_, condition):
                return events.at(self._holds(condition, events))
            case form.Covered(_, days_before, days_after):
                return ops.covered(events, self._so_far(self.spells), days_before, days_after)
            case form.First(_, from_the_end):
                return ops.first(events, from_the_end)
            case form.Repeated(_, count, apart):
                return ops.repeated(events, count, apart)
            case form.Merged(_, gap_days):
                return ops.merged(events, gap_days)
            case form.Ended(_, exits):
                days = np.array([self._exit_days(each, events) for each in exits])
                ends = np.where(days >= events.start, days, NEVER).min(axis=0).astype(np.int32)
                return events._replace(end=ends).at(ends < NEVER)
            case form.Trimmed(_, (first_day, last_day, _)):
                start, end = np.maximum(events.start, first_day), np.minimum(events.end, last_day)
                return Events.of(events.person, start, end).at(start <= end)

    def _exit_days(self, exit_: form.After | form.EndOf | form.Next, events: Events) -> np.ndarray:
        match exit_:
            case form.After(anchor, days):
                return np.minimum(getattr(events, anchor) + days, events.spell_end)
            case form.EndOf(periods):
                return ops.last_end(events, self.find(periods))
            case form.Next(censors):
                return ops.next_start(events, self.find(censors))

    def _holds(self, condition: form.Condition, anchors: Events) -> np.ndarray:
        match condition:
            case form.Some(conditions, wanted):
                return within(sum((self._holds(c, anchors) for c in conditions), np.zeros(anchors.size)), wanted)
            case form.Within(measure, ranges, divisor):
                values = self._measure(measure, anchors)
                if divisor:
                    values = values / np.where((below := self._column(divisor, anchors)) == 0, np.nan, below)
                return within(values, *ranges)
            case form.Count(finder, bounds, wanted, distinct, same_visit):
                events = self.find(finder)
                labels = None if distinct is None else self._labels(distinct, events)
                visits = (self._labels("visit", anchors), self._labels("visit", events)) if same_visit else None
                enough = int(wanted.high + 1 if math.isfinite(wanted.high) else wanted.low)
                return within(count_near(anchors, events, bounds, max(enough, 0), labels, visits), wanted)

    def _measure(self, measure: str | form.Column, events: Events) -> np.ndarray:
        if isinstance(measure, form.Column):
            return self._column(measure, events)
        if measure == "sex":
            return self.sexes[events.person]
        days = events.start if measure in ("start", "age") else events.end
        if measure.startswith("age"):
            values = year_of(days) - self.birth_years[events.person]
        else:
            values = days - events.start if measure == "length" else days
        return np.where(days == -NEVER, np.nan, values)
