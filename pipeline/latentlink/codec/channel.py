"""A radio that loses packets and delivers late."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentlink.errors import LatentlinkError
from latentlink.link import Link


@dataclass(frozen=True)
class Channel:
    loss: float = 0.0
    burst: float = 1.0
    """The mean number of packets lost in a row. With 1, each is lost independently."""
    delay_ms: float = 0.0

    def __post_init__(self) -> None:
        if not (0 <= self.loss <= 0.5 and 1 <= self.burst <= 100 and 0 <= self.delay_ms <= 200):
            raise LatentlinkError("loss is 0 to 0.5, burst 1 to 100, and delay_ms 0 to 200")

    def lost(self, packets: int, generator: np.random.Generator) -> np.ndarray:
        """Which packets are lost, by Gilbert's two-state model."""
        draws = generator.random(packets)
        if self.burst == 1 or not self.loss:
            return draws < self.loss
        stay = 1 - 1 / self.burst
        enter = self.loss / (1 - self.loss) / self.burst
        lost, chance = np.empty(packets, bool), self.loss
        for at, draw in enumerate(draws):
            lost[at] = draw < chance
            chance = stay if lost[at] else enter
        return lost

    def late(self, latent: Any, link: Link, ops: Any = np) -> Any:
        """[batch, frame, feature] as it arrives: whole frames late, with zeros before."""
        frames = math.ceil(link.frames_in(self.delay_ms))
        return ops.pad(latent, [(0, 0), (frames, 0), (0, 0)])[:, :-frames] if frames else latent


PERFECT = Channel()
