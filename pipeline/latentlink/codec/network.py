"""A codec's two networks, written once for NumPy and for TensorFlow.

Both ends are linear transforms that start as the KLT, with a small causal network that sets a
gain for each coefficient. The sender's gains decide which symbols are worth their bits. The
receiver's gains weigh the symbols against what its own ear predicts, as a Wiener filter would.

The small networks see only normalised values and a bounded level, so far outside the training
range the codec is still linear. Nothing is recurrent, so a lost packet is soon forgotten.
"""

from collections.abc import Mapping
from typing import Any

from latentlink.codec.design import Design

QUIETEST, LOUDEST = 0.02, 4.0
LOUDEST_SYMBOLS, QUIETEST_SYMBOLS = 8.0, 0.1


class Network:
    """Tensors are [..., time, feature]. `ops` is `numpy` or `keras.ops`.

    `history` holds the last packets of each delayed signal, and is updated in place: pass the
    same dict again to go on where the last call ended, or an empty one to start from silence.
    """

    def __init__(self, design: Design, weights: Mapping[str, Any], ops: Any) -> None:
        self.design, self._weights, self._ops = design, weights, ops

    def analyse(self, latent: Any, history: dict[str, Any]) -> Any:
        """Whole packets of frames to [..., packet, symbol], in units of the quantiser's step."""
        ops, count = self._ops, self.design.symbols
        frames = self._centred(latent, "send.mean", "send.project")
        packets = self._in_context(self._stacked(frames), "send.packets", history)
        shape, level = self._normalised(packets, QUIETEST)
        level = ops.minimum(level, LOUDEST)
        head = self._trunk("send", [shape, ops.log(level)], history)
        gain = self._gain(head[..., :count]) / ops.sqrt(level)
        values = self._times(packets, "send.analysis") * gain + head[..., count:]
        return values * ops.exp(self._weights["log_fineness"])

    def synthesise(self, symbols: Any, lost: Any, side: Any, history: dict[str, Any]) -> Any:
        """Symbols, a [..., packet, 1] flag that is 1 for a lost packet, and the receiver's own
        frames, to the latent's frames."""
        ops, design = self._ops, self.design
        size, pairs = design.frames * design.rank, design.width // 2
        values = symbols * (1 - lost) * ops.exp(-self._weights["log_fineness"])
        values = self._in_context(values, "receive.symbols", history)
        shape, level = self._normalised(values, QUIETEST_SYMBOLS)
        seen = [shape, ops.log(ops.minimum(level, LOUDEST_SYMBOLS)), lost]
        if design.side_features:
            own = self._centred(side, "receive.side_mean", "receive.project")
            own = self._in_context(self._stacked(own), "receive.side", history)
            own_shape, level = self._normalised(own, QUIETEST)
            # Products of the two ears show how they correlate, which no linear layer can see.
            probes = self._times(own_shape, "receive.pair_side")
            cross = self._times(shape, "receive.pair_symbols") * probes[..., :pairs]
            power = probes[..., pairs:] * probes[..., pairs:]
            seen += [own_shape, ops.log(ops.minimum(level, LOUDEST)), cross / 2, power / 2]
        head = self._trunk("receive", seen, history)
        packets = self._times(values, "receive.synthesis") * self._gain(head[..., :size])
        packets = packets + head[..., size : 2 * size] * level / 2
        if design.side_features:
            predicted = self._times(own, "receive.predict")
            packets = packets + predicted * (1 + head[..., 2 * size :])
        frames = ops.reshape(packets, (*ops.shape(packets)[:-2], -1, design.rank))
        return self._times(frames, "receive.restore") + self._weights["receive.mean"]

    def _trunk(self, end: str, inputs: list[Any], history: dict[str, Any]) -> Any:
        ops = self._ops
        hidden = self._dense(ops.concatenate(inputs, axis=-1), f"{end}.in")
        width = hidden.shape[-1]
        for at, dilation in enumerate(self.design.dilations):
            name = f"{end}.block{at}"
            earlier = self._delayed(hidden, dilation, name, history)
            both = self._dense(ops.concatenate([hidden, earlier], axis=-1), name)
            hidden = hidden + both[..., :width] * self._sigmoid(2 * both[..., width:])
        return self._dense(hidden, f"{end}.out")

    def _times(self, values: Any, name: str) -> Any:
        return self._ops.dot(values, self._weights[name])

    def _centred(self, frames: Any, mean: str, name: str) -> Any:
        # Taking the mean off after the product saves two passes over the wide tensor.
        return self._times(frames, name) - self._times(self._weights[mean][None], name)

    def _dense(self, values: Any, name: str) -> Any:
        return self._times(values, name) + self._weights[f"{name}.bias"]

    def _sigmoid(self, values: Any) -> Any:
        return 0.5 + 0.5 * self._ops.tanh(0.5 * values)

    def _gain(self, values: Any) -> Any:
        """Between 0 and 4, and about 1 for a network that has learnt nothing."""
        return 4 * self._sigmoid(values - 1.1)

    def _normalised(self, values: Any, floor: float) -> tuple[Any, Any]:
        level = self._ops.sqrt(self._ops.mean(values * values, axis=-1, keepdims=True) + floor**2)
        return values / level, level

    def _stacked(self, frames: Any) -> Any:
        size = self.design.frames * frames.shape[-1]
        return self._ops.reshape(frames, (*self._ops.shape(frames)[:-2], -1, size))

    def _in_context(self, packets: Any, name: str, history: dict[str, Any]) -> Any:
        if self.design.context == 1:
            return packets
        return self._ops.concatenate([packets, self._delayed(packets, 1, name, history)], axis=-1)

    def _delayed(self, values: Any, packets: int, name: str, history: dict[str, Any]) -> Any:
        if name in history:
            joined = self._ops.concatenate([history[name], values], axis=-2)
        else:
            leading = [(0, 0)] * (len(values.shape) - 2)
            joined = self._ops.pad(values, [*leading, (packets, 0), (0, 0)])
        history[name] = joined[..., -packets:, :]
        return joined[..., :-packets, :]
