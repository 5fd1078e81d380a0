"""A trained codec, frozen: latents to packets and back. It needs no TensorFlow."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from latentlink.codec.design import Design
from latentlink.codec.network import Network
from latentlink.entropy.packets import MAX_PACKET_BYTES, PacketCoder, PacketWriter, Quantiser
from latentlink.entropy.tables import MAX_MODES, TOKENS, Tables
from latentlink.errors import LatentlinkError
from latentlink.link import Link
from latentlink.manifest import Document, key_of, write_file

DESCRIPTION, ARRAYS = "codec.json", "arrays.bin"
MAX_ARRAY_BYTES = 1 << 30
VALUES_AT_ONCE = 1 << 17  # So that the networks work within the cache.
LARGEST_FLOAT = float(np.finfo(np.float32).max)
Side = Mapping[str, Any] | None


class CodecFile(Document):
    FORMAT = "codec"
    link: Link
    design: Design
    quantiser: Quantiser
    target_kbps: float
    modes: Annotated[int, Field(ge=1, le=MAX_MODES)]
    arrays_sha256: str

    @model_validator(mode="after")
    def _design_fits_link(self) -> Self:
        sides = (0, sum(self.link.side_inputs.values()))
        whole = bool(self.design.side_features) == bool(self.design.side_rank)
        if (
            self.design.features != self.link.features
            or self.design.side_features not in sides
            or not whole
        ):
            raise ValueError("the design does not fit the link")
        return self

    def shapes(self) -> dict[str, tuple[int, ...]]:
        tables = {"modes": (self.modes,), "tokens": (self.modes, self.design.symbols, TOKENS)}
        return tables | dict(sorted(self.design.shapes().items()))


class Codec:
    """Compresses one link. Each packet holds `frames_per_packet` frames and needs no other."""

    def __init__(
        self,
        link: Link,
        design: Design,
        weights: Mapping[str, np.ndarray],
        tables: Tables,
        quantiser: Quantiser,
        target_kbps: float,
    ) -> None:
        self.link, self.design, self.tables, self.quantiser = link, design, tables, quantiser
        self.weights = {name: weights[name].astype("<f4") for name in sorted(design.shapes())}
        for array in self.weights.values():
            array.flags.writeable = False
        parts = (tables.modes.astype("<i4"), tables.tokens.astype("<i4"), *self.weights.values())
        self._arrays = b"".join(part.tobytes() for part in parts)
        self._file = CodecFile(
            link=link,
            design=design,
            quantiser=quantiser,
            target_kbps=target_kbps,
            modes=len(tables.modes),
            arrays_sha256=hashlib.sha256(self._arrays).hexdigest(),
        )
        # In float64, a value rounds to the same symbol however many packets are computed at once.
        precise = {name: array.astype(np.float64) for name, array in self.weights.items()}
        self._network = Network(design, precise, np)
        self.coder = PacketCoder(tables)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        folder = Path(folder)
        if not (folder / DESCRIPTION).is_file():
            raise LatentlinkError(
                f"{folder} is not a codec: it has no {DESCRIPTION}. "
                "A codec is a folder such as runs/first/codecs/8kbps/<link>."
            )
        file, path = CodecFile.read(folder / DESCRIPTION), folder / ARRAYS
        shapes = file.shapes()
        size = 4 * sum(map(math.prod, shapes.values()))
        if size > MAX_ARRAY_BYTES:
            raise LatentlinkError(f"{folder} is over a codec's limit of 1 GiB")
        content = path.read_bytes() if path.is_file() and path.stat().st_size == size else b""
        if not content or hashlib.sha256(content).hexdigest() != file.arrays_sha256:
            raise LatentlinkError(f"{path} is missing or damaged")
        arrays, offset = {}, 0
        for name, shape in shapes.items():
            dtype = "<i4" if name in ("modes", "tokens") else "<f4"
            arrays[name] = np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape)
            offset += arrays[name].nbytes
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise LatentlinkError(f"{path} is damaged: it holds NaN or Inf")
        tables = Tables(arrays["modes"], arrays["tokens"])
        return cls(file.link, file.design, arrays, tables, file.quantiser, file.target_kbps)

    def save(self, folder: str | Path) -> list[Path]:
        write_file(Path(folder, ARRAYS), self._arrays)
        self._file.write(Path(folder, DESCRIPTION))
        return [Path(folder, ARRAYS), Path(folder, DESCRIPTION)]

    @property
    def frames_per_packet(self) -> int:
        return self.design.frames

    @property
    def packet_ms(self) -> float:
        return 1000 * self.design.frames / self.link.frame_rate

    @property
    def target_kbps(self) -> float:
        """Of the link's direction: all of that direction's links together."""
        return self._file.target_kbps

    @property
    def side_inputs(self) -> tuple[str, ...]:
        """The receiver's own tensors that `decompress` reads."""
        return tuple(sorted(self.link.side_inputs)) if self.design.side_features else ()

    @property
    def fingerprint(self) -> str:
        return key_of(self._file.arrays_sha256, self.design.model_dump())

    def __repr__(self) -> str:
        return f"Codec({self.link.name!r}, {self.target_kbps:g} kbit/s, {self.fingerprint})"

    def compress(self, latent: Any) -> list[bytes]:
        """[frame, feature] to packets. The last frame is repeated to fill the last packet."""
        return self.sender().compress(latent)

    def decompress(self, packets: Sequence[bytes | None], side: Side = None) -> np.ndarray:
        """Packets, with None for a lost one, to the [frame, feature] of whole packets."""
        return self.receiver().decompress(packets, side)

    def sender(self) -> "Sender":
        return Sender(self)

    def receiver(self) -> "Receiver":
        return Receiver(self)

    @property
    def _packets_at_once(self) -> int:
        widest = max(self.design.features, self.design.side_features)
        return max(1, VALUES_AT_ONCE // (self.design.frames * widest))


class Sender:
    """Compresses a stream in pieces of whole packets, to the same bytes as in one piece."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._history: dict[str, Any] = {}
        self._writer = PacketWriter(codec.coder, codec.quantiser)
        self._ended = False

    def compress(self, latent: Any) -> list[bytes]:
        codec, size = self._codec, self._codec.frames_per_packet
        frames = _frames(latent, codec.link.name, codec.link.features)
        if self._ended:
            raise LatentlinkError(
                f"The stream ended with a piece that was not whole packets of {size} frames"
            )
        self._ended = len(frames) % size != 0
        packets: list[bytes] = []
        for start in range(0, len(frames), codec._packets_at_once * size):
            piece = frames[start : start + codec._packets_at_once * size]
            values = codec._network.analyse(whole_packets(piece, size), self._history)
            packets += self._writer.write(values)
        return packets


class Receiver:
    """Decompresses a stream in pieces, to the same values as in one piece."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._history: dict[str, Any] = {}

    def decompress(self, packets: Sequence[bytes | None], side: Side = None) -> np.ndarray:
        codec, size = self._codec, self._codec.frames_per_packet
        if not all(
            packet is None
            or (isinstance(packet, bytes | bytearray) and len(packet) <= MAX_PACKET_BYTES)
            for packet in packets
        ):
            raise LatentlinkError(
                "decompress takes a list of packets: bytes of at most 128 KiB, or None"
            )
        own = [self._own(side or {}, name, len(packets)) for name in codec.side_inputs]
        restored = np.empty((len(packets) * size, codec.link.features), np.float32)
        for start in range(0, len(packets), codec._packets_at_once):
            piece = packets[start : start + codec._packets_at_once]
            span = slice(start * size, (start + len(piece)) * size)
            symbols = codec.coder.decode(piece).astype(float)
            lost = np.array([[packet is None] for packet in piece], float)
            frames = (
                whole_packets(np.hstack([tensor[span] for tensor in own]), size) if own else None
            )
            values = codec._network.synthesise(symbols, lost, frames, self._history)
            restored[span] = values.clip(-LARGEST_FLOAT, LARGEST_FLOAT)
        return restored

    def _own(self, side: Mapping[str, Any], name: str, packets: int) -> np.ndarray:
        if name not in side:
            raise LatentlinkError(
                f"The codec for {self._codec.link.name} needs the receiver's own tensor: "
                f"pass side={{{name!r}: array}}"
            )
        frames = _frames(side[name], name, self._codec.link.side_inputs[name])
        size = self._codec.frames_per_packet
        if -(-len(frames) // size) != packets:
            raise LatentlinkError(
                f"{name} has {len(frames)} frames, but {packets} packets hold {packets * size}. "
                "Give the same stretch of time, with None for each lost packet."
            )
        return frames


def whole_packets(frames: np.ndarray, size: int) -> np.ndarray:
    missing = -len(frames) % size
    return np.vstack([frames, frames[-1:].repeat(missing, 0)]) if missing else frames


def _frames(values: Any, name: str, features: int) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], -1)
    if array.dtype.kind not in "fiu" or array.ndim < 2 or math.prod(array.shape[1:]) != features:
        raise LatentlinkError(
            f"{name} must be numbers of shape [frames, {features}], "
            f"not {array.dtype} of shape {list(array.shape)}"
        )
    if array.size and not max(float(array.max()), -float(array.min())) <= LARGEST_FLOAT:
        raise LatentlinkError(f"{name} holds NaN or Inf, or values past the range of float32")
    return array.reshape(len(array), features)
