import numpy as np
import pandas as pd
import pytest

from rxcohort.cohorts.covariates import Covariates
from rxcohort.cohorts.propensity import Sample, choose_terms
from rxcohort.study.adjustments import METHODS
from rxcohort.study.match_check import fit_condition
from rxcohort.tables.study import BALANCE, SCORES, SUBSET_BALANCE, TABLE_ONE
from tests.study.support import CODES, members, person, study, whole_sample

SHOWN = [name for name, method in METHODS.items() if method.is_always_run]


@pytest.fixture(scope="module")
def ulcers():
    return np.random.default_rng(0).random(300) < 0.4


@pytest.fixture(scope="module")
def run(ulcers):
    random = np.random.default_rng(1)
    people = [
        person(
            (400, "t" if random.random() < 0.35 + 0.3 * ulcer else "c"),
            (9, "ulcer" if ulcer else "rash"),
            *[(390, "xray")] * bool(random.random() < 0.1 + 0.7 * ulcer),
            born=random.integers(1900, 1950),
        )
        for ulcer in ulcers
    ]
    return study(*people, ratio=2)


@pytest.mark.parametrize("method", SHOWN)
def test_balance_agrees_with_weighted_means(run, ulcers, method):
    treated, weights = (
        run.table(SCORES)["treated"].to_numpy(),
        np.asarray(run.table(SCORES).get(f"{method}_weight", np.ones(300))),
    )
    table = run.table(BALANCE).query("method == @method").set_index("covariate")
    for name, x in ("diagnosis local ulcer, ever", ulcers), ("age", members(run)["age"].to_numpy()):
        means = [np.average(x[arm], weights=weights[arm]) for arm in (treated, ~treated)]
        smd = (means[0] - means[1]) / np.sqrt((x[treated].var() + x[~treated].var()) / 2)
        left_out = treated & (weights == 0)
        expected = [*means, x[left_out].mean() if left_out.any() else np.nan, smd]
        columns = ["target_mean", "comparator_mean", "unmatched_target_mean", "smd"]
        np.testing.assert_allclose(table.loc[name, columns].astype(float), expected, atol=1e-9)


def test_table_one_has_the_traits_and_then_what_differs_most(run):
    rows = run.table(TABLE_ONE).query("method == 'crude'")
    assert rows["covariate"].tolist()[:2] == ["sex: female", "age"]
    codes = rows[rows["covariate"].str.contains("local")]
    assert len(codes) == 3 and codes["covariate"].str.endswith("ever").all()
    assert codes["smd"].abs().round(9).is_monotonic_decreasing


def test_groups_later_outcomes_and_strata_agree_with_weighted_means():
    random = np.random.default_rng(0)
    has = pd.DataFrame(random.random((180, 5)) < 0.3, columns=["ulcer", "cough", "rash", "bleed", "xray"])
    treated, sexes = random.random(180) < 0.3 + 0.3 * has["ulcer"].to_numpy(), random.choice(["F", "M"], 180)
    people = [
        person((400, "ct"[int(arm)]), *((9, code) for code in has if row[code]), sex=sex)
        for arm, row, sex in zip(treated, has.iloc, sexes, strict=True)
    ]
    group = CODES.query("code in ('ulcer', 'cough')").assign(level=1, group=0)[["code_id", "level", "group"]]
    settings = {"outcomes": {"bleed": "bleed", "rash": "rash"}, "covariates": {"either": ["ulcer", "cough"]}}
    run = study(*people, code_groups=group, method="overlap", effects_by="sex", **settings)
    weights, x = run.table(SCORES)["overlap_weight"].to_numpy(), (has["ulcer"] | has["cough"]).to_numpy()
    first, subsets = run.table(BALANCE).query("method == 'overlap'"), run.table(SUBSET_BALANCE)
    # So few people make one slice of the score, and then rescaling an arm leaves its means as they are.
    for rows, name, is_in in (
        (first, "Codes like [a-z]+,", ~has["bleed"]),
        (subsets.query("outcome == 'rash'"), "either,", ~has["rash"]),
        (subsets.query("stratum == 'M'"), "either,", ~has["bleed"] & (sexes == "M")),
    ):
        means = [np.average(x[arm & is_in], weights=weights[arm & is_in]) for arm in (treated, ~treated)]
        smd = (means[0] - means[1]) / np.sqrt((x[treated].var() + x[~treated].var()) / 2)
        row = rows[rows["covariate"].str.contains(f"{name} ever")]
        np.testing.assert_allclose(row[["target_mean", "comparator_mean", "smd"]], [[*means, smd]], atol=1e-9)


def test_a_condition_is_predicted_without_its_own_codes(run, ulcers):
    sample = Sample.of(whole_sample(run), Covariates.of(run.study.design))
    model = fit_condition(sample, choose_terms(sample), CODES["code"].isin(["ulcer"]).to_numpy())
    assert not model.describe(sample.members, CODES)["covariate"].str.contains("ulcer").any()
    logits = model.logits(members(run), sample.covariates.indicators(members(run)))
    assert logits[ulcers].min() > logits[~ulcers].max()
