"""The answer, the methods and the further analyses of studies that run in memory, and of their tables altered."""

import re
from dataclasses import replace
from datetime import date, datetime
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pandas as pd
import pytest

from rxcohort import UserError, figures
from rxcohort.cli.summary import print_results
from rxcohort.cohorts.traits import TRAIT_NAMES
from rxcohort.report import words
from rxcohort.report.answers import answer_of
from rxcohort.report.methods import study_methods
from rxcohort.report.page import page, tables
from rxcohort.report.shown.covariates import named
from rxcohort.report.shown.findings import Findings
from rxcohort.settings.screen import ScreenSettings
from rxcohort.settings.study import Method, StudySettings
from rxcohort.settings.surveillance import SurveillancePlan
from rxcohort.study.adjustments import METHODS
from rxcohort.tables.effects import ESTIMATES, RISKS, STRATUM_ESTIMATES, VARIANT_ESTIMATES
from rxcohort.tables.study import ATTRITION, BALANCE, COHORT, MATCHING
from rxcohort.tables.surveillance import SURVEILLANCE, SURVEILLANCE_SERIES
from tests.report import world
from tests.report.support import altered, changed, in_memory, refreshed, with_tables
from tests.study.support import person, study

pytestmark = pytest.mark.slow

FURTHER = ("risks", "stratum_estimates", "period_estimates", "variant_estimates", "self_controlled")
CALIBRATED = {"calibrated_hazard_ratio": 1.77, "calibrated_ci_low": 1.2, "calibrated_ci_high": 2.6}


@pytest.fixture(scope="module")
def plain():
    random, people = np.random.default_rng(0), []
    for drug in "ttccc" * 300:
        events = [(400, drug, 200), (9, random.choice(["ulcer", "rash"], p=[0.6, 0.4] if drug == "t" else [0.4, 0.6]))]
        events += [(random.integers(330, 900), "bleed")] * (random.random() < (0.5 if drug == "t" else 0.3))
        people.append(person(*events, sex=random.choice(["F", "M"]), spells=((0, random.integers(450, 2000)),)))
    further = {"risk_at_days": [90, 180], "split_at_days": [90], "effects_by": ["sex"], "self_controlled": True}
    return study(*people, **further, variants={"long_grace": {"grace_days": 90}}, labels={"target": "Tee"})


@pytest.fixture(scope="module")
def results(plain):
    return in_memory(study=plain)


def text_of(results):
    return answer_of(Findings(results), "study").text


def page_of(results):
    return page(Findings(results), "digest", datetime(2020, 1, 1), "4")


def test_an_answer_without_controls_claims_nothing_and_says_what_it_lacks(plain, results):
    primary, risk = plain.table(ESTIMATES).query("is_primary").iloc[0], plain.table(RISKS).iloc[-1]
    candidates = pd.DataFrame({"rank": [1], "name": "icd10:I50", "entry": "class:I50", "cases": 4321})
    text = text_of(with_tables(results, control_candidates=candidates))
    assert primary.ci_low > 1 and f"With Tee, the hazard of bleed was {primary.hazard_ratio:.2f} times" in text
    assert "points to" not in text and "the bias that is left has not been measured" in text
    assert "has no negative controls" in text and "must vet first: icd10:I50" in text and "4321" not in text
    assert f"about {round(primary.target_people / 15) * 15 / 600:.0%} of the eligible new users of Tee" in text
    assert "By day 180" in text and f"risk difference was {1000 * risk.difference:.2g} per" in text
    assert "bias analysis" not in text


@pytest.mark.parametrize(
    ("verdict", "low", "claim"),
    [
        ("pass", 1.2, "This points to a higher hazard with Tee."),
        ("pass", 0.9, "No direction is claimed, since the interval includes 1."),
        ("not_evaluated", 1.2, "No direction is claimed, since there are too few events."),
    ],
)
def test_the_answer_has_one_ratio_and_a_direction_only_if_it_passes(plain, results, verdict, low, claim):
    checks = {"verdict": lambda rows: np.where(rows["diagnostic"] == "minimum_detectable_ratio", verdict, "pass")}
    estimates = CALIBRATED | {"verdict": verdict, "calibrated_ci_low": low}
    text = text_of(changed(results, estimates=estimates, diagnostics=checks))
    assert "was 1.77 times" in text and claim in text and ("points to" in text) == ("points to" in claim)
    assert f"{plain.table(ESTIMATES).query('is_primary')['hazard_ratio'].item():.2f}" not in text


