"""The people of a table that the user brings, with one row a person."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from rxcohort.claims.intake.files.listing import Part, TableFinder
from rxcohort.claims.intake.files.reading import BROKEN, Sheet, open_sheets
from rxcohort.claims.intake.files.text import TextPiece
from rxcohort.claims.intake.values import ABSENT, Field
from rxcohort.claims.timelines import person_hash
from rxcohort.cohorts.batches import as_lists, map_batches, sum_by, values
from rxcohort.errors import UserError, did_you_mean
from rxcohort.platforms import require_shared
from rxcohort.settings.headers import plain_name
from rxcohort.settings.subgroups import MOST_FEATURES, SubgroupSettings
from rxcohort.subgroups.cells import read_cells
from rxcohort.subgroups.users import Users, Variables, attrition

_IDS = ("person_id", "patient_id", "subject_id", "member_id", "enrolid", "patid", "seqn", "id")
#: What pandas and R call the row labels that they save.
_ROW_LABELS = ("", "unnamed0", "indexlevel0")
_READ_AS_THEY_ARE = ("boolean", "tinyint", "smallint", "int", "bigint", "float", "double")
_WHOLE_ROW = "Has all its fields"
_KEYS = {"text_id": "string", "whole_id": "bigint", "place": "bigint"}


class _Roles(NamedTuple):
    """Names of columns, as the table spells them."""

    person_id: str | None
    features: list[str]
    measurements: list[str]
    events: list[str]
    years: list[str]

    @property
    def numeric(self) -> list[str]:
        return [*self.features, *self.measurements, *self.events, *self.years]


class _Reading(NamedTuple):
    roles: _Roles
    as_sex: list[bool]
    decimal_mark: str
    complete_only: bool

    @property
    def rules(self) -> list[str]:
        by_id = ["Has a person id"] if self.roles.person_id else []
        return [_WHOLE_ROW, *by_id, f"Has a value of {'every' if self.complete_only else 'some'} feature"]

    def read(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The keys, the first rule that each row fails (empty for none), and its values."""
        columns = [read_cells(batch[f"v{n}"], is_sex, self.decimal_mark) for n, is_sex in enumerate(self.as_sex)]
        cells, outcomes = np.column_stack(columns), len(self.roles.events)
        rates = cells[:, cells.shape[1] - 2 * outcomes :]
        # Events count only with their years, and neither may be negative.
        rates[np.tile(~(np.minimum(rates[:, :outcomes], rates[:, outcomes:]) >= 0), 2)] = np.nan
        is_missing = np.isnan(cells[:, : len(self.roles.features)])
        by_id = [batch["text_id"].is_null().to_numpy(zero_copy_only=False)] if self.roles.person_id else []
        fails = [
            values(batch, BROKEN),
            *by_id,
            is_missing.any(axis=1) if self.complete_only else is_missing.all(axis=1),
        ]
        failed = pa.array([*self.rules, ""]).take(np.select(fails, range(len(fails)), len(fails)))
        return pa.record_batch([*(batch[key] for key in _KEYS), failed, as_lists(cells)], [*_KEYS, "failed", "values"])


def table_parts(location: str) -> list[Part]:
    return TableFinder("/").find([location])


def table_users(spark: SparkSession, settings: SubgroupSettings, seed: int) -> Users:
    named = [
        *settings.external,
        *settings.rates,
        *settings.ignore,
        *([settings.person_id] if settings.person_id else _IDS),
    ]
    parts = table_parts(str(settings.table))
    require_shared(spark, [part.location for part in parts])
    sheet, *others = open_sheets(spark, parts, named)
    if others:
        raise UserError(f"{sheet.location} and {others[0].location} have different columns.")
    roles = _assign_roles(sheet, settings)
    # A semicolon separates the fields where the comma is the decimal mark.
    mark = "," if any(isinstance(piece, TextPiece) and piece.header.separator == ";" for piece in sheet.pieces) else "."
    cells = _select_cells(spark, sheet, roles)
    as_sex = _choose_readings(cells, roles.numeric, mark, sheet)
    reading = _Reading(roles, as_sex, mark, settings.missing == "drop")
    schema = "".join(f"{name} {kind}, " for name, kind in _KEYS.items()) + "failed string, values array<double>"
    rows = map_batches(cells, reading.read, schema)
    by_rule, person_id = _count_rows(rows, roles.person_id, sheet)
    steps = attrition("Rows", sum(by_rule.values()), {rule: by_rule.get(rule, 0) for rule in reading.rules})

    rows = rows.withColumn("person_id", person_id).where(F.col("failed") == "")
    # Row numbers follow the order of the file, so they must not decide who is sampled.
    twin = F.row_number().over(Window.partitionBy("values").orderBy("person_id"))
    draw = person_hash(seed, "subgroups") if roles.person_id else F.xxhash64(F.lit(seed), "values", twin)
    rows = rows.select("person_id", draw.alias("draw"), "values", F.array().cast("array<double>").alias("vector"))
    sexes = [name for name, is_sex in zip(roles.features, as_sex, strict=False) if is_sex]
    is_renamed = len(sexes) == 1 and "female" not in roles.features
    features = ["female" if is_renamed and name in sexes else name for name in roles.features]
    return Users(
        rows, Variables(features, roles.measurements, roles.events), steps, has_ids=roles.person_id is not None
    )


