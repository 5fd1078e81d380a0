"""How well the differences between the ears survive: they tell where a talker is."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import rfft, rfftfreq

FRAME_S = 0.032
ACTIVE_RANGE_DB = 20
PHASE_CUE_LIMIT_HZ = 1_500


class CueErrors:
    """Mean absolute error of the interaural level (dB) and phase (degrees) difference.

    Signals are [ear, sample]. Only bins where both reference ears are within 20 dB of that
    frequency's peak count, and for phase only those below 1.5 kHz, where hearing uses it.
    """

    def __init__(self, reference: np.ndarray, rate: int) -> None:
        size = round(FRAME_S * rate)
        wanted = spectra(reference, size)[..., 1:]
        level = np.abs(wanted)
        floor = level.max(1, keepdims=True, initial=0) * 10 ** (-ACTIVE_RANGE_DB / 20)
        self._size, self._active = size, (level > floor).all(0)
        self._wanted = wanted[:, self._active]
        self._low = rfftfreq(size, 1 / rate)[1:][self._active.nonzero()[1]] < PHASE_CUE_LIMIT_HZ

    def __call__(self, estimate: np.ndarray) -> tuple[float, float]:
        left, right = spectra(estimate, self._size)[..., 1:][:, self._active] / self._wanted
        heard = (left != 0) & (right != 0)
        ratio, low = left[heard] / right[heard], self._low[heard]
        return (
            float(np.abs(20 * np.log10(np.abs(ratio))).mean()) if len(ratio) else math.nan,
            float(np.degrees(np.abs(np.angle(ratio[low])).mean())) if low.any() else math.nan,
        )


def spectra(ears: np.ndarray, size: int) -> np.ndarray:
    """[ear, frame, bin] of half-overlapping Hann frames. There are none in less than one frame."""
    if ears.shape[1] < size:
        return np.zeros((len(ears), 0, size // 2 + 1), np.complex64)
    frames = sliding_window_view(ears, size, axis=1)[:, :: size // 2]
    return rfft(frames * np.hanning(size).astype(np.float32))