def test_a_changing_ratio_is_a_note_and_the_bias_analysis_is_not_in_the_answer(results):
    bias = {"bias_adjusted_ratio": 1.11, "bias_adjusted_ci_low": 0.8, "bias_adjusted_ci_high": 1.5}
    biased = changed(results, estimates=bias | {"proportionality_p": 0.004})
    assert "1.11" not in text_of(biased) and "not proportional (p = 0.004)" in text_of(biased)
    assert re.search(r"not the answer: if .* 1\.11 \(95% CI 0\.80", page_of(biased))
    assert "not proportional" not in text_of(changed(results, estimates={"proportionality_p": 0.3}))


@pytest.mark.parametrize(
    ("ratio", "verdict", "said"), [(2, "pass", " agrees"), (0.5, "pass", "disagrees"), (2, "fail", "neither confirm")]
)
def test_the_case_series_is_compared_with_the_as_treated_estimate(results, ratio, verdict, said):
    def limits(name, value):
        return {name: value, "ci_low": value * 0.8, "ci_high": value / 0.8}

    as_treated = limits("hazard_ratio", 2.0)
    estimates = {
        n: lambda rows, v=v: np.where(rows["follow_up"] == "as_treated", v, v / 4) for n, v in as_treated.items()
    }
    estimates |= CALIBRATED | {
        "is_primary": lambda rows: rows.eval("method == 'embedding_caliper' and follow_up != 'as_treated'")
    }
    contrast = limits("rate_ratio", ratio) | {"verdict": verdict}
    both = changed(results, estimates=estimates, self_controlled_contrasts=contrast)
    assert said in text_of(altered(both, follow_up="intention_to_treat"))
    assert "neither confirm" in text_of(altered(both, follow_up="intention_to_treat", lag_days=30))


def test_the_page_and_its_tables_give_the_further_analyses(plain, results):
    found, html = tables(Findings(results)), page_of(results)
    assert all(found[name] is not None for name in FURTHER)
    for table in STRATUM_ESTIMATES, VARIANT_ESTIMATES:
        exact = plain.table(table)
        np.testing.assert_allclose(found[table.name]["ci_low"], exact["ci_low"], atol=0.005)
        assert all(
            f"<td>{r.hazard_ratio:.2f} ({r.ci_low:.2f} to {r.ci_high:.2f})</td>" in html for r in exact.itertuples()
        )
    np.testing.assert_allclose(found["risks"]["difference"], plain.table(RISKS)["difference"], rtol=0.05)
    assert f"ratio is {plain.table(ESTIMATES).query('is_primary')['e_value'].item():.2f}" in html
    assert "Days 1 to 90" in html and "Self-controlled case series" in html
    project = SimpleNamespace(_results=lambda: results)
    names = ["Everybody", "Female", "Male", "Days 1 to 90", "From day 91", "long_grace"]
    assert figures.strata_and_variants(project).data["name"].tolist() == names


def test_nothing_that_is_written_depends_on_the_effects_of_an_outcome_that_fails(results):
    def failed(factor, **settings):
        def change(name, rows):
            if name in (*FURTHER, "estimates", "self_controlled_contrasts"):
                effects = rows.filter(regex="ratio|ci_|risk|rate|difference|needed|e_value|_p$").columns
                rows = rows.assign(
                    verdict="pass", **{column: rows[column].astype(float) * factor for column in effects}
                )
            if name == "period_estimates":
                return rows.assign(target_people=1000 * factor)
            return rows.assign(verdict=np.where(rows["is_primary"], "fail", "pass")) if name == "estimates" else rows

        return altered(results, change, **settings)

    assert page_of(failed(1)) == page_of(failed(0.4))
    one, other = (tables(Findings(failed(factor))) for factor in (1, 0.4))
    assert all(rows is None or rows.equals(other[name]) for name, rows in one.items())
    assert tables(Findings(failed(1, unblind=True)))["stratum_estimates"]["hazard_ratio"].notna().all()


def test_a_stratum_or_variant_that_fails_is_withheld_alone(results):
    strata = {"verdict": lambda rows: np.where(rows["stratum"] == "F", "fail", "pass")}
    shown = Findings(changed(results, stratum_estimates=strata, variant_estimates={"verdict": "fail"})).study("study")
    assert shown.stratum_estimates["hazard_ratio"].isna().tolist() == [True, False]
    assert shown.stratum_estimates["interaction_p"].isna().all()
    assert shown.variant_estimates.filter(regex="ratio|ci_").isna().all(axis=None)
    assert shown.primary["hazard_ratio"].notna().all()


