"""The scenes that encode reads: pairs of audio files, or the records of existing .tfr files."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from latentlink.audio.corpus import SPLITS, Scene, find_corpus, held_out, split_paths
from latentlink.audio.files import AudioFile
from latentlink.config import Data
from latentlink.errors import LatentlinkError
from latentlink.manifest import stamp
from latentlink.records import tfrecord
from latentlink.records.audio import read_ears

MOST_TRIM_S = 0.05


@dataclass(frozen=True)
class Signal:
    samples: int
    blocks: Iterator[np.ndarray]  # [ear, sample]


@dataclass(frozen=True, slots=True)
class FilePair:
    scene: Scene
    stamps: tuple[Any, ...]

    @classmethod
    def of(cls, scene: Scene) -> "FilePair":
        paths = (path for path in (scene.mixed, scene.target) if path)
        return cls(scene, tuple(stamp(path) if path.exists() else (0,) for path in paths))

    @property
    def name(self) -> str:
        return self.scene.name

    @property
    def size(self) -> int:
        return sum(size for size, *_ in self.stamps)

    def __str__(self) -> str:
        return " and ".join(str(path) for path in (self.scene.mixed, self.scene.target) if path)

    def signal(self, target: bool, data: Data) -> Signal | None:
        path = self.scene.target if target else self.scene.mixed
        if path is None:
            return None
        file = AudioFile.open(path)
        rate = data.sample_rate
        return Signal(file.samples_at(rate), file.blocks(rate, file.ears(data.channels)))


@dataclass(frozen=True)
class StoredRecord:
    path: Path
    stamps: tuple[Any, ...]
    number: int
    offset: int
    size: int

    @property
    def name(self) -> str:
        return f"{self.path.stem}-{self.number:06}"

    def __str__(self) -> str:
        return f"{self.path}, record {self.number}"

    def signal(self, target: bool, data: Data) -> Signal | None:
        try:
            ears = read_ears(self.path, self.offset, self.size)[1]
        except LatentlinkError as error:
            raise LatentlinkError(f"{self}: {error}") from None
        left, right = ears[2:] if target else ears[:2]
        role = "clean" if target else "noisy"
        if target and not len(left) and not len(right):
            return None
        if not len(left) or len(left) != len(right):
            raise LatentlinkError(
                f"{self}: {role}_left has {len(left)} values and {role}_right {len(right)}"
            )
        audio = np.stack([left, right])
        if not np.isfinite(audio).all():
            raise LatentlinkError(f"{self}: it holds NaN or Inf samples")
        return Signal(len(left), iter([audio]))


Recording = FilePair | StoredRecord


@dataclass(frozen=True)
class Recordings:
    splits: dict[str, list[Recording]]
    faults: dict[str, list[str]]
    notes: list[str]


def find_recordings(data: Data) -> Recordings:
    files = split_paths(data.dir, ".tfr")
    if "train" not in files or "train" in split_paths(data.dir):
        corpus = find_corpus(data)
        splits: dict[str, list[Recording]] = {
            split: [FilePair.of(scene) for scene in scenes]
            for split, scenes in corpus.scenes.items()
        }
        found = Recordings(splits, corpus.faults, corpus.notes)
    else:
        splits = {split: _records(files[split]) for split in SPLITS if split in files}
        found = Recordings(splits, {}, [])
    if "valid" not in splits:
        everything = splits["train"]
        held = held_out([recording.name for recording in everything], data.valid_share)
        splits["train"] = [recording for recording in everything if recording.name not in held]
        splits["valid"] = [recording for recording in everything if recording.name in held]
        found.notes.append(f"there is no valid split, so {len(held)} training scenes are held out")
    return found


def _records(path: Path) -> list[Recording]:
    spans, stamps = enumerate(tfrecord.spans(path)), (stamp(path),)
    return [StoredRecord(path, stamps, number, *span) for number, span in spans]


def open_pair(recording: Recording, data: Data) -> tuple[Signal, Signal | None]:
    noisy, clean = recording.signal(False, data), recording.signal(True, data)
    assert noisy is not None
    if clean and abs(noisy.samples - clean.samples) > MOST_TRIM_S * data.sample_rate:
        raise LatentlinkError(
            f"{recording}: their lengths are far apart: {noisy.samples / data.sample_rate:.3f} s "
            f"and {clean.samples / data.sample_rate:.3f} s"
        )
    return noisy, clean


def faults_of(recording: Recording, data: Data) -> list[str]:
    """Reads each half to its end, so that a fault in one does not hide a fault in the other."""
    faults = []
    for target in (False, True):
        try:
            signal = recording.signal(target, data)
            for _ in signal.blocks if signal else ():
                pass
        except LatentlinkError as error:
            faults.append(str(error))
    return faults
