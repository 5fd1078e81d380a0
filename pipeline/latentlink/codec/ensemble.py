"""All of a model's codecs as one `keras.Model`, trained to meet a rate in each direction.

The loss is a distortion plus a price times the rate. Each step moves each direction's price
toward the one that meets its target, and the links of that direction compete at that price.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from latentlink.backend import keras, tf
from latentlink.codec.autoencoder import across_replicas
from latentlink.codec.channel import Channel
from latentlink.codec.quantised import Coded, QuantisedAutoencoder
from latentlink.host.split import Edge
from latentlink.link import SIDES, Link

Distortion = Callable[[Mapping[str, Any], Edge], Any]
"""From a batch and the codecs' edge, each example's log error-to-signal ratio."""

FIRST_PRICE, STEERING, PRICE_RANGE = 0.4, 0.02, (1e-3, 20.0)
OVER_CAP_PRICE = 3.0
BEST_RATIO = 1e-4


def log_error_ratio(estimate: Any, reference: Any, floor: Any = 1e-12) -> Any:
    """For each example. It stops falling at -40 dB, and silence leaves it finite."""
    axes = list(range(1, len(reference.shape)))
    error = tf.reduce_mean(tf.square(estimate - reference), axes)
    signal = tf.reduce_mean(tf.square(reference), axes) + floor
    return tf.math.log(error / signal + BEST_RATIO)


class Ensemble(keras.Model):
    """A batch is a dict of what `distortion` reads and, for each example, `kbps` [2], `softness`,
    and every link's `lost <name>` and `noise <name>`."""

    def __init__(
        self,
        links: Sequence[Link],
        coders: Sequence[QuantisedAutoencoder],
        distortion: Distortion,
        channel: Channel,
        max_packet_bytes: int | None,
    ) -> None:
        super().__init__()
        self.coders = list(coders)
        self._names = [link.name for link in links]
        self._distortion, self._channel, self._cap = distortion, channel, max_packet_bytes
        self.log_prices = self.add_weight(
            shape=(len(SIDES),),
            initializer=keras.initializers.Constant(math.log(FIRST_PRICE)),
            trainable=False,
            aggregation="only_first_replica",
        )
        names = ("loss", "snr_db", *(f"kbps_{side}" for side in SIDES))
        self.means = [keras.metrics.Mean(name=name) for name in names]
        self.built = True

    @property
    def metrics(self) -> list[Any]:
        return list(self.means)

    def train_step(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        count = across_replicas(tf.cast(tf.shape(batch["kbps"])[0], tf.float32))
        with tf.GradientTape() as tape:
            distortion, soft_kbps, kbps = self._measure(batch, training=True)
            priced = tf.reduce_sum(tf.exp(self.log_prices) * soft_kbps / batch["kbps"])
            loss = (tf.reduce_sum(distortion) + priced) / count
        weights = self.trainable_weights
        gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
        # A model's square root or phase has no gradient at zero. That must cost one step, not all.
        finite = [tf.where(tf.math.is_finite(gradient), gradient, 0.0) for gradient in gradients]
        self.optimizer.apply(finite, weights)
        excess = across_replicas(tf.reduce_sum(kbps / batch["kbps"], 0)) / count - 1
        steered = self.log_prices + STEERING * tf.clip_by_value(excess, -0.5, 0.5)
        self.log_prices.assign(tf.clip_by_value(steered, *map(math.log, PRICE_RANGE)))
        return self._report(batch, distortion, kbps)

    def test_step(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        distortion, _, kbps = self._measure(batch, training=False)
        return self._report(batch, distortion, kbps)

    def _measure(self, batch: Mapping[str, Any], training: bool) -> tuple[Any, Any, Any]:
        """For each example: its distortion, and each direction's smooth and real rate."""
        soft = {side: tf.zeros_like(batch["softness"]) for side in SIDES}
        real = dict(soft)

        def edge(link: Link, latent: Any, own: dict[str, Any]) -> Any:
            coder = self.coders[self._names.index(link.name)]
            coded: Coded = coder.code(
                self._channel.late(latent, link, keras.ops),
                tf.concat([own[name] for name in sorted(own)], -1) if own else None,
                batch[f"lost {link.name}"],
                batch[f"noise {link.name}"] if training else None,
                batch["softness"][:, None, None],
            )
            soft_bits, bits = coded.soft_bits, coded.bits
            if self._cap:
                soft_bits += OVER_CAP_PRICE * tf.nn.relu(soft_bits - 8 * self._cap)
                bits = tf.minimum(bits, 8 * self._cap)
            packets_per_ms = link.frame_rate / coder.design.frames / 1000
            soft[link.sender] += tf.reduce_mean(soft_bits, 1) * packets_per_ms
            real[link.sender] += tf.reduce_mean(bits, 1) * packets_per_ms
            return coded.restored

        distortion = self._distortion(batch, edge)
        return distortion, tf.stack([*soft.values()], 1), tf.stack([*real.values()], 1)

    def _report(self, batch: Mapping[str, Any], distortion: Any, kbps: Any) -> dict[str, Any]:
        # At a fixed price, so that epochs can be compared while the real price moves.
        loss = distortion + FIRST_PRICE * tf.reduce_sum(kbps / batch["kbps"], 1)
        values = loss, distortion * (-10 / math.log(10)), kbps[:, 0], kbps[:, 1]
        for mean, value in zip(self.means, values, strict=True):
            mean.update_state(value)
        return {mean.name: mean.result() for mean in self.means}
