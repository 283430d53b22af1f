"""Applies a table's mapping to its rows, giving the columns of `STAGED` whatever the layout."""

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.details import NO_DETAILS
from rxcohort.claims.intake.event_rows import event_values, one_row_a_code
from rxcohort.claims.intake.files.reading import BROKEN, BUCKET
from rxcohort.claims.intake.mapped_tables import MappedTable
from rxcohort.claims.intake.row import SHORT_YEAR, Flag, Row, record, record_day
from rxcohort.claims.intake.values import ABSENT, Field, is_one_of
from rxcohort.settings.source import CoverageMapping, EventMapping, PersonMapping

_NO_CODE = [f"string(NULL) {name}" for name in ("kind", "system", "code", "name", "route")]
_NO_CODE += ["false late", "'' number_column", "true leads", *(f"{null} {name}" for name, null in NO_DETAILS.items())]


def read_rows(spark: SparkSession, row: Row, table: MappedTable, source: int, people: DataFrame | None) -> DataFrame:
    """The rows of one sheet, with the columns of `STAGED`. Given `people`, the rows of others may be left out."""
    mapping, columns = table.mapping, row.columns
    person = columns.one(mapping.person_id)
    row.reject(F.col(BROKEN), "unreadable row: wrong number of fields")
    for reason, rule in table.rejects.items():
        row.reject(columns.one(rule).raw, reason)
    for name, allowed in mapping.where.items():
        is_allowed = F.coalesce(is_one_of(columns.one(name).word(), allowed), F.lit(False))
        row.reject(~is_allowed, f"{name} is not {' or '.join(allowed)}")
    row.reject(~person.is_given, "no person id")
    if person.type != "string":
        row.reject(person.integer().isNull(), "unreadable person id")
    only = columns.one(table.only).raw if table.only else F.lit(True)

    codes: list[Field] = []
    if isinstance(mapping, EventMapping):
        codes, values = event_values(row, mapping)
    elif isinstance(mapping, CoverageMapping):
        values = _coverage_values(row, mapping)
    else:
        assert isinstance(mapping, PersonMapping)
        values = _person_values(row, mapping)
    row.flag(columns.lacks_partner, Flag.NO_PARTNER)
    is_typed_as_text = person.type == "string" and person.format != "csv"
    values |= {
        "source": F.lit(source),
        "bucket": F.col(BUCKET),
        "record": values["record"] + bits.SOURCE.write(source),
        "id_number": F.lit(None).cast("bigint") if is_typed_as_text else person.integer(),
        "id_text": person.raw if person.type == "string" else person.text(),
        "reason": row.reason,
        "flags": row.flags,
        "mapped": F.concat_ws("\n", *columns.map_entries) if table.map_entries else F.lit(""),
    }
    if people is not None:
        columns.prefer(person, values["id_number" if people.dtypes[0][1] == "bigint" else "id_text"], people)
    rows, selected = columns.read(spark).where(only), [column.alias(name) for name, column in values.items()]
    return one_row_a_code(rows, codes).select(selected) if codes else rows.select(selected).selectExpr("*", *_NO_CODE)


def _person_values(row: Row, mapping: PersonMapping) -> dict[str, Column]:
    columns = row.columns
    if mapping.birth_date:
        birth = columns.one(mapping.birth_date)
        born = F.coalesce(_within_range(row.any_day(birth)), birth.period_end())
        row.reject(born.isNull() & birth.has_short_year, f"unreadable birth date: {SHORT_YEAR} in {birth.source_name}")
        year = F.year(F.date_from_unix_date(born))
    else:
        birth = columns.one(mapping.birth_year)
        year = birth.number() - (columns.one(mapping.age).number() if mapping.age else 0)
    is_year = F.coalesce(year.between(1800, 2499), F.lit(False))
    row.reject(birth.is_given & ~is_year, "unreadable birth year")
    died, sex = columns.one(mapping.death_date), F.col(columns.keep(columns.value(mapping.sex, as_word=True)))
    is_female = is_one_of(sex, ("f", "female", "2"))
    fields: dict[bits.Bits, Column | int] = {
        bits.ROLE: bits.PERSON,
        bits.LEADS_ROW: 1,
        bits.BIRTH_YEAR: F.when(is_year, year),
        bits.IS_FEMALE: is_female,
        bits.IS_MALE: is_one_of(sex, ("m", "male", "1")),
        bits.DAY: record_day(_death_day(row, died)),
    }
    row.flag(is_one_of(sex, ("0",)), Flag.SEX_0)
    row.flag(is_female, Flag.FEMALE)
    no_day = F.lit(None).cast("int")
    return {"record": record(fields), "day": no_day, "date": died.text(), "detail": birth.text()}


def _death_day(row: Row, died: Field) -> Column:
    """A death known by its month or year is on the last day, so that it cuts off none of the person's claims."""
    if died is ABSENT:
        return F.lit(None).cast("int")
    day, vague = row.any_day(died), F.col(row.columns.keep(died.period_end()))
    is_vague = _within_range(day).isNull() & vague.isNotNull()
    row.flag(is_vague, Flag.VAGUE_DEATH)
    row.flag(died.is_given & day.isNull() & vague.isNull(), Flag.BAD_DEATH)
    return F.when(is_vague, vague).otherwise(day)


def _within_range(day: Column) -> Column:
    return F.when(day.between(bits.DAY_ZERO + 1, bits.LAST_DAY), day)


def _coverage_values(row: Row, mapping: CoverageMapping) -> dict[str, Column]:
    first, last = row.columns.one(mapping.start_date), row.columns.one(mapping.end_date)
    start = row.day(first, "start date")
    end = F.coalesce(row.day(last, "end date", required=False, latest=bits.NO_END), F.lit(bits.NO_END))
    row.reject(end < start, "unreadable period: it ends before it starts")
    fields: dict[bits.Bits, Column | int] = {
        bits.ROLE: bits.COVERAGE,
        bits.LEADS_ROW: 1,
        bits.DAY: record_day(start),
        bits.END_DAY: end - bits.DAY_ZERO,
    }
    day = F.when(end < bits.FAR_FUTURE, end).otherwise(start)
    return {"record": record(fields), "day": day, "date": first.text(), "detail": last.text()}
