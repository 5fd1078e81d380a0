"""Reads audio files block by block, resampled as `librosa.load` does it."""

import errno
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import soundfile
import soxr

from latentlink.audio.wav import checked_header
from latentlink.config import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from latentlink.errors import LatentlinkError
from latentlink.manifest import replacing

SUFFIXES = {".wav", ".wave", ".flac", ".rf64", ".ogg"}
BLOCK_FRAMES = 1 << 18
MAX_WAV_BYTES = (1 << 32) - 4096
UNKNOWN_FRAMES = 1 << 62


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def files_under(folder: Path) -> list[Path]:
    """Every audio file at any depth, through links, without the litter of file managers."""
    found = []
    pending: list[tuple[Path, tuple[Path, ...]]] = [(folder, (folder.resolve(),))]
    while pending:
        current, above = pending.pop()
        for entry in os.scandir(current):
            path = current / entry.name
            if is_litter(entry.name):
                continue
            if not entry.is_dir():
                found += [path] if path.suffix.lower() in SUFFIXES else []
            elif path.resolve() not in above:
                pending.append((path, (*above, path.resolve())))
    return sorted(found, key=str)


@dataclass(frozen=True)
class AudioFile:
    """A file whose header has been checked."""

    path: Path
    rate: int
    channels: int
    frames: int

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                header = checked_header(file, os.fstat(file.fileno()).st_size)
            if header is None:
                with soundfile.SoundFile(bytes(path)) as sound:
                    header = sound.samplerate, sound.channels, sound.frames
        except LatentlinkError as error:
            raise LatentlinkError(f"{path}: {error}") from None
        except soundfile.LibsndfileError as error:
            raise _unreadable(path, error) from None
        except OSError as error:
            raise LatentlinkError(f"{path}: {error.strerror}") from None
        rate, channels, frames = header
        if frames >= UNKNOWN_FRAMES:
            raise LatentlinkError(f"{path}: its header gives no length. Save it again as a file.")
        if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
            raise LatentlinkError(
                f"{path}: its rate of {rate:,} Hz is outside "
                f"{MIN_SAMPLE_RATE:,} to {MAX_SAMPLE_RATE:,} Hz"
            )
        return cls(path, rate, channels, frames)

    def samples_at(self, rate: int) -> int:
        return -(-self.frames * rate // self.rate)

    def ears(self, picked: tuple[int, int] | None) -> tuple[int, int]:
        """The left and right channel. A pick applies to files with more than two."""
        if picked and self.channels > max(picked):
            return picked
        if self.channels == 2:
            return (0, 1)
        if self.channels == 1:
            raise LatentlinkError(f"{self.path}: it is mono, and both ears are needed")
        raise LatentlinkError(
            f"{self.path}: it has {self.channels} channels. "
            "Pick the left and right with data.channels = [0, 1]."
        )

    def blocks(self, rate: int, channels: tuple[int, ...]) -> Iterator[np.ndarray]:
        """Float32 [channel, sample] blocks that add up to `samples_at(rate)` samples."""
        if rate == self.rate:
            yield from (block.T for block in self._decode(channels))
            return
        resampler = soxr.ResampleStream(self.rate, rate, len(channels), quality="HQ")
        missing = self.samples_at(rate)
        for block in self._decode(channels):
            resampled = resampler.resample_chunk(block)
            missing -= len(resampled)
            yield resampled.T
        last = resampler.resample_chunk(np.zeros((0, len(channels)), np.float32), last=True)
        yield np.pad(last[:missing], [(0, max(0, missing - len(last))), (0, 0)]).T

    def read(self, rate: int, channels: tuple[int, ...]) -> np.ndarray:
        empty = np.zeros((len(channels), 0), np.float32)
        return np.concatenate([empty, *self.blocks(rate, channels)], axis=1)

    def _decode(self, channels: tuple[int, ...]) -> Iterator[np.ndarray]:
        try:
            with soundfile.SoundFile(bytes(self.path)) as sound:
                if (sound.samplerate, sound.channels) != (self.rate, self.channels):
                    raise LatentlinkError(f"{self.path}: its header gives two different formats")
                # libsndfile reads 16 bits four times as fast if it need not convert them.
                dtype = "int16" if sound.subtype == "PCM_16" else "float32"
                for start in range(0, self.frames, BLOCK_FRAMES):
                    wanted = min(BLOCK_FRAMES, self.frames - start)
                    block = sound.read(wanted, dtype, always_2d=True)
                    if len(block) < wanted:
                        raise LatentlinkError(
                            f"{self.path}: cut short: {start + len(block):,} of its "
                            f"{self.frames:,} frames remain"
                        )
                    if channels != tuple(range(self.channels)):
                        block = np.ascontiguousarray(block[:, channels])
                    if dtype == "int16":
                        block = block * np.float32(2**-15)
                    elif not np.isfinite(block).all():
                        raise LatentlinkError(f"{self.path}: it holds NaN or Inf samples")
                    yield block
        except soundfile.LibsndfileError as error:
            raise _unreadable(self.path, error) from None


def _unreadable(path: Path, error: soundfile.LibsndfileError) -> LatentlinkError:
    return LatentlinkError(
        f"{path}: not readable as audio, or cut short or damaged: {error.error_string}"
    )


def recut(blocks: Iterable[np.ndarray], length: int) -> Iterator[np.ndarray]:
    """The same [channel, sample] audio in pieces of `length`, and then any shorter rest."""
    held: list[np.ndarray] = []
    filled = 0
    for block in blocks:
        while block.shape[1]:
            held.append(block[:, : length - filled])
            block = block[:, length - filled :]
            filled += held[-1].shape[1]
            if filled == length:
                yield held[0] if len(held) == 1 else np.concatenate(held, axis=1)
                held, filled = [], 0
    if held:
        yield np.concatenate(held, axis=1)


def write_wav(
    path: Path, blocks: Iterable[np.ndarray], rate: int, samples: int = 0, ears: int = 2
) -> None:
    """Writes [ear, sample] blocks as 32-bit float, which never clips."""
    kind = "WAV" if 8 * samples < MAX_WAV_BYTES else "RF64"
    with (
        replacing(path) as partial,
        soundfile.SoundFile(bytes(partial), "w", rate, ears, "FLOAT", format=kind) as sound,
    ):
        for block in blocks:
            try:
                sound.write(block.T)
            except (soundfile.LibsndfileError, AssertionError):  # How it reports a short write.
                raise OSError(errno.ENOSPC, "No space left on device") from None
