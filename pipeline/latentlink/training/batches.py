"""Batches for training codecs. Each depends only on the seed and its step, so a resumed run and a
run on several devices see the same numbers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentlink.codec.channel import Channel
from latentlink.codec.design import Design
from latentlink.records.audio import AudioStore
from latentlink.records.feeding import feed

SOFTEST, HARDEST = 0.5, 0.15
EASING_SHARE = 1 / 3
DITHER = 1e-6
VALIDATION_BATCHES = 8
Draw = Callable[[int, np.random.Generator], dict[str, np.ndarray]]


@dataclass(frozen=True)
class Batches:
    designs: Mapping[str, Design]
    frames: Mapping[str, int]
    """Of each link, in one example."""
    channel: Channel
    size: int
    seed: tuple[int, ...]
    steps: int
    kbps: tuple[float, float]
    """Each direction's target."""
    first_excess: float
    """The target starts this many times too high. Symbols that are dropped early never return."""

    def training(self, draw: Draw, first_step: int) -> Any:
        def batches() -> Iterator[dict[str, np.ndarray]]:
            for step in range(first_step, 1 << 62):
                yield self._batch(draw, step, min(1.0, step / self.steps))

        return feed(batches, self._shapes(draw), None)

    def validation(self, draw: Draw) -> Any:
        count = min(VALIDATION_BATCHES, 1 + self.steps // 50)
        return feed(
            lambda: (self._batch(draw, at, 1.0) for at in range(count)), self._shapes(draw), count
        )

    def _shapes(self, draw: Draw) -> dict[str, tuple[int, ...]]:
        return {name: value.shape for name, value in self._batch(draw, 0, 0.0).items()}

    def _batch(self, draw: Draw, step: int, progress: float) -> dict[str, np.ndarray]:
        generator = np.random.default_rng([*self.seed, step])
        excess = self.first_excess ** max(0.0, 1 - progress / EASING_SHARE)
        batch = draw(self.size, generator)
        batch["kbps"] = np.tile(np.multiply(self.kbps, excess), (self.size, 1))
        batch["softness"] = np.full(self.size, SOFTEST + (HARDEST - SOFTEST) * progress)
        for name, design in self.designs.items():
            packets = -(-self.frames[name] // design.frames)
            noise = generator.random((self.size, packets, design.symbols), np.float32)
            batch[f"noise {name}"] = noise - 0.5
            lost = self.channel.lost(self.size * packets, generator)
            batch[f"lost {name}"] = lost.reshape(self.size, packets)
        return {name: value.astype(np.float32, copy=False) for name, value in batch.items()}


def audio_crops(store: AudioStore, samples: int, with_clean: bool) -> Draw:
    def draw(count: int, generator: np.random.Generator) -> dict[str, np.ndarray]:
        clips = [store[number] for number in generator.integers(len(store), size=count).tolist()]
        starts = generator.integers(clips[0].noisy.shape[1] - samples + 1, size=count)
        pairs = list(zip(clips, starts, strict=True))
        batch = {
            role: np.stack([getattr(clip, role)[:, at : at + samples] for clip, at in pairs])
            for role in (("noisy", "clean") if with_clean else ("noisy",))
        }
        # A model that divides by its input's level gives NaN for digital silence.
        silent = ~batch["noisy"].any(-1)
        batch["noisy"][silent] = generator.normal(0, DITHER, (silent.sum(), samples))
        return batch

    return draw
