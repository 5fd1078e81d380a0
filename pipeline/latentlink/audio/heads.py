"""How a sound from one direction reaches the two ears."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import h5py
import numpy as np
import soxr

from latentlink.config import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from latentlink.errors import LatentlinkError, cause

HEAD_RADIUS_M, SOUND_M_PER_S = 0.0875, 343.0
LEVEL_WITHIN_DEGREES = 2.0


@dataclass(frozen=True)
class Head:
    azimuths: np.ndarray  # [direction], in degrees, positive to the left
    responses: np.ndarray  # [direction, ear, tap]

    def response(self, azimuth: float) -> np.ndarray:
        return self.responses[np.abs((self.azimuths - azimuth + 180) % 360 - 180).argmin()]

    @classmethod
    def sphere(cls, rate: int) -> Self:
        """A rigid sphere: Woodworth's delay, and Brown and Duda's one-pole head shadow."""
        azimuths, taps = np.arange(-180, 180, 5), 2 * round(0.002 * rate)
        off_ear = np.radians(np.abs((azimuths[:, None] - [90, -90] + 180) % 360 - 180))[..., None]
        across_s = HEAD_RADIUS_M / SOUND_M_PER_S
        delay = across_s * np.where(off_ear < np.pi / 2, -np.cos(off_ear), off_ear - np.pi / 2)
        omega = 2j * np.pi * np.fft.rfftfreq(taps, 1 / rate)
        treble = 1.05 + 0.95 * np.cos(off_ear * 180 / 150)
        shadow = (1 + treble * omega * across_s / 2) / (1 + omega * across_s / 2)
        return cls(azimuths, np.fft.irfft(shadow * np.exp(-omega * (delay + 0.001)), taps))

    @classmethod
    def from_sofa(cls, path: Path, rate: int) -> Self:
        """The directions nearest to ear level."""
        try:
            with h5py.File(path) as sofa:
                places, responses = sofa["SourcePosition"][()], sofa["Data.IR"]
                own_rate = float(np.ravel(sofa["Data.SamplingRate"])[0])
                if "cartesian" in str(sofa["SourcePosition"].attrs.get("Type", "")).lower():
                    x, y, z = places.T
                    places = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).T
                if responses.ndim != 3 or responses.shape[:2] != (len(places), 2):
                    raise ValueError(
                        f"Data.IR has shape {responses.shape}, not [directions, 2, taps]"
                    )
                if not MIN_SAMPLE_RATE <= own_rate <= MAX_SAMPLE_RATE:
                    raise ValueError(f"its rate is {own_rate:g} Hz")
                height = np.abs((places[:, 1] + 180) % 360 - 180)
                level = np.flatnonzero(height <= height.min() + LEVEL_WITHIN_DEGREES)
                delays = np.broadcast_to(sofa.get("Data.Delay", 0), (len(places), 2))[level]
                responses = _delayed(responses[level], delays)
        except (OSError, KeyError, ValueError, IndexError) as error:
            raise LatentlinkError(
                f"{path} is not a SOFA file of head-related impulse responses: {cause(error)}"
            ) from None
        return cls(
            places[level, 0],
            np.stack([soxr.resample(pair.T, own_rate, rate).T for pair in responses]),
        )


def _delayed(responses: np.ndarray, delays: np.ndarray) -> np.ndarray:
    """Minimum-phase sets keep the time difference between the ears apart, in samples."""
    taps = responses.shape[-1] + 2 * int(np.ceil(np.abs(delays).max()))
    shift = np.exp(-2j * np.pi * np.fft.rfftfreq(taps) * delays[..., None])
    return np.fft.irfft(np.fft.rfft(responses, taps) * shift, taps)
