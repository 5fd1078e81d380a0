"""A model's variables as a tree of names, raw `tf.Variable` attributes included.

Keras 3 neither saves nor loads those. This module imports no Keras, because the process that reads
a Keras 2 checkpoint uses it too.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from latentlink.errors import LatentlinkError

Tree = dict[str, Any]  # Each value is a variable or another tree.
KERAS_BOOKKEEPING = re.compile(
    r"_(self_.*|(non_)?trainable_(weights|variables)|layers|.*metrics.*|.*_nodes.*|.*_counter"
    r"|steps_per_execution|seed_generators|_.*)|optimizer"
)


def is_variable(value: Any) -> bool:
    return hasattr(value, "assign") and hasattr(value, "trainable")


def _is_graph(layer: Any) -> bool:
    return any(kind.__name__ in ("Functional", "Sequential") for kind in type(layer).__mro__)


def _holds_state(value: Any) -> bool:
    return hasattr(type(value), "trainable_variables") and not hasattr(value, "update_state")


def members(layer: Any) -> Iterator[tuple[str, Any]]:
    """The layer's own variables and the layers right below it."""
    if _is_graph(layer):
        # Keras 2 and 3 list a graph's layers in different orders, but number them alike.
        ordered = sorted(
            layer.layers, key=lambda inner: [*map(int, re.findall(r"\d+$", inner.name))]
        )
        yield from ((inner.name, inner) for inner in ordered)
        return
    for name, value in vars(layer).items():
        if not KERAS_BOOKKEEPING.fullmatch(name):
            yield from _inside(name.strip("_"), value)


def _inside(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _inside(f"{name}.{key}".replace("/", "."), item)
    elif is_variable(value) or _holds_state(value):
        yield name, value


def tree_of(layer: Any, seen: set[int] | None = None) -> Tree:
    seen = {id(layer)} if seen is None else seen
    tree: Tree = {}
    unnamed = ((f"weight.{at}", value) for at, value in enumerate(getattr(layer, "weights", ())))
    for source in (members(layer), unnamed):
        for name, value in source:
            if id(value) not in seen:
                seen.add(id(value))
                if is_variable(value):
                    tree[name] = value
                elif branch := tree_of(value, seen):
                    tree[name] = branch
    return tree


def flatten(tree: Tree, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        path = prefix + name.replace("/", ".")
        flat |= flatten(value, f"{path}/") if isinstance(value, dict) else {path: value}
    return flat


def arrays_of(layer: Any) -> dict[str, np.ndarray]:
    return {path: np.array(value.numpy()) for path, value in flatten(tree_of(layer)).items()}


def assign(layer: Any, arrays: Mapping[str, np.ndarray]) -> list[Any]:
    """Fills every variable of `layer` from what `arrays_of` gave for its twin. Returns them."""
    stored: Tree = {}
    for path, array in arrays.items():
        *branches, name = path.split("/")
        branch = stored
        for step in branches:
            branch = branch.setdefault(step, {})
        branch[name] = array
    pairs = list(_match(tree_of(layer), stored, layer.name))
    for variable, array in pairs:
        variable.assign(array)
    return [variable for variable, _ in pairs]


def _match(ours: Tree, theirs: Tree, path: str) -> Iterator[tuple[Any, np.ndarray]]:
    """By name, and in order among those whose automatic names differ."""
    if len(ours) != len(theirs):
        raise LatentlinkError(f"{path} has {list(ours)}, but the weights hold {list(theirs)}")
    renamed = [name for name in theirs if name not in ours]
    for name, value in ours.items():
        if name in theirs:
            stored = theirs[name]
        else:
            alike = (other for other in renamed if _shapes(theirs[other]) == _shapes(value))
            twin = next(alike, renamed[0])
            renamed.remove(twin)
            stored = theirs[twin]
        if isinstance(value, dict) and isinstance(stored, dict):
            yield from _match(value, stored, f"{path}/{name}")
        elif _shapes(value) == _shapes(stored):
            yield value, stored
        else:
            raise LatentlinkError(
                f"{path}/{name} has shape {_shapes(value)}, but its weights have {_shapes(stored)}"
            )


def _shapes(value: Any) -> Any:
    if isinstance(value, dict):
        return sorted(tuple(leaf.shape) for leaf in flatten(value).values())
    return tuple(value.shape)
