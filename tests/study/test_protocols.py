"""Whole studies of one small population, under the settings that protocols ask for."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from benchmarks.protocol_worlds import analyse_cohort
from rxcohort.cohorts.covariates import indicators, named_columns
from rxcohort.errors import UserError
from rxcohort.tables.effects import ESTIMATES, STRATUM_ESTIMATES, VARIANT_ESTIMATES
from rxcohort.tables.study import ADJUSTMENTS, FOLLOW_UP, MEMBER_WEIGHTS, SCORES
from tests.study.support import KINDS, members, person, study

ULCER = list(KINDS).index("ulcer")
SETTINGS = {"covariates": {"ulcer": "ulcer"}, "outcomes": {"bleed": "bleed", "rash": "rash"}}


@pytest.fixture(scope="module")
def people():
    random = np.random.default_rng(0)

    def draw():
        ulcer, born = random.random() < 0.4, random.integers(1890, 1930)
        drug = "t" if random.random() < expit(2 * ulcer + (born - 1910) / 10 - 1) else "c"
        fills = [(400 + 45 * number, drug) for number in range(random.integers(1, 7))]
        claims = [(random.integers(330, 900), code) for code in ("bleed", "bleed", "rash", "cough", "xray")]
        return person(
            *fills, *claims, *[(random.integers(400), "ulcer")] * ulcer, born=born, sex=random.choice([*"FMFMU"])
        )

    return [draw() for _ in range(500)]


@pytest.fixture(scope="module")
def run(people):
    run = study(*people, **SETTINGS)
    run.table(ESTIMATES)
    return run


def changed(run, **change):
    return run.variant(run.study.settings.model_copy(update=change))


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        pytest.param({"min_age": 55, "index_day_at_risk": True}, id="cohort"),
        pytest.param({"target": "c", "comparator": "t"}, id="arms"),
        pytest.param({"covariates": None}, id="covariates"),
        pytest.param({"grace_days": 5, "censor": {"xray": "xray"}}, id="follow-up"),
        pytest.param({"censoring_weights": True}, id="censoring weights"),
        pytest.param({"outcomes": {"cough": "cough", "bleed": "bleed"}}, id="outcomes"),
        pytest.param({"earlier_outcome_days": 20, "recurrent": {"bleed": 7}}, id="earlier outcomes"),
        pytest.param({"half_life_days": 30, "sample_per_arm": 100}, id="scores"),
        pytest.param({"trim": 0.2, "ratio": 2}, id="pairs"),
        pytest.param({"method": "stratified"}, id="balance"),
        pytest.param({"lag_days": 20, "follow_up": "intention_to_treat"}, id="estimates"),
    ],
)
def test_a_variant_equals_its_settings_run_as_a_study_and_changes_nothing_else(people, run, change):
    both = run.variant(study(*people, **SETTINGS, variants={"first": change, "same": {"lag_days": 0}}).study.settings)
    variants, columns = both.table(VARIANT_ESTIMATES), [n for n in VARIANT_ESTIMATES.names if n in ESTIMATES.names][1:]
    for name, alone in ("first", study(*people, **SETTINGS | change)), ("same", run):
        ours, theirs = variants[variants["variant"] == name], alone.table(ESTIMATES).query("is_primary")
        pd.testing.assert_frame_equal(ours[columns].reset_index(drop=True), theirs[columns].reset_index(drop=True))
    assert variants["hazard_ratio"].nunique() > 2
    pd.testing.assert_frame_equal(both.table(ESTIMATES), run.table(ESTIMATES))


def test_a_variant_that_fails_is_named(people):
    with pytest.raises(UserError, match=r"variants\.young: An arm is empty"):
        study(*people[:100], variants={"young": {"max_age": 5}}).table(ESTIMATES)


def weights_of(run, method):
    """The scores with the method's `weight`, and its estimate of a recurrent outcome, which leaves nobody out."""
    run = changed(run, method=method, recurrent={"rash": 1})
    weights = np.stack(run.table(MEMBER_WEIGHTS)["weights"])[:, run.table(ADJUSTMENTS)["method"] == method].ravel()
    return run.table(SCORES).assign(weight=weights), run.table(ESTIMATES).query("is_primary and outcome == 'rash'")


