"""Hints to Linux's page cache, so that the disk works while the processor does."""

import os
import sys
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path

CACHED_BYTES, CACHED_FILES = 1 << 30, 256
_lock = threading.Lock()
_written: deque[tuple[Path, int]] = deque()


def start_reading(path: Path, offset: int, size: int) -> None:
    _advise(path, offset, size, "WILLNEED")


def written(path: Path, size: int) -> None:
    """Starts the file's write-back, and frees the pages of those written a gigabyte ago.

    Left alone, Linux takes fresh pages until memory is full, which is slower than reusing them,
    and stalls every writer whenever some gigabytes are unwritten.
    """
    _advise(path, 0, 0, "DONTNEED")  # On unwritten pages, this only starts their write-back.
    with _lock:
        _written.append((path, size))
        while len(_written) > CACHED_FILES or sum(size for _, size in _written) > CACHED_BYTES:
            _advise(_written.popleft()[0], 0, 0, "DONTNEED")


def _advise(path: Path, offset: int, size: int, advice: str) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # It is only a hint.
            file = os.open(path, os.O_RDONLY)
            try:
                os.posix_fadvise(file, offset, size, getattr(os, f"POSIX_FADV_{advice}"))
            finally:
                os.close(file)
