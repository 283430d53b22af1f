"""Every number that is written and every point that is drawn, against the exact tables."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure as Canvas

from rxcohort.report import text_tables
from rxcohort.report.charts import cohort, design, effects
from rxcohort.report.page import tables
from rxcohort.report.shown import curves
from rxcohort.report.shown.covariates import described, named
from rxcohort.report.shown.findings import Findings
from rxcohort.report.small_counts import SmallCounts
from rxcohort.settings.study import StudySettings
from rxcohort.tables import effects as exact
from rxcohort.tables.report import TALLIES
from rxcohort.tables.self_controlled import SELF_CONTROLLED
from rxcohort.tables.study import ATTRITION, BALANCE, CODE_MATCHES, COHORT, FOLLOW_UP, SCORES, SUBSET_BALANCE
from tests.report import world
from tests.report.support import altered, changed, in_memory, refreshed, with_tables, written

pytestmark = pytest.mark.slow

ARMS = ("target", "comparator")
COUNTS = r"people$|events$|dropped$|^rows$|years$|^ended_by|^new_users"


@pytest.fixture(scope="module", params=[11, 30, 1], ids=["default", "min_cell_count 30", "exact"])
def study(request, passed):
    settings = passed.settings.model_copy(update={"min_cell_count": max(request.param, 5)})
    return Findings(replace(passed, settings=settings, is_exact=request.param == 1)).study("study")


@pytest.fixture(scope="module")
def primary(run):
    return run.table(exact.ESTIMATES).query("is_primary and outcome == 'bleed'").iloc[0]


def assert_counts(study, shown, counts):
    """A gap stands for a count under the threshold, and for no other."""
    shown, counts = pd.Series(shown).astype(float).to_numpy(), np.asarray(counts, float)
    assert len(shown) and (np.isnan(shown) == (counts < study.small.threshold * (not study.small.is_exact))).all()
    assert np.nan_to_num(np.abs(shown - counts)).max() <= study.small.step / 2


def assert_near(shown, values, units):
    """A gap stands for less than one unit."""
    shown, values = np.asarray(shown, float), np.asarray(values, float)
    units = np.broadcast_to(np.asarray(units, float), shown.shape) + 1e-9
    is_known = ~np.isnan(units)
    limit = np.where(np.isnan(shown) | (shown == 1), units, units / 2 + 1e-9)
    assert is_known.any() and (np.abs(np.nan_to_num(shown) - values) <= limit)[is_known].all()


def drawn(figure):
    figure.draw(canvas := Canvas())
    return canvas.axes


def points(axes, marker):
    found = np.vstack([line.get_xydata() for line in axes.lines if line.get_marker() == marker])
    return found[~np.isnan(found).any(axis=1)]


def cells(table):
    return {row.cells[0]: row.cells[1:] for row in table.rows}


def numbers(text):
    return [
        float(each.replace(",", "").replace("\N{MINUS SIGN}", "-")) for each in re.findall(r"\u2212?\d[\d,.]*", text)
    ]


def test_attrition_starts_from_everybody_and_puts_each_loss_beside_its_own_rule(run, study):
    rows = run.table(ATTRITION).fillna({"outcome": ""}).query("outcome in ['', 'bleed', 'pancreatitis']")
    shown = study.cohort.attrition.fillna({"outcome": ""})
    assert shown["reason"][0] == "Everybody in the data" and rows["dropped"].between(1, 10).any()
    for arm in ARMS:
        both = rows[rows["arm"] == arm].merge(shown, on=["outcome", "reason"])
        assert len(both) == len(shown) - 1
        assert_counts(study, [shown[f"{arm}_people"][0], *both[f"{arm}_people"]], [10_000, *both["people"]])
        assert_counts(study, both[f"{arm}_dropped"], both["dropped"].mask(both["step_x"] == 0, 10_000 - both["people"]))

    (axes,), first = drawn(cohort.attrition(study)), shown[shown["outcome"] != "pancreatitis"]
    texts = {(round(text.get_position()[0], 2), text.get_position()[1]): text.get_text() for text in axes.texts}
    for y, row in enumerate(first.itertuples()):
        assert texts[0.01, y].split() == row.reason.split() and texts[0.61, y].lstrip("≈") == study.small.text(
            row.target_people
        )
        assert y == 0 or texts[0.79, y - 0.5] == f"{study.small.text(row.comparator_dropped)} out"


@pytest.mark.parametrize(
    ("table", "key"),
    [
        (exact.ESTIMATES, ["method", "follow_up"]),
        (exact.STRATUM_ESTIMATES, ["stratum"]),
        (exact.PERIOD_ESTIMATES, ["first_day"]),
        (exact.VARIANT_ESTIMATES, ["variant"]),
        (exact.SCAN, ["rank"]),
        (SELF_CONTROLLED, ["arm"]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_ratios_and_their_counts(run, study, table, key):
    key = key if table is exact.SCAN else ["outcome", *key]
    both = getattr(study, table.name).merge(run.table(table), on=key, suffixes=("", "_exact"))
    assert (both["verdict"] == both["verdict_exact"]).all() and (both["withheld"] == (both["verdict"] == "fail")).all()
    ratio = "rate_ratio" if table is SELF_CONTROLLED else "hazard_ratio"
    for name in both.filter(regex=f"^(calibrated_)?({ratio}|ci_low|ci_high)$|^e_value(_ci)?$"):
        wanted = both[f"{name}_exact"].astype(float).mask(both["withheld"] | (both["few"] & ("ratio" not in name)))
        wanted = wanted.mask(both["few"], wanted.map("{:.0e}".format).astype(float))
        np.testing.assert_allclose(both[name], wanted, atol=0.00501)
    for name in both.filter(regex="_(people|events)$").columns.intersection(getattr(study, table.name).columns):
        is_hidden = (both["few"] | both.get("events_withheld", both["withheld"])) & name.endswith("events")
        assert both[name][is_hidden].isna().all()
        assert_counts(study, both[name][~is_hidden], both[f"{name}_exact"][~is_hidden])


def test_the_table_of_events_under_overlap_weights(run, study, primary):
    shown, ends = cells(text_tables.events(study, "bleed")), run.table(exact.CENSORING)
    ends = ends.query("method == 'overlap' and follow_up == 'as_treated' and outcome == 'bleed'")
    days = run.rows(FOLLOW_UP).collect().to_pandas().merge(run.rows(COHORT).collect().to_pandas())
    days["last"] = [min([row.as_treated_days, *row.onsets[row.outcomes == 0]]) for row in days.itertuples()]
    for n, arm in enumerate(ARMS):
        reasons = ends[ends["arm"] == arm].set_index("reason")["people"]
        wanted = {
            "People": primary[f"{arm}_people"],
            "Events": primary[f"{arm}_events"],
            "Death": reasons.get("death", 0),
        }
        wanted |= {"Person-years": primary[f"{arm}_days"] / 365.25, "The end of treatment": reasons["stopped"]}
        wanted |= {"The end of coverage": reasons["end_of_coverage"], "The outcome": reasons["outcome"]}
        texts = [shown[name][n] for name in wanted]
        assert_counts(study, [np.nan if text[0] == "<" else numbers(text)[0] for text in texts], [*wanted.values()])
        rate, low, high = numbers(shown["Rate per 1,000 person-years (95% CI)"][n])
        unit = max(study.primary[f"{arm}_rate_unit"].iloc[0], 1)
        assert abs(rate - primary[f"{arm}_rate"]) <= unit / 2
        assert -0.5 < primary[f"{arm}_rate_low"] - low < unit and -0.5 < high - primary[f"{arm}_rate_high"] < unit
        quartiles = days["last"][days["arm"] == arm].quantile([0.5, 0.25, 0.75])
        np.testing.assert_allclose(numbers(shown["Median last day at risk (quartiles)"][n]), quartiles, atol=1)


def test_risks(run, study):
    both = study.risks.merge(run.table(exact.RISKS), on=["outcome", "days"], suffixes=("", "_exact"))
    assert both["few"].tolist() == [not study.small.is_exact, False] + [not study.small.is_exact] * 2
    assert both[both["few"]].filter(regex=r"(risk|low|high|difference)$").isna().all(axis=None)
    shown = both[~both["few"]]
    for arm in ARMS:
        assert_near(shown[f"{arm}_risk"], shown[f"{arm}_risk_exact"], shown[f"{arm}_risk_unit"])
        assert not (shown[f"{arm}_risk_low"] > shown[f"{arm}_risk_low_exact"] + 1e-9).any()
        assert not (shown[f"{arm}_risk_high"] < shown[f"{arm}_risk_high_exact"] - 1e-9).any()
    np.testing.assert_allclose(shown["difference"], shown["difference_exact"], rtol=0.05)
    (axes,) = drawn(effects.risks(study, "bleed"))
    assert points(axes, "o")[:, 0].tolist() == shown.query("outcome == 'bleed'")["target_risk"].tolist()


def assert_curve_is_true(steps, days, values):
    """On each day up to the last point, the curve is between the points on either side. Each point is on its step."""

    def truth(day):
        return 1 - np.r_[1, steps["survival"]][np.searchsorted(steps["day"], day, "right")]

    assert len(days) and (truth(days - 1) - 1e-6 < values).all() and (values <= truth(days) + 1e-6).all()
    every = np.arange(days[-1])
    after = np.searchsorted(days, every, "right")
    assert (np.r_[0, values][after] - 1e-6 <= truth(every)).all() and (truth(every) <= values[after] + 1e-6).all()


def test_kaplan_meier_as_drawn(run, study):
    steps = run.table(exact.SURVIVAL).query("method == 'overlap' and follow_up == 'as_treated' and outcome == 'bleed'")
    axes, at_risk = drawn(effects.kaplan_meier(study, "bleed"))
    exits = study._exact.results.read(TALLIES, "study").query("figure == 'exits' and label == 'bleed'")
    for n, (arm, line) in enumerate(zip(ARMS, axes.lines, strict=True)):
        days, values = line.get_xydata()[study.small.is_exact * 1 :].T
        assert_curve_is_true(steps[steps["arm"] == arm], days, values)
        if study.small.is_exact:
            assert (
                line.get_drawstyle() == "steps-post" and len(days) == (steps.query("arm == @arm")["events"] > 0).sum()
            )
        else:
            boxes = [(box.get_x() + box.get_width(), box.get_y() + box.get_height()) for box in axes.containers[n]]
            assert line.get_linestyle() == "None" and np.allclose(boxes, np.column_stack([days, values]))
        texts = {text.get_position()[0]: text.get_text() for text in at_risk.texts if text.get_position()[1] == n}
        wanted = [exits["people"][(exits["arm"] == arm) & (exits["x"] >= day)].sum() for day in texts]
        assert_counts(study, [np.nan if text[0] == "<" else numbers(text)[0] for text in texts.values()], wanted)


@pytest.mark.parametrize("last_day", [3, 40, 2000])
def test_49_and_13_events_get_curves_that_tell_only_the_marks(last_day):
    random, parts = np.random.default_rng(0), []
    for arm, count in zip(ARMS, (49, 13), strict=True):
        days, events = np.unique(random.integers(1, last_day + 1, count), return_counts=True)
        free = 1 - events.cumsum() / 1000
        columns = {"day": days, "events": events, "at_risk": 900, "survival": free, "ci_low": free, "ci_high": free}
        parts.append(pd.DataFrame(columns).assign(arm=arm))
    shown = curves.incidence(pd.concat(parts), SmallCounts(11))
    assert set((1000 * shown["incidence"]).round(6)) <= {11, 23, 38}
    for arm, steps in zip(ARMS, parts, strict=True):
        own = shown[shown["arm"] == arm]
        assert_curve_is_true(steps, own["day"].to_numpy(), own["incidence"].to_numpy())


def test_forests_draw_the_ratio_that_they_print(run, study, primary):
    (axes,) = drawn(effects.forest(study, "bleed"))
    rows = study.rows_of("estimates", "bleed").query("not withheld")[["method", "follow_up", "outcome"]]
    rows = rows.merge(run.table(exact.ESTIMATES))
    np.testing.assert_allclose(points(axes, "s")[:, 0], rows["calibrated_hazard_ratio"], atol=0.00501)
    bold = [text.get_text() for text in axes.texts if text.get_weight() == "bold"]
    assert [each for each in bold if each[0].isdigit()] == [
        f"{primary.calibrated_hazard_ratio:.2f} ({primary.calibrated_ci_low:.2f} to {primary.calibrated_ci_high:.2f})"
    ]
    (axes,) = drawn(effects.strata_and_variants(study, "bleed"))
    others = [run.table(t) for t in (exact.STRATUM_ESTIMATES, exact.PERIOD_ESTIMATES, exact.VARIANT_ESTIMATES)]
    wanted = pd.concat(others).query("outcome == 'bleed' and verdict != 'fail'")["calibrated_hazard_ratio"]
    np.testing.assert_allclose(points(axes, "s")[:, 0], [primary.calibrated_hazard_ratio, *wanted], atol=0.00501)


def test_controls_and_the_scan_as_drawn(run, study):
    controls = run.table(exact.ESTIMATES).query("is_primary and negative_control")
    (axes,) = drawn(effects.calibration(study))
    np.testing.assert_allclose(points(axes, "o"), controls[["hazard_ratio", "standard_error"]], atol=0.006)
    ranks = run.table(exact.SCAN).dropna(subset="rank").sort_values("rank")
    assert [row.cells[0] for row in text_tables.scan(study).rows][:10] == [str(rank) for rank in range(1, 11)]
    (axes,) = drawn(effects.scan(study))
    assert set(points(axes, "o")[:, 0]) <= set(ranks["hazard_ratio"].round(2))


def by_name(rows):
    """Rows of `balance` by what the page calls them."""
    names = named(pd.Index(rows["covariate"]))
    return rows.set_index(pd.MultiIndex.from_frame(names[["covariate", "code", "window"]]))


def test_table_one_and_the_balance_describe_the_people_of_the_estimate(run, study, primary):
    balance, table = run.table(BALANCE), study.cohort.table_one
    assert_counts(
        study,
        study.cohort.described_people[["after_target", "after_comparator"]],
        primary[[f"{a}_people" for a in ARMS]],
    )
    windows = np.where(table["kind"].isin(["mean", "share"]), "", "ever")
    for shown in table.assign(window=windows), study.cohort.balance:
        for time, method in ("before", "crude"), ("after", "overlap"):
            rows = by_name(balance[balance["method"] == method])
            rows = rows.loc[pd.MultiIndex.from_frame(shown[["covariate", "code", "window"]])]
            assert_near(shown[f"{time}_smd"], rows["smd"], shown[f"{time}_smd_unit"])
            for arm in ARMS:
                assert_near(shown[f"{time}_{arm}"], rows[f"{arm}_mean"], shown[f"{time}_{arm}_unit"])
    (row,), printed = table.query("code == @world.DIABETES").itertuples(), cells(text_tables.table_one(study))
    shares = 100 * row.before_target, 100 * row.before_comparator
    assert numbers(" ".join(printed[f"{row.covariate} ({row.code})"][:3])) == pytest.approx([*shares, row.before_smd])

    female = run.table(SUBSET_BALANCE).query("stratum == 'F' and covariate == 'age'")
    shown = study.cohort.subset_balance.query("stratum == 'F' and covariate == 'Age'")
    assert_near(shown["target"], female["target_mean"], shown["target_unit"])
    assert {"Female", "Male", "Among those analysed for pancreatitis"} <= cells(
        text_tables.subset_balance(study)
    ).keys()


def test_table_one_has_a_main_confounder_that_a_group_has_displaced(passed):
    displaced = altered(
        passed, lambda n, rows: rows[~rows["covariate"].str.contains("E11")] if n == "table_one" else rows
    )
    assert world.DIABETES in Findings(displaced).study("study").cohort.table_one["code"].tolist()


def test_the_balance_plot_has_the_largest_difference_though_an_arm_has_few_such_people(run, passed):
    def enlarged(name, rows):
        return (
            rows.assign(smd=rows["smd"].mask(rows["covariate"].str.contains("I130"), 0.9))
            if name == "balance"
            else rows
        )

    assert (
        run.table(BALANCE).query("method == 'crude' and covariate.str.contains('I130')")["comparator_mean"].max()
        < 0.003
    )
    figure = cohort.balance(Findings(altered(passed, enlarged)).study("study"))
    (axes,), first = drawn(figure), figure.data.iloc[0]
    assert first["code"] == world.ALMOST_CONFINED and np.isnan(first["before_comparator"])
    assert points(axes, "o")[:, 0].tolist() == [*figure.data["before_smd"], *figure.data["after_smd"]]


def test_an_smd_does_not_single_out_the_small_count_of_a_small_arm():
    counts, people = np.arange(11), np.array([20_000, 200])
    shares = pd.DataFrame({"covariate": [f"drug name d{n}, ever" for n in counts], "target_mean": 0.3})
    rows = shares.assign(comparator_mean=counts / 200)
    rows["smd"] = rows.eval("(0.3 - comparator_mean) / ((0.21 + comparator_mean * (1 - comparator_mean)) / 2) ** 0.5")
    shown = described(rows, people, SmallCounts(11))
    assert rows["smd"].round(2).is_unique and shown["smd"].nunique() <= 3 and shown["smd_unit"].nunique() == 1
    assert shown["comparator"].isna().all()


def test_the_overlap_of_scores_and_its_auc(run, study):
    from sklearn.metrics import roc_auc_score

    scores = run.rows(SCORES).collect().to_pandas()
    odds = scores["propensity"] / (1 - scores["propensity"]) * (~scores["treated"]).sum() / scores["treated"].sum()
    counts = np.histogram((odds / (1 + odds))[scores["treated"]], 20, (0, 1))[0]
    assert_counts(study, study.cohort.preference.query("arm == 'target'")["people"], counts)
    heights = drawn(cohort.propensity_overlap(study))[0].patches[1].get_data().values
    np.testing.assert_allclose(heights * counts.sum() / 20, counts, atol=study.small.threshold, rtol=0.01)
    assert study.cohort.propensity_auc == pytest.approx(
        roc_auc_score(scores["treated"], scores["propensity"]), abs=0.015
    )


def test_the_sequential_test_as_drawn(passed):
    study = Findings(refreshed(passed, ["continue", "continue", "signal"])).study("study")
    (axes,) = drawn(effects.surveillance(study, "bleed"))
    assert points(axes, "o").tolist() == [[2, 1.23], [3, 5.68]] and points(axes, "_").tolist() == [[2, 2.9], [3, 2.7]]
    assert [row.cells[2:4] for row in text_tables.surveillance(study, "bleed").rows] == [
        ["<11", "†"],
        ["60", "1.23"],
        ["135", "5.68"],
    ]


def test_the_time_windows_and_the_codes_are_those_that_ran(run, passed):
    study = Findings(altered(passed, lag_days=14, risk_window_days=365, drug_free_days=180)).study("study")
    windows = design.design(study).data.set_index("window")[["first_day", "last_day"]].T.to_dict("list")
    assert windows["Excluded: hip fracture"] == [-180, 0] and windows["At risk, as treated"] == [15, 365]
    assert windows["No use of either drug"] == [-180, -1] and windows["Covered"] == [-365, 0]
    both = study.matched_codes.merge(run.table(CODE_MATCHES), on=["list", "code"], how="outer")
    assert len(both) == len(study.matched_codes)
    assert_counts(study, both["people_x"], both["people_y"])


def test_every_count_that_is_saved_is_a_multiple_of_the_step_or_a_gap(passed):
    found = tables(Findings(refreshed(passed, ["continue"] * 3)))
    counts = [
        rows.filter(regex=COUNTS).drop(columns="planned_events", errors="ignore")
        for rows in found.values()
        if rows is not None
    ]
    values = np.concatenate([each.astype(float).to_numpy().ravel() for each in counts])
    assert (values > 0).sum() > 100 and np.nanmin(values) == 15 and not np.nansum(values % 15)


def test_nothing_that_is_written_depends_on_what_a_small_count_is(passed, tmp_path):
    def with_small(count):
        def change(name, rows):
            names = rows.filter(regex="^(people|dropped|rows|(target|comparator|treated)_events)$").columns
            if name in ("attrition", "tallies"):  # Their counts are parts of others.
                return rows
            return rows.assign(**{n: rows[n].mask(rows[n].between(1, 10), count) for n in names})

        quality = pd.DataFrame(
            {"source": "events", "check": ["read", "kept", "rejected: no date"], "rows": [3000 + count, 3000, count]}
        )
        return with_tables(altered(passed, change), "", quality=quality)

    (one, saved), (other, others) = (written(with_small(count), tmp_path / str(count)) for count in (2, 7))
    assert re.sub(r"\d\d:\d\d", "", one.read_text()) == re.sub(r"\d\d:\d\d", "", other.read_text())
    assert all(rows.equals(others[name]) for name, rows in saved.items()) and "rejected: no date" in one.read_text()


def test_an_arm_with_few_events_keeps_one_digit_of_its_ratio_and_nothing_that_would_count_them(run, passed):
    study = Findings(passed).study("study")
    (row,), rows = study.rows_of("primary", "pancreatitis").itertuples(), run.table(exact.ESTIMATES)
    assert row.hazard_ratio == float(
        f"{rows.query('is_primary').set_index('outcome').hazard_ratio['pancreatitis']:.0e}"
    )
    assert (
        study.rows_of("primary", "pancreatitis")
        .filter(regex="ci_|e_value|rate_|_rate$|_events$|years")
        .isna()
        .all(axis=None)
    )
    assert study.rows_of("follow_up", "pancreatitis").empty and effects.kaplan_meier(study, "pancreatitis").draw is None


def test_the_digits_of_a_ratio_do_not_tell_its_few_events(passed):
    def saved(target, comparator):
        ratio = target / comparator
        columns = {"target_events": target, "comparator_events": comparator, "e_value": 2 * ratio}
        columns |= {"hazard_ratio": ratio, "calibrated_hazard_ratio": ratio}
        found = tables(Findings(changed(passed, estimates=columns)))
        return pd.concat([found["estimates"], found["negative_controls"]])

    assert saved(7, 3).equals(saved(9, 5)) and saved(7, 3)["hazard_ratio"].max() == 2


def test_after_a_lag_follow_up_is_of_those_analysed_and_the_balance_says_that_it_is_not(run):
    names = "target", "comparator", "method", "outcomes"
    own = run.variant(StudySettings(**{name: world.PROTOCOL[name] for name in names}, lag_days=120))
    study = Findings(replace(in_memory(study=own), is_exact=True)).study("study")
    days = own.rows(FOLLOW_UP).collect().to_pandas().merge(own.rows(COHORT).collect().to_pandas())
    days["last"] = [min([row.as_treated_days, *row.onsets[row.outcomes == 0]]) for row in days.itertuples()]
    analysed = days[days["last"] > 120].groupby("arm")["last"]
    assert analysed.size().sum() < 0.9 * len(days)
    np.testing.assert_allclose(study.rows_of("follow_up", "bleed")["median_days"], analysed.median()[[*ARMS]], atol=1)
    assert study.incidence("bleed")[1].query("day == 0")["people"].tolist() == analysed.size()[[*ARMS]].tolist()
    subsets = text_tables.subset_balance(study).rows[0].cells[0]
    for text in text_tables.table_one(study).note, cohort.balance(study).caption, subsets:
        assert "before the lag" in text and "analysed for" not in text


def test_a_largest_difference_that_is_rounded_coarsely_is_given_as_a_range(run, passed):
    rare = run.table(BALANCE)["covariate"][lambda names: names.str.contains("I130.*ever")].iloc[0]
    study = Findings(changed(passed, diagnostics={"detail": rare, "value": 0.013})).study("study")
    low, high = numbers(cells(text_tables.diagnostics(study, "bleed"))["Balance"][1])
    assert low <= 0.013 < high
