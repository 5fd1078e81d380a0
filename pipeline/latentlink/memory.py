"""Tells the allocator and the garbage collector when to keep memory and when to give it back."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

GLIBC = platform.libc_ver()[0] == "glibc"
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -2, -3, -8
MOST_ARENAS = 8


@cache
def reuse_batch_memory() -> None:
    """By default each batch's pages go back to the system, and faulting them in again takes as
    long as reading the batch and training on it."""
    if GLIBC:
        for option, mebibytes in ((M_TRIM_THRESHOLD, 32), (M_TOP_PAD, 16), (M_MMAP_THRESHOLD, 16)):
            ctypes.CDLL(None).mallopt(option, mebibytes << 20)
        # Each arena keeps that much, and by default there are eight for each core.
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, min(max(2, os.cpu_count() or 1), MOST_ARENAS))


@contextmanager
def never_collected() -> Iterator[None]:
    """For a large import. Its objects all stay alive, yet would be walked in every collection."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        if was_on:
            gc.enable()


def release_memory() -> None:
    """Traced graphs die only in a full collection, and glibc keeps what they held until asked."""
    gc.collect()
    if GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
