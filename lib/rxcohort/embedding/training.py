"""The training loop that one worker and many share: search, early stopping, and a last stretch on everyone."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rxcohort.embedding.model import AllSum, Candidate, Model, State, Weights, make_blocks
from rxcohort.embedding.shard import Shard, Trained
from rxcohort.embedding.vectors import matrix, vector_rows
from rxcohort.settings.embedding import EmbeddingSettings
from rxcohort.stats.tensors import tf
from rxcohort.tables.embedding import ANCHOR_LAYER, INDICATION, INPUT_LAYER, NEW_DRUG, OUTPUT_LAYER

EPOCHS_A_CHECK = 5
#: Training stops when a check gains less than this share of what training has gained so far.
LEAST_GAIN = 0.003
CLOSING_EPOCHS = 15
#: Without anchors, a vocabulary of over four times so many codes first trains on its commonest alone.
WARM_UP_CODES, WARM_UP_EPOCHS = 2_000, 30


class Fit(NamedTuple):
    state: State
    held_out_loss: float


def train(
    shard: Shard, settings: EmbeddingSettings, seed: int, start: np.ndarray | Trained, all_sum: AllSum = np.asarray
) -> Trained:
    """Learn the vectors (role, code_id, vector) of the shard's codes and of all new drugs.

    Every rank calls this with its own shard. They take the same decisions, from losses summed over all.
    `start` is the anchors of the vocabulary, or an earlier result. An earlier result's chosen model trains on
    with no search, so that the vectors keep their axes.
    """
    if isinstance(start, Trained):
        chosen_fit = start.fits[start.fits["chosen"]].to_dict("records")[0]
        anchors = matrix(start.weights[start.weights["layer"] == ANCHOR_LAYER].sort_values("code_id"))
        model = Model(shard, anchors, Candidate(*(chosen_fit[name] for name in Candidate._fields)), seed, all_sum)
        return _close(model, fit(model, 0, settings.max_epochs, start.weights).state, start.fits)
    choices = [settings.size or [start.shape[1]], *(getattr(settings, name) for name in Candidate._fields[1:])]
    models = [Model(shard, start, Candidate(*values), seed, all_sum) for values in itertools.product(*choices)]
    records, states = [], []
    for number, model in enumerate(models):
        fits = [fit(model, fold, settings.max_epochs) for fold in range(settings.folds if settings.searches else 1)]
        states.append(fits[0].state)
        records += [(number, fold, *model.candidate, state.steps, loss) for fold, (state, loss) in enumerate(fits)]
    table = pd.DataFrame(records, columns=["candidate", "fold", *Candidate._fields, "epochs", "held_out_loss"])
    chosen = int(table.groupby("candidate")["held_out_loss"].mean().fillna(np.inf).idxmin())
    return _close(models[chosen], states[chosen], table.assign(chosen=table["candidate"] == chosen))


def fit(model: Model, held_out: int, max_epochs: int, start: pd.DataFrame | None = None) -> Fit:
    """Train on all folds but one, until the loss on that one stops falling."""
    others = [fold for fold in range(model.shard.layout.folds) if fold != held_out]
    training, testing = make_blocks(model.shard, others), make_blocks(model.shard, [held_out])
    state = model.initial_state(training)
    if start is not None:
        state = state._replace(weights=_with_rows(model, state.weights, start))
    first_loss, best = model.loss(state.weights, testing), None
    if start is None:
        state = warmed_up(model, state, others)
    while state.steps < max_epochs:
        for _ in range(min(EPOCHS_A_CHECK, max_epochs - state.steps)):
            state = model.step(state, training)
        loss = model.loss(state.weights, testing)
        gain = best.held_out_loss - loss if best else np.inf
        if gain > 0:
            best = Fit(state, loss)
        if not gain > LEAST_GAIN * abs(first_loss - loss):
            break
    assert best
    return best


def warmed_up(model: Model, state: State, folds: Sequence[int]) -> State:
    """Train on the commonest codes first. They hold most pairs, at a small share of the cost of an epoch."""
    shard = model.shard
    if len(shard.layout.codes) <= 4 * WARM_UP_CODES or model.candidate.companion_weight:
        return state
    is_common = np.isin(shard.rows, np.argsort(-shard.layout.people, kind="stable")[:WARM_UP_CODES])
    common = shard._replace(rows=shard.rows[is_common], counts=list(itertools.compress(shard.counts, is_common)))
    small = Model(common, model.anchors, model.candidate, model.seed, model.all_sum)
    blocks = make_blocks(common, folds)
    warm = small.initial_state(blocks)
    for _ in range(WARM_UP_EPOCHS):
        warm = small.step(warm, blocks)
    inputs = np.zeros(state.weights.inputs.shape, np.float32)
    inputs[is_common] = warm.weights.inputs
    return state._replace(weights=Weights(tf.constant(inputs), warm.weights.outputs))


def _close(model: Model, state: State, fits: pd.DataFrame) -> Trained:
    """Take in the held-out people too, slowing to a halt so that dropout's noise settles."""
    layout = model.shard.layout
    blocks = make_blocks(model.shard, list(range(layout.folds)))
    for pace in np.linspace(1, 0, CLOSING_EPOCHS, endpoint=False).tolist():
        state = model.step(state, blocks, pace)
    inputs, outputs = (weights.numpy() for weights in state.weights)
    # What has no counts has learned nothing, and has its anchor or no vector.
    is_counted = np.isin(range(len(layout.codes)), model.shard.rows)
    is_anchored = (model.all_sum(is_counted.astype(float)) == 0) & (model.candidate.companion_weight > 0)
    is_started = model.label_totals(blocks) > 0
    vectors = [
        vector_rows(INDICATION, layout.codes[model.shard.rows], inputs),
        vector_rows(INDICATION, layout.codes[is_anchored], model.anchors[is_anchored]),
        vector_rows(NEW_DRUG, layout.labels[is_started], outputs[is_started, :-1]),
    ]
    keys = *_keys(model), pd.DataFrame({"layer": ANCHOR_LAYER, "code_id": layout.codes})
    weights = [
        each.assign(vector=list(layer)) for each, layer in zip(keys, (inputs, outputs, model.anchors), strict=True)
    ]
    return Trained(pd.concat(vectors).sort_values(["role", "code_id"]), fits, pd.concat(weights))


def _keys(model: Model) -> list[pd.DataFrame]:
    """The `layer` and `code_id` of each row of the input weights, and of the output weights."""
    ids = {INPUT_LAYER: model.shard.layout.codes[model.shard.rows], OUTPUT_LAYER: model.shard.layout.labels}
    return [pd.DataFrame({"layer": layer, "code_id": code_ids}) for layer, code_ids in ids.items()]


def _with_rows(model: Model, weights: Weights, rows: pd.DataFrame) -> Weights:
    """`weights`, with the `rows` of a `weights` table in their places."""
    layers = [layer.numpy().copy() for layer in weights]
    for layer, keys in zip(layers, _keys(model), strict=True):
        found = keys.reset_index().merge(rows, on=["layer", "code_id"])
        layer[found["index"]] = np.reshape(found["vector"].tolist(), (-1, layer.shape[1]))
    return Weights(*map(tf.constant, layers))
