"""The answer, the methods and the further analyses of studies that run in memory, and of their tables altered."""

import re
from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pandas as pd
import pytest

from rxcohort import UserError, figures
from rxcohort.cohorts.traits import TRAIT_NAMES
from rxcohort.report import words
from rxcohort.report.answers import answer_of
from rxcohort.report.methods import study_methods
from rxcohort.report.page import page, tables
from rxcohort.report.shareable.covariates import named
from rxcohort.report.shareable.findings import Findings
from rxcohort.settings.study import Method, StudySettings
from rxcohort.study.adjustments import METHODS
from rxcohort.tables.effects import ESTIMATES, RISKS, STRATUM_ESTIMATES, VARIANT_ESTIMATES
from rxcohort.tables.study import ATTRITION, MATCHING
from tests.report.support import altered, in_memory
from tests.study.support import person, study

pytestmark = pytest.mark.slow

FURTHER = ("risks", "stratum_estimates", "period_estimates", "variant_estimates", "self_controlled")
CALIBRATED = {"calibrated_hazard_ratio": 1.77, "calibrated_ci_low": 1.2, "calibrated_ci_high": 2.6}


@pytest.fixture(scope="module")
def run():
    random, people = np.random.default_rng(0), []
    for drug in "ttccc" * 300:
        events = [(400, drug, 200), (9, random.choice(["ulcer", "rash"], p=[0.6, 0.4] if drug == "t" else [0.4, 0.6]))]
        events += [(random.integers(330, 900), "bleed")] * (random.random() < (0.5 if drug == "t" else 0.3))
        people.append(person(*events, sex=random.choice(["F", "M"]), spells=((0, random.integers(450, 2000)),)))
    further = {"risk_at_days": [90, 180], "split_at_days": [90], "effects_by": ["sex"], "self_controlled": True}
    return study(*people, **further, variants={"long_grace": {"grace_days": 90}}, labels={"target": "Tee"})


@pytest.fixture(scope="module")
def results(run):
    return in_memory(run)


def changed(results, **columns_by_table):
    return altered(results, lambda name, rows: rows.assign(**columns_by_table.get(name, {})))


def text_of(results):
    return answer_of(Findings(results), "study").text


def page_of(results):
    return page(Findings(results), "digest", datetime(2020, 1, 1), "4")


def test_an_answer_without_controls_claims_nothing_and_says_what_it_lacks(run, results):
    primary, risk = run.table(ESTIMATES).query("is_primary").iloc[0], run.table(RISKS).iloc[-1]
    candidates = pd.DataFrame({"rank": [1], "name": "icd10:I50", "entry": "class:I50", "cases": 4321})
    text = text_of(replace(results, readers={**results.readers, ("control_candidates", "study"): lambda _: candidates}))
    assert primary.ci_low > 1 and f"With Tee, the hazard of bleed was {primary.hazard_ratio:.2f} times" in text
    assert "points to" not in text and "the bias that is left has not been measured" in text
    assert "has no negative controls" in text and "must vet first: icd10:I50" in text and "4321" not in text
    assert f"about {primary.target_people / 600:.0%} of the eligible new users of Tee" in text
    assert "By day 180" in text and f"risk difference of {1000 * risk.difference:.1f}" in text
    assert "bias analysis" not in text


@pytest.mark.parametrize(
    ("verdict", "low", "claim"),
    [
        ("pass", 1.2, "This points to a higher hazard with Tee."),
        ("pass", 0.9, "No direction is claimed, since the interval includes 1."),
        ("not_evaluated", 1.2, "No direction is claimed, since there are too few events."),
    ],
)
def test_the_answer_has_one_ratio_and_a_direction_only_if_it_passes(run, results, verdict, low, claim):
    checks = {"verdict": lambda rows: np.where(rows["diagnostic"] == "minimum_detectable_ratio", verdict, "pass")}
    estimates = CALIBRATED | {"verdict": verdict, "calibrated_ci_low": low}
    text = text_of(changed(results, estimates=estimates, diagnostics=checks))
    assert "was 1.77 times" in text and claim in text and ("points to" in text) == ("points to" in claim)
    assert f"{run.table(ESTIMATES).query('is_primary')['hazard_ratio'].item():.2f}" not in text


