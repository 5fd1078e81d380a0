"""Where training gets its latents: from the store, or straight from the model."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from latentlink.experiment import Experiment
from latentlink.records.latents import LatentStore, Moments, Statistics

SAMPLE_VALUES = 1 << 23
SAMPLE_CROP_FRAMES = 192
STATISTICS_EXAMPLES = 64


class LiveLatents:
    """Stands in for a `LatentStore`, computing each example when it is asked for."""

    def __init__(self, experiment: Experiment, name: str, split: str, device: str) -> None:
        self._experiment, self.name, self._device = experiment, name, device
        self._audio = experiment.audio(split)
        self._pieces = experiment.config.data.segment_samples // experiment.info.example_samples
        forward = experiment.host((device,)).forward(experiment.config.extract.dtype)
        self._forward = forward.only(name)
        self.shape = experiment.info.stored[name]

    def __len__(self) -> int:
        return len(self._audio) * self._pieces

    def lengths(self) -> np.ndarray:
        return np.full(len(self), self.shape[0])

    def crops(self, numbers: Sequence[int], starts: Sequence[int], frames: int) -> np.ndarray:
        examples = {number: self._compute(number)[0][0] for number in set(numbers)}
        pairs = zip(numbers, starts, strict=True)
        return np.stack([examples[at][start : start + frames] for at, start in pairs], dtype="f4")

    @cached_property
    def statistics(self) -> Statistics:
        numbers = spread(len(self), STATISTICS_EXAMPLES)
        first, *rest = (Moments(self.shape[0], self._compute(at)[1]) for at in numbers)
        return sum(rest, first).statistics()

    def _compute(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        clip, piece = divmod(number, self._pieces)
        audio = self._experiment.examples(self._audio[clip].noisy[None])[piece : piece + 1]
        return self._forward(audio, self._device)[self.name]


Source = LatentStore | LiveLatents


def open_source(experiment: Experiment, name: str, split: str, device: str) -> Source:
    if experiment.config.extract.on_the_fly:
        return LiveLatents(experiment, name, split, device)
    return LatentStore(experiment.latent_folder(name, split))


def spread(available: int, wanted: int) -> list[int]:
    """Up to `wanted` numbers, evenly over all there are."""
    return np.linspace(0, available - 1, min(available, wanted)).astype(int).tolist()


def draw(
    sources: Mapping[str, Source], count: int, frames: int, generator: np.random.Generator
) -> dict[str, np.ndarray]:
    """Random [crop, frame, feature] crops, at the same places in every source."""
    lengths = next(iter(sources.values())).lengths()
    frames = min(frames, int(lengths.min()))
    numbers = generator.integers(len(lengths), size=count)
    starts = generator.integers(lengths[numbers] - frames + 1)
    return {
        name: source.crops(numbers.tolist(), starts.tolist(), frames)
        for name, source in sources.items()
    }


def sample(sources: Mapping[str, Source]) -> dict[str, np.ndarray]:
    """A fixed-size sample for the KLT."""
    first = next(iter(sources.values()))
    count = SAMPLE_VALUES // (SAMPLE_CROP_FRAMES * int(first.shape[-1] or 1))
    available = int(first.lengths().sum()) // SAMPLE_CROP_FRAMES
    count = int(np.clip(count, 16, max(16, min(256, 2 * available))))
    return draw(sources, count, SAMPLE_CROP_FRAMES, np.random.default_rng(0))
