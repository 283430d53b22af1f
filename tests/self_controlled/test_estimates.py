"""The whole case series in simulated worlds."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.optimize import minimize
from statsmodels.discrete.conditional_models import ConditionalPoisson

from benchmarks.case_series import replicates
from benchmarks.case_series_world import World
from benchmarks.worlds import sample
from rxcohort.claims.blobs import to_blobs
from rxcohort.cohorts.design import resolve_design
from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.cohorts.outcomes import resolve_outcomes
from rxcohort.cohorts.spark_rows import SparkRows
from rxcohort.days import date_of
from rxcohort.self_controlled import fitting
from rxcohort.self_controlled.agreement import Estimate, agreement
from rxcohort.self_controlled.cases import cases_by_outcome, find_cases
from rxcohort.self_controlled.estimates import estimate
from rxcohort.self_controlled.model import PRIORS, Model
from rxcohort.settings.study import StudySettings
from rxcohort.simulator import COMPARATOR, HARM, NULLS, TARGET, Scenario
from rxcohort.stats.splines import spline_basis
from rxcohort.tables.self_controlled import OBSERVED_USERS


def run(world, seed=0):
    return estimate(*world.observe(world.timelines(seed)), 0)


def target_of(world):
    return run(world).by_arm.set_index(["arm", "outcome"]).loc["target", "harm"]


@pytest.mark.slow
def test_intervals_cover_the_truth_where_simpler_designs_do_not():
    covered = replicates(World(), 200).groupby("estimate")["covers"].mean()
    margin = 3 * np.sqrt(0.95 * 0.05 / 200)
    assert covered[["target", "comparator", "contrast"]].tolist() == pytest.approx([0.95] * 3, abs=margin)
    assert covered["between people"] < 0.5 and covered["without trends"] < 0.85


@pytest.mark.slow
def test_the_simulators_harm_is_found_and_its_nulls_are_not():
    timelines, codes, *_ = sample(Scenario(codes=1000), 1, 1, 50_000)
    controls = {name: name for name in NULLS}
    settings = StudySettings(target=TARGET, comparator=COMPARATOR, outcomes={HARM: HARM}, negative_controls=controls)
    design, outcomes = resolve_design(settings, codes), resolve_outcomes(settings, codes)
    contrasts = estimate(find_cases(LocalRows(timelines), design, outcomes, (0, 30_000)), outcomes, 0).contrasts
    assert 1 < contrasts["ci_low"][0] < 2 < contrasts["ci_high"][0]
    assert (contrasts["p"][1:] > 0.05).mean() > 0.85


def test_a_sound_world_passes():
    by_arm, contrasts = run(World(people=30_000))
    assert [*by_arm["verdict"], *contrasts["verdict"]] == ["pass"] * 3 and by_arm["reason"].isna().all()
    both = pd.concat([by_arm, contrasts])
    assert (both["ci_low"] < [1.25, 2, 1.6]).all() and (both["ci_high"] > [1.25, 2, 1.6]).all()


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        ({"pre_exposure_ratio": 4}, "pre_exposure"),
        ({"pre_exposure_ratio": 0}, "pre_exposure"),
        ({"fatality": 0.15}, "end_of_observation"),
        ({"daily_rate": 1.5e-5}, "rare_outcome"),
        ({"erratic_months": 0.5}, "time_trend"),
    ],
)
def test_a_broken_assumption_fails_its_own_diagnostic(broken, reason):
    assert target_of(World(people=30_000, **broken))[["verdict", "reason"]].tolist() == ["fail", reason]


def test_the_contrast_fails_with_either_arm():
    by_arm, contrasts = run(World(people=30_000, pre_exposure_ratio=4))
    assert [*by_arm["verdict"], *contrasts["verdict"]] == ["pass", "fail", "fail"]


def test_diagnoses_on_the_day_of_the_first_fill_are_not_laid_to_the_drug():
    """Counted as treated, that day would make the ratio about 2."""
    target = target_of(World(target_ratio=1, first_day_ratio=350, daily_rate=3e-6))
    assert target["ci_low"] < 1 < target["ci_high"] < 1.8


def test_calibration_removes_a_bias_that_the_controls_share():
    by_arm, contrasts = run(World(controls=12, recording_ratio=1.7))
    for row, truth in (by_arm.iloc[1], 2), (contrasts.iloc[0], 1.6):
        assert row["calibrated_ci_low"] < truth < row["calibrated_ci_high"] and truth < row["ci_low"]
    assert by_arm.iloc[0]["calibrated_rate_ratio"] == pytest.approx(by_arm.iloc[0]["rate_ratio"], rel=0.15)
    assert by_arm["calibrated_p"].notna().tolist() == [True] * 2 + [False] * 24
    assert run(World(people=3000, controls=9)).by_arm["calibrated_p"].isna().all()


def test_the_whole_model_agrees_with_statsmodels():
    world = World(people=2000)
    users, outcomes = world.observe(world.timelines(0))
    ((_, cases),) = cases_by_outcome(users.collect())
    series = Model.of(cases).series(cases)
    pieces, terms = series.pieces, series.covariates[series.rows]
    theirs = ConditionalPoisson(pieces.events, terms, groups=pieces.case, offset=np.log(pieces.days))

    def loss(at):
        return (at / PRIORS) @ (at / PRIORS) / 2 - theirs.loglike(at), at / PRIORS**2 - theirs.score(at)

    best = minimize(loss, np.zeros(len(PRIORS)), jac=True).x
    covariance = np.linalg.inv(np.diag(PRIORS**-2) - theirs.hessian(best))
    weights = np.pad([[1, 0], [0, 1], [-1, 1]], ((0, 0), (0, len(PRIORS) - 2)))
    ours = pd.concat(estimate(users, outcomes, 0))
    assert np.log(ours["rate_ratio"]).tolist() == pytest.approx(weights @ best, abs=1e-4)
    assert ours["standard_error"].tolist() == pytest.approx(np.diag(weights @ covariance @ weights.T) ** 0.5, rel=1e-4)


def test_each_piece_has_the_age_and_the_month_of_its_own_days():
    world = World(people=500)
    ((_, cases),) = cases_by_outcome(world.observe(world.timelines(0))[0].collect())
    model = Model.of(cases)
    series = model.series(cases)
    spans = cases.to_pandas().explode(["observed_starts", "observed_ends"]).itertuples()
    days = [(date_of(day), s.birth_year) for s in spans for day in range(s.observed_starts, s.observed_ends + 1)]
    months, ages = (
        np.array([12 * (d.year - (born if age else 1970)) + d.month - 1 for d, born in days]) for age in (0, 1)
    )
    terms = np.repeat(series.covariates[series.rows], series.pieces.days, axis=0)
    np.testing.assert_allclose(terms[:, 8:15], spline_basis(months, model.calendar_knots))
    np.testing.assert_allclose(terms[:, -7:], spline_basis(ages - 6, model.age_knots))


class Watched(LocalRows):
    """Notes the rows that each job brings to the driver."""

    jobs: list

    def sum_by(self, *keys, limit=None):
        self.jobs.append(len(found := super().sum_by(*keys, limit=limit)))
        return found

    def collect(self):
        self.jobs.append(len(self.table))
        return super().collect()


def test_passes_from_a_sample_reach_the_fit_of_all_cases(monkeypatch):
    world = World(people=30_000, controls=2)
    users, outcomes = world.observe(world.timelines(0))
    monkeypatch.setattr(Watched, "jobs", [], raising=False)
    whole = estimate(Watched(users.table), outcomes, 0).by_arm
    assert len(Watched.jobs) == 2

    Watched.jobs.clear()
    monkeypatch.setattr(fitting, "SAMPLED_CASES", 800)
    monkeypatch.setattr(fitting, "DAYS_AT_ONCE", 500_000)
    by_passes = estimate(Watched(users.table), outcomes, 0).by_arm
    _, sampled, *passes = Watched.jobs
    assert sampled < 3 * 800 * 1.1 and 2 <= len(passes) <= 3
    # The sample also sets the knots.
    assert (abs(np.log(by_passes["rate_ratio"] / whole["rate_ratio"])) < 0.02 * whole["standard_error"]).all()
    pd.testing.assert_frame_equal(by_passes.drop(columns="p"), whole.drop(columns="p"), rtol=0.02)


@pytest.mark.slow
def test_both_executors_agree(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "SAMPLED_CASES", 175)
    world = World(people=5000, controls=10)
    timelines = world.timelines(0)
    columns = dict(zip(timelines.schema.names, timelines.columns, strict=True))
    timelines = pa.RecordBatch.from_pydict(columns | {"person_id": timelines["person_id"].cast(pa.string())})
    pq.write_table(pa.Table.from_batches([to_blobs(timelines)]), tmp_path / "timelines")
    users, outcomes = world.observe(SparkRows(spark.read.parquet(str(tmp_path / "timelines")).repartition(3)))
    OBSERVED_USERS.check(dict(users.frame.dtypes))
    users.frame.write.parquet(str(tmp_path / "users"))
    sparks = estimate(SparkRows(spark.read.parquet(str(tmp_path / "users"))), outcomes, 4)
    ours = estimate(*world.observe(timelines), 4)
    sizes = fitting.count_cases(world.observe(timelines)[0], 11)["either_cases"]
    assert sizes.min() < 175 < sizes.max() and ours.contrasts["calibrated_p"].notna().any()
    for one, other in zip(ours, sparks, strict=True):
        pd.testing.assert_frame_equal(one, other, rtol=1e-6)


@pytest.mark.parametrize(
    ("cohort", "case_series", "expected"),
    [
        ((2, 1.6, 2.5, "pass"), (1.7, 1.3, 2.2, "pass"), "agree"),
        ((2, 1.6, 2.5, "not_evaluated"), (1, 0.8, 1.25, "pass"), "disagree"),
        ((1, 0.5, 2, "pass"), (9, 3, 27, "pass"), "disagree"),
        ((2, 1.6, 2.5, "pass"), (2, 0.8, 5, "pass"), "not_comparable"),
        ((2, 1.6, 2.5, "fail"), (2, 1.6, 2.5, "pass"), "not_comparable"),
        ((2, 1.6, 2.5, "pass"), (2, 1.6, 2.5, "fail"), "not_comparable"),
        ((2, 1.6, 2.5, "pass"), (2, 1.6, 2.5, "not_evaluated"), "not_comparable"),
        ((np.nan, np.nan, np.nan, "not_evaluated"), (2, 1.6, 2.5, "pass"), "not_comparable"),
    ],
)
def test_agreement(cohort, case_series, expected):
    assert agreement(Estimate(*cohort), Estimate(*case_series)) == expected
