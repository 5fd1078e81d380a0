"""What each device computes, and between which exchanges."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from latentlink.backend import tf
from latentlink.host.graph import Graph, Step
from latentlink.host.ports import Port
from latentlink.host.probing import Layout
from latentlink.host.sides import Pins, find_homes
from latentlink.host.stereo import find_seams
from latentlink.link import AUDIO, OUTPUT, SIDES, Side, other, own, received


class Operation(NamedTuple):
    run: Callable[..., Any]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Phase:
    """What one device computes between two exchanges."""

    operations: tuple[Operation, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def __call__(self, values: Mapping[str, Any]) -> dict[str, Any]:
        held = dict(values)
        for operation in self.operations:
            results = operation.run(*(held[name] for name in operation.inputs))
            results = results if isinstance(results, list) else [results]
            held |= zip(operation.outputs, results, strict=True)
        return {name: held[name] for name in self.outputs}


class Schedule:
    def __init__(
        self,
        graph: Graph,
        inputs: dict[Side, Port],
        outputs: dict[Side, Port],
        pins: Pins,
        samples: int,
    ) -> None:
        self._graph, self._inputs, self._outputs = graph, inputs, outputs
        self._seams = find_seams(graph, inputs, outputs, samples)
        self.homes = find_homes(graph, self._seams, pins)
        self.runs, self.crossing = self._demand()
        self.depths = self._count_exchanges()

    def _reads(self, step: Step, side: Side) -> list[int]:
        """A join never waits for the far ear's output, which only fills the other channel."""
        far = step in self._seams.joins
        return [at for at in step.inputs if not (far and self._seams.ends.get(at) == other(side))]

    def _demand(self) -> tuple[list[tuple[Step, Side]], list[int]]:
        """Which steps each side must run for its output, and which tensors must then cross."""
        needed: set[tuple[int, Side]] = set()
        crossing: set[int] = set()

        def need(tensor: int, side: Side) -> None:
            home = self.homes.get(tensor, side)
            needed.add((tensor, home))
            if home != side:
                crossing.add(tensor)

        for side, port in self._outputs.items():
            need(port.tensor, side)
        runs = []
        for step in reversed(self._graph.steps):
            for side in SIDES:
                if any((tensor, side) in needed for tensor in step.outputs):
                    runs.append((step, side))
                    for tensor in self._reads(step, side):
                        need(tensor, side)
        return runs[::-1], sorted(crossing)

    def _count_exchanges(self) -> dict[tuple[int, Side], int]:
        """After how many exchanges each side has each tensor."""
        depths: dict[tuple[int, Side], int] = {}

        def arrive(tensor: int, side: Side, depth: int) -> None:
            if self.homes.get(tensor, side) == side:
                depths[tensor, side] = depth
                if tensor in self.crossing:
                    depths[tensor, other(side)] = depth + 1

        for side, port in self._inputs.items():
            arrive(port.tensor, side, 0)
        for step, side in self.runs:
            depth = max((depths[tensor, side] for tensor in self._reads(step, side)), default=0)
            for tensor in step.outputs:
                arrive(tensor, side, depth)
        return depths

    def phases(self, side: Side, taps: Mapping[int, Layout], own_taps: list[int]) -> list[Phase]:
        """`taps` lays out the tensors that go in or out as frames."""
        names, depths = self._graph.names, self.depths
        plan: list[list[Operation]] = [[] for _ in range(max(depths.values()) + 1)]
        source, end = self._inputs[side], self._outputs[side]
        plan[0].append(Operation(source.pack, (AUDIO,), (str(source.tensor),)))
        for tensor in self.crossing:
            if self.homes[tensor] != side:
                restore = taps[tensor].restore
                arrival = Operation(restore, (received(names[tensor]),), (str(tensor),))
                plan[depths[tensor, side]].append(arrival)
        for step in (step for step, where in self.runs if where == side):
            reads = self._reads(step, side)
            made = (str(at) if self.homes.get(at, side) == side else "" for at in step.outputs)
            operation = Operation(partial(_run, step, reads), tuple(map(str, reads)), tuple(made))
            plan[max((depths[tensor, side] for tensor in reads), default=0)].append(operation)
        last = [(at, taps[at].flatten, own(names[at])) for at in own_taps]
        for tensor, run, name in [*last, (end.tensor, end.unpack, OUTPUT)]:
            plan[depths[tensor, side]].append(Operation(run, (str(tensor),), (name,)))
        phases: list[Phase] = []
        wanted = {OUTPUT, *(name for _, _, name in last)}
        for operations in reversed(plan):
            made_here = {name for operation in operations for name in operation.outputs}
            taken = {name for operation in operations for name in operation.inputs} - made_here
            kept = tuple(sorted(made_here & wanted))
            phases.insert(0, Phase(tuple(operations), tuple(sorted(taken)), kept))
            wanted |= taken
        return phases


def _run(step: Step, reads: list[int], *values: Any) -> list[Any]:
    """Runs a step, with silence in place of the far ear's output."""
    known = dict(zip(reads, values, strict=True))
    return step(*(known[at] if at in known else tf.zeros_like(values[0]) for at in step.inputs))
