"""Compiles what users write. A definition can be read in two ways: when it happens, and whether it is met on a day."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

from rxcohort.days import day_number
from rxcohort.settings.definitions import form
from rxcohort.settings.definitions.form import Bound, Condition, Finder, Range, Within
from rxcohort.settings.definitions.language import LIMITED, SUBJECTS, Dates, Definition, Limits

_WINDOW = {"within_days", "window"}


class Undated(ValueError):
    """A definition that is met or not on a given day stands where dates are needed."""


def events_of(definition: Definition, label: str, role: Any = "any") -> Finder:
    """When a definition happens. `label` is its place in the settings, and `role` is as in `Codes`."""
    if definition.given & _WINDOW:
        raise Undated(f"{label}: a window needs a day to count from, so it belongs in a criterion or under `with`")
    return _events(definition, label, role)


def condition_of(
    definition: Definition, label: str, may_look_ahead: bool = False, timing: Definition | None = None
) -> Condition:
    """Whether a definition is met on a given day. `timing` is a group around it whose window applies to each part."""
    given = definition.given
    if timing and given & _WINDOW:
        raise ValueError(f"{label}: it has a window, and so has the `any` or `all` around it; keep one")
    timing = definition if given & _WINDOW else timing
    if not given & {*SUBJECTS}:
        return form.all_of(*_of_the_day(definition))
    if definition.not_:
        return form.Some((condition_of(definition.not_, f"{label}.not", may_look_ahead, timing),), Range(0, 0))
    if given == {"definition"} and not timing:
        return condition_of(definition.definition, label, may_look_ahead)
    if (rest := given - _WINDOW - {"ongoing"}) in ({"any"}, {"all"}):
        parts = [condition_of(*part, may_look_ahead, timing) for part in _parts(definition, min(rest), label)]
        return form.Some(tuple(parts), Range(1 if definition.any else len(parts)))
    if timing and definition.all:
        raise ValueError(f"{label}: beside these other settings a window would not bind every part of `all`")
    timing = timing or definition
    first, last = timing.window or (None if timing.within_days is None else -timing.within_days, 0)
    if last > 0 and not may_look_ahead:
        raise ValueError(f"{label}: its window ends after the index date, and nothing later may decide who is studied")
    # A named definition has its periods, whose dates are all that a window can bind.
    day = "end" if timing.ongoing else "start" if definition.definition and definition.min_count == 1 else "since"
    earliest = () if first is None else (Bound(day, True, "start", first),)
    return form.Count(_events(definition, label, "any"), (Bound("start", False, "start", last), *earliest))


def _events(definition: Definition, label: str, role: Any) -> Finder:
    events = _subject(definition, label, role)
    if definition.min_count > 1 or not (definition.atlas or definition.definition):
        low, high = definition.days_apart or (1, math.inf)
        events = form.Repeated(events, definition.min_count, Range(max(low, 1), high))
    if definition.first:
        events = form.First(events)
    near, absent = (
        [condition_of(*part, True) for part in _parts(definition, key, label)] for key in ("with_", "without")
    )
    conditions = [*_of_the_day(definition), *near, *[form.Some(tuple(absent), Range(0, 0))] * bool(absent)]
    events = reduce(form.Where, conditions, events)
    if definition.lasts_days:
        events = form.Ended(events, (form.After("start", definition.lasts_days - 1),))
    return events if definition.gap_days is None else form.Merged(events, definition.gap_days)


def _subject(definition: Definition, label: str, role: Any) -> Finder:
    if definition.codes:
        limits = tuple((name, _range(given)) for name in LIMITED if (given := getattr(definition, name)))
        units, results = (tuple(map(str.lower, texts)) for texts in (definition.unit, definition.result))
        care = tuple(definition.setting), definition.principal
        return form.Codes(label, tuple(definition.codes), role, *care, limits, units, results)
    if definition.death:
        return form.Death()
    role = role if role == "exposure" else "any"
    if definition.definition:
        return events_of(definition.definition, label, role)
    if definition.atlas:
        return definition.atlas.form
    if definition.table:
        return form.Imported(form.Rows(definition.table.location))
    if definition.any:
        return form.Union(tuple(events_of(*part, role) for part in _parts(definition, "any", label)))
    dated, parts = [], _parts(definition, "all", label)
    for part, place in parts:
        if _has_window(part):
            raise Undated(f"{place}: a window needs a day to count from, so it belongs under `with` or `without`")
        dated += _dated_parts(part, place, role)
    if not dated:
        raise Undated(f"{label} needs something that has a date, such as `codes`; `not`, `age` and `sex` have none")
    return form.Combination(form.Union(tuple(dated)), form.all_of(*(condition_of(*part) for part in parts)))


def _dated_parts(definition: Definition, label: str, role: Any) -> list[Finder]:
    """The events of a definition, or if it has no dates, the events of its dated parts."""
    try:
        return [events_of(definition, label, role)]
    except Undated:
        parts = [*_parts(definition, "any", label), *_parts(definition, "all", label)]
        parts += [(definition.definition, label)] * bool(definition.definition)
        return [events for part in parts for events in _dated_parts(*part, role)]


def _has_window(definition: Definition) -> bool:
    """Whether it, or a part that is judged on the same day, has a window."""
    inner = definition.not_, definition.definition, *(definition.any or definition.all or ())
    return bool(definition.given & _WINDOW) or any(_has_window(part) for part in inner if part)


def _parts(definition: Definition, key: str, label: str) -> list[tuple[Definition, str]]:
    """The definitions under a setting, each with its label."""
    return [(part, f"{label}.{key.rstrip('_')}.{n}") for n, part in enumerate(getattr(definition, key) or ())]


def _of_the_day(definition: Definition) -> Iterator[Condition]:
    if definition.age:
        yield Within("age", (_range(definition.age),))
    if definition.sex:
        yield Within("sex", (Range(number := form.SEXES.index(definition.sex), number),))
    if definition.dates:
        yield Within("start", (_range(definition.dates),))


def _range(limits: Limits | Dates) -> Range:
    number: Any = day_number if isinstance(limits, Dates) else float
    low, high = limits.min, limits.max
    return Range(-math.inf if low is None else number(low), math.inf if high is None else number(high))
