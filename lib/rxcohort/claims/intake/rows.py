"""The one reader: applies a feed's mapping to a sheet, giving the columns of `STAGED` whatever the layout."""

from collections.abc import Mapping, Sequence

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.columns import Columns
from rxcohort.claims.intake.feeds import Feed
from rxcohort.claims.intake.files.reading import BROKEN
from rxcohort.claims.intake.values import Field, is_one_of, translate
from rxcohort.claims.timelines import KINDS
from rxcohort.settings.source import CodeMapping, CoverageMapping, EventMapping, PersonMapping

AMBIGUOUS_DATE = "date could be day first or month first"
FLAGS = ("", "supply of 0 or none, set to 30 days", "supply over 365 days, capped")

_SYSTEMS = ("icd", "icd9", "icd10", "hcpcs", "cpt", "ndc", "rxnorm", "snomed", "omop", "local")
_SETTINGS = {"inpatient": 0, "ip": 0, "outpatient": 1, "op": 1, "emergency": 2, "er": 2, "ed": 2}
_NO_CODE = "string(NULL) kind, string(NULL) system, string(NULL) code, string(NULL) name, false late, "
_NO_CODE += "'' number_column, 0L key, 0 flag, true leads"

Reasons = list[tuple[Column, str]]


class RowReader:
    def __init__(self, columns: Columns, dates: str | None, sas_dates: bool) -> None:
        self._columns, self._dates, self._sas_dates = columns, dates, sas_dates

    def read(self, spark: SparkSession, feed: Feed, source: int) -> DataFrame:
        mapping, columns = feed.mapping, self._columns
        person = columns.one(mapping.person_id)
        unwanted = [(columns.one(rule).raw, reason) for reason, rule in feed.rejects.items()]
        for name, allowed in mapping.where.items():
            is_allowed = is_one_of(columns.one(name).word(), allowed)
            unwanted.append((~F.coalesce(is_allowed, F.lit(False)), f"{name} is not {' or '.join(allowed)}"))
        reasons = [(F.col(BROKEN), "unreadable row: wrong number of fields"), *unwanted]
        reasons.append((~person.is_given, "no person id"))
        if person.type != "string":
            reasons.append((person.integer().isNull(), "unreadable person id"))
        only = columns.one(feed.only).raw if feed.only else F.lit(True)

        codes: list[Field] = []
        if isinstance(mapping, EventMapping):
            codes, values = self._events(mapping, reasons)
        elif isinstance(mapping, CoverageMapping):
            values = self._coverage(mapping, reasons)
        else:
            assert isinstance(mapping, PersonMapping)
            values = self._persons(mapping, reasons)
        values["record"] += bits.SOURCE.write(source)
        values |= {
            "source": F.lit(source),
            "id_number": person.integer() if person.type != "string" or person.format == "csv" else F.lit(None),
            "id_text": person.raw if person.type == "string" else person.text(),
            "reason": F.coalesce(*(F.when(condition, reason) for condition, reason in reasons)),
        }
        values["id_number"] = values["id_number"].cast("bigint")
        rows = columns.read(spark).where(only)
        if not codes:
            return rows.select(*_aliased(values)).selectExpr("*", *_NO_CODE.split(", "))
        return _one_row_a_code(rows, codes).select(*_aliased(values))

    def _persons(self, mapping: PersonMapping, reasons: Reasons) -> dict[str, Column]:
        columns = self._columns
        if mapping.birth_date:
            birth = columns.one(mapping.birth_date)
            year = F.year(F.date_from_unix_date(self._day(birth, "birth date", reasons, required=False)))
        else:
            birth = columns.one(mapping.birth_year)
            year = birth.number() - (columns.one(mapping.age).number() if mapping.age else 0)
        is_year = F.coalesce(year.between(1800, 2499), F.lit(False))
        reasons.append((birth.is_given & ~is_year, "unreadable birth year"))
        died = columns.one(mapping.death_date)
        death = self._day(died, "death date", reasons, required=False, latest=bits.NO_END)
        sex = columns.value(mapping.sex, as_word=True)
        record = (
            bits.ROLE.write(bits.PERSON)
            + bits.LEADS_ROW.write(1)
            + bits.BIRTH_YEAR.write(_long(F.when(is_year, year)))
            + bits.IS_FEMALE.write(_long(is_one_of(sex, ("f", "female", "2"))))
            + bits.IS_MALE.write(_long(is_one_of(sex, ("m", "male", "1"))))
            + bits.DAY.write(_long(F.when(death <= bits.LAST_DAY, death - bits.DAY_ZERO)))
        )
        return {"record": record, "day": F.lit(None).cast("int"), "date": died.text(), "detail": birth.text()}

    def _coverage(self, mapping: CoverageMapping, reasons: Reasons) -> dict[str, Column]:
        first, last = self._columns.one(mapping.start_date), self._columns.one(mapping.end_date)
        start = self._day(first, "start date", reasons)
        end = F.coalesce(self._day(last, "end date", reasons, required=False, latest=bits.NO_END), F.lit(bits.NO_END))
        reasons.append((end < start, "unreadable period: it ends before it starts"))
        record = (
            bits.ROLE.write(bits.COVERAGE)
            + bits.LEADS_ROW.write(1)
            + bits.DAY.write(_long(F.when(start <= bits.LAST_DAY, start - bits.DAY_ZERO)))
            + bits.END_DAY.write(_long(end - bits.DAY_ZERO))
        )
        day = F.when(end < bits.FAR_FUTURE, end).otherwise(start)
        return {"record": record, "day": day, "date": first.text(), "detail": last.text()}

    def _events(self, mapping: EventMapping, reasons: Reasons) -> tuple[list[Field], dict[str, Column]]:
        columns = self._columns
        date, supplied = columns.one(mapping.date), columns.one(mapping.days_supply)
        codes, about = self._codes(mapping, self._day(date, "date", reasons))
        day, supply, code = about["day"], supplied.number(), F.col("code")
        if mapping.end_date:
            through = self._day(columns.one(mapping.end_date), "end date", [])
            supply = F.coalesce(supply, F.when(through >= day, through - day + 1))
        reasons.append((code.isNull(), "no code"))
        reasons.append((supplied.is_given & supply.isNull(), "unreadable days' supply"))
        is_missing, is_long = F.coalesce(supply == 0, F.lit(True)), F.abs(supply) > bits.LONGEST_SUPPLY
        days = F.when(is_missing, bits.USUAL_SUPPLY).when(is_long, bits.LONGEST_SUPPLY).otherwise(F.ceil(F.abs(supply)))
        setting = translate(F.col(columns.keep(columns.value(mapping.setting, _SETTINGS, as_word=True))), _SETTINGS)
        leads = F.col("place") == F.col("lead")
        record = (
            bits.LEADS_ROW.write(_long(leads))
            + bits.SETTING.write(F.coalesce(setting, F.lit(3)))
            + bits.PRINCIPAL.write(_long(about.pop("principal")))
            + bits.SUPPLY.write(days)
            + bits.REVERSAL.write(_long(supply < 0))
            + bits.DAY.write(_long(F.when(day.between(bits.DAY_ZERO, bits.LAST_DAY), day - bits.DAY_ZERO)))
        )
        late = day >= bits.ICD10_BEGINS
        # A hash passes over nulls, which would confuse (x, null) with (null, x).
        key = F.xxhash64(*(F.coalesce(text, F.lit("")) for text in (about["kind"], about["system"], code)), late)
        flag = F.when(is_missing, 1).when(is_long & (supply > 0), 2).otherwise(0)
        values = {"code": code, "late": late, "key": key, "flag": flag, "leads": leads, "record": record}
        return codes, about | values | {"date": date.text(), "detail": code}

    def _codes(self, mapping: EventMapping, day: Column) -> tuple[list[Field], dict[str, Column]]:
        """The columns of codes, and what is known about the one at `place`."""
        columns, codes = self._columns, list[Field]()
        cases: dict[str, list[tuple[int, Column]]] = {}
        groups: list[CodeMapping] = [mapping, *mapping.also]
        for group in groups:
            fields = [field for pattern in group.code for field in columns.all(pattern)]
            codes += fields
            own_day = day if group is mapping or not group.date else self._day(columns.one(group.date), "", [])
            about = {
                "kind": columns.value(group.kind, KINDS),
                "system": columns.value(group.system, _SYSTEMS),
                "name": columns.one(group.name if len(fields) == 1 else None).text(),
                "principal": columns.is_true(group.principal),
                "day": day
                if own_day is day
                else F.when(own_day.between(bits.DAY_ZERO, bits.LAST_DAY), own_day).otherwise(day),
            }
            for name, value in about.items():
                cases.setdefault(name, []).append((len(codes), value))
        about = {name: _by_place(values) for name, values in cases.items()}
        numeric = [(place + 1, F.lit(code.source_name if code.is_number else "")) for place, code in enumerate(codes)]
        has_numbers = any(code.is_number for code in codes)
        return codes, about | {"number_column": _by_place(numeric) if has_numbers else F.lit("")}

    def _day(
        self, field: Field, what: str, reasons: Reasons, required: bool = True, latest: int = bits.LAST_DAY
    ) -> Column:
        """The day, adding the ways in which it can be wrong to `reasons`."""
        day = F.col(self._columns.keep(field.day(self._dates, self._sas_dates)))
        if required:
            reasons.append((day.isNull() & ~field.is_given, f"no {what}"))
        if self._dates not in ("day_first", "month_first"):
            reasons.append((day.isNull() & field.has_year_last, AMBIGUOUS_DATE))
        reasons.append((day.isNull() & field.is_given, f"unreadable {what}"))
        reasons.append((~day.between(bits.DAY_ZERO + 1, latest), f"unreadable {what}: out of range"))
        return day