@pytest.mark.parametrize("outcomes", [{"bleed": "bleed"}, {}])
@pytest.mark.parametrize("method", get_args(Method))
def test_every_method_is_reported_with_its_own_attrition(plain, method, outcomes):
    own = plain.variant(
        StudySettings(target="t", comparator="c", common_period=False, method=method, outcomes=outcomes)
    )
    results = in_memory(study=own)
    shown = Findings(results).study("study")
    exact = own.table(ATTRITION).query("arm == 'target'").sort_values("step")["people"]
    assert np.abs(shown.cohort.attrition["target_people"][1 : len(exact) + 1].to_numpy(int) - exact).max() <= 7
    assert ("After matching" in page_of(results)) == METHODS[method].is_matching
    assert ("Matching was exact" in " ".join(study_methods(shown))) == METHODS[method].is_matching
    with pytest.raises(UserError, match=r"no strata or variants|no outcome"):
        figures.strata_and_variants(SimpleNamespace(_results=lambda: results))


def test_a_passed_study_says_so_and_claims_a_direction(passed):
    finding = answer_of(Findings(passed), "study").findings[0]
    assert finding.headline.startswith("Credible") and finding.claim.startswith("This points to a higher hazard")
    assert {verdict for _, verdict in finding.checks} == {"pass"}


def test_a_study_whose_controls_are_unvetted_is_not_credible(run):
    controls = {f"unvetted: {code}" if code == "L84" else code: code for code in world.CONTROLS}
    names = "target", "comparator", "method", "outcomes", "exclude"
    own = run.variant(StudySettings(**{name: world.PROTOCOL[name] for name in names}, negative_controls=controls))
    answer = answer_of(Findings(in_memory(study=own)), "study")
    assert "pass" not in set(own.table(ESTIMATES)["verdict"]) and answer.findings[0].headline.startswith("Not yet")
    assert answer.findings[0].claim == "No direction is claimed, since the negative controls have not been vetted."
    assert "take `unvetted:` out of their names" in answer.text


def test_the_methods_say_on_what_an_outcome_was_balanced_again(run, passed):
    def methods(names):
        again = {"rebalanced_on": lambda rows: np.where(rows["outcome"] == "pancreatitis", names, None)}
        return " ".join(study_methods(Findings(changed(passed, balance_checks=again)).study("study")))

    code = run.table(BALANCE)["covariate"][lambda names: names.str.contains("I25110.*ever")].iloc[0]
    assert re.search(r"left for pancreatitis .* these: Age; Atherosclerotic[^;]*, ever\.", methods(f"age; {code}"))
    assert "these: Age; codes too rare to name." in methods("age; diagnosis icd10 A000 Cholera, ever")
    assert "tilted again" not in methods(None) and "left for bleed" not in methods("age")


def test_an_outcome_that_only_a_variant_has_is_withheld_if_a_primary_estimate_fails(results):
    narrow = changed(results, variant_estimates={"outcome": "bleed in hospital", "verdict": "pass"})
    assert tables(Findings(narrow))["variant_estimates"]["hazard_ratio"].notna().all()
    failed = tables(Findings(changed(narrow, estimates={"verdict": "fail"})))["variant_estimates"]
    assert failed.filter(regex="ratio|ci_|events").isna().all(axis=None)


def test_a_new_code_that_is_nearly_confined_to_one_arm_is_named(passed):
    def warning(results):
        return "".join(each for each in answer_of(Findings(results), "study").warnings if "hardly ever" in each)

    assert "Hypertensive heart and chronic kidney disease" in warning(passed) and "`exclude_covariates`" in warning(
        passed
    )
    assert f"({world.ALMOST_CONFINED})" in warning(passed) and world.DIABETES not in warning(passed)
    assert not warning(changed(passed, balance={"excluded": True}))
    assert not warning(replace(passed, settings=passed.settings.model_copy(update={"min_cell_count": 500})))


