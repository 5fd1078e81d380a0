"""export: each device's half of the model and its ends of the codecs, as LiteRT files."""

import contextlib
import io
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from latentlink.audio.windows import window_for
from latentlink.backend import as_graph, keras, tf
from latentlink.codec.frozen import Codec, whole_packets
from latentlink.codec.network import Network
from latentlink.errors import LatentlinkError, cause
from latentlink.experiment import Experiment, rate_name
from latentlink.host.schedule import Phase
from latentlink.host.split import SplitModel
from latentlink.link import SIDES, Side, folder_name, own
from latentlink.manifest import MANIFEST, Outputs, file_digest, key_of, write_file
from latentlink.quiet import silenced
from latentlink.runtime.device import DEVICE, DeviceFile, PhaseFile
from latentlink.runtime.lite import LiteModel, LiteReceiver, LiteSender
from latentlink.tasks import log, progress

MOST_RELATIVE_ERROR = 2e-3
CHECKED_PACKETS = 64
Held = dict[str, np.ndarray]


def export(experiment: Experiment, kbps: float) -> Path:
    source, root = experiment.trained_codecs(kbps), experiment.folder / "export" / rate_name(kbps)
    key = key_of(file_digest(source / MANIFEST))
    if all(Outputs.fresh(root / side, key) for side in SIDES):
        log.info("export: %s is up to date", root)
        return root
    host = experiment.host()
    example = experiment.examples(experiment.audio("valid")[0].noisy[None])[:1]
    probes = [example] if host.fixed_length else [example, np.tile(example, 2)[..., 101:]]
    held = [host.held(audio) for audio in probes]
    # Both devices must cut audio alike, so one phase that needs a fixed length fixes it for all.
    try:
        fixed, phases = host.fixed_length, _phases(host, held)
    except NotConvertibleError:
        fixed, phases = True, _phases(host, held[:1])
    window, shortest = window_for(host.samples, host.sample_rate, fixed)
    for side in SIDES:
        folder, files = root / side, []
        (folder / MANIFEST).unlink(missing_ok=True)
        for phase, content in phases[side]:
            files.append(folder / phase.file)
            write_file(files[-1], content)
        for link in host.links:
            codec = Codec.load(source / folder_name(link.name))
            home = folder / "links" / folder_name(link.name)
            name, content = (
                _sender(codec, held[0][side]) if link.sender == side else _receiver(codec, held[0])
            )
            write_file(home / name, content)
            files += [home / name, *codec.save(home)]
        DeviceFile(
            side=side,
            sample_rate=host.sample_rate,
            window_samples=window,
            shortest_samples=shortest,
            links=host.links,
            phases=tuple(phase for phase, _ in phases[side]),
        ).write(folder / DEVICE)
        Outputs.seal(folder, key, [*files, folder / DEVICE])
    length = f"blocks of {window} samples" if fixed else "any length"
    log.info("export: wrote %s, for %s. Every file ran on CPU and matched.", root, length)
    return root


class NotConvertibleError(LatentlinkError):
    pass


def _phases(
    host: SplitModel, held: list[dict[Side, Held]]
) -> dict[Side, list[tuple[PhaseFile, bytes]]]:
    """Axes that differ between the probes stay free."""
    found: dict[Side, list[tuple[PhaseFile, bytes]]] = {side: [] for side in SIDES}
    wanted = [
        (side, *entry)
        for side in SIDES
        for entry in enumerate(host.phases[side])
        if entry[1].outputs
    ]
    with progress("export", len(wanted), "phase") as bar:
        for side, exchange, phase in wanted:
            file = PhaseFile(
                exchange=exchange,
                file=f"phase{exchange}.tflite",
                inputs=phase.inputs,
                outputs=phase.outputs,
            )
            cases = [
                [[probe[side][name] for name in names] for names in (phase.inputs, phase.outputs)]
                for probe in held
            ]

            def function(*values: Any, phase: Phase = phase) -> list[Any]:
                return list(phase(dict(zip(phase.inputs, values, strict=True))).values())

            label = f"The {side} half of the model, after exchange {exchange},"
            with _failing_as(label):
                content = _convert(function, [inputs for inputs, _ in cases])
                model = LiteModel(content)
                for inputs, outputs in cases:
                    _compare(model(*inputs), outputs)
            found[side].append((file, content))
            bar.update()
    return found


def _sender(codec: Codec, held: Held) -> tuple[str, bytes]:
    frames = _packets_of(codec, held[own(codec.link.name)])
    return LiteSender.FILE, _streaming(codec, Network.analyse, [frames])


