"""Finds where a stereo input parts into ears, and where ears join into a stereo output.

A graph does not show which channel a slice takes, so this changes one ear and watches.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from latentlink.backend import tf
from latentlink.errors import LatentlinkError
from latentlink.host.graph import Graph, Step, replay
from latentlink.host.ports import Port
from latentlink.link import SIDES, Side


@dataclass
class Seams:
    sources: dict[int, Side]
    """The first tensors that belong to one ear."""
    ends: dict[int, Side]
    """The last ones."""
    stereo: set[int] = field(default_factory=set)
    """Tensors before the sources, which hold both ears side by side."""
    shared: list[Step] = field(default_factory=list)
    """Steps before the sources. Each device runs them on its own ear."""
    joins: list[Step] = field(default_factory=list)
    """Steps after the ends. Each device runs them too."""


def feed(ports: dict[Side, Port], audio: Any) -> dict[int, Any]:
    """The model's inputs for [batch, ear, sample] audio."""
    return {
        ports[side].tensor: ports[side].pack(audio[:, ear], audio[:, 1 - ear])
        for ear, side in enumerate(SIDES)
    }


def find_seams(
    graph: Graph, inputs: dict[Side, Port], outputs: dict[Side, Port], samples: int
) -> Seams:
    seams = Seams(
        {port.tensor: side for side, port in inputs.items() if port.channel is None},
        {port.tensor: side for side, port in outputs.items() if port.channel is None},
    )
    noise = np.random.default_rng(0).normal(0, 0.1, (2, 1, 2, samples)).astype(np.float32)
    if not seams.sources:
        _part(graph, inputs, seams, noise)
    if not seams.ends:
        _join(graph, outputs, seams, replay(graph.steps, feed(inputs, tf.constant(noise[0]))))
    for step in graph.steps:
        if seams.stereo & set(step.inputs) and step not in seams.shared + seams.joins:
            raise _mixes(step)
    return seams


def _differ(first: Any, second: Any) -> bool:
    return not np.allclose(first, second, rtol=1e-4, atol=1e-5 * np.abs(first).max(initial=0))


def _part(graph: Graph, ports: dict[Side, Port], seams: Seams, noise: np.ndarray) -> None:
    changed = (np.where(np.arange(2)[:, None] == ear, noise[1], noise[0]) for ear in range(2))
    base, *others = (feed(ports, tf.constant(audio)) for audio in (noise[0], *changed))
    seams.stereo.add(ports["left"].tensor)
    for step in graph.steps:
        if not set(step.inputs) <= seams.stereo:
            continue
        seams.shared.append(step)
        base, *others = (replay([step], values) for values in (base, *others))
        for tensor in step.outputs:
            heard = [
                side
                for side, values in zip(SIDES, others, strict=True)
                if _differ(base[tensor], values[tensor])
            ]
            if len(heard) == 1:
                seams.sources[tensor] = heard[0]
            else:
                seams.stereo.add(tensor)
    if set(seams.sources.values()) != set(SIDES):
        raise _mixes(next((step for step in seams.shared if step.has_weights), seams.shared[0]))


def _join(graph: Graph, ports: dict[Side, Port], seams: Seams, values: dict[int, Any]) -> None:
    output = ports["left"].tensor
    joins: list[Step] = []
    pending = [output]
    while pending:
        tensor = pending.pop()
        if tensor in seams.sources or tensor not in graph.producers:
            raise _mixes(next((step for step in joins if step.has_weights), joins[0]))
        step = graph.producers[tensor]
        if step in joins:
            continue
        joins.append(step)
        seams.joins = [step for step in graph.steps if step in joins]
        for taken in set(step.inputs) - seams.stereo:
            later = [join for join in seams.joins if taken not in join.outputs]
            moved = replay(later, values | {taken: values[taken] * 2 + 1})[output]
            heard = [
                side
                for side, port in ports.items()
                if _differ(port.unpack(values[output]), port.unpack(moved))
            ]
            if len(heard) == 1:
                seams.ends[taken] = heard[0]
            else:
                pending.append(taken)


def _mixes(step: Step) -> LatentlinkError:
    return LatentlinkError(
        f"The model cannot be split: {step.name} works on both ears in one tensor, so no device "
        "could run it. Slice the input into a left and a right branch first, give each branch "
        "its own layers, and stack their outputs last."
    )
