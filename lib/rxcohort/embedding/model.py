"""The network, in TensorFlow: embedding, dropout, and a full softmax over new drugs.

Its input is a single code, so its likelihood depends on the counts alone, and an epoch is one step on all of them.
Each rank keeps the input vectors of its own rows; the output layer is shared, and its gradients added up.
The weights start from the codes' anchors, which are their vectors from companions, and the penalty draws them back.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from rxcohort.embedding.shard import Shard
from rxcohort.stats.adam import Adam
from rxcohort.stats.tensors import tf

#: Adds an array over all ranks.
AllSum = Callable[[np.ndarray], np.ndarray]

CELLS_AT_ONCE = 3_000_000
ADAM = Adam(momentum=0.7, variance_decay=0.9, epsilon=1e-3)
INITIAL_SCALE = 0.1
#: The length of a drug's anchor in the output layer, where that of a code in the input layer is 1.
OUTPUT_ANCHOR = 3


class Candidate(NamedTuple):
    size: int
    l2: float
    dropout: float
    learning_rate: float
    companion_weight: float


class Block(NamedTuple):
    """The counts of a run of rows, as rows x drugs, and their totals, as rows x 1."""

    rows: slice
    counts: tf.Tensor
    totals: tf.Tensor


class Weights(NamedTuple):
    """`inputs` is rows x size. `outputs` is drugs x (size + 1), with the bias last."""

    inputs: tf.Tensor
    outputs: tf.Tensor


class State(NamedTuple):
    """The weights, and Adam's running means of their gradients and squared gradients."""

    weights: Weights
    means: Weights
    squares: Weights
    steps: int


def make_blocks(shard: Shard, folds: Sequence[int]) -> list[Block]:
    """The counts of some folds together."""
    blocks, at_once = [], CELLS_AT_ONCE // len(shard.layout.labels) + 1
    for first in range(0, len(shard.rows), at_once):
        rows = slice(first, first + at_once)
        counts = reduce(iadd, (np.stack([row[fold] for row in shard.counts[rows]]) for fold in folds))
        blocks.append(Block(rows, tf.constant(counts), tf.constant(counts.sum(axis=1, keepdims=True))))
    return blocks


