import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxTimeVaryingFitter

from rxcohort.claims.blobs import to_blobs
from rxcohort.cohorts import censoring_weights
from rxcohort.cohorts.batches import values
from rxcohort.cohorts.censoring_weights import INTERVAL, MOST_INTERVALS, weigh_staying
from rxcohort.cohorts.local_rows import LocalRows
from rxcohort.cohorts.spark_rows import SparkRows
from rxcohort.cohorts.updated_history import updated_history
from rxcohort.settings.study import StudySettings
from rxcohort.study.in_memory import InMemoryStudy
from rxcohort.tables.censoring import CENSORING_WEIGHTS
from rxcohort.tables.study import FOLLOW_UP, MEMBERS, without_study
from tests.study.stopping_world import DAYS, log_hazard_ratio, stopping_world
from tests.study.support import CODES, KINDS, C, T, members, person, study

SETTINGS = StudySettings(target="t", comparator="c", outcomes={"bleed": "bleed"})


def world(people, **traits):
    return InMemoryStudy(stopping_world(people, 0, **traits), CODES, SETTINGS)


def weighed(run, executor=lambda rows: rows):
    sizes = np.bincount(values(members(run), "treated"))
    rows, summary = weigh_staying(
        executor(run.rows(MEMBERS)), executor(run.rows(FOLLOW_UP)), run.study.design, sizes, 0
    )
    return rows.collect().sort_by("person_id")["staying"], summary


@pytest.mark.slow
@pytest.mark.parametrize("traits", [{}, {"supply": 90}, {"switching": True}])
def test_weights_recover_a_ratio_that_leaving_for_a_reason_hides(traits):
    run = world(30_000, **traits)
    cohort = run.table(FOLLOW_UP), values(members(run), "treated")
    staying, summary = weighed(run)
    (plain, plain_error), (weighted, error) = log_hazard_ratio(*cohort), log_hazard_ratio(*cohort, staying)
    # The drugs do nothing, so following everybody to the end gives the truth with this sample's own luck.
    truth, _ = log_hazard_ratio(cohort[0].assign(as_treated_days=DAYS), cohort[1])
    assert plain - truth < -5 * plain_error and abs(weighted - truth) < abs(plain - truth) / 4
    # No grace follows a switch, so the weights catch up only at the next interval and leave some of its bias.
    assert "switching" in traits or abs(weighted - truth) < 2 * error
    assert summary["mean"].between(0.95, 1.05).all()


@pytest.mark.slow
def test_the_weighted_model_of_these_tests_agrees_with_lifelines():
    run = world(1000)
    follow_up, treated, (staying, _) = run.table(FOLLOW_UP), values(members(run), "treated"), weighed(run)
    rows = []
    for arm, row, weights in zip(treated, follow_up.itertuples(), staying.to_pylist(), strict=True):
        end = min([row.as_treated_days, *row.onsets])
        for start, weight in zip(range(0, end, INTERVAL), weights, strict=False):
            stop = min(start + INTERVAL, end)
            rows.append({"start": start, "stop": stop, "event": stop in row.onsets, "arm": int(arm), "weight": weight})
    fit = CoxTimeVaryingFitter().fit(pd.DataFrame(rows), event_col="event", weights_col="weight")
    assert log_hazard_ratio(follow_up, treated, staying)[0] == pytest.approx(fit.params_["arm"], abs=0.005)


def test_weights_span_follow_up_and_the_summary_describes_them(monkeypatch):
    monkeypatch.setattr(censoring_weights, "MOST_WEIGHT", 1.5)
    run = world(2000)
    staying, summary = weighed(run)
    lists = pd.Series(staying.to_pylist())
    assert (lists.map(len) == np.ceil(run.table(FOLLOW_UP)["as_treated_days"] / INTERVAL)).all()
    assert (lists.str[0] == 1).all() and summary.columns.tolist() == without_study(CENSORING_WEIGHTS).names
    weights = np.concatenate(lists[values(members(run), "treated")].tolist())
    assert summary.iloc[1].tolist() == ["target", pytest.approx(weights.mean()), 1.5, np.mean(weights == 1.5)]


