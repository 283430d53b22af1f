"""Maps the rows of an event table, which may each hold many codes."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.details import DETAILS, NO_DETAILS
from rxcohort.claims.intake.row import Flag, Row, record, record_day
from rxcohort.claims.intake.values import ABSENT, Field, translate
from rxcohort.claims.routes import LOCAL_ROUTES, SYSTEMIC_ROUTES
from rxcohort.claims.spelling import LOCAL, STANDARD_SYSTEMS
from rxcohort.claims.timelines import KINDS, USUAL_SUPPLY, Care
from rxcohort.settings.source import CodeMapping, EventMapping

_SYSTEMS = (*STANDARD_SYSTEMS, "icd", "cpt", LOCAL)
_SETTINGS = {
    **dict.fromkeys(["inpatient", "ip"], int(Care.INPATIENT)),
    **dict.fromkeys(["outpatient", "op"], int(Care.OUTPATIENT)),
    **dict.fromkeys(["emergency", "er", "ed"], int(Care.EMERGENCY)),
    "inpatient and emergency": Care.INPATIENT | Care.EMERGENCY,
}
#: A longer result of a test is a note, which could name the person.
_LONGEST_RESULT = 40


def event_values(row: Row, mapping: EventMapping) -> tuple[list[Field], dict[str, Column]]:
    """The columns of codes, and columns of `STAGED` to select once `one_row_a_code` has been applied to them."""
    date = row.columns.one(mapping.date)
    day, care = row.day(date, "date"), _care(row, mapping)
    codes, about = _about_codes(row, mapping, day, care)
    code = F.col("code")
    # A claim line without codes is common, and no fault; an event without its one code is a fault.
    row.reject(code.isNull(), "no code" if len(codes) == 1 else "all its codes are empty")
    leads = F.col("place") == F.col("lead")
    fields = {
        bits.LEADS_ROW: leads,
        bits.SETTING: care,
        bits.PRINCIPAL: about.pop("principal"),
        bits.DAY: record_day(about["day"]),
        **_supply(row, row.columns.one(mapping.days_supply), about["end_day"] - about["day"] + 1, about["quantity"]),
    }
    row.flag(F.coalesce(*(about[name].cast("string") for name in DETAILS.names)).isNotNull(), Flag.HAS_DETAILS)
    values = {"record": record(fields), "leads": leads, "date": date.text(), "detail": code}
    return codes, about | values | {"code": code, "late": about["day"] >= bits.ICD10_BEGINS}


def one_row_a_code(rows: DataFrame, fields: Sequence[Field]) -> DataFrame:
    """Adds `code`, its `place` among the fields, and the place of the first (`lead`). A row without codes stays."""
    if len(fields) == 1:
        code = fields[0].raw if fields[0].type == "string" else fields[0].text()
        return rows.withColumns({"code": code, "place": F.lit(0), "lead": F.lit(0)})
    # Spark's planner takes twice as long for each column that is only given a second name.
    names = [field.name if field.is_tidy else f"code{place}" for place, field in enumerate(fields)]
    lead = " ".join(f"WHEN {name} IS NOT NULL THEN {place}" for place, name in enumerate(names))
    return (
        rows.withColumns({name: field.text() for name, field in zip(names, fields, strict=True) if not field.is_tidy})
        .selectExpr("*", f"CASE {lead} ELSE 0 END AS lead")
        .selectExpr("*", f"posexplode(array({', '.join(names)})) AS (place, code)")
        .where("code IS NOT NULL OR place = lead")
    )


def _care(row: Row, mapping: EventMapping) -> Column:
    """The bits of `Care` that any of the mapping's settings gives. Outpatient is what is neither of the others."""
    care = F.lit(0)
    for value in mapping.setting:
        word = F.col(row.columns.keep(row.columns.value(value, _SETTINGS, as_word=True)))
        setting = translate(word, _SETTINGS)
        row.flag((F.col("place") == F.col("lead")) & (word != "") & setting.isNull(), Flag.ODD_SETTING)
        care = care.bitwiseOR(F.coalesce(setting, F.lit(0)))
    if len(mapping.setting) == 1:
        return care
    care = F.col(row.columns.keep(care))
    return F.when(care == int(Care.OUTPATIENT), care).otherwise(care.bitwiseAND(~Care.OUTPATIENT))


