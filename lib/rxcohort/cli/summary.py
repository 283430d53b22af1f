"""What the commands print when they are done."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from rich.console import Console
from rich.table import Table

from rxcohort.api import Project
from rxcohort.tables.study import METHODS

_RATIO = "hazard ratio (95% CI)"
#: The table that is each stage's answer, its order, and the columns to show.
_ANSWERS = {
    "evaluate": ("evaluation", ["score"], ["score", "roc_auc", "average_precision"]),
    "comparators": (
        "comparators",
        ["drug_name", "rank"],
        ["drug_name", "comparator_name", "similarity", "new_users", "propensity_auc", "equipoise"],
    ),
}


def print_results(project: Project, stages: Sequence[str]) -> None:
    """The answer of a stage that was asked for by name, and the studies' estimates unless they are blinded."""
    for table, order, columns in (_ANSWERS[stage] for stage in stages if stage in _ANSWERS):
        _print(table, project.table(table).orderBy(*order).select(columns).toPandas().round(3).fillna("-"))
    if not project.settings.studies or (stages and "study" not in stages):
        return
    if any(study.scan for study in project.settings.studies.values()):
        signals = project.table("scan").where("signal and verdict != 'fail'").count()
        print(f"\nSignals of the outcome scan whose diagnostics do not fail: {signals}. See the table `scan`.")
    estimates, diagnostics = _estimates(project), project.table("diagnostics").where("verdict = 'fail'").toPandas()
    for (study, follow_up, outcome), rows in estimates.groupby(["study", "follow_up", "outcome"]):
        table = _describe(rows)
        if not project.settings.studies[study].unblind:
            table.loc[rows["verdict"] == "fail", ["events", _RATIO, "calibrated"]] = "-", "withheld", "-"
        _print(f"{study}: {outcome}, {follow_up.replace('_', ' ')}", table.assign(verdict=rows["verdict"]))
        for method, failed in rows.merge(diagnostics, on=["study", "method", "follow_up", "outcome"]).groupby("method"):
            print(f"{method} fails: {', '.join(f'{row.diagnostic} {row.value:.2f}' for row in failed.itertuples())}")


def print_demo(project: Project, truth: dict[str, Any]) -> None:
    print(
        "\nThese data are simulated. Smokers are given bupropion more often than escitalopram and have more seizures,"
        "\nand smoking is poorly coded, so the crude hazard ratio is too high. Matching removes the bias that the"
        "\nclaims record; calibration on negative controls allows for the rest."
    )
    for outcome, rows in _estimates(project).groupby("outcome"):
        table = _describe(rows).assign(**{"planted truth": f"{truth['hazard_ratios'][outcome]:.2f}"})
        _print(f"Bupropion against escitalopram: {outcome}, as treated", table)


def _estimates(project: Project) -> pd.DataFrame:
    """Every method under the primary follow-up, for the outcomes that are no negative controls."""
    rows = project.table("estimates").where("not negative_control").toPandas()
    rows = rows.merge(rows.loc[rows["is_primary"], ["study", "follow_up"]].drop_duplicates())
    return rows.sort_values("method", key=lambda methods: methods.map(METHODS.index))


def _describe(estimates: pd.DataFrame) -> pd.DataFrame:
    rows = [
        {
            "method": row.method + " *" * row.is_primary,
            "people": f"{row.target_people:,} / {row.comparator_people:,}",
            "events": f"{row.target_events:,} / {row.comparator_events:,}",
            _RATIO: _interval(row.hazard_ratio, row.ci_low, row.ci_high) or "not estimable",
            "calibrated": _interval(row.calibrated_hazard_ratio, row.calibrated_ci_low, row.calibrated_ci_high) or "-",
        }
        for row in estimates.itertuples()
    ]
    table = pd.DataFrame(rows, estimates.index)
    table.attrs["caption"] = "* primary method; counts are target / comparator"
    return table


def _interval(value: float, low: float, high: float) -> str:
    return "" if pd.isna(value) else f"{value:.2f} ({low:.2f}-{high:.2f})"


def _print(title: str, rows: pd.DataFrame) -> None:
    table = Table(*rows.columns, title=f"\n{title}", caption=rows.attrs.get("caption"), box=None, pad_edge=False)
    table.title_justify = table.caption_justify = "left"
    for row in rows.astype(str).itertuples(index=False):
        table.add_row(*row)
    # Names come from users, so they are not read as markup; and a narrow log must not cut a number short.
    Console(markup=False, emoji=False, highlight=False, width=160).print(table)
