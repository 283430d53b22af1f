"""A definition as users write it."""

import difflib
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from rxcohort.errors import UserError
from rxcohort.locations import read_bytes
from rxcohort.settings.code_files import MOST_BYTES
from rxcohort.settings.code_files.rows import Unreadable, decode
from rxcohort.settings.definitions.atlas import compile_cohort
from rxcohort.settings.definitions.form import Imported
from rxcohort.settings.section import ANY_CASE, ONE_OR_MORE, CodeList, Day, Location, Section, Text

MOST_DAYS = 50_000
Days = Annotated[int, Field(ge=0, le=MOST_DAYS)]
_Offset = Annotated[int, Field(ge=-MOST_DAYS, le=MOST_DAYS)]
_Texts = Annotated[list[Text], ONE_OR_MORE]

#: A definition has at most one of these settings, which say what it looks for.
SUBJECTS = ("codes", "death", "definition", "atlas", "table", "any", "all", "not_")
LIMITED = ("value", "quantity", "days_supply", "strength_mg", "daily_mg")
_OF_CODES = ("setting", "principal", *LIMITED, "unit", "result")
_OF_THE_DAY = ("age", "sex", "dates")


class _Limits(Section):
    min: Any
    max: Any

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both")
        if None not in (self.min, self.max) and self.min > self.max:
            raise ValueError("`min` is above `max`")
        return self


class Limits(_Limits):
    """Both limits are included."""

    min: float | None = None
    """The lowest value."""
    max: float | None = None
    """The highest value."""


class Dates(_Limits):
    """Both days are included."""

    min: Day | None = None
    """The first day."""
    max: Day | None = None
    """The last day."""


@dataclass(frozen=True)
class AtlasCohort:
    digest: str
    form: Imported = field(compare=False, repr=False)


class OwnTable(NamedTuple):
    location: str
    written: str
    """As the settings spell it, which is the same when the project has been moved."""


def _own_table(given: Any, info: ValidationInfo) -> OwnTable:
    return OwnTable(_LOCATION.validate_python(given, context=info.context), str(given))


def _read_cohort(given: Any, info: ValidationInfo) -> AtlasCohort:
    location = _LOCATION.validate_python(given, context=info.context)
    try:
        return _compiled(read_bytes(location, MOST_BYTES))
    except UserError as error:
        raise ValueError(str(error).rstrip(".")) from None
    except (ValueError, Unreadable) as error:
        raise ValueError(f"{location}: {error}") from None


@lru_cache(maxsize=2048)  # An open project reads its files again at each call.
def _compiled(content: bytes) -> AtlasCohort:
    # Only the names of concepts, which are not read, can be other than ASCII.
    text = decode(content, None) if b"\0" in content else content.decode("utf-8-sig", "replace")
    return AtlasCohort(hashlib.sha256(content).hexdigest()[:20], compile_cohort(text))


def is_definition(value: Any) -> bool:
    """Whether a value is a definition's settings, and no plain code list, which may be a mapping by code system."""
    if isinstance(value, list | tuple) and any(map(is_definition, value)):
        raise ValueError("this is a list of definitions; put it under `any` or `all`")
    words = [*Definition.spellings()]
    keys = value if isinstance(value, Mapping) else ()
    return isinstance(value, Section) or any(difflib.get_close_matches(str(k).lower(), words, 1, 0.85) for k in keys)


def _list_is_codes(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, str) and value in (info.context or {}).get("definitions", ()):
        raise ValueError(f"write {{definition: {value}}} for the definition of that name, or [{value}] for a code")
    return value if is_definition(value) or value in (None, {}) else {"codes": value}


def _as_parts(value: Any) -> Any:
    return [value] if isinstance(value, Mapping | str) else value


def _one_code_list(value: Any) -> Any:
    """Bare entries are one list, of which any code counts, as everywhere else."""
    is_list = isinstance(value, list | tuple) and len(value) > 1 and all(isinstance(item, str) for item in value)
    return [value] if is_list else value


def _a_name(value: Any) -> Any:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("should be the name of one of the `definitions`")
    return value.strip()


def _least_apart(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value, MOST_DAYS]


def _in_order(days: tuple[int, int]) -> tuple[int, int]:
    if days[0] > days[1]:
        raise ValueError("the first day is after the second; days before are negative, as in [-365, -1]")
    return days


def _sex(value: Any) -> Any:
    return {"female": "F", "male": "M"}.get(str(value).strip().lower(), str(value).strip().upper())


_Part = Annotated["Definition", BeforeValidator(_list_is_codes)]
_Parts = Annotated[list[_Part], BeforeValidator(_as_parts), Field(min_length=1)]
_Alternatives = Annotated[_Parts, BeforeValidator(_one_code_list)]


