import json
from bisect import bisect_right
from itertools import accumulate

import numpy as np
import pytest

from latentlink import Codec
from latentlink.entropy.packets import PacketCoder, PacketWriter, Quantiser
from latentlink.entropy.tables import LARGEST_SYMBOL, Tables
from support import ROOT

GOLDEN = ROOT / "tests/fixtures/format-1"


def decode_as_documented(packet, tables):
    """Written from docs/packets.md, in plain integers, without constriction."""
    if not packet:
        return [0] * tables.symbols
    words = iter(np.frombuffer(packet + bytes(-len(packet) % 4), ">u4").tolist())
    offset, width = next(words, 0) << 32 | next(words, 0), 2**64 - 1

    def read(starts):
        nonlocal offset, width
        scale = width >> 24
        index = bisect_right(starts, offset // scale) - 1
        end = starts[index + 1] if index + 1 < len(starts) else 2**24
        offset, width = offset - scale * starts[index], scale * (end - starts[index])
        if width < 2**32:
            offset, width = offset << 32 | next(words, 0), width << 32
        return index

    def from_table(counts):
        return read(list(accumulate((256 * int(count) for count in counts[:-1]), initial=0)))

    mode = from_table(tables.modes) if len(tables.modes) > 1 else 0
    tokens = [from_table(row) for row in tables.tokens[mode]]
    folded = [t if t < 16 else 2 ** (t - 12) + read(range(0, 2**24, 2 ** (36 - t))) for t in tokens]
    return [value // 2 if value % 2 == 0 else -(value + 1) // 2 for value in folded]


def symbols(seed, count, width):
    generator = np.random.default_rng(seed)
    levels = generator.choice([0.1, 0.6, 4], (count, 1)) * np.linspace(1.5, 0.2, width)
    return np.rint(generator.laplace(0, levels)).astype(np.int32)


@pytest.mark.parametrize(
    ("seed", "width", "modes"), [(0, 1, 1), (1, 7, 4), (2, 60, 4), (3, 300, 1)]
)
def test_any_symbols_come_back(seed, width, modes):
    tables = Tables.fit(symbols(seed, 5000, width), modes)
    coder, rows, generator = (
        PacketCoder(tables),
        symbols(seed + 9, 300, width),
        np.random.default_rng(seed),
    )
    wild = generator.random(rows.shape) < 0.02
    rows[wild] = generator.choice([-1, 1], wild.sum()) * 2 ** generator.uniform(0, 22.9, wild.sum())
    rows[0], rows[1], rows[2] = LARGEST_SYMBOL, -LARGEST_SYMBOL, 0
    packets = coder.encode(rows)
    np.testing.assert_array_equal(coder.decode(packets), rows)
    for row, packet in zip(rows, packets, strict=True):
        assert coder.encode(row[None]) == [packet]
        assert decode_as_documented(packet, tables) == row.tolist()
        assert bool(packet) == row.any()


def ideal_bits(row, tables):
    folded = [2 * value if value >= 0 else -2 * value - 1 for value in row.tolist()]
    raw = [value.bit_length() - 1 if value >= 16 else 0 for value in folded]
    tokens = [12 + bits if bits else value for value, bits in zip(folded, raw, strict=True)]
    chances = np.c_[tables.modes, tables.tokens[:, range(len(row)), tokens]] / 2**16
    return sum(raw) - np.log2(chances).sum(1).max()


def test_bytes_are_close_to_the_ideal_length():
    tables, rows = Tables.fit(symbols(0, 8000, 40), 6), symbols(1, 2000, 40)
    rows = rows[rows.any(1)][:500]
    ideal = np.array([ideal_bits(row, tables) for row in rows]) / 8
    spare = [*map(len, PacketCoder(tables).encode(rows))] - ideal
    assert 0.15 < spare.mean() < 0.45
    assert spare.max() <= 1.01


def test_golden_packets():
    codec, golden = Codec.load(GOLDEN / "codec"), json.loads((GOLDEN / "packets.json").read_text())
    for text, row in golden.items():
        assert codec.coder.encode(np.int32([row]))[0].hex() == text
        assert codec.coder.decode([bytes.fromhex(text)]).tolist() == [row]
        assert decode_as_documented(bytes.fromhex(text), codec.tables) == row


@pytest.mark.parametrize("cap", [2, 3, 8])
def test_a_cap_is_never_passed(cap):
    writer = PacketWriter(
        PacketCoder(Tables.fit(symbols(0, 3000, 30), 2)), Quantiser(max_bytes=cap)
    )
    rows = symbols(1, 100, 30) * np.geomspace(1, 1e12, 100)[:, None]
    assert max(map(len, writer.write(rows))) == cap


def test_the_sender_steers_toward_its_mean():
    values = np.random.default_rng(0).laplace(0, 0.5, (3000, 30))
    coder = PacketCoder(Tables.fit(np.rint(values).astype(np.int32), 1))
    free = np.mean([*map(len, PacketWriter(coder, Quantiser()).write(values))])
    writer = PacketWriter(coder, Quantiser(mean_bytes=0.85 * free, steering_packets=100))
    assert np.mean([*map(len, writer.write(values))]) == pytest.approx(0.85 * free, rel=0.04)


@pytest.mark.parametrize("seed", range(4))
def test_the_sender_rounds_as_documented_however_its_input_is_cut(seed):
    generator = np.random.default_rng(seed)
    values, steering = generator.laplace(0, 0.8, (400, 20)), [10, 100, 500, 2000][seed]
    coder = PacketCoder(Tables.fit(np.rint(values).astype(np.int32), 1))
    writer = PacketWriter(coder, Quantiser(mean_bytes=3, steering_packets=steering))
    pieces = np.split(values, np.sort(generator.integers(400, size=30)))
    packets, debt = [packet for piece in pieces for packet in writer.write(piece)], 0
    for at, (row, packet) in enumerate(zip(values, packets, strict=True)):
        if at % min(64, max(1, steering // 16)) == 0:
            threshold = max(0.4, 0.5 + 0.3 * debt)
        rounded = np.sign(row) * np.floor(np.maximum(0, abs(row) + 1 - threshold))
        np.testing.assert_array_equal(coder.decode([packet])[0], rounded)
        debt = np.clip(debt + (len(packet) / 3 - 1) / steering, -1, 3)
