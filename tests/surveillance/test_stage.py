"""A series through `run` and `refresh`, on a warehouse."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

import rxcohort
from rxcohort.cli import main
from rxcohort.cli.entry import CommandFailed
from rxcohort.stages import study_store
from rxcohort.stages.fingerprint import digest
from rxcohort.stages.plan import plan
from rxcohort.warehouse import Warehouse
from tests.faults.kills import Point, kill
from tests.faults.support import differences, manifest, published

STUDY = {"target": "t", "comparator": "c", "outcomes": {"harm": "harm", "null": "null"}, "method": "overlap"}
STUDY |= {"follow_up": "intention_to_treat", "claims_lag_days": 0}
START, LAST_DAYS = pd.Timestamp("2015-01-01"), (700, 900, 1100, 1300)


def deliver(folder, number, people=1_500):
    """Adds the file of one delivery. A fifth of the outcomes come a delivery late, and the harm starts on day 900."""
    rng, ids = np.random.default_rng(0), np.arange(people)
    starts, treated = rng.integers(400, 1200, people), rng.random(people) < 0.4
    harms = np.where(treated & (rng.random(people) < 0.5), np.maximum(starts, 900) + rng.integers(1, 200, people), 9999)
    days = {
        "drug": starts,
        "visit": rng.integers(0, 1300, people),
        "harm": np.minimum(harms, starts + 1 + rng.exponential(3000, people).astype(int)),
        "null": starts + 1 + rng.exponential(3000, people).astype(int),
    }
    rows = pd.concat(pd.DataFrame({"person_id": ids, "day": day, "code": code}) for code, day in days.items())
    is_drug, is_late = rows["code"] == "drug", rows["code"].isin(["harm", "null"]) & (rng.random(len(rows)) < 0.2)
    rows = rows.assign(
        kind=np.where(is_drug, "drug", "diagnosis"),
        code=rows["code"].mask(is_drug, np.where(treated, "t", "c")[rows["person_id"]]),
        date=(START + pd.to_timedelta(rows["day"], "D")).dt.date,
        days_supply=30,
    )[np.searchsorted(LAST_DAYS, rows["day"]) + is_late == number]
    (folder / "events").mkdir(parents=True, exist_ok=True)
    rows.drop(columns="day").to_parquet(folder / "events" / f"{number}.parquet", index=False)
    if not number:
        pd.DataFrame({"person_id": ids, "birth_year": 1950, "sex": "F"}).to_parquet(folder / "persons.parquet")
        spells = {"person_id": ids, "start_date": "2015-01-01", "end_date": "2020-01-01"}
        pd.DataFrame(spells).to_parquet(folder / "coverage.parquet")


def write_settings(folder, **changes):
    study = STUDY | {"surveillance": {"events": 500}} | changes
    conf = {"warehouse": "warehouse", "source": {"path": "data"}, "embedding": {"min_people": 10**6}}
    (path := folder / "conf.yaml").write_text(yaml.safe_dump(conf | {"studies": {"s": study}}))
    return path


def state(folder):
    return {key: rows for key, rows in published(folder / "warehouse").items() if key[0].startswith("surveillance")}


def looks(folder):
    return state(folder)["surveillance", "s"].to_pandas()


@pytest.fixture(scope="module")
def two_looks(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("surveillance")
    project = rxcohort.open(write_settings(folder), spark)
    deliver(folder / "data", 0)
    project.run("study")
    first = looks(folder)
    deliver(folder / "data", 1)
    project.refresh()
    pd.testing.assert_frame_equal(looks(folder).query("look == 1").reset_index(drop=True), first)
    return folder


@pytest.fixture
def folder(two_looks, tmp_path):
    return shutil.copytree(two_looks, tmp_path / "copy")


def test_a_plan_changes_no_step_of_the_study_and_only_a_plan_adds_one(tmp_path):
    def steps(**changes):
        planned = plan(rxcohort.open(write_settings(tmp_path, **changes)).settings)
        return {step.key: digest([step.settings, step.also_reads, step.needs]) for step in planned}

    with_plan = steps()
    del with_plan["surveillance", "s"]
    assert with_plan == steps(surveillance=None)


@pytest.mark.slow
def test_no_new_data_other_code_and_a_rebuild_add_no_look_and_lose_none(spark, folder):
    before, project = state(folder), rxcohort.open(folder / "conf.yaml", spark)
    assert looks(folder)["look"].tolist() == [1, 2, 1, 2]
    project.refresh()
    warehouse = Warehouse(spark, project.settings.warehouse)
    with warehouse.writing() as entries:
        warehouse.publish(entry._replace(fingerprint=entry.fingerprint.replace(".", ".older", 1)) for entry in entries)
    project.run()
    assert "older" not in manifest(folder / "warehouse")["fingerprint"]["surveillance", "s"]
    assert not [each for each in differences(state(folder), before) if each[-1] != "delivery"]


@pytest.mark.slow
def test_spark_takes_the_same_look_and_its_signal_is_given_once(spark, folder, tmp_path, monkeypatch, capsys):
    deliver(folder / "data", 2)
    other, conf = shutil.copytree(folder, tmp_path / "other"), str(folder / "conf.yaml")
    main(["signals", conf])
    main(["refresh", conf])
    assert "Surveillance of harm (series 1, look 3, data through 2018-01-05): signal\n" in capsys.readouterr().out
    with monkeypatch.context() as patched:
        patched.setattr(study_store, "MOST_LOCAL_PEOPLE", 0)
        rxcohort.open(other / "conf.yaml", spark).refresh()
    assert not [each for each in differences(state(other), state(folder)) if each[-1] != "delivery"]

    monkeypatch.setattr("sys.excepthook", None)  # A failed command sets its own.
    with pytest.raises(CommandFailed, match="status 3"):
        main(["signals", conf])
    signal = {"study": "s", "series": "1", "outcome": "harm", "look": 3, "data_through": "2018-01-05"}
    assert json.loads(capsys.readouterr().out) == {"status": "signal"} | signal
    deliver(folder / "data", 3)
    assert rxcohort.open(conf, spark).refresh().new_signals().empty
    assert looks(folder).groupby("outcome")["look"].max().to_dict() == {"harm": 3, "null": 4}


@pytest.mark.slow
def test_a_held_test_fails_the_schedulers_task_until_it_is_released(spark, folder, monkeypatch, capsys):
    conf = str(folder / "conf.yaml")
    project = rxcohort.open(conf, spark)
    deliver(folder / "data", 2)
    with monkeypatch.context() as patched:
        patched.setattr("rxcohort.study.diagnostics.MIN_EQUIPOISE", 2)
        project.refresh()
    monkeypatch.setattr("sys.excepthook", None)
    for _ in range(2):
        with pytest.raises(CommandFailed, match="status 4"):
            main(["signals", conf])
        lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
        assert [(line["status"], line["outcome"]) for line in lines] == [("held", "harm"), ("held", "null")]
    deliver(folder / "data", 3)
    assert project.refresh().held_looks().empty
    assert project.new_signals()[["outcome", "look"]].to_numpy().tolist() == [["harm", 4]]


@pytest.mark.slow
def test_a_kill_in_mid_look_neither_loses_nor_repeats_one(spark, folder, tmp_path):
    deliver(folder / "data", 2)
    other, before = shutil.copytree(folder, tmp_path / "other"), state(folder)
    steps = ["s: surveillance", "s: tallies"]
    kill(spark, "refresh", folder / "conf.yaml", {}, Point(steps[0], False, 0.15), steps)
    assert not differences(state(folder), before)
    for each in folder, other:
        rxcohort.open(each / "conf.yaml", spark).refresh()
    assert looks(folder)["look"].tolist() == [1, 2, 3] * 2
    assert not [each for each in differences(state(folder), state(other)) if each[-1] != "delivery"]


@pytest.mark.slow
@pytest.mark.parametrize("table", ["surveillance", "surveillance_series", "surveillance_members"])
def test_a_warehouse_that_has_lost_a_table_of_the_series_is_refused(spark, folder, table):
    shutil.rmtree(folder / "warehouse" / manifest(folder / "warehouse")["generation"][table, "s"])
    with pytest.raises(rxcohort.UserError, match="Restore it from a backup"):
        rxcohort.open(folder / "conf.yaml", spark).run("study")