class Definition(Section):
    """What to look for in a person's record. [Definitions](definitions.md) explains how the settings combine."""

    codes: CodeList | None = None
    """A [code list](code-lists.md). A list by itself is a definition too."""
    death: bool = False
    """The day of death."""
    definition: Annotated[Any, AfterValidator(_a_name)] = None
    """The name of one of the `definitions`."""
    atlas: Annotated[Any, PlainValidator(_read_cohort), PlainSerializer(lambda file: file and file.digest)] = None
    """A cohort definition that ATLAS has exported as JSON, for a source in the `omop` layout."""
    table: Annotated[Any, PlainValidator(_own_table), PlainSerializer(lambda table: table and table.written)] = None
    """Your own table with `person_id`, `start_date` or `date`, and optionally `end_date`."""
    any: _Alternatives | None = None
    """Definitions of which one is enough."""
    all: _Parts | None = None
    """Definitions that must all be met. The event that completes them gives the date."""
    not_: _Part | None = Field(None, alias="not")
    """A definition that must not be met."""

    within_days: Days | None = None
    """How many days to look back from the index date, or from the event that this is `with`; by default, all."""
    window: Annotated[tuple[_Offset, _Offset], AfterValidator(_in_order)] | None = None
    """The first and the last day to look at, in place of `within_days`, such as `[-365, -31]`."""
    ongoing: bool = False
    """Whether a period also counts if it began before the window and lasts into it."""
    min_count: int = Field(1, ge=1, le=1_000)
    """The number of different days on which it must occur. The last of them gives the date."""
    days_apart: Annotated[tuple[Days, Days], BeforeValidator(_least_apart), AfterValidator(_in_order)] | None = None
    """With `min_count`: the least and the most days from one occurrence to the next, or the least alone."""
    first: bool = False
    """Whether only the first on record counts."""

    setting: Annotated[list[Annotated[Literal["inpatient", "outpatient", "emergency"], ANY_CASE]], ONE_OR_MORE] = []
    """The care settings in which a code counts; by default, all."""
    principal: bool = False
    """Whether a code counts only in the principal position."""
    value: Limits | None = None
    """Limits on a measured value."""
    unit: _Texts = []
    """The units in which a value counts. It is required where the data have several."""
    result: _Texts = []
    """The results that count, of a test whose result is no number."""
    quantity: Limits | None = None
    """Limits on the amount dispensed."""
    days_supply: Limits | None = None
    """Limits on the days' supply."""
    strength_mg: Limits | None = None
    """Limits on the milligrams in one tablet or other unit of a product with one ingredient."""
    daily_mg: Limits | None = None
    """Limits on the daily dose: `strength_mg` times the quantity, over the days' supply."""

    age: Limits | None = None
    """Limits on the year minus the birth year."""
    sex: Annotated[Literal["F", "M"], BeforeValidator(_sex)] | None = None
    """The person's sex."""
    dates: Dates | None = None
    """Limits on the date."""
    with_: _Alternatives | None = Field(None, alias="with")
    """Definitions that must all be met near the event, each within its own `window`."""
    without: _Alternatives | None = None
    """Definitions of which none may be met near the event."""

    lasts_days: Annotated[Days, Field(ge=1)] | None = None
    """How long each period lasts; by default, a fill's supply, a stay's length, or one day."""
    gap_days: Days | None = None
    """Periods are joined where one starts at most so many days after another ends."""

    @property
    def given(self) -> set[str]:
        """The names of the settings that do not have their default."""
        return {name for name in self.model_fields_set if getattr(self, name) != Definition.model_fields[name].default}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        given = self.given
        subjects = [name for name in SUBJECTS if name in given]
        if len(subjects) > 1:
            raise ValueError(f"{_spelt(subjects, ' and ')} cannot stand together; put each under `any` or `all`")
        if not subjects and (not given or given - {*_OF_THE_DAY}):
            raise ValueError(f"say what to look for, with one of {_spelt(SUBJECTS, ', ')}")
        if subjects == ["not_"] and (beside := sorted(given - {"not_"})):
            raise ValueError(f"{_spelt(beside, ' and ')} cannot stand beside `not`; move it inside, or use `all`")
        if subjects != ["codes"] and (misplaced := [name for name in _OF_CODES if name in given]):
            raise ValueError(f"{_spelt(misplaced, ' and ')} must stand beside `codes`")
        if {"within_days", "window"} <= given:
            raise ValueError("give `within_days` or `window`, not both")
        if self.days_apart and (self.min_count == 1 or self.days_apart[1] == 0):
            raise ValueError("`days_apart` needs a `min_count` of 2 or more, and must allow a day between them")
        if self.ongoing and (not given & {"within_days", "window"} or self.min_count > 1):
            raise ValueError("`ongoing` needs `within_days` or `window`, and cannot stand beside `min_count`")
        first, last = self.window or (-MOST_DAYS if self.within_days is None else -self.within_days, 0)
        shortest = (self.min_count - 1) * max(self.days_apart[0] if self.days_apart else 1, 1)
        if shortest > last - first or (self.death and shortest):
            raise ValueError("nobody can meet this `min_count`")
        return self


def _spelt(names: Any, joint: str) -> str:
    return joint.join(f"`{name.rstrip('_')}`" for name in names)


def _list_or_definition(value: Any, info: ValidationInfo) -> Any:
    adapter = _DEFINITION if is_definition(value) else _CODE_LIST
    return adapter.validate_python(value, context=info.context)


Definition.model_rebuild()
_LOCATION: TypeAdapter = TypeAdapter(Location)
_CODE_LIST: TypeAdapter = TypeAdapter(CodeList)
_DEFINITION: TypeAdapter = TypeAdapter(Definition)
#: A definition, of which a plain code list is the simplest.
Defined = Annotated[Definition, BeforeValidator(_list_is_codes)]
#: A `Definition`, or a plain list, which stays one so that the settings of a published study keep their digest.
Arm = Annotated[list[str] | Definition, PlainValidator(_list_or_definition), PlainSerializer(lambda arm: arm, Any)]
