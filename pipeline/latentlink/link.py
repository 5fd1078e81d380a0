"""What is known of a two-sided model without loading it."""

import math
from collections.abc import Iterable
from typing import Annotated, Literal
from urllib.parse import quote

from pydantic import Field

from latentlink.manifest import Document, Record

Side = Literal["left", "right"]
SIDES: tuple[Side, Side] = ("left", "right")
AUDIO, OUTPUT = "audio", "output"


def other(side: Side) -> Side:
    return "right" if side == "left" else "left"


def own(name: str) -> str:
    """A device holds its values under these names, beside `AUDIO` and `OUTPUT`."""
    return f"own:{name}"


def received(name: str) -> str:
    return f"received:{name}"


def folder_name(name: str) -> str:
    """A layer's name as one harmless path component."""
    quoted = quote(name, safe="@+ ")
    return "%2E" + quoted[1:] if quoted.startswith(".") else quoted


class Link(Record):
    """One tensor that crosses sides, named after the layer that makes it."""

    name: str
    sender: Side
    exchange: Annotated[int, Field(ge=1)]
    """1 for the tensors that cross first; 2 for those that need what crossed first; and so on."""
    frame_shape: tuple[Annotated[int, Field(ge=1)], ...]
    frame_rate: Annotated[float, Field(gt=0)]
    side_inputs: dict[str, Annotated[int, Field(ge=1)]] = Field(default_factory=dict)
    """Tensors that the receiver has before this one arrives, and their widths."""

    @property
    def receiver(self) -> Side:
        return other(self.sender)

    @property
    def features(self) -> int:
        return math.prod(self.frame_shape)

    @property
    def raw_kbps(self) -> float:
        return self.features * self.frame_rate * 32 / 1000

    def leads(self, links: Iterable["Link"]) -> bool:
        """Whether none of `links` crosses before this one in its direction."""
        return all(self.exchange <= link.exchange for link in links if link.sender == self.sender)

    def frames_in(self, milliseconds: float) -> float:
        return round(milliseconds * self.frame_rate / 1000, 6)

    def frames_per_packet(self, packet_ms: float) -> int:
        return max(1, math.floor(self.frames_in(packet_ms)))


class HostInfo(Document):
    """The model as the stages see it. Kept on disk, so that a finished run needs no TensorFlow."""

    FORMAT = "model"
    source_key: str
    fingerprint: str
    """A hash of the computation and the weights that it reads."""
    links: tuple[Link, ...]
    stored: dict[str, tuple[int, int]]
    """Frames and features, for one example, of every tensor that training reads."""
    example_samples: int
    fixed_length: bool
    parameters: dict[Side, int]
    multiply_adds_per_s: dict[Side, float]
    embedded: dict[str, str]
    """Fingerprints of the model's own `AE_*` autoencoders, by the tensor that each takes."""

    @property
    def exchanges(self) -> int:
        return max(link.exchange for link in self.links)
