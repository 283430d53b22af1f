"""Sparse autoencoders with one hidden layer, in TensorFlow. Any number of them train at once, as one batched model.

Arrays of people are [model, person, feature], centred. A first axis of length 1 is shared by all the models.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rxcohort.stats.adam import Adam
from rxcohort.stats.tensors import tf

STEPS, BATCH = 400, 128
LEARNING_RATE, ADAM = 0.03, Adam(momentum=0.9, variance_decay=0.99, epsilon=1e-7)
SPARSITY_WEIGHT, L2 = 0.05, 1e-3


class Shape(NamedTuple):
    nodes: int
    sparsity: float


class Weights(NamedTuple):
    """Smaller models are padded to the largest, with nodes whose weights stay zero."""

    encoder: tf.Tensor
    """[model, feature, node]"""
    encoder_bias: tf.Tensor
    decoder: tf.Tensor
    """[model, node, feature]"""
    decoder_bias: tf.Tensor


class Task(NamedTuple):
    """What the models see of some people, what they should say, and how much each of those values counts."""

    inputs: np.ndarray
    targets: np.ndarray
    counted: np.ndarray


def reconstruction_task(points: np.ndarray, masking: float, random: np.random.Generator) -> Task:
    """With `masking`, that share of the values is hidden and only those count, so that copying gains nothing."""
    targets = points.astype(np.float32)
    if not masking:
        return Task(targets, targets, np.ones_like(targets))
    hidden = random.random(targets.shape, np.float32) < masking
    return Task(targets * ~hidden, targets, hidden / np.float32(masking))


def train(
    shapes: Sequence[Shape], people: Sequence[np.ndarray], masking: float, random: np.random.Generator
) -> Weights:
    """Fit a model of each shape by Adam. `people` has one [person, feature] for each model, or one for them all."""
    nodes, sparsities = np.array(shapes, np.float32).T[:, :, None, None]
    in_use = (np.arange(int(nodes.max())) < nodes).astype(np.float32)
    features = people[0].shape[1]
    encoder = (random.normal(0, features**-0.5, (len(shapes), features, in_use.shape[2])) * in_use).astype(np.float32)
    start = (
        encoder,
        np.log(sparsities / (1 - sparsities)) * in_use,
        encoder.transpose(0, 2, 1),
        0 * encoder[:, None, :, 0],
    )
    weights = Weights(*map(tf.constant, start))
    means = squares = Weights(*map(tf.zeros_like, weights))
    targets = tf.constant(sparsities), tf.constant(in_use)
    for step in range(1, STEPS + 1):
        batch = np.stack([rows[random.integers(len(rows), size=BATCH)] for rows in people])
        rate = LEARNING_RATE * (1 - (step - 1) / STEPS) * ADAM.correction(step)
        task = Task(*map(tf.constant, reconstruction_task(batch, masking, random)))
        weights, means, squares = _step((weights, means, squares), task, targets, tf.constant(rate, tf.float32))
    return weights


def losses(weights: Weights, task: Task) -> np.ndarray:
    """[model, person]: the mean squared error of the reconstruction."""
    return _losses(weights, task).numpy() / task.targets.shape[2]


def _reconstruct(weights: Weights, task: Task) -> tuple[tf.Tensor, tf.Tensor]:
    """The hidden nodes' activations, and each person's sum of squared errors."""
    activations = tf.sigmoid(task.inputs @ weights.encoder + weights.encoder_bias)
    errors = (activations - 0.5) @ weights.decoder + weights.decoder_bias - task.targets
    return activations, tf.reduce_sum(task.counted * tf.square(errors), axis=2)


@tf.function(jit_compile=True, autograph=False)
def _losses(weights: Weights, task: Task) -> tf.Tensor:
    return _reconstruct(weights, task)[1]


@tf.function(jit_compile=True, autograph=False)
def _step(
    state: tuple[Weights, Weights, Weights], task: Task, targets: tuple[tf.Tensor, tf.Tensor], rate: tf.Tensor
) -> tuple[Weights, Weights, Weights]:
    weights, (sparsity, in_use) = state[0], targets
    with tf.GradientTape() as tape:
        tape.watch(weights)
        used = weights._replace(
            encoder=weights.encoder * in_use, decoder=weights.decoder * tf.transpose(in_use, (0, 2, 1))
        )
        activations, errors = _reconstruct(used, task)
        active = tf.clip_by_value(tf.reduce_mean(activations, axis=1, keepdims=True), 1e-6, 1 - 1e-6)
        # The Kullback-Leibler divergence from the wanted share of activity, less a constant.
        divergence = -sparsity * tf.math.log(active) - (1 - sparsity) * tf.math.log(1 - active)
        penalty = SPARSITY_WEIGHT * tf.reduce_sum(divergence * in_use)
        penalty += L2 * (tf.nn.l2_loss(used.encoder) + tf.nn.l2_loss(used.decoder))
        loss = tf.reduce_sum(errors) / BATCH + penalty
    updated = [ADAM.update(*parts, rate) for parts in zip(*state, tape.gradient(loss, weights), strict=True)]
    weights, means, squares = map(Weights, *updated)
    return weights, means, squares
