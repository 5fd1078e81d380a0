"""Decides whether a training step runs under XLA, by timing real steps both ways."""

import math
import time
from pathlib import Path
from typing import Any

import numpy as np

from latentlink.backend import keras, tf
from latentlink.devices import Pace
from latentlink.errors import LatentlinkError
from latentlink.host.speed import fastest
from latentlink.memory import release_memory, reusing_all_memory

TIMED_STEPS = 4


def choose_xla(model: Any, data: Any, told: bool | None, path: Path) -> None:
    """Timing trains the model a little. The choice is kept in `path`: it changes the last bits."""
    model.make_test_function()  # Validation is too short to repay compiling.
    known = Pace.find(path)
    decided = known.xla if known and told is None else told
    seconds, functions = {}, {}
    # XLA compiles first, so that the peak of its compiler does not come on top of other graphs.
    for option in (True, False) if decided is None else (decided,):
        release_memory()
        model.jit_compile, model.train_function = option, None
        seconds[option], functions[option] = _seconds(model, data), model.train_function
    xla = fastest(dict(sorted(seconds.items())))
    if decided is None:
        Pace(xla=xla, batch_size=1).write(path)
    elif xla and math.isinf(seconds[xla]):
        raise LatentlinkError("The model has an operation that XLA lacks. Set train.xla = false.")
    model.jit_compile, model.train_function = xla, functions[xla]


def _seconds(model: Any, data: Any) -> float:
    marks: list[float] = []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: marks.append(time.perf_counter())
    )
    try:
        model.fit(data, steps_per_epoch=1, shuffle=False, verbose=0)
    except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
        return math.inf  # The model has an operation that XLA lacks.
    release_memory()  # The compiler's.
    with reusing_all_memory():
        model.fit(data, steps_per_epoch=TIMED_STEPS, callbacks=[clock], shuffle=False, verbose=0)
    return float(np.diff(marks).min())
