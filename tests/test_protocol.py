"""The protocol of SGLT2 against DPP-4 inhibitors in `conf/`, on simulated MarketScan files with planted ratios."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rxcohort
from rxcohort.claims import icd
from rxcohort.definitions.bindings import code_list
from rxcohort.settings import load_settings
from rxcohort.settings.definitions import form
from rxcohort.simulator import Scenario, simulate
from rxcohort.simulator.diabetes_catalogue import OUTCOMES

pytestmark = pytest.mark.slow

PROTOCOL = Path(__file__).parents[1] / "conf/sglt2_dpp4.yaml"
#: The outcomes that have one ratio in everybody.
PLANTED = {name: outcome.ratio for name, outcome in OUTCOMES.items() if outcome.only_in is None}
HARMS, BENEFIT = ["ketoacidosis", "genital_infection"], "heart_failure_admission"


@pytest.fixture(scope="module")
def table(spark, tmp_path_factory):
    """Runs the protocol as it is written, but for a short training, and reads a table by its outcomes."""
    folder = tmp_path_factory.mktemp("protocol")
    simulate(spark, 20_000, 0, folder / "data", Scenario(codes=1_000, diabetes_share=1), "marketscan")
    conf = folder / "conf" / PROTOCOL.name
    conf.parent.mkdir()
    text = PROTOCOL.read_text().replace("redbook.sas7bdat", "marketscan/redbook.csv")
    conf.write_text(text + "embedding: {max_epochs: 5}\n")
    project = rxcohort.open(conf, spark).run()
    return lambda name: project.table(name).toPandas().set_index("outcome")


def errors(rows, truth=PLANTED, ratio="hazard_ratio"):
    """How many standard errors each estimate lies from the truth. A missing estimate gives NaN, which is never near."""
    rows = rows.loc[list(truth)]
    standard_errors = np.log(rows["ci_high"] / rows["ci_low"]).to_numpy() / (2 * 1.96)
    return np.log(rows[ratio].to_numpy() / rows.index.map(truth).to_numpy()) / standard_errors


def assert_near(rows, truth=PLANTED, ratio="hazard_ratio"):
    assert (abs(errors(rows, truth, ratio)) < 3.5).all(), rows[[ratio, "ci_low", "ci_high"]]


def test_the_main_analysis_finds_the_harms_the_benefit_and_the_nulls(table):
    main = table("estimates").query("is_primary and not negative_control")
    assert sorted(main.index) == sorted(OUTCOMES)
    assert_near(main)
    assert (main.loc[HARMS, "ci_low"] > 1).all()
    assert main.loc[BENEFIT, "ci_high"] < 1
    assert (main.loc[[*HARMS, BENEFIT], "verdict"] == "pass").all()


def test_adjustment_removes_the_confounding_by_kidney_and_heart_disease(table):
    estimates = table("estimates").query("follow_up == 'as_treated'")
    crude, main = estimates.query("method == 'crude'"), estimates.query("is_primary")
    nulls = dict.fromkeys(main.query("negative_control").index, 1)
    assert len(nulls) == 50
    assert crude.loc["acute_kidney_injury", "ci_high"] < 1
    assert errors(crude, nulls).mean() < -1
    assert abs(errors(main, nulls).mean()) < 0.5
    assert (abs(errors(main, nulls)) < 1.96).sum() >= 43


def test_strata_show_the_one_effect_that_differs(table):
    strata = table("stratum_estimates")
    assert set(strata["by"]) == {"sex", "age", "kidney_disease", "peripheral_artery_disease"}
    assert_near(strata.query("by != 'age'"), {"genital_infection": 3})
    assert (strata.loc["genital_infection", "interaction_p"] > 0.001).all()
    amputation = strata.query("by == 'peripheral_artery_disease'").loc["amputation"].sort_values("hazard_ratio")
    assert_near(amputation.iloc[:1], {"amputation": 1})
    assert_near(amputation.iloc[1:], {"amputation": OUTCOMES["amputation"].ratio})
    assert (amputation["interaction_p"] < 0.01).all()


def test_variants_agree_unless_they_count_untreated_time(table):
    variants = dict(list(table("variant_estimates").groupby("variant")))
    assert len(variants) == 6
    for name in ("lagged", "finite_washout", "overlap_weights", "censoring_weights"):
        assert_near(variants[name])
    ratios = {name: rows.loc["genital_infection", "hazard_ratio"] for name, rows in variants.items()}
    main = table("estimates").query("is_primary").loc["genital_infection", "hazard_ratio"]
    assert 1 < ratios["intention_to_treat"] < min(ratios["long_grace"], main)
    assert main not in [ratios[name] for name in ("long_grace", "lagged", "finite_washout", "overlap_weights")]


def test_risks_grow_with_time_and_differ_as_planted(table):
    risks = table("risks")
    infection = risks.loc["genital_infection"].set_index("days").sort_index()
    assert infection.index.tolist() == [180, 365, 730]
    assert (infection[["target_risk", "comparator_risk"]].diff().iloc[1:] > 0).all(axis=None)
    np.testing.assert_allclose(infection["difference"], infection["target_risk"] - infection["comparator_risk"])
    # The planted yearly rate is 0.02 in men and 0.036 in women.
    assert 0.018 < infection.loc[365, "comparator_risk"] < 0.04
    assert 0.06 < infection.loc[365, "target_risk"] < 0.105
    assert infection.loc[365, "ci_low"] > 0
    assert risks.query("days == 365").loc[BENEFIT, "ci_high"] < 0


def test_the_case_series_puts_the_effects_on_the_target_alone(table):
    series = table("self_controlled")
    target = series.query("arm == 'target'")
    assert_near(target, ratio="rate_ratio")
    assert_near(series.query("arm == 'comparator'"), dict.fromkeys(OUTCOMES, 1), "rate_ratio")
    assert (target.loc[HARMS, "ci_low"] > 1).all()
    assert target.loc[BENEFIT, "ci_high"] < 1


def test_every_icd_entry_matches_official_codes_and_has_one_meaning():
    """The simulator has one code of each list. Real claims have them all, and procedures that are spelt alike."""
    rows = [
        (kind, system, code)
        for kind in ("diagnosis", "procedure")
        for system in ("icd9", "icd10")
        for code in icd._official_codes(kind, system)
    ]
    rows += [("procedure", "hcpcs", f"{number:05}") for number in range(10_000, 100_000)]
    codes = pd.DataFrame(rows, columns=["kind", "system", "code"]).rename_axis("code_id").reset_index()
    codes = codes.assign(name=codes["code"], people=1)
    forms = load_settings(PROTOCOL).studies["sglt2_dpp4"].forms()
    lists = [code_list(each) for each in form.nodes(tuple(forms.values()), form.Codes)]
    of_icd = [each for each in lists if any(entry.strip("*")[-1].isdigit() for entry in each.entries)]
    assert len(of_icd) > 70
    assert [(each.label, entry.text) for each in of_icd for entry, ids in each.find(codes).items() if not ids] == []