@pytest.mark.parametrize("trim", [0, 0.2])
@pytest.mark.parametrize("method", ["att", "ate", "overlap", "stratified"])
def test_weights_are_the_textbook_ones_among_those_not_trimmed(run, method, trim):
    scores, estimate = weights_of(changed(run, trim=trim), method)
    share = scores["treated"].mean()
    is_kept = expit(logit(scores["propensity"]) - logit(share)).between(trim, 1 - trim)
    assert is_kept.all() == (trim == 0) and not scores["weight"][~is_kept].any()
    treated, p, weights = (scores.loc[is_kept, name] for name in ("treated", "propensity", "weight"))
    if method == "stratified":
        edges = np.quantile(p, np.arange(1, 10) / 10, method="inverted_cdf")
        p = treated.groupby(np.searchsorted(edges, p)).transform("mean")
    everybody = np.where(treated, share / p, (1 - share) / (1 - p)) * p.between(0, 1, "neither")
    expected = {"att": np.where(treated, 1, p / (1 - p)), "overlap": np.where(treated, 1 - p, p)}.get(method, everybody)
    np.testing.assert_allclose(weights, expected)
    assert estimate["target_people"].item() == np.count_nonzero(expected[treated])


def test_strata_hold_their_own_people(people, run):
    run = changed(run, method="overlap", effects_by=["sex", "age", "ulcer"])
    strata = run.table(STRATUM_ESTIMATES).query("outcome == 'bleed'").set_index("stratum")
    rows, ages = run.table(FOLLOW_UP), members(run)["age"].to_numpy()
    onsets, days, treated = rows["onsets"].str[0], rows["as_treated_days"], run.table(SCORES)["treated"]
    sexes, ulcers = np.array([each["sex"] for each in people]), np.array([ULCER in each["codes"] for each in people])
    levels = {"F": sexes == "F", "M": sexes == "M", "under 65": ages < 65, "65 and over": ages >= 65}
    for name, is_in in (levels | {"with": ulcers, "without": ~ulcers}).items():
        targets = is_in & treated & (onsets > 0)
        expected = [targets.sum(), (onsets <= days)[targets].sum(), np.minimum(onsets, days)[targets].sum()]
        assert strata.loc[name, ["target_people", "target_events", "target_days"]].tolist() == expected
    assert strata["interaction_p"].between(0, 1).all() and strata["interaction_p"].nunique() == 3


def test_a_stratum_without_people_has_no_estimate_and_does_not_pass(people):
    run = study(*(each | {"sex": "F"} for each in people), effects_by="sex")
    women, men = run.table(STRATUM_ESTIMATES).iloc
    assert women["hazard_ratio"] == run.table(ESTIMATES).query("is_primary")["hazard_ratio"].item()
    assert men[["hazard_ratio", "interaction_p", "largest_smd"]].isna().all()
    assert (men["target_people"], men["verdict"]) == (0, "not_evaluated")


def test_earlier_events_of_a_recurrent_outcome_are_covariates_and_later_ones_are_not():
    claims = [(day, "bleed") for day in (10, 100, 104, 110, 200, 400, 450, 500)]
    people = person((400, "t"), *claims), person((400, "c"), *claims[-2:])
    for at_risk in False, True:
        run = study(*people, recurrent={"bleed": 7}, index_day_at_risk=at_risk)
        design = run.study.design
        has = indicators(members(run), len(design.kinds))[:, named_columns(design)].toarray() > 0
        ours, theirs = (np.array([*design.criteria["covariates"]])[row] for row in has)
        most = {label.split(" or more ")[1]: int(label.split()[1]) for label in ours}
        before = {"days in 365 days": 4, "events in 365 days": 2, "events": 2}
        on_the_day = {"days in 90 days": 1, "days in 365 days": 4, "events in 365 days": 3, "events": 4}
        assert most == (before if at_risk else on_the_day) and not len(theirs)


def test_a_drug_given_to_those_with_many_earlier_events_does_not_seem_to_cause_more():
    rows = pd.concat(analyse_cohort("earlier_events", seed, 1) for seed in range(4))
    assert abs(np.log(rows["estimate"]).mean()) < 0.04
