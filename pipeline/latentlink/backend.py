"""TensorFlow and Keras, for modules that need them at import time."""

from latentlink import quiet

quiet.tensorflow()

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

__all__ = ["keras", "tf"]
