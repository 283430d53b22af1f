"""Words the mistakes that validation finds in the settings."""

import difflib
import re
import reprlib
from collections.abc import Iterator
from typing import get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rxcohort.settings.definitions.language import Definition
from rxcohort.settings.root import Settings
from rxcohort.settings.section import Section, sections_in

_MOST_PROBLEMS = 50


def describe_mistakes(error: ValidationError) -> list[str]:
    """One line for each mistake: where it is, and what to write."""
    problems = [_describe(detail) for detail in error.errors(include_url=False)[:_MOST_PROBLEMS]]
    if more := error.error_count() - len(problems):
        problems.append(f"and {more:,} more")
    return problems


def _describe(detail: ErrorDetails) -> str:
    where = ".".join(map(str, detail["loc"])) or "top level"
    match detail["type"]:
        case "extra_forbidden":
            return f"{where}: {_unknown(detail['loc'])}"
        case "missing":
            return f"{where}: is required"
        case "model_type" | "dict_type":
            return f"{where}: should be a group of `name: value` settings"
        case "value_error":
            return f"{where}: {detail['ctx']['error']}"
    return f"{where}: {detail['msg']}, not {reprlib.repr(detail['input'])}"


def _unknown(place: tuple) -> str:
    """Advice on an unknown setting. Only a slip in the spelling of a setting of the same section is corrected."""
    name, section = str(place[-1]).lower(), _section_at(place[:-1])
    near = difflib.get_close_matches(name, section.spellings(), cutoff=0.7)
    if slips := [each for each in near if _is_slip(name, each)]:
        return f"unknown setting; did you mean {slips[0]}?"
    if section is Definition and name in ("min_age", "max_age"):
        return f"in a definition, write age: {{{name[:3]}: ...}}"
    if name in _setting_names(Section):
        return "this setting belongs elsewhere; check its indentation"
    return "unknown setting"


def _is_slip(written: str, setting: str) -> bool:
    """Whether two names have the same words but for spelling and a unit. `min_age` is no slip for `max_age`."""
    ours, theirs = (re.findall(r"[^\W_]+", name) for name in (written, setting))
    if theirs[-1] in ("days", "weeks") and len(ours) < len(theirs):
        theirs.pop()
    if len(ours) != len(theirs):
        return "".join(ours) == "".join(theirs)
    pairs = [(one, other) for one, other in zip(ours, theirs, strict=True) if one != other]
    return all(a[0] == b[0] and difflib.SequenceMatcher(None, a, b).ratio() > 0.65 for a, b in pairs)


def _section_at(place: tuple) -> type[Section]:
    section: type[Section] = Settings
    is_name = False
    for key in place:
        field = None if is_name else section.spellings().get(key)
        is_name = field is not None and get_origin(field.annotation) is dict
        section = next(sections_in(field.annotation), section) if field else section
    return section


def _setting_names(section: type[Section]) -> Iterator[str]:
    yield from section.spellings()
    for subsection in section.__subclasses__():
        yield from _setting_names(subsection)
