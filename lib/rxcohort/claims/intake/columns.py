"""Finds the columns that a mapping names, and reads those alone."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from rxcohort.claims.frames import stack
from rxcohort.claims.intake.files.reading import BROKEN, Sheet
from rxcohort.claims.intake.values import ABSENT, Field, is_one_of, translate
from rxcohort.errors import UserError, did_you_mean
from rxcohort.settings.headers import plain_name
from rxcohort.settings.source import Value


@dataclass(frozen=True)
class Computed:
    """A column that a built-in layout computes from others, and uses in the place of a column's name."""

    type: str
    compute: Callable[["Columns"], Column]


def map_entry(value: Value, key: str) -> str:
    return f"{key} of {str(value.column).rstrip('?')}"


def matching_columns(sheets: Sequence[Sheet], pattern: str) -> list[tuple[Sheet, str]]:
    """The columns that fit `pattern`, from the first sheet that has any."""
    pieces = re.split(r"([#*])", pattern.rstrip("?"))
    wanted = "".join({"#": r"\d+", "*": ".*"}.get(piece) or re.escape(plain_name(piece)) for piece in pieces)
    for sheet in sheets:
        if found := [name for name in sheet.types if re.fullmatch(wanted, plain_name(name))]:
            if "twice" in map(sheet.types.get, found) or (len(found) > 1 and len(pieces) == 1):
                raise UserError(f"{sheet.location} has more than one column {found[0]}.")
            return [(sheet, name) for name in found]
    if pattern.endswith("?"):
        return []
    # In a file without a header these would be somebody's values.
    names = [name for sheet in sheets for name in sheet.types if re.fullmatch(r"[^\W\d]\D*\d{0,2}", name)]
    hint = did_you_mean(pattern, names) or " Check its header, or name the column in the settings."
    raise UserError(f"{sheets[0].location} has no column {pattern}.{hint}")


class Columns:
    """The columns of a sheet, and of the sheets joined to it. Remembers which were asked for."""

    def __init__(self, sheet: Sheet, joined: Sequence[Sheet] = (), by: Sequence[str] = ()) -> None:
        #: For each map that has been applied, the `map_entry` that a row falls under.
        self.map_entries: list[Column] = []
        self._sheet, self._joined, self._by = sheet, joined, by
        self._own: dict[str, str] = {}
        self._borrowed: dict[str, str] = {}
        self._computed: dict[str, Column] = {}
        self._wanted: tuple[Column, DataFrame] | None = None

    def all(self, pattern: str | Computed) -> list[Field]:
        if isinstance(pattern, Computed):
            return [Field(self.keep(pattern.compute(self)), pattern.type)]
        fields = []
        for sheet, name in matching_columns([self._sheet, *self._joined[:1]], pattern):
            used, prefix = (self._own, "own") if sheet is self._sheet else (self._borrowed, "joined")
            fields.append(Field(used.setdefault(name, f"{prefix}{len(used)}"), sheet.types[name], sheet.format, name))
        return fields

    def one(self, pattern: str | Computed | None) -> Field:
        return next(iter(self.all(pattern) if pattern else ()), ABSENT)

    def value(self, value: Value, constants: Collection[str] = (), as_word: bool = False) -> Column:
        """The text that `value` stands for. A word in `constants`, such as `ndc`, is never taken for a column."""
        name = value.column
        if isinstance(name, str) and name.lower() in constants and not value.map:
            return F.lit(name.lower())
        field, otherwise = self.one(name), F.lit(value.value and value.value.lower()).cast("string")
        if field is ABSENT:
            return otherwise
        if value.map:
            meanings = {spelling: meaning.lower() for spelling, meaning in value.map.items()}
            self.map_entries.append(translate(field.word(), {key: map_entry(value, key) for key in value.map}))
            return F.coalesce(translate(field.word(), meanings), otherwise)
        # Text that is cleaned for each distinct value need not be trimmed in each row.
        text = field.word() if as_word else field.raw if field.type == "string" else field.text()
        return F.coalesce(text, otherwise) if value.value else text

    def is_true(self, value: Value) -> Column:
        if isinstance(value.column, str) and not value.map:
            field = self.one(value.column + "?")
            if field.type == "boolean":
                return field.raw
        return is_one_of(
            self.value(value, ("yes", "true", "no", "false"), as_word=True), ("true", "t", "yes", "y", "1")
        )

    @property
    def lacks_partner(self) -> Column:
        """Whether the row has a key that the joined table lacks. Ask once every column has been named."""
        if not self._borrowed:
            return F.lit(False)
        return reduce(and_, (self.one(name).is_given for name in self._by), F.col("partner").isNull())

    def keep(self, column: Column) -> str:
        """The name of a new column, computed once however often it is used."""
        name = f"computed{len(self._computed)}"
        self._computed[name] = column
        return name

    def prefer(self, field: Field, value: Column, wanted: DataFrame) -> None:
        """Let `read` pass over the rows whose `value`, made from `field`, is not in the one column of `wanted`."""
        if field.name in self._own.values():
            self._wanted = value, wanted

    def read(self, spark: SparkSession) -> DataFrame:
        keys = [self.one(name) for name in self._by] if self._borrowed else []
        rows = self._sheet.read(spark, self._own)
        if self._wanted:  # Spark would not move a later join down to here, and would map every row first.
            value, wanted = self._wanted
            rows = rows.join(F.broadcast(wanted.toDF("wanted")), value == F.col("wanted"), "semi")
        if keys:
            names = [f"key{number}" for number in range(len(keys))]
            rows = rows.withColumns({name: _key(key) for name, key in zip(names, keys, strict=True)})
            others = stack(self._other(spark, sheet, names) for sheet in self._joined)
            # One row for each key, so that the join repeats no event.
            others = others.groupBy(names).agg(*(F.min(name).alias(name) for name in self._borrowed.values()))
            rows = rows.join(others.withColumn("partner", F.lit(True)), names, "left")
        for name, column in self._computed.items():
            rows = rows.withColumn(name, column)
        return rows

    def _other(self, spark: SparkSession, sheet: Sheet, keys: Sequence[str]) -> DataFrame:
        columns = Columns(sheet)
        selected = [_key(columns.one(name)).alias(key) for name, key in zip(self._by, keys, strict=True)]
        for name, alias in self._borrowed.items():
            selected.append(columns.one(name).raw.cast(self._joined[0].types[name]).alias(alias))
        return columns.read(spark).where(~F.col(BROKEN)).select(selected)


def _key(field: Field) -> Column:
    """A join key without leading zeros, which one of the two tables may have lost."""
    return F.coalesce(field.integer().cast("string"), F.regexp_replace(field.text(), r"^0+(\d+)$", "$1"))
