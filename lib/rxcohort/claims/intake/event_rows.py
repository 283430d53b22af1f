"""Maps the rows of an event table, which may each hold many codes."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.row import Flag, Row, flags, record, record_day
from rxcohort.claims.intake.values import Field, translate
from rxcohort.claims.spelling import LOCAL, STANDARD_SYSTEMS
from rxcohort.claims.timelines import KINDS, Care
from rxcohort.settings.source import CodeMapping, EventMapping

_SYSTEMS = (*STANDARD_SYSTEMS, "icd", "cpt", LOCAL)
_SETTINGS = {
    word: care.bit_length() - 1
    for care, words in {Care.INPATIENT: ["ip"], Care.OUTPATIENT: ["op"], Care.EMERGENCY: ["er", "ed"]}.items()
    for word in (care.name.lower(), *words)
}


def event_values(row: Row, mapping: EventMapping) -> tuple[list[Field], dict[str, Column]]:
    """The columns of codes, and columns of `STAGED` to select once `one_row_a_code` has been applied to them."""
    columns = row.columns
    date, supplied = columns.one(mapping.date), columns.one(mapping.days_supply)
    day, supply = row.day(date, "date"), supplied.number()
    if mapping.end_date:
        through = row.day(columns.one(mapping.end_date), "end date", required=False, latest=bits.NO_END)
        supply = F.coalesce(supply, F.when(through >= day, through - day + 1))
    codes, about = _about_codes(row, mapping, day)
    code, leads = F.col("code"), F.col("place") == F.col("lead")
    # A claim line without codes is common, and no fault; an event without its one code is a fault.
    row.reject(code.isNull(), "no code" if len(codes) == 1 else "all its codes are empty")
    row.reject(supplied.is_given & supply.isNull(), "unreadable days' supply")

    is_missing, is_long = F.coalesce(supply == 0, F.lit(True)), F.abs(supply) > bits.LONGEST_SUPPLY
    days = F.when(is_missing, bits.USUAL_SUPPLY).when(is_long, bits.LONGEST_SUPPLY).otherwise(F.ceil(F.abs(supply)))
    place = F.col(columns.keep(columns.value(mapping.setting, _SETTINGS, as_word=True)))
    setting = translate(place, _SETTINGS)
    found = {Flag.NO_SUPPLY: is_missing, Flag.LONG_SUPPLY: is_long & (supply > 0)}
    if not mapping.setting.map:
        found[Flag.ODD_SETTING] = leads & (place != "") & setting.isNull()
    fields = {
        bits.LEADS_ROW: leads,
        bits.SETTING: F.coalesce(setting, F.lit(Care.UNKNOWN.bit_length() - 1)),
        bits.PRINCIPAL: about.pop("principal"),
        bits.SUPPLY: days,
        bits.REVERSAL: supply < 0,
        bits.DAY: record_day(about["day"]),
    }
    values = {"record": record(fields), "leads": leads, "flags": flags(found), "date": date.text(), "detail": code}
    return codes, about | values | {"code": code, "late": about["day"] >= bits.ICD10_BEGINS}


def one_row_a_code(rows: DataFrame, fields: Sequence[Field]) -> DataFrame:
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


def _about_codes(row: Row, mapping: EventMapping, day: Column) -> tuple[list[Field], dict[str, Column]]:
    """The columns of codes, and what is known about the one at `place`."""
    columns, codes = row.columns, list[Field]()
    cases: dict[str, list[tuple[int, Column]]] = {}
    groups: list[CodeMapping] = [mapping, *mapping.also]
    for group in groups:
        fields = [field for pattern in group.code for field in columns.all(pattern)]
        if not fields:
            continue
        codes += fields
        has_own_date = group.date and group.date.rstrip("?") != mapping.date
        about = {
            "kind": columns.value(group.kind, KINDS),
            "system": columns.value(group.system, _SYSTEMS),
            "name": columns.one(group.name if len(fields) == 1 else None).text(),
            "principal": columns.is_true(group.principal),
            "day": F.coalesce(row.day(columns.one(group.date), "date", required=False), day) if has_own_date else day,
        }
        for name, value in about.items():
            cases.setdefault(name, []).append((len(codes), value))
    if not codes:
        columns.one(mapping.code[0].rstrip("?"))  # Raises the usual error.
    numeric = [F.when(F.col("place") == place, code.source_name) for place, code in enumerate(codes) if code.is_number]
    number_column = F.coalesce(*numeric, F.lit(""))
    return codes, {name: _by_place(values) for name, values in cases.items()} | {"number_column": number_column}


def _by_place(cases: Sequence[tuple[int, Column]]) -> Column:
    """The value of the first case whose bound lies above `place`."""
    result = cases[-1][1]
    for bound, value in reversed(cases[:-1]):
        result = F.when(F.col("place") < bound, value).otherwise(result)
    return result
