import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import special

from rxcohort.embedding.model import OUTPUT_ANCHOR, Candidate, Model, make_blocks
from rxcohort.embedding.shard import Layout, Shard
from rxcohort.embedding.training import fit, train
from rxcohort.embedding.vectors import matrix, unit
from rxcohort.errors import UserError
from rxcohort.settings.embedding import EmbeddingSettings

CODES, DRUGS = 60, 12
#: Noisy signs of each code's group.
ANCHORS = (np.eye(3, 20)[np.arange(CODES) % 3] + np.random.default_rng(0).normal(0, 0.05, (CODES, 20))).astype("f4")


def planted(folds=2, pairs=200, codes=CODES):
    """Counts from a model in which code `i` leads to the drugs of group `i % 3`."""
    chances = special.softmax(3.0 * (np.arange(codes)[:, None] % 3 == np.arange(DRUGS) % 3), axis=1)
    counts = np.random.default_rng(0).poisson(pairs * chances[:, None], (codes, folds, DRUGS)).astype(np.float32)
    layout = Layout(folds, np.arange(CODES), np.arange(DRUGS), np.arange(CODES) % 7)
    return Shard(layout, np.arange(codes), list(counts)), chances


def train_on_threads(shard, settings, shares):
    """Each share of the rows on a rank of its own."""
    barrier, posted = threading.Barrier(len(shares), timeout=60), {}

    def rank(number):
        def all_sum(array):
            posted[number] = array
            barrier.wait()
            total = sum(posted[other] for other in range(len(shares)))
            barrier.wait()
            return total

        rows = np.array(shares[number], int)
        return train(Shard(shard.layout, rows, [shard.counts[row] for row in rows]), settings, 0, ANCHORS, all_sum)

    with ThreadPoolExecutor(len(shares)) as pool:
        return list(pool.map(rank, range(len(shares))))


def test_gradients_and_loss_are_those_of_the_per_pair_model(monkeypatch):
    monkeypatch.setattr("rxcohort.embedding.model.CELLS_AT_ONCE", 25 * DRUGS)
    shard, _ = planted(pairs=4)
    model = Model(shard, ANCHORS, Candidate(5, 0.7, 0.0, 0.1, 0.4), 0, np.asarray)
    blocks = make_blocks(shard, [1])
    weights = model.initial_state(blocks).weights
    counts, centres = np.stack(shard.counts)[:, 1].astype(int), 0.4 * unit(ANCHORS[:, :5])
    rows, labels = (index.repeat(counts.ravel()) for index in np.indices(counts.shape).reshape(2, -1))
    with tf.GradientTape() as tape:
        tape.watch(weights)
        logits = tf.gather(weights.inputs, rows) @ tf.transpose(weights.outputs[:, :-1]) + weights.outputs[:, -1]
        drugs = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        strays = weights.inputs - centres, weights.outputs[:, :-1] - OUTPUT_ANCHOR * centres[:DRUGS]
        total = tf.reduce_sum(drugs) + 0.7 * sum(map(tf.nn.l2_loss, strays))
    for found, expected in zip(model.gradients(weights, blocks, 1), tape.gradient(total, weights), strict=True):
        np.testing.assert_allclose(found, tf.convert_to_tensor(expected), atol=1e-4)
    assert model.loss(weights, blocks) == pytest.approx(np.mean(drugs), rel=1e-5)


def test_dropout_drops_its_share_afresh_each_epoch():
    shard, _ = planted()
    model = Model(shard, ANCHORS, Candidate(20, 0.0, 0.2, 0.1, 0.0), 0, np.asarray)
    blocks = make_blocks(shard, [1])
    weights = model.initial_state(blocks).weights
    first, second = (model.gradients(weights, blocks, epoch).inputs.numpy() == 0 for epoch in (1, 2))
    assert first.mean() == pytest.approx(0.2, abs=0.03)
    assert (first & second).mean() == pytest.approx(0.04, abs=0.02)


@pytest.fixture(params=["anchored", "the paper's", "the paper's, the commonest first"])
def settings(request, monkeypatch):
    if request.param.endswith("first"):
        monkeypatch.setattr("rxcohort.embedding.training.WARM_UP_CODES", 12)
    return EmbeddingSettings(companion_weight=int(request.param == "anchored"))


@pytest.mark.parametrize("pairs", [200, 2e9])
def test_training_reaches_the_loss_of_the_true_model_at_any_scale(pairs, settings):
    shard, chances = planted(pairs=pairs)
    vectors, fits, _ = train(shard, settings, 0, ANCHORS)
    assert fits["held_out_loss"].item() == pytest.approx(special.entr(chances).sum(axis=1).mean(), rel=0.02)
    assert fits["epochs"].item() < 200
    for _, rows in vectors.groupby("role"):
        similarity, groups = matrix(rows) @ matrix(rows).T, rows["code_id"].to_numpy() % 3
        np.testing.assert_allclose(np.diag(similarity), 1, rtol=1e-5)
        assert similarity[groups[:, None] == groups].min() > similarity[groups[:, None] != groups].max()