def _receiver(codec: Codec, held: dict[Side, Held]) -> tuple[str, bytes]:
    link = codec.link
    frames = _packets_of(codec, held[link.sender][own(link.name)])
    packets = codec.compress(frames.reshape(-1, link.features))
    inputs = [codec.coder.decode(packets).astype(np.float32)[:, None]]
    inputs.append(np.float32(np.arange(len(packets)) % 7 == 3).reshape(-1, 1, 1))
    if codec.side_inputs:
        side = np.concatenate([held[link.receiver][own(name)] for name in codec.side_inputs], -1)
        return LiteReceiver.FILE, _streaming(
            codec, Network.synthesise, [*inputs, _packets_of(codec, side)]
        )
    return LiteReceiver.FILE, _streaming(
        codec,
        lambda network, symbols, lost, history: network.synthesise(symbols, lost, None, history),
        inputs,
    )


def _packets_of(codec: Codec, latent: np.ndarray) -> np.ndarray:
    frames = whole_packets(latent[0], codec.frames_per_packet)
    return frames.reshape(-1, codec.frames_per_packet, frames.shape[1])[:CHECKED_PACKETS]


def _streaming(codec: Codec, call: Callable[..., Any], inputs: list[np.ndarray]) -> bytes:
    """`call` for one packet, with its history as one more input and output. `inputs` are
    [packet, row, feature], and the file must give for them what the codec gives at once."""
    history: dict[str, np.ndarray] = {}
    whole = (np.concatenate(packets).astype(float) for packets in inputs)
    expected = call(Network(codec.design, codec.weights, np), *whole, history)
    shapes = {name: value.shape for name, value in history.items()}
    sizes = [*map(math.prod, shapes.values()), 1]  # One spare, so that a state is never empty.

    def step(*values: Any) -> list[Any]:
        *parts, spare = tf.split(values[-1], sizes)
        state = {
            name: tf.reshape(part, shapes[name]) for name, part in zip(shapes, parts, strict=True)
        }
        weights = {name: tf.constant(array) for name, array in codec.weights.items()}
        output = call(Network(codec.design, weights, keras.ops), *values[:-1], state)
        return [output, tf.concat([*(tf.reshape(state[name], [-1]) for name in shapes), spare], 0)]

    state, outputs = np.zeros(sum(sizes), np.float32), []
    with _failing_as(f"The codec for {codec.link.name}"):
        content = _convert(step, [[*(packets[0] for packets in inputs), state]])
        model = LiteModel(content, resizable=False)
        for packet in zip(*inputs, strict=True):
            output, state = model(*packet, state)
            outputs.append(output)
        _compare([np.concatenate(outputs)], [expected])
    return content


def _convert(function: Callable[..., list[Any]], examples: Sequence[list[np.ndarray]]) -> bytes:
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    signature = [
        tf.TensorSpec(
            [
                sizes[0] if len(set(sizes)) == 1 else None
                for sizes in zip(*(array.shape for array in arrays), strict=True)
            ],
            arrays[0].dtype,
            f"input_{at}",
        )
        for at, arrays in enumerate(zip(*examples, strict=True))
    ]
    traced = as_graph(function, input_signature=signature).get_concrete_function()
    # The converter loses variables that a recurrent layer's loop reads, so they become constants.
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    return tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert()


def _compare(outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    for output, wanted in zip(outputs, expected, strict=True):
        error = (
            math.inf
            if output.shape != wanted.shape
            else np.linalg.norm(output - np.asarray(wanted, complex))
        )
        if not error <= MOST_RELATIVE_ERROR * np.linalg.norm(np.asarray(wanted, complex)) + 1e-9:
            raise ValueError("the file runs, but gives other values than the model")


@contextlib.contextmanager
def _failing_as(label: str) -> Iterator[None]:
    try:
        with silenced(), contextlib.redirect_stdout(io.StringIO()):
            yield
    except (LatentlinkError, OSError):
        raise
    except Exception as error:  # The converter's errors share no other base.
        missing = [
            line.strip() for line in str(error).splitlines() if line.startswith("TF Select ops:")
        ]
        reason = f"LiteRT lacks {missing[0].partition(': ')[2]}" if missing else cause(error)
        raise NotConvertibleError(
            f"{label} cannot run under LiteRT: {reason}. Write that step with layers that LiteRT "
            "has, such as a Conv1DTranspose for an inverse FFT."
        ) from error
