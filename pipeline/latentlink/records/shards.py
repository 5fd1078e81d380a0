"""A folder of TFRecord shards, each with a receipt, and a manifest that is written last.

A shard's name holds the key of what it was made from. Its receipt appears once it is whole, which
is how an interrupted stage knows where to go on.
"""

import hashlib
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, BinaryIO, NamedTuple, Self

from pydantic import Field, model_validator

from latentlink.errors import LatentlinkError, listing
from latentlink.manifest import (
    MANIFEST,
    PARTIAL,
    Count,
    Document,
    FileName,
    Record,
    key_of,
    replacing,
    stamp,
)
from latentlink.records import tfrecord
from latentlink.records.example import Part

OWN_FILE = re.compile(r"\.?(\d{5,}-[0-9a-f]{16}\.tfrecord)(\.json)?")


class Run(NamedTuple):
    """Neighbouring records of one size, so that any record's offset is a product away."""

    records: Count
    size: Annotated[int, Field(ge=16, le=tfrecord.MAX_RECORD_BYTES + 16)]
    shape: Annotated[tuple[Count, ...], Field(max_length=16)]


class Shard(Record):
    file: FileName
    checksum: str
    runs: tuple[Run, ...]
    stamp: tuple[int, int, int]

    @property
    def records(self) -> int:
        return sum(run.records for run in self.runs)

    @property
    def size(self) -> int:
        return sum(run.records * run.size for run in self.runs)

    def fault(self, folder: Path, thorough: bool = False) -> str | None:
        """What is wrong with the file. One that nothing has touched is read only if `thorough`."""
        path = folder / self.file
        if not path.is_file():
            return f"{path} is missing"
        now = stamp(path)
        if now[0] != self.size:
            return f"{path} is cut short or was changed: it has {now[0]:,} of {self.size:,} bytes"
        if now == self.stamp and not thorough:
            return None
        digest = hashlib.sha256()
        try:
            with path.open("rb") as file:
                for offset, size in tfrecord.spans(path):
                    digest.update(tfrecord.read_record(file, offset, size)[1])
        except LatentlinkError as error:
            return str(error)
        return None if digest.hexdigest()[:16] == self.checksum else f"{path} was changed"


class Receipt(Document):
    FORMAT = "receipt"
    shard: Shard
    details: dict[str, Any]

    @staticmethod
    def beside(shard: Path) -> Path:
        return shard.with_name(f".{shard.name}.json")

    @classmethod
    def of_whole(cls, path: Path) -> Self | None:
        """The receipt of the shard at `path`, if that shard is finished and unharmed."""
        receipt = cls.find(cls.beside(path))
        if receipt is None or receipt.shard.fault(path.parent):
            return None
        if receipt.shard.stamp != stamp(path):
            shard = receipt.shard.model_copy(update={"stamp": stamp(path)})
            receipt = cls(shard=shard, details=receipt.details)
            receipt.write(cls.beside(path))
        return receipt


def shard_name(index: int, key: str) -> str:
    return f"{index:05}-{key}.tfrecord"


class ShardWriter:
    receipt: Receipt

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._records: list[tuple[int, tuple[int, ...]]] = []
        self._checksums: list[Part] = []
        self.details: dict[str, Any] = {}

    def add(self, message: Sequence[Part], shape: tuple[int, ...]) -> None:
        parts = tfrecord.framed(message)
        self._file.writelines(parts)
        self._records.append((sum(map(len, parts)), shape))
        self._checksums.append(parts[-1])

    def __len__(self) -> int:
        return len(self._records)

    def keep_first(self, count: int) -> None:
        del self._records[count:], self._checksums[count:]
        self._file.truncate(self._file.seek(sum(size for size, _ in self._records)))

    @classmethod
    @contextmanager
    def create(cls, path: Path) -> Iterator[Self]:
        with replacing(path) as partial, partial.open("wb") as file:
            writer = cls(file)
            yield writer
        runs: list[Run] = []
        for size, shape in writer._records:
            count = runs.pop().records if runs and runs[-1][1:] == (size, shape) else 0
            runs.append(Run(count + 1, size, shape))
        checksum = hashlib.sha256(b"".join(writer._checksums)).hexdigest()[:16]
        shard = Shard(file=path.name, checksum=checksum, runs=tuple(runs), stamp=stamp(path))
        writer.receipt = Receipt(shard=shard, details=writer.details)
        writer.receipt.write(Receipt.beside(path))


class ShardManifest(Document):
    shards: tuple[Shard, ...]

    @model_validator(mode="after")
    def _each_shard_once(self) -> Self:
        if len({shard.file for shard in self.shards}) < len(self.shards):
            raise ValueError("a shard is listed twice")
        return self

    @property
    def records(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def content_key(self) -> str:
        """Depends on the records alone, so touching a source file makes nothing stale."""
        return key_of([shard.checksum for shard in self.shards])

    def faults(self, folder: Path) -> list[str]:
        return [fault for shard in self.shards if (fault := shard.fault(folder))]

    def publish(self, folder: Path) -> None:
        """Makes this the folder's content, and deletes the shards that it replaces."""
        if self.find(folder / MANIFEST) != self:
            self.write(folder / MANIFEST)
        for path in leftovers(folder, {shard.file for shard in self.shards}):
            path.unlink(missing_ok=True)


def leftovers(folder: Path, wanted: set[str]) -> list[Path]:
    """Shards, receipts and unfinished files that latentlink made here and no longer wants."""
    return [
        path
        for path in (sorted(folder.iterdir()) if folder.is_dir() else [])
        if PARTIAL.fullmatch(path.name)
        or ((own := OWN_FILE.fullmatch(path.name)) and own[1] not in wanted)
    ]


def is_foreign(manifest: Path) -> bool:
    """Whether someone else wrote this file. One beside latentlink's shards is only damaged."""
    if not manifest.is_file() or any(
        OWN_FILE.fullmatch(at.name) for at in manifest.parent.iterdir()
    ):
        return False
    with manifest.open("rb") as file:
        return b"latentlink/" not in file.read(64)


def refuse_foreign_manifest(folder: Path) -> None:
    if is_foreign(path := folder / MANIFEST):
        raise LatentlinkError(f"{path} was not written by latentlink. Choose another folder.")


class Location(NamedTuple):
    path: Path
    offset: int
    size: int
    shape: tuple[int, ...]


class ShardIndex(Sequence[Location]):
    """Where each record of a checked folder is."""

    def __init__(self, folder: Path, manifest: ShardManifest) -> None:
        if faults := manifest.faults(folder):
            raise LatentlinkError(listing("These shards must be made again:", faults))
        self.runs: list[Run] = []
        self._places: list[tuple[Path, int]] = []
        for shard in manifest.shards:
            offsets = accumulate((run.records * run.size for run in shard.runs), initial=0)
            self._places += [(folder / shard.file, offset) for offset in offsets][:-1]
            self.runs += shard.runs
        self._firsts = list(accumulate((run.records for run in self.runs), initial=0))

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, index: Any) -> Any:
        if not 0 <= index < len(self):
            raise IndexError(index)
        number = bisect_right(self._firsts, index) - 1
        (path, offset), run = self._places[number], self.runs[number]
        return Location(path, offset + (index - self._firsts[number]) * run.size, *run[1:])
