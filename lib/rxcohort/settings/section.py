"""What all sections of the settings share."""

import re
from collections.abc import Callable, Iterator
from datetime import date
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    model_validator,
)
from pydantic.fields import FieldInfo

from rxcohort.catalog_names import name_parts
from rxcohort.errors import UserError
from rxcohort.locations import is_uri, resolve, resolve_output, resolve_tables
from rxcohort.settings.code_files import spell_out
from rxcohort.settings.headers import known_encoding


class Section(BaseModel):
    """A group of settings. The docstring under each field is its entry in the settings reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    @classmethod
    def spellings(cls) -> dict[str, FieldInfo]:
        """The settings by the names that users write."""
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, values: Any) -> Any:
        """Names may be in any case, and one with nothing after it has its default."""
        if not isinstance(values, dict):
            return values
        known, spellings = {}, cls.spellings()
        for name, value in values.items():
            name = name.lower() if str(name).lower() in spellings else name
            if name in known:
                raise ValueError(f"'{name}' is set twice")
            known[name] = value
        return {name: value for name, value in known.items() if value is not None or name not in spellings}


def sections_in(annotation: Any) -> Iterator[type[Section]]:
    """The sections that a setting of this type holds directly."""
    if isinstance(annotation, type) and get_origin(annotation) is None and issubclass(annotation, Section):
        yield annotation
    for argument in get_args(annotation):
        yield from sections_in(argument)


def _resolved_by(rule: Callable[[str, str | Path], str]) -> AfterValidator:
    def validate(location: str, info: ValidationInfo) -> str:
        try:
            return rule(location, (info.context or {}).get("folder", Path()))
        except UserError as error:
            raise ValueError(str(error).rstrip(".")) from None

    return AfterValidator(validate)


def _resolve_table(name: str, folder: str | Path) -> str:
    return resolve(name, folder) if is_uri(name) or name.startswith("~/") else name


def _never_a_schema(value: Any) -> Any:
    """Restores the `./` that `Path` drops, so that a folder such as `./a.b` is not taken for a schema."""
    return f"./{value}" if isinstance(value, Path) and name_parts(str(value)) else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _year_first(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if parts := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|(\d{4})(\d\d)(\d\d)", value.strip()):
        return date(*(int(part) for part in parts.groups() if part))
    raise ValueError(f"write the date {value!r} as year-month-day; day and month are never guessed")


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
PathText = Annotated[Text, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]
#: A URI, or a path that starts from the settings file's folder. Validation makes it absolute.
Location = Annotated[PathText, _resolved_by(resolve)]
#: A `Location` that is written to.
OutputLocation = Annotated[PathText, BeforeValidator(_never_a_schema), _resolved_by(resolve_output)]
#: A `Location` or a `catalog.schema`.
TablesLocation = Annotated[PathText, BeforeValidator(_never_a_schema), _resolved_by(resolve_tables)]
#: The name of a table under the source's path, or a location of its own.
TableName = Annotated[PathText, _resolved_by(_resolve_table)]
Encoding = Annotated[Text, AfterValidator(known_encoding)]
Day = Annotated[date, BeforeValidator(_year_first)]
#: Annotates a list whose single entry needs no brackets.
ONE_OR_MORE = BeforeValidator(_as_list)
_Item = TypeVar("_Item")
OneOrMore = Annotated[list[_Item], ONE_OR_MORE, Field(min_length=1)]
#: Codes, names and patterns.
CodeList = Annotated[list[Text], BeforeValidator(spell_out), Field(min_length=1)]
#: Annotates a `Literal` of lower-case words that users may type in any case.
ANY_CASE = BeforeValidator(_lower_case)
