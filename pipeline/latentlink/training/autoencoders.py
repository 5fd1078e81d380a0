"""Fits one float autoencoder for each link, with MSE, from disk."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from latentlink import devices, usercode
from latentlink.backend import keras, tf
from latentlink.codec.autoencoder import Autoencoder, SoftConstraint
from latentlink.codec.floating import Linear, float_network
from latentlink.codec.klt import Klt
from latentlink.errors import DivergedError
from latentlink.experiment import Experiment
from latentlink.host import variables
from latentlink.host.embedded import WEIGHTS, bypassed
from latentlink.host.split import SplitModel
from latentlink.link import folder_name
from latentlink.manifest import write_arrays, write_file
from latentlink.records.latents import FRAMES_PER_BATCH, FRAMES_PER_CROP, frame_dataset
from latentlink.training.fitting import Plan, fit, optimizer_for
from latentlink.training.folders import TrainingFolder
from latentlink.training.sources import open_source, sample

LEARNING_RATE = 1e-3
POLISHING_RATE = 1e-4  # The linear network starts at the KLT, next to its optimum.
STEPS_PER_CALL = 16
DIVERGENCE_FACTOR = 100


def weights_path(folder: Path, host: SplitModel, name: str) -> Path:
    label = host.embedded[name].name if name in host.embedded else name
    return folder / folder_name(label) / WEIGHTS


def stored_part(network: Any) -> Any:
    return getattr(network, "inner", network)


@contextmanager
def borrowed(host: SplitModel) -> Iterator[None]:
    """Switches the model's own autoencoders on, and afterwards leaves them as they were."""
    layers = list(host.embedded.values())
    before = [variables.arrays_of(layer) for layer in layers]
    try:
        with bypassed(layers, False):
            yield
    finally:
        for layer, arrays in zip(layers, before, strict=True):
            variables.assign(layer, arrays)


def train_autoencoders(experiment: Experiment, folder: TrainingFolder) -> str:
    """Returns what it ran on."""
    settings = experiment.config.train
    folder.begin()
    placement = devices.Placement.choose(experiment.device("train"), settings.batch_size)

    def attempt() -> list[Path]:
        host = experiment.host(placement.devices)
        names = dict.fromkeys([*(link.name for link in host.links), *host.embedded])
        with borrowed(host):
            files = [path for name in names for path in _train(experiment, name, folder, placement)]
            if host.embedded:
                files.append(folder.path / "model.weights.h5")
                with tempfile.TemporaryDirectory() as scratch:
                    host.model.save_weights(Path(scratch, files[-1].name))
                    write_file(files[-1], Path(scratch, files[-1].name).read_bytes())
        return files

    folder.seal(placement.attempt(attempt))
    return str(placement)


def _train(
    experiment: Experiment, name: str, folder: TrainingFolder, placement: devices.Placement
) -> list[Path]:
    settings, host = experiment.config.train, experiment.host(placement.devices)
    train, valid = (
        open_source(experiment, name, s, placement.devices[0]) for s in ("train", "valid")
    )
    frames, _ = experiment.info.stored[name]
    statistics = train.statistics
    weights = weights_path(folder.path, host, name)
    with devices.scope(placement.devices):
        keras.utils.set_random_seed(settings.seed)
        network = float_network(name, host, settings)
        keras.utils.set_random_seed(settings.seed)  # The builder may have seeded too.
        linear = isinstance(network, Linear)
        if linear:
            network.start_from(Klt.fit(sample({name: train})[name]))
        terms = [usercode.load(reference) for reference in settings.losses]
        if settings.constraint_weight:
            bounds = statistics.minimum, statistics.maximum
            terms.append(SoftConstraint(*bounds, weight=settings.constraint_weight))
        variance = float(np.square(statistics.std).mean()) or 1.0
        own_step = getattr(type(stored_part(network)), "train_step", keras.Model.train_step)
        if own_step is keras.Model.train_step:
            model = Autoencoder(network, terms, variance, settings.seed)
            model(tf.zeros((1, *experiment.info.stored[name])))
            learned, loss = model.learned, None
        else:
            model = network.inner
            learned, loss = model.trainable_weights, "mse"
        plain = not (settings.eager or settings.callbacks) and len(placement.devices) == 1
        model.compile(
            optimizer_for(settings, POLISHING_RATE if linear else LEARNING_RATE),
            loss,
            run_eagerly=settings.eager,
            jit_compile=bool(settings.xla) and not settings.eager and len(placement.devices) == 1,
            steps_per_execution=STEPS_PER_CALL if plain else 1,
        )
        model.optimizer.build(learned)

        # Only the default is known to work frame by frame. A user's network gets whole examples.
        crop = min(FRAMES_PER_CROP, frames) if linear else frames
        batch_frames = placement.batch_size * crop
        if linear and experiment.config.extract.on_the_fly:
            crop, batch_frames = frames, FRAMES_PER_BATCH  # A crop would cost a whole example.

        def batches(source: Any, shuffle: bool, epoch: int = 0) -> Any:
            data = frame_dataset(source, batch_frames, crop, shuffle, settings.seed, epoch)
            return data.map(lambda z, _: (network.restore(z),) * 2) if loss else data

        plan = Plan(
            label=f"autoencoder {name}",
            checkpoint=folder.checkpoint(folder_name(name)),
            history=weights.with_name("history.csv"),
            epochs=settings.epochs,
            steps_per_epoch=len(batches(train, False)),
            training_data=partial(batches, train, True),
            validation_data=batches(valid, False),
            too_high=lambda first: DIVERGENCE_FACTOR * max(first, 1.0),
            patience=settings.patience,
        )
        try:
            fit(model, plan, settings)
        except DivergedError as error:
            write_arrays(weights, variables.arrays_of(stored_part(network)))
            raise DivergedError(f"{error} The best weights are kept in {weights}.") from None
    write_arrays(weights, variables.arrays_of(stored_part(network)))
    return [weights, plan.history]
