"""The embedding stages on Spark, on one small simulated world."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import rxcohort
from rxcohort.claims.blobs import with_arrays
from rxcohort.embedding.code_sets import sample_code_sets
from rxcohort.embedding.companions import Companions
from rxcohort.embedding.ranks import train_on_spark
from rxcohort.embedding.skipgrams import Skipgrams, count_skipgrams
from rxcohort.embedding.vectors import matrix
from rxcohort.embedding.word2vec import write_word2vec
from rxcohort.errors import UserError
from rxcohort.settings import load_settings
from rxcohort.simulator import Scenario, simulate
from rxcohort.stages.evaluation import _evaluate
from tests.embedding.marks import needs_horovod

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def open_with(spark, tmp_path_factory):
    """Opens the one warehouse with other settings."""
    settings = load_settings(simulate(spark, 3000, 1, tmp_path_factory.mktemp("world") / "data", Scenario(codes=1000)))
    conf = {
        "warehouse": settings.warehouse,
        "source": {"path": settings.source.path},
        "evaluation": {"indications": settings.evaluation.indications},
        "sweep": {"window_weeks": 20, "period_days": 61, "downsampling": 0.5},
    }
    return lambda **embedding: rxcohort.open(conf | {"embedding": {"min_people": 20, **embedding}}, spark)


@pytest.fixture(scope="module")
def published(open_with):
    project = open_with().run().run("sweep")
    names = (
        "codes vocabulary embeddings training disproportionality indications evaluation evaluation_detail sweep events"
        " code_groups"
    )
    return {name: project.table(name).toPandas() for name in names.split()}


def test_the_evaluation_can_be_reproduced_from_the_published_tables(open_with, published):
    vectors = published["embeddings"].query("role == 'indication'").set_index("code")
    truth = pd.read_csv(open_with().settings.evaluation.indications)
    truth = truth[truth["drug"].isin(vectors.index) & truth["diagnosis"].isin(vectors.index)]
    is_true = pd.crosstab(truth["diagnosis"], truth["drug"]) > 0
    rrr = published["disproportionality"].pivot(index="code", columns="drug", values="rrr")
    scores = {
        "embedding": matrix(vectors.loc[is_true.index]) @ matrix(vectors.loc[is_true.columns]).T,
        "rrr": rrr.reindex_like(is_true).fillna(0).to_numpy(),
    }
    table = published["evaluation"].set_index("score")
    for name, score in scores.items():
        expected = [
            area(is_true.to_numpy().ravel(), score.ravel()) for area in (roc_auc_score, average_precision_score)
        ]
        assert table.loc[name, ["roc_auc", "average_precision"]].tolist() == pytest.approx(expected, abs=1e-4)
    assert table["average_precision"].idxmax() == "best"
    by_drug = published["evaluation_detail"].query("score == 'best' and level == 'drug'")
    assert by_drug.set_index("code")["positives"].to_dict() == is_true.sum().to_dict()


def test_bupropion_is_given_for_depression(published):
    leading = published["indications"].query("drug == 'bupropion' and rank <= 3")
    assert "major_depression" in set(leading["code"])


def test_the_sweep_begins_with_the_published_embeddings(published):
    sweep, evaluation = published["sweep"].set_index("window_weeks"), published["evaluation"].set_index("score")
    assert sweep["agreement"][40] == pytest.approx(1) and 0.7 < sweep["agreement"][20] < 0.9999
    assert sweep["roc_auc"][40] == evaluation["roc_auc"]["embedding"]


def anchors(project):
    codes, vocabulary = (project.table(name).orderBy("code_id").toPandas() for name in ("codes", "vocabulary"))
    code_sets = sample_code_sets(project.table("timelines").repartition(5), codes, project.settings.embedding.days)
    return Companions.of(code_sets).anchors(vocabulary)


def test_a_large_population_is_sampled_within_the_bound(open_with, published, monkeypatch):
    monkeypatch.setattr("rxcohort.embedding.code_sets.MOST_ENTRIES", 20_000)
    timelines, codes = open_with().table("timelines"), published["codes"].sort_values("code_id")
    assert 18_000 < sample_code_sets(timelines, codes, range(10**5)).nnz <= 20_000
    assert sample_code_sets(timelines, codes, range(5)).shape == (0, len(codes))


def test_counts_and_vectors_do_not_depend_on_partitions(open_with, published):
    project = open_with()
    settings, vocabulary = project.settings.embedding, published["vocabulary"].sort_values("code_id")
    skipgrams = Skipgrams(published["codes"].sort_values("code_id"), vocabulary, settings)
    counts = with_arrays(count_skipgrams(project.table("timelines").repartition(32), skipgrams, 0))
    assert sorted(counts.collect()) == sorted(project.table("skipgrams").select(counts.columns).collect())
    embeddings, *_ = train_on_spark(
        project.table("skipgrams").repartition(32), vocabulary, settings, 0, anchors(project)
    )
    first, second = (matrix(rows.sort_values(["role", "code_id"])) for rows in (embeddings, published["embeddings"]))
    assert (first == second).all()


def test_where_tasks_are_capped_the_driver_learns_the_same_vectors(open_with, published, monkeypatch):
    project = open_with()
    monkeypatch.setattr("rxcohort.embedding.ranks.tasks_may_be_capped", lambda spark: True)
    monkeypatch.setattr("rxcohort.embedding.ranks.CELLS_A_QUERY", 300_000)
    monkeypatch.delattr("rxcohort.embedding.ranks.map_lists")
    vocabulary = published["vocabulary"].sort_values("code_id")
    embeddings, *_ = train_on_spark(
        project.table("skipgrams"), vocabulary, project.settings.embedding, 0, anchors(project)
    )
    first, second = (matrix(rows.sort_values(["role", "code_id"])) for rows in (embeddings, published["embeddings"]))
    np.testing.assert_allclose(first, second, atol=1e-3)


def test_where_tasks_are_capped_the_driver_evaluates_alike(open_with, published, monkeypatch):
    project = open_with()
    monkeypatch.setattr("rxcohort.stages.evaluation.tasks_may_be_capped", lambda spark: True)
    monkeypatch.delattr("rxcohort.stages.evaluation.map_lists")
    written, names = {}, ("codes", "embeddings", "shrinker")
    tables = {name: project.table(name).toPandas() for name in names}
    tables["codes"] = tables["codes"].sort_values("code_id", ignore_index=True)
    workspace = SimpleNamespace(
        spark=project.table("codes").sparkSession,
        collect=lambda table: tables[table.name],
        read=lambda table: project.table(table.name),
        write=lambda table, rows: written.update({table.name: rows}),
    )
    _evaluate(project.settings.evaluation.indications, workspace)
    first, second = (each["evaluation"].set_index("score")["roc_auc"].to_dict() for each in (written, published))
    assert first == pytest.approx(second)


def test_a_vocabulary_too_large_to_train_is_refused_before_it_is_counted(open_with, published, monkeypatch):
    monkeypatch.setattr("rxcohort.embedding.shard.MOST_CELLS_A_WORKER", 100)
    monkeypatch.delattr("rxcohort.stages.embedding.count_skipgrams")
    with pytest.raises(UserError, match="over the limit of 100 cells"):
        open_with(min_people=21).run("train")


@needs_horovod
def test_two_horovod_ranks_reach_the_loss_of_one(open_with, published):
    project = open_with(workers=2).run("train")
    assert project.table("runs").where("stage = 'train' and status = 'published'").count() == 2
    loss = project.table("training").head().held_out_loss
    assert loss == pytest.approx(published["training"]["held_out_loss"].item(), rel=0.005)
    tables = project.table("embeddings").toPandas(), published["embeddings"]
    first, second = (matrix(rows.sort_values(["role", "code_id"])) for rows in tables)
    assert (first * second).sum(axis=1).min() > 0.99


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"min_people": 3000}, "vocabulary is empty"), ({"last_date": "2008-12-01"}, "no starts to learn from")],
)
def test_nothing_to_learn_from_is_refused_and_harms_nothing(open_with, published, settings, message):
    with pytest.raises(UserError, match=message):
        open_with(**settings).run("train")
    assert open_with().table("vocabulary").count() == len(published["vocabulary"])


def test_the_vocabulary_counts_people_within_the_training_dates(open_with, published):
    project = open_with(first_date="2010-01-01", last_date="2011-06-30").run("skipgrams")
    events = published["events"]
    people = (
        events[pd.to_datetime(events["date"]).between("2010-01-01", "2011-06-30")]
        .groupby("code")["person_id"]
        .nunique()
    )
    assert project.table("vocabulary").toPandas().set_index("code")["people"].to_dict() == people[people > 20].to_dict()


def test_imported_vectors_need_no_skipgrams_and_report_their_coverage(open_with, published, tmp_path):
    sent = published["embeddings"].query("kind != 'procedure'").sort_values(["role", "code_id"])
    write_word2vec(sent, tmp_path / "vectors.txt")
    project = open_with(vectors=tmp_path / "vectors.txt", min_people=3000).run("train")
    got = project.table("embeddings").toPandas().sort_values(["role", "code_id"])
    np.testing.assert_allclose(matrix(got), matrix(sent), atol=1e-6)
    assert set() < set(project.table("code_groups").toPandas()["code_id"]) <= set(sent["code_id"])
    coverage, events = project.table("vector_coverage").toPandas(), published["events"]
    assert coverage["events"].sum() == len(events)
    assert coverage["covered_events"].sum() == events["code"].isin(sent["code"]).sum()
