"""`tf.train.Example` bytes from arrays and back, without copying the arrays.

The protobuf API converts a float list value by value, which takes most of a plain encoder's time.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np

from latentlink.errors import LatentlinkError

Part = bytes | memoryview
BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3
Feature = tuple[int, Part]


def floats(values: np.ndarray) -> Feature:
    return FLOAT_LIST, raw(values.astype("<f4", copy=False))[1]


def raw(values: np.ndarray | bytes) -> Feature:
    if isinstance(values, bytes):
        return BYTES_LIST, values
    return BYTES_LIST, np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def integers(values: tuple[int, ...]) -> Feature:
    return INT64_LIST, b"".join(map(_varint, values))


def serialise(features: Mapping[str, Feature]) -> list[Part]:
    """Pieces whose concatenation is the message. The last feature's values are its last bytes."""
    parts: list[Part] = []
    for name, (kind, payload) in features.items():
        parts += [_entry_head(name, kind, len(payload)), payload]
    return [_opening(1, sum(map(len, parts))), *parts]


@lru_cache(maxsize=64)
def _entry_head(name: str, kind: int, size: int) -> bytes:
    head = b""
    for number in (1, kind, 2):  # The list's values, the feature's kind, the entry's value.
        head = _opening(number, len(head) + size) + head
    head = _opening(1, len(name)) + name.encode() + head
    return _opening(1, len(head) + size) + head


def parse(message: memoryview) -> dict[str, tuple[int, memoryview]]:
    """Each feature's kind and the bytes of its packed values, or of its first string."""
    features = {}
    for _, entries in _fields(message):
        for _, entry in _fields(entries):
            pair = dict(_fields(entry))
            for kind, values in _fields(pair.get(2, entry[:0])):
                payload = next((value for _, value in _fields(values)), values[:0])
                features[str(pair.get(1, b""), "utf-8", "replace")] = kind, payload
    return features


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    return bytes([*encoded, value])


def _opening(number: int, length: int) -> bytes:
    return bytes([number << 3 | 2]) + _varint(length)


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    offset = 0
    while offset < len(message):
        tag, length, size = message[offset], 0, 0
        for size, byte in enumerate(message[offset + 1 : offset + 11], 1):
            length |= (byte & 127) << 7 * (size - 1)
            if byte < 128:
                break
        offset += 1 + size + length
        if tag & 7 != 2 or not size or offset > len(message):
            raise LatentlinkError("it is not a tf.train.Example with packed lists")
        yield tag >> 3, message[offset - length : offset]
