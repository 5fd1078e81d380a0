"""Stereo clips as `tf.train.Example` records."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from latentlink.config import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from latentlink.errors import LatentlinkError
from latentlink.manifest import MANIFEST
from latentlink.records import example, tfrecord
from latentlink.records.shards import Location, ShardIndex, ShardManifest, ShardWriter

NOISY = ("noisy_left", "noisy_right")
CLEAN = ("clean_left", "clean_right")


@dataclass(frozen=True)
class Clip:
    scene: str
    noisy: np.ndarray  # [ear, sample]
    clean: np.ndarray | None

    def write(self, writer: ShardWriter) -> None:
        clean = self.noisy[:, :0] if self.clean is None else self.clean
        ears = zip(NOISY + CLEAN, (*self.noisy, *clean), strict=True)
        features = {name: example.floats(ear) for name, ear in ears}
        features["scene"] = example.raw(self.scene.encode())
        writer.add(example.serialise(features), self.noisy.shape)


def read_ears(path: Path, offset: int, size: int) -> tuple[str | None, list[np.ndarray]]:
    """A record's scene name and its four float lists. Those that it lacks are empty."""
    with path.open("rb") as file:
        features = example.parse(tfrecord.read_record(file, offset, size)[0])
    ears = []
    for name in NOISY + CLEAN:
        kind, payload = features.get(name, (example.FLOAT_LIST, b""))
        if kind != example.FLOAT_LIST or len(payload) % 4:
            raise LatentlinkError(f"its feature {name} is not a float list")
        ears.append(np.frombuffer(payload, "<f4"))
    scene = str(features["scene"][1], "utf-8", "replace") if "scene" in features else None
    return scene, ears


def read_clip(location: Location) -> Clip:
    scene, ears = read_ears(*location[:3])
    return Clip(scene or "", np.stack(ears[:2]), np.stack(ears[2:]) if len(ears[2]) else None)


class AudioManifest(ShardManifest):
    FORMAT = "audio"
    sample_rate: Annotated[int, Field(ge=MIN_SAMPLE_RATE, le=MAX_SAMPLE_RATE)]
    scenes: int
    unused_seconds: float
    """Audio too short to fill a segment."""
    trimmed_pairs: int
    skipped: tuple[str, ...]

    @model_validator(mode="after")
    def _clips_are_stereo(self) -> Self:
        if any(run.shape[:-1] != (2,) for shard in self.shards for run in shard.runs):
            raise ValueError("a clip's shape is not [2, samples]")
        return self


class AudioStore:
    """One split's clips, in order."""

    def __init__(self, folder: Path) -> None:
        self.manifest = AudioManifest.read(folder / MANIFEST)
        self.index = ShardIndex(folder, self.manifest)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, number: int) -> Clip:
        return read_clip(self.index[number])

    @property
    def seconds(self) -> float:
        samples = sum(run.records * run.shape[-1] for run in self.index.runs)
        return samples / self.manifest.sample_rate
