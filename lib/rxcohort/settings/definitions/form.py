"""The compiled form of a definition. A `Finder` gives dated events, and a `Condition` is true or false of each."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Literal, NamedTuple, TypeAlias, TypeVar

_Node = TypeVar("_Node")


class Range(NamedTuple):
    """Both limits are included. An unknown value is neither inside nor outside."""

    low: float = -math.inf
    high: float = math.inf
    is_outside: bool = False


class Concept(NamedTuple):
    """An item of an ATLAS concept set."""

    id: int
    is_excluded: bool
    with_descendants: bool
    with_mapped: bool


ConceptSet = frozenset[Concept]


def name_of(concepts: ConceptSet) -> str:
    """A digest that is the same for equal concept sets."""
    return hashlib.sha256(repr(sorted(concepts)).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Codes:
    """The events of a code list in the timelines."""

    label: str = field(compare=False)
    """The setting that gives the list."""
    entries: tuple[str, ...]
    role: Literal["any", "exposure", "outcome"] = "any"
    """Decides which kind of code an entry means where it does not say."""
    settings: tuple[str, ...] = ()
    principal: bool = False
    limits: tuple[tuple[str, Range], ...] = ()
    """On `value`, `quantity`, `days_supply`, `strength_mg` or `daily_mg`."""
    units: tuple[str, ...] = ()
    results: tuple[str, ...] = ()

    @property
    def needs_details(self) -> bool:
        return bool(self.limits or self.units or self.results)


@dataclass(frozen=True)
class Death:
    """The day of death in the timelines."""


@dataclass(frozen=True)
class Rows:
    """The rows of an OMOP table as the source has them, or of the user's table at the location `table`."""

    table: str
    concepts: ConceptSet | None = None
    source_concepts: ConceptSet | None = None


@dataclass(frozen=True)
class Imported:
    """Events found in `Rows`. Observation periods and birth years come from the source, not the timelines."""

    events: "Finder"


@dataclass(frozen=True)
class Union:
    parts: tuple["Finder", ...]


@dataclass(frozen=True)
class Where:
    events: "Finder"
    condition: "Condition"


@dataclass(frozen=True)
class Combination(Where):
    """The events of any part by which all the parts are met. As a treatment, it lasts only while every part does."""

    events: Union


@dataclass(frozen=True)
class Covered:
    """The events that start in a spell of coverage, with so many days of it on each side."""

    events: "Finder"
    days_before: int = 0
    days_after: int = 0


@dataclass(frozen=True)
class First:
    """Each person's first event, or their last."""

    events: "Finder"
    from_the_end: bool = False


@dataclass(frozen=True)
class Repeated:
    """One event for each day that completes a run of `count` days with events, each `apart` from the one before."""

    events: "Finder"
    count: int = 1
    apart: Range = Range(1)  # noqa: RUF009


@dataclass(frozen=True)
class After:
    """An exit some days after the event's `start`, `end` or `spell_end`, and no later than the last of these."""

    anchor: str
    days: int = 0


@dataclass(frozen=True)
class EndOf:
    """An exit at the end of the period that the event starts in."""

    periods: "Finder"


@dataclass(frozen=True)
class Next:
    """An exit at the next of some events in the same spell."""

    events: "Finder"


@dataclass(frozen=True)
class Ended:
    """The events, each ending at its earliest exit. One whose exits all come before its start is left out."""

    events: "Finder"
    exits: tuple[After | EndOf | Next, ...]


@dataclass(frozen=True)
class Merged:
    """Periods, joined where one starts at most `gap_days` after another ends."""

    events: "Finder"
    gap_days: int


@dataclass(frozen=True)
class Trimmed:
    events: "Finder"
    days: Range


class Bound(NamedTuple):
    """A counted event's `start`, `end` or `since` is at least, or at most, `days` after a day of the tested event."""

    day: str
    is_lower: bool
    anchor: str
    days: int = 0


@dataclass(frozen=True)
class Count:
    """Whether the number of a person's `events` within `bounds` is `wanted`."""

    events: "Finder"
    bounds: tuple[Bound, ...]
    wanted: Range = Range(1)  # noqa: RUF009
    distinct: Literal["start", "concept", "visit"] | None = None
    same_visit: bool = False


