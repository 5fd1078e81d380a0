"""Hands NumPy batches to `fit()` without copying them."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from latentlink.memory import undo_generator_setting
from latentlink.quiet import tensorflow

ALIGNMENT = 64
BATCHES_AHEAD = 2


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that TensorFlow can adopt as it is."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def feed(epoch: Callable[[], Iterator[Any]], shapes: Any, batches: int | None) -> Any:
    """A dataset of what `epoch()` yields: float32 arrays of one shape, or a dict of shapes."""
    tf = tensorflow()
    if isinstance(shapes, dict):
        signature = {name: tf.TensorSpec(shape) for name, shape in shapes.items()}
    else:
        signature = tf.TensorSpec(shapes)

    def started() -> Iterator[Any]:
        undo_generator_setting()
        return epoch()

    dataset = tf.data.Dataset.from_generator(started, output_signature=signature)
    if batches is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(batches))
    options = tf.data.Options()
    options.autotune.enabled = False  # It would grow buffers up to half of the free memory.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.prefetch(BATCHES_AHEAD).with_options(options)


def in_batches(groups: Any, batches: int) -> Any:
    """The slices of each element. Unlike `unbatch`, this shares their memory."""
    data = tensorflow().data
    slices = groups.flat_map(data.Dataset.from_tensor_slices)
    return slices.apply(data.experimental.assert_cardinality(batches))
