"""Times every command, or every Python call, from nothing on one config's data and model.

Training is cut to 50 steps and one epoch, and evaluation to the matched rates. All output goes to
a temporary folder. Run nothing beside it.
"""

import argparse
import json
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from timing import Measured, command

import latentlink as ll
from latentlink import workflow
from latentlink.audio.corpus import find_corpus
from latentlink.config import parse_overrides
from latentlink.experiment import Experiment

SHORT_RUN = {
    "train.kbps": [8],
    "train.steps": 50,
    "train.epochs": 1,
    "evaluate.peer_curves": False,
    "evaluate.loss": [],
    "evaluate.delay_ms": [],
    "sweep.bottleneck": [8],
}
LATENT_S = 60
Timings = Iterator[tuple[str, Callable[[], Any]]]


def first_link(experiment: Experiment) -> tuple[Path, dict[str, np.ndarray]]:
    """Its codec's folder, and a minute of its latent and then of its side inputs."""
    link, latents = experiment.info.links[0], {}
    for name in (link.name, *link.side_inputs):
        store = ll.LatentStore(experiment.latent_folder(name, "train"))
        examples = range(round(LATENT_S / experiment.config.data.duration))
        latents[name] = np.concatenate([store[at % len(store)] for at in examples])
    return experiment.codec_folder(8) / link.name, latents


def a_test_scene(experiment: Experiment) -> Path:
    return find_corpus(experiment.config.data).scenes["test"][0].mixed


def commands(config: Path, settings: dict[str, Any], out: Path) -> Timings:
    sets = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    for name in ("links", "encode", "extract", "train", "evaluate", "report", "run", "sweep"):
        yield name, lambda name=name: command(name, config, *sets)
    experiment = workflow.open_experiment(config, settings)
    yield "export", lambda: command("export", config, *sets)
    scene = a_test_scene(experiment)
    yield "enhance", lambda: command("enhance", config, scene, out / "enhanced.wav", *sets)
    codec, latents = first_link(experiment)
    for at, latent in enumerate(latents.values()):
        np.save(out / f"{at}.npy", latent)
    sides = [f"--side={out / f'{at}.npy'}" for at in range(1, len(latents))]
    yield "compress", lambda: command("compress", codec, out / "0.npy", out / "z.llk")
    yield "decompress", lambda: command("decompress", codec, out / "z.llk", out / "z.npy", *sides)
    yield "inspect", lambda: command("inspect", out / "records")
    yield "clean", lambda: command("clean", config, *sets)
    yield "init", lambda: command("init", out)
    yield "--help", lambda: command("--help")


def calls(config: Path, settings: dict[str, Any], out: Path) -> Timings:
    """In one process, so the memory is the peak so far."""
    yield "ll.run", lambda: ll.run(config, settings)
    yield "ll.run again", lambda: ll.run(config, settings)
    yield "ll.sweep", lambda: ll.sweep(config, settings)
    yield "ll.export", lambda: ll.export(config, settings)
    experiment = workflow.open_experiment(config, settings)
    scene = a_test_scene(experiment)
    yield "ll.enhance", lambda: ll.enhance(config, scene, out / "enhanced.wav", settings)
    folder, latents = first_link(experiment)
    codec, packets = ll.Codec.load(folder), []
    yield "Codec.compress", lambda: packets.extend(codec.compress(latents[codec.link.name]))
    yield "Codec.decompress", lambda: codec.decompress(packets, latents)
    yield "ll.extract", lambda: extract(experiment, out / "mine")


def extract(experiment: Experiment, out: Path) -> None:
    """The first link, from the training audio in batches of 8."""
    from latentlink.backend import tf

    model, audio = experiment.host().model, experiment.audio("train")
    shape = (experiment.config.data.segment_samples, *model.inputs[0].shape[2:])
    dataset = tf.data.Dataset.from_generator(
        lambda: ((tuple(audio[at].noisy.reshape(2, *shape)),) for at in range(len(audio))),
        output_signature=((tf.TensorSpec(shape),) * 2,),
    )
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(len(audio))).batch(8)
    ll.extract(model, dataset, [experiment.info.links[0].name], out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--python", action="store_true", help="time the Python calls instead")
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    parser.add_argument("--skip", nargs="*", default=[], metavar="NAME")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        settings = SHORT_RUN | {"data.records": f"{out}/records", "run.dir": f"{out}/run"}
        settings |= parse_overrides(arguments.set)
        timings = (calls if arguments.python else commands)(arguments.config, settings, Path(out))
        for name, work in (timing for timing in timings if timing[0] not in arguments.skip):
            start, result = time.perf_counter(), work()
            if arguments.python:
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
                result = Measured(time.perf_counter() - start, peak, "")
            print(f"{name}: {result}", flush=True)


if __name__ == "__main__":
    main()
