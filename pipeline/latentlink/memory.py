"""Tells the allocator and the garbage collector when to keep memory and when to give it back."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

GLIBC = platform.libc_ver()[0] == "glibc"
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -2, -3, -4, -8
USUAL = {
    M_TRIM_THRESHOLD: 96 << 20,
    M_TOP_PAD: 16 << 20,
    M_MMAP_THRESHOLD: 32 << 20,
    M_MMAP_MAX: 65_536,
    M_ARENA_MAX: 1,  # Only the main arena can keep a block of over 64 MiB.
}
KEEPING_ALL = {M_TRIM_THRESHOLD: (1 << 31) - 1, M_MMAP_MAX: 0}


def _set(options: dict[int, int]) -> None:
    for option, value in options.items() if GLIBC else ():
        ctypes.CDLL(None).mallopt(option, value)


@cache
def reuse_batch_memory() -> None:
    """By default each batch's pages go back to the system, and faulting them in again takes as
    long as reading the batch and training on it."""
    _set(USUAL)


def undo_generator_setting() -> None:
    """The first `Dataset.from_generator` has glibc map every block of over 128 KiB anew."""
    _set({M_MMAP_THRESHOLD: USUAL[M_MMAP_THRESHOLD]})


@contextmanager
def reusing_all_memory() -> Iterator[None]:
    """For training, where every step frees and takes again the same hundreds of megabytes."""
    _set(KEEPING_ALL)
    try:
        yield
    finally:
        _set(USUAL)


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
