"""Writes the settings reference and the data dictionary from the declarations in the code."""

import importlib
import json
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from rxcohort import tables
from rxcohort.settings import Settings
from rxcohort.settings.definitions.language import Definition
from rxcohort.settings.section import Section, sections_in
from rxcohort.settings.source import Value
from rxcohort.settings.study import Variant
from rxcohort.tables.table import BLOB_ITEMS, Table

DOCS = Path(__file__).parents[1] / "docs"
NOTICE = "`make docs` writes this page from the code."


def settings_reference() -> str:
    lines = [
        "# Settings",
        "",
        "Settings are one YAML file, and relative paths start from its folder. Names may be in any letter case, and",
        f"dates are year-month-day. `rxcohort check CONF` lists every mistake at once. {NOTICE}",
    ]
    places: dict[type[Section], list[str]] = {}
    for path, section in _sections("", Settings):
        places.setdefault(section, []).append(f"`{path}`" if path else "Top level")
    for section, paths in places.items():
        lines += ["", f"## {', '.join(paths)}", *(["", " ".join(section.__doc__.split())] if section.__doc__ else [])]
        if section is not Variant:  # Its settings are those of a study.
            lines += ["", "| setting | default | meaning |", "|---|---|---|"]
            lines += [_row(f"`{name}`", _default(each), _meaning(each)) for name, each in section.spellings().items()]
    return "\n".join(lines) + "\n"


def data_dictionary() -> str:
    modules = [importlib.import_module(f"{tables.__name__}.{m.name}") for m in pkgutil.iter_modules(tables.__path__)]
    declared = {value.name: value for module in modules for value in vars(module).values() if isinstance(value, Table)}
    lines = ["# Tables", "", f"Read them with `rxcohort export` or `Project.table`. {NOTICE}"]
    lines += ["The type `id` is `bigint` or `string`, as the source has its person ids."]
    blobs = ", ".join(f"`{name}`" for name in BLOB_ITEMS)
    lines += ["", f"In the warehouse's own Delta tables, arrays named {blobs} are"]
    lines += ["the little-endian bytes of their items."]
    lines += [
        "`persons`, `coverage`, `events`, `records` and `disproportionality` are not stored, but worked out on reading."
    ]
    for name, table in sorted(declared.items()):
        key = f" Key: {', '.join(f'`{column}`' for column in table.key)}." if table.key else ""
        lines += ["", f"## {name}", "", table.meaning + key, "", "| column | type | meaning |", "|---|---|---|"]
        lines += [_row(f"`{column.name}`", f"`{column.type}`", column.meaning) for column in table.columns]
    return "\n".join(lines) + "\n"


def pages() -> dict[Path, str]:
    return {DOCS / "settings.md": settings_reference(), DOCS / "tables.md": data_dictionary()}


def _sections(path: str, section: type[Section]) -> Iterator[tuple[str, type[Section]]]:
    yield path, section
    for name, field in section.spellings().items():
        for part in sections_in(field.annotation):
            place = f"{path}.{name}{'.NAME' * (get_origin(field.annotation) is dict)}".lstrip(".")
            # A definition's parts are definitions, and its settings are listed once.
            if part is not Definition or (section is not Definition and path == ""):
                yield from _sections(place, part)


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, list) and value and isinstance(value[0], Value):
        value = value[0]
    if isinstance(value, Value):
        value = value.column
    return "" if isinstance(value, Section) or value in (None, [], {}) else f"`{json.dumps(to_jsonable_python(value))}`"


def _meaning(field: FieldInfo) -> str:
    meaning = field.description or ""
    choices = [
        f"`{word}`" for part in _parts(field.annotation) if get_origin(part) is Literal for word in get_args(part)
    ]
    meaning += f" Choices: {', '.join(choices)}." if any(word not in meaning for word in choices) else ""
    return meaning + "".join(dict.fromkeys(_upper_bounds(field)))


def _upper_bounds(declared: Any) -> Iterator[str]:
    """A sentence for each bound that a field declares on its value, on each of its values, or on their number."""
    if isinstance(declared, FieldInfo):
        for part in (*_parts(declared.annotation), *declared.metadata):
            yield from _upper_bounds(part)
    for name, wording in {"le": " At most {:,}.", "lt": " Below {:,}.", "max_length": " Up to {:,} entries."}.items():
        if bound := getattr(declared, name, None):
            yield wording.format(bound)


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
