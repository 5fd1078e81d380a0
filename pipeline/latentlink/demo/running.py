"""demo: scenes, a model and every stage, from nothing."""

from functools import partial
from pathlib import Path

import numpy as np

from latentlink import devices, workflow
from latentlink.audio.heads import Head
from latentlink.audio.scenes import write_scene
from latentlink.demo import sounds
from latentlink.errors import LatentlinkError
from latentlink.experiment import Experiment
from latentlink.manifest import write_file
from latentlink.scoring.points import Results
from latentlink.tasks import log, run_tasks

RATE, SECONDS = 16_000, 2
COUNTS = {"train": 120, "valid": 8, "test": 10}
FIRST_LINE = "# Written by `latentlink demo`. Edit it, then: latentlink run experiment.toml\n"
CONFIG = f"""{FIRST_LINE}[data]
duration = {SECONDS}

[model]
file = "enhancer.keras"
left = ["*_left"]
right = ["*_right"]

[train]
kbps = [4, 8, 16]
steps = 600
batch_size = 2
width = 16
epochs = 2
xla = true

[evaluate]
loss = [0.05]
burst = [1]
delay_ms = [2]

[run]
dir = "runs/demo"
"""


def demo(out: Path, overrides: workflow.Overrides) -> Results:
    path = out / "experiment.toml"
    if path.is_file() and path.read_bytes().startswith(FIRST_LINE.encode()):
        log.info("demo: going on in %s", out)
    elif out.exists() and any(not entry.name.startswith(".") for entry in out.iterdir()):
        raise LatentlinkError(f"{out} holds other files. Choose a new or empty folder with --out.")
    else:
        write_file(path, CONFIG)
    experiment = workflow.open_experiment(path, overrides)
    with experiment.writing():
        _render_scenes(experiment)
        if not (out / "enhancer.keras").exists():
            from latentlink.demo import model  # Imports TensorFlow.

            workflow.up_to_records(experiment)
            where = devices.resolve(experiment.device("train"))[:1]
            with devices.scope(where):
                model.train(experiment.audio("train"), out / "enhancer.keras")
            log.info("demo: trained the model on %s", where[0].removeprefix("/device:"))
        return workflow.everything(experiment)


def _render_scenes(experiment: Experiment) -> None:
    head, data = Head.sphere(RATE), experiment.config.data.dir
    tasks = [
        partial(_render, data / split / f"S{at:04}", head, (place, at))
        for place, (split, count) in enumerate(COUNTS.items())
        for at in range(count)
        if not (data / split / f"S{at:04}_mixed.wav").exists()
    ]
    run_tasks(tasks, experiment.config.run, "scenes", "scene")


def _render(stem: Path, head: Head, seed: tuple[int, int]) -> None:
    generator, samples = np.random.default_rng(seed), RATE * SECONDS
    talker, rival = (sounds.talker(samples, RATE, generator) for _ in range(2))
    noises = [sounds.noise(samples, generator) for _ in range(2)]
    write_scene(stem, talker, rival, noises, head, RATE, generator)
