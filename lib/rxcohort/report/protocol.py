"""A study's settings, written out so that it can be repeated on other data."""

import posixpath
from typing import Any

import yaml
from pydantic import BaseModel

from rxcohort.settings import Settings
from rxcohort.settings.conflicts import searches_of
from rxcohort.settings.definitions.language import AtlasCohort, Definition, OwnTable

#: Settings that name a place, of which only the last part is shown.
_PLACES = ("vectors", "table")


def protocol(settings: Settings, name: str) -> str:
    """A settings file without `warehouse` and `source`. Code-list files are spelt out, and other files only named."""
    definitions: dict[str, Any] = {}

    def written(value: Any, setting: str = "") -> Any:
        if isinstance(value, AtlasCohort):
            return f"the file whose SHA-256 begins {value.digest}"
        if isinstance(value, OwnTable) or (setting in _PLACES and isinstance(value, str)):
            return posixpath.basename(value.location if isinstance(value, OwnTable) else value)
        if isinstance(value, Definition) and setting == "definition":
            called = next(known for known, each in settings.definitions.items() if each == value)
            definitions[called] = written(value)
            return called
        if isinstance(value, BaseModel):
            given = [field for field in type(value).model_fields if field in value.model_fields_set]
            return {field.rstrip("_"): written(getattr(value, field), field) for field in given}
        if isinstance(value, dict):
            return {key: written(each) for key, each in value.items()}
        return [*map(written, value)] if isinstance(value, list | tuple) else value

    study = settings.studies[name]
    searches = {search: settings.subgroups[search] for search in searches_of(study)}
    parts = written({"embedding": settings.embedding, "subgroups": searches, "studies": {name: study}})
    sections = {section: values for section, values in ({"definitions": definitions} | parts).items() if values}
    return yaml.safe_dump(
        {"seed": settings.seed} | sections, sort_keys=False, default_flow_style=None, allow_unicode=True
    )
