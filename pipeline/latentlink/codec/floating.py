"""The networks behind `mse_autoencoder`, whose code is sent as 32-bit floats."""

import math
from typing import Any

import numpy as np

from latentlink import usercode
from latentlink.backend import keras, tf
from latentlink.codec.klt import Klt
from latentlink.config import Train
from latentlink.errors import LatentlinkError, cause
from latentlink.host.split import SplitModel
from latentlink.host.watching import watching


class Linear(keras.Layer):
    """The default. Its code stays in the KLT's order, so a shorter code is a prefix of it."""

    def __init__(self, features: int, size: int) -> None:
        super().__init__(name="linear")
        self.size = size
        self.mean = self.add_weight(shape=(features,), initializer="zeros", trainable=False)
        self.analysis = self.add_weight(shape=(features, size), initializer="zeros")
        self.synthesis = self.add_weight(shape=(size, features), initializer="zeros")

    def start_from(self, klt: Klt) -> None:
        self.mean.assign(klt.mean)
        self.analysis.assign(klt.strongest(self.size))
        self.synthesis.assign(klt.strongest(self.size).T)

    def call(self, frames: Any) -> Any:
        return self.restored(frames, self.size, keras.ops)

    def restored(self, frames: Any, size: int, ops: Any = np) -> Any:
        """Through the first `size` values of the code."""
        mean, analysis, synthesis = (
            value.numpy() if ops is np else value.value
            for value in (self.mean, self.analysis, self.synthesis)
        )
        if size < self.size:
            analysis, synthesis = analysis[:, :size], synthesis[:size]
        # Taking the mean off after the product saves a pass over the wide tensor.
        return ops.dot(ops.dot(frames, analysis) - ops.dot(mean[None], analysis), synthesis) + mean


class InOwnLayout(keras.Layer):
    """A user's autoencoder, given the tensor in the shape that their model gives it."""

    def __init__(self, inner: Any, layout: Any) -> None:
        super().__init__(name="own")
        self.inner = inner
        self.restore, self.flatten = layout.restore, layout.flatten

    def call(self, frames: Any, training: bool = False) -> Any:
        restored = self.flatten(self.inner(self.restore(frames), training=training))
        # Strided layers round the length, and the model needs it unchanged.
        length = tf.shape(frames)[1]
        padding = [[0, 0], [0, tf.maximum(0, length - tf.shape(restored)[1])], [0, 0]]
        return tf.ensure_shape(tf.pad(restored[:, :length], padding), frames.shape)


def float_network(name: str, host: SplitModel, settings: Train) -> Any:
    """The untrained network for tensor `name`: the model's own, the builder's, or the default."""
    layout = host.layouts[name]
    if name in host.embedded:
        inner = host.embedded[name]
    elif settings.builder:
        link = next(link for link in host.links if link.name == name)
        try:
            inner = usercode.load(settings.builder)(link, **settings.args)
        except Exception as error:
            raise LatentlinkError(f"train.builder failed for {name}: {cause(error)}") from error
        if not isinstance(inner, keras.Layer):
            raise LatentlinkError(f"train.builder returned a {type(inner).__name__}, not a model")
    else:
        return Linear(layout.features, settings.code_size(layout.features))
    network = InOwnLayout(inner, layout)
    try:
        network(tf.zeros((1, layout.frames, layout.features)))
    except (ValueError, TypeError, tf.errors.OpError) as error:
        raise LatentlinkError(
            f"The autoencoder for {name} must take and return a batch of shape "
            f"{layout.shape[1:]}: {cause(error)}"
        ) from error
    return network


def code_size(network: Linear | InOwnLayout, frames: int, features: int) -> float:
    """Floats a frame in the code. In a user's autoencoder, that is the narrowest tensor."""
    if isinstance(network, Linear):
        return network.size
    layers = [layer for layer in network.inner._flatten_layers() if layer.weights]
    with watching([layer for layer in layers if not layer.name.endswith("_cell")]) as calls:
        network(np.zeros((1, frames, features), np.float32))
    outputs = (keras.tree.flatten(call.outputs)[0] for call in calls)
    return min((math.prod(output.shape) / frames for output in outputs), default=features)
