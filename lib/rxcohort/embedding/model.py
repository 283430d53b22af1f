"""The network, in TensorFlow: embedding, dropout, and a full softmax for each task.

Its input is a single code, so its likelihood depends on the counts alone, and an epoch is one step on all of them.
Each rank keeps the input vectors of its own rows; the output layers are shared, and their gradients added up.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rxcohort.embedding.shard import Shard

#: Adds an array over all ranks.
AllSum = Callable[[np.ndarray], np.ndarray]

CELLS_AT_ONCE = 3_000_000
MOMENTUM, VARIANCE_DECAY = 0.7, 0.9
INITIAL_SCALE = 0.1
#: A code's companions never weigh more than this many pairs, so common codes and large sites get the paper's model.
MOST_COMPANION_PAIRS = 1_000


class Candidate(NamedTuple):
    size: int
    l2: float
    dropout: float
    learning_rate: float
    companion_weight: float


class Block(NamedTuple):
    """The counts of a run of rows, with one entry for each task: rows x labels, and their totals, rows x 1."""

    rows: slice
    counts: list[tf.Tensor]
    totals: list[tf.Tensor]


class Weights(NamedTuple):
    """`inputs` is rows x size. `outputs` is the labels of all tasks x (size + 1), with the bias last."""

    inputs: tf.Tensor
    outputs: tf.Tensor


class State(NamedTuple):
    """The weights, and Adam's running means of their gradients and squared gradients."""

    weights: Weights
    means: Weights
    squares: Weights
    steps: int


def make_blocks(shard: Shard, folds: Sequence[int], companion_weight: float) -> list[Block]:
    """The counts of some folds together."""
    blocks, at_once = [], CELLS_AT_ONCE // sum(map(len, shard.layout.labels)) + 1
    for first in range(0, len(shard.rows), at_once):
        rows = slice(first, first + at_once)
        together = np.stack(shard.counts[rows], axis=1)[folds].sum(axis=0)
        counts = np.hsplit(together, [len(shard.layout.labels[0])])[: 2 if companion_weight else 1]
        if companion_weight:
            counts[1] *= companion_weight / (1 + counts[1].sum(axis=1, keepdims=True) / MOST_COMPANION_PAIRS)
        totals = [tf.constant(task.sum(axis=1, keepdims=True)) for task in counts]
        blocks.append(Block(rows, [tf.constant(task) for task in counts], totals))
    return blocks


