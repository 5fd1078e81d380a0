"""train: a float autoencoder for each link, and codecs for each rate."""

from functools import lru_cache, partial
from pathlib import Path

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
    settings, stale = experiment.config.train, []
    parent = settings.start_from
    for kbps in sorted(set(settings.kbps), reverse=True):
        folder = TrainingFolder(
            experiment, experiment.codec_folder(kbps), experiment.codec_key(kbps)
        )
        if folder.fresh:
            log.info("train: %g kbit/s up to date", kbps)
        else:
            stale.append((kbps, folder, parent))
        parent = folder.path
    if not stale:
        return
    from latentlink.training.codecs import CodecTrainer  # Imports TensorFlow.

    where = Placement.choose(experiment.device("train"), settings.batch_size)
    trainer = lru_cache(maxsize=1)(partial(CodecTrainer, experiment))

    def attempt(kbps: float, folder: TrainingFolder, parent: Path | None) -> None:
        trainer(where.devices, where.batch_size).train(kbps, folder, parent)

    for kbps, folder, parent in stale:
        folder.begin()
        where.attempt(partial(attempt, kbps, folder, parent))
        log.info("train: %g kbit/s codecs trained on %s", kbps, where)
