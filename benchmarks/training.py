"""Times training.

python -m benchmarks.training keras       # to a given held-out loss, against the paper's per-pair model
python -m benchmarks.training word2vec    # timelines to embeddings, against gensim and Spark ML
python -m benchmarks.training memory      # one worker's peak, with every cell of 30,282 x 3,014 filled
"""

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import special

import rxcohort
from benchmarks.results import store_times
from benchmarks.word2vec_peers import gensim_vectors, spark_ml_vectors
from rxcohort.claims.timelines import list_array
from rxcohort.embedding.shard import Layout, Shard
from rxcohort.embedding.skipgrams import ONE
from rxcohort.embedding.spectrum import MOST_RANK
from rxcohort.session import spark_session
from rxcohort.settings.embedding import EmbeddingSettings
from rxcohort.simulator import Scenario, simulate

CODES, SIZE, CONDITIONS = 30_282, 50, 400
KERAS_BATCH, KERAS_RATE = 4096, 0.01


def planted(labels: int, seed: int) -> np.ndarray:
    """The chance of each (code, label) pair: both have Zipf frequencies, and vectors that cluster by condition."""
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((CONDITIONS, SIZE), np.float32)
    inputs, outputs = (
        centres[rng.integers(CONDITIONS, size=n)] + 0.5 * rng.standard_normal((n, SIZE), np.float32)
        for n in (CODES, labels)
    )
    frequencies, popularity = (rng.permutation(1 / np.arange(10, n + 10, dtype=np.float32)) for n in (CODES, labels))
    chances = special.softmax(0.12 * inputs @ outputs.T + np.log(popularity), axis=1)
    return chances * (frequencies / frequencies.sum())[:, None]


