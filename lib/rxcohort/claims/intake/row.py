"""A source row while it is being mapped: its columns, and the reasons found so far to leave it out."""

from collections.abc import Mapping
from enum import IntFlag, auto
from functools import reduce

from pyspark.sql import Column
from pyspark.sql import functions as F

from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.columns import Columns
from rxcohort.claims.intake.values import ABSENT, Field

AMBIGUOUS_DATE = "date could be day first or month first"
SHORT_YEAR = "a year of two digits"


class Flag(IntFlag):
    """What the census counts about rows that are kept."""

    NO_SUPPLY = auto()
    LONG_SUPPLY = auto()
    THREE_DECIMALS = auto()
    ODD_SETTING = auto()
    SEX_0 = auto()
    FEMALE = auto()
    HAS_DETAILS = auto()
    VAGUE_DEATH = auto()
    BAD_DEATH = auto()
    BAD_DATE = auto()
    BAD_QUANTITY = auto()
    NO_PARTNER = auto()


class Row:
    def __init__(self, columns: Columns, dates: str | None, sas_dates: bool) -> None:
        self.columns = columns
        self._dates, self._sas_dates = dates, sas_dates
        self._reasons: list[Column] = []
        self._flags: list[Column] = []

    @property
    def reason(self) -> Column:
        """The first reason to reject the row, or null."""
        return F.coalesce(*self._reasons)

    @property
    def flags(self) -> Column:
        return reduce(lambda found, more: found.bitwiseOR(more), self._flags, F.lit(0))

    def reject(self, condition: Column, reason: str) -> None:
        self._reasons.append(F.when(condition, reason))

    def flag(self, condition: Column, flag: Flag) -> None:
        self._flags.append(F.when(condition, int(flag)).otherwise(0))

    def day(self, field: Field, what: str, required: bool = True, latest: int = bits.LAST_DAY) -> Column:
        """Days since 1970. A date that is given and cannot be read rejects the row."""
        day = self.any_day(field)
        if required:
            self.reject(day.isNull() & ~field.is_given, f"no {what}")
        self.reject(day.isNull() & field.has_short_year, f"unreadable {what}: {SHORT_YEAR} in {field.source_name}")
        self.reject(day.isNull() & field.is_given, f"unreadable {what}")
        self.reject(~day.between(bits.DAY_ZERO + 1, latest), f"unreadable {what}: out of range")
        return day

    def optional_day(self, field: Field, latest: int = bits.LAST_DAY) -> Column:
        """Days since 1970. A date that is given and cannot be read is null, and is counted."""
        if field is ABSENT:
            return F.lit(None).cast("int")
        day = self.any_day(field)
        day = F.when(day.between(bits.DAY_ZERO + 1, latest), day)
        self.flag(day.isNull() & field.is_given, Flag.BAD_DATE)
        return day

    def any_day(self, field: Field) -> Column:
        """Days since 1970, or null. Only a date that could be read in two ways rejects the row."""
        day = F.col(self.columns.keep(field.day(self._dates, self._sas_dates)))
        if self._dates not in ("day_first", "month_first"):
            self.reject(day.isNull() & field.has_year_last, AMBIGUOUS_DATE)
        return day


def record(fields: Mapping[bits.Bits, Column | int]) -> Column:
    """Packs `fields` into one record. A null field is 0."""
    values = (field.write(value if isinstance(value, int) else _long(value)) for field, value in fields.items())
    return sum(values, F.lit(0).cast("bigint"))


def record_day(day: Column) -> Column:
    """A day as `DAY` holds it; null if it does not fit."""
    return F.when(day.between(bits.DAY_ZERO, bits.LAST_DAY), day - bits.DAY_ZERO)


def spelling_key() -> Column:
    """A hash of how a row spells its code; 0 if it has none. Two of 4 million collide once in two million sources."""
    # A hash passes over nulls, which would confuse (x, null) with (null, x).
    texts = "nvl(kind, ''), nvl(system, ''), code, nvl(name, ''), route"
    return F.expr(f"if(code IS NULL, 0L, xxhash64({texts}, late))")


def _long(value: Column) -> Column:
    return F.coalesce(value.cast("bigint"), F.lit(0))
