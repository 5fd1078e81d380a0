"""A packet's symbols to the fewest whole bytes, and back. docs/packets.md has the format."""

from collections.abc import Sequence

import constriction
import numpy as np
from pydantic import Field

from latentlink.entropy.tables import (
    DIRECT_BITS,
    DIRECT_TOKENS,
    LARGEST_SYMBOL,
    TOTAL,
    Tables,
    fold,
    tokens_of,
    unfold,
)
from latentlink.errors import LatentlinkError
from latentlink.manifest import Record

CODER_TOTAL = 1 << 24
MAX_PACKET_BYTES = 1 << 17
PADDING_BITS = 2.6
"""What ending on a whole byte adds to a packet, on average."""
_models = constriction.stream.model
_queue = constriction.stream.queue


def _exact(table: np.ndarray) -> np.ndarray:
    """Weights from which constriction rebuilds `table` exactly.

    It gives each entry one count of 2**24 and shares out the rest. These weights add up to that
    rest, so its scale factor is 1 and its float arithmetic is exact.
    """
    return table.astype(np.float64) * (CODER_TOTAL // TOTAL) - 1


class PacketCoder:
    """Takes many packets at a time, so that only the range coder itself runs once for each."""

    def __init__(self, tables: Tables) -> None:
        several = len(tables.modes) > 1
        self._mode_model = several and _models.Categorical(_exact(tables.modes), perfect=False)
        self._token_model = _models.Categorical(perfect=False)
        self._raw_model = _models.Uniform()
        self._token_weights = list(_exact(tables.tokens))
        self._mode_costs = _costs(tables.modes)
        self._token_costs = _costs(tables.tokens).reshape(len(tables.modes), -1).T.copy()
        self._rows = np.arange(tables.symbols) * tables.tokens.shape[2]
        self.symbols = tables.symbols

    def encode(self, symbols: np.ndarray) -> list[bytes]:
        """[packet, symbol] int32 values. All zeros make an empty packet."""
        folded = fold(symbols)
        largest = folded.max(1).tolist()
        tokens = folded if max(largest) < DIRECT_TOKENS else tokens_of(folded)
        costs = self._token_costs.take(self._rows + tokens, axis=0).sum(1, np.int32)
        modes = (costs + self._mode_costs).argmin(1).tolist()
        packets = [b""] * len(symbols)
        for at, mode in enumerate(modes):
            if largest[at]:
                encoder = _queue.RangeEncoder()
                if self._mode_model:
                    encoder.encode(mode, self._mode_model)
                encoder.encode(tokens[at], self._token_model, self._token_weights[mode])
                if largest[at] >= DIRECT_TOKENS:
                    large, sizes = _escapes(tokens[at])
                    encoder.encode(folded[at, large] - sizes, self._raw_model, sizes)
                packets[at] = _shortest(encoder)
        return packets

    def decode(self, packets: Sequence[bytes | None]) -> np.ndarray:
        """[packet, symbol] int32 values, with zeros for a lost packet."""
        folded, decoders = np.zeros((len(packets), self.symbols), np.int32), {}
        try:
            for at, packet in enumerate(packets):
                if packet:
                    words = np.frombuffer(packet + bytes(-len(packet) % 4), ">u4")
                    decoders[at] = decoder = _queue.RangeDecoder(words.astype(np.uint32))
                    mode = decoder.decode(self._mode_model) if self._mode_model else 0
                    folded[at] = decoder.decode(self._token_model, self._token_weights[mode])
            for at, largest in enumerate(folded.max(1).tolist()):
                if largest >= DIRECT_TOKENS:
                    large, sizes = _escapes(folded[at])
                    folded[at, large] = sizes + decoders[at].decode(self._raw_model, sizes)
        except AssertionError:
            raise LatentlinkError("A packet is damaged: this codec cannot have made it") from None
        return unfold(folded)


def _escapes(tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which tokens have raw bits after them, and how many values each of those stands for."""
    large = tokens >= DIRECT_TOKENS
    return large, 1 << tokens[large] - (DIRECT_TOKENS - DIRECT_BITS)


def _costs(table: np.ndarray) -> np.ndarray:
    return np.rint(-256 * np.log2(table / TOTAL)).astype(np.int32)


def _shortest(encoder: "constriction.stream.queue.RangeEncoder") -> bytes:
    """The fewest bytes that, followed by zeros, lie in the encoder's final interval."""
    words, (lower, width) = encoder.pos()
    size = 4 * words + 8
    sealed = int.from_bytes(encoder.get_compressed().astype(">u4").tobytes().ljust(size, b"\0"))
    lowest = sealed - (sealed - lower) % (1 << 64)
    # The most trailing zero bits that any number in the interval has.
    spare_bytes = (((lowest - 1) ^ (lowest + width - 1)).bit_length() - 1) // 8
    return (-(-lowest >> 8 * spare_bytes)).to_bytes(size - spare_bytes)


class Quantiser(Record):
    """How a sender rounds. None of it concerns the receiver."""

    threshold: float = Field(0.5, gt=0, le=1)
    """A value becomes 1 rather than 0 from here on. Above 0.5 saves bytes."""
    mean_bytes: float | None = Field(None, ge=1e-9)
    """The packet size that the sender steers toward, over about `steering_packets`."""
    steering_packets: float = Field(1.0, ge=1)
    max_bytes: int | None = Field(None, ge=1)


class PacketWriter:
    """Rounds and codes a stream of packets, keeping to the byte budget."""

    STEERING_GAIN, STEERING_TURNS = 0.3, 16
    LOWEST_THRESHOLD, HIGHEST_DEBT = 0.4, 3.0
    MOST_AT_ONCE = 64

    def __init__(self, coder: PacketCoder, quantiser: Quantiser) -> None:
        self._coder = coder
        self._quantiser = quantiser
        self._debt = 0.0  # Bytes over budget, as a share of the steering time's bytes.
        # The threshold holds for a turn of several packets, which can so be rounded together.
        turn = quantiser.steering_packets / self.STEERING_TURNS
        self._turn = int(np.clip(turn if quantiser.mean_bytes else np.inf, 1, self.MOST_AT_ONCE))
        self._left = 0

    def write(self, values: np.ndarray) -> list[bytes]:
        """[packet, symbol] floats, in units of the quantiser's step."""
        packets: list[bytes] = []
        while len(packets) < len(values):
            if not self._left:
                steered = self._quantiser.threshold + self.STEERING_GAIN * self._debt
                self._left, self._threshold = self._turn, max(steered, self.LOWEST_THRESHOLD)
            rows = values[len(packets) : len(packets) + self._left]
            self._left -= len(rows)
            packets += map(self._charged, self._within_cap(rows))
        return packets

    def _within_cap(self, rows: np.ndarray) -> list[bytes]:
        threshold, cap = self._threshold, self._quantiser.max_bytes
        packets = self._coder.encode(quantise(rows, threshold))
        while cap and (over := [at for at, packet in enumerate(packets) if len(packet) > cap]):
            threshold *= 1.15
            smaller = self._coder.encode(quantise(rows[over], threshold))
            for at, packet in zip(over, smaller, strict=True):
                packets[at] = packet
        return packets

    def _charged(self, packet: bytes) -> bytes:
        settings = self._quantiser
        if settings.mean_bytes:
            debt = self._debt + (len(packet) / settings.mean_bytes - 1) / settings.steering_packets
            self._debt = min(max(debt, -1.0), self.HIGHEST_DEBT)
        return packet


def quantise(values: np.ndarray, threshold: float) -> np.ndarray:
    size = np.minimum(np.maximum(np.abs(values) + (1 - threshold), 0), LARGEST_SYMBOL)
    return np.copysign(size, values).astype(np.int32)
