"""Runs trials on scenes and measures them. This is the part of evaluate that runs on a worker."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from latentlink.audio.files import write_wav
from latentlink.backend import tf
from latentlink.devices import Placement
from latentlink.experiment import Experiment
from latentlink.link import SIDES
from latentlink.manifest import key_of
from latentlink.metrics.cues import cue_errors
from latentlink.metrics.quality import intelligibility, si_sdr_db
from latentlink.records.audio import Clip
from latentlink.scoring import peers
from latentlink.scoring.methods import Air, Muted, Noisy, Packets, Transport
from latentlink.scoring.opus import Opus
from latentlink.scoring.points import METRICS, Scores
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
            plain = scorer.plain(clip.noisy, Air())
            for transport, tally in zip(transports, tallies, strict=True):
                stop_if_abandoned()
                air = Air(number, tally.traffic)
                tally.scenes.append(clip.scene)
                tally.scores.append(measure(transport(clip.noisy, air), plain, clip, rate))
        return tallies

    return on_device(experiment, work)


def render(
    experiment: Experiment, split: str, number: int, wanted: Mapping[Path, Trial | None]
) -> None:
    """Writes the start of one scene for each trial, and for None its clean audio."""

    def work(scorer: Scorer) -> None:
        clip, rate = experiment.audio(split)[number], experiment.config.data.sample_rate
        for path, trial in wanted.items():
            audio = (
                scorer.transport(trial)(clip.noisy[:, : EXAMPLE_S * rate], Air())
                if trial
                else clip.clean
            )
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


def measure(output: np.ndarray, plain: np.ndarray, clip: Clip, rate: int) -> Scores:
    length = min(output.shape[1], plain.shape[1])
    output, values = output[:, :length], dict.fromkeys(METRICS, math.nan)
    if np.isfinite(output).all():
        values["fidelity_db"] = _both(si_sdr_db(output[ear], plain[ear, :length]) for ear in (0, 1))
        if clip.clean is not None:
            clean = clip.clean[:, :length]
            values["si_sdr_db"] = _both(si_sdr_db(output[ear], clean[ear]) for ear in (0, 1))
            ears = [intelligibility(output[ear], clean[ear], rate) for ear in (0, 1)]
            values["stoi"], values["estoi"] = map(_both, zip(*ears, strict=True))
            values["ild_error_db"], values["ipd_error_deg"] = cue_errors(output, clean, rate)
    return {name: value if math.isfinite(value) else None for name, value in values.items()}


def _both(ears: Any) -> float:
    defined = [value for value in ears if math.isfinite(value)]
    return sum(defined) / len(defined) if defined else math.nan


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
        return self._once(trial.key(experiment), lambda: self._peer(trial))

    def _once(self, name: str, make: Callable[[], Any]) -> Any:
        key = key_of(
            id(self._host),
            self._experiment.info.fingerprint,
            self._experiment.audio_key("train", "valid"),
        )
        with _prepared_lock:
            if key not in _prepared:
                _prepared.clear()
            made = _prepared.setdefault(key, {})
            if name not in made:
                made[name] = make()
            return made[name]

    def _peer(self, trial: Trial) -> Transport:
        """The peer with the split between links that keeps most of the output on `valid`."""
        experiment, host = self._experiment, self._host
        if trial.kbps is None:
            return peers.Floats(experiment, host, None)
        options: list[Transport] = []
        for weight in LATER_WEIGHTS if experiment.info.exchanges > 1 else (1.0,):
            rates = peers.split_rate(host.links, trial.kbps, weight)
            if trial.method == "klt":
                fitted = self._once("klt", lambda: peers.fit_klt(experiment, host, self._device))
                options.append(
                    peers.KltPackets(host, fitted, rates, experiment.config.train.packet_ms)
                )
            else:
                options.append(peers.Floats(experiment, host, rates))
        return max(options, key=self._quality) if len(options) > 1 else options[0]

    def _quality(self, transport: Transport) -> float:
        def references() -> list[tuple[np.ndarray, np.ndarray]]:
            store = self._experiment.audio("valid")
            clips = (store[number].noisy for number in spread(len(store), SPLIT_CLIPS))
            return [(noisy, self.plain(noisy, Air())) for noisy in clips]

        pairs = (
            (transport(noisy, Air(counting=False)), plain)
            for noisy, plain in self._once("valid", references)
        )
        return float(
            np.nansum(
                [si_sdr_db(output[ear], plain[ear]) for output, plain in pairs for ear in (0, 1)]
            )
        )
