"""Runs trials on scenes and measures them. This is the part of evaluate that runs on a worker."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from latentlink.audio.files import write_wav
from latentlink.backend import tf
from latentlink.devices import Placement
from latentlink.experiment import Experiment
from latentlink.link import SIDES, Link
from latentlink.manifest import key_of
from latentlink.metrics.quality import si_sdr_db
from latentlink.scoring.floats import Floats, load_floats
from latentlink.scoring.klt import KltPackets, fit_klt
from latentlink.scoring.measuring import Yardstick, over_ears
from latentlink.scoring.methods import Air, Muted, Noisy, Packets, Transport
from latentlink.scoring.opus import Opus
from latentlink.scoring.tally import Tally
from latentlink.scoring.trials import Trial
from latentlink.tasks import stop_if_abandoned
from latentlink.training.sources import spread

LATER_WEIGHTS = (0.1, 0.2, 0.35, 0.6, 1.0)
SPLIT_CLIPS = 4
EXAMPLE_S = 8

# A process prepares each peer once, whatever number of tasks it runs.
_prepared: dict[str, dict[str, Any]] = {}
_prepared_lock = threading.RLock()


def score(
    experiment: Experiment, split: str, numbers: Sequence[int], trials: Sequence[Trial]
) -> tuple[list[Tally], str]:
    """Each trial's tally over the numbered clips, and the device used."""

    def work(scorer: Scorer) -> list[Tally]:
        store, rate = experiment.audio(split), experiment.config.data.sample_rate
        transports = [scorer.transport(trial) for trial in trials]
        tallies = [
            Tally(
                delay_ms=transport.delay_ms,
                exchanges=transport.exchanges,
                costs={side: transport.cost(side) for side in SIDES},
            )
            for transport in transports
        ]
        for number in numbers:
            clip = store[number]
            measure = Yardstick(scorer.plain(clip.noisy, Air()), clip.clean, rate)
            for transport, tally in zip(transports, tallies, strict=True):
                stop_if_abandoned()
                air = Air(number, tally.traffic)
                tally.scenes.append(clip.scene)
                tally.scores.append(measure(transport(clip.noisy, air)))
        return tallies

    return on_device(experiment, work)


def render(
    experiment: Experiment, split: str, number: int, wanted: Mapping[Path, Trial | None]
) -> None:
    """Writes the start of one scene for each trial, and for None its clean audio."""

    def work(scorer: Scorer) -> None:
        clip, rate = experiment.audio(split)[number], experiment.config.data.sample_rate
        noisy = clip.noisy[:, : EXAMPLE_S * rate]
        for path, trial in wanted.items():
            audio = scorer.transport(trial)(noisy, Air()) if trial else clip.clean
            if audio is not None:
                write_wav(path, [audio[:, : EXAMPLE_S * rate]], rate)

    on_device(experiment, work)


def on_device(experiment: Experiment, work: Callable[["Scorer"], Any]) -> tuple[Any, str]:
    placement = Placement.choose(experiment.device("evaluate"), 1)
    placement.devices = placement.devices[:1]

    def attempt() -> Any:
        with tf.device(placement.devices[0]):
            return work(Scorer(experiment, placement.devices[0]))

    return placement.attempt(attempt), str(placement)


class Scorer:
    def __init__(self, experiment: Experiment, device: str) -> None:
        self._experiment, self._device = experiment, device
        self._host = experiment.host((device,))
        self.plain = Transport(self._host)

    def transport(self, trial: Trial) -> Transport:
        experiment, host, kbps = self._experiment, self._host, trial.kbps
        if kbps is None and trial.method != "mse_autoencoder":
            return {"noisy": Noisy, "uncompressed": Transport, "muted": Muted}[trial.method](host)
        if trial.method == "codec" and kbps:
            return Packets(host, experiment.codec_folder(kbps), trial.channel)
        if trial.method == "opus" and kbps:
            return Opus(host, kbps)
        return self._once(trial.key(experiment), partial(self._peer, trial))

    @cached_property
    def _prepared_key(self) -> str:
        audio = self._experiment.audio_key("train", "valid")
        return key_of(id(self._host), self._experiment.info.fingerprint, audio)

    def _once(self, name: str, make: Callable[[], Any]) -> Any:
        with _prepared_lock:
            if self._prepared_key not in _prepared:
                _prepared.clear()
            made = _prepared.setdefault(self._prepared_key, {})
            if name not in made:
                made[name] = make()
            return made[name]

    def _peer(self, trial: Trial) -> Transport:
        """The peer with the split between links that keeps most of the output on `valid`."""
        experiment, host = self._experiment, self._host
        peer: Callable[[Mapping[str, float]], Transport]
        if trial.method == "klt":
            fitted = self._once("klt", partial(fit_klt, experiment, host, self._device))
            peer = partial(KltPackets, host, fitted, experiment.config.train.packet_ms)
        else:
            name = f"networks {Trial(trial.method).key(experiment)}"
            peer = partial(Floats, host, self._once(name, partial(load_floats, experiment, host)))
        if trial.kbps is None:
            return peer({})
        weights = LATER_WEIGHTS if experiment.info.exchanges > 1 else (1.0,)
        options = [peer(split_rate(host.links, trial.kbps, weight)) for weight in weights]
        return max(options, key=self._quality) if len(options) > 1 else options[0]

    def _quality(self, transport: Transport) -> float:
        def references() -> list[tuple[np.ndarray, np.ndarray]]:
            store, rate = self._experiment.audio("valid"), self._host.sample_rate
            numbers = spread(len(store), SPLIT_CLIPS)
            clips = (store[number].noisy[:, : EXAMPLE_S * rate] for number in numbers)
            return [(noisy, self.plain(noisy, Air())) for noisy in clips]

        scores = [
            over_ears(map(si_sdr_db, transport(noisy, Air(counting=False)), plain))
            for noisy, plain in self._once("valid", references)
        ]
        return float(np.nansum(scores))


def split_rate(links: tuple[Link, ...], kbps: float, later_weight: float) -> dict[str, float]:
    """Each link's kbit/s, where a link of a later exchange gets `later_weight` of a first one's."""
    weights = {link.name: 1.0 if link.leads(links) else later_weight for link in links}
    totals = {side: sum(weights[at.name] for at in links if at.sender == side) for side in SIDES}
    return {link.name: kbps * weights[link.name] / totals[link.sender] for link in links}
