"""An autoencoder that `fit()` trains to reproduce its input, with any extra loss terms."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from latentlink.backend import keras, tf
from latentlink.host import variables

LossTerm = Callable[["Autoencoder", Any], Any]


def across_replicas(value: Any) -> Any:
    """The sum over all devices. Means taken with it stay right when a batch splits unevenly."""
    return tf.distribute.get_replica_context().all_reduce("sum", value)


class Autoencoder(keras.Model):
    """Trains `network` on `(z, z)` batches.

    Args:
        network: Any Keras layer or model that maps a batch of latents to the same shape.
        terms: Extra losses. Each is called as `term(autoencoder, batch)` in every step, may call
            the autoencoder on points of its own, and returns a scalar.
        variance: The loss is the mean squared error over this, plus the terms.
        seed: For `random_uniform`.
    """

    def __init__(
        self,
        network: Any,
        terms: Sequence[LossTerm] = (),
        variance: float = 1.0,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.network = network
        self.terms = tuple(terms)
        self.variance = variance
        self.seed = seed
        self._draws = 0
        self._training = False
        self.means = [keras.metrics.Mean(name=name) for name in ("loss", "mse")]

    @property
    def metrics(self) -> list[Any]:
        return list(self.means)

    @property
    def learned(self) -> list[Any]:
        """The trainable variables, with any raw `tf.Variable`, which Keras 3 would skip."""
        found = variables.flatten(variables.tree_of(self.network)).values()
        return [variable for variable in found if variable.trainable]

    def call(self, latents: Any, training: bool = False) -> Any:
        return self.network(latents, training=training)

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        # Keras builds on the sum of the devices' batches, which fails where they differ in size.
        if not self.built:
            super()._maybe_symbolic_build(*args, **kwargs)

    def random_uniform(self, shape: Sequence[int]) -> Any:
        """Numbers in [0, 1) that are new in every training step, and alike in graph and eager mode.

        `np.random` would be drawn once, when the step is traced. Validation always gets the same.
        """
        self._draws += 1
        step = tf.cast(self.optimizer.iterations + 1, tf.int64) if self._training else 0
        seed = tf.stack([tf.constant(self.seed * 1024 + self._draws, tf.int64), step])
        return tf.random.stateless_uniform(shape, seed)

    def train_step(self, data: Any) -> dict[str, Any]:
        with tf.GradientTape() as tape:
            loss = self._measure(data, training=True)
        weights = self.learned
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        return {mean.name: mean.result() for mean in self.means}

    def test_step(self, data: Any) -> dict[str, Any]:
        self._measure(data, training=False)
        return {mean.name: mean.result() for mean in self.means}

    def _measure(self, data: Any, training: bool) -> Any:
        """This device's share of the batch's loss."""
        latents, target, _ = keras.utils.unpack_x_y_sample_weight(data)
        target = latents if target is None else target
        self._draws, self._training = 0, training
        size = tf.cast(tf.size(target), tf.float32)
        total = across_replicas(size)
        error = 2 * tf.nn.l2_loss(self(latents, training=training) - target)
        extra = sum((term(self, latents) for term in self.terms), sum(self.losses, 0.0))
        share = tf.where(size > 0, extra, 0.0) * size
        loss = error / self.variance + share
        for mean, value in zip(self.means, (loss, error), strict=True):
            mean.update_state(tf.math.divide_no_nan(value, size), size)
        return loss / total


class SoftConstraint:
    """A loss term that is checked, in every step, on fresh random points within bounds.

    Args:
        low, high: Each feature's bounds, such as a store's `statistics.minimum` and `maximum`.
        violation: `violation(autoencoder, points)` is zero where the constraint holds. By default,
            how far the reconstruction of a point lies outside the bounds, in units of their width.
        weight: The term is this times the mean squared violation.
        points: About how many frames to draw.
    """

    def __init__(
        self,
        low: Sequence[float],
        high: Sequence[float],
        violation: LossTerm | None = None,
        weight: float = 1.0,
        points: int = 256,
    ) -> None:
        self.low, self.high = np.asarray(low, np.float32), np.asarray(high, np.float32)
        self.violation = violation or self._outside
        self.weight = weight
        self.points = points

    def __call__(self, autoencoder: Autoencoder, batch: Any) -> Any:
        shape = [size or self.points for size in batch.shape[1:]]
        count = max(1, self.points // int(np.prod(shape[:-1])))
        points = self.low + (self.high - self.low) * autoencoder.random_uniform([count, *shape])
        return self.weight * tf.reduce_mean(tf.square(self.violation(autoencoder, points)))

    def _outside(self, autoencoder: Autoencoder, points: Any) -> Any:
        restored = autoencoder(points)
        excess = restored - tf.clip_by_value(restored, self.low, self.high)
        return excess / max(float((self.high - self.low).mean()), 1e-12)
