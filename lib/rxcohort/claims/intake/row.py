"""A source row while it is being mapped: its columns, and the reasons found so far to leave it out."""

from collections.abc import Mapping
from enum import IntFlag

from pyspark.sql import Column
from pyspark.sql import functions as F

from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.columns import Columns
from rxcohort.claims.intake.values import Field

AMBIGUOUS_DATE = "date could be day first or month first"


class Flag(IntFlag):
    """What the census counts about rows that are kept."""

    NO_SUPPLY = 1
    LONG_SUPPLY = 2
    ODD_SETTING = 4
    SEX_0 = 8
    FEMALE = 16

    @property
    def column(self) -> str:
        return str(self.name).lower()


class Row:
    def __init__(self, columns: Columns, dates: str | None, sas_dates: bool) -> None:
        self.columns = columns
        self._dates, self._sas_dates = dates, sas_dates
        self._reasons: list[Column] = []

    @property
    def reason(self) -> Column:
        """The first that applies, or null."""
        return F.coalesce(*self._reasons)

    def reject(self, condition: Column, reason: str) -> None:
        self._reasons.append(F.when(condition, reason))

    def day(self, field: Field, what: str, required: bool = True, latest: int = bits.LAST_DAY) -> Column:
        """Days since 1970. A date that is given and cannot be read rejects the row."""
        day = F.col(self.columns.keep(field.day(self._dates, self._sas_dates)))
        if required:
            self.reject(day.isNull() & ~field.is_given, f"no {what}")
        if self._dates not in ("day_first", "month_first"):
            self.reject(day.isNull() & field.has_year_last, AMBIGUOUS_DATE)
        self.reject(day.isNull() & field.is_given, f"unreadable {what}")
        self.reject(~day.between(bits.DAY_ZERO + 1, latest), f"unreadable {what}: out of range")
        return day


def record(fields: Mapping[bits.Bits, Column | int]) -> Column:
    """A null field is 0."""
    values = (field.write(value if isinstance(value, int) else _long(value)) for field, value in fields.items())
    return sum(values, F.lit(0).cast("bigint"))


def record_day(day: Column) -> Column:
    """A day as `DAY` holds it; null if it does not fit."""
    return F.when(day.between(bits.DAY_ZERO, bits.LAST_DAY), day - bits.DAY_ZERO)


def flags(conditions: Mapping[Flag, Column]) -> Column:
    return sum((F.when(condition, int(flag)).otherwise(0) for flag, condition in conditions.items()), F.lit(0))


def spelling_key() -> Column:
    """A hash of how a row spells its code; 0 if it has none. Two of 4 million collide once in two million sources."""
    # A hash passes over nulls, which would confuse (x, null) with (null, x).
    return F.expr("if(code IS NULL, 0L, xxhash64(nvl(kind, ''), nvl(system, ''), code, late))")


def _long(value: Column) -> Column:
    return F.coalesce(value.cast("bigint"), F.lit(0))
