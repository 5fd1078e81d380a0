"""A listener, a talker ahead, a rival talker to one side, and noise from all round."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from latentlink.audio.files import write_wav
from latentlink.audio.heads import Head

TALKER_DEGREES, RIVAL_DEGREES = 25, (50, 110)
SNR_DB, NOISE_TO_RIVAL_DB = (-5, 5), (-9, 0)
PEAK = (0.2, 0.8)


def write_scene(
    stem: Path,
    talker: np.ndarray,
    rival: np.ndarray | None,
    noises: Sequence[np.ndarray],
    head: Head,
    rate: int,
    generator: np.random.Generator,
) -> float:
    """Writes `<stem>_mixed.wav` and `<stem>_target.wav` from mono sources. Returns the SNR."""

    def heard(source: np.ndarray, azimuth: float) -> np.ndarray:
        source, response = source.astype(np.float32), head.response(azimuth).astype(np.float32)
        size = next_fast_len(len(source) + response.shape[1], real=True)
        return _unit_power(irfft(rfft(source, size) * rfft(response, size), size)[:, : len(source)])

    target = heard(talker, generator.uniform(-TALKER_DEGREES, TALKER_DEGREES))
    around = np.sum([heard(noise, generator.uniform(0, 360)) for noise in noises], axis=0)
    masker = _unit_power(around) * 10 ** (generator.uniform(*NOISE_TO_RIVAL_DB) / 20)
    if rival is not None:
        masker += heard(rival, generator.choice([-1, 1]) * generator.uniform(*RIVAL_DEGREES))
    snr_db = generator.uniform(*SNR_DB)
    signals = {"target": target, "mixed": target + _unit_power(masker) * 10 ** (-snr_db / 20)}
    gain = generator.uniform(*PEAK) / max(1e-9, *(np.abs(ears).max() for ears in signals.values()))
    for role, ears in signals.items():
        write_wav(stem.with_name(f"{stem.name}_{role}.wav"), [gain * ears], rate)
    return snr_db


def _unit_power(ears: np.ndarray) -> np.ndarray:
    return ears / (np.sqrt(np.square(ears).mean()) or 1.0)
