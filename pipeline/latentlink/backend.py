"""TensorFlow and Keras, for modules that need them at import time."""

from functools import partial

from latentlink import quiet

quiet.tensorflow()

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

__all__ = ["as_graph", "keras", "tf"]

# AutoGraph stops at Keras's layers, so it would only spend a second on rewriting latentlink.
as_graph = partial(tf.function, autograph=False)
