"""A Keras functional model as a flat list of steps, one for each call of a layer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from latentlink.backend import keras
from latentlink.errors import LatentlinkError
from latentlink.host import variables
from latentlink.host.embedded import embedded_in, is_embedded


@dataclass(eq=False)
class Step:
    node: Any
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    order: tuple[int, ...]
    """Sorts the calls of a shared layer as its author made them."""
    name: str = ""

    @property
    def layer(self) -> Any:
        return self.node.operation

    @property
    def has_weights(self) -> bool:
        return bool(variables.tree_of(self.layer))

    def __call__(self, *values: Any) -> list[Any]:
        known = dict(zip(map(id, self.node.input_tensors), values, strict=True))
        args, kwargs = self.node.arguments.fill_in(known)
        if isinstance(self.layer, keras.Layer) and kwargs.get("training") is None:
            kwargs = {**kwargs, "training": False}
        return keras.tree.flatten(self.layer(*args, **kwargs))


def is_functional(model: Any) -> bool:
    return hasattr(model, "_nodes_by_depth")


def is_stereo(tensor: Any) -> bool:
    return len(tensor.shape) >= 3 and [size for size in tensor.shape[1:] if size != 1].count(2) == 1


def call_names(name: str, calls: int) -> list[str]:
    return [name] if calls == 1 else [f"{name}@{call}" for call in range(calls)]


def output_names(name: str, outputs: int) -> list[str]:
    return [name] if outputs == 1 else [f"{name}.{output}" for output in range(outputs)]


class Graph:
    """Tensors are numbered. Embedded autoencoders are left out, as if bypassed."""

    def __init__(self, model: Any, keep_whole: Callable[[str], bool]) -> None:
        if not is_functional(model):
            raise LatentlinkError(
                f"{model.name} has no graph of layers to split, because it is subclassed or "
                "sequential. Call its layers on keras.Input tensors in a builder, and return "
                "keras.Model(inputs, outputs)."
            )
        self.model = model
        self.steps: list[Step] = []
        self.embedded: dict[int, Any] = {}
        self._keep_whole = keep_whole
        self._numbers = count()
        self.inputs = [next(self._numbers) for _ in model.inputs]
        self.outputs = self._add(model, self.inputs, ())
        self.names = {
            tensor: port.name for tensor, port in zip(self.inputs, model.inputs, strict=True)
        }
        by_name = defaultdict(list)
        for step in sorted(self.steps, key=lambda step: step.order):
            by_name[step.layer.name].append(step)
        for name, calls in by_name.items():
            for step, call in zip(calls, call_names(name, len(calls)), strict=True):
                step.name = call
                self.names |= zip(step.outputs, output_names(call, len(step.outputs)), strict=True)
        self.producers = {tensor: step for step in self.steps for tensor in step.outputs}

    def _add(self, model: Any, inputs: Sequence[int], order: tuple[int, ...]) -> list[int]:
        numbers = dict(zip(map(id, model.inputs), inputs, strict=True))
        for depth in sorted(model._nodes_by_depth, reverse=True):
            for node in model._nodes_by_depth[depth]:
                if node.is_input:
                    continue
                layer = node.operation
                taken = tuple(numbers[id(tensor)] for tensor in node.input_tensors)
                place = (*order, layer._inbound_nodes.index(node))
                if is_embedded(layer):
                    self.embedded[taken[0]] = layer
                    made = [taken[0]]
                elif self._must_open(node):
                    made = self._add(layer, taken, place)
                else:
                    made = [next(self._numbers) for _ in node.outputs]
                    self.steps.append(Step(node, taken, tuple(made), place))
                numbers |= zip(map(id, node.outputs), made, strict=True)
        return [numbers[id(tensor)] for tensor in model.outputs]

    def _must_open(self, node: Any) -> bool:
        """A nested model is one step, unless it has both sides or an autoencoder inside."""
        if not is_functional(node.operation):
            return False
        two_sided = all(
            len(tensors) > 1 or is_stereo(tensors[0])
            for tensors in (node.input_tensors, node.outputs)
        )
        opened = two_sided and not self._keep_whole(node.operation.name)
        return opened or bool(embedded_in(node.operation))


def replay(steps: Iterable[Step], values: dict[int, Any]) -> dict[int, Any]:
    """`values`, with the outputs of `steps` added."""
    values = dict(values)
    for step in steps:
        values |= zip(step.outputs, step(*(values[tensor] for tensor in step.inputs)), strict=True)
    return values
