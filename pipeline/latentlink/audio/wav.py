"""Checks a WAV header against the file's real size.

libsndfile reads a file that was cut short, or whose header was never finished, without a word.
"""

import struct
from dataclasses import dataclass
from typing import BinaryIO

from latentlink.errors import LatentlinkError

# Sizes that ffmpeg, sox, arecord and GStreamer write to a pipe, where they cannot seek back.
PIPE_SIZES = (0xFFFFFFFF, 0x7FFFFFFF, 0x80000000, 0x7FFF0000)
SOX_PIPE_SIZE = 0x7FFFF000
TAIL_BYTES = 1 << 16
MAX_CHUNKS = 4096
PCM, FLOAT, EXTENSIBLE = 1, 3, 0xFFFE
UNCOMPRESSED = (PCM, FLOAT, 6, 7, EXTENSIBLE)


@dataclass(frozen=True)
class _Riff:
    file: BinaryIO
    order: str
    size: int

    def chunk(self, offset: int) -> tuple[bytes, int] | None:
        if offset + 8 > self.size:
            return None
        self.file.seek(offset)
        return struct.unpack(f"{self.order}4sI", self.file.read(8).ljust(8))

    def only_metadata_from(self, offset: int) -> bool:
        """Whether the rest of the file is well-formed chunks or a tag, and so not audio."""
        for _ in range(MAX_CHUNKS):
            chunk = self.chunk(offset)
            if chunk is None:
                return True
            name, size = chunk
            if name.startswith(b"ID3") or (name.startswith(b"TAG") and self.size - offset == 128):
                return True
            if name[0] == 0 and offset % 2:
                offset += 1  # The pad byte after an odd size, which some writers leave out.
            elif all(32 <= letter < 127 for letter in name) and offset + 8 + size <= self.size:
                offset += 8 + size
            else:
                return False
        return False

    def end_of_piped_audio(self, start: int) -> int:
        begin = max(start, self.size - TAIL_BYTES)
        self.file.seek(begin)
        tail = self.file.read()
        found = [tail.find(name) for name in (b"LIST", b"id3 ", b"ID3 ", b"cue ")]
        found.append(tail.rfind(b"LIST"))
        ends = [begin + at for at in found if at >= 0 and self.only_metadata_from(begin + at)]
        return min(ends, default=self.size)


def checked_header(file: BinaryIO, size: int) -> tuple[int, int, int] | None:
    """The rate, the channels and the true frames. None for another format or a compressed WAV."""
    magic = file.read(12)
    if magic[:4] not in (b"RIFF", b"RIFX", b"RF64", b"BW64") or magic[8:] != b"WAVE":
        return None
    riff = _Riff(file, ">" if magic[:4] == b"RIFX" else "<", size)
    offset, layout, long_size = 12, None, None
    for _ in range(MAX_CHUNKS):
        chunk = riff.chunk(offset)
        if chunk is None:
            raise LatentlinkError("cut short: it ends before its audio starts")
        name, length = chunk
        if name == b"data":
            break
        body = file.read(16)
        if name == b"fmt " and len(body) == 16:
            layout = struct.unpack(f"{riff.order}HHIIHH", body)
        elif name == b"ds64" and len(body) == 16:
            long_size = struct.unpack("<QQ", body)[1]
        offset += 8 + length + length % 2
    if name != b"data" or layout is None:
        raise LatentlinkError("its header has no format before its audio")
    tag, channels, rate, _, frame_bytes, bits = layout
    if tag in UNCOMPRESSED and (not frame_bytes or frame_bytes != channels * -(-bits // 8)):
        raise LatentlinkError(
            f"its header gives {channels} channels of {bits} bits in {frame_bytes}-byte frames, "
            "which readers decode differently. Save it again as plain PCM."
        )
    start = offset + 8
    if long_size is not None and length == 0xFFFFFFFF:
        length = long_size
    elif start + length > size and (
        length in PIPE_SIZES or 0 <= SOX_PIPE_SIZE - length < frame_bytes
    ):
        length = riff.end_of_piped_audio(start) - start
    if start + length > size:
        raise LatentlinkError(
            f"cut short: {size - start:,} of its {length:,} bytes of audio remain"
        )
    if not riff.only_metadata_from(start + length):
        raise LatentlinkError(
            f"its header gives a data size of {length:,} bytes, but {size - start:,} follow. "
            "The recorder did not finish the file."
        )
    return (rate, channels, length // frame_bytes) if tag in UNCOMPRESSED else None
