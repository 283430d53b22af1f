"""What all sections of the settings share."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, ValidationInfo


class Section(BaseModel):
    """A group of settings. The docstring under each field is its entry in the settings reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


def is_uri(location: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", location) is not None


def from_settings_folder(location: str, info: ValidationInfo) -> str:
    if is_uri(location):
        return location
    folder: Path = (info.context or {}).get("folder", Path())
    return str((folder / Path(location).expanduser()).resolve())


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
PathText = Annotated[Text, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]
#: A URI, or a path that starts from the settings file's folder. Validation makes it absolute.
Location = Annotated[PathText, AfterValidator(from_settings_folder)]
#: Annotates a list whose single entry needs no brackets.
ONE_OR_MORE = BeforeValidator(_as_list)
#: Codes, names and patterns.
CodeList = Annotated[list[Text], ONE_OR_MORE, Field(min_length=1)]
#: Annotates a `Literal` of lower-case words that users may type in any case.
ANY_CASE = BeforeValidator(_lower_case)
