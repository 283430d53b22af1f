"""The PCORnet Common Data Model."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from pyspark.sql import Column, Window
from pyspark.sql import functions as F

from rxcohort.claims.intake import records as bits
from rxcohort.claims.intake.columns import Columns, Computed
from rxcohort.claims.intake.files.listing import TableFinder
from rxcohort.claims.intake.files.reading import open_sheets
from rxcohort.claims.intake.layouts import networks
from rxcohort.claims.intake.layouts.derived import first_given, lacks
from rxcohort.claims.intake.mapped_tables import Layout, MappedTable, computed
from rxcohort.claims.intake.quality import NO_KIND
from rxcohort.session import LazySession
from rxcohort.settings.source import CoverageMapping, SourceSettings

_START, _END, _BASIS = "enr_start_date", "enr_end_date", "enr_basis"
_NO_DRUG_COVER = "The source has no periods of drug cover (enr_basis D), so all insurance (I) is taken to cover drugs."


def pcornet(settings: SourceSettings, finder: TableFinder, spark: LazySession) -> Layout:
    @cache
    def tells_drug_cover() -> bool:
        for sheet in open_sheets(spark(), finder.find(periods), [_BASIS]):
            columns = Columns(sheet)
            is_drug_cover = columns.one(_BASIS).word() == "d"
            if not columns.read(spark()).where(is_drug_cover).isEmpty():
                return True
        return False

    def cautions() -> list[str]:
        is_used = periods and settings.coverage is None and not settings.derive_coverage
        return [_NO_DRUG_COVER] if is_used and not tells_drug_cover() else []

    fills = networks.events(
        "drug",
        date="dispense_date",
        code="ndc",
        system={"value": "ndc"},
        days_supply="dispense_sup",
        quantity="dispense_amt?",
        route="dispense_route?",
    )
    results = networks.events(
        "measurement",
        date=first_given("specimen_date?", "result_date", "lab_order_date?"),
        code="lab_loinc",
        system={"value": "loinc"},
        value="result_num",
        unit=networks.stated("result_unit?"),
        result=networks.stated("result_qual?"),
    )
    tables = [
        networks.demographics(),
        networks.deaths(settings, "death_date", "death_date_impute?", "death_match_confidence?"),
        _coverage(settings.dates, tells_drug_cover),
        MappedTable("dispensing", fills),
        networks.diagnoses(settings, first_given("admit_date", "dx_date?"), "dx_type", "enc_type"),
        networks.procedures(first_given("px_date", "admit_date"), "px_type", "enc_type"),
        networks.encounters("admit_date", "discharge_date?", "enc_type"),
        MappedTable("lab_result", results, rejects={NO_KIND: lacks("lab_loinc")}),
    ]
    layout = networks.layout_from(finder, tables)
    # A period's meaning depends on the person's other periods, so a new file of them cannot be read alone.
    periods = [name for table in layout.tables if table.label == "enrollment" for name in table.mapping.table]
    return replace(layout, references=periods, cautions=cautions)


def _coverage(dates: str | None, tells_drug_cover: Callable[[], bool]) -> MappedTable:
    """The days with both medical insurance (I) and drug cover (D), which are given as separate periods.

    Each overlap begins with one of its two periods. So every period is cut to the cover of the other sort that the
    person holds on its first day. Where nobody has a period of drug cover, insurance stands for both.
    """

    def days(columns: Columns) -> tuple[Column, Column, Column]:
        """A period's first and last day, and the last day of the other cover."""
        start, end = (columns.one(name).day(dates, sas=True) for name in (_START, _END))
        end = F.when(columns.one(_END).is_given, end).otherwise(bits.NO_END)
        start, end = (F.col(columns.keep(day)) for day in (start, end))
        basis = columns.one(_BASIS).word()
        if not tells_drug_cover():
            return start, end, F.when(basis == "i", bits.NO_END).otherwise(bits.DAY_ZERO)
        so_far = Window.partitionBy(columns.one(networks.PERSON).text()).orderBy(start)
        medical, drug = (F.max(F.when((basis == sort) & start.isNotNull(), end)).over(so_far) for sort in "id")
        return start, end, F.coalesce(F.when(basis == "i", drug).when(basis == "d", medical), F.lit(bits.DAY_ZERO))

    def last_day(columns: Columns) -> Column:
        _, end, other = days(columns)
        return F.when(other < end, F.date_from_unix_date(other).cast("string")).otherwise(columns.one(_END).text())

    def begins_alone(columns: Columns) -> Column:
        start, end, other = days(columns)
        return end.isNotNull() & (other < start)

    mapping = computed(CoverageMapping(start_date=_START), end_date=Computed("string", last_day))
    reason = "begins without both medical (I) and drug (D) cover"
    return MappedTable("enrollment", mapping, rejects={reason: Computed("boolean", begins_alone)})
