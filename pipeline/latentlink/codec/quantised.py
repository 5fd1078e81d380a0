"""The trainable form of a codec: its networks, a smooth stand-in for rounding, and a prior."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from latentlink.backend import keras, tf
from latentlink.codec.design import Design
from latentlink.codec.klt import Klt
from latentlink.codec.network import Network
from latentlink.entropy.packets import PADDING_BITS

MODES, LEVELS = 16, 6
FIRST_STEP = 0.5
VECTOR_PACE, PRIOR_PACE = 3.0, 10.0
"""Adam moves every variable alike, so these are stored divided by how much faster they should."""
UNITS = {
    "send.mean": ("spread", 1),
    "send.project": ("spread", -1),
    "receive.restore": ("spread", 1),
    "receive.mean": ("spread", 1),
    "receive.side_mean": ("side_spread", 1),
    "receive.project": ("side_spread", -1),
}
"""Weights that carry the latent's unit. They are trained without it, so any scale trains alike."""


class Coded(NamedTuple):
    restored: Any  # [batch, frame, feature]
    soft_bits: Any  # [batch, packet]: differentiable
    bits: Any  # [batch, packet]: of the rounded symbols


class QuantisedAutoencoder(keras.Layer):
    def __init__(self, design: Design, name: str) -> None:
        super().__init__(name=name)
        self.design = design
        shapes = design.shapes() | {"log_scales": (MODES, design.symbols), "logits": (MODES,)}
        self._sizes = shapes
        self._counts = [math.prod(shape) for shape in shapes.values()]
        # One variable for all weights keeps the optimiser's graph, and its compile time, small.
        self.stored = self.add_weight(shape=(sum(self._counts),), initializer="zeros")
        self.spreads = self.add_weight(shape=(2,), initializer="ones", trainable=False)
        self.built = True

    def values(self) -> dict[str, Any]:
        """The weights as the frozen network takes them, and the prior's."""
        parts = zip(self._sizes.items(), tf.split(self.stored, self._counts), strict=True)
        return {name: tf.reshape(part, shape) * self._unit(name) for (name, shape), part in parts}

    def _unit(self, name: str) -> Any:
        if name in UNITS:
            spread, power = UNITS[name]
            slow = 0.25 if len(self._sizes[name]) == 2 else 0.1
            return slow * self.spreads[int(spread == "side_spread")] ** power
        if name in ("log_scales", "logits"):
            return PRIOR_PACE
        return VECTOR_PACE if len(self._sizes[name]) == 1 else 1.0

    def start_from_klt(self, latent: np.ndarray, side: np.ndarray | None, seed: int) -> None:
        """From [crop, frame, feature] samples. The small networks start with no effect."""
        design, generator = self.design, np.random.default_rng(seed)
        values = {
            name: generator.normal(0, 1 / math.sqrt(shape[0]), shape)
            if len(shape) == 2 and (".in" in name or ".block" in name or ".pair" in name)
            else np.zeros(shape)
            for name, shape in self._sizes.items()
        }
        frames, spread, packets = _projected(latent, design.rank, design.frames)
        whole = Klt.fit(packets)
        basis, deviations = whole.strongest(design.symbols), np.sqrt(whole.variances)
        step = max(FIRST_STEP * deviations[len(deviations) // 4], 0.1 * deviations[0], 1e-3)
        values["send.mean"] = values["receive.mean"] = frames.mean
        values["send.project"] = frames.strongest(design.rank) / spread
        values["receive.restore"] = frames.strongest(design.rank).T * spread
        values["send.analysis"][: len(basis)] = basis
        values["receive.synthesis"][: design.symbols] = basis.T
        values["log_fineness"] -= math.log(step)
        scales = np.geomspace(0.05, 1.5, MODES)[:, None] * deviations[: design.symbols] / step
        values["log_scales"] = np.log(np.maximum(scales, 0.05))
        side_spread = 1.0
        if side is not None:
            own, side_spread, _ = _projected(side, design.side_rank, design.frames)
            values["receive.side_mean"] = own.mean
            values["receive.project"] = own.strongest(design.side_rank) / side_spread
        self.spreads.assign([spread, side_spread])
        parts = [values[name].ravel() / np.asarray(self._unit(name)) for name in self._sizes]
        self.stored.assign(np.concatenate(parts, dtype=np.float32))

    def code(
        self, latent: Any, side: Any, lost: Any, noise: Any = None, softness: Any = None
    ) -> Coded:
        """`noise` is uniform over one step. Without it, values are rounded."""
        weights = self.values()
        network, size = Network(self.design, weights, keras.ops), self.design.frames
        values = network.analyse(_whole_packets(latent, size), {})
        rounded = tf.stop_gradient(tf.round(values))
        symbols = rounded
        if noise is not None:
            symbols = _soft_round(_soft_round(values, softness) + noise, softness)
        side = _whole_packets(side, size) if self.design.side_features else None
        restored = network.synthesise(symbols, lost[..., None], side, {})[:, : latent.shape[1]]
        return Coded(tf.ensure_shape(restored, latent.shape), *_bits(symbols, rounded, weights))


def _projected(sample: np.ndarray, rank: int, size: int) -> tuple[Klt, float, np.ndarray]:
    klt = Klt.fit(sample)
    spread = math.sqrt(klt.variances[:rank].mean())
    spread = spread if spread > 1e-12 else 1.0
    code = np.pad(klt.analyse(sample, rank), [(0, 0), (0, -sample.shape[1] % size), (0, 0)])
    return klt, spread, code.reshape(-1, size * rank) / spread


def _whole_packets(frames: Any, size: int) -> Any:
    missing = -frames.shape[1] % size
    return tf.concat([frames, *[frames[:, -1:]] * missing], 1) if missing else frames


def _soft_round(values: Any, softness: Any) -> Any:
    """A staircase with sloping steps (Agustsson and Theis, 2020)."""
    middle = tf.stop_gradient(tf.floor(values)) + 0.5
    return middle + 0.5 * tf.tanh((values - middle) / softness) / tf.tanh(0.5 / softness)


def _nats(size: Any, inverse_scale: Any) -> Any:
    """Minus the log of a logistic's mass within half a step of `size`, stable in the tails."""
    upper, lower = (size + 0.5) * inverse_scale, (size - 0.5) * inverse_scale
    return (
        tf.nn.softplus(-upper) + tf.nn.softplus(lower) - tf.math.log(-tf.math.expm1(-inverse_scale))
    )


def _bits(symbols: Any, rounded: Any, weights: Mapping[str, Any]) -> tuple[Any, Any]:
    """Each packet takes its cheapest mode, as the real coder's packets do."""
    inverse = tf.exp(-tf.clip_by_value(weights["log_scales"], -4.0, 12.0))  # [mode, symbol]
    mode_nats = -tf.nn.log_softmax(weights["logits"])
    size = tf.abs(rounded)
    near = tf.minimum(size, LEVELS - 1.0)
    levels = tf.range(LEVELS, dtype=tf.float32)
    table = _nats(levels, inverse[..., None])
    # Past the table a logistic's cost is linear. One product then prices every mode.
    costs = tf.einsum("bpsl,msl->bpm", tf.cast(near[..., None] == levels, tf.float32), table)
    costs = tf.stop_gradient(costs + tf.einsum("bps,ms->bpm", size - near, inverse) + mode_nats)
    chosen = tf.one_hot(tf.argmin(costs, -1), MODES)
    soft = tf.reduce_sum(_nats(symbols, tf.tensordot(chosen, inverse, 1)), -1)
    soft += tf.tensordot(chosen, mode_nats, 1)
    sent = tf.cast(tf.reduce_any(size > 0, -1), tf.float32)
    return soft / math.log(2), sent * (tf.reduce_min(costs, -1) / math.log(2) + PADDING_BITS)
