"""The Sentinel Common Data Model, version 8."""

from rxcohort.claims.intake.files.listing import TableFinder
from rxcohort.claims.intake.layouts import networks
from rxcohort.claims.intake.layouts.derived import first_given
from rxcohort.claims.intake.mapped_tables import Layout, MappedTable
from rxcohort.settings.source import CoverageMapping, SourceSettings

_RESULT = {"value": "MS_Result_N", "unit": "MS_Result_unit?", "result": "MS_Result_C?"}


def sentinel(settings: SourceSettings, finder: TableFinder) -> Layout:
    coverage = CoverageMapping(start_date="Enr_Start", end_date="Enr_End", where={"MedCov": ["Y"], "DrugCov": ["Y"]})
    fills = networks.events("drug", date="RxDate", code="Rx", days_supply="RxSup", quantity="RxAmt?")
    # Every result has a test name and only some have a LOINC, so each is kept under both.
    results = networks.events(
        "measurement",
        date=first_given("Lab_dt", "Result_dt?", "Order_dt?"),
        code="MS_Test_Name",
        setting={"column": "Pt_Loc?", "map": {"E": "emergency", "I": "inpatient", "O": "outpatient"}},
        also={"kind": "measurement", "system": {"value": "loinc"}, "code": "LOINC?", **_RESULT},
        **_RESULT,
    )
    tables = [
        networks.demographics(),
        networks.deaths(settings, "DeathDt", "DtImpute?", "Confidence?"),
        MappedTable("enrollment", coverage),
        networks.typed("dispensing", fills, "Rx_CodeType"),
        networks.diagnoses(settings, "ADate", "Dx_CodeType", "EncType"),
        networks.procedures("ADate", "PX_CodeType", "EncType"),
        networks.encounters("ADate", "DDate?", "EncType"),
        MappedTable("lab_result", results),
    ]
    return networks.layout_from(finder, tables)