def _assign_roles(sheet: Sheet, settings: SubgroupSettings) -> _Roles:
    spellings = {plain_name(name): name for name in sheet.types} | {name: name for name in sheet.types}

    def find(names: Sequence[str], setting: str) -> list[str]:
        for name in names:
            if name not in spellings and plain_name(name) not in spellings:
                raise UserError(f"{setting}: {sheet.location} has no column {name!r}.{did_you_mean(name, sheet.types)}")
        return [spellings[name if name in spellings else plain_name(name)] for name in names]

    ignored, usual_ids = find(settings.ignore, "ignore"), [name for name in _IDS if plain_name(name) in spellings]
    ids = find([settings.person_id] if settings.person_id else usual_ids, "person_id")
    measurements = list(dict.fromkeys(find(settings.external, "external")))
    events, years = find([*settings.rates], "rates"), find([*settings.rates.values()], "rates")
    others = {*ignored, *ids, *measurements, *events, *years}
    features = [name for name in sheet.types if name not in others and plain_name(name) not in _ROW_LABELS]
    if not 2 <= len(features) <= MOST_FEATURES:
        raise UserError(f"{sheet.location} has {len(features):,} features; a search takes 2 to {MOST_FEATURES}.")
    person_id = next((name for name in ids if name not in ignored), None)
    for name in (*features, *measurements, *events, *years, person_id):
        if sheet.types.get(name or "?") == "twice":
            raise UserError(f"{sheet.location} has two columns named {name!r}.")
    return _Roles(person_id, features, measurements, events, years)


def _select_cells(spark: SparkSession, sheet: Sheet, roles: _Roles) -> DataFrame:
    """`BROKEN`, the `_KEYS`, and the numeric columns as v0, v1 and so on."""
    used = dict.fromkeys([*roles.numeric, *filter(None, [roles.person_id])])
    fields = {name: Field(f"c{number}", sheet.types[name], sheet.format, name) for number, name in enumerate(used)}
    ids = fields[roles.person_id] if roles.person_id else ABSENT
    keys = ids.text(), ids.integer(), F.monotonically_increasing_id()
    numeric = [fields[name] for name in roles.numeric]
    cells = [field.raw if field.type in _READ_AS_THEY_ARE else field.raw.cast("string") for field in numeric]
    return sheet.read(spark, {name: field.name for name, field in fields.items()}).select(
        BROKEN,
        *(key.alias(name) for key, name in zip(keys, _KEYS, strict=True)),
        *(cell.alias(f"v{number}") for number, cell in enumerate(cells)),
    )


def _choose_readings(cells: DataFrame, names: list[str], decimal_mark: str, sheet: Sheet) -> list[bool]:
    """For each column, whether it is a sex. Refuses one that neither reading fits throughout."""

    def count_unread(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = [batch[f"v{number}"] for number in range(len(names))]
        counts = [[np.isinf(read_cells(c, as_sex, decimal_mark)).sum() for c in columns] for as_sex in (False, True)]
        return pa.record_batch([np.arange(len(names)), *map(np.array, counts)], ["position", "plain", "as_sex"])

    schema = "position bigint, plain bigint, as_sex bigint"
    unread = sum_by(map_batches(cells.where(~F.col(BROKEN)).drop(*_KEYS), count_unread, schema), "position")
    unread = unread.set_index("position").reindex(range(len(names)), fill_value=0)
    for name, rows in zip(names, unread.min(axis=1), strict=True):
        if rows:
            raise UserError(
                f"{sheet.location}: the column {name!r} holds what is no number, yes or no, or sex, in {rows:,} of "
                "its rows. Mend it, or name it under ignore or person_id."
            )
    return (unread["plain"] > 0).tolist()


def _count_rows(rows: DataFrame, ids: str | None, sheet: Sheet) -> tuple[dict[str, int], Column]:
    """Rows by the rule that they fail; and the person id, as a number if every one is."""
    spelt = F.coalesce(F.col("whole_id").cast("string"), "text_id")
    counts = rows.groupBy("failed").agg(F.count("*"), F.count("whole_id"), F.count_distinct(spelt)).collect()
    by_rule = {row[0]: row[1] for row in counts}
    if (broken := by_rule.get(_WHOLE_ROW, 0)) > 1:  # One may be a footnote.
        raise UserError(f"{sheet.location} has {broken:,} rows with the wrong number of fields.")
    if ids is None:
        return by_rule, F.row_number().over(Window.orderBy("place")).cast("bigint")
    people, integers, distinct = next((row[1:] for row in counts if not row[0]), (0, 0, 0))
    if distinct < people:
        raise UserError(
            f"{sheet.location} should have one row a person, but {people - distinct:,} of the ids in {ids!r} repeat "
            "an earlier one."
        )
    return by_rule, F.col("whole_id" if integers == people else "text_id")
