"""Adam's update (Kingma and Ba, 2015), for models whose weights are plain tensors. Keras's own needs variables."""

from typing import NamedTuple

from rxcohort.stats.tensors import tf


class Adam(NamedTuple):
    momentum: float
    variance_decay: float
    epsilon: float

    def correction(self, steps: int) -> float:
        """What the learning rate is multiplied by at a step, counted from 1."""
        return (1 - self.variance_decay**steps) ** 0.5 / (1 - self.momentum**steps)

    def update(
        self, weights: tf.Tensor, mean: tf.Tensor, square: tf.Tensor, gradient: tf.Tensor, rate: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The next weights, and the next running means of their gradients and squared gradients."""
        mean = self.momentum * mean + (1 - self.momentum) * gradient
        square = self.variance_decay * square + (1 - self.variance_decay) * gradient**2
        return weights - rate * mean / (tf.sqrt(square) + self.epsilon), mean, square