def test_rare_codes_that_fail_say_what_to_do(passed):
    def change(name, rows):
        if name == "diagnostics":
            rare = rows[rows["diagnostic"] == "equipoise"].assign(diagnostic="rare_codes", value=0.3, verdict="fail")
            return pd.concat([rows[rows["diagnostic"] != "rare_codes"], rare[rare["method"] == "overlap"]])
        return rows.assign(verdict="fail") if name == "estimates" else rows

    assert "Name the disease that they stand for under `covariates`" in text_of(altered(passed, change))
    assert "<td>0.3</td>" in page_of(altered(passed, change))


def test_a_refreshed_study_without_a_plan_claims_nothing_and_says_how_to_get_a_claim(passed, capsys):
    results = refreshed(passed)
    print_results(SimpleNamespace(_results=lambda: results, settings=results.settings), ())
    for text in capsys.readouterr().out, answer_of(Findings(results), "study").html, page_of(results):
        assert "points to" not in text and "looked at repeatedly without a sequential test" in text
        assert "repeated look: look 3" in text and re.search("plan a sequential test under .*surveillance", text)


@pytest.mark.parametrize(
    ("last", "columns", "said"),
    [
        ("signal", {}, "signalled at look 3, on data through 2020-09-28. This points to a higher hazard"),
        ("signal", {"calibrated": False}, "is no finding"),
        ("signal", {"verdict": "not_evaluated"}, "is no finding"),
        ("continue", {}, "has not signalled at look 3"),
        ("continue", {"verdict": "fail"}, "That look tested nothing"),
        ("ended", {}, "ended without a signal"),
    ],
)
def test_with_a_plan_the_claim_rests_on_the_sequential_test_and_not_on_the_interval(passed, last, columns, said):
    answer = answer_of(Findings(refreshed(passed, ["continue", "continue", last], **columns)), "study")
    tested, untested = answer.findings
    assert said in tested.claim and ("points to" in answer.text) == ("points to" in said)
    assert "about 105 of its 400 planned" in answer.text and "not corrected for repeated" in tested.sentences[0]
    assert "without a sequential test" in untested.claim and "claimed for pancreatitis." in answer.text


def test_the_answer_reads_the_tables_of_a_real_look(run):
    settings = StudySettings(**world.PROTOCOL, claims_lag_days=0, surveillance={"events": 600})
    look = (own := run.variant(settings)).look(date(2024, 10, 4)).set_index("outcome").loc["bleed"]
    tested = {table.name: own.table(table) for table in (SURVEILLANCE, SURVEILLANCE_SERIES)}
    results = with_tables(in_memory(study=own), **tested)
    signalled, continuing = answer_of(Findings(results), "study").findings
    assert "signalled at look 1, on data through 2024-10-04. This points to a higher" in signalled.claim
    assert "has not signalled at look 1" in continuing.claim and "alpha is 0.025" in " ".join(signalled.sentences)
    assert f"<td>{look.llr:.2f}</td><td>{look.critical_value:.2f}</td>" in page_of(results)


def test_a_plan_without_a_look_claims_nothing_and_leaves_the_other_outcomes_their_first_look(passed):
    answer = answer_of(Findings(altered(passed, surveillance=SurveillancePlan(events={"bleed": 400}))), "study")
    assert "has had no look yet" in answer.findings[0].claim and "repeated" not in answer.text


def test_a_signal_is_told_after_the_estimate_has_failed_or_the_design_has_changed(passed):
    signalled = refreshed(passed, ["continue", "continue", "signal"])
    failed = changed(signalled, estimates={"verdict": "fail"})
    assert "signalled a higher hazard" in text_of(failed) and "points to" not in text_of(failed)
    assert "5.68" in page_of(signalled) and ">5.68<" not in page_of(failed)

    rows = signalled.read(SURVEILLANCE, "study")
    again = pd.concat([rows, rows[:2].assign(series="2")], ignore_index=True)
    series = pd.DataFrame({"series": ["1", "2"], "is_current": [False, True]})
    text = text_of(with_tables(signalled, surveillance=again, surveillance_series=series))
    assert "has not signalled at look 2" in text and "of which 1 signalled" in text


def test_the_page_links_to_a_screen_that_has_a_result(results):
    asked = replace(results, settings=results.settings.model_copy(update={"screen": ScreenSettings()}))
    html = page_of(with_tables(asked, "", screen=pd.DataFrame({"drug": [*"aab"], "signal": [True, False, False]})))
    assert "tested 3 pairs of a drug and an outcome, for 2 drugs. Signals: 1." in html and 'href="screen.html"' in html
    assert "screen.html" not in page_of(asked) and "the screen failed" in page_of(asked)