def _one_row_a_code(rows: DataFrame, fields: Sequence[Field]) -> DataFrame:
    """Adds `code`, its `place` among the fields, and the place of the first (`lead`). A row without codes stays."""
    if len(fields) == 1:
        code = fields[0].raw if fields[0].type == "string" else fields[0].text()
        return rows.withColumns({"code": code, "place": F.lit(0), "lead": F.lit(0)})
    names = [f"code{place}" for place in range(len(fields))]
    lead = " ".join(f"WHEN {name} IS NOT NULL THEN {place}" for place, name in enumerate(names))
    return (
        rows.withColumns({name: field.text() for name, field in zip(names, fields, strict=True)})
        .selectExpr("*", f"CASE {lead} ELSE 0 END AS lead")
        .selectExpr("*", f"posexplode(array({', '.join(names)})) AS (place, code)")
        .where("code IS NOT NULL OR place = lead")
    )


def _by_place(cases: Sequence[tuple[int, Column]]) -> Column:
    """The value of the first case whose bound lies above `place`."""
    result = cases[-1][1]
    for bound, value in reversed(cases[:-1]):
        result = F.when(F.col("place") < bound, value).otherwise(result)
    return result


def _long(value: Column) -> Column:
    return F.coalesce(value.cast("bigint"), F.lit(0))


def _aliased(values: Mapping[str, Column]) -> list[Column]:
    return [column.alias(name) for name, column in values.items()]
