"""How a model takes its two ears and gives them back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from latentlink.audio.corpus import WORD
from latentlink.backend import keras, tf
from latentlink.errors import LatentlinkError, suggestion
from latentlink.link import SIDES, Side


def side_named_in(name: str) -> Side | None:
    words = {word.lower() for word in WORD.findall(name)}
    named = [side for side in SIDES if words & {side, side[0]} or re.search(f"{side}$", name)]
    return named[0] if len(named) == 1 else None


@dataclass(frozen=True)
class Port:
    """One ear's place in an input or output: [batch, sample], with any axes of size 1 or 2."""

    tensor: int
    shape: tuple[int | None, ...]
    channel: int | None

    @property
    def _time_axis(self) -> int:
        return next(axis for axis, size in enumerate(self.shape) if axis and size not in (1, 2))

    @property
    def samples(self) -> int | None:
        return self.shape[self._time_axis]

    def pack(self, ear: Any, other_ear: Any = None) -> Any:
        """The model's tensor. A device has only its own ear, so the other channel is silent."""
        if self.channel is not None:
            pair = [ear, tf.zeros_like(ear) if other_ear is None else other_ear]
            axis = 1 if self.shape.index(2, 1) < self._time_axis else 2
            ear = tf.stack(pair[::-1] if self.channel else pair, axis)
        for axis in self._unit_axes():
            ear = tf.expand_dims(ear, axis)
        return ear

    def unpack(self, value: Any) -> Any:
        picks = {1: 0, 2: self.channel}
        rest = (picks.get(size or 0, slice(None)) for size in self.shape[1:])
        return tf.cast(value[(slice(None), *rest)], tf.float32)

    def _unit_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if axis and size == 1]


def find_ports(
    kind: str,
    structure: Any,
    tensors: Sequence[int],
    names: Sequence[str],
    shapes: Sequence[tuple[int | None, ...]],
    chosen: tuple[str, str] | None,
) -> dict[Side, Port]:
    """`kind` is "inputs" or "outputs". Names say which is left; failing that, a list's order."""
    paths = [path for path, _ in keras.tree.flatten_with_path(structure)]
    keys = [next((part for part in path[::-1] if isinstance(part, str)), None) for path in paths]
    labels = [key or name for key, name in zip(keys, names, strict=True)]
    if len(tensors) == 1:
        _require_audio(kind, labels[0], shapes[0], channels=2)
        return {side: Port(tensors[0], shapes[0], ear) for ear, side in enumerate(SIDES)}
    if kind == "inputs" and len(tensors) > 2:
        raise LatentlinkError(
            f"The model has {len(tensors)} inputs ({', '.join(labels)}). Wrap it in a builder so "
            "that it takes only the two ears."
        )
    named = [side_named_in(a) or side_named_in(b) for a, b in zip(labels, names, strict=True)]
    if chosen:
        for label in set(chosen) - set(labels):
            raise LatentlinkError(
                f"model.{kind}: there is no {label!r}.{suggestion(label, labels)}"
            )
        order = [labels.index(label) for label in chosen]
    elif all(named.count(side) == 1 for side in SIDES):
        order = [named.index(side) for side in SIDES]
    elif len(tensors) == 2 and not any(keys):
        order = [0, 1]
    else:
        raise LatentlinkError(
            f"The model's {kind} are {', '.join(labels)}, and their names do not say which is "
            f'which ear. Add to [model]:\n  {kind} = ["<the left one>", "<the right one>"]'
        )
    for place in order:
        _require_audio(kind, labels[place], shapes[place], channels=1)
    return {
        side: Port(tensors[at], shapes[at], None) for side, at in zip(SIDES, order, strict=True)
    }


def _require_audio(kind: str, label: str, shape: tuple[int | None, ...], channels: int) -> None:
    sizes = [size for size in shape[1:] if size != 1]
    if len(sizes) != channels or sizes.count(2) != channels - 1:
        raise LatentlinkError(
            f"Of the model's {kind}, {label} has shape {shape}. latentlink needs waveforms: two of "
            "[batch, samples] or [batch, samples, 1], or one of [batch, samples, 2]. "
            "Wrap the model in a builder that adds the missing steps."
        )