class Model:
    """One candidate on one rank. Its results are the same, up to rounding, for any number of ranks."""

    def __init__(self, shard: Shard, candidate: Candidate, seed: int, all_sum: AllSum) -> None:
        self.shard, self.candidate, self.seed, self.all_sum = shard, candidate, seed, all_sum
        self.labels = [len(labels) for labels in shard.layout.labels[: 2 if candidate.companion_weight else 1]]

    def label_totals(self, blocks: Sequence[Block]) -> np.ndarray:
        totals = np.zeros(sum(self.labels))
        for block in blocks:
            totals += np.concatenate([tf.reduce_sum(counts, axis=0) for counts in block.counts])
        return self.all_sum(totals)

    def initial_state(self, blocks: Sequence[Block]) -> State:
        size, rng = self.candidate.size, np.random.default_rng(self.seed)
        inputs = INITIAL_SCALE * rng.standard_normal((len(self.shard.layout.codes), size))[self.shard.rows]
        outputs = INITIAL_SCALE * rng.standard_normal((sum(self.labels), size))
        outputs = np.column_stack([outputs, np.log(self.label_totals(blocks) + 0.1)])
        weights = Weights(tf.constant(inputs, tf.float32), tf.constant(outputs, tf.float32))
        zeros = tf.nest.map_structure(tf.zeros_like, weights)
        return State(weights, zeros, zeros, 0)

    def gradients(self, weights: Weights, blocks: Sequence[Block], epoch: int) -> Weights:
        """Of the negative log-likelihood of all ranks' counts, under this epoch's dropout, plus the L2 penalty."""
        size, l2, dropout = self.candidate[:3]
        draws = np.random.default_rng([self.seed, epoch]).random((len(self.shard.layout.codes), size), np.float32)
        kept = (draws[self.shard.rows] >= dropout) / np.float32(1 - dropout)
        inputs, layers = _with_ones(weights.inputs * kept), tf.split(weights.outputs, self.labels)
        of_inputs, of_outputs = [tf.zeros((0, size + 1))], tf.zeros_like(weights.outputs)
        for block in blocks:
            of_rows, of_layers = _block_gradients(inputs[block.rows], layers, block.counts, block.totals)
            of_inputs.append(of_rows)
            of_outputs += of_layers
        penalised = np.append(np.full(size, l2), 0).astype(np.float32)
        return Weights(
            tf.concat(of_inputs, axis=0)[:, :size] * kept + l2 * weights.inputs,
            self.all_sum(of_outputs.numpy()) + penalised * weights.outputs,
        )

    def step(self, state: State, blocks: Sequence[Block], pace: float = 1) -> State:
        """One epoch, at `pace` times the learning rate."""
        steps = state.steps + 1
        gradients = self.gradients(state.weights, blocks, steps)
        rate = pace * self.candidate.learning_rate * (1 - VARIANCE_DECAY**steps) ** 0.5 / (1 - MOMENTUM**steps)
        updated = [_adam(*parts, tf.constant(rate)) for parts in zip(*state[:3], gradients, strict=True)]
        weights, means, squares = map(Weights, *updated)
        return State(weights, means, squares, steps)

    def loss(self, weights: Weights, blocks: Sequence[Block]) -> float:
        """The mean negative log-probability of the new drugs of all ranks' pairs; NaN if there are none."""
        inputs, layer = _with_ones(weights.inputs), weights.outputs[: self.labels[0]]
        sums = np.zeros(2)
        for block in blocks:
            sums += _block_loss(inputs[block.rows], layer, block.counts[0]).numpy()
        loss, pairs = self.all_sum(sums)
        return float(loss / pairs) if pairs else np.nan


def _with_ones(inputs: tf.Tensor) -> tf.Tensor:
    return tf.pad(inputs, [[0, 0], [0, 1]], constant_values=1)


@tf.function(reduce_retracing=True, autograph=False)
def _block_gradients(
    inputs: tf.Tensor, layers: list[tf.Tensor], counts: list[tf.Tensor], totals: list[tf.Tensor]
) -> tuple[tf.Tensor, tf.Tensor]:
    excess = [
        tf.nn.softmax(tf.matmul(inputs, layer, transpose_b=True)) * total - observed
        for layer, observed, total in zip(layers, counts, totals, strict=True)
    ]
    of_inputs = tf.add_n([tf.matmul(task, layer) for task, layer in zip(excess, layers, strict=True)])
    return of_inputs, tf.concat([tf.matmul(task, inputs, transpose_a=True) for task in excess], axis=0)


@tf.function(reduce_retracing=True, autograph=False)
def _block_loss(inputs: tf.Tensor, layer: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    log_chances = tf.nn.log_softmax(tf.matmul(inputs, layer, transpose_b=True))
    by_row = tf.stack([-tf.reduce_sum(counts * log_chances, axis=1), tf.reduce_sum(counts, axis=1)])
    return tf.reduce_sum(tf.cast(by_row, tf.float64), axis=1)


@tf.function(reduce_retracing=True, autograph=False)
def _adam(
    weights: tf.Tensor, mean: tf.Tensor, square: tf.Tensor, gradient: tf.Tensor, rate: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    mean = MOMENTUM * mean + (1 - MOMENTUM) * gradient
    square = VARIANCE_DECAY * square + (1 - VARIANCE_DECAY) * gradient**2
    return weights - rate * mean / (tf.sqrt(square) + 1e-3), mean, square
