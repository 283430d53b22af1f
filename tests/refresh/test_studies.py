"""What a refresh does to the embeddings and the studies."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import rxcohort
from rxcohort.embedding.vectors import matrix
from rxcohort.session import run_properties
from rxcohort.stages.refresh import refresh
from rxcohort.tables.effects import LOOKS
from rxcohort.warehouse import Warehouse
from tests.refresh.claims import Claims

pytestmark = pytest.mark.slow

TABLES = "embeddings", "estimates", "looks", "runs", "events"


@pytest.fixture(scope="module")
def states(spark, tmp_path_factory):
    """The tables after a run, and after refreshes with claims for bystanders, for users, and for nobody."""
    folder = tmp_path_factory.mktemp("scheduled")
    claims = Claims(folder / "data", 1, people=2000, events=8)
    study = {"target": "c0", "comparator": "c1", "outcomes": {"harm": "c10"}, "follow_up": "intention_to_treat"}
    studies = {"fixed": study | {"data_through": "2015-06-30"}, "rolling": study | {"claims_lag_days": 60}}
    conf = {"source": {"path": claims.folder}, "embedding": {"min_people": 5, "size": 6}, "studies": studies}
    project = rxcohort.open({"warehouse": folder / "warehouse", **conf}, spark).run("study")

    def tables():
        return {name: project.table(name).toPandas() for name in TABLES}

    def refreshed():
        with run_properties(spark):
            refresh(Warehouse(spark, project.settings.warehouse), project.settings, ["study"])
        project.run("study")  # It must find nothing to do.
        return tables()

    first = tables()
    users = first["events"].query("code in ('c0', 'c1')")["person_id"].unique()
    claims.last_day -= 100
    claims.add_claims_for(np.setdiff1d(range(2000), users)[:50], "c10")
    second = refreshed()
    claims.last_day += 130
    claims.add_claims_for(users[:300], "c10")
    return first, second, refreshed(), refreshed()


def of(study, rows):
    keys = [name for name in ("look", "method", "follow_up") if name in rows]
    return rows[rows["study"] == study].sort_values(keys, ignore_index=True)


def worked(before, after):
    new = after["runs"][~after["runs"]["run"].isin(before["runs"]["run"])].query("status != 'kept'")
    return sorted(new["command"] + " " + (new["stage"] + " " + new["scope"]).str.strip())


def test_only_affected_studies_without_a_date_are_redone(states):
    first, second, third, fourth = states
    counting = ["refresh ingest", "refresh skipgrams", "refresh train"]
    assert worked(first, second) == counting
    assert worked(second, third) == sorted([*counting, "refresh study rolling"])
    assert worked(third, fourth) == []
    pd.testing.assert_frame_equal(of("fixed", first["estimates"]), of("fixed", fourth["estimates"]))


def test_each_look_is_kept(states):
    first, _, third, _ = states
    looks, columns = of("rolling", third["looks"]), first["estimates"].columns
    assert set(of("fixed", third["looks"])["look"]) == {1}
    for look, state in {1: first, 2: third}.items():
        kept = looks[looks["look"] == look].reset_index()
        pd.testing.assert_frame_equal(kept[columns], of("rolling", state["estimates"]))
    assert (looks.query("method == 'crude'").groupby("look")["target_events"].sum().diff().dropna() != 0).all()


def test_the_claims_lag_leaves_out_the_last_days(states):
    state = states[2]
    last_day = sorted(state["events"]["date"])[-2]  # Of 16,000 events, the very last may be mistyped.
    assert of("rolling", state["looks"])["data_through"].iloc[-1] == last_day - timedelta(60)
    assert of("rolling", states[0]["looks"])["data_through"].max() < last_day - timedelta(60)


def test_training_goes_on_from_the_last_vectors(states):
    before, after = (matrix(state["embeddings"].sort_values(["role", "code"])) for state in states[:2])
    assert not np.array_equal(before, after)
    assert np.median((before * after).sum(axis=1)) > 0.9


def test_a_name_that_is_used_for_other_arms_keeps_its_looks_but_does_not_report_them(spark, tmp_path):
    claims = Claims(tmp_path / "data", 1, people=1000, events=8)
    conf = {"warehouse": tmp_path / "warehouse", "source": {"path": claims.folder}, "embedding": {"min_people": 10**6}}
    project, usual = rxcohort.open(conf, spark), {"comparator": "c1", "outcomes": {"harm": "c10"}, "method": "overlap"}

    def reported_and_kept(target, lag):
        study = project.study("s", target=target, claims_lag_days=lag, **usual)
        return {*study._results().read(LOOKS, "s")["look"]}, {*study.table("looks").toPandas()["look"]}

    assert reported_and_kept(["c0", "c2"], 0) == ({1}, {1})
    assert reported_and_kept(["c2", "c0"], 300) == ({1, 2}, {1, 2})
    assert reported_and_kept(["c3"], 0) == ({3}, {1, 2, 3})
