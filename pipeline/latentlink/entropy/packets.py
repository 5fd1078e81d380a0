"""One packet's symbols to the fewest whole bytes, and back. docs/formats.md has the format."""

import constriction
import numpy as np
from pydantic import Field

from latentlink.entropy.tables import (
    DIRECT_TOKENS,
    LARGEST_SYMBOL,
    TOTAL,
    Tables,
    fold,
    raw_bits_of,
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
    def __init__(self, tables: Tables) -> None:
        several = len(tables.modes) > 1
        self._mode_model = several and _models.Categorical(_exact(tables.modes), perfect=False)
        self._token_model = _models.Categorical(perfect=False)
        self._raw_model = _models.Uniform()
        self._token_weights = _exact(tables.tokens)
        self._mode_costs = _costs(tables.modes)
        self._token_costs = _costs(tables.tokens).reshape(len(tables.modes), -1).T.copy()
        self._rows = np.arange(tables.symbols) * tables.tokens.shape[2]
        self.symbols = tables.symbols

    def encode(self, symbols: np.ndarray) -> bytes:
        """[symbol] int32 values. All zeros make an empty packet."""
        folded = fold(symbols)
        largest = folded.max()
        if not largest:
            return b""
        tokens = folded if largest < DIRECT_TOKENS else tokens_of(folded)
        costs = self._token_costs.take(self._rows + tokens, axis=0).sum(0)
        mode = int((costs + self._mode_costs).argmin())
        encoder = _queue.RangeEncoder()
        if self._mode_model:
            encoder.encode(mode, self._mode_model)
        encoder.encode(tokens, self._token_model, self._token_weights[mode])
        if largest >= DIRECT_TOKENS:
            large = tokens >= DIRECT_TOKENS
            sizes = (1 << raw_bits_of(tokens[large])).astype(np.int32)
            encoder.encode(folded[large] - sizes, self._raw_model, sizes)
        return _shortest(encoder)

    def decode(self, packet: bytes) -> np.ndarray:
        if not packet:
            return np.zeros(self.symbols, np.int32)
        words = np.frombuffer(packet + bytes(-len(packet) % 4), ">u4").astype(np.uint32)
        try:
            decoder = _queue.RangeDecoder(words)
            mode = decoder.decode(self._mode_model) if self._mode_model else 0
            folded = decoder.decode(self._token_model, self._token_weights[mode])
            if folded.max() >= DIRECT_TOKENS:
                large = folded >= DIRECT_TOKENS
                sizes = (1 << raw_bits_of(folded[large])).astype(np.int32)
                folded[large] = sizes + decoder.decode(self._raw_model, sizes)
        except AssertionError:
            raise LatentlinkError("A packet is damaged: this codec cannot have made it") from None
        return unfold(folded)


def _costs(table: np.ndarray) -> np.ndarray:
    return np.rint(-256 * np.log2(table / TOTAL)).astype(np.int64)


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
    """Rounds and codes one packet after another, keeping to the byte budget."""

    STEERING_GAIN = 0.3
    LOWEST_THRESHOLD, HIGHEST_DEBT = 0.4, 3.0

    def __init__(self, coder: PacketCoder, quantiser: Quantiser) -> None:
        self._coder = coder
        self._quantiser = quantiser
        self._debt = 0.0  # Bytes over budget, as a share of the steering time's bytes.

    def write(self, values: np.ndarray) -> bytes:
        """[symbol] floats, in units of the quantiser's step."""
        settings = self._quantiser
        threshold = max(settings.threshold + self.STEERING_GAIN * self._debt, self.LOWEST_THRESHOLD)
        packet = self._coder.encode(quantise(values, threshold))
        while settings.max_bytes is not None and len(packet) > settings.max_bytes:
            threshold *= 1.15
            packet = self._coder.encode(quantise(values, threshold))
        if settings.mean_bytes:
            debt = self._debt + (len(packet) / settings.mean_bytes - 1) / settings.steering_packets
            self._debt = min(max(debt, -1.0), self.HIGHEST_DEBT)
        return packet


def quantise(values: np.ndarray, threshold: float) -> np.ndarray:
    size = np.minimum(np.maximum(np.abs(values) + (1 - threshold), 0), LARGEST_SYMBOL)
    return np.copysign(size, values).astype(np.int32)
