"""What happened in each arm, and how far that can be believed."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import FuncFormatter, MaxNLocator

from rxcohort.report import words
from rxcohort.report.charts.cohort import arm_names
from rxcohort.report.charts.figure import COLOURS, HALF, INK, MUTED, Figure, legend, name_rows, ratio_axis
from rxcohort.report.results import Missing
from rxcohort.report.shown.estimates import LIMITS
from rxcohort.report.shown.study import Study
from rxcohort.report.words import FOLLOW_UPS, HIDDEN, METHODS, interval, preferred, shorten, wrapped
from rxcohort.study.scan import FALSE_DISCOVERY_RATE

_FAIL = "#b3261e"
_Z = 1.96
_NAMED_SIGNALS = 5
_MARKERS = {"target": "o", "comparator": "s"}
_PERCENT = FuncFormatter(lambda share, _: f"{100 * share:g}%")


def kaplan_meier(study: Study, outcome: str) -> Figure:
    title, (points, at_risk), small = f"Kaplan-Meier curves: {outcome}", study.incidence(outcome), study.small
    if study.rows_of("primary", outcome)["withheld"].item():
        return Figure(title, "Withheld, since the curves would show the estimate.", points)
    if outcome in study.settings.recurrent:
        return Figure(title, "Not drawn: the outcome is recurrent, and such curves are of first events.", points)
    if points.empty:
        return Figure(title, "Not drawn: an arm has too few events.", points)

    def draw(canvas: Canvas) -> None:
        (axes, table), handles = canvas.subplots(2, sharex=True, height_ratios=[7, 1]), {}
        for y, (side, name) in enumerate(arm_names(study).items()):
            own, colour = points[points["arm"] == side], COLOURS[side]
            days, (values, low, high) = np.r_[0, own["day"]], (np.r_[0, own[n]] for n in ("incidence", *LIMITS[:2]))
            if small.is_exact:
                axes.fill_between(days, low, high, step="post", color=colour, alpha=0.15, linewidth=0)
                (handles[name],) = axes.step(days, values, where="post", color=colour)
            else:
                box = {"color": colour, "alpha": 0.3, "linewidth": 0, "align": "edge"}
                axes.bar(days[:-1], np.diff(values), np.diff(days), values[:-1], **box)
                axes.vlines(days[1:], low[1:], high[1:], color=colour, alpha=0.55, linewidth=0.6)
                (handles[name],) = axes.plot(days[1:], values[1:], _MARKERS[side], color=colour, markersize=3)
            for row in at_risk[at_risk["arm"] == side].itertuples():
                table.text(row.day, y, small.text(row.people), ha="center", va="center", color=colour, size=8.5)
        last = max(points["day"].max(), 1)
        axes.set(xlim=(-0.07 * last, 1.07 * last), ylim=(0, None), xticks=at_risk["day"].unique())
        axes.set(xlabel="Days since the index date", ylabel="Cumulative incidence")
        axes.yaxis.set_major_formatter(_PERCENT)
        axes.tick_params(labelbottom=True)
        axes.grid(axis="y")
        table.set(ylim=(1.5, -0.5))
        table.set_title("At risk", weight="normal", color=MUTED, pad=3)
        table.set_axis_off()
        legend(canvas, handles)

    caption = "One less the Kaplan-Meier estimate in the primary analysis, with 95% limits." + (
        f" So that no step shows a small count, it is read off at points that are {small.threshold} or more events "
        "apart. Between two points the curve lies within the shaded box; after the last it is not drawn."
    ) * (not small.is_exact)
    return Figure(title, caption, points, draw, (HALF, 3.7))


def risks(study: Study, outcome: str) -> Figure:
    title, rows = f"Risks: {outcome}", study.rows_of("risks", outcome)
    if rows.empty:
        raise Missing(f"The study {study.name} has no risks of {outcome}. Set `risk_at_days`.")
    if rows[["target_risk_high", "comparator_risk_high"]].isna().all(axis=None):
        return Figure(title, "Not drawn: the risks are withheld, are not estimable, or rest on few events.", rows)

    def draw(canvas: Canvas) -> None:
        axes, handles = canvas.subplots(), {}
        for shift, (side, name) in zip((-0.13, 0.13), arm_names(study).items(), strict=True):
            y = np.arange(len(rows)) + shift
            axes.hlines(y, rows[f"{side}_risk_low"], rows[f"{side}_risk_high"], color=COLOURS[side])
            (handles[name],) = axes.plot(rows[f"{side}_risk"], y, _MARKERS[side], color=COLOURS[side], markersize=5)
        name_rows(axes, [f"By day {row.days:,}{HIDDEN * row.few}" for row in rows.itertuples()])
        axes.set(xlim=(0, None), xlabel="Risk")
        axes.xaxis.set_major_formatter(_PERCENT)
        axes.grid(axis="x")
        legend(canvas, handles)

    caption = "Each arm's risk and its 95% limits, with death competing, rounded as in the table."
    return Figure(
        title, caption + f" {HIDDEN} Few events." * bool(rows["few"].any()), rows, draw, (HALF, 1.1 + 0.4 * len(rows))
    )


def forest(study: Study, outcome: str) -> Figure:
    rows = study.rows_of("estimates", outcome)
    named = rows.assign(heading=rows["follow_up"].map(FOLLOW_UPS), name=rows["method"].map(METHODS))
    return _forest(study, f"Estimates by method: {outcome}", rows, named)


def strata_and_variants(study: Study, outcome: str) -> Figure:
    """A forest plot of the primary estimate, and of its strata, periods and variants."""
    labels = {"Strata": words.stratum, "Periods": words.period, "Variants": lambda row: row.variant}
    tables = (study.rows_of(f"{name}_estimates", outcome) for name in ("stratum", "period", "variant"))
    parts = [
        rows.assign(heading=heading, name=[*map(label, rows.itertuples())])
        for (heading, label), rows in zip(labels.items(), tables, strict=True)
        if len(rows)
    ]
    if not parts:
        raise Missing(f"The study {study.name} has no strata or variants of {outcome}. Set `effects_by` or `variants`.")
    parts.insert(0, study.rows_of("primary", outcome).assign(heading="Primary analysis", name="Everybody"))
    columns = ["heading", "name", "verdict", "withheld", "few", "hazard_ratio", "calibrated_hazard_ratio", *LIMITS]
    rows = pd.concat([part[[*columns, "side", "calibrated_side"]] for part in parts], ignore_index=True)
    return _forest(study, f"Strata, periods and variants: {outcome}", rows, rows.assign(is_primary=rows.index == 0))


def self_controlled(study: Study, outcome: str) -> Figure:
    series = study.rows_of("self_controlled", outcome)
    if series.empty:
        raise Missing(f"The study {study.name} has no case series of {outcome}. Set `self_controlled: true`.")
    title, caption = f"Self-controlled check: {outcome}", "The last two rows estimate the same thing by two designs."
    if series["rate_ratio"].isna().all():
        return Figure(title, "Not drawn: the case series is withheld or not estimable. Its table says why.", series)
    names = series["arm"].map(study.drugs).fillna("First over second")
    within = series.rename(columns=lambda name: name.replace("rate_ratio", "hazard_ratio"))
    cohort = study.rows_of("estimates", outcome).query("method == @study.settings.method and follow_up == 'as_treated'")
    parts = [
        within.assign(heading="On a drug against off it", name=names, is_primary=False),
        cohort.assign(heading="The cohort study", name="As treated"),
    ]
    return _forest(study, title, series, pd.concat(parts, ignore_index=True), caption, "Ratio")


def _forest(
    study: Study, title: str, data: pd.DataFrame, rows: pd.DataFrame, caption: str = "", axis: str = "Hazard ratio"
) -> Figure:
    """A forest plot. `rows` are shown ratios, each with a `heading`, a `name`, and whether it `is_primary`."""
    if rows["withheld"].all():
        return Figure(title, "Withheld, since the primary estimate fails its diagnostics.", data)
    is_calibrated = rows["calibrated_hazard_ratio"].notna()
    is_mixed = bool(is_calibrated.any() and (rows["hazard_ratio"].notna() & ~is_calibrated).any())
    height = 0.55 + 0.3 * (len(rows) + 0.9 * rows["heading"].nunique())

    def draw(canvas: Canvas) -> None:
        canvas.set_layout_engine("none")
        plot = canvas.add_axes((0.36, 0.45 / height, 0.3, 1 - 0.5 / height))
        across, y, drawn = plot.get_yaxis_transform(), 0.0, list[float]()
        for heading, group in rows.groupby("heading", sort=False):
            plot.text(-1.19, y, heading, transform=across, va="center", weight="bold")
            y += 0.9
            for row in group.itertuples():
                prefix = preferred(row)
                colour = COLOURS["target"] if row.is_primary else MUTED if row.verdict == "fail" else INK
                style: Any = {"transform": across, "va": "center", "color": colour, "size": 8.5, "linespacing": 1}
                style["weight"] = "bold" if row.is_primary else "normal"
                mark = " *" * bool(is_mixed and not prefix and pd.notna(row.hazard_ratio))
                plot.text(-1.15, y, wrapped(row.name, 20) + mark, **style)
                plot.text(2.12, y, interval(row, prefix), ha="right", **style)
                value, low, high = (getattr(row, prefix + name) for name in ("hazard_ratio", *LIMITS[:2]))
                plot.plot([low, high], [y, y], color=colour, linewidth=1.4)
                plot.plot(value, y, "s", color=colour, markersize=4.5)
                drawn += [value, low, high]
                y += 1
        ratio_axis(plot, drawn)
        plot.set(ylim=(y - 0.4, -0.5), yticks=[], xlabel=f"{axis} (95% CI)")
        plot.spines["left"].set_visible(False)

    caption = (
        (caption or f"Above 1, the hazard is higher with {study.drugs['target']}.")
        + " The ratio of the answer is in bold." * bool(rows["is_primary"].any())
        + (" Ratios are calibrated on the negative controls." if is_calibrated.any() else " They are not calibrated.")
        + " * Not calibrated." * is_mixed
        + " A row in grey fails its diagnostics." * bool((rows["verdict"] == "fail").any())
        + f" {HIDDEN} The limits, or more digits, would tell a small count."
        * bool((rows["few"] & rows["hazard_ratio"].notna()).any())
    )
    return Figure(title, caption, data, draw, (HALF, height))


def surveillance(study: Study, outcome: str) -> Figure:
    title, rows = f"Sequential test: {outcome}", study.rows_of("surveillance", outcome)
    if rows.empty:
        raise Missing(f"The study {study.name} has no sequential test of {outcome}. Give a plan under `surveillance`.")
    if rows["llr"].isna().all():
        return Figure(title, "Not drawn: every look is withheld, or has an arm with few events.", rows)

    def draw(canvas: Canvas) -> None:
        axes, handles = canvas.subplots(), {}
        (handles["Critical value"],) = axes.plot(rows["look"], rows["critical_value"], "_", c=_FAIL, ms=11, mew=1.8)
        (handles["Log-likelihood ratio"],) = axes.plot(
            rows["look"], rows["llr"], "o-", c=INK, ms=4, lw=0.8, clip_on=False
        )
        for row in rows[(rows["status"] == "signal") & rows["llr"].notna()].itertuples():
            axes.annotate(
                "Signal", (row.look, row.llr), (-8, 0), textcoords="offset points", ha="right", va="center", c=_FAIL
            )
        axes.set(xlim=(0.5, rows["look"].max() + 0.5), ylim=(0, None), xlabel="Look")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(axis="y")
        legend(canvas, handles)

    caption = "A look signals when its dot is above its dash." + (
        " A look that is withheld, or has an arm with few events, is not drawn." * bool(rows["llr"].isna().any())
    )
    return Figure(title, caption, rows, draw, (HALF, 2.8))


def calibration(study: Study) -> Figure:
    title, controls = "Calibration on negative controls", study.negative_controls
    drawn, outcomes = (_with_errors(rows) for rows in (controls, study.primary))
    if drawn.empty:
        return Figure(title, "No negative control has enough events in each arm to be drawn.", controls)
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
            place = row.hazard_ratio, row.error
            axes.annotate(shorten(row.outcome, 18), place, (0, -14), textcoords="offset points", ha="center")
        ratio_axis(
            axes, [*drawn["hazard_ratio"], *outcomes["hazard_ratio"] * 1.3, *np.exp([-2 * errors[-1], 2 * errors[-1]])]
        )
        axes.set(ylim=(0, errors[-1]), xlabel="Hazard ratio", ylabel="Standard error")
        legend(canvas, handles)

    estimable = controls[controls["side"] != ""]
    caption = (
        "Ratios are not calibrated here. Neither drug should affect a control. "
        f"In the primary analysis {len(estimable)} of {len(controls)} are "
        f"estimable, and the 95% interval includes 1 for {(estimable['side'] == 'includes 1').sum()} of them."
        + f" Those with few events ({len(estimable) - len(drawn)}) count, but are not drawn."
        * (len(estimable) > len(drawn))
    )
    return Figure(title, caption, controls, draw, (HALF, 3.4))


def _with_errors(rows: pd.DataFrame) -> pd.DataFrame:
    error = np.log(rows["ci_high"].astype(float) / rows["ci_low"].astype(float)) / (2 * _Z)
    return rows.assign(error=error)[np.isfinite(error) & (error > 0)]


def scan(study: Study) -> Figure:
    title, rows = "Outcome scan", study.scan
    if rows.empty:
        return Figure(title, "No diagnosis group can be shown: each is withheld, or has too few events to test.", rows)
    drawn = _with_errors(rows).assign(y=lambda rows: np.abs(np.log(rows["hazard_ratio"])) / rows["error"])

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        for is_signal, colour in (False, MUTED), (True, COLOURS["target"]):
            points = drawn.loc[drawn["signal"] == is_signal, ["hazard_ratio", "y"]].round(2).drop_duplicates()
            axes.plot(*points.to_numpy().T, "o", color=colour, alpha=0.6, markersize=4, markeredgewidth=0)
        for row in drawn[drawn["signal"]].head(_NAMED_SIGNALS).itertuples():
            axes.annotate(str(row.rank), (row.hazard_ratio, row.y), (5, -3), textcoords="offset points")
        ratio_axis(axes, [*drawn["hazard_ratio"], *drawn["hazard_ratio"] * 1.3])
        axes.set(xlabel="Hazard ratio", ylabel="Standard errors from 1")

    earlier = "A group in which the arms differed the same way before the index date is a likely reason for a drug."
    if study.is_of_format_2:
        earlier = "The test discounts what the arms already differed in before the index date."
    caption = (
        f"Every diagnosis group as an outcome of the primary analysis, uncalibrated. Signals at a false-discovery "
        f"rate of {FALSE_DISCOVERY_RATE:.0%}, in orange: {rows['signal'].sum() or 'none'}. The first show their rank. "
        f"{earlier} A signal is a lead for a study of its own, not a finding. "
        "Groups with few events, and those withheld by their diagnostics, are not drawn."
    )
    return Figure(title, caption, rows, draw, (HALF, 3.4))
