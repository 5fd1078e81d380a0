"""One tensor's examples on disk, and the streams that feed them to `fit()`.

Records are read by offset, so shuffling permutes indices and needs no buffer of examples.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from itertools import count, groupby
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from latentlink.errors import LatentlinkError
from latentlink.manifest import MANIFEST, Count, Record
from latentlink.records import caching, example, tfrecord
from latentlink.records.feeding import aligned, feed, in_batches
from latentlink.records.shards import Receipt, ShardIndex, ShardManifest, ShardWriter

Precision = Literal["float32", "float16"]
FRAMES_PER_BATCH, FRAMES_PER_CROP = 2048, 256
VALUES_PER_GROUP = 1 << 21


class Statistics(Record):
    """Of each feature: each index of the tensor's last axis."""

    frames: Count
    mean: list[float]
    std: list[float]
    minimum: list[float]
    maximum: list[float]


class Moments:
    """Running statistics, merged as Chan et al. do so that a large mean costs no precision."""

    def __init__(self, frames: int, summary: np.ndarray) -> None:
        self.frames = frames
        self.summary = summary.astype(np.float64)  # mean, variance, minimum, maximum by feature

    def __add__(self, other: "Moments") -> "Moments":
        ours, theirs = self.summary, other.summary
        if ours.shape != theirs.shape:  # The last axis varies, so it does not hold features.
            return self._pooled() + other._pooled()
        frames = self.frames + other.frames
        share, shift = other.frames / frames, theirs[0] - ours[0]
        variance = (1 - share) * ours[1] + share * theirs[1] + share * (1 - share) * shift**2
        bounds = np.minimum(ours[2], theirs[2]), np.maximum(ours[3], theirs[3])
        return Moments(frames, np.stack([ours[0] + share * shift, variance, *bounds]))

    def _pooled(self) -> "Moments":
        mean, variance, low, high = self.summary
        pooled = [[mean.mean()], [variance.mean() + mean.var()], [low.min()], [high.max()]]
        return Moments(self.frames * len(mean), np.array(pooled))

    def statistics(self) -> Statistics:
        mean, variance, low, high = self.summary.tolist()
        std = np.sqrt(variance).tolist()
        return Statistics(frames=self.frames, mean=mean, std=std, minimum=low, maximum=high)


class LatentManifest(ShardManifest):
    FORMAT = "latents"
    name: str
    dtype: Precision
    statistics: Statistics

    @model_validator(mode="after")
    def _shapes_fit_their_records(self) -> Self:
        width = np.dtype(self.dtype).itemsize
        runs = [run for shard in self.shards for run in shard.runs]
        if not all(0 < math.prod(run.shape) * width <= run.size - 16 for run in runs):
            raise ValueError("a shape does not fit its record")
        if len({len(run.shape) for run in runs}) != 1:
            raise ValueError("there are no records, or their ranks differ")
        return self

    @classmethod
    def gather(cls, name: str, dtype: Precision, receipts: Sequence[Receipt]) -> Self:
        details = (receipt.details for receipt in receipts)
        moments = (Moments(entry["frames"], np.array(entry["summary"])) for entry in details)
        statistics = reduce(Moments.__add__, moments).statistics()
        shards = tuple(receipt.shard for receipt in receipts)
        return cls(shards=shards, name=name, dtype=dtype, statistics=statistics)


