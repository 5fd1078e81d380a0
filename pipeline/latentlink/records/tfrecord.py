"""TFRecord framing: a length and its checksum, then the data and its checksum."""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from crc32c import crc32c

from latentlink.errors import LatentlinkError
from latentlink.records.example import Part

HEADER_BYTES, FOOTER_BYTES = 12, 4
MAX_RECORD_BYTES = (1 << 31) - 1  # Protobuf's own limit.


def _checksum(parts: Sequence[Part]) -> bytes:
    crc = 0
    for part in parts:
        crc = crc32c(part, crc)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def framed(parts: Sequence[Part]) -> list[Part]:
    size = sum(map(len, parts))
    if size > MAX_RECORD_BYTES:
        raise LatentlinkError("One example is over a record's limit of 2 GiB. Use shorter ones.")
    length = struct.pack("<Q", size)
    return [length + _checksum([length]), *parts, _checksum(parts)]


def spans(path: Path) -> Iterator[tuple[int, int]]:
    """Each record's offset and size, framing included."""
    offset, end = 0, path.stat().st_size
    with path.open("rb", buffering=0) as file:
        while offset < end:
            file.seek(offset)
            header = file.read(HEADER_BYTES)
            if header[8:] != _checksum([header[:8]]):
                raise LatentlinkError(
                    f"{path} is damaged at byte {offset:,}, or is not an uncompressed TFRecord file"
                )
            size = HEADER_BYTES + int.from_bytes(header[:8], "little") + FOOTER_BYTES
            if offset + size > end or size > MAX_RECORD_BYTES:
                raise LatentlinkError(f"{path} is cut short in the record at byte {offset:,}")
            yield offset, size
            offset += size


def read_record(file: BinaryIO, offset: int, size: int) -> tuple[memoryview, bytes]:
    """A record's data, verified, and its checksum."""
    record = np.empty(size, np.uint8).data
    read_into(file, offset, record)
    data, checksum = record[HEADER_BYTES:-FOOTER_BYTES], bytes(record[-FOOTER_BYTES:])
    if checksum != _checksum([data]):
        raise LatentlinkError(f"{file.name} is damaged in the record at byte {offset:,}")
    return data, checksum


def read_into(file: BinaryIO, offset: int, target: memoryview) -> None:
    file.seek(offset)
    if file.readinto(target) != len(target):  # type: ignore[attr-defined]
        raise LatentlinkError(f"{file.name} is cut short")
