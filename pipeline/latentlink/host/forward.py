"""One forward pass that gives several tensors, ready to store, with their statistics."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from latentlink.backend import as_graph, keras, tf
from latentlink.errors import LatentlinkError, suggestion
from latentlink.host.graph import call_names, is_functional, output_names
from latentlink.host.watching import watching

Taps = Callable[[Any], Mapping[str, Any]]
Stored = dict[str, tuple[np.ndarray, np.ndarray]]
"""Each tensor's batch, and its mean, variance, minimum and maximum by feature."""


class Forward:
    """Runs a model in a graph, as `predict()` would. Its variants share one trace of the model."""

    def __init__(self, function: Callable[[Any], Any], xla: bool = False) -> None:
        self._function = as_graph(function, jit_compile=xla, reduce_retracing=True)
        self._pruned: dict[str, Forward] = {}

    @classmethod
    def of(cls, taps: Taps, dtype: str) -> "Forward":
        def stored(inputs: Any) -> dict[str, tuple[Any, Any]]:
            values = {name: tf.cast(value, dtype) for name, value in taps(inputs).items()}
            return {name: (value, _summary(value)) for name, value in values.items()}

        return cls(stored)

    def __call__(self, inputs: Any, device: str) -> Stored:
        with tf.device(device):
            return keras.tree.map_structure(_shared, self._function(inputs))

    @cached_property
    def under_xla(self) -> "Forward":
        return Forward(lambda inputs: self._function(inputs), xla=True)

    def only(self, name: str) -> "Forward":
        """Skips all of the model that this one tensor does not need."""
        pruned = Forward(lambda inputs: {name: self._function(inputs)[name]})
        return self._pruned.setdefault(name, pruned)


def _shared(tensor: Any) -> np.ndarray:
    return tensor._numpy()  # `numpy()` would copy a CPU tensor.


def _summary(value: Any) -> Any:
    features = tf.shape(value)[-1] if value.shape.rank > 1 else 1
    rows = tf.reshape(tf.cast(value, tf.float32), (-1, features))
    mean = tf.reduce_mean(rows, 0)
    variance = tf.reduce_mean(tf.math.squared_difference(rows, mean), 0)
    return tf.stack([mean, variance, tf.reduce_min(rows, 0), tf.reduce_max(rows, 0)])


def layer_taps(model: Any, names: Sequence[str]) -> Taps:
    """The outputs of named layers of any model, nested or subclassed too."""
    layers = {name: _find_layer(model, name) for name in names}

    def taps(inputs: Any) -> dict[str, Any]:
        with watching(list(layers.values())) as calls:
            model(inputs, training=False)
        found: dict[str, Any] = {}
        for name, layer in layers.items():
            outputs = [call.outputs for call in calls if call.layer is layer]
            if isinstance(layer, keras.layers.InputLayer):
                outputs = [keras.tree.flatten(inputs)[[p.name for p in model.inputs].index(name)]]
            if not outputs:
                raise LatentlinkError(f"The model never calls its layer {name!r}")
            outputs = _as_written(model, layer, outputs)
            for call, output in zip(call_names(name, len(outputs)), outputs, strict=True):
                flat = keras.tree.flatten(output)
                found |= zip(output_names(call, len(flat)), map(_real, flat), strict=True)
        return found

    return taps


def _real(value: Any) -> Any:
    value = tf.convert_to_tensor(value)
    if value.dtype.is_complex:
        return tf.stack([tf.math.real(value), tf.math.imag(value)], -1)
    return value


def _as_written(model: Any, layer: Any, outputs: list[Any]) -> list[Any]:
    """Keras runs a shared layer's calls by depth, which need not be the order of writing."""
    depths = model._nodes_by_depth if is_functional(model) else {}
    nodes = [node for depth in sorted(depths, reverse=True) for node in depths[depth]]
    order = [layer._inbound_nodes.index(node) for node in nodes if node.operation is layer]
    return [outputs[at] for at in np.argsort(order)] if len(order) == len(outputs) else outputs


def _find_layer(model: Any, name: str) -> Any:
    """By name at the top, then anywhere below. `outer/inner` settles a name that recurs."""
    outer, slash, inner = name.partition("/")
    if slash:
        return _find_layer(_find_layer(model, outer), inner)
    everywhere = list(model._flatten_layers(include_self=False))
    for layers in (model._flatten_layers(include_self=False, recursive=False), everywhere):
        found = [layer for layer in layers if layer.name == name]
        if len(found) > 1:
            raise LatentlinkError(
                f'Several nested layers are named {name!r}. Write "outer/{name}".'
            )
        if found:
            return found[0]
    hint = suggestion(name, (layer.name for layer in everywhere))
    raise LatentlinkError(f"{model.name} has no layer {name!r}.{hint}")
