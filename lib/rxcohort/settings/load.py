"""Reads a settings file, and reports all its mistakes at once."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError

from rxcohort.errors import UserError
from rxcohort.locations import read_bytes, resolve
from rxcohort.settings.code_files import MOST_BYTES
from rxcohort.settings.mistakes import describe_mistakes
from rxcohort.settings.root import Settings

log = logging.getLogger(__name__)

MOST_VALUES, MOST_LEVELS = 1_000_000, 50
_TOO_MANY = f"there are more than {MOST_VALUES:,} values, counting each use of an anchor"
_TOO_DEEP = f"lists and groups are nested more than {MOST_LEVELS} deep"

#: What to write instead, by some words of PyYAML's message.
_YAML_ADVICE = {
    "alias": "Put a pattern that starts with * in quotes.",
    "character '`'": "Put a name that starts with a backtick in quotes.",
    "character '\\t'": "Indent with spaces, not tabs.",
}


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text, so that the codes `401.90` and `0031` keep their spelling; the schema converts them."""

    yaml_implicit_resolvers: ClassVar[dict] = {}  # type: ignore[misc]
    _composed = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self._composed > MOST_VALUES:  # To read the rest of a large file would take minutes.
            raise yaml.MarkedYAMLError(problem=_TOO_MANY)
        self._composed += 1
        return super().compose_node(parent, index)

    def fetch_tag(self) -> None:
        """YAML takes the `!` of an exclusion for a tag, and would read `! x` as `x`."""
        if self.peek(1) != "!":
            problem = 'put an entry that starts with ! in quotes, as in "!canagliflozin"'
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())
        super().fetch_tag()

    def construct_document(self, node: yaml.Node) -> Any:
        if problem := _excess(node):  # Asked before `<<` copies what each anchor stands for.
            raise yaml.MarkedYAMLError(problem=problem)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"(~|null|Null|NULL|)$"), [*"~nN", ""])
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"<<$"), ["<"])


class OpenSettings:
    """Settings as they were given, from a file or a dictionary, whose code-list files can be read again."""

    def __init__(self, given: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        self._file: str | None = None
        if isinstance(given, Mapping):
            self._origin, self._folder = "The settings", str(Path.cwd())
            self._values = copy_values(given)
        else:
            self._origin, self._file = str(given), resolve(str(given), Path())
            self._folder, self._content = self._file.rpartition("/")[0] + "/", read_bytes(self._file, MOST_BYTES)
            self._values = _read_yaml(self._content, self._origin)

    def current(self) -> Settings:
        """The settings, with what their code-list files hold now."""
        return parse_settings(self._values, self._folder, self._origin)

    def warn_if_edited(self) -> None:
        """Warn if the settings file is no longer the one that was opened."""
        with suppress(UserError):  # It may have been a temporary file.
            if self._file and read_bytes(self._file, MOST_BYTES) != self._content:
                log.warning("Warning: %s has changed. Open it again to use the new settings.", self._origin)


def load_settings(path: str | os.PathLike[str]) -> Settings:
    """Read and validate the settings file at a path or a URI."""
    return OpenSettings(path).current()


def parse_settings(values: Mapping[str, Any], folder: str | Path, origin: str = "The settings") -> Settings:
    """Validate `values`, whose relative paths start from `folder`."""
    try:
        return Settings.model_validate(values, context={"folder": folder, "definitions": _definition_names(values)})
    except ValidationError as error:
        raise UserError("\n  ".join([f"{origin}:", *describe_mistakes(error)])) from None


def _definition_names(values: Any) -> list:
    named = values.get("definitions") if isinstance(values, Mapping) else None
    return [*named] if isinstance(named, Mapping) else []


def copy_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of settings given in Python, which later changes to the caller's lists and dictionaries do not reach."""

    def copy(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: copy(item) for name, item in value.items()}
        return [*map(copy, value)] if isinstance(value, list | tuple) else value

    if problem := _excess(values):
        raise UserError(f"The settings: {problem}.")
    return copy(values)


def _read_yaml(content: bytes, origin: str) -> Any:
    try:
        return yaml.load(content, _TextLoader)
    except RecursionError:
        raise UserError(f"{origin}: {_TOO_DEEP}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "".join(f" {advice}" for sign, advice in _YAML_ADVICE.items() if sign in str(error))
        raise UserError(f"{origin}{line}: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise UserError(f"{origin} is not UTF-8 text.") from None


def _excess(top: object) -> str | None:
    """What is too large about values or YAML nodes, counting a shared part each time that it is used."""
    level, left = [top], MOST_VALUES
    for _ in range(MOST_LEVELS + 1):
        level = [*islice(chain.from_iterable(map(_inside, level)), left + 1)]
        if (left := left - len(level)) < 0:
            return _TOO_MANY
    return _TOO_DEEP if level else None


def _inside(value: object) -> Iterable[object]:
    if isinstance(value, yaml.MappingNode):
        return chain.from_iterable(value.value)
    if isinstance(value, yaml.SequenceNode):
        return value.value
    if isinstance(value, Mapping):
        return value.values()
    return value if isinstance(value, list | tuple) else ()
