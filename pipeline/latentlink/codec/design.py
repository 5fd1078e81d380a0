"""The sizes of a link's codec, chosen from the model, the rate and the device's budget."""

import math
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from latentlink.config import Train
from latentlink.entropy.tables import MAX_SYMBOLS
from latentlink.link import SIDES, HostInfo, Link, Side
from latentlink.manifest import Record

RECOVERY_MS = 100
DILATIONS = (1, 2, 4)
WIDTHS = (96, 80, 64, 56, 48, 40, 32, 24)
SYMBOLS_PER_BIT = 4 / 3
MOST_SYMBOLS, LEAST_RANK = 512, 16
LATER_SHARE = 0.3
"""What crosses later has already heard both ears, so the far side can predict most of it."""

Size = Annotated[int, Field(ge=1, le=1 << 20)]


class Design(Record):
    features: Size
    side_features: Annotated[int, Field(ge=0, le=1 << 20)]
    frames: Annotated[int, Field(ge=1, le=1 << 16)]
    """In one packet."""
    rank: Size
    """Each frame is first projected on this many directions."""
    side_rank: Annotated[int, Field(ge=0, le=1 << 20)]
    symbols: Annotated[int, Field(ge=1, le=MAX_SYMBOLS)]
    width: Annotated[int, Field(ge=4, le=1024)]
    context: Annotated[int, Field(ge=1, le=2)]
    """How many packets the linear maps see."""
    dilations: Annotated[tuple[Annotated[int, Field(ge=1, le=64)], ...], Field(max_length=8)]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every weight. network.py shows what each does."""
        packet, side = self.frames * self.rank, self.context * self.frames * self.side_rank
        heard, pairs = self.context * self.symbols, self.width // 2
        shapes: dict[str, tuple[int, ...]] = {
            "log_fineness": (self.symbols,),
            "send.mean": (self.features,),
            "send.project": (self.features, self.rank),
            "send.analysis": (self.context * packet, self.symbols),
            "receive.synthesis": (heard, packet),
            "receive.restore": (self.rank, self.features),
            "receive.mean": (self.features,),
        }
        seen, gates = heard + 2, 2
        if side:
            seen, gates = seen + side + 1 + 2 * pairs, 3
            shapes |= {
                "receive.side_mean": (self.side_features,),
                "receive.project": (self.side_features, self.side_rank),
                "receive.predict": (side, packet),
                "receive.pair_symbols": (heard, pairs),
                "receive.pair_side": (side, 2 * pairs),
            }
        ends = {
            "send": (self.context * packet + 1, self.width * 3 // 4, 2 * self.symbols),
            "receive": (seen, self.width, gates * packet),
        }
        for end, (inputs, width, outputs) in ends.items():
            layers = {"in": (inputs, width), "out": (width, outputs)}
            layers |= {f"block{at}": (2 * width, 2 * width) for at in range(len(self.dilations))}
            for name, shape in layers.items():
                shapes |= {f"{end}.{name}": shape, f"{end}.{name}.bias": shape[1:]}
        return shapes

    def parameters(self, end: str) -> int:
        own = (shape for name, shape in self.shapes().items() if name.startswith(end))
        return self.symbols + sum(map(math.prod, own))

    def multiply_adds(self, end: str) -> int:
        """For one packet, at the `send` or the `receive` end."""
        return sum(
            math.prod(shape) * (self.frames if name.endswith(("project", "restore")) else 1)
            for name, shape in self.shapes().items()
            if name.startswith(end) and len(shape) == 2
        )


def end_on(side: Side, link: Link) -> str:
    return "send" if link.sender == side else "receive"


def multiply_adds_per_s(designs: Sequence[tuple[Link, Design]], side: Side) -> float:
    return sum(
        design.multiply_adds(end_on(side, link)) * link.frame_rate / design.frames
        for link, design in designs
    )


def share_of(link: Link, links: tuple[Link, ...]) -> float:
    """A first guess at how much the link matters. Training moves bits where they count."""
    return 1.0 if link.leads(links) else LATER_SHARE


def choose_designs(info: HostInfo, settings: Train, kbps: float, rate: int) -> dict[str, Design]:
    """The widest networks that add no more work to a device than its half of the model has."""
    for width in (settings.width,) if settings.width else WIDTHS:
        designs = [
            (link, _design(link, info.links, settings, kbps, rate, width)) for link in info.links
        ]
        if all(multiply_adds_per_s(designs, s) <= info.multiply_adds_per_s[s] for s in SIDES):
            break
    return {link.name: design for link, design in designs}


def _design(
    link: Link, links: tuple[Link, ...], settings: Train, kbps: float, rate: int, width: int
) -> Design:
    frames, share = link.frames_per_packet(settings.packet_ms), share_of(link, links)
    packet_ms = 1000 * frames / link.frame_rate
    # However wide a tensor is, it is made from the audio and has no more degrees of freedom.
    samples = packet_ms * rate / 1000
    symbols = max(4, round(share * min(SYMBOLS_PER_BIT * kbps * packet_ms, samples, MOST_SYMBOLS)))
    rank = math.ceil(min(1.5 * symbols, 1.25 * samples) / frames)
    rank = min(max(rank, LEAST_RANK), link.features)
    side_features = sum(link.side_inputs.values()) if settings.side_inputs else 0
    memory = math.floor(RECOVERY_MS / packet_ms) - 1
    context = 2 if memory > 0 else 1
    dilations = [d for at, d in enumerate(DILATIONS, 1) if 1 + sum(DILATIONS[:at]) <= memory]
    return Design(
        features=link.features,
        side_features=side_features,
        side_rank=min(rank, side_features),
        frames=frames,
        rank=rank,
        symbols=min(symbols, frames * rank),
        width=width if link.leads(links) else max(4, width * 3 // 4),
        context=context,
        dilations=tuple(dilations),
    )