def test_the_bias_analysis_and_a_changing_ratio_are_notes(results):
    bias = {"bias_adjusted_ratio": 1.11, "bias_adjusted_ci_low": 0.8, "bias_adjusted_ci_high": 1.5}
    (finding,) = answer_of(Findings(changed(results, estimates=bias | {"proportionality_p": 0.004})), "study").findings
    notes = " ".join(finding.notes)
    assert "1.11" not in " ".join(finding.sentences) and "not the answer: if" in notes and "1.11 (95% CI 0.80" in notes
    assert "not proportional (p = 0.004)" in notes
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


def test_the_page_and_its_tables_give_the_further_analyses(run, results):
    found, html = tables(Findings(results)), page_of(results)
    assert all(found[name] is not None for name in FURTHER)
    for table in STRATUM_ESTIMATES, VARIANT_ESTIMATES:
        exact = run.table(table)
        np.testing.assert_allclose(found[table.name]["ci_low"], exact["ci_low"], atol=0.005)
        assert all(
            f"<td>{r.hazard_ratio:.2f} ({r.ci_low:.2f} to {r.ci_high:.2f})</td>" in html for r in exact.itertuples()
        )
    np.testing.assert_allclose(found["risks"]["difference"], run.table(RISKS)["difference"], atol=1e-5)
    assert f"<td>{run.table(ESTIMATES).query('is_primary')['e_value'].item():.2f}</td>" in html
    assert "Days 1 to 90" in html and "Self-controlled case series" in html
    project = SimpleNamespace(_results=lambda: results)
    assert figures.strata_and_variants(project).data["name"].tolist() == ["Everybody", "Female", "Male", "long_grace"]


def test_nothing_that_is_written_depends_on_the_effects_of_an_outcome_that_fails(results):
    def failed(factor, **settings):
        def change(name, rows):
            if name in (*FURTHER, "estimates", "self_controlled_contrasts"):
                effects = rows.filter(regex="ratio|ci_|risk|rate|difference|needed|e_value|_p$").columns
                rows = rows.assign(
                    verdict="pass", **{column: rows[column].astype(float) * factor for column in effects}
                )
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
def test_every_method_is_reported_with_its_own_attrition(run, method, outcomes):
    own = run.variant(StudySettings(target="t", comparator="c", common_period=False, method=method, outcomes=outcomes))
    results = in_memory(own)
    shown = Findings(results).study("study")
    exact = own.table(ATTRITION).query("arm == 'target'").set_index("step")["people"]
    counts = shown.attrition.set_index("step")["target_people"].dropna()
    assert len(counts) and (counts == exact.reindex(counts.index)).sum() >= len(counts) - (not outcomes)
    assert ("After matching" in page_of(results)) == METHODS[method].is_matching
    assert ("Matching was exact" in " ".join(study_methods(shown))) == METHODS[method].is_matching
    with pytest.raises(UserError, match=r"no strata or variants|no outcome"):
        figures.strata_and_variants(SimpleNamespace(_results=lambda: results))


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


def test_a_study_of_format_2_is_described_as_it_was_run(run, results):
    def as_then(name, rows):
        if name == "attrition":
            return rows[rows["reason"] != "Matched"]
        return rows.assign(**dict.fromkeys(rows.filter(regex="^bias_|^e_value|^proportionality|^detail").columns))

    new = (*FURTHER, "self_controlled_contrasts", "member_weights", "adjustments", "cautions", "control_candidates")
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
        "tilted|rescaled within|group of codes|E-values|proportional|could have been given either drug, and", html
    )
    assert shown.attrition["reason"].iloc[-1].endswith("Matched, in a set in which nobody had it")
    matched = run.table(MATCHING).set_index("method").loc["embedding_caliper", "matched_targets"]
    assert shown.described_people["target_people"][1] == matched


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
