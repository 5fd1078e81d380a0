"""train: a float autoencoder for each link, and codecs for each rate."""

from functools import cache
from typing import Any

from latentlink.devices import Placement
from latentlink.experiment import Experiment
from latentlink.tasks import locked, log
from latentlink.training.folders import TrainingFolder


def train(experiment: Experiment, autoencoders: bool = True, codecs: bool = True) -> None:
    with locked(experiment.folder):
        if autoencoders:
            _train_autoencoders(experiment)
        if codecs:
            _train_codecs(experiment)


def _train_autoencoders(experiment: Experiment) -> None:
    folder = TrainingFolder(experiment, experiment.autoencoder_folder, experiment.autoencoder_key)
    if folder.fresh:
        log.info("train: autoencoders up to date")
        return
    from latentlink.training.autoencoders import train_autoencoders  # Imports TensorFlow.

    log.info("train: autoencoders fitted on %s", train_autoencoders(experiment, folder))


def _train_codecs(experiment: Experiment) -> None:
    """The highest rate starts from the KLT, and each lower one from the one above it."""
    settings = experiment.config.train

    @cache
    def placement() -> Placement:
        return Placement.choose(experiment.device("train"), settings.batch_size)

    @cache
    def trainer(devices: tuple[str, ...], batch_size: int) -> Any:
        from latentlink.training.codecs import CodecTrainer  # Imports TensorFlow.

        return CodecTrainer(experiment, devices, batch_size)

    parent = settings.start_from
    for kbps in sorted(set(settings.kbps), reverse=True):
        folder = TrainingFolder(
            experiment, experiment.codec_folder(kbps), experiment.codec_key(kbps)
        )
        if folder.fresh:
            log.info("train: %g kbit/s up to date", kbps)
        else:
            where = placement()
            folder.begin()
            where.attempt(
                lambda: trainer(where.devices, where.batch_size).train(kbps, folder, parent)
            )
            log.info("train: %g kbit/s codecs trained on %s", kbps, where)
        parent = folder.path