def test_too_few_leavers_give_weights_of_one_and_a_list_has_a_bound():
    lifelong = person(*((day, "t") for day in range(400, 4000, 30)), spells=[(0, 4000)])
    staying, _ = weighed(study(T, C, lifelong, person((400, "t"), spells=[(0, 400)])))
    assert staying.to_pylist() == [[1, 1], [1, 1], [1] * MOST_INTERVALS, [1]]


@pytest.mark.parametrize("grace_days", [0, 10, 30, 90])
def test_a_weight_knows_nothing_of_its_own_days_nor_a_stop_of_its_grace(grace_days):
    design = study(T, C, grace_days=grace_days).study.design
    stops, switches = (censoring_weights._intervals(np.array([9]), way, design) for way in range(2))
    assert all((each.known_by <= each.numbers * INTERVAL).all() for each in (stops, switches))
    assert (stops.known_by == stops.ends - grace_days).all() and stops.known_by.min() > 0


events = st.sets(st.tuples(st.integers(0, 70).map(lambda n: 10 * n), st.sampled_from(["aspirin", "ulcer", "t"])))


@given(st.lists(events, min_size=1, max_size=3))
def test_the_updated_history_agrees_with_a_day_by_day_reading(records):
    records = [{(day, code) for day, code in own if code != "t" or day > 400} for own in records]
    run = study(*(person((400, "t"), *own) for own in records), C, exclude_covariates=["sex", "age", "year"])
    days = [1, 29, 30, 89, 90, 200]
    history = updated_history(members(run), run.study.design, np.full(len(records) + 1, 200))
    rows = np.repeat(np.arange(len(records)), len(days)), np.tile(days, len(records))

    expected = np.zeros((len(rows[0]), 400))
    for row, (who, day) in enumerate(zip(*rows, strict=True)):
        for filed, code in records[who]:
            is_refill = code == "aspirin" and any((filed - n, code) in records[who] for n in range(1, 181))
            lag, is_news = 400 + day - filed, not is_refill
            holds = [is_news and lag < 30, is_news and lag < 90, is_news and filed > 400, 35 <= filed <= 400]
            if code != "t" and lag >= 0:
                expected[row, 300 + 4 * [*KINDS].index(code) + np.flatnonzero(holds)] = 1
    found = history.indicators(*rows).toarray()
    np.testing.assert_array_equal(np.pad(found, [(0, 0), (0, 400 - found.shape[1])]), expected)
    columns = np.arange(309, 400)
    np.testing.assert_allclose(history.sums(*rows, columns, columns / 7), expected[:, columns] @ columns / 7, atol=1e-9)


def in_small_batches(rows):
    return LocalRows(pa.Table.from_batches(rows.table.take(np.arange(len(rows.table))[::-1]).to_batches(150)))


def assert_alike(ours, theirs):
    assert ours[0].flatten().to_numpy().std() > 0.05 and ours[0].offsets == theirs[0].offsets
    np.testing.assert_allclose(ours[0].flatten(), theirs[0].flatten(), rtol=1e-6)
    pd.testing.assert_frame_equal(ours[1], theirs[1])


def test_neither_order_nor_batches_change_the_weights(monkeypatch):
    monkeypatch.setattr(censoring_weights, "SAMPLE_INTERVALS", 500)
    monkeypatch.setattr(censoring_weights, "_SAMPLE_PEOPLE", 800)
    run = world(2000)
    whole = weighed(run)
    monkeypatch.setattr("rxcohort.cohorts.batches.BATCH_BYTES", 50_000)
    assert_alike(whole, weighed(run, in_small_batches))


def test_a_batch_of_which_nobody_is_sampled_is_weighed_too(monkeypatch):
    monkeypatch.setattr(censoring_weights, "_SAMPLE_PEOPLE", 0)
    assert weighed(study(T, C))[0].to_pylist() == [[1, 1], [1, 1]]


@pytest.mark.slow
def test_both_executors_give_the_same_weights(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(censoring_weights, "SAMPLE_INTERVALS", 500)

    def on_spark(rows):
        pq.write_table(pa.Table.from_batches([to_blobs(rows.collect())]), path := tmp_path / str(len(rows.schema)))
        return SparkRows(spark.read.parquet(str(path)).repartition(3))

    run = world(2000)
    assert_alike(weighed(run), weighed(run, on_spark))
