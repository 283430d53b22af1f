"""Decides whether a step is out of date, by digests of all that its result depends on."""

import hashlib
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

from pydantic_core import to_json

from rxcohort.stages.code_version import code_version
from rxcohort.stages.step import Key, Step
from rxcohort.warehouse import Entry


class Fingerprint(NamedTuple):
    """Digests, kept apart so that a refresh can tell what has changed. All are empty for a step that never ran."""

    settings: str = ""
    code: str = ""
    inputs: str = ""
    outside: str = ""
    carried: str = ""
    """If a refresh updated or kept the tables, a digest of what it began from, on which such tables depend too."""
    void: str = ""
    """Not empty if the step has lost a table, or its stage has since failed on a changed table of the user's."""

    @classmethod
    def of(cls, step: Step, inputs: Sequence[object], outside: str) -> Self:
        return cls(
            digest(step.settings), code_version(step.build, step.update), digest([*inputs, *step.also_reads]), outside
        )

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*text.split("."))

    def carried_from(self, earlier: Self) -> Self:
        return self._replace(carried=digest(earlier))

    def matches(self, wanted: Self) -> bool:
        return self._replace(carried="") == wanted

    def matches_within(self, wanted: Self) -> bool:
        """Whether it matches but for changes outside the warehouse, such as to the source."""
        return self.matches(wanted._replace(outside=self.outside))

    def __str__(self) -> str:
        return ".".join(self if self.void else self[:-1])


def digest(value: object) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()[:20]


def outdated_steps(plan: Sequence[Step], entries: Sequence[Entry]) -> set[Key]:
    """The steps whose published fingerprint is not the present one, changes outside the warehouse aside."""
    published = {entry.key: entry.fingerprint for entry in entries}
    current: dict[Key, Fingerprint] = {}
    # A step that did without another was given the fingerprint that the other would have had.
    unbuilt: dict[Key, Fingerprint] = {}
    for step in plan:
        found, needs = Fingerprint.parse(published.get(step.key, "")), needed_keys(step, plan)
        inputs = [current.get(key, unbuilt.get(key)) for key in needs]
        if None in inputs:
            continue
        wanted = Fingerprint.of(step, inputs, digest(None))
        if found.matches_within(wanted) and all(key in current or key[0] in step.can_do_without for key in needs):
            current[step.key] = found
        elif step.is_dispensable:
            unbuilt[step.key] = wanted
    return {step.key for step in plan} - set(current)


def needed_keys(step: Step, plan: Sequence[Step]) -> list[Key]:
    own = {other.name for other in plan if other.scope == step.scope}
    return [each if isinstance(each, tuple) else (each, step.scope if each in own else "") for each in step.needs]


def with_needs(plan: Sequence[Step], units: Collection[Key]) -> list[Step]:
    """The steps of `units`, and of every unit that they need, directly or not."""
    wanted = set(units)
    for step in reversed(plan):
        if step.unit in wanted:
            needed = needed_keys(step, plan)
            wanted |= {other.unit for other in plan if other.key in needed}
    return [step for step in plan if step.unit in wanted]