def keras_curve(counts: np.ndarray, seconds: float, rate: float = KERAS_RATE) -> Iterator[tuple[float, float]]:
    """Training time and held-out loss of the per-pair model, after every half a million pairs."""
    import keras

    held_out, training = counts
    drugs = training.shape[1]
    cells = np.arange(training.size, dtype=np.int32).repeat(training.astype(np.int32).ravel())
    np.random.default_rng(0).shuffle(cells)
    keras.utils.set_random_seed(0)
    # It starts from the drugs' frequencies, as ours does.
    frequencies = keras.initializers.Constant(np.log(training.sum(axis=0) + 0.1))
    layers = (
        keras.layers.Embedding(CODES, SIZE),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(drugs, bias_initializer=frequencies),
    )
    model = keras.Sequential([keras.Input((), dtype="int32"), *layers])
    model.compile(
        keras.optimizers.Adam(rate),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        steps_per_execution=32,
    )
    spent, pairs = 0.0, 128 * KERAS_BATCH
    for first in range(0, 10 * len(cells), pairs):
        some = cells.take(np.arange(first, first + pairs), mode="wrap")
        began = time.perf_counter()
        model.fit(some // drugs, some % drugs, batch_size=KERAS_BATCH, shuffle=False, verbose=0)
        spent += time.perf_counter() - began
        inputs, outputs, bias = model.get_weights()
        yield (
            spent,
            -(held_out * special.log_softmax(inputs @ outputs + bias, axis=1)).sum(dtype=float)
            / held_out.sum(dtype=float),
        )
        if spent > seconds:
            return


def count_curve(shard: Shard, epochs: int) -> Iterator[tuple[float, float]]:
    """The seconds and the held-out loss after each epoch of training the paper's model on counts."""
    from rxcohort.embedding.model import Candidate, Model, make_blocks
    from rxcohort.embedding.training import warmed_up

    defaults = EmbeddingSettings(companion_weight=0, size=SIZE)
    candidate = Candidate(*(getattr(defaults, name)[0] for name in Candidate._fields))
    model = Model(shard, np.zeros((CODES, SIZE), np.float32), candidate, 0, np.asarray)
    held_out = make_blocks(shard, [0])
    spent, began = 0.0, time.perf_counter()
    training = make_blocks(shard, [1])
    state = warmed_up(model, model.initial_state(training), [1])
    for _ in range(epochs):
        state = model.step(state, training)
        spent += time.perf_counter() - began
        yield spent, model.loss(state.weights, held_out)
        began = time.perf_counter()


def paper_sized(seed: int, drugs: int = 1_270, pairs: int = 100_000_000) -> tuple[np.ndarray, Shard, float]:
    """Counts as folds x codes x drugs, the same as a shard, and the true model's loss."""
    chances, rng = planted(drugs, seed), np.random.default_rng(seed)
    counts = np.stack([rng.poisson(pairs * share * chances).astype(np.float32) for share in (0.2, 0.8)])
    layout = Layout(2, np.arange(CODES), np.arange(drugs), people=counts[1].sum(axis=1))
    shard = Shard(layout, layout.codes, list(counts.swapaxes(0, 1)))
    return counts, shard, special.entr(chances).sum(dtype=float) - special.entr(chances.sum(axis=1)).sum(dtype=float)


def against_keras(seconds: float) -> None:
    counts, shard, true_loss = paper_sized(seed=1000)
    ours, theirs = (
        pd.DataFrame(curve, columns=["seconds", "loss"])
        for curve in (count_curve(shard, 60), keras_curve(counts, seconds))
    )
    print(f"The true model's loss is {true_loss:.4f}")
    print(f"On counts, {ours['loss'].min():.4f} after {ours['seconds'].max():.1f} s")
    for budget in seconds / np.array([8, 4, 2, 1]):
        loss = theirs["loss"][theirs["seconds"] <= budget].min()
        fast, slow = (curve["seconds"][curve["loss"] <= loss].min() for curve in (ours, theirs))
        print(f"loss {loss:.4f}: on counts {fast:.2f} s, per pair {slow:.1f} s, {slow / fast:.0f} times as long")
        store_times("training", f"training to Keras's best loss within {budget:g} s", fast, {"Keras, per pair": slow})


def against_word2vec(people: int) -> None:
    with spark_session({}) as spark, tempfile.TemporaryDirectory() as folder:
        project = rxcohort.open(simulate(spark, people, 1000, Path(folder, "world"), Scenario()), spark).run("ingest")
        began = time.perf_counter()
        project.run("train")
        print(
            f"rxcohort: {(ours := time.perf_counter() - began):.1f} s",
            project.table("runs").select("stage", "seconds").collect(),
            flush=True,
        )
        timelines, vocabulary = project.table("timelines"), project.table("vocabulary").toPandas()["code_id"].to_numpy()
        histories = timelines.select("codes").toArrow()["codes"].combine_chunks()
        print(f"{len(histories.flatten()):,} events, {len(vocabulary):,} codes")
        peers = {
            "Spark ML": lambda: spark_ml_vectors(timelines, vocabulary),
            "gensim": lambda: gensim_vectors(histories, vocabulary, workers=os.cpu_count()),
        }
        for name, run in peers.items():
            began = time.perf_counter()
            run()
            seconds = time.perf_counter() - began
            print(f"{name}: {seconds:.1f} s, {seconds / ours:.1f} times as long", flush=True)
            store_times("training", f"embeddings from the timelines of {people:,} people", ours, {name: seconds})


def memory(drugs: int = 3_014) -> None:
    """What a training task does, on the rows that Spark would hand it."""
    from rxcohort.embedding.training import train

    layout = Layout(2, np.arange(CODES), np.arange(drugs), people=np.ones(CODES))
    rng = np.random.default_rng(0)

    def batches() -> Iterator[pa.RecordBatch]:
        for fold in range(layout.folds):
            for codes in np.split(layout.codes, range(10_000, CODES, 10_000)):
                offsets = drugs * np.arange(len(codes) + 1)
                labels = list_array(offsets, np.tile(layout.labels.astype(np.int32), len(codes)))
                counts = list_array(offsets, rng.integers(1, 100 * ONE, offsets[-1]))
                folds = np.full(len(codes), fold)
                yield pa.RecordBatch.from_pydict({"fold": folds, "code_id": codes, "labels": labels, "counts": counts})

    anchors = rng.standard_normal((CODES, MOST_RANK), np.float32)
    train(Shard.load(batches(), layout), EmbeddingSettings(max_epochs=5), 0, anchors)
    print(f"peak resident memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["keras", "word2vec", "memory"])
    parser.add_argument("--seconds", type=float, default=240, help="how long Keras trains")
    parser.add_argument("--people", type=int, default=200_000)
    arguments = parser.parse_args()
    if arguments.what == "keras":
        against_keras(arguments.seconds)
    elif arguments.what == "word2vec":
        against_word2vec(arguments.people)
    else:
        memory()


if __name__ == "__main__":
    main()
