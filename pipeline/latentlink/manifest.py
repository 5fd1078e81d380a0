"""Small versioned JSON files that say what a folder holds and what it was made from."""

import csv
import hashlib
import io
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from latentlink.errors import LatentlinkError

MAX_MANIFEST_BYTES = 256 << 20
MANIFEST = "manifest.json"
PARTIAL = re.compile(r"\..+\.[0-9a-f]{8}\.partial")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")

Count = Annotated[int, Field(ge=0, le=1 << 48)]
FileName = Annotated[str, Field(pattern=r"^[^./\\\x00][^/\\\x00]*$", max_length=255)]


def key_of(*parts: Any) -> str:
    """A short hash of anything that JSON can hold."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def stamp(path: Path) -> tuple[int, int, int]:
    """Differs after any write to the file, even one that restores its size and date."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_file(path: Path, content: bytes | str) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A text that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = io.StringIO()
    table = csv.writer(text)
    for row in (columns, *rows):
        table.writerow(
            f"'{cell}"
            if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
            else cell
            for cell in row
        )
    write_file(path, text.getvalue())


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Document(Record):
    """A record that is a file of its own, with a format name, a version and a checksum."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int] = 1

    def write(self, path: Path) -> None:
        content = self.model_dump(mode="json")
        header = {"format": f"latentlink/{self.FORMAT}", "version": self.VERSION}
        write_file(path, json.dumps(header | {"checksum": key_of(content)} | content, indent=1))

    @classmethod
    def read(cls, path: Path) -> Self:
        content = read_json(path)
        if content.pop("format", None) != f"latentlink/{cls.FORMAT}":
            raise LatentlinkError(f"{path} is not a latentlink {cls.FORMAT} file")
        version, checksum = content.pop("version", None), content.pop("checksum", None)
        if isinstance(version, int) and version > cls.VERSION:
            raise NewerFormatError(path, version, cls.VERSION)
        if version != cls.VERSION or checksum != key_of(content):
            raise LatentlinkError(f"{path} is damaged: its checksum does not match")
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"]))
            raise LatentlinkError(f"{path} is damaged: {where}: {fault['msg']}") from None

    @classmethod
    def find(cls, path: Path) -> Self | None:
        """The document, or None where it is missing or damaged and so must be made again."""
        try:
            return cls.read(path)
        except NewerFormatError:
            raise
        except LatentlinkError:
            return None


class NewerFormatError(LatentlinkError):
    def __init__(self, path: Path, version: int, known: int) -> None:
        super().__init__(
            f"{path} has format version {version}, and this latentlink reads up to {known}. "
            "It was written by a newer release: upgrade latentlink."
        )


def read_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise LatentlinkError(f"{path} is missing")
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise LatentlinkError(f"{path} is over the limit of {MAX_MANIFEST_BYTES >> 20} MiB")
    try:
        content = from_json(path.read_bytes(), allow_inf_nan=False)
    except ValueError as error:
        raise LatentlinkError(f"{path} is damaged: {error}") from None
    if not isinstance(content, dict):
        raise LatentlinkError(f"{path} is damaged: it is not a JSON object")
    return content


class Outputs(Document):
    """Marks a folder of plain files as finished. Written last."""

    FORMAT = "outputs"
    key: str
    files: dict[str, str]

    @classmethod
    def seal(cls, folder: Path, key: str, files: list[Path]) -> None:
        digests = {
            Path(os.path.relpath(path, folder)).as_posix(): file_digest(path) for path in files
        }
        cls(key=key, files=digests).write(folder / MANIFEST)

    def faults(self, folder: Path) -> list[str]:
        return [
            f"{folder / name} is missing or was changed"
            for name, digest in self.files.items()
            if not (folder / name).is_file() or file_digest(folder / name) != digest
        ]

    @classmethod
    def fresh(cls, folder: Path, key: str) -> bool:
        found = cls.find(folder / MANIFEST)
        return found is not None and found.key == key and not found.faults(folder)
