"""A Dask cluster as an executor."""

import logging
import random
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from latentlink.errors import LatentlinkError, cause, missing_extra

SCHEDULER_TIMEOUT_S = 15
BACKGROUND_DRAWERS = ("dask.sizeof", "distributed.comm.core", "distributed.utils_comm")
_dasks_own_random = random.Random()


@contextmanager
def cluster(scheduler: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("run.scheduler", "cluster") from None
    try:
        client = Client(scheduler, timeout=SCHEDULER_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LatentlinkError(f"run.scheduler: cannot reach {scheduler}: {cause(error)}") from None
    with client:
        if not client.nthreads():
            logging.getLogger("latentlink").info("waiting for a worker to join %s", scheduler)
        yield client.get_executor(pure=False)


def keep_dask_off_global_random() -> None:
    """Keras seeds each layer from `random`, and Dask's own thread draws from it at any moment.
    A seeded model would then start from other weights on a worker."""
    for name in filter(sys.modules.get, BACKGROUND_DRAWERS):
        vars(sys.modules[name])["random"] = _dasks_own_random
