"""The page, and the tables that are saved beside it."""

import platform
from collections.abc import Callable
from datetime import datetime
from importlib.metadata import version
from typing import Any

import pandas as pd

from rxcohort.report import methods, text_tables
from rxcohort.report.answers import answer_of, bias_analysis
from rxcohort.report.charts import clusters, codes, cohort, design, effects
from rxcohort.report.protocol import protocol
from rxcohort.report.results import Missing
from rxcohort.report.shown.findings import Findings
from rxcohort.report.templating import render

_OF_COHORTS = ("attrition", "table_one", "balance", "subset_balance", "match_check")
_OF_STUDIES = (
    "code_lists",
    "matched_codes",
    "follow_up",
    "estimates",
    "risks",
    "stratum_estimates",
    "period_estimates",
    "variant_estimates",
    "self_controlled",
    "diagnostics",
    "negative_controls",
    "scan",
    "looks",
    "surveillance",
)
_OF_SUBGROUPS = {
    "subgroups": "clusters",
    "subgroup_features": "features",
    "subgroup_composition": "composition",
    "subgroup_checks": "checks",
}
_OF_CODES = ("evaluation", "comparators")
#: Past these, over the whole page, there are tables but no figures.
_DRAWN_OUTCOMES, _DRAWN_DRUGS = 60, 20
#: The codes of one list that the page names. Its CSV file has them all.
_LISTED_CODES = 100


def page(findings: Findings, digest: str, made: datetime, spark_version: str) -> str:
    """The whole page."""
    versions = {"rxcohort": version("rxcohort"), "Spark": spark_version, "Python": platform.python_version()}
    return render(
        "page.html",
        findings=findings,
        answers=[answer_of(findings, name) for name in findings.settings.studies],
        charts={"cohort": cohort, "effects": effects, "codes": codes, "clusters": clusters, "design": design},
        tables=text_tables,
        protocol=protocol,
        bias_analysis=bias_analysis,
        listed_codes=_LISTED_CODES,
        methods=methods,
        optional=_optional,
        getattr=getattr,
        drawn_outcomes=max(_DRAWN_OUTCOMES // max(len(findings.studies), 1), 1),
        drawn_drugs=_DRAWN_DRUGS,
        digest=digest,
        made=made,
        versions=versions | {name: version(name) for name in ("NumPy", "SciPy", "pandas")},
    )


def tables(findings: Findings) -> dict[str, pd.DataFrame | None]:
    """Every table that a report can have, by name. A table that this report lacks is None."""
    found = {"quality": _optional(getattr, findings, "quality")}
    cohorts = {name: study.cohort for name, study in findings.studies.items()}
    found |= {name: _stacked("study", cohorts, name) for name in _OF_COHORTS}
    found |= {name: _stacked("study", findings.studies, name) for name in _OF_STUDIES}
    found |= {name: _optional(getattr, findings.codes, name) for name in _OF_CODES}
    return found | {name: _stacked("analysis", findings.subgroups, part) for name, part in _OF_SUBGROUPS.items()}


def _stacked(column: str, owners: dict[str, Any], part: str) -> pd.DataFrame | None:
    parts = {name: _optional(getattr, owner, part) for name, owner in owners.items()}
    parts = {name: rows for name, rows in parts.items() if rows is not None and len(rows)}
    return pd.concat(parts, names=[column]).reset_index(column) if parts else None


def _optional(make: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return make(*arguments)
    except Missing:
        return None