class Model:
    """One candidate on one rank. Its results are the same, up to rounding, for any number of ranks.

    `anchors` has a row for each code of the vocabulary, and at least the candidate's size.
    """

    def __init__(self, shard: Shard, anchors: np.ndarray, candidate: Candidate, seed: int, all_sum: AllSum) -> None:
        self.shard, self.candidate, self.seed, self.all_sum = shard, candidate, seed, all_sum
        anchors = anchors[:, : candidate.size]
        lengths = np.linalg.norm(anchors, axis=1, keepdims=True)
        self.anchors = anchors / np.where(lengths > 10 * np.finfo(lengths.dtype).eps, lengths, 1)
        weight = min(candidate.companion_weight, 1)
        #: The pace at which the input vectors learn.
        self.freedom = 1 - weight
        of_drugs = OUTPUT_ANCHOR * self.anchors[np.searchsorted(shard.layout.codes, shard.layout.labels)]
        self._centre = Weights(weight * self.anchors[shard.rows], weight * np.pad(of_drugs, [(0, 0), (0, 1)]))

    def label_totals(self, blocks: Sequence[Block]) -> np.ndarray:
        totals = np.zeros(len(self.shard.layout.labels))
        for block in blocks:
            totals += block.counts.numpy().sum(axis=0)
        return self.all_sum(totals)

    def initial_state(self, blocks: Sequence[Block]) -> State:
        layout, rng, scale = self.shard.layout, np.random.default_rng(self.seed), self.freedom * INITIAL_SCALE
        inputs = scale * rng.standard_normal((len(layout.codes), self.candidate.size))[self.shard.rows]
        outputs = scale * rng.standard_normal((len(layout.labels), self.candidate.size))
        outputs = np.column_stack([outputs, np.log(self.label_totals(blocks) + 0.1)])
        centre = self._centre
        weights = Weights(
            *(tf.constant(each, tf.float32) for each in (centre.inputs + inputs, centre.outputs + outputs))
        )
        zeros = tf.nest.map_structure(tf.zeros_like, weights)
        return State(weights, zeros, zeros, 0)

    def gradients(self, weights: Weights, blocks: Sequence[Block], epoch: int) -> Weights:
        """The gradients of all ranks' negative log-likelihood, under this epoch's dropout, plus the L2 penalty.

        Input vectors that do not learn have None, which spares a third of the work.
        """
        size, l2, dropout = self.candidate[:3]
        draws = np.random.default_rng([self.seed, epoch]).random((len(self.shard.layout.codes), size), np.float32)
        kept = tf.constant(np.divide((draws >= dropout)[self.shard.rows], 1 - dropout, dtype=np.float32))
        of_inputs, of_outputs = [tf.zeros((0, size + 1))], tf.zeros_like(weights.outputs)
        for block in blocks:
            rows = weights.inputs[block.rows], kept[block.rows], block.counts, block.totals
            of_rows, of_layer = _block_gradients(*rows, weights.outputs, self.freedom > 0)
            of_inputs.append(of_rows)
            of_outputs += of_layer
        penalised = np.append(np.full(size, l2), 0).astype(np.float32)
        of_outputs = self.all_sum(of_outputs.numpy()) + penalised * (weights.outputs - self._centre.outputs)
        if not self.freedom:
            return Weights(None, of_outputs)
        strays = weights.inputs - self._centre.inputs
        return Weights(tf.concat(of_inputs, axis=0)[:, :size] * kept + l2 * strays, of_outputs)

    def step(self, state: State, blocks: Sequence[Block], pace: float = 1) -> State:
        """One epoch, at `pace` times the learning rate."""
        steps = state.steps + 1
        gradients = self.gradients(state.weights, blocks, steps)
        rate = pace * self.candidate.learning_rate * ADAM.correction(steps)
        rates = tf.constant(self.freedom * rate, tf.float32), tf.constant(rate)
        updated = [
            layer if gradient is None else _adam(*layer, gradient, rate)
            for *layer, gradient, rate in zip(*state[:3], gradients, rates, strict=True)
        ]
        weights, means, squares = map(Weights, *updated)
        return State(weights, means, squares, steps)

    def loss(self, weights: Weights, blocks: Sequence[Block]) -> float:
        """The mean negative log-probability of the new drugs of all ranks' pairs; NaN if there are none."""
        inputs, sums = _with_ones(weights.inputs), np.zeros(2)
        for block in blocks:
            sums += _block_loss(inputs[block.rows], weights.outputs, block.counts).numpy()
        loss, pairs = self.all_sum(sums)
        return float(loss / pairs) if pairs else np.nan


def _with_ones(inputs: tf.Tensor) -> tf.Tensor:
    return tf.pad(inputs, [[0, 0], [0, 1]], constant_values=1)


@tf.function(reduce_retracing=True, autograph=False)
def _block_gradients(
    vectors: tf.Tensor, kept: tf.Tensor, counts: tf.Tensor, totals: tf.Tensor, layer: tf.Tensor, inputs_learn: bool
) -> tuple[tf.Tensor | None, tf.Tensor]:
    inputs = _with_ones(vectors * kept)
    excess = tf.nn.softmax(tf.matmul(inputs, layer, transpose_b=True)) * totals - counts
    return tf.matmul(excess, layer) if inputs_learn else None, tf.matmul(excess, inputs, transpose_a=True)


@tf.function(reduce_retracing=True, autograph=False)
def _block_loss(inputs: tf.Tensor, layer: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    log_chances = tf.nn.log_softmax(tf.matmul(inputs, layer, transpose_b=True))
    by_row = tf.stack([-tf.reduce_sum(counts * log_chances, axis=1), tf.reduce_sum(counts, axis=1)])
    return tf.reduce_sum(tf.cast(by_row, tf.float64), axis=1)


_adam = tf.function(lambda *parts: ADAM.update(*parts), reduce_retracing=True, autograph=False)
