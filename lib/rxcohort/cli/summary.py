"""What the commands print when they are done."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from rxcohort.api import Project
from rxcohort.api.lookup import is_small
from rxcohort.cli.printing import print_lookup, print_table
from rxcohort.cli.screen_checks import print_screen_checks
from rxcohort.report import Results
from rxcohort.report.answers import answer_of
from rxcohort.report.shown.findings import Findings
from rxcohort.report.shown.study import Study
from rxcohort.report.small_counts import SmallCounts
from rxcohort.study.adjustments import METHODS
from rxcohort.tables.comparators import COMPARATORS
from rxcohort.tables.definitions import DEFINITION_CAUTIONS, INCIDENCE
from rxcohort.tables.effects import ESTIMATES
from rxcohort.tables.evaluation import EVALUATION
from rxcohort.tables.surveillance import SURVEILLANCE, SURVEILLANCE_SERIES

_RATIO = "hazard ratio (95% CI)"
_MOST_IN_DETAIL = 5
_CAPTION = "* primary method; counts are target / comparator"


def print_results(project: Project, stages: Sequence[str]) -> None:
    """Print the results of the named stages and of the studies, as the report shows them."""
    results = project._results()
    if "evaluate" in stages:
        print_table("evaluation", results.read(EVALUATION)[["score", "roc_auc", "average_precision"]].round(3))
    if "definitions" in stages:
        _print_incidence(results.read(INCIDENCE), [*project.settings.definitions], results.small_counts)
        print("", *results.read(DEFINITION_CAUTIONS)["caution"], sep="\n")
    if "comparators" in stages:
        _print_comparators(results.read(COMPARATORS))
    if "screen" in stages or (project.settings.screen and not stages):
        print(f"\n{project._published_screen()}")
    if not stages or "screen-checks" in stages:
        print_screen_checks(results)
    if stages and "study" not in stages:
        return
    findings = Findings(results)
    for name, study in findings.studies.items():
        _print_methods(study)
        _print_scan(study)
        print(f"\n{answer_of(findings, name).text}")
        _print_looks(results, name)
    if findings.studies and project.settings.about:
        print(f"\n{project.settings.about}")


def print_demo(project: Project, truth: dict[str, Any]) -> None:
    """Nothing is withheld, since the crude estimate is the point of comparison and nobody is real."""
    print(
        "\nThese data are simulated. Smokers are given bupropion more often than escitalopram and have more seizures,"
        "\nand smoking is poorly coded, so the crude hazard ratio is too high. Matching removes the bias that the"
        "\nclaims record; calibration on negative controls allows for the rest."
    )
    (study,) = project.settings.studies
    estimates = project._results().read(ESTIMATES, study).query("not negative_control")
    for outcome, rows in _under_primary_follow_up(estimates).groupby("outcome"):
        table = _describe(rows).assign(**{"planted truth": f"{truth['hazard_ratios'][outcome]:.2f}"})
        print_table(f"Bupropion against escitalopram: {outcome}, as treated", table, _CAPTION)


def _print_incidence(rows: pd.DataFrame, names: Sequence[str], small: SmallCounts) -> None:
    """Totals, and for a few definitions each one's counts by year, age and sex."""

    def totals(rows: pd.DataFrame, key: str) -> pd.DataFrame:
        sums = rows.groupby(key)[["periods", "people", "new_cases", "person_years"]].sum()
        shown = sums.apply(lambda counts: [*map(small.text, small.rounded(counts))])
        rates = pd.Series(1000 * small.rounded(sums["new_cases"]) / small.rounded(sums["person_years"]), sums.index)
        shown["rate"] = rates.map("{:.2f}".format).mask(rates.isna(), "-")
        return shown.reset_index()

    for name in names if len(names) <= _MOST_IN_DETAIL else ():
        own = rows[rows["definition"] == name]
        for key in ("year", "age", "sex") if own["periods"].any() else ():
            print_table(f"{name}, by {key}", totals(own, key))
    caption = f"{small.note} Rates are per 1,000 person-years. The table `incidence` has them exactly."
    if len(rows):
        print_table("All years", totals(rows, "definition"), caption)


def _print_comparators(rows: pd.DataFrame) -> None:
    rows = rows.assign(
        drug=rows["drug_name"],
        name=rows["comparator_name"],
        new_users=rows["new_users"].astype("Int64").mask(is_small(rows["new_users"])),
    )
    print_lookup(rows[["drug", "rank", "name", "similarity", "new_users", "propensity_auc", "equipoise"]])


def _print_methods(study: Study) -> None:
    caption = f"{_CAPTION}. {study.small.note} A dash is a count that is small or withheld."
    for (outcome, follow_up), rows in _under_primary_follow_up(study.estimates).groupby(["outcome", "follow_up"]):
        table = _describe(rows).assign(verdict=rows["verdict"])
        table.loc[rows["withheld"], _RATIO] = "withheld"
        print_table(f"{study.name}: {outcome}, {follow_up.replace('_', ' ')}", table, caption)
        checks = study.diagnostics.merge(rows[["outcome", "method", "follow_up"]])
        for method, failed in checks[checks["verdict"] == "fail"].groupby("method"):
            print(f"{method} fails: {', '.join(failed['diagnostic'])}")


def _print_looks(results: Results, study: str) -> None:
    """The last look at each outcome in the current series. It has no counts, which the next look could give away."""
    if not results.has(SURVEILLANCE, study):
        return
    current = results.read(SURVEILLANCE_SERIES, study).query("is_current")[["series"]]
    for row in results.read(SURVEILLANCE, study).merge(current).groupby("outcome").tail(1).itertuples():
        untested = "; nothing was tested, since a diagnostic fails" * (row.verdict == "fail")
        look = f"series {row.series}, look {row.look}, data through {row.data_through}"
        print(f"Surveillance of {row.outcome} ({look}): {row.status}{untested}")


def _print_scan(study: Study) -> None:
    if study.settings.scan and len(study.scan):
        signals = study.scan.query("signal and verdict != 'fail'")
        reasons = signals["likely_reason"].astype("boolean").sum()
        likely = f", of which {reasons} may be reasons for a drug" * bool(reasons)
        count = f"{len(signals)}{likely}"
        print(f"\nSignals of the outcome scan whose diagnostics do not fail: {count}. See the table `scan`.")


def _under_primary_follow_up(estimates: pd.DataFrame) -> pd.DataFrame:
    rows = estimates[estimates["follow_up"].isin(estimates["follow_up"][estimates["is_primary"]])]
    return rows.sort_values("method", key=lambda methods: methods.map([*METHODS].index))


def _describe(estimates: pd.DataFrame) -> pd.DataFrame:
    rows = [
        {
            "method": row.method + " *" * row.is_primary,
            "people": _counts(row.target_people, row.comparator_people),
            "events": _counts(row.target_events, row.comparator_events),
            _RATIO: _interval(row.hazard_ratio, row.ci_low, row.ci_high) or "not estimable",
            "calibrated": _interval(row.calibrated_hazard_ratio, row.calibrated_ci_low, row.calibrated_ci_high) or "-",
        }
        for row in estimates.itertuples()
    ]
    return pd.DataFrame(rows, estimates.index)


def _counts(target: int, comparator: int) -> str:
    return " / ".join("-" if pd.isna(count) else f"{count:,}" for count in (target, comparator))


def _interval(value: float, low: float, high: float) -> str:
    if pd.isna(value):
        return ""
    return f"about {value:g} (few events)" if pd.isna(low) else f"{value:.2f} ({low:.2f}-{high:.2f})"
