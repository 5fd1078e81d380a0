"""Chooses XLA and the batch size by timing the model at hand: neither is always right."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from latentlink.backend import tf

TIMING_S = 0.1
CLEAR_GAIN = 1.15


def seconds_per_call(function: Callable[..., Any], batch: Any) -> float:
    """The best of a few calls after a first, or infinity where the model cannot run this way."""
    try:
        times: list[float] = []
        while len(times) < 3 or sum(times[1:]) < TIMING_S:
            start = time.perf_counter()
            function(batch)
            times.append(time.perf_counter() - start)
    except (tf.errors.OpError, ValueError, NotImplementedError):
        return math.inf
    return min(times[1:])


def fastest(options: Sequence[Any], seconds: Callable[[Any], float]) -> Any:
    """A later option wins only by a clear margin, so that noise seldom changes the choice."""
    best, best_seconds = options[0], seconds(options[0]) if len(options) > 1 else 0.0
    for option in options[1:]:
        if (taken := seconds(option)) * CLEAR_GAIN < best_seconds:
            best, best_seconds = option, taken
    return best
