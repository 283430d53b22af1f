"""The people of a table that the user brings, with one row a person."""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from rxcohort.claims.intake.files.listing import Part, Shelf
from rxcohort.claims.intake.files.reading import BROKEN, Sheet, open_sheets
from rxcohort.claims.intake.files.text import TextPiece
from rxcohort.claims.intake.values import Field, translate
from rxcohort.claims.timelines import person_hash
from rxcohort.errors import UserError, did_you_mean
from rxcohort.settings.headers import plain_name
from rxcohort.settings.subgroups import MOST_FEATURES, SubgroupSettings
from rxcohort.subgroups.users import Users, Variables, attrition

_IDS = ("person_id", "patient_id", "subject_id", "id")
#: What pandas and R call the row labels that they save.
_ROW_LABELS = ("", "unnamed0", "indexlevel0")
_YES_OR_NO = dict.fromkeys(("yes", "y", "true", "t"), 1.0) | dict.fromkeys(("no", "n", "false", "f"), 0.0)
_SEXES = dict.fromkeys(("female", "f"), 1.0) | dict.fromkeys(("male", "m"), 0.0)
_UNKNOWN = ("unknown", "u", "missing", "?", "-")
_INFINITY = float("inf")
_WHOLE_ROW = "Has all its fields"


class _Roles(NamedTuple):
    """Names of columns, as the table spells them."""

    person_id: str | None
    features: list[str]
    measurements: list[str]
    events: list[str]
    years: list[str]


def table_parts(location: str) -> list[Part]:
    return Shelf("/").find([location])


def table_users(spark: SparkSession, settings: SubgroupSettings, seed: int) -> Users:
    named = [
        *settings.external,
        *settings.rates,
        *settings.ignore,
        *([settings.person_id] if settings.person_id else _IDS),
    ]
    sheet, *others = open_sheets(spark, table_parts(str(settings.table)), named)
    if others:
        raise UserError(f"{sheet.location} and {others[0].location} have different columns.")
    roles = _assign_roles(sheet, settings)
    numeric = [*roles.features, *roles.measurements, *roles.events, *roles.years]
    names = dict.fromkeys([*numeric, *filter(None, [roles.person_id])])
    fields = {name: Field(f"c{number}", sheet.types[name], sheet.format, name) for number, name in enumerate(names)}
    rows = sheet.read(spark, {name: field.name for name, field in fields.items()})
    rows = rows.withColumn("place", F.monotonically_increasing_id())

    cells, sexes = _read_cells(rows.where(~F.col(BROKEN)), [fields[name] for name in numeric], sheet)
    is_known = [cell.isNotNull() for cell in cells[: len(roles.features)]]
    rules = {_WHOLE_ROW: ~F.col(BROKEN)}
    if roles.person_id:
        rules["Has a person id"] = fields[roles.person_id].is_given
    if settings.missing == "drop":
        rules["Has a value of every feature"] = F.least(*is_known)
    else:
        rules["Has a value of some feature"] = F.greatest(*is_known)
    failed = F.coalesce(*(F.when(~met, reason) for reason, met in rules.items()), F.lit(""))
    rows = rows.withColumn("values", _values(cells, roles)).withColumn("failed", failed)
    dropped, person_id = _count_rows(rows, fields[roles.person_id] if roles.person_id else None, sheet)
    steps = attrition("Rows", sum(dropped.values()), {reason: dropped.get(reason, 0) for reason in rules})

    rows = rows.withColumn("person_id", person_id).where(F.col("failed") == "")
    # Row numbers follow the order of the file, so they must not decide who is sampled.
    twin = F.row_number().over(Window.partitionBy("values").orderBy("person_id"))
    draw = person_hash(seed, "subgroups") if roles.person_id else F.xxhash64(F.lit(seed), "values", twin)
    rows = rows.select("person_id", draw.alias("draw"), "values", F.array().cast("array<double>").alias("vector"))
    is_renamed = len(sexes) == 1 and "female" not in roles.features
    features = ["female" if is_renamed and name in sexes else name for name in roles.features]
    return Users(rows, Variables(features, roles.measurements, roles.events), steps)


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


def _read_cells(rows: DataFrame, fields: Sequence[Field], sheet: Sheet) -> tuple[list[Column], list[str]]:
    """Each field as a number, by the first reading that fits all its values; and the columns that spell out a sex."""
    # A semicolon separates the fields where the comma is the decimal mark.
    has_commas = any(isinstance(piece, TextPiece) and piece.header.separator == ";" for piece in sheet.pieces)

    def readings(field: Field) -> list[Column]:
        number = F.expr(f"try_cast(replace({field.name}, ',', '.') AS double)") if has_commas else field.number()
        number = F.when(F.abs(number) < _INFINITY, number)
        if field.is_number:
            return [number]
        return [F.coalesce(number, translate(field.word(), _YES_OR_NO)), translate(field.word(), _SEXES)]

    def misfits(field: Field, reading: Column) -> Column:
        is_known = field.is_given if field.is_number else ~field.word().isin(*_UNKNOWN)
        return F.count(F.when(reading.isNull() & is_known, 1))

    options = [readings(field) for field in fields]
    pairs = zip(fields, options, strict=True)
    (counts,) = rows.agg(*(F.array(*(misfits(field, way) for way in ways)) for field, ways in pairs)).collect()
    for field, unread in zip(fields, counts, strict=True):
        if min(unread):
            raise UserError(
                f"{sheet.location}: the column {field.source_name!r} holds what is no number, yes or no, or sex, in "
                f"{min(unread):,} of its rows. Mend it, or name it under ignore or person_id."
            )
    cells = [ways[unread.index(0)] for ways, unread in zip(options, counts, strict=True)]
    return cells, [field.source_name for field, unread in zip(fields, counts, strict=True) if unread[0]]


def _values(cells: list[Column], roles: _Roles) -> Column:
    """Events count only with their years, and neither may be negative."""
    first = len(roles.features) + len(roles.measurements)
    events, years = cells[first : first + len(roles.events)], cells[first + len(roles.events) :]
    is_usable = [(count >= 0) & (time >= 0) for count, time in zip(events, years, strict=True)]
    rates = [F.when(usable, cell) for usable, cell in zip(2 * is_usable, cells[first:], strict=True)]
    return F.array(*(F.coalesce(cell, F.lit(float("nan"))) for cell in (*cells[:first], *rates)))


def _count_rows(rows: DataFrame, ids: Field | None, sheet: Sheet) -> tuple[dict[str, int], Column]:
    """Rows by the rule that they fail; and the person id, as a number if every one is."""
    text, whole = (ids.text(), ids.integer()) if ids else (F.lit(None).cast("string"),) * 2
    spelt = F.coalesce(whole.cast("string"), text)
    counts = rows.groupBy("failed").agg(F.count("*"), F.count(text), F.count(whole), F.count_distinct(spelt)).collect()
    by_rule = {row[0]: row[1] for row in counts}
    if (broken := by_rule.get(_WHOLE_ROW, 0)) > 1:  # One may be a footnote.
        raise UserError(f"{sheet.location} has {broken:,} rows with the wrong number of fields.")
    if ids is None:
        return by_rule, F.row_number().over(Window.orderBy("place")).cast("bigint")
    given, integers, distinct = next((row[2:] for row in counts if not row[0]), (0, 0, 0))
    if distinct < given:
        raise UserError(
            f"{sheet.location} should have one row a person, but {given - distinct:,} of the ids in "
            f"{ids.source_name!r} repeat an earlier one."
        )
    return by_rule, whole if integers == given else text
