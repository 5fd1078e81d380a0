"""A file of packets: a header, each packet's length, the packets, and a checksum."""

import struct
import zlib
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Self

import numpy as np

from latentlink.entropy.packets import MAX_PACKET_BYTES
from latentlink.errors import LatentlinkError
from latentlink.manifest import NewerFormatError, write_file

MAGIC = b"LLNK"
VERSION = 1
HEADER = struct.Struct("<4sH8sQIB")  # magic, version, fingerprint, frames, packets, length width
MAX_PACKETS = 1 << 23
MAX_STREAM_BYTES = 1 << 30


@dataclass(frozen=True)
class Stream:
    fingerprint: str
    frames: int
    packets: list[bytes | None]

    def write(self, path: Path) -> None:
        if len(self.packets) > MAX_PACKETS:
            raise LatentlinkError(f"{path}: a stream holds at most {MAX_PACKETS:,} packets")
        lengths = [0 if packet is None else len(packet) + 1 for packet in self.packets]
        width = np.min_scalar_type(max(lengths, default=0)).itemsize
        fingerprint = bytes.fromhex(self.fingerprint)
        content = (
            HEADER.pack(MAGIC, VERSION, fingerprint, self.frames, len(lengths), width)
            + np.array(lengths, f"<u{width}").tobytes()
            + b"".join(filter(None, self.packets))
        )
        if len(content) + 4 > MAX_STREAM_BYTES:
            raise LatentlinkError(f"{path}: a stream holds at most 1 GiB")
        write_file(path, content + zlib.crc32(content).to_bytes(4, "little"))

    @classmethod
    def read(cls, path: Path) -> Self:
        if path.stat().st_size > MAX_STREAM_BYTES:
            raise LatentlinkError(f"{path} is over a stream's limit of 1 GiB")
        file = path.read_bytes()
        content = file[:-4]
        if not file.startswith(MAGIC):
            raise LatentlinkError(f"{path} is not a latentlink stream, or its start is damaged")
        if zlib.crc32(content) != int.from_bytes(file[-4:], "little"):
            raise LatentlinkError(f"{path} is damaged or cut short: its checksum does not match")
        version = int.from_bytes(content[4:6], "little")
        if version > VERSION:
            raise NewerFormatError(path, version, VERSION)
        malformed = LatentlinkError(f"{path} is damaged: its header does not match its content")
        if version != VERSION or len(content) < HEADER.size:
            raise malformed
        _, _, fingerprint, frames, count, width = HEADER.unpack_from(content)
        start = HEADER.size + count * width
        if width not in (1, 2, 4) or count > MAX_PACKETS or start > len(content):
            raise malformed
        lengths = np.frombuffer(content, f"<u{width}", count, HEADER.size).tolist()
        ends = list(accumulate((max(length - 1, 0) for length in lengths), initial=start))
        if ends[-1] != len(content) or max(lengths, default=0) > MAX_PACKET_BYTES + 1:
            raise malformed
        packets = [
            content[ends[index] : ends[index + 1]] if length else None
            for index, length in enumerate(lengths)
        ]
        return cls(fingerprint.hex(), frames, packets)