def test_the_seed_fixes_the_vectors():
    shard, _ = planted()
    first, again, other = (matrix(train(shard, EmbeddingSettings(), seed, ANCHORS)[0]) for seed in (0, 0, 1))
    assert (first == again).all() and not np.allclose(first, other)


@pytest.mark.parametrize(("weight", "codes"), [(1, CODES), (0, 30)])
def test_by_default_the_indication_vectors_are_the_anchors_even_of_codes_without_counts(weight, codes):
    vectors, *_ = train(planted(codes=30)[0], EmbeddingSettings(companion_weight=weight), 0, ANCHORS)
    found = matrix(vectors[vectors["role"] == "indication"])
    assert len(found) == codes and np.allclose(found, unit(ANCHORS)[:codes], atol=1e-6) == bool(weight)


def test_training_on_keeps_the_anchors():
    shard, settings = planted()[0], EmbeddingSettings(size=8)
    first = train(shard, settings, 0, ANCHORS)
    before, after = (matrix(each.vectors) for each in (first, train(shard, settings, 0, first)))
    np.testing.assert_allclose(after[:CODES], before[:CODES], atol=1e-6)
    assert 0.9 < (before * after).sum(axis=1).min() < 1 - 1e-6


@pytest.mark.parametrize(("codes", "shares"), [(60, [range(7), range(7, 60)]), (2, [[0], [], [1]])])
def test_ranks_with_unequal_or_no_rows_agree_with_one(codes, shares, settings):
    shard, _ = planted(codes=codes)
    alone, alone_fits, _ = train(shard, settings, 0, ANCHORS)
    ranks = train_on_threads(shard, settings, shares)
    drugs = [matrix(vectors[vectors["role"] == "new_drug"]) for vectors, *_ in ranks]
    assert all((each == drugs[0]).all() for each in drugs)
    together = pd.concat([vectors for vectors, *_ in ranks]).drop_duplicates(["role", "code_id"])
    np.testing.assert_allclose(matrix(together.sort_values(["role", "code_id"])), matrix(alone), atol=0.01)
    assert ranks[0][1]["held_out_loss"].item() == pytest.approx(alone_fits["held_out_loss"].item(), rel=1e-4)


def test_a_search_chooses_the_lowest_mean_held_out_loss():
    shard, _ = planted(folds=3)
    vectors, fits, _ = train(
        shard, EmbeddingSettings(folds=3, size=[4, 8], l2=[1e6, 1], companion_weight=0), 0, ANCHORS
    )
    assert len(fits) == 2 * 2 * 3
    chosen = fits[fits["chosen"]]
    assert chosen["l2"].tolist() == [1, 1, 1] and chosen["fold"].tolist() == [0, 1, 2]
    assert chosen["held_out_loss"].mean() == fits.groupby("candidate")["held_out_loss"].mean().min()
    assert matrix(vectors).shape[1] == chosen["size"].iloc[0]


def test_the_held_out_fold_is_not_trained_on():
    shard, _ = planted()
    spoilt = shard._replace(counts=[np.stack([row[0][::-1], row[1]]) for row in shard.counts])
    models = [Model(each, ANCHORS, Candidate(5, 1.0, 0.2, 0.1, 0.5), 0, np.asarray) for each in (shard, spoilt)]
    first, second = (fit(model, 0, max_epochs=3).state.weights.inputs.numpy() for model in models)
    assert (first == second).all()


@pytest.mark.parametrize("empty_fold", [0, 1])
def test_a_fold_without_people_and_a_drug_without_starts(empty_fold):
    shard, _ = planted()
    for row in shard.counts:
        row[empty_fold] = row[:, 5] = 0
    vectors, *_ = train(shard, EmbeddingSettings(), 0, ANCHORS)
    assert np.isfinite(matrix(vectors)).all()
    assert set(range(DRUGS)) - set(vectors["code_id"][vectors["role"] == "new_drug"]) == {5}


def test_a_vocabulary_too_large_for_its_workers_is_refused():
    vocabulary = pd.DataFrame({"code_id": range(30_000), "kind": "drug", "people": 200})
    assert len(Layout.of(vocabulary, EmbeddingSettings(workers=2)).codes) == 30_000
    with pytest.raises(UserError, match=r"30,000 codes x 30,000 drugs.*embedding\.workers"):
        Layout.of(vocabulary, EmbeddingSettings())
