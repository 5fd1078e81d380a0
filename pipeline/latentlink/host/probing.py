"""Learns a model's shapes, frame rates, cost and identity by tracing it."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentlink.backend import as_graph, keras, tf
from latentlink.errors import LatentlinkError
from latentlink.host import variables
from latentlink.host.graph import Graph, Step, replay
from latentlink.host.ports import Port
from latentlink.host.stereo import feed
from latentlink.host.watching import Call, watching
from latentlink.link import Side

# Most hops divide 230,400. The one sample more shows up models that need a whole number of hops.
EXTRA_SAMPLES = 230_401


class Trace:
    """The model traced for one input size. Nothing is computed unless a shape needs it."""

    def __init__(self, graph: Graph, ports: dict[Side, Port], batch: int, samples: int) -> None:
        self.batch, self.samples = batch, samples
        self.calls: dict[Step, list[Call]] = {}

        def every_value(audio: Any) -> dict[int, Any]:
            values = feed(ports, audio)
            for step in graph.steps:
                with watching(_weighted(step.layer)) as self.calls[step]:
                    values = replay([step], values)
            return {tensor: value for tensor, value in values.items() if tf.is_tensor(value)}

        self.function = as_graph(every_value).get_concrete_function(
            tf.TensorSpec((batch, 2, samples))
        )
        values = self.function.structured_outputs
        if not all(value.shape.is_fully_defined() for value in values.values()):
            values = self.function(tf.zeros((batch, 2, samples)))
        self.shapes = {tensor: tuple(value.shape) for tensor, value in values.items()}
        self.dtypes = {tensor: value.dtype for tensor, value in values.items()}

    def multiply_adds(self, step: Step) -> float:
        """For one example: each kernel's size times the places that it is applied at."""
        total = 0.0
        for call in self.calls[step]:
            taken, given = (_places(tensors) for tensors in (call.inputs, call.outputs))
            places = min(taken or given or 1, given or taken or 1)
            kernels = (value.shape for value in _own_variables(call.layer) if len(value.shape) > 1)
            total += places * sum(map(math.prod, kernels))
        return total


def _places(tensors: Any) -> int:
    first = next((value for value in keras.tree.flatten(tensors) if tf.is_tensor(value)), None)
    sizes = [] if first is None or first.shape.rank is None else first.shape[1:-1]
    return 0 if None in sizes else math.prod(sizes)


def _is_whole(layer: Any) -> bool:
    """Whether the layers inside are called in a loop, out of a trace's sight."""
    return isinstance(layer, keras.layers.RNN | keras.layers.TimeDistributed)


def _own_variables(layer: Any) -> list[Any]:
    if _is_whole(layer):
        return list(variables.flatten(variables.tree_of(layer)).values())
    return [value for _, value in variables.members(layer) if variables.is_variable(value)]


def _weighted(layer: Any) -> list[Any]:
    if not isinstance(layer, keras.Layer):
        return []
    inner = [] if _is_whole(layer) else [value for _, value in variables.members(layer)]
    found = [layer] if _own_variables(layer) else []
    return found + [leaf for value in inner for leaf in _weighted(value)]


def fingerprint(function: Any) -> str:
    """A hash of a concrete function's operations and of the values that it captures, not names."""
    definition = function.graph.as_graph_def()
    library = {inner.signature.name: inner for inner in definition.library.function}
    digest = hashlib.sha256()

    def add(nodes: Iterable[Any]) -> None:
        places: dict[str, int] = {}
        for node in nodes:
            sources = [(places.get(name.split(":")[0]), name.split(":")[1:]) for name in node.input]
            places[node.name] = len(places)
            digest.update(repr((node.op, sources)).encode())
            for name, value in sorted(node.attr.items()):
                if value.HasField("func"):
                    add(library[value.func.name].node_def)
                elif not name.startswith("_") and name not in ("config_proto", "token"):
                    digest.update(value.SerializeToString(deterministic=True))

    add(definition.node)
    held = {id(variable.handle): variable for variable in function.variables}
    for captured in function.captured_inputs:  # In the graph's order, which `variables` is not.
        if id(captured) in held or captured.dtype != tf.resource:
            digest.update(np.asarray(held.get(id(captured), captured)).tobytes())
    return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Layout:
    """Turns one tensor into [batch, frame, feature] and back."""

    shape: tuple[int, ...]
    dtype: Any
    time_axis: int
    hop: int

    @property
    def frames(self) -> int:
        return self.shape[self.time_axis]

    @property
    def _order(self) -> list[int]:
        rest = (axis for axis in range(1, len(self.shape)) if axis != self.time_axis)
        return [0, self.time_axis, *rest]

    @property
    def frame_shape(self) -> tuple[int, ...]:
        sizes = tuple(self.shape[axis] for axis in self._order[2:])
        return (*sizes, 2) if self.dtype.is_complex else sizes

    @property
    def features(self) -> int:
        return math.prod(self.frame_shape)

    def flatten(self, value: Any) -> Any:
        if self.time_axis != 1:
            value = tf.transpose(value, self._order)
        if self.dtype.is_complex:
            value = tf.stack([tf.math.real(value), tf.math.imag(value)], -1)
        return tf.cast(_regroup(value, (self.features,)), tf.float32)

    def restore(self, frames: Any) -> Any:
        value = _regroup(tf.cast(frames, self.dtype.real_dtype), self.frame_shape)
        if self.dtype.is_complex:
            value = tf.complex(value[..., 0], value[..., 1])
        return value if self.time_axis == 1 else tf.transpose(value, np.argsort(self._order))


