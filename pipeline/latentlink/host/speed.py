"""Chooses XLA and the batch size by timing the model at hand: neither is always right."""

import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from latentlink.backend import tf

TIMING_S = 0.1
CLEAR_GAIN = 1.15
Option = TypeVar("Option")


def seconds_per_call(
    calls: Mapping[Option, Callable[[], object]], threads: int = 1
) -> dict[Option, float]:
    """With `threads` calling at once. Infinity where the model cannot run that way."""
    with ThreadPoolExecutor(max(2, threads)) as pool:

        def one_round(call: Callable[[], object]) -> float:
            start = time.perf_counter()
            ran = all(list(pool.map(_runs, [call] * threads)))
            return (time.perf_counter() - start) / threads if ran else math.inf

        # First calls compile, which takes only one core, so they overlap.
        usable = dict(zip(calls, pool.map(_runs, calls.values()), strict=True))
        seconds = dict.fromkeys(calls, math.inf)
        for option in filter(usable.get, calls):
            times: list[float] = []
            while len(times) < 2 or threads * sum(times) < TIMING_S:
                times.append(one_round(calls[option]))
            seconds[option] = min(times)
    return seconds


def _runs(call: Callable[[], object]) -> bool:
    try:
        call()
    except (tf.errors.OpError, ValueError, NotImplementedError):
        return False
    return True


def fastest(seconds: Mapping[Option, float]) -> Option:
    """A later option wins only by a clear margin, so that noise seldom changes the choice."""
    best, *others = seconds
    for option in others:
        if seconds[option] * CLEAR_GAIN < seconds[best]:
            best = option
    return best