@dataclass(frozen=True)
class Some:
    """Whether the number of `conditions` that hold is `wanted`."""

    conditions: tuple["Condition", ...]
    wanted: Range


class Column(NamedTuple):
    table: str
    name: str


@dataclass(frozen=True)
class Within:
    """Whether `measure`, or its ratio to `divisor`, is within any of `ranges`, or outside them all."""

    measure: Literal["start", "end", "length", "age", "age_at_end", "sex"] | Column
    ranges: tuple[Range, ...]
    divisor: Column | None = None


Finder: TypeAlias = (
    Codes | Death | Rows | Imported | Union | Where | Covered | First | Repeated | Ended | Merged | Trimmed
)
Condition: TypeAlias = Count | Some | Within
#: The numbers that the measure `sex` takes.
SEXES = ("U", "F", "M")


def all_of(*conditions: Condition) -> Some:
    return Some(conditions, Range(len(conditions)))


def nodes(top: object, kind: type[_Node]) -> list[_Node]:
    """The distinct parts of a type, at any depth, of a form or a tuple of forms."""
    return [*dict.fromkeys(node for node in _walk(top) if isinstance(node, kind))]


def sources(finder: Finder) -> list[Codes | Death | Rows | Imported]:
    """Where a finder's events come from, without what only its conditions look at."""
    match finder:
        case Codes() | Death() | Rows() | Imported():
            return [finder]
        case Union(parts):
            return [source for part in parts for source in sources(part)]
    return sources(finder.events)


def entry_lists(finder: Finder) -> list[Codes]:
    """The code lists among a finder's `sources`."""
    return [source for source in sources(finder) if isinstance(source, Codes)]


def needs_details(forms: tuple) -> bool:
    """Whether any of some forms can depend on the values, quantities or end dates of the timelines."""
    uses_ends = nodes(forms, Merged) or any(bound.day == "end" for bound in nodes(forms, Bound))
    return bool(uses_ends) or any(each.needs_details for each in nodes(forms, Codes))


def looks_ahead(node: Finder | Condition) -> bool:
    """Whether the days on which events start can depend on what is recorded after them."""
    match node:
        case Codes() | Death() | Rows():
            return False
        case Within(measure):
            return measure in ("end", "length", "age_at_end")
        case Union(parts) | Some(parts):
            return any(map(looks_ahead, parts))
        case Where(events, condition):
            return looks_ahead(events) or looks_ahead(condition)
        case Covered(days_after=days) if days > 0:
            return True
        case First(from_the_end=True):
            return True
        case Count(events, bounds) if any(bound.day == "end" for bound in bounds) and nodes(events, Merged):
            return True  # A later event can bridge a gap.
        case Count(bounds=bounds) if _reaches_ahead(bounds) and (bounds or not node.same_visit):
            return True
    return looks_ahead(node.events)


def uses_whole_eras(top: object) -> bool:
    """Whether a form tests the end, length or size of an OMOP era, which already holds the claims that come later."""
    ends = [count.events for count in nodes(top, Count) if any(bound.day == "end" for bound in count.bounds)]
    for where in nodes(top, Where):
        test = where.condition
        if isinstance(test, Within) and (looks_ahead(test) or isinstance(test.measure, Column)):
            ends.append(where.events)
    found = [source for events in ends for source in sources(events)]
    found += [inner for source in found if isinstance(source, Imported) for inner in sources(source.events)]
    return any(isinstance(source, Rows) and source.table in ("condition_era", "drug_era") for source in found)


def _reaches_ahead(bounds: tuple[Bound, ...]) -> bool:
    past = [b for b in bounds if b.anchor in ("start", "spell_start") and b.days <= 0]
    # On a given day it is known whether a stay ended earlier, but not yet whether it ends on that day.
    is_closed = any(not b.is_lower and (b.day == "start" or b.days < 0) for b in past)
    return not is_closed or any(b.anchor == "end" or (b.is_lower and b not in past) for b in bounds)


def _walk(node: object) -> Iterator[object]:
    yield node
    if is_dataclass(node) and not isinstance(node, Codes):
        node = tuple(getattr(node, each.name) for each in fields(node))
    for part in node if isinstance(node, tuple) else ():
        yield from _walk(part)