class LatentWriter:
    def __init__(self, name: str, shard: ShardWriter) -> None:
        self._name = name
        self._shard = shard
        self._moments: Moments | None = None

    def add(self, batch: np.ndarray, summary: np.ndarray) -> None:
        """`summary` is the batch's mean, variance, minimum and maximum, [4, feature]."""
        if not np.isfinite(summary).all():
            hint = " Use float32: float16 ends at 65,504." if batch.dtype == np.float16 else ""
            raise LatentlinkError(f"The output of {self._name} holds NaN or Inf.{hint}")
        shape = batch.shape[1:]
        features = {
            "shape": example.integers(shape),
            "dtype": example.raw(batch.dtype.name.encode()),
        }
        opening = example.serialise(features | {"latent": example.raw(batch[:1])})[:-1]
        head, values = b"".join(opening), example.raw(batch)[1]
        size = len(values) // len(batch)
        for start in range(0, len(values), size):
            self._shard.add([head, values[start : start + size]], shape)
        moments = Moments(batch.size // summary.shape[1], summary)
        self._moments = self._moments + moments if self._moments else moments

    @property
    def receipt(self) -> Receipt:
        return self._shard.receipt

    def finish(self) -> None:
        assert self._moments is not None
        self._shard.details = {
            "frames": self._moments.frames,
            "summary": self._moments.summary.tolist(),
        }


@contextmanager
def latent_writers(paths: Mapping[str, Path]) -> Iterator[dict[str, LatentWriter]]:
    """One shard for each named tensor. None appears unless the block succeeds."""
    with ExitStack() as shards:
        writers = {
            name: LatentWriter(name, shards.enter_context(ShardWriter.create(path)))
            for name, path in paths.items()
        }
        yield writers
        for writer in writers.values():
            writer.finish()
    for name, path in paths.items():
        caching.written(path, writers[name].receipt.shard.size)


class LatentStore:
    """The latents in `folder`, as `extract` wrote them. Examples come back as float32."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self._manifest = LatentManifest.read(self.folder / MANIFEST)
        self._index = ShardIndex(self.folder, self._manifest)
        self._dtype = np.dtype(self._manifest.dtype)
        self.name = self._manifest.name
        self.statistics = self._manifest.statistics
        self.shape = tuple(
            sizes[0] if len(set(sizes)) == 1 else None
            for sizes in zip(*{run.shape for run in self._index.runs}, strict=True)
        )
        """One example's shape, with None along an axis that varies."""

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, number: int) -> np.ndarray:
        return self._batch([range(len(self))[number]])[0]

    def __repr__(self) -> str:
        return f"LatentStore({self.name!r}: {len(self)} examples of shape {self.shape})"

    def dataset(self, batch_size: int = 8, shuffle: bool = True, seed: int | None = None) -> Any:
        """A `tf.data.Dataset` of `(z, z)` batches of whole examples.

        With `shuffle`, every epoch has a new order over all shards. Without, the order is the
        source's. Examples of different shapes never share a batch, so nothing is padded.
        """
        if batch_size < 1:
            raise LatentlinkError("batch_size must be at least 1")
        self._check()
        groups: dict[Any, list[np.ndarray]] = defaultdict(list)
        first = 0
        for place, (shape, runs) in enumerate(groupby(self._index.runs, lambda run: run.shape)):
            size = sum(run.records for run in runs)
            groups[shape if shuffle else place].append(np.arange(first, first + size))
            first += size
        members = [np.concatenate(parts) for parts in groups.values()]
        seeds = np.random.SeedSequence(seed)

        def epoch() -> Iterator[np.ndarray]:
            generator = np.random.default_rng(seeds.spawn(1)[0])
            order = generator.permutation if shuffle else np.asarray
            batches = [
                numbers[start : start + batch_size]
                for numbers in map(order, members)
                for start in range(0, len(numbers), batch_size)
            ]
            for place in order(np.arange(len(batches))):
                yield self._batch(batches[place].tolist())

        batches = sum(-(-len(numbers) // batch_size) for numbers in members)
        return feed(epoch, (None, *self.shape), batches).map(_twice)

    def frames(
        self,
        batch_frames: int = FRAMES_PER_BATCH,
        shuffle: bool = True,
        seed: int | None = None,
    ) -> Any:
        """Like `dataset`, for an autoencoder that works frame by frame.

        A batch is [crop, frame, ...]: short crops from different examples, about `batch_frames`
        frames in all. An epoch covers every frame.
        """
        return frame_dataset(self, batch_frames, min(FRAMES_PER_CROP, batch_frames), shuffle, seed)

    def lengths(self) -> np.ndarray:
        """How many frames each example has."""
        if len(self.shape) < 2:
            raise LatentlinkError(f"{self.name} has no time axis to crop. Use dataset() instead.")
        self._check()
        runs = self._index.runs
        return np.repeat([run.shape[0] for run in runs], [run.records for run in runs])

    def crops(self, numbers: Sequence[int], starts: Sequence[int], frames: int) -> np.ndarray:
        """[crop, frame, ...]: `frames` frames of each numbered example, from its start."""
        frame_shape = self._index[numbers[0]].shape[1:]
        batch = aligned((len(numbers), frames, *frame_shape), self._dtype)
        frame_bytes = batch[0, 0].nbytes
        places = []
        for number, start in zip(numbers, starts, strict=True):
            path, offset, size, shape = self._index[number]
            offset += size - tfrecord.FOOTER_BYTES - (shape[0] - start) * frame_bytes
            caching.start_reading(path, offset, frames * frame_bytes)
            places.append((path, offset))
        for crop, (path, offset) in zip(batch, places, strict=True):
            with path.open("rb", buffering=0) as file:
                tfrecord.read_into(file, offset, crop.data.cast("B"))
        return batch.astype(np.float32, copy=False)

    def _batch(self, numbers: Sequence[int]) -> np.ndarray:
        places = [self._index[number] for number in numbers]
        batch = aligned((len(places), *places[0].shape), np.dtype(np.float32))
        size = batch[0].size * self._dtype.itemsize
        for path, rows in groupby(enumerate(places), lambda row: row[1].path):
            with path.open("rb", buffering=0) as file:
                for row, place in rows:
                    values = tfrecord.read_record(file, place.offset, place.size)[0][-size:]
                    batch[row] = np.frombuffer(values, self._dtype).reshape(place.shape)
        return batch

    def _check(self) -> None:
        ShardIndex(self.folder, self._manifest)


def _twice(batch: Any) -> tuple[Any, Any]:
    return batch, batch


def frame_dataset(
    source: Any,
    batch_frames: int,
    crop_frames: int,
    shuffle: bool,
    seed: int | None,
    first_epoch: int = 0,
) -> Any:
    """Streams crops of anything that has a `LatentStore`'s `lengths`, `crops` and `shape`."""
    lengths = source.lengths()
    pieces = -(-lengths.min() // crop_frames)
    frames = int(-(-lengths.min() // pieces))
    counts = -(-lengths // frames)
    numbers = np.repeat(np.arange(len(lengths)), counts)
    starts = (np.arange(len(numbers)) - np.repeat(np.cumsum(counts) - counts, counts)) * frames
    starts = np.minimum(starts, lengths[numbers] - frames)  # The last crop reaches back.
    size = max(1, batch_frames // frames)
    # Python hands over several batches at a time, and a short last batch on its own.
    batch_values = size * frames * math.prod(filter(None, source.shape[1:]))
    group, whole = size * max(1, VALUES_PER_GROUP // batch_values), len(numbers) // size * size
    ends = [*range(group, whole, group), whole]
    entropy, epochs = np.random.SeedSequence(seed).entropy, count(first_epoch)

    def epoch() -> Iterator[np.ndarray]:
        order = np.arange(len(numbers))
        if shuffle:
            np.random.default_rng([entropy, next(epochs)]).shuffle(order)  # type: ignore[arg-type]
        for picks in np.split(order, ends):
            if len(picks):
                crops = source.crops(numbers[picks].tolist(), starts[picks].tolist(), frames)
                yield crops.reshape(-1, min(size, len(picks)), *crops.shape[1:])

    groups = feed(epoch, (None, None, frames, *source.shape[1:]), None)
    return in_batches(groups, -(-len(numbers) // size)).map(_twice)
