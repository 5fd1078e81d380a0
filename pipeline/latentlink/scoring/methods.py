"""The ways to get the far ear's information across, each as a function of stereo audio."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from latentlink.audio.windows import in_windows, window_for
from latentlink.codec.channel import Channel
from latentlink.codec.design import end_on, multiply_adds_per_s
from latentlink.codec.frozen import Codec
from latentlink.link import SIDES, Link, Side, folder_name

if TYPE_CHECKING:
    from latentlink.host.split import SplitModel


@dataclass
class Traffic:
    """What one link has sent."""

    sender: Side
    size: float = 0
    seconds: float = 0
    packets: int = 0
    peak: int = 0

    @property
    def kbps(self) -> float:
        return self.size * 8 / 1000 / self.seconds

    def __add__(self, other: "Traffic") -> "Traffic":
        sums = self.size + other.size, self.seconds + other.seconds, self.packets + other.packets
        return Traffic(self.sender, *sums, max(self.peak, other.peak))


@dataclass
class Air:
    """One scene's radio: it counts what is sent, and draws what is lost."""

    seed: int = 0
    traffic: dict[str, Traffic] = field(default_factory=dict)
    counting: bool = True
    """Without it, a method may skip its entropy coder."""

    def __post_init__(self) -> None:
        self.generator = np.random.default_rng(self.seed)

    def send(self, name: str, sender: Side, seconds: float, sent: list[bytes] | float) -> None:
        """`sent` is packets, or a number of bytes where a method makes no packets."""
        traffic = self.traffic.setdefault(name, Traffic(sender))
        traffic.seconds += seconds
        if isinstance(sent, list):
            traffic.packets += len(sent)
            traffic.peak = max([traffic.peak, *map(len, sent)])
        traffic.size += sum(map(len, sent)) if isinstance(sent, list) else sent

    @property
    def kbps(self) -> float:
        """In the busier direction."""
        sent = self.traffic.values()
        return max(sum(link.kbps for link in sent if link.sender == side) for side in SIDES)


class Transport:
    """Sends each link's tensor as it is. Subclasses send less."""

    delay_ms = 0.0

    def __init__(self, host: "SplitModel") -> None:
        self.host = host
        self.exchanges = max(link.exchange for link in host.links)

    def carry(
        self, link: Link, frames: np.ndarray, own: Mapping[str, np.ndarray], air: Air
    ) -> tuple[np.ndarray, list[bytes] | float]:
        """What arrives of [frame, feature], and what was sent."""
        return frames, 4 * frames.size

    def cost(self, side: Side) -> tuple[int, float]:
        """The parameters, and the multiply-adds a second, that this adds to a device."""
        return 0, 0.0

    def process(self, audio: np.ndarray, air: Air) -> np.ndarray:
        """[ear, sample] of a length that the model takes."""

        def edge(link: Link, latent: Any, own: dict[str, Any]) -> np.ndarray:
            frames, mine = np.asarray(latent)[0], {name: np.asarray(own[name])[0] for name in own}
            arrived, sent = self.carry(link, frames, mine, air)
            air.send(link.name, link.sender, len(frames) / link.frame_rate, sent)
            return arrived[None, : len(frames)].astype(np.float32, copy=False)

        return self.host.run_compiled(audio[None], edge)[0]

    def stream(self, blocks: Iterable[np.ndarray], air: Air) -> Iterator[np.ndarray]:
        sizes = window_for(self.host.samples, self.host.sample_rate, self.host.fixed_length)
        return in_windows(blocks, lambda audio: self.process(audio, air), *sizes)

    def __call__(self, audio: np.ndarray, air: Air) -> np.ndarray:
        return np.concatenate(list(self.stream([audio], air)), axis=1)


def linear_cost(links: tuple[Link, ...], sizes: Mapping[str, float]) -> tuple[int, float]:
    """Of one matrix for each link, to or from a code of `sizes`. A device has one end of each."""
    weights = [link.features * sizes[link.name] for link in links]
    return round(sum(weights)), float(np.dot(weights, [link.frame_rate for link in links]))


class Noisy(Transport):
    def __init__(self, host: "SplitModel") -> None:
        self.host, self.exchanges = host, 0

    def __call__(self, audio: np.ndarray, air: Air) -> np.ndarray:
        return audio


class Muted(Transport):
    def __init__(self, host: "SplitModel") -> None:
        self.host, self.exchanges = host, 0

    def carry(
        self, link: Link, frames: np.ndarray, own: Mapping[str, np.ndarray], air: Air
    ) -> tuple[np.ndarray, float]:
        return np.zeros_like(frames), 0


class Packets(Transport):
    """The trained codecs in `folder`, over a channel."""

    def __init__(self, host: "SplitModel", folder: Path, channel: Channel) -> None:
        super().__init__(host)
        self._codecs = {
            link.name: Codec.load(folder / folder_name(link.name)) for link in host.links
        }
        self._channel = channel
        self.delay_ms = max(codec.packet_ms for codec in self._codecs.values())

    def carry(
        self, link: Link, frames: np.ndarray, own: Mapping[str, np.ndarray], air: Air
    ) -> tuple[np.ndarray, list[bytes]]:
        codec = self._codecs[link.name]
        packets = codec.compress(self._channel.late(frames[None], link)[0])
        lost = self._channel.lost(len(packets), air.generator)
        arrived = [None if gone else packet for packet, gone in zip(packets, lost, strict=True)]
        return codec.decompress(arrived, own), packets

    def cost(self, side: Side) -> tuple[int, float]:
        designs = [(codec.link, codec.design) for codec in self._codecs.values()]
        parameters = sum(design.parameters(end_on(side, link)) for link, design in designs)
        return parameters, multiply_adds_per_s(designs, side)
