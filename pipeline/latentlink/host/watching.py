"""Sees what the layers of any model take and give, however deeply they are nested."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple


class Call(NamedTuple):
    layer: Any
    inputs: Any
    outputs: Any


@contextmanager
def watching(layers: Sequence[Any]) -> Iterator[list[Call]]:
    """Yields a list that grows with every call of one of `layers`."""
    calls: list[Call] = []

    def watched(layer: Any, call: Callable[..., Any]) -> Callable[..., Any]:
        def note(*args: Any, **kwargs: Any) -> Any:
            outputs = call(*args, **kwargs)
            calls.append(Call(layer, [*args, *kwargs.values()], outputs))
            return outputs

        return note

    own = {id(layer): (layer, vars(layer).get("call")) for layer in layers}
    for layer, _ in own.values():
        vars(layer)["call"] = watched(layer, layer.call)
    try:
        yield calls
    finally:
        for layer, before in own.values():
            del vars(layer)["call"]
            if before:
                vars(layer)["call"] = before
