"""The `klt` peer: each link's KLT coefficients, in packets like the codecs'."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from latentlink.codec.frozen import whole_packets
from latentlink.codec.klt import Klt
from latentlink.entropy.packets import PADDING_BITS, PacketCoder, quantise
from latentlink.entropy.tables import MAX_SYMBOLS, Tables
from latentlink.experiment import Experiment
from latentlink.host.split import SplitModel
from latentlink.link import Link, Side
from latentlink.scoring.methods import Air, Transport, linear_cost
from latentlink.training.sources import spread

SAMPLE_CLIPS, SAMPLE_VALUES, RATE_VALUES = 96, 1 << 21, 1 << 19


class KltLink:
    """A link's KLT, and the entropy of its coefficients at each step size."""

    def __init__(self, frames: np.ndarray) -> None:
        self.klt = Klt.fit(frames)
        self.code = self.klt.analyse(frames)
        self.peaks = np.abs(self.code).max(0)
        self._steps = 8 * math.sqrt(self.klt.variances[0]) * 0.75 ** np.arange(36)
        few = self.code[:: max(1, self.code.size // RATE_VALUES)]
        self._bits = np.maximum.accumulate([_entropy(np.rint(few / step)) for step in self._steps])

    def step_for(self, bits_per_frame: float) -> float:
        logs = np.log(np.maximum(self._bits, 1e-6)), np.log(self._steps)
        return float(np.exp(np.interp(math.log(max(bits_per_frame, 1e-3)), *logs)))


def _entropy(symbols: np.ndarray) -> float:
    """Bits a row, with a histogram for each column."""
    ordered = np.sort(symbols.T, axis=1)
    first = np.ones(ordered.shape, bool)
    first[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    shares = np.diff(np.flatnonzero(first), append=first.size) / len(symbols)
    return float(-(shares * np.log2(shares)).sum())


def fit_klt(experiment: Experiment, host: SplitModel, device: str) -> dict[str, KltLink]:
    store, forward = experiment.audio("train"), host.forward("float32")
    numbers = spread(len(store), SAMPLE_CLIPS)
    parts: dict[str, list[np.ndarray]] = {link.name: [] for link in host.links}
    for number in numbers:
        latents = forward(experiment.examples(store[number].noisy[None])[:1], device)
        for name, own in parts.items():
            frames = latents[name][0][0]
            own.append(frames[:: max(1, frames.size * len(numbers) // SAMPLE_VALUES)].copy())
    return {name: KltLink(np.concatenate(own)) for name, own in parts.items()}


class KltPackets(Transport):
    """One uniform step for all of a link's coefficients, range-coded into the codecs' packets."""

    def __init__(
        self,
        host: SplitModel,
        fitted: Mapping[str, KltLink],
        packet_ms: float,
        rates: Mapping[str, float],
    ) -> None:
        super().__init__(host)
        self._fitted = fitted
        self._frames = {link.name: link.frames_per_packet(packet_ms) for link in host.links}
        self._steps, self._sizes = {}, {}
        for link in host.links:
            own, frames = fitted[link.name], self._frames[link.name]
            bits = 1000 * rates[link.name] / link.frame_rate
            step = own.step_for(max(bits - PADDING_BITS / frames, bits / 2))
            used = np.flatnonzero(own.peaks >= step / 2)
            self._steps[link.name] = step
            self._sizes[link.name] = min(int(used.max(initial=0)) + 1, MAX_SYMBOLS // frames)
        self.delay_ms = max(1000 * self._frames[at.name] / at.frame_rate for at in host.links)

    @cached_property
    def _coders(self) -> dict[str, PacketCoder]:
        coders = {}
        for name, own in self._fitted.items():
            symbols = quantise(own.code[:, : self._sizes[name]] / self._steps[name], 0.5)
            frames = self._frames[name]
            # An all-zero packet costs nothing, but an all-zero frame in another packet does.
            single = Tables.fit(symbols, most_modes=1, with_empty=frames > 1)
            coders[name] = PacketCoder(Tables(single.modes, np.tile(single.tokens, (1, frames, 1))))
        return coders

    def carry(
        self, link: Link, frames: np.ndarray, own: Mapping[str, np.ndarray], air: Air
    ) -> tuple[np.ndarray, list[bytes]]:
        klt, step = self._fitted[link.name].klt, self._steps[link.name]
        size = self._frames[link.name]
        code = klt.analyse(whole_packets(frames, size), self._sizes[link.name])
        symbols = quantise(code / step, 0.5)
        rows = symbols.reshape(-1, size * symbols.shape[1])
        packets = self._coders[link.name].encode(rows) if air.counting else []
        return klt.synthesise(symbols.astype(np.float32) * step), packets

    def cost(self, side: Side) -> tuple[int, float]:
        return linear_cost(self.host.links, self._sizes)
