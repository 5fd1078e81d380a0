"""Trains the codecs of every rate: first on stored latents, then inside the frozen model."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from latentlink import devices
from latentlink.backend import tf
from latentlink.codec.channel import Channel
from latentlink.codec.design import Design, choose_designs
from latentlink.codec.ensemble import Distortion, Ensemble
from latentlink.codec.frozen import Codec
from latentlink.codec.quantised import QuantisedAutoencoder
from latentlink.errors import DivergedError, LatentlinkError
from latentlink.experiment import Experiment
from latentlink.link import SIDES, folder_name
from latentlink.manifest import MANIFEST, Outputs, key_of, write_arrays
from latentlink.memory import release_memory
from latentlink.training import calibration
from latentlink.training.batches import Batches, Draw, audio_crops
from latentlink.training.distortions import in_model, of_latents
from latentlink.training.fitting import Plan, WarmUpAndDecay, fit, optimizer_for
from latentlink.training.folders import TrainingFolder
from latentlink.training.pacing import choose_xla
from latentlink.training.sources import draw, open_source, sample

STATE = "training.npz"
LEARNING_RATE = 1.5e-3
CROP_S = 0.5
MOST_STEPS, STEPS_PER_ROOT_S = 12_000, 180
LATENT_SHARE, WARM_SHARE = 0.02, 0.35
COLD_EXCESS = 2.0
WORTH_XLA_STEPS = 600
EPOCHS, LEAST_EPOCH_STEPS = 20, 25
DIVERGENCE_NATS = 2.5


class CodecTrainer:
    """Keeps its compiled training step from one rate to the next."""

    def __init__(self, experiment: Experiment, where: tuple[str, ...], batch_size: int) -> None:
        self._experiment, self._settings = experiment, experiment.config.train
        self._devices, self._batch_size = where, batch_size
        self._host = experiment.host(where)
        self._links = self._host.links
        self._channel = Channel(self._settings.loss, self._settings.burst, self._settings.delay_ms)
        self._designs: dict[str, Design] = {}

    def train(self, kbps: float, folder: TrainingFolder, parent: Path | None) -> None:
        """`parent` holds finished codecs to go on from."""
        config = self._experiment.config
        seconds = self._experiment.audio("train").seconds
        steps = config.train.steps or min(MOST_STEPS, round(STEPS_PER_ROOT_S * math.sqrt(seconds)))
        worth_xla, files = steps >= WORTH_XLA_STEPS, []
        with devices.scope(self._devices):
            if parent:
                excess = self._resume_from(parent) / kbps
                # The `steps` of a run that starts from other codecs are meant for that.
                told = config.train.steps and parent == config.train.start_from
                steps = steps if told else math.ceil(WARM_SHARE * steps)
            else:
                excess = COLD_EXCESS
                info, rate = self._experiment.info, config.data.sample_rate
                self._build(choose_designs(info, config.train, kbps, rate))
                files.append(self._fit_latents(kbps, math.ceil(LATENT_SHARE * steps), folder))
            samples, frames = self._crop
            batches = self._batches(frames, kbps, steps, excess)
            clean = config.train.target == "clean"
            crops = [
                audio_crops(self._experiment.audio(s), samples, clean) for s in ("train", "valid")
            ]
            if not self._paced:
                self._pace(batches.training(crops[0], 0), worth_xla)
            files.append(self._fit(self._tuner, "tuning", batches, crops, folder))
        weights = {
            link.name: {name: np.asarray(value) for name, value in coder.values().items()}
            for link, coder in zip(self._links, self._tuner.coders, strict=True)
        }
        release_memory()
        with tf.device(self._devices[0]):
            codecs = calibration.freeze(
                self._experiment, self._host, self._designs, weights, kbps, batches.kbps
            )
        for codec in codecs:
            files += codec.save(folder.path / folder_name(codec.link.name))
        folder.seal([*files, self._save_state(folder)])

    def _build(self, designs: dict[str, Design]) -> None:
        if designs != self._designs:
            self._designs, self._paced = designs, False
            coders = [
                QuantisedAutoencoder(designs[link.name], f"link{at}")
                for at, link in enumerate(self._links)
            ]
            self._tuner = self._ensemble(
                coders, in_model(self._host, self._settings.target == "clean")
            )
            self._blank = [variable.numpy() for variable in self._state]
        self._restore(self._blank)

    @property
    def _state(self) -> list[Any]:
        return [*self._tuner.weights, *self._tuner.optimizer.variables]

    def _restore(self, values: list[np.ndarray]) -> None:
        for variable, value in zip(self._state, values, strict=True):
            variable.assign(value)

    def _ensemble(self, coders: list[QuantisedAutoencoder], distortion: Distortion) -> Ensemble:
        settings = self._settings
        model = Ensemble(self._links, coders, distortion, self._channel, settings.max_packet_bytes)
        optimizer = optimizer_for(settings, LEARNING_RATE, beta_2=0.99, global_clipnorm=5.0)
        model.compile(optimizer, run_eagerly=settings.eager, jit_compile=False)
        optimizer.build(model.trainable_weights)
        return model

    def _resume_from(self, parent: Path) -> float:
        """Returns the rate that the parent was trained for."""
        if faults := Outputs.read(parent / MANIFEST).faults(parent):
            raise LatentlinkError(faults[0])
        codecs = [Codec.load(parent / folder_name(link.name)) for link in self._links]
        for link, codec in zip(self._links, codecs, strict=True):
            frames = link.frames_per_packet(self._settings.packet_ms)
            if codec.link != link or codec.frames_per_packet != frames:
                raise LatentlinkError(
                    f"train.start_from: {parent} was trained for other links or another packet_ms"
                )
        self._build({codec.link.name: codec.design for codec in codecs})
        with np.load(parent / STATE) as arrays:
            self._tuner.set_weights([arrays[str(at)] for at in range(len(arrays))])
        return codecs[0].target_kbps

    def _save_state(self, folder: TrainingFolder) -> Path:
        weights = {str(at): array for at, array in enumerate(self._tuner.get_weights())}
        write_arrays(folder.path / STATE, weights)
        return folder.path / STATE

    def _fit_latents(self, kbps: float, steps: int, folder: TrainingFolder) -> Path:
        def sources(split: str) -> list[dict[str, Any]]:
            names = ([link.name, *sorted(link.side_inputs)] for link in self._links)
            opened = partial(open_source, self._experiment, split=split, device=self._devices[0])
            return [{name: opened(name) for name in own} for own in names]

        train, frames = sources("train"), self._crop[1]
        for at, (coder, own) in enumerate(zip(self._tuner.coders, train, strict=True)):
            latent, *sides = sample(own).values()
            side = np.concatenate(sides, -1) if coder.design.side_features else None
            coder.start_from_klt(latent, side, self._settings.seed * 1024 + at)

        def crops(by_link: list[dict[str, Any]]) -> Draw:
            return lambda count, generator: {
                f"latent {link.name} {name}": crop
                for link, own in zip(self._links, by_link, strict=True)
                for name, crop in draw(own, count, frames[link.name], generator).items()
            }

        model = self._ensemble(self._tuner.coders, of_latents(self._links, self._tuner.coders))
        batches = self._batches(frames, COLD_EXCESS * kbps, steps, 1.0)
        return self._fit(model, "latents", batches, [crops(train), crops(sources("valid"))], folder)

    @cached_property
    def _crop(self) -> tuple[int, dict[str, int]]:
        """The length of a training example, and how many frames each link then has."""
        samples = self._host.samples
        if not self._host.fixed_length:
            slowest = min(link.frame_rate for link in self._links)
            samples = min(samples, round(max(CROP_S, 32 / slowest) * self._host.sample_rate))
        return samples, self._host.frames_at(samples)

    def _batches(
        self, frames: Mapping[str, int], kbps: float, steps: int, excess: float
    ) -> Batches:
        def reachable(side: str) -> float:
            own = (link for link in self._links if link.sender == side)
            packets = sum(link.frame_rate / self._designs[link.name].frames for link in own)
            cap = self._settings.max_packet_bytes
            # Packets vary in size, so their mean stays under the cap.
            return min(kbps, 0.75 * cap * packets * 8 / 1000) if cap and packets else kbps

        left, right = map(reachable, SIDES)
        # A model that takes only long examples gets fewer of them in a batch.
        longer = max(1.0, self._crop[0] / self._host.sample_rate / CROP_S)
        size = max(round(self._batch_size / longer), min(2, self._batch_size))
        size += -size % len(self._devices)
        seed = (self._settings.seed, round(kbps * 1000))
        return Batches(
            self._designs, frames, self._channel, size, seed, steps, (left, right), excess
        )

    def _pace(self, data: Any, worth_timing: bool) -> None:
        self._paced, settings = True, self._settings
        if not settings.eager and len(self._devices) == 1 and (worth_timing or settings.xla):
            name = key_of(self._experiment.info.fingerprint, self._devices)
            before = [variable.numpy() for variable in self._state]
            choose_xla(
                self._tuner, data, settings.xla, self._experiment.cache / f"pace-{name}.json"
            )
            self._restore(before)

    def _fit(
        self,
        model: Ensemble,
        phase: str,
        batches: Batches,
        draws: list[Draw],
        folder: TrainingFolder,
    ) -> Path:
        epochs = max(1, min(EPOCHS if phase == "tuning" else 2, batches.steps // LEAST_EPOCH_STEPS))
        each = -(-batches.steps // epochs)
        batches = replace(batches, steps=epochs * each)
        plan = Plan(
            label=f"codecs {folder.path.name} {phase}",
            checkpoint=folder.checkpoint(phase),
            history=folder.path / f"history-{phase}.csv",
            epochs=epochs,
            steps_per_epoch=each,
            training_data=lambda epoch: batches.training(draws[0], epoch * each),
            validation_data=batches.validation(draws[1]),
            too_high=lambda first: max(first, 0.0) + DIVERGENCE_NATS,
            endless=True,
        )
        try:
            fit(model, plan, self._settings, [WarmUpAndDecay(epochs, each)])
        except DivergedError as error:
            raise DivergedError(
                f"{error} The best weights are kept in {self._save_state(folder)}."
            ) from None
        return plan.history