def test_the_methods_give_the_bridged_gaps_the_dates_and_the_code_systems(run, passed):
    dates = run.rows(COHORT).collect()["index_date"].to_pylist()
    text = " ".join(study_methods(Findings(refreshed(passed, ["continue"] * 3)).study("study")))
    assert f"Index dates ran from {min(dates):%Y-%m} to {max(dates):%Y-%m}." in text and "ran to 2020-09-28" in text
    assert "gaps of up to 45 days were bridged" in text and "systems: icd10 and name" in text
    assert "up to 400 effective events of bleed" in text


def test_every_method_and_trait_has_a_name():
    assert [*words.METHODS] == [*METHODS]
    assert named(pd.Index(TRAIT_NAMES))["covariate"].str[0].str.isupper().all()


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ({"drug_free_days": 180}, "after 180 days without a fill"),
        ({"monotherapy": True}, "a single drug"),
        ({"lag_days": 14}, "a lag of 14 days"),
        (
            {"index_day_at_risk": True},
            "began on the index date.*only the fills|only the fills.*began on the index date",
        ),
        ({"stockpiling": True}, "stockpiled"),
        ({"gap_days": 7}, "30 days after the supply ran out; a refill within 7 days"),
        ({"earlier_outcome_days": 99}, "back to 99 days"),
        ({"recurrent": {"bleed": 21}}, "recurrent: each event after 21 days"),
        ({"censoring_weights": True}, "censoring weights"),
        ({"trim": 0.05}, "under 0.05 or over 0.95"),
        ({"ratio": 3}, "Comparators who were left over .* up to 3"),
        ({"effects_by": ["age"]}, "strata of age"),
    ],
)
def test_the_methods_describe_a_setting_only_if_it_ran(results, setting, said):
    plain, other = (
        " ".join(study_methods(Findings(each).study("study"))) for each in (results, altered(results, **setting))
    )
    assert re.search(said, other) and not re.search(said, plain)
    assert "long_grace (grace_days: 90)" in plain and "case series" in plain and "group of codes" in plain


def test_a_study_of_format_2_is_described_as_it_was_run(plain, results):
    def as_then(name, rows):
        if name == "attrition":
            return rows[rows["reason"] != "Matched"]
        return rows.assign(**dict.fromkeys(rows.filter(regex="^bias_|^e_value|^proportionality|^detail").columns))

    new = (
        *FURTHER,
        "self_controlled_contrasts",
        "member_weights",
        "adjustments",
        "cautions",
        "control_candidates",
        "subset_balance",
    )
    then = replace(results, readers={key: read for key, read in results.readers.items() if key[0] not in new})
    then = altered(
        then,
        as_then,
        **{
            name: StudySettings.model_fields[name].default
            for name in ("risk_at_days", "split_at_days", "effects_by", "variants", "self_controlled")
        },
    )
    html, shown = page_of(then), Findings(then).study("study")
    assert "matched 1:1" in html and "with any matched set of theirs" in html and "only diagnoses" in html
    assert not re.search(
        "tilted|rescaled within|group of codes|E-value|proportional|could have been given either drug, and", html
    )
    assert shown.cohort.attrition["reason"].iloc[-1].endswith("Matched, in a set in which nobody had it")
    matched = plain.table(MATCHING).set_index("method").loc["embedding_caliper", "matched_targets"]
    assert abs(shown.cohort.described_people["after_target"] - matched) <= 7


def test_groups_of_codes_have_readable_names():
    expected = {
        "group condition Type 2 diabetes, ever": ("Type 2 diabetes", "condition", ""),
        "group class 5-HT3 antagonists, last year": ("5-HT3 antagonists", "class", ""),
        "group category icd10:I50 Heart failure, ever": ("Heart failure", "category", "icd10:I50"),
        "group learned 1:drug:name:folic acid Codes like folic acid (two or more), ever": (
            "Codes like folic acid (two or more)",
            "learned group",
            "",
        ),
        "diagnosis icd9 4019 Hypertension, benign, last month": ("Hypertension, benign", "diagnosis", "4019"),
        "covariate named stage 3 kidney disease, ever": ("stage 3 kidney disease", "share", ""),
        "charlson": ("Charlson index", "mean", ""),
    }
    found = named(pd.Index([*expected]))[["covariate", "kind", "code"]]
    assert [*found.itertuples(index=False, name=None)] == [*expected.values()]
