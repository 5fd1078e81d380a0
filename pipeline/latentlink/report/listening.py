"""Players and spectrograms, as data URLs."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from matplotlib.image import imsave

from latentlink.metrics.cues import spectra

HEADROOM, RANGE_DB, FRAME_S = 0.9, 70, 0.016
INPUTS = ("noisy", "clean")


@dataclass(frozen=True)
class Player:
    label: str
    audio: str
    spectrogram: str


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def players(files: Mapping[str, Path]) -> list[Player]:
    """The inputs share one gain and the outputs another, since a model's own gain is arbitrary."""
    clips = {label: soundfile.read(path, dtype="float32") for label, path in files.items()}
    clips = {label: (np.nan_to_num(audio), rate) for label, (audio, rate) in clips.items()}
    found = []
    for label, (audio, rate) in clips.items():
        group = (
            other for name, (other, _) in clips.items() if (name in INPUTS) == (label in INPUTS)
        )
        audio = audio * (HEADROOM / max(1e-9, *(np.abs(other).max() for other in group)))
        wav, picture, size = io.BytesIO(), io.BytesIO(), 2 * round(FRAME_S * rate / 2)
        soundfile.write(wav, audio, rate, "PCM_16", format="WAV")
        ears = np.pad(audio.T, [(0, 0), (0, max(0, size - len(audio)))])
        levels = 20 * np.log10(np.abs(np.hstack([*spectra(ears, size)])) / (size / 8) + 1e-9)
        image = np.vstack(levels.swapaxes(1, 2)[:, ::-1])
        imsave(picture, image, vmin=-RANGE_DB, vmax=0, cmap="magma", format="jpeg")
        found.append(
            Player(
                label,
                data_url("audio/wav", wav.getvalue()),
                data_url("image/jpeg", picture.getvalue()),
            )
        )
    return found
