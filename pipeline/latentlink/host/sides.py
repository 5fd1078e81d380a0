"""Decides which side makes each tensor, from the graph and the user's pins alone."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from latentlink.errors import LatentlinkError, suggestion
from latentlink.host.graph import Graph, Step
from latentlink.host.ports import side_named_in
from latentlink.host.stereo import Seams
from latentlink.link import SIDES, Side

Pins = Mapping[Side, Sequence[str]]


def matches(name: str, pin: str) -> bool:
    return name == pin or fnmatchcase(name, pin)


def find_homes(graph: Graph, seams: Seams, pins: Pins) -> dict[int, Side]:
    """The side of every tensor that has one. Each side computes the others for itself."""
    steps = [step for step in graph.steps if step not in seams.shared + seams.joins]
    pinned = _pinned(graph, pins)
    hears: dict[int, set[Side]] = defaultdict(set, {t: {s} for t, s in seams.sources.items()})
    feeds: dict[int, set[Side]] = defaultdict(set, {t: {s} for t, s in seams.ends.items()})
    for step in reversed(steps):
        for tensor in step.inputs:
            feeds[tensor].update(*(feeds[made] for made in step.outputs))
    homes, undecided = dict(seams.sources), []
    for step in steps:
        heard = set().union(*(hears[tensor] for tensor in step.inputs))
        fed = set().union(*(feeds[tensor] for tensor in step.outputs))
        hears.update(dict.fromkeys(step.outputs, heard))
        if step in pinned:
            sides = pinned[step]
        elif len(heard) == 1:
            sides = heard
        elif len(fed) < 2:
            sides = fed
        elif step.has_weights:
            undecided.append(step)
            continue
        else:
            # A fusion runs on each side. An activation or a residual sum stays with its inputs.
            sides = {homes[tensor] for tensor in step.inputs if tensor in homes}
        if len(sides) == 1:
            homes |= dict.fromkeys(step.outputs, *sides)
    if undecided:
        raise LatentlinkError(_pins_to_add(undecided, pins))
    return homes


def _pinned(graph: Graph, pins: Pins) -> dict[Step, set[Side]]:
    pinned: dict[Step, set[Side]] = defaultdict(set)
    for side in SIDES:
        for pin in pins[side]:
            hits = [s for s in graph.steps if matches(s.name, pin) or matches(s.layer.name, pin)]
            if not hits and pin not in graph.names.values():
                hint = suggestion(pin, (step.name for step in graph.steps))
                raise LatentlinkError(f"model.{side}: the model has no layer {pin!r}.{hint}")
            for step in hits:
                pinned[step].add(side)
    return dict(pinned)


def _pins_to_add(undecided: list[Step], pins: Pins) -> str:
    named: dict[Side | None, list[str]] = defaultdict(list)
    for step in undecided:
        named[side_named_in(step.name)].append(step.name)
    lines = [
        "These layers hear both ears and feed both outputs, so the graph does not say which side "
        f"runs them: {', '.join(step.name for step in undecided)}.",
        "Pin them under [model]. Their names suggest:",
        *(
            f"  {side} = {json.dumps([*pins[side], *named[side]], ensure_ascii=False)}"
            for side in SIDES
        ),
    ]
    if named[None]:
        lines.append(f"Add each of these to one list, or to both to run it on each: {named[None]}")
    return "\n".join(lines)