def _supply(row: Row, supplied: Field, days_to_end: Column, quantity: Column) -> dict[bits.Bits, Column]:
    """A fill lasts for its supply or until its end date, whichever comes first."""
    supply = supplied.decimal()
    if supplied.type == "string" and supplied is not ABSENT:
        supply = F.col(row.columns.keep(supply))
        has_three = (F.length(supplied.raw) > 4) & supplied.raw.rlike(r"^\s*-?\d{1,3}[.,]\d{3}\s*$")
        row.flag(has_three, Flag.THREE_DECIMALS)
        supply = F.coalesce(supply, F.when(has_three, F.regexp_replace(supplied.raw, ",", ".").cast("double")))
    row.reject(supplied.is_given & supply.isNull(), "unreadable days' supply")
    is_reversal = F.coalesce((supply < 0) | (quantity < 0), F.lit(False))
    days = F.least(F.when(supply != 0, F.abs(supply)), days_to_end)
    row.flag(days.isNull() & ~is_reversal, Flag.NO_SUPPLY)
    row.flag((days > bits.LONGEST_SUPPLY) & ~is_reversal, Flag.LONG_SUPPLY)
    whole = F.when(days > bits.LONGEST_SUPPLY, bits.LONGEST_SUPPLY).otherwise(F.ceil(days))
    # The end date of a reversal is that of its fill, and so says nothing of the supply.
    whole = F.when(~is_reversal | days_to_end.isNull(), whole)
    return {bits.SUPPLY: F.coalesce(whole, F.when(~is_reversal, USUAL_SUPPLY)), bits.REVERSAL: is_reversal}


def _details(row: Row, group: CodeMapping, day: Column) -> dict[str, Column]:
    """The columns of `DETAILS`. A detail that the source lacks is a constant, which costs nothing."""
    found = {name: F.expr(null) for name, null in NO_DETAILS.items()}
    value, quantity, end = (row.columns.one(name) for name in (group.value, group.quantity, group.end_date))
    if value is not ABSENT:
        found["value"] = F.col(row.columns.keep(value.decimal()))
        found["unit"] = F.when(value.is_given, row.columns.one(group.unit).text())
    result = F.coalesce(row.columns.one(group.result).text(), F.when(found["value"].isNull(), value.text()))
    found["result"] = F.when(F.length(result) <= _LONGEST_RESULT, result)
    if quantity is not ABSENT:
        amount = F.col(row.columns.keep(quantity.decimal()))
        row.flag(quantity.is_given & amount.isNull(), Flag.BAD_QUANTITY)
        found["quantity"] = F.when(amount != 0, amount)
    if end is not ABSENT:
        last = row.optional_day(end, bits.NO_END)
        row.flag(last < day, Flag.BAD_DATE)
        found["end_day"] = F.when(last >= day, last)
    return found


def _about_codes(row: Row, mapping: EventMapping, day: Column, care: Column) -> tuple[list[Field], dict[str, Column]]:
    """The columns of codes, and what is known about the one at `place`."""
    columns, codes = row.columns, list[Field]()
    cases: dict[str, list[tuple[int, Column]]] = {}
    groups: list[CodeMapping] = [mapping, *mapping.also]
    for group in groups:
        kind = (group.kind.column or group.kind.value) if not group.kind.map else None
        if str(kind).lower() == "visit" and "code" not in group.model_fields_set:
            fields = [Field(columns.keep(_setting_name(care)), "string")]
        else:
            fields = [field for pattern in group.code for field in columns.all(pattern)]
        if not fields:
            continue
        codes += fields
        has_own_date = group is not mapping and group.date and group.date.rstrip("?") != mapping.date
        own_day = F.coalesce(row.optional_day(columns.one(group.date)), day) if has_own_date else day
        about = {
            "kind": columns.value(group.kind, KINDS),
            "system": columns.value(group.system, _SYSTEMS),
            "name": columns.one(group.name if len(fields) == 1 else None).text(),
            "route": columns.value(group.route, (*SYSTEMIC_ROUTES, *LOCAL_ROUTES)),
            "principal": columns.is_true(group.principal),
            "day": own_day,
            **_details(row, group, own_day),
        }
        for name, value in about.items():
            cases.setdefault(name, []).append((len(codes), value))
    if not codes:
        columns.one(mapping.code[0].rstrip("?"))  # Raises the usual error.
    numeric = [F.when(F.col("place") == place, code.source_name) for place, code in enumerate(codes) if code.is_number]
    number_column = F.coalesce(*numeric, F.lit(""))
    return codes, {name: _by_place(values) for name, values in cases.items()} | {"number_column": number_column}


def _setting_name(care: Column) -> Column:
    names = {int(bit): word for word, bit in reversed(_SETTINGS.items())}
    return F.coalesce(*(F.when(care == bit, word) for bit, word in names.items()), F.lit("unknown"))


def _by_place(cases: Sequence[tuple[int, Column]]) -> Column:
    """The value of the first case whose bound lies above `place`."""
    result = cases[-1][1]
    for bound, value in reversed(cases[:-1]):
        result = F.when(F.col("place") < bound, value).otherwise(result)
    return result