def _regroup(value: Any, frame_shape: tuple[int, ...]) -> Any:
    if value.shape.rank is not None and tuple(value.shape[2:]) == frame_shape:
        return value
    return keras.ops.reshape(value, (*keras.ops.shape(value)[:2], *frame_shape))


class Timing:
    """Finds each tensor's time axis and hop, from a longer input where the model takes one."""

    def __init__(self, graph: Graph, ports: dict[Side, Port], trace: Trace) -> None:
        self._names = graph.names
        self._trace = trace
        self.longer: Trace | None = None
        self._responses: list[dict[int, Any]] = []
        if ports["left"].samples is None:
            try:
                self.longer = Trace(graph, ports, trace.batch + 1, trace.samples + EXTRA_SAMPLES)
            except (ValueError, TypeError, tf.errors.OpError):
                self.longer = None  # It takes only some lengths, so it is run in windows.

    def layout(self, tensor: int) -> Layout:
        shape, dtype = self._trace.shapes[tensor], self._trace.dtypes[tensor]
        found = None
        if len(shape) > 1 and shape[0] == self._trace.batch and not dtype.is_integer:
            found = self._by_growth(tensor) if self.longer else self._by_response(tensor)
        if found is None:
            raise LatentlinkError(
                f"{self._names[tensor]} must cross between the sides, but with shape {shape} and "
                f"type {dtype.name} it is not a batch of float frames along one time axis. "
                "Pin the layers around it so that another tensor crosses."
            )
        return Layout(shape, dtype, *found)

    def _by_growth(self, tensor: int) -> tuple[int, int] | None:
        assert self.longer is not None
        growth = np.subtract(self.longer.shapes[tensor], self._trace.shapes[tensor])[1:]
        if np.count_nonzero(growth) != 1:
            return None
        return int(growth.argmax()) + 1, max(1, round(EXTRA_SAMPLES / growth.max()))

    def _by_response(self, tensor: int) -> tuple[int, int]:
        """Disturbs the input early and late, and sees along which axis the effect moves."""
        samples, shape = self._trace.samples, self._trace.shapes[tensor]
        early, late = samples // 8, samples - samples // 8
        if not self._responses:
            noise = np.random.default_rng(0).normal(0, 0.1, (2, self._trace.batch, 2, samples))
            for start in (samples, early, late):
                audio = np.where(np.arange(samples) < start, noise[0], noise[1]).astype(np.float32)
                self._responses.append(self._trace.function(tf.constant(audio)))
        base, *moved = (np.asarray(response[tensor]) for response in self._responses)
        shifts = []
        for axis in range(1, len(shape)):
            others = tuple(rest for rest in range(len(shape)) if rest != axis)
            effects = (np.abs(value - base).mean(others) for value in moved)
            first, second = (int(np.argmax(effect > 0.1 * effect.max())) for effect in effects)
            shifts.append((second - first) / shape[axis])
        axis = int(np.argmax(shifts)) + 1
        frames = shifts[axis - 1] * shape[axis]
        if frames < max(2, shape[axis] / 2):
            return 1, max(1, round(samples / shape[1]))
        # The shift is known to within a frame. Of the hops that fit, take the roundest.
        low, high = ((late - early) / (frames + slack) for slack in (1, -1))
        hops = range(max(1, math.floor(low)), math.ceil(high) + 1)
        fitting = [hop for hop in hops if low <= hop <= high] or [round((late - early) / frames)]
        return axis, max(fitting, key=lambda hop: hop & -hop)
