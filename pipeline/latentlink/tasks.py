"""Runs a stage's independent tasks, on local threads or on a Dask cluster."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from latentlink.cluster import cluster
from latentlink.config import Run
from latentlink.memory import reuse_batch_memory

log = logging.getLogger("latentlink")
Result = TypeVar("Result")

DEFAULT_MOST_WORKERS = 8
_thread = threading.local()


class _AboveBars(logging.Handler):
    """Speaks unless the program has set up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if not (log.propagate and logging.getLogger().handlers):
            tqdm.write(record.getMessage(), sys.stderr)


log.addHandler(_AboveBars())
log.setLevel(logging.INFO)


class AbandonedError(Exception):
    """Ends a task whose run was interrupted."""


def stop_if_abandoned() -> None:
    """Long tasks call this between batches, so that Ctrl-C need not wait for them."""
    if hasattr(_thread, "abandoned") and _thread.abandoned.is_set():
        raise AbandonedError


def progress(label: str, total: int | None, unit: str, initial: int = 0) -> tqdm:
    """A bar on a terminal, and an occasional line in a log file."""
    every_s = 0.2 if sys.stderr.isatty() else 20
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        initial=initial,
        leave=False,
        mininterval=every_s,
        maxinterval=max(10, every_s),
        delay=every_s,
    )


def local_workers(settings: Run) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return settings.workers or min(cores or 1, DEFAULT_MOST_WORKERS)


def for_writing(settings: Run) -> Run:
    """One thread more than there are cores keeps them busy while another waits for the disk."""
    return settings.model_copy(update={"workers": settings.workers or local_workers(settings) + 1})


@contextmanager
def _threads(count: int) -> Iterator[Executor]:
    # Threads suffice: decoding, resampling, checksums, TensorFlow and writes all release the GIL.
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(
        count, initializer=setattr, initargs=(_thread, "abandoned", abandoned)
    )
    with threadpool_limits(1, "blas"), pool:
        try:
            yield pool
        finally:
            abandoned.set()


def run_tasks(
    tasks: Sequence[Callable[[], Result]],
    settings: Run,
    label: str,
    unit: str,
    most_workers: int = sys.maxsize,
) -> list[Result]:
    """The tasks' results, in order. A task may run twice, if its first worker dies."""
    if not tasks:
        return []
    workers = min(local_workers(settings), most_workers)
    with progress(label, len(tasks), unit) as bar:
        if not settings.scheduler and workers == 1:
            # On this thread, where a debugger and Ctrl-C reach them.
            return list(counted(map(_call, tasks), bar))
        with cluster(settings.scheduler) if settings.scheduler else _threads(workers) as executor:
            futures = [executor.submit(_call, task) for task in tasks]
            try:
                for future in counted(as_completed(futures), bar):
                    future.result()
            finally:
                for future in futures:
                    future.cancel()
            return [future.result() for future in futures]


def _call(task: Callable[[], Result]) -> Result:
    reuse_batch_memory()
    return task()


def counted(items: Iterable[Result], bar: tqdm) -> Iterator[Result]:
    for item in items:
        bar.update()
        yield item


def ahead(items: Iterator[Result]) -> Iterator[Result]:
    """Makes the next item on another thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        item: Result | None = next(items)
        while item is not None:
            following = pool.submit(next, items, None)  # type: ignore[call-overload]
            yield item
            item = following.result()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Waits until no other process is writing to `folder`. A killed holder frees the lock."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".latentlink.lock", is_singleton=True)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.warning("waiting for another run that is writing to %s", folder)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
