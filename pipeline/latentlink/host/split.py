"""A two-sided model, run as two devices would run it."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from latentlink.backend import as_graph, tf
from latentlink.config import Model
from latentlink.errors import LatentlinkError, cause
from latentlink.host import variables
from latentlink.host.embedded import bypassed
from latentlink.host.forward import Forward
from latentlink.host.graph import Graph
from latentlink.host.ports import Port, find_ports
from latentlink.host.probing import Layout, Timing, Trace, fingerprint
from latentlink.host.schedule import Schedule
from latentlink.host.sides import Pins, matches
from latentlink.link import AUDIO, OUTPUT, SIDES, HostInfo, Link, Side, other, own, received
from latentlink.manifest import key_of

Edge = Callable[[Link, Any, dict[str, Any]], Any]
"""Takes a link, its [batch, frame, feature] tensor and the receiver's side inputs."""
Runner = Callable[[dict[str, Any]], dict[str, Any]]


class SplitModel:
    """A Keras model and the links that cross between its sides.

    Args:
        model: A functional model from two ears to two ears.
        sample_rate: Of the audio, in Hz.
        left, right: Layers to pin, where the graph does not say which side runs them.
        samples: A length that the model takes. One second by default.
        inputs, outputs: The left and right one's names, where the names do not say.
    """

    def __init__(
        self,
        model: Any,
        sample_rate: int = 16_000,
        left: Sequence[str] = (),
        right: Sequence[str] = (),
        samples: int | None = None,
        inputs: tuple[str, str] | None = None,
        outputs: tuple[str, str] | None = None,
    ) -> None:
        self.model, self.sample_rate = model, sample_rate
        pins: Pins = {"left": left, "right": right}
        graph = Graph(model, lambda name: any(matches(name, pin) for pin in (*left, *right)))
        self._graph = graph
        shapes = [tuple(port.shape) for port in model.inputs]
        self._inputs = self._ports("inputs", model.input, graph.inputs, shapes, inputs)
        self.samples = self._inputs["left"].samples or samples or sample_rate
        try:
            self._trace = Trace(graph, self._inputs, model.inputs[0].shape[0] or 1, self.samples)
        except (ValueError, TypeError, tf.errors.OpError) as error:
            raise LatentlinkError(
                f"The model fails on {self.samples:,} samples (data.duration): {cause(error)}"
            ) from error
        shapes = [self._trace.shapes[tensor] for tensor in graph.outputs]
        self._outputs = self._ports("outputs", model.output, graph.outputs, shapes, outputs)
        self._schedule = Schedule(graph, self._inputs, self._outputs, pins, self.samples)
        self._timing = Timing(graph, self._inputs, self._trace)
        self.fixed_length = self._timing.longer is None

        crossing = self._schedule.crossing
        if not crossing:
            raise LatentlinkError(
                "No tensor crosses between the sides, so there is nothing to send"
            )
        self._forwards: dict[str, Forward] = {}
        self.layouts: dict[str, Layout] = {}
        self._tapped: dict[int, Side] = {}
        links = [self._link(tensor, crossing) for tensor in crossing]
        self.links = tuple(sorted(links, key=lambda link: (link.exchange, link.sender, link.name)))
        self.embedded = {
            self._tap(tensor, self._schedule.homes.get(tensor, "left")): layer
            for tensor, layer in graph.embedded.items()
        }
        taps = {tensor: self.layouts[graph.names[tensor]] for tensor in self._tapped}
        self.phases = {
            side: self._schedule.phases(side, taps, [at for at in taps if self._tapped[at] == side])
            for side in SIDES
        }

    @classmethod
    def configured(cls, model: Any, settings: Model, rate: int, samples: int) -> "SplitModel":
        ends = settings.inputs, settings.outputs
        return cls(model, rate, settings.left, settings.right, samples, *ends)

    def __call__(self, audio: Any, edge: Edge | None = None) -> Any:
        """Enhances [batch, ear, sample] audio. What `edge` returns is what the far side gets."""
        return tf.stack(self._play(audio, edge, self.phases, OUTPUT), axis=1)

    def run_compiled(self, audio: Any, edge: Edge | None = None) -> Any:
        """The same with each phase as a graph, so that `edge` may be any Python code."""
        return tf.stack(self._play(audio, edge, self._compiled, OUTPUT), axis=1).numpy()

    def latents(self, audio: Any) -> dict[str, Any]:
        """Every link and side input as [batch, frame, feature], with nothing on the edges."""
        held = dict(zip(SIDES, self._play(audio, None, self.phases), strict=True))
        names = self._graph.names
        return {names[at]: held[side][own(names[at])] for at, side in self._tapped.items()}

    def held(self, audio: Any) -> dict[Side, dict[str, Any]]:
        """What each device holds at the end, as arrays, with nothing on the edges."""
        sides = zip(SIDES, self._play(audio, None, self.phases), strict=True)
        return {side: {name: value.numpy() for name, value in held.items()} for side, held in sides}

    def _play(
        self,
        audio: Any,
        edge: Edge | None,
        runners: Mapping[Side, Sequence[Runner]],
        wanted: str | None = None,
    ) -> list[Any]:
        held = {
            side: {AUDIO: tf.convert_to_tensor(audio[:, ear])} for ear, side in enumerate(SIDES)
        }
        for exchange in range(len(self.phases["left"])):
            for link in (link for link in self.links if link.exchange == exchange):
                latent, far = held[link.sender][own(link.name)], held[link.receiver]
                if edge:
                    latent = edge(link, latent, {name: far[own(name)] for name in link.side_inputs})
                far[received(link.name)] = tf.convert_to_tensor(latent, tf.float32)
            for side, values in held.items():
                taken = {name: values[name] for name in self.phases[side][exchange].inputs}
                values |= runners[side][exchange](taken)
        return [values[wanted] if wanted else values for values in held.values()]

    @cached_property
    def _compiled(self) -> dict[Side, list[Runner]]:
        compiled = partial(as_graph, reduce_retracing=True)
        return {
            side: [compiled(p.__call__) for p in phases] for side, phases in self.phases.items()
        }

    def forward(self, dtype: str) -> Forward:
        """`latents` as a graph, traced once however many tasks ask for it."""
        return self._forwards.setdefault(dtype, Forward.of(self.latents, dtype))

    def frames_at(self, samples: int) -> dict[str, int]:
        """How many frames each link has for an input of this length."""
        trace = self._trace
        if samples != self.samples:
            trace = Trace(self._graph, self._inputs, trace.batch, samples)
        return {
            name: trace.shapes[tensor][self.layouts[name].time_axis]
            for tensor in self._tapped
            for name in [self._graph.names[tensor]]
        }

    @property
    def used_variables(self) -> list[Any]:
        return list(self._trace.function.variables)

    @property
    def fingerprint(self) -> str:
        ports = [self._inputs["left"].tensor, self._outputs["left"].tensor]
        links = [link.model_dump() for link in self.links]
        return key_of(fingerprint(self._trace.function), ports, links, list(self.embedded))

    def embedded_call(self, name: str, frames: Any, training: bool = False) -> Any:
        """The model's own autoencoder for tensor `name`, on [batch, frame, feature]."""
        layout = self.layouts[name]
        return layout.flatten(self.embedded[name](layout.restore(frames), training=training))

    @cached_property
    def costs(self) -> tuple[dict[Side, int], dict[Side, float]]:
        """Each side's parameters, and its multiply-adds a second."""
        parameters, multiply_adds = {}, {}
        for side in SIDES:
            steps = [step for step, where in self._schedule.runs if where == side]
            trees = (variables.flatten(variables.tree_of(step.layer)) for step in steps)
            shapes = {id(value): value.shape for tree in trees for value in tree.values()}
            parameters[side] = sum(map(math.prod, shapes.values()))
            cost = sum(map(self._trace.multiply_adds, steps))
            multiply_adds[side] = cost * self.sample_rate / self.samples
        return parameters, multiply_adds

    def describe(self, source_key: str) -> HostInfo:
        stored = {name: (layout.frames, layout.features) for name, layout in self.layouts.items()}
        parameters, multiply_adds = self.costs
        embedded = {}
        with bypassed(list(self.embedded.values()), False):
            for name in self.embedded:
                example = tf.zeros((1, *stored[name]))
                self.embedded_call(name, example)  # Builds the layers behind the bypass.
                traced = as_graph(partial(self.embedded_call, name))
                embedded[name] = fingerprint(traced.get_concrete_function(example))
        return HostInfo(
            source_key=source_key,
            fingerprint=self.fingerprint,
            links=self.links,
            stored=stored,
            example_samples=self.samples,
            fixed_length=self.fixed_length,
            parameters=parameters,
            multiply_adds_per_s=multiply_adds,
            embedded=embedded,
        )

    def _ports(
        self, kind: str, structure: Any, tensors: list[int], shapes: Any, chosen: Any
    ) -> dict[Side, Port]:
        names = [self._graph.names[tensor] for tensor in tensors]
        return find_ports(kind, structure, tensors, names, shapes, chosen)

    def _tap(self, tensor: int, side: Side) -> str:
        name = self._graph.names[tensor]
        self.layouts[name] = self._timing.layout(tensor)
        self._tapped[tensor] = side
        return name

    def _link(self, tensor: int, crossing: list[int]) -> Link:
        sender = self._schedule.homes[tensor]
        receiver = other(sender)
        name = self._tap(tensor, sender)
        layout, exchange = self.layouts[name], self._schedule.depths[tensor, receiver]
        # The best side input is the receiver's twin of this tensor: what it is fused with.
        fused_with = {
            at for step, _ in self._schedule.runs if tensor in step.inputs for at in step.inputs
        }
        ready = [
            at
            for at in {*crossing, *fused_with}
            if self._schedule.homes.get(at) == receiver
            and self._schedule.depths.get((at, receiver), exchange) < exchange
            and self._trace.dtypes[at].is_floating == layout.dtype.is_floating
            and self._trace.shapes[at][layout.time_axis :][:1] == (layout.frames,)
        ]
        side_inputs = {}
        if ready:
            twin = max(
                ready,
                key=lambda at: (
                    self._trace.shapes[at] == layout.shape,
                    self._schedule.depths[at, receiver],
                    self._output_index(at) == self._output_index(tensor),
                    at in fused_with,
                    at in crossing,
                    at,
                ),
            )
            twin_name = self._tap(twin, receiver)
            side_inputs[twin_name] = self.layouts[twin_name].features
        return Link(
            name=name,
            sender=sender,
            exchange=exchange,
            frame_shape=layout.frame_shape,
            frame_rate=self.sample_rate / layout.hop,
            side_inputs=side_inputs,
        )

    def _output_index(self, tensor: int) -> int:
        step = self._graph.producers.get(tensor)
        return step.outputs.index(tensor) if step else 0
