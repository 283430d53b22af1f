"""What happened in each arm, and how far that can be believed."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import FuncFormatter

from rxcohort.report.charts.cohort import arm_names
from rxcohort.report.charts.figure import COLOURS, FULL, INK, MUTED, Figure, legend, name_rows, ratio_axis
from rxcohort.report.results import Missing
from rxcohort.report.shareable.estimates import LIMITS
from rxcohort.report.shareable.study import Study
from rxcohort.report.words import FOLLOW_UPS, HIDDEN, METHODS, VERDICTS, interval, number, shorten, stratum
from rxcohort.study.scan import FALSE_DISCOVERY_RATE

_FAIL = "#b3261e"
_Z = 1.96
_NAMED_SIGNALS = 5


def kaplan_meier(study: Study, outcome: str) -> Figure:
    title, (points, at_risk) = f"Kaplan-Meier curves: {outcome}", study.incidence(outcome)
    estimate = study.primary.set_index("outcome").loc[outcome]
    if estimate["withheld"]:
        return Figure(title, "Withheld, since the curves would show the estimate.", points)
    if outcome in study.settings.recurrent:
        return Figure(title, "Not drawn: the outcome is recurrent, and such curves are of first events.", points)
    if points.empty and not estimate["few"]:
        return Figure(title, "Not drawn: the events differ by 1 to 10 from another count on this page.", points)
    if points.empty or not points.groupby("arm")["day"].any().all() or not points["incidence"].any():
        return Figure(title, "Not drawn: there are too few events for curves that reveal no count of 1 to 10.", points)

    def draw(canvas: Canvas) -> None:
        (axes, table), handles = canvas.subplots(2, sharex=True, height_ratios=[6, 1]), {}
        for y, (side, name) in enumerate(arm_names(study).items()):
            own, colour = points[points["arm"] == side], COLOURS[side]
            axes.fill_between(own["day"], own["ci_low"], own["ci_high"], color=colour, alpha=0.13, linewidth=0)
            style = "-" if side == "target" else "--"
            (handles[name],) = axes.plot(own["day"], own["incidence"], f"o{style}", color=colour, markersize=3.5)
            for row in at_risk[at_risk["arm"] == side].itertuples():
                table.text(row.day, y, number(row.about), ha="center", va="center", color=colour)
        last = points["day"].max()
        axes.set(xlim=(-0.04 * last, 1.04 * last), ylim=(0, None), xticks=at_risk["day"].unique())
        axes.set(xlabel="Days since the index date", ylabel="Cumulative incidence")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
        axes.tick_params(labelbottom=True)
        axes.grid(axis="y")
        name_rows(table, [shorten(name, 18) for name in study.drugs.values()])
        table.set_title("At risk, to the nearest 20", weight="normal", color=MUTED)
        table.xaxis.set_visible(False)
        table.spines[:].set_visible(False)
        legend(canvas, handles)

    caption = (
        "One less the Kaplan-Meier estimate in the primary analysis, with 95% limits. To protect privacy it is read "
        "off only on days at least 11 events apart, "
        "joined by straight lines, and only while a tenth of the arm is at risk."
    )
    return Figure(title, caption, points, draw, (FULL, 3.7))


def forest(study: Study, outcome: str) -> Figure:
    rows = study.estimates[study.estimates["outcome"] == outcome]
    named = rows.assign(heading=rows["follow_up"].map(FOLLOW_UPS), name=rows["method"].map(METHODS))
    return _forest(study, f"Estimates by method: {outcome}", rows, named)


def strata_and_variants(study: Study, outcome: str) -> Figure:
    strata, variants = (study.rows_of(table, outcome) for table in ("stratum_estimates", "variant_estimates"))
    if strata.empty and variants.empty:
        raise Missing(f"The study {study.name} has no strata or variants of {outcome}. Set `effects_by` or `variants`.")
    primary = study.primary[study.primary["outcome"] == outcome]
    parts = [primary.assign(heading="Primary analysis", name="Everybody")]
    parts += [strata.assign(heading="Strata", name=[*map(stratum, strata.itertuples())])] if len(strata) else []
    parts += [variants.assign(heading="Variants", name=variants["variant"])] if len(variants) else []
    columns = ["heading", "name", "verdict", "withheld", "few", "hazard_ratio", "calibrated_hazard_ratio", *LIMITS]
    rows = pd.concat([part[columns] for part in parts], ignore_index=True)
    return _forest(study, f"Strata and variants: {outcome}", rows, rows.assign(is_primary=rows.index == 0))


def _forest(study: Study, title: str, data: pd.DataFrame, rows: pd.DataFrame) -> Figure:
    """`rows` are shareable ratios, each with a `heading`, a `name`, and whether it `is_primary`."""
    if rows["withheld"].all():
        return Figure(title, "Withheld, since the primary estimate fails its diagnostics.", data)
    is_calibrated = bool(rows["calibrated_hazard_ratio"].notna().any())
    height = 0.6 + 0.25 * (len(rows) + 1.4 * rows["heading"].nunique())

    def draw(canvas: Canvas) -> None:
        canvas.set_layout_engine("none")
        plot = canvas.add_axes((0.27, 0.45 / height, 0.27, 1 - 0.6 / height))
        across, y = plot.get_yaxis_transform(), 0.0

        def write(x: float, text: str, **style: Any) -> None:
            plot.text(x, y, text, transform=across, va="center", **style)

        for heading, group in rows.groupby("heading", sort=False):
            headings = [heading, *(("Hazard ratio (95% CI)", "Calibrated" * is_calibrated, "Verdict") if not y else ())]
            for x, text in zip((-0.99, 1.06, 1.75, 2.4), headings, strict=False):
                write(x, text, weight="bold")
            for row in group.itertuples():
                y += 1
                colour, weight = (COLOURS["target"], "bold") if row.is_primary else (INK, "normal")
                # The bold ratio is the one that the answer gives.
                plain_weight = weight if pd.isna(row.calibrated_hazard_ratio) else "normal"
                write(-0.95, shorten(row.name), color=colour, weight=weight)
                write(1.06, interval(row), color=MUTED if row.withheld else colour, weight=plain_weight)
                write(1.75, interval(row, "calibrated_"), color=colour, weight=weight)
                write(2.4, VERDICTS[row.verdict], color=_FAIL if row.verdict == "fail" else MUTED)
                plot.plot([row.ci_low, row.ci_high], [y - 0.12] * 2, color=colour, linewidth=1.4)
                plot.plot(row.hazard_ratio, y - 0.12, "s", color=colour, markersize=5)
                plot.plot([row.calibrated_ci_low, row.calibrated_ci_high], [y + 0.2] * 2, color=MUTED, linewidth=0.7)
                plot.plot(
                    row.calibrated_hazard_ratio, y + 0.2, "o", color=MUTED, markerfacecolor="white", markersize=3.5
                )
            y += 1.4
        ratio_axis(plot, rows[["hazard_ratio", "calibrated_hazard_ratio", *LIMITS]].to_numpy(float).ravel())
        plot.set(ylim=(y - 0.7, -0.3), yticks=[], xlabel="Hazard ratio")
        plot.spines["left"].set_visible(False)

    caption = (
        f"Above 1, the hazard is higher with {study.drugs['target']}. The ratio of the answer is in bold."
        + " Thin lines are calibrated on the negative controls." * is_calibrated
        + f" {HIDDEN} The limits would reveal a count of 10 or fewer."
        * bool((rows["few"] & rows["hazard_ratio"].notna()).any())
    )
    return Figure(title, caption, data, draw, (FULL, height))


def calibration(study: Study) -> Figure:
    title, controls = "Calibration on negative controls", study.negative_controls
    drawn, outcomes = (_with_errors(rows) for rows in (controls, study.primary))
    if drawn.empty:
        return Figure(title, "No negative control has over 10 events in each arm, so none is drawn.", controls)
    errors = np.linspace(0.005, 1.15 * pd.concat([drawn["error"], outcomes["error"]]).max(), 25)
    limits = study.null_limits(errors)

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        handles: dict[str, Any] = {}
        if limits is not None:
            handles["Calibrated p above 0.05"] = axes.fill_betweenx(errors, *limits, color="#e6ebf1", linewidth=0)
        for sign in -1, 1:
            (handles["Uncalibrated p = 0.05"],) = axes.plot(
                np.exp(sign * _Z * errors), errors, "--", color=MUTED, linewidth=0.8
            )
        (handles["Negative control"],) = axes.plot(
            drawn["hazard_ratio"], drawn["error"], "o", color=COLOURS["comparator"], alpha=0.7
        )
        for row in outcomes.itertuples():
            (handles["Outcome"],) = axes.plot(row.hazard_ratio, row.error, "D", color=COLOURS["target"], markersize=7)
            axes.annotate(shorten(row.outcome, 24), (row.hazard_ratio, row.error), (8, -3), textcoords="offset points")
        ratio_axis(
            axes, [*drawn["hazard_ratio"], *outcomes["hazard_ratio"] * 1.3, *np.exp([-2 * errors[-1], 2 * errors[-1]])]
        )
        axes.set(ylim=(0, errors[-1]), xlabel="Hazard ratio", ylabel="Standard error")
        legend(canvas, handles)

    estimable = controls[controls["side"] != ""]
    caption = (
        f"Neither drug should affect these outcomes. In the primary analysis {len(estimable)} of {len(controls)} are "
        f"estimable, and the 95% interval includes 1 for {(estimable['side'] == 'includes 1').sum()} of them."
        + f" Those with few events ({len(estimable) - len(drawn)}) count, but are not drawn."
        * (len(estimable) > len(drawn))
    )
    return Figure(title, caption, controls, draw, (FULL, 3.1))


def _with_errors(rows: pd.DataFrame) -> pd.DataFrame:
    error = np.log(rows["ci_high"].astype(float) / rows["ci_low"].astype(float)) / (2 * _Z)
    return rows.assign(error=error)[np.isfinite(error) & (error > 0)]


def scan(study: Study) -> Figure:
    title, rows = "Outcome scan", study.scan
    if rows.empty:
        return Figure(
            title, "No diagnosis group can be shown: each has few events, or is withheld by its diagnostics.", rows
        )
    drawn = _with_errors(rows).assign(y=lambda rows: np.abs(np.log(rows["hazard_ratio"])) / rows["error"])

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        for is_signal, colour in (False, MUTED), (True, COLOURS["target"]):
            points = drawn.loc[drawn["signal"] == is_signal, ["hazard_ratio", "y"]].round(2).drop_duplicates()
            axes.plot(*points.to_numpy().T, "o", color=colour, alpha=0.6, markersize=4, markeredgewidth=0)
        for row in drawn[drawn["signal"]].head(_NAMED_SIGNALS).itertuples():
            axes.annotate(
                shorten(row.outcome, 24), (row.hazard_ratio, row.y), (6, -3), textcoords="offset points", size=8
            )
        ratio_axis(axes, [*drawn["hazard_ratio"], *drawn["hazard_ratio"] * 1.3])
        axes.set(xlabel="Hazard ratio", ylabel="Standard errors from 1")

    earlier = "A group in which the arms differed the same way before the index date is a likely reason for a drug."
    if study.is_of_format_2:
        earlier = "The test discounts what the arms already differed in before the index date."
    caption = (
        f"Every diagnosis group as an outcome of the primary analysis, uncalibrated. Signals at a false-discovery "
        f"rate of {FALSE_DISCOVERY_RATE:.0%}, in orange: {rows['signal'].sum() or 'none'}. {earlier} A signal is a "
        "lead for a study of its own, not a finding. Groups with few events, and those withheld by their diagnostics, "
        "are not drawn."
    )
    return Figure(title, caption, rows, draw, (FULL, 2.8))
